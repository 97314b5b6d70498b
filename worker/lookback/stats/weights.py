"""Estimates from a weighted sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.stats.comparisons import Intervals
from lookback.stats.multiple_testing import get_critical_value

MIN_LINEARIZED_SIZE = 100  # effective values from which the variance by linearization is reliable


class MeanEstimate(NamedTuple):
    """The mean of each column, and the sampling variance of that mean."""

    mean: NDArray[Any]
    variance: NDArray[Any]


def compute_effective_sample_size(weights: NDArray[np.float64]) -> float:
    """Return Kish's effective sample size: that of an unweighted sample with the same precision."""
    return float(weights.sum() ** 2 / (weights**2).sum())


@np.errstate(all="ignore")
def compute_effective_size_scales(
    power_sums: NDArray[np.float64], squared_weight_sums: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the factor that makes each group's weights add up to the effective size of its mean.

    The rows of `power_sums` are the sums of w, w·y and w·y², and those of `squared_weight_sums` have w² for w. The size
    is by linearization, since Kish's requires weights that are unrelated to y. Kish's is a ceiling in a small group.
    """
    weights, totals, squares = power_sums
    means = totals / weights
    sums_of_squares = squares - means * totals
    linearized_sums = squared_weight_sums[2] - 2 * means * squared_weight_sums[1] + means**2 * squared_weight_sums[0]
    kish_scales = weights / squared_weight_sums[0]
    is_varied = (sums_of_squares > 1e-9 * squares) & (linearized_sums > 0)
    scales = np.where(is_varied, sums_of_squares / linearized_sums, kish_scales)
    scales = np.where(kish_scales * weights >= MIN_LINEARIZED_SIZE, scales, np.minimum(scales, kish_scales))
    return np.where(weights > 0, scales, 1.0)


def estimate_mean(values: NDArray[Any], weights: NDArray[np.float64]) -> MeanEstimate:
    """Estimate the mean of each column of `values`, which must have at least one row."""
    mean = np.average(values, axis=0, weights=weights)
    degrees_of_freedom = max(compute_effective_sample_size(weights) - 1, 1)
    return MeanEstimate(mean, np.average((values - mean) ** 2, axis=0, weights=weights) / degrees_of_freedom)


def estimate_mean_difference(estimate: MeanEstimate, baseline: MeanEstimate) -> Intervals:
    """Return `estimate` minus `baseline`, with a 95% normal interval. The samples must be independent."""
    difference = estimate.mean - baseline.mean
    half_width = get_critical_value() * np.sqrt(estimate.variance + baseline.variance)
    return Intervals(difference, difference - half_width, difference + half_width)


def estimate_median(values: NDArray[np.float64], weights: NDArray[np.float64]) -> dict[str, Any]:
    """Return the `Measure` fields of the weighted median.

    The interval is Woodruff's: the quantiles at the bounds of the 95% interval for a proportion of 0.5.
    """
    if not len(values):
        return {"n": 0}
    half_width = min(get_critical_value() * 0.5 / compute_effective_sample_size(weights) ** 0.5, 0.5)
    probabilities = [0.5 - half_width, 0.5, 0.5 + half_width]
    low, median, high = np.quantile(values, probabilities, weights=weights, method="inverted_cdf")
    return {"value": median, "low": low, "high": high, "n": len(values)}
