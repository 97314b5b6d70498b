"""Tests whether an intersection's gap is its own, or only that of a larger group that contains it."""

from itertools import combinations

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, cache_per_audit
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin
from lookback.analysis.membership import factorize_intersections, get_cells
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.multiple_testing import get_critical_value


def mark_standouts(
    margin: Margin, sums: FloatArray, subject_counts: FloatArray, reference_indices: IntArray, confidence: float
) -> BoolArray:
    """Return the mask of the intersections whose gap to their reference is wider than in every containing group.

    `sums` has a row for each group: the weight, the weighted sums of the compared values and of their squares, and
    the sum of the squared weights. An intersection is compared with the rest of each containing group. It must differ
    from that rest at the level `confidence` or, if the rest shows little or no gap, by more standard errors than the
    rest differs from the reference.
    """
    design_effect, reference_sums = compute_design_effect(margin.context), sums[reference_indices]
    directions = np.sign(_compute_z_scores(sums, reference_sums, design_effect))
    standout_mask = np.full(len(sums), len(margin.attributes) > 1)
    for parent_codes in _list_parent_codes(margin.context, margin):
        rest_sums = np.column_stack([_sum_siblings(parent_codes, column) for column in sums.T])
        own_z_scores = directions * _compute_z_scores(sums, rest_sums, design_effect)
        rest_z_scores = directions * _compute_z_scores(rest_sums, reference_sums, design_effect)
        standout_mask &= own_z_scores > np.clip(rest_z_scores, 0, get_critical_value(confidence))
        standout_mask &= _sum_siblings(parent_codes, subject_counts) >= MIN_CELL_SIZE
    return standout_mask


@cache_per_audit
def _list_parent_codes(context: AuditContext, margin: Margin) -> list[IntArray]:
    """Return, for each proper subset of the margin's attributes, the code of the group that contains each group."""
    example_cells = np.empty(len(margin.groups), np.intp)
    example_cells[margin.group_codes] = np.arange(len(margin.group_codes))
    groups: pd.DataFrame = get_cells(context).take(example_cells)
    return [
        factorize_intersections(groups[list(attributes)])[0]
        for attribute_count in range(1, len(margin.attributes))
        for attributes in combinations(margin.attributes, attribute_count)
    ]


def _sum_siblings(parent_codes: IntArray, values: FloatArray) -> FloatArray:
    """Return, for each group, the sum of `values` over the other groups with the same parent."""
    return np.asarray(np.bincount(parent_codes, values)[parent_codes] - values)


@np.errstate(all="ignore")
def _compute_z_scores(sums: FloatArray, other_sums: FloatArray, design_effect: float) -> FloatArray:
    """Return the score statistic of each difference in means, or 0 where a side is empty or nothing varies."""
    (weights, totals, _, squared_weights), (other_weights, other_totals, _, other_squared_weights) = (
        sums.T,
        other_sums.T,
    )
    pooled_weights, pooled_totals, pooled_squares, _ = (sums + other_sums).T
    variances = pooled_squares / pooled_weights - (pooled_totals / pooled_weights) ** 2
    inverse_sizes = squared_weights / weights**2 + other_squared_weights / other_weights**2
    z_scores = (totals / weights - other_totals / other_weights) / np.sqrt(design_effect * variances * inverse_sizes)
    return np.where(np.isfinite(z_scores), z_scores, 0)
