"""The exact weighted median of values that are not in memory together."""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lookback.stats.arrays import filter_rows
from lookback.stats.distribution import Distribution
from lookback.stats.weighted_counts import WeightedCounts, WeightTerms, select_weight_terms

RangeCounts = tuple[WeightedCounts, Distribution]
RangeCounter = Callable[[float, float], RangeCounts]


def count_range(values: NDArray[np.float64], weight_terms: WeightTerms, low: float, high: float) -> RangeCounts:
    """Return the number of `values` below `low`, and the distribution of those from `low` to `high`."""
    range_mask = (values >= low) & (values <= high)
    inside = Distribution.from_values(filter_rows(values, range_mask), select_weight_terms(weight_terms, range_mask))
    return WeightedCounts.from_mask(values < low, weight_terms), inside


def find_median(count_all: RangeCounter) -> float | None:
    """Return the median, or None if there are only NaNs. `count_all` is `count_range`, merged over all the values."""
    count_all = cache(count_all)
    if not count_all(-math.inf, math.inf)[1].size:
        return None
    return (_find_middle(count_all, "left") + _find_middle(count_all, "right")) / 2


def _find_middle(count_all: RangeCounter, side: Literal["left", "right"]) -> float:
    """Return the lowest value at which the cumulative weight reaches half the total or, for "right", exceeds it."""
    counts_below, distribution = count_all(-math.inf, math.inf)
    half_weight = distribution.cumulative_weights[-1] / 2
    while True:
        index = np.searchsorted(distribution.cumulative_weights, half_weight - counts_below.weights, side) - 1
        value = float(distribution.values[index])
        if distribution.is_exact:
            return value
        # The true value is within one grid step of the truncated one, so count that range again on a finer grid.
        step = math.ulp(value) * 2.0**distribution.truncated_bits
        counts_below, distribution = count_all(value - step, value + step)
