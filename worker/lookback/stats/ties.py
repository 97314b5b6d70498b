"""Removes the differences between two distributions that come from rounding or from a small move of tied values.

The Kolmogorov-Smirnov distance ignores how far values move: if a quarter of them go from 5.00 to 5.01, it is 0.25.
"""

from typing import NamedTuple

import numpy as np

from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray
from lookback.stats.distribution import Distribution

MAX_IMMATERIAL_MOVE = 0.1  # in standard deviations: half of Cohen's "small" effect
_NORMAL_INTERQUARTILE_RANGE = 1.349
_WINSORIZED_PROPORTION = 0.002  # of each tail
_MIN_TIE_PROPORTION = 0.01
_MIN_RESOLUTION_RATIO = 4  # of the numbers of distinct values, for one side to count as rounded


class SnappedDistributions(NamedTuple):
    current: Distribution
    baseline: Distribution
    rounding_step: float | None  # set if one side is rounded
    mean_move: float  # from the baseline's ties to the current values that were snapped to them


def compute_interquartile_range(values: Distribution) -> float:
    return float(np.ptp(values.get_order_statistics([values.size // 4, values.size * 3 // 4])))


def compute_robust_deviation(values: Distribution) -> float:
    """Return the lesser positive estimate of the standard deviation: from the quartiles, or after winsorizing.

    The plain one is inflated by outliers and undeclared codes, which would make any move look small. For a constant
    column, return a tenth of the constant.
    """
    rank = int(values.size * _WINSORIZED_PROPORTION)
    low, high = values.get_order_statistics([rank, values.size - 1 - rank])
    if low == high:
        return abs(float(low)) / 10
    clipped = values.values.clip(low, high)
    variance = np.average((clipped - np.average(clipped, weights=values.counts)) ** 2, weights=values.counts)
    return float(min(variance**0.5, compute_interquartile_range(values) / _NORMAL_INTERQUARTILE_RANGE or np.inf))


def find_nearest(values: FloatArray, candidates: FloatArray) -> FloatArray:
    """Return the nearest of the ascending `candidates` to each of `values`."""
    return candidates[np.searchsorted((candidates[1:] + candidates[:-1]) / 2, values)]


def snap_to_ties(current: Distribution, baseline: Distribution) -> SnappedDistributions | None:
    """Return both sides with each value that is near a tie moved onto it, or None if there are no ties."""
    current, baseline = current.align_with(baseline)
    coarse, fine = sorted((current, baseline), key=lambda side: len(side.values))
    step = _find_rounding_step(coarse, fine)
    ties = coarse.values if step else _find_ties(baseline)
    if not len(ties):
        return None
    tolerance = max((step or 0) / 2, MAX_IMMATERIAL_MOVE * compute_robust_deviation(baseline))

    def snap_values(side: Distribution) -> FloatArray:
        targets = find_nearest(side.values, ties)
        snap_mask = np.abs(side.values - targets) <= tolerance
        if not step:
            # Whole numbers are distinct codes, however near, if one is negative or the tie has not moved.
            whole_mask = (side.values % 1 == 0) & (targets % 1 == 0)
            snap_mask &= ~(
                whole_mask & ((np.minimum(side.values, targets) < 0) | np.isin(targets, _find_ties(current)))
            )
        return np.where(snap_mask, targets, side.values)

    current_values, baseline_values = snap_values(current), snap_values(baseline)
    moves = current.values - current_values
    return SnappedDistributions(
        _tabulate_sorted(current_values, current),
        _tabulate_sorted(baseline_values, baseline),
        step,
        float(np.sum(moves * current.counts) / max(current.counts[moves != 0].sum(), 1)),
    )


def _find_ties(values: Distribution) -> FloatArray:
    return values.values[values.counts >= max(_MIN_TIE_PROPORTION * values.size, MIN_CELL_SIZE)]


def _find_rounding_step(coarse: Distribution, fine: Distribution) -> float | None:
    """Return the step to which `coarse` is rounded. A step wider than the quartiles loses too much to be ignored."""
    ties = _find_ties(coarse)
    if len(ties) < 2 or len(fine.values) < _MIN_RESOLUTION_RATIO * len(coarse.values):
        return None
    step = float(np.median(np.diff(ties)))
    return step if step <= compute_interquartile_range(fine) else None


def _tabulate_sorted(values: FloatArray, source: Distribution) -> Distribution:
    """Return the distribution of `values`, which have the counts of `source`."""
    distinct_values, codes = np.unique(values, return_inverse=True)
    return Distribution(distinct_values, np.bincount(codes, source.counts).astype(np.int64), source.truncated_bits)
