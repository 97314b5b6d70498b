"""An explainer whose population is synthetic, so that everything derived from it can be given out.

Each column is drawn independently, from values that `MIN_CELL_SIZE` subjects share or that average as many.
"""

import math
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis.cohorts.periods import load_reference
from lookback.analysis.context import AuditContext
from lookback.config.values import normalize_category
from lookback.errors import InputError
from lookback.explainability.explainer import ModelExplainer
from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.records.missing_codes import list_missing_codes, parse_numeric_codes, restore_codes
from lookback.results import MIN_CELL_SIZE

BLOCK_SIZE = 100  # each block of this many rows is a Latin hypercube sample
_BLOCK_COUNT = 10
_MIN_QUANTITY_COUNT = 3 * MIN_CELL_SIZE  # one group to average, and two tails to omit
_MIN_DISCRETE_SHARE = 0.8  # a number is discrete if its common values cover this share of the subjects


def build_synthetic_explainer(context: AuditContext, explainer: ModelExplainer) -> ModelExplainer:
    """Return `explainer` with a synthetic population, and a scorer without the rare categories and codes."""
    source_scorer, rng = explainer.scorer, np.random.default_rng(context.system.samples.seed)
    pools = [_build_value_pool(explainer, column) for column in range(len(source_scorer.feature_names))]
    quantiles = (np.arange(BLOCK_SIZE) + rng.random((_BLOCK_COUNT, 1))) / BLOCK_SIZE
    rows = np.column_stack([pool[(rng.permuted(quantiles, axis=1).ravel() * len(pool)).astype(int)] for pool in pools])
    rows = rows[~_mark_identifying_rows(context, explainer, rows)]
    scorer = _build_public_scorer(source_scorer, pools)
    rows = scorer.to_matrix(pd.DataFrame(source_scorer.to_columns(rows)))
    scores = scorer.score_rows(rows)
    if np.count_nonzero(scored_mask := np.isfinite(scores)) < MIN_CELL_SIZE:
        raise _build_sample_size_error(explainer, "synthetic profiles that differ from every real one")
    return replace(explainer, scorer=scorer, population=rows[scored_mask], population_scores=scores[scored_mask])


def _build_sample_size_error(explainer: ModelExplainer, subject: str) -> InputError:
    return InputError(
        f"The workbench cannot draw {subject}: {explainer.reference_name or 'the log'} has "
        f"{len(explainer.population):,} usable rows, and each value must stand for {MIN_CELL_SIZE} people. "
        "Set reference in the system file to a larger file."
    )


def _build_value_pool(explainer: ModelExplainer, column: int) -> Matrix:
    """Return the sorted values to draw `column` from, about one for each subject."""
    scorer, values = explainer.scorer, explainer.population[:, column]
    name = scorer.feature_names[column]
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    common_mask = counts[inverse] >= MIN_CELL_SIZE
    quantity_mask = ~np.isnan(values) & ~scorer.mark_special_codes(values[:, None], [column])[:, 0]
    pool = values[common_mask]
    if (
        scorer.numeric_mask[column]
        and np.count_nonzero(quantity_mask) >= _MIN_QUANTITY_COUNT
        and common_mask[quantity_mask].mean() < _MIN_DISCRETE_SHARE
    ):
        pool = np.append(values[common_mask & ~quantity_mask], _aggregate_quantities(values[quantity_mask]))
    if not len(pool):
        raise _build_sample_size_error(explainer, f"values of {name}")
    return np.sort(pool)


def _aggregate_quantities(values: Matrix) -> Matrix:
    """Replace `values` by rounded means of their neighbours. The `MIN_CELL_SIZE` at each end enter no mean."""
    inner_values = np.sort(values)[MIN_CELL_SIZE:-MIN_CELL_SIZE]
    groups = np.array_split(inner_values, min(len(inner_values) // MIN_CELL_SIZE, BLOCK_SIZE))
    means = np.array([group.mean() for group in groups])
    spread = np.ptp(np.quantile(means, [0.25, 0.75])) or np.ptp(means) or abs(means[0]) or 1
    decimal_count = -math.floor(math.log10(spread / 20))
    if (inner_values == np.rint(inner_values)).all():
        decimal_count = min(decimal_count, 0)
    means = np.repeat(means.round(decimal_count), list(map(len, groups)))
    return np.pad(means, MIN_CELL_SIZE, mode="edge")


def _hash_rows(rows: Matrix) -> NDArray[np.uint64]:
    canonical_rows = np.where(np.isnan(rows), np.nan, rows + 0.0)  # one bit pattern for NaN, and one for zero
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(canonical_rows), index=False))


def _mark_identifying_rows(context: AuditContext, explainer: ModelExplainer, rows: Matrix) -> NDArray[np.bool_]:
    """Return the mask of `rows` that equal a record of the log or the reference, unless many subjects share it."""
    scorer, hashes, reference = explainer.scorer, _hash_rows(rows), load_reference(context)
    sources = [context, reference.context] if reference and explainer.reference_name else [context]
    real_mask = np.zeros(len(rows), bool)
    for shard in chain.from_iterable(source.iter_shards() for source in sources):
        inputs = restore_codes(context.system, shard.decisions, explainer.null_features)
        real_mask |= np.isin(hashes, _hash_rows(scorer.to_matrix(inputs)))
    population_hashes, counts = np.unique(_hash_rows(explainer.population), return_counts=True)
    return real_mask & ~np.isin(hashes, population_hashes[counts >= MIN_CELL_SIZE])


def _build_public_scorer(scorer: MatrixScorer, pools: list[Matrix]) -> MatrixScorer:
    """Return a scorer with only the categories and special codes that are in `pools` or in the system file."""
    system = scorer.system
    categories: dict[str, list[str]] = {}
    special_codes: dict[str, list[float] | list[str]] = {}
    for column, (name, pool) in enumerate(zip(scorer.feature_names, pools, strict=True)):
        if name in scorer.sets:
            continue
        values, declared_codes = np.unique(pool[~np.isnan(pool)]), list_missing_codes(system, name)
        if scorer.numeric_mask[column]:
            codes = np.append(
                values[scorer.mark_special_codes(values[:, None], [column])[:, 0]], parse_numeric_codes(declared_codes)
            )
            special_codes[name] = np.unique(codes[~np.isnan(codes)]).tolist()
            continue
        model_categories, encoding = scorer.model.get_categories(name), system.models[scorer.model.name].encode
        categories[name] = [
            *(scorer.categories[name][int(code)] for code in values),
            *((encoding[name].one_hot or encoding[name].codes or ()) if name in encoding else ()),
            *(
                value
                for value in system.features[name].labels
                if not model_categories or normalize_category(value) in model_categories
            ),
        ]
        special_codes[name] = declared_codes
    return MatrixScorer(system, scorer.model, categories, scorer.links, special_codes)
