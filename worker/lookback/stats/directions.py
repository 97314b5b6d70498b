"""Infers whether higher or lower values of each numeric factor make a favourable decision more likely."""

import numpy as np
import pandas as pd

from lookback.stats.arrays import FloatArray

_CRITICAL_Z_SCORE = 2.58  # two-sided, at 1%
_BIN_COUNT = 5
_MAX_CONTROL_CATEGORIES = 30  # of one column; its smaller categories share the baseline


def infer_directions(numbers: pd.DataFrame, controls: pd.DataFrame, decisions: FloatArray) -> dict[str, int]:
    """Return 1 or -1 for each column of `numbers` with a clear direction, and 0 for the others.

    A direction is clear if the factor's ranks have a significant coefficient in a linear probability model with the
    other factors and the categorical `controls`, and if the favourable rate of its quintiles never moves significantly
    the other way. The second condition rejects a U shape, and a sign that only a correlated factor produces.
    """
    ranks = numbers.rank(pct=True)
    indicators = [
        (column == category).to_numpy(float)
        for _, column in controls.items()
        for category in column.value_counts(sort=False).nlargest(_MAX_CONTROL_CATEGORIES).index
    ]
    design = np.column_stack([ranks.fillna(0.5), ranks.isna(), np.ones(len(ranks)), *indicators]).astype(float)
    gram = design.T @ design
    if len(design) <= np.linalg.matrix_rank(gram, hermitian=True) + _BIN_COUNT:
        return dict.fromkeys(numbers, 0)
    projection = np.linalg.pinv(gram, rcond=1e-10, hermitian=True) @ design.T
    coefficients = projection @ decisions
    errors = np.sqrt(projection**2 @ (decisions - design @ coefficients) ** 2)  # White's
    directions = {}
    for name, coefficient, error in zip(numbers, coefficients, errors, strict=False):
        sign, signs = int(np.sign(coefficient)), _list_marginal_signs(ranks[name].to_numpy(), decisions)
        is_significant = abs(coefficient) > _CRITICAL_Z_SCORE * error
        directions[name] = sign if is_significant and signs == {sign} else 0
    return directions


def _list_marginal_signs(ranks: FloatArray, decisions: FloatArray) -> set[int]:
    """Return the signs of the significant differences in the favourable rate from any quintile to a higher one."""
    known_mask = ~np.isnan(ranks)
    bins = np.unique(np.ceil(ranks[known_mask] * _BIN_COUNT), return_inverse=True)[1]
    sizes, totals = np.bincount(bins), np.bincount(bins, decisions[known_mask])
    low, high = np.triu_indices(len(sizes), 1)
    differences = totals[high] / sizes[high] - totals[low] / sizes[low]
    pooled_rates = (totals[low] + totals[high]) / (sizes[low] + sizes[high])
    errors = np.sqrt(pooled_rates * (1 - pooled_rates) * (1 / sizes[low] + 1 / sizes[high]))
    return set(np.sign(differences[np.abs(differences) > _CRITICAL_Z_SCORE * errors]).astype(int).tolist())
