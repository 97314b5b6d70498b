"""Finds the features that a model reads in another unit than the log, such as 13.5 for a logged "13.5%"."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from lookback import formatting
from lookback.analysis import AuditContext
from lookback.analysis.scoring.replay import sample_compared_decisions
from lookback.analysis.scoring.sampled_scores import collect_model_scores
from lookback.analysis.scoring.scores import apply_cutoff, get_model_cutoff
from lookback.config.models import Encoding
from lookback.config.values import format_toml_key
from lookback.models.base import CallBudgetError, Columns, extract_columns, get_batch_size, take_rows
from lookback.stats.arrays import FloatArray

Factors = Mapping[str, float]  # by feature: the model's value divided by the logged one

_FACTORS = (100, 1 / 100, 1000, 1 / 1000, 12, 1 / 12)  # percentages or cents, thousands, months
_SAMPLE_SIZE, _REMOTE_SAMPLE_SIZE, _MIN_SEARCH_ROWS = 200, 40, 2
_SEARCH_CELL_BUDGET = 20_000_000  # model input values in one step of the search
_MAX_STEPS = 3
_MAX_FRACTION = 2  # a feature within this magnitude may have been logged as a percentage
_MAX_ERROR_RATIO, _OUTLIER_RATE = 0.02, 0.05


def diagnose_input_scales(context: AuditContext, model: str, column: str) -> str | None:
    """Return a hint if rescaling some features makes `model` reproduce the logged `column`."""
    with suppress(CallBudgetError):
        if factors := _ScaleSearch(context, model, column).find_factors():
            return _format_hint(context, model, factors)
    return None


class _ScaleSearch:
    """A greedy search that changes one feature's factor at each step."""

    def __init__(self, context: AuditContext, model: str, column: str) -> None:
        self._model = context.models[model]
        self._cutoff = get_model_cutoff(context, model) if column == "decision" else None
        sample, logged = sample_compared_decisions(context, model, column)
        size = _REMOTE_SAMPLE_SIZE if self._model.is_remote else _SAMPLE_SIZE
        rows = np.flatnonzero(~np.isnan(collect_model_scores(sample, model)))[:size]
        self._columns = take_rows(extract_columns(sample.decisions.features, self._model.features), rows)
        self._logged = logged[rows]
        self._names = [name for name in self._model.features if context.system.features[name].is_numeric]

    def find_factors(self) -> Factors:
        if not (self._names and len(self._logged)):
            return {}
        (baseline_error,) = self._compute_errors([{}], len(self._logged))
        fractions = [name for name in self._names if _is_fraction(self._columns[name])]
        # Several percentages can each hide the effect of correcting another, so one start corrects them all.
        for start in [dict.fromkeys(fractions, 100.0), {}] if len(fractions) > 1 else [{}]:
            factors: Factors = start
            for _ in range(_MAX_STEPS):
                previous_factors, factors = factors, self._select_best_neighbour(factors)
                if self._compute_errors([factors], len(self._logged))[0] < _MAX_ERROR_RATIO * baseline_error:
                    return self._drop_needless_factors(factors, _MAX_ERROR_RATIO * baseline_error)
                if factors == previous_factors:
                    break
        return {}

    def _select_best_neighbour(self, factors: Factors) -> Factors:
        neighbours = [factors, *({**factors, name: factor} for name in self._names for factor in _FACTORS)]
        neighbours += [_drop_feature(factors, name) for name in factors]
        row_count = max(_SEARCH_CELL_BUDGET // (len(neighbours) * len(self._columns)), _MIN_SEARCH_ROWS)
        return neighbours[np.argmin(self._compute_errors(neighbours, min(row_count, len(self._logged))))]

    def _drop_needless_factors(self, factors: Factors, max_error: float) -> Factors:
        for name in list(factors):
            if self._compute_errors([_drop_feature(factors, name)], len(self._logged))[0] < max_error:
                factors = _drop_feature(factors, name)
        return factors

    def _compute_errors(self, candidates: list[Factors], row_count: int) -> FloatArray:
        """Return each candidate's mean absolute error on the first `row_count` rows, without its largest errors."""
        chunk_size = get_batch_size(len(self._columns), row_count)
        chunks = (candidates[start : start + chunk_size] for start in range(0, len(candidates), chunk_size))
        scores = np.concatenate([self._model.score(self._build_rescaled_rows(chunk, row_count)) for chunk in chunks])
        outputs = apply_cutoff(self._cutoff, scores) if self._cutoff else scores
        errors = np.sort(np.abs(outputs.reshape(-1, row_count) - self._logged[:row_count]), axis=1)
        kept_errors = errors[:, : row_count - int(row_count * _OUTLIER_RATE)]
        return np.asarray(np.nan_to_num(kept_errors.mean(axis=1), nan=np.inf))

    def _build_rescaled_rows(self, candidates: list[Factors], row_count: int) -> Columns:
        columns = take_rows(self._columns, np.tile(np.arange(row_count), len(candidates)))
        for index, factors in enumerate(candidates):
            for name, factor in factors.items():
                columns[name][index * row_count : (index + 1) * row_count] *= factor
        return columns


def _drop_feature(factors: Factors, feature: str) -> Factors:
    return {name: factor for name, factor in factors.items() if name != feature}


def _is_fraction(values: FloatArray) -> bool:
    return not (np.abs(values) > _MAX_FRACTION).any() and bool((values % 1 > 0).any())


def _format_hint(context: AuditContext, model: str, factors: Factors) -> str:
    causes, settings = [], []
    for name, factor in factors.items():
        encoding = context.system.models[model].encode.get(name, Encoding())
        ratio = f"{factor:g} times" if factor > 1 else f"1/{1 / factor:g} of"
        causes.append(f"{name} at {ratio} its logged value")
        center = f"center = {encoding.center / factor:.9g}, " if encoding.center else ""
        settings.append(f"encode.{format_toml_key(name)} = {{ {center}scale = {encoding.scale / factor:.9g} }}")
    note = " (a logged 13.5% is read as 0.135)" if _FACTORS[0] in factors.values() else ""
    return (
        f"The model takes {formatting.format_list(causes)}{note}: "
        f"set {formatting.format_list(settings)} under [models.{format_toml_key(model)}]."
    )
