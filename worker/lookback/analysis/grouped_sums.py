"""Mergeable counts and sums of one variable, by group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.analysis.context import Shard
from lookback.analysis.subjects import count_subjects, count_subjects_by_code, has_subjects
from lookback.stats.arrays import BoolArray, FloatArray, IntArray, filter_rows
from lookback.stats.exact_sums import ExactSums
from lookback.stats.weighted_counts import WeightedCounts


@dataclass(frozen=True)
class GroupedSums:
    """Each member has one element for each code. The weights are None if every row has weight 1."""

    subject_counts: IntArray
    row_counts: IntArray
    totals: ExactSums  # of the values times their weights
    weights: ExactSums | None = None
    squared_weights: ExactSums | None = None
    represented_counts: ExactSums | None = None  # in a sample, the logged decisions that the rows represent
    squared_weight_totals: ExactSums | None = None  # of the values times their squared weights, under `log.weight`

    @property
    def counts(self) -> WeightedCounts:
        weight_sums = [sums.values for sums in (self.weights, self.squared_weights) if sums]
        return WeightedCounts(np.array([self.row_counts, *weight_sums], float))

    @property
    def events(self) -> WeightedCounts:
        """The events of a variable from 0 to 1, for `WeightedRate.weight_effect`. Their rows are not counted."""
        terms = [self.totals.values, self.squared_weight_totals.values] if self.squared_weight_totals else []
        return WeightedCounts(np.array([np.zeros(len(self.row_counts)), *terms]))

    @property
    def mean(self) -> float:
        """The weighted mean over all codes. There must be a row."""
        return self.totals.total / (self.weights.total if self.weights else int(self.row_counts.sum()))


def sum_by_code(shard: Shard, values: NDArray[Any], codes: NDArray[Any], code_count: int) -> GroupedSums:
    """Sum `values` by `codes`, skipping NaN values and code -1. Each row counts with its total weight."""
    row_mask = ~np.isnan(values) & (codes >= 0)
    kept_codes = filter_rows(codes, row_mask)
    subject_counts = row_counts = np.bincount(kept_codes, minlength=code_count)
    if has_subjects(shard):
        subject_counts = count_subjects_by_code(shard, codes, code_count, row_mask)
    sum_terms = partial(ExactSums.from_values, codes=kept_codes, code_count=code_count)
    return GroupedSums(subject_counts, row_counts, *_sum_weighted_terms(shard, values, row_mask, sum_terms))


def sum_overall(shard: Shard, values: NDArray[Any], row_mask: BoolArray | None = None) -> GroupedSums:
    """Sum `values` as one group, over `row_mask`, which defaults to all rows."""
    row_mask = ~np.isnan(values) if row_mask is None else row_mask & ~np.isnan(values)
    counts = np.array([[count_subjects(shard, row_mask)], [np.count_nonzero(row_mask)]], np.intp)
    return GroupedSums(counts[0], counts[1], *_sum_weighted_terms(shard, values, row_mask, ExactSums.from_values))


def _sum_weighted_terms(
    shard: Shard, values: NDArray[Any], row_mask: BoolArray, sum_terms: Callable[[FloatArray], ExactSums]
) -> list[Any]:
    """Return the members of `GroupedSums` from `totals` on."""
    values = filter_rows(values, row_mask)
    if shard.total_weights is None:
        return [sum_terms(values)]
    weights = filter_rows(shard.total_weights, row_mask)
    return [
        *map(sum_terms, (weights * values, weights, weights**2)),
        None if shard.weights is None else sum_terms(filter_rows(shard.weights, row_mask)),
        sum_terms(weights**2 * values) if shard.context.is_weighted else None,
    ]
