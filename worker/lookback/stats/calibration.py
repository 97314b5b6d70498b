"""The calibration curve, error, slope and observed-to-expected ratio of predicted probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.performance import CalibrationDetail, ObservedExpectedDetail
from lookback.stats.bins import compute_bin_starts
from lookback.stats.comparisons import compute_wilson_interval, estimate_rate_ratio, run_equal_rates_test
from lookback.stats.distribution import ScoresByOutcome, count_grid_steps
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.rate_counts import Rate
from lookback.stats.rates import compute_binomial_cdf, estimate_proportion
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

PROBABILITY_CLIP = 0.001  # a logged 0 or 1 is a rounded value, and does not mean impossible or certain
MIN_PROBABILITY = 1e-6  # closer to 0 or 1, rounding has destroyed the log-odds

_MAX_BINS = 10
_MIN_BIN_SIZE = 25
_MAX_ROUNDING_STEP = 0.01
_STEPS_PER_LOGIT = 100


class CalibrationCurve(NamedTuple):
    """Each member has one element for each bin of predicted probability."""

    sizes: NDArray[np.intp]
    mean_probabilities: NDArray[np.float64]
    positive_counts: NDArray[Any]  # the weighted rate of positives times the size
    weights: NDArray[Any]
    weight_effects: NDArray[np.float64]


def compute_calibration_curve(
    probabilities: ScoresByOutcome, design_effect: float = 1, published_ranks: Sequence[int] = ()
) -> CalibrationCurve:
    """Return up to ten bins of about equal size.

    Other measures publish the outcomes of the cases below each of `published_ranks`. No bin ends within MIN_CELL_SIZE
    of such a rank, since the difference would disclose the cases in between.
    """
    distribution = probabilities.positives.merge(probabilities.negatives)
    if not distribution.size:
        return CalibrationCurve(np.zeros(0, np.intp), *np.zeros((4, 0)))
    ranks = compute_bin_starts(distribution, _MAX_BINS, round(_MIN_BIN_SIZE * design_effect))
    distances = np.abs(ranks[:, None] - np.array(published_ranks))
    ranks = ranks[(ranks == 0) | ((distances == 0) | (distances >= MIN_CELL_SIZE)).all(axis=1)]
    sizes = np.diff(ranks, append=distribution.size)
    starts = np.searchsorted(distribution.values, distribution.get_order_statistics(ranks))
    probability_sums = np.add.reduceat(distribution.values * distribution.weights, starts)
    bins = WeightedCounts(np.add.reduceat(distribution.weighted_counts.sums, starts, axis=1))
    # Kish's effect alone is too small if the rarer outcome has the larger weights.
    positives, _ = probabilities.positives.align_with(distribution)
    bin_codes = np.searchsorted(distribution.values[starts], positives.values, "right") - 1
    rate = WeightedRate(positives.weighted_counts.sum_by_code(bin_codes, len(starts)), bins)
    weight_effects = np.maximum(bins.weight_effect, rate.weight_effect)
    return CalibrationCurve(sizes, probability_sums / bins.weights, rate.k, bins.weights, weight_effects)


def estimate_calibration_error(
    probabilities: ScoresByOutcome, confidence: float = 0.95, design_effect: float = 1
) -> dict[str, Any]:
    """Return the fields of a `Measure` for the expected calibration error, with a test of perfect calibration."""
    sizes, predicted, positives, weights, weight_effects = compute_calibration_curve(probabilities, design_effect)
    total = int(sizes.sum())
    if total == 0:
        return {"n": 0}
    proportions, design_effects = weights / weights.sum(), design_effect * weight_effects
    error = proportions @ np.abs(positives / sizes - predicted)
    smoothed_rates = (positives + 2 * design_effects) / (sizes + 4 * design_effects)
    standard_error = np.sqrt(proportions**2 @ (design_effects * smoothed_rates * (1 - smoothed_rates) / sizes))
    # Noise can only increase a sum of absolute gaps, so the lower bound allows for every combination of their signs.
    lower_critical_value = stats.norm.isf((1 - confidence) / 2 / 2 ** len(sizes))
    # Exact tails, unlike the Hosmer-Lemeshow chi-square, are valid in a bin that expects only one or two events.
    clipped = predicted.clip(PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
    p_values = run_binomial_test(positives, sizes, clipped, design_effects)
    return {
        "value": error,
        "low": max(error - lower_critical_value * standard_error, 0),
        "high": min(error + get_critical_value(confidence) * standard_error, 1),
        "n": total,
        "p": stats.combine_pvalues(p_values, method="fisher").pvalue,
        "confidence": confidence,
        "grid_steps": count_grid_steps(*probabilities),
        "detail": CalibrationDetail(
            predicted=round(float(proportions @ predicted), 6),
            observed=round(float(proportions @ (positives / sizes)), 6),
            is_one_sided=bool(abs(proportions @ (predicted - positives / sizes)) > error / 2),
        ),
    }


def run_binomial_test(count: Any, n: Any, probability: Any, design_effect: Any = 1) -> Any:
    """Return twice the smaller exact tail of `count` events in `n` trials."""
    lower_tail = compute_binomial_cdf(count, n, probability, design_effect)
    upper_tail = compute_binomial_cdf(n - count, n, 1 - probability, design_effect)
    return (2 * np.minimum(lower_tail, upper_tail)).clip(1e-300, 1)


def estimate_observed_expected_ratio(
    probabilities: ScoresByOutcome, confidence: float = 0.95, design_effect: float = 1
) -> dict[str, Any]:
    """Return the fields of a `Measure` for the observed count of the rarer outcome over its predicted count.

    `gap` is the factor between the two, which is at least 1. `probabilities` must not be empty.
    """
    distribution = probabilities.positives.merge(probabilities.negatives)
    rate = WeightedRate(probabilities.positives.total, distribution.total)
    size, count = distribution.size, rate.k
    predicted = float(np.average(distribution.values, weights=distribution.weights))
    design_effect *= rate.weight_effect
    outcome = "favourable"
    if count / size + predicted > 1:
        outcome, count, predicted = "unfavourable", size - count, 1 - predicted
    predicted = max(predicted, MIN_PROBABILITY)
    observed = estimate_proportion(count, size, confidence, design_effect)
    value, low, high = (float(observed[name]) / predicted for name in ("value", "low", "high"))
    # Rounding can move the mean by half a step, which matters if the outcome is rare. The test allows for that.
    tolerance = min(np.diff(np.union1d(distribution.values, (0, 1))).min(), _MAX_ROUNDING_STEP) / 2
    # Unequal probabilities vary less than equal ones with the same mean (Hoeffding), so the test is conservative.
    lower_tail = compute_binomial_cdf(count, size, max(predicted - tolerance, 0), design_effect)
    upper_tail = compute_binomial_cdf(size - count, size, max(1 - predicted - tolerance, 0), design_effect)
    return observed | {
        "value": value,
        "low": low,
        "high": high,
        "gap": _to_factor(value, low, high),
        "p": min(2 * lower_tail, 2 * upper_tail, 1),
        "detail": ObservedExpectedDetail(outcome=outcome, expected=round(predicted * size, 3)),
    }


def estimate_standardized_ratio(
    rate: Rate, band_proportions: NDArray[np.float64], reference: Rate, confidence: float
) -> dict[str, Any]:
    """Return the fields of a `Measure` for `rate` over the mean of the bands' `reference` rates, by `band_proportions`.

    The counts are effective ones. The interval and the test include the sampling error of `reference`.
    """
    smoothed_rates = (reference.k + 0.5) / (reference.n + 1)
    smoothed_mean = band_proportions @ smoothed_rates
    variance = band_proportions**2 @ (smoothed_rates * (1 - smoothed_rates) / reference.n)
    size = np.array([smoothed_mean * (1 - smoothed_mean) / variance])  # of one sample with the same variance
    expected = Rate(band_proportions @ (reference.k / reference.n) * size, size)
    fields = estimate_rate_ratio(rate, expected, confidence).get_fields(0)
    p_value = run_equal_rates_test(rate, expected)[1][0]
    return fields | {"gap": _to_factor(**fields), "p": p_value, "confidence": confidence}


def estimate_promised_ratio(rate: Rate, expected: float, confidence: float) -> dict[str, Any]:
    """Return the fields of a `Measure` for `rate`, in effective counts, over the exact and positive `expected` rate."""
    fields = {name: bound / expected for name, bound in compute_wilson_interval(rate, confidence).get_fields(0).items()}
    p_value = run_binomial_test(rate.k, rate.n, expected)[0]
    return fields | {"gap": _to_factor(**fields), "p": p_value, "confidence": confidence}


def _to_factor(value: float, low: float, high: float) -> Estimate:
    """Return the larger of a ratio and its reciprocal, with its interval."""
    factor, max_factor = (max(upper, 1 / lower) if lower else None for lower, upper in ((value, value), (low, high)))
    return Estimate(factor, max(low, 1 / high, 1), max_factor)


def estimate_calibration_slope(
    probabilities: ScoresByOutcome, confidence: float = 0.95, design_effect: float = 1
) -> dict[str, Any]:
    """Return the fields of a `Measure` for Cox's slope of outcomes on log-odds, tested against 1.

    A slope below 1 means overconfident probabilities.
    """
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    distribution, positive_weights = probabilities.tabulate()
    # Dropping extreme probabilities leaves the slope unbiased, whereas clipping them would steepen it.
    interior_mask = np.minimum(distribution.values, 1 - distribution.values) >= MIN_PROBABILITY
    # Rounding the log-odds to 0.01 does not change the slope, and reduces the fit to about a thousand rows.
    rounded = np.rint(special.logit(distribution.values[interior_mask]) * _STEPS_PER_LOGIT)
    steps, codes = np.unique(rounded, return_inverse=True)
    interior = distribution.weighted_counts[interior_mask].sum_first_axis()
    size = int(interior.rows)
    if len(steps) < 3:
        return {"n": size}
    sides = (positive_weights, distribution.weights - positive_weights)
    counts = np.column_stack([np.bincount(codes, side[interior_mask], len(steps)) for side in sides])
    counts *= size / interior.weights
    rate = WeightedRate(probabilities.positives.total, distribution.total)
    design_effect *= max(interior.weight_effect, rate.weight_effect)
    if counts.sum(axis=0).min() < _MIN_BIN_SIZE * design_effect:
        return {"n": size}
    positive_steps, negative_steps = (steps[column > 0] for column in counts.T)
    if positive_steps.min() >= negative_steps.max() or negative_steps.min() >= positive_steps.max():
        return {"n": size}  # separated outcomes have no finite slope
    effective_counts, log_odds, intercept = counts / design_effect, steps / _STEPS_PER_LOGIT, np.ones(len(steps))
    fit = GLM(effective_counts, np.column_stack([intercept, log_odds]), family=Binomial()).fit()
    null_fit = GLM(effective_counts, intercept, family=Binomial(), offset=log_odds).fit()
    low, high = fit.conf_int(1 - confidence)[1]
    return {
        "value": round(fit.params[1], 6),
        "low": round(low, 6),
        "high": round(high, 6),
        "n": size,
        "p": float(f"{stats.chi2.sf(null_fit.deviance - fit.deviance, 1):.6g}"),
        "confidence": confidence,
    }
