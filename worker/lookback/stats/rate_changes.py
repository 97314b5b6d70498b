"""The largest change among several rates of two independent samples, as a factor or as a difference."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray
from lookback.stats.comparisons import Intervals, compute_wilson_interval, estimate_rate_difference, estimate_rate_ratio
from lookback.stats.rate_counts import Rate
from lookback.stats.rates import compute_binomial_cdf

# The index of the selected rate, or None if every rate has too few events, and the fields of a `Measure`.
LargestChange = tuple[int | None, dict[str, Any]]


def estimate_largest_fold_change(current: Rate, baseline: Rate, min_rate: float, confidence: float) -> LargestChange:
    """Estimate the largest factor by which a rate rose or fell. A denominator below `min_rate` counts as `min_rate`."""
    # Rises and falls share one call, because its overhead outweighs the arithmetic.
    numerators, denominators = Rate(*np.hstack([current, baseline])), Rate(*np.hstack([baseline, current]))

    def estimate_changes(level: float) -> Intervals:
        increases = _estimate_increase(numerators, denominators, min_rate, level)
        return Intervals(*increases.reshape(3, 2, -1).max(axis=1, initial=1))

    return _select_largest(estimate_changes, current, baseline, 1, confidence)


def estimate_largest_difference(current: Rate, baseline: Rate, confidence: float) -> LargestChange:
    """Estimate the largest absolute difference between a current rate and its baseline rate."""

    def estimate_changes(level: float) -> Intervals:
        value, low, high = estimate_rate_difference(current, baseline, level)
        return Intervals(np.abs(value), np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high))

    return _select_largest(estimate_changes, current, baseline, 0, confidence)


def _estimate_increase(numerator: Rate, denominator: Rate, min_rate: float, confidence: float) -> FloatArray:
    """Return the rows value, low and high of `numerator / max(denominator, min_rate)`."""
    ratios = np.array(estimate_rate_ratio(numerator, denominator, confidence))
    return np.fmin(ratios, np.array(compute_wilson_interval(numerator, confidence)) / min_rate)


def _select_largest(
    estimate_changes: Callable[[float], Intervals], current: Rate, baseline: Rate, null_value: float, confidence: float
) -> LargestChange:
    """Select the largest significant change or, if there is none, the largest change.

    A rate needs MIN_CELL_SIZE events on one side to be selected. The upper bound is the largest 95% bound of any
    rate. It needs no correction for multiple tests, because it is too low only if that of the truly largest change is.
    """
    changes = estimate_changes(confidence)
    fields = {"high": estimate_changes(0.95).high.max(), "n": current.n[0], "confidence": confidence}
    event_counts = current.k + baseline.k
    test_count = np.count_nonzero(event_counts >= MIN_CELL_SIZE)
    candidates = np.flatnonzero(np.maximum(current.k, baseline.k) >= MIN_CELL_SIZE)
    if not len(candidates):
        return None, fields | {"value": null_value, "low": null_value, "p": 1}
    # Given their sum, the counts of a rare event are binomial. For a common event the test is conservative.
    tail_probabilities = [
        compute_binomial_cdf(side.k, event_counts, side.n / (current.n + baseline.n)) for side in (current, baseline)
    ]
    p_values = np.minimum(2 * test_count * np.minimum(*tail_probabilities), 1)
    index = int(max(candidates, key=lambda i: (p_values[i] < 1 - confidence, changes.value[i], -p_values[i])))
    return index, fields | {"value": changes.value[index], "low": changes.low[index], "p": p_values[index]}
