"""Fits a derived feature to its logged values, and infers the features that are a ratio or a product of two others."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from lookback.analysis.scoring.rounding import infer_precision
from lookback.config import System
from lookback.config.expressions import Expression, format_name, parse_expression
from lookback.explainability.links import Derivation, FeatureLinks
from lookback.stats.arrays import FloatArray, IntArray

_MIN_AGREEMENT = 0.98  # the proportion of rows on which an inferred derivation holds
_MIN_EXACT_PROPORTION, _EXACT_TOLERANCE = 0.9, 1e-6  # of rows that it reproduces, within this relative error
_MAX_CANDIDATES = 150  # the search is cubic in the number of features
_MAX_PAIRS = 10  # of factors that are verified for one product
_PROBE_COUNT = 24  # rows on which all pairs of factors are screened
_MAX_FAILED_PROBES = 2
_CONFIRMATION_COUNT, _MAX_FAILED_PROPORTION = 400, 0.2  # rows on which the remaining pairs are screened
_MAX_PROBE_TOLERANCE = 0.1  # relative, for one value
_MIN_DISTINCT_VALUES = 10  # of a derived feature
_MAX_MODE_PROPORTION = 0.9  # a nearly constant factor fits any two features that are proportional
_UNITS = np.array([1, 12, 52, 100, 365, 1000, 1200, 100 / 12])  # a derivation may multiply or divide by one
_DERIVED_NAME = re.compile(r"ratio(?!n)|pct|percent|share|utili|(^|[\W_])(to|per|over|x|dti|c?ltv|[lp]ti)($|[\W_])")

Codes = Mapping[str, list[float]]  # by feature


def fit_derivation(
    name: str, expression: Expression, inputs: pd.DataFrame, codes: Codes, *, is_declared: bool
) -> Derivation:
    """Return the derivation whose rounding, and whose value for a null or a code, best reproduce `inputs[name]`."""
    logged = inputs[name].to_numpy()
    decimal_step = infer_precision(logged).decimal_step if len(pd.unique(logged)) >= _MIN_DISTINCT_VALUES else 0
    decimal_count = round(-np.log10(decimal_step)) if decimal_step else None
    source_codes = {source: codes[source] for source in expression.sources if codes[source]}
    candidates = []
    for undefined_codes, is_truncated in product([source_codes, {}], [False, True]):
        candidate = Derivation(name, expression, is_declared, decimal_count, is_truncated, undefined_codes)
        modes = pd.Series(logged[np.isnan(candidate.evaluate(inputs))]).mode(dropna=False)
        candidates.append(replace(candidate, undefined_value=float(modes[0]) if len(modes) else np.nan))
    return max(candidates, key=lambda candidate: int(candidate.mark_consistent_rows(inputs).sum()))


def infer_derivations(system: System, inputs: pd.DataFrame, codes: Codes) -> list[Derivation]:
    """Return the derivations among the features without an expression. Each comes after those of its sources."""
    quantities = _select_quantities(system, inputs, codes)
    distinct_counts = quantities.nunique()
    protected_features = {name for attribute in system.protected for name in system.get_source_features(attribute)}

    def get_rank(derivation: Derivation) -> tuple[bool, bool, bool, int, bool, int]:
        """Any of three related features follows from the other two. The one of the highest rank is the derived one."""
        name = derivation.name
        exact_mask = np.isclose(inputs[name], derivation.compute_values(inputs), _EXACT_TOLERANCE, 0, equal_nan=True)
        return (
            name not in protected_features,
            exact_mask.mean() >= _MIN_EXACT_PROPORTION,
            bool(_DERIVED_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())),
            distinct_counts[name],
            not system.features[name].recourse,
            quantities.columns.get_loc(name),
        )

    def iter_valid_forms(result: str, left: str, right: str) -> Iterator[Derivation]:
        for name, *operands in [(left, result, "/", right), (right, result, "/", left), (result, left, "*", right)]:
            expression = _build_expression(quantities, name, *operands)
            derivation = fit_derivation(name, expression, inputs, codes, is_declared=False)
            consistent_mask = derivation.mark_consistent_rows(inputs)
            # Zeros agree with too many formulas, so the other rows must agree by themselves.
            agreement = min(consistent_mask.mean(), consistent_mask[quantities[name].abs() > 0].mean())
            if agreement >= _MIN_AGREEMENT and distinct_counts[name] >= _MIN_DISTINCT_VALUES:
                yield derivation

    valid_forms = (list(iter_valid_forms(*names)) for names in _find_products(quantities))
    candidates = [max(forms, key=get_rank) for forms in valid_forms if forms]
    derived_names = {candidate.name for candidate in candidates}
    links = FeatureLinks()
    for derivation in sorted(candidates, key=lambda candidate: len(derived_names & {*candidate.expression.sources})):
        name, ancestors = derivation.name, links.add_ancestors(derivation.expression.sources)
        if system.features[name].derived is None and not (name in ancestors or links.list_ancestors(name)):
            links = FeatureLinks(derivations=[*links.derivations, derivation])
    return sorted(links.derivations, key=lambda derivation: len(links.list_ancestors(derivation.name)))


def _select_quantities(system: System, inputs: pd.DataFrame, codes: Codes) -> pd.DataFrame:
    """Return the features to search, with nulls for their codes."""
    specs = {name: spec for name, spec in system.features.items() if spec.is_numeric and not spec.derived}
    quantities: dict[str, FloatArray] = {}
    for name in sorted(specs, key=lambda name: not (specs[name].recourse or specs[name].error)):
        values = np.where(np.isin(inputs[name], codes[name]), np.nan, inputs[name])
        counts = np.unique(values[np.abs(values) > 0], return_counts=True)[1]
        if counts.sum() >= _PROBE_COUNT and counts.max() <= _MAX_MODE_PROPORTION * counts.sum():
            quantities[name] = values
        if len(quantities) == _MAX_CANDIDATES:
            break
    return pd.DataFrame({name: quantities[name] for name in specs if name in quantities})


def _find_products(quantities: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield the names (result, left, right) for which result / (left * right) is nearly constant on some rows."""
    names, magnitudes = list(quantities), np.abs(quantities.to_numpy(float))
    magnitudes = np.where(magnitudes > 0, magnitudes, np.nan)
    steps = np.array([infer_precision(column).decimal_step for column in magnitudes.T])
    all_pairs = np.array(np.triu_indices(len(names), 1))
    for result, name in enumerate(names):
        probes = magnitudes[~np.isnan(magnitudes[:, result])][:_CONFIRMATION_COUNT]
        probes = probes[: len(probes) // 2 * 2]
        # The difference between two rows cancels the unit.
        differences = np.log(probes[::2] / probes[1::2])
        tolerances = np.minimum(steps / probes + 1e-3, _MAX_PROBE_TOLERANCE).reshape(-1, 2, len(names)).sum(axis=1)
        pairs = all_pairs[:, (all_pairs != result).all(axis=0)]
        failure_counts = np.zeros(pairs.shape[1])
        for index in range(_PROBE_COUNT // 2):
            failure_counts += _compute_excess(differences[[index]], tolerances[[index]], result, pairs)[0] > 0
            pair_mask = failure_counts <= _MAX_FAILED_PROBES
            pairs, failure_counts = pairs[:, pair_mask], failure_counts[pair_mask]
        excess = _compute_excess(differences, tolerances, result, pairs)
        failure_counts, match_counts = (excess > 0).sum(axis=0), (excess <= 0).sum(axis=0)
        for index in np.argsort(failure_counts - match_counts, kind="stable")[:_MAX_PAIRS].tolist():
            if failure_counts[index] < _MAX_FAILED_PROPORTION * (failure_counts[index] + match_counts[index]):
                yield name, names[pairs[0, index]], names[pairs[1, index]]


def _compute_excess(logarithms: FloatArray, tolerances: FloatArray, result: int, pairs: IntArray) -> FloatArray:
    """Return, by row and pair of columns, how far beyond their tolerances the pair's sum is from column `result`."""
    errors = np.abs(logarithms[:, [result]] - logarithms[:, pairs].sum(axis=1))
    return np.asarray(errors - tolerances[:, [result]] - tolerances[:, pairs].sum(axis=1))


def _build_expression(quantities: pd.DataFrame, name: str, left: str, operator: str, right: str) -> Expression:
    """Return `left operator right`, times the unit that brings it nearest to the feature `name`."""
    text = f"{format_name(left)} {operator} {format_name(right)}"
    values = parse_expression(text).evaluate({left: quantities[left], right: quantities[right]})
    ratios = (quantities[name] / values).abs()
    exponent = np.log(ratios[(ratios > 0) & (ratios < np.inf)].median())
    unit = _UNITS[np.abs(np.log(_UNITS) - abs(exponent)).argmin()]
    unit_text = f"{unit:g}" if unit % 1 == 0 else "(100 / 12)"
    return parse_expression(text if unit == 1 else f"{text} {'*' if exponent > 0 else '/'} {unit_text}")
