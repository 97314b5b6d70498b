"""Estimates the mean of values from 0 to 1 from their `GroupedSums`, as the fields of a `RawMeasure`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.context import AuditContext
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.grouped_sums import GroupedSums
from lookback.results import Group
from lookback.stats.arrays import FloatArray
from lookback.stats.rates import estimate_proportion
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

MeasureFields = dict[str, Any]


def estimate_overall(context: AuditContext, sums: GroupedSums, confidence: float = 0.95) -> MeasureFields:
    """Estimate the proportion over all codes of `sums`."""
    columns = _stack_columns(sums)
    return _estimate(columns.sum(axis=0), _adjust_design_effect(context, columns), confidence)


def estimate_by_group(context: AuditContext, sums: GroupedSums) -> Iterator[tuple[Group, MeasureFields]]:
    """Estimate the proportion in each group of each protected attribute, from `sums` by cell."""
    columns = _stack_columns(sums)
    design_effect, cell_sizes = _adjust_design_effect(context, columns), tuple(sums.subject_counts.tolist())
    for margin in get_contingency_table(context).single_margins:
        for group, row in zip(margin.groups, margin.sum_cells(columns), strict=True):
            yield group, _estimate(row, design_effect) | {"cell_sizes": cell_sizes}


def estimate_by_code(context: AuditContext, sums: GroupedSums) -> list[MeasureFields]:
    """Estimate the proportion for each code of `sums`."""
    columns = _stack_columns(sums)
    design_effect = _adjust_design_effect(context, columns)
    return [_estimate(row, design_effect) for row in columns]


def build_exact_fields(count: int, total_count: int) -> MeasureFields:
    """Return the fields of a proportion that describes this log and estimates nothing, so its interval is a point."""
    value = count / total_count
    return {"value": value, "low": value, "high": value, "count": count, "n": total_count}


def _stack_columns(sums: GroupedSums) -> FloatArray:
    optional_sums = (sums.represented_counts, sums.weights, sums.squared_weights)
    optional_columns = (s.values if s else sums.row_counts for s in optional_sums)
    squared_weight_totals = sums.events.squared_weights  # 0 without `log.weight`
    return np.column_stack(
        [sums.subject_counts, sums.row_counts, *optional_columns, sums.totals.values, squared_weight_totals]
    )


def _adjust_design_effect(context: AuditContext, columns: FloatArray) -> float:
    """Scale the design effect by the sampling fraction, since a sample has fewer decisions of each subject."""
    _, row_count, represented_count, *_ = columns.sum(axis=0)
    return float(1 + (compute_design_effect(context) - 1) * (row_count / represented_count if row_count else 1))


def _estimate(row: FloatArray, design_effect: float, confidence: float = 0.95) -> MeasureFields:
    subject_count, row_count, represented_count, weight, squared_weight, total, squared_weight_total = row.tolist()
    counts = {"n": int(row_count), "subject_count": int(subject_count)}
    if not row_count:
        return counts
    effective_size = weight**2 / squared_weight  # Kish's formula
    if squared_weight_total:
        events, trials = np.array([[0, total, squared_weight_total], [row_count, weight, squared_weight]])
        effective_size = row_count / WeightedRate(WeightedCounts(events), WeightedCounts(trials)).weight_effect
    fields = estimate_proportion(min(total / weight, 1) * effective_size, effective_size, confidence, design_effect)
    has_count = represented_count == row_count and (total.is_integer() or weight != row_count)
    return fields | counts | {"count": round(total / weight * row_count) if has_count else None}
