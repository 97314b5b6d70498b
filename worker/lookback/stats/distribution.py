"""A mergeable distribution of numbers, for quantiles and rank statistics in bounded memory."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lookback.stats.arrays import filter_rows, mask_values, split_rows
from lookback.stats.weighted_counts import WeightedCounts, WeightTerms, select_weight_terms

MAX_DISTINCT_VALUES = 250_000
SHARED_DISTINCT_VALUES = 4_000_000  # of the distributions of the groups of one partition of the rows
_MIN_SHARED_VALUES = 2_000


@dataclass(frozen=True)
class Distribution:
    """The distinct values in ascending order, with the count of each.

    It is exact up to `max_values` distinct values. Above that, values are truncated to the finest binary grid on
    which they fit. The grids are nested, so the result does not depend on how the values were partitioned.
    """

    values: NDArray[np.float64]
    counts: NDArray[np.int64]
    truncated_bits: int = 0  # the low bits of each float64 that were set to zero
    weight_sums: WeightTerms = None  # for each value. Sizes and ranks count rows, whatever their weights
    max_values: int = MAX_DISTINCT_VALUES

    @classmethod
    def from_values(
        cls, values: ArrayLike, weight_terms: WeightTerms = None, max_values: int = MAX_DISTINCT_VALUES
    ) -> Self:
        """Count the values, without NaNs."""
        if weight_terms is not None:
            values = np.asarray(values, float)
            order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
            counts, weight_sums = np.ones(len(order), np.int64), weight_terms.take(order, axis=0)
            return cls(values[order], counts, 0, weight_sums, max_values)._normalize()
        ordered = np.sort(np.asarray(values))
        ordered = ordered[: np.searchsorted(ordered, np.array(np.nan, ordered.dtype))]
        bounds = _find_run_bounds(ordered[1:] != ordered[:-1], len(ordered))
        distinct_values, counts = np.add(ordered.take(bounds[:-1]), 0.0, dtype=float), np.diff(bounds)
        distribution = cls(distinct_values, counts, max_values=max_values)
        return distribution if len(counts) <= max_values else distribution._normalize()

    def _normalize(self) -> Self:
        """Return a valid distribution for sorted `values` that may repeat, be off the grid or be too many."""
        bits = (self.values + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
        truncated_bits, max_values = self.truncated_bits, self.max_values
        # Neighbours stay distinct on a grid if they differ in a bit that it keeps.
        differences = bits[1:] ^ bits[:-1]
        if np.count_nonzero(step_mask := differences >= 1 << truncated_bits) >= max_values:
            largest_to_drop = np.partition(differences, -max_values)[-max_values]
            truncated_bits = int(largest_to_drop).bit_length()
            step_mask = differences >= 1 << truncated_bits
        bounds = _find_run_bounds(step_mask, len(bits))
        weight_sums = None if self.weight_sums is None else np.add.reduceat(self.weight_sums, bounds[:-1])
        bits = bits.take(bounds[:-1])
        bits &= ~np.uint64((1 << truncated_bits) - 1)
        counts = np.diff(_sum_prefixes(self.counts).take(bounds))
        return type(self)(bits.view(float), counts, truncated_bits, weight_sums, max_values)

    def merge(self, other: Self) -> Self:
        values, counts = np.concatenate([self.values, other.values]), np.concatenate([self.counts, other.counts])
        # A stable sort merges two runs in linear time. Floats without a sign bit sort as integers do, which is faster.
        integers = values.view(np.int64)
        order = np.argsort(integers if integers.min(initial=0) >= 0 else values, kind="stable")
        weight_sums = None
        if self.weight_sums is not None and other.weight_sums is not None:
            weight_sums = np.concatenate([self.weight_sums, other.weight_sums]).take(order, axis=0)
        bits, max_values = max(self.truncated_bits, other.truncated_bits), min(self.max_values, other.max_values)
        return type(self)(values.take(order), counts.take(order), bits, weight_sums, max_values)._normalize()

    def align_with(self, other: Self) -> tuple[Self, Self]:
        """Return both distributions on the coarser of their grids, so that equal values compare as equal."""
        bits = max(self.truncated_bits, other.truncated_bits)
        left, right = (
            side if side.truncated_bits == bits else replace(side, truncated_bits=bits)._normalize()
            for side in (self, other)
        )
        return left, right

    @cached_property
    def size(self) -> int:
        return int(self.counts.sum())

    @property
    def is_exact(self) -> bool:
        return self.truncated_bits == 0

    @property
    def is_integral(self) -> bool:
        return bool((self.values == self.values.round()).all())

    @cached_property
    def _cumulative_counts(self) -> NDArray[np.int64]:
        return _sum_prefixes(self.counts)

    @property
    def weighted_counts(self) -> WeightedCounts:
        """The rows with each value."""
        return WeightedCounts(np.array([self.counts, *(() if self.weight_sums is None else self.weight_sums.T)], float))

    @property
    def total(self) -> WeightedCounts:
        return self.weighted_counts.sum_first_axis()

    @property
    def weights(self) -> NDArray[Any]:
        """The weight of each value, which is its count if the rows are unweighted."""
        return self.counts if self.weight_sums is None else self.weight_sums[:, 0]

    @cached_property
    def cumulative_weights(self) -> NDArray[Any]:
        """The weight below each value, and then the total weight."""
        return self._cumulative_counts if self.weight_sums is None else np.concatenate([[0], self.weights.cumsum()])

    def sum_weights_below(self, thresholds: ArrayLike, side: Literal["left", "right"] = "left") -> Any:
        """Return the weight of the values that `count_below` counts."""
        return self.cumulative_weights[np.searchsorted(self.values, thresholds, side)]

    def truncate(self, values: ArrayLike) -> NDArray[np.float64]:
        """Return `values` on this distribution's grid."""
        shift = np.uint64(self.truncated_bits)
        return (np.asarray(values, float).view(np.uint64) >> shift << shift).view(float)

    def count_below(self, thresholds: ArrayLike, side: Literal["left", "right"] = "left") -> Any:
        """Return how many values are less than each threshold, or with side="right" less than or equal to it."""
        return self._cumulative_counts[np.searchsorted(self.values, thresholds, side)]

    def get_order_statistics(self, ranks: ArrayLike) -> Any:
        """Return the values at the zero-based `ranks`."""
        return self.values[np.searchsorted(self._cumulative_counts, ranks, "right") - 1]

    def get_quantiles(self, probabilities: ArrayLike) -> Any:
        """Return the linearly interpolated quantiles, as `numpy.quantile` defines them. Weighted ones are steps."""
        if self.weight_sums is not None:
            return np.quantile(self.values, np.asarray(probabilities), weights=self.weights, method="inverted_cdf")
        ranks = np.asarray(probabilities) * (self.size - 1)
        lower, upper = self.get_order_statistics(np.floor(ranks)), self.get_order_statistics(np.ceil(ranks))
        return lower + (upper - lower) * (ranks - np.floor(ranks))


class ScoresByOutcome(NamedTuple):
    """The distributions of a score among cases with outcome 1 and with outcome 0."""

    positives: Distribution
    negatives: Distribution

    @classmethod
    def from_values(
        cls, scores: NDArray[np.float64], outcomes: NDArray[Any], weight_terms: WeightTerms = None
    ) -> "ScoresByOutcome":
        """Count the cases in which neither the score nor the outcome is NaN."""
        masks = outcomes == 1, outcomes == 0
        sides = ((filter_rows(scores, mask), select_weight_terms(weight_terms, mask)) for mask in masks)
        return cls(*starmap(Distribution.from_values, sides))

    @property
    def size(self) -> int:
        return self.positives.size + self.negatives.size

    def tabulate(self) -> tuple[Distribution, NDArray[Any]]:
        """Return the distribution of all scores, and the weight of the positives at each of its values."""
        scores = self.positives.merge(self.negatives)
        positives, _ = self.positives.align_with(scores)
        positive_weights = np.zeros(len(scores.values), positives.weights.dtype)
        positive_weights[scores.values.searchsorted(positives.values)] = positives.weights
        return scores, positive_weights


def count_grid_steps(*distributions: Distribution) -> int | None:
    """Return the fewest steps of any of `distributions` that is truncated to a grid, or None if all are exact."""
    return min((len(side.values) for side in distributions if not side.is_exact), default=None)


def allocate_values(row_counts: NDArray[Any]) -> NDArray[np.intp]:
    """Return `max_values` for groups with `row_counts` in the whole period, so that their total memory is bounded."""
    if (row_count := row_counts.sum()) <= SHARED_DISTINCT_VALUES:
        return np.full(len(row_counts), MAX_DISTINCT_VALUES)
    shares = row_counts * (SHARED_DISTINCT_VALUES / row_count)
    return np.asarray(shares.clip(_MIN_SHARED_VALUES, MAX_DISTINCT_VALUES), np.intp)


def tabulate_by_code(
    values: NDArray[np.float64], codes: NDArray[Any], max_values: NDArray[np.intp], weight_terms: WeightTerms
) -> list[Distribution]:
    """Return the distribution of `values` for each code, which is an index into `max_values`."""
    return [
        Distribution.from_values(values.take(rows), select_weight_terms(weight_terms, rows), limit)
        for rows, limit in zip(split_rows(codes, len(max_values)), max_values.tolist(), strict=True)
    ]


def tabulate_outcomes_by_code(
    scores: NDArray[np.float64],
    outcomes: NDArray[np.float64],
    codes: NDArray[Any],
    max_values: NDArray[np.intp],
    weight_terms: WeightTerms,
) -> list[ScoresByOutcome]:
    """Return `ScoresByOutcome.from_values` for each code, as in `tabulate_by_code`. Code -1 is skipped."""
    scores = mask_values(scores, ~np.isnan(outcomes) & (codes >= 0))
    side_codes = 2 * np.maximum(codes, 0, dtype=np.intp) + (outcomes == 0)
    sides = tabulate_by_code(scores, side_codes, max_values.repeat(2), weight_terms) if len(max_values) else []
    return list(map(ScoresByOutcome, sides[::2], sides[1::2]))


def _find_run_bounds(step_mask: NDArray[np.bool_], size: int) -> NDArray[np.intp]:
    """Return the start of each run, and then `size`. `step_mask` marks the neighbours that are in different runs."""
    return np.flatnonzero(np.concatenate([[True], step_mask, [size > 0]]))


def _sum_prefixes(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    totals = np.zeros(len(counts) + 1, counts.dtype)
    np.cumsum(counts, out=totals[1:])
    return totals
