"""Estimates that compare a group with a reference within strata. Arrays have one element for each stratum."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

from lookback.stats.arrays import FloatArray
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.partialling_out import MIN_UNEXPLAINED_VARIANCE, AdjustedGap
from lookback.stats.rate_counts import Rate

_CANCELLATION_TOLERANCE = 1e-10  # relative; a smaller sum of squared deviations is rounding error
_RELATIVE_TOLERANCE = 1e-9
_MIN_UNPOOLED_DEGREES_OF_FREEDOM = 1000


class Moments(NamedTuple):
    n: FloatArray
    mean: FloatArray
    sum_of_squares: FloatArray  # the sum of squared deviations from the mean

    @classmethod
    def from_sums(cls, counts: FloatArray, totals: FloatArray, squared_totals: FloatArray) -> Self:
        """Return the moments of values with the sum `totals`, whose squares have the sum `squared_totals`."""
        means = totals / np.maximum(counts, 1)
        sum_of_squares = squared_totals - counts * means**2
        return cls(
            counts, means, np.where(sum_of_squares > _CANCELLATION_TOLERANCE * squared_totals, sum_of_squares, 0)
        )


def estimate_stratified_gap(
    group: Moments, reference: Moments, design_effect: float = 1, *, is_binary: bool
) -> AdjustedGap | None:
    """Return what `estimate_adjusted_gap` does, with the stratum means as the predictors.

    The difference is that of a regression with a fixed effect for each stratum.
    """
    overlap_mask = (group.n > 0) & (reference.n > 0)
    membership_variance = 1 / (1 / group.n.sum() + 1 / reference.n.sum())
    group, reference = (Moments(*(values[overlap_mask] for values in side)) for side in (group, reference))
    sizes = group.n + reference.n
    propensities = group.n / sizes
    weights, differences = propensities * reference.n, group.mean - reference.mean
    information, degrees_of_freedom = float(weights.sum()), float(sizes.sum() - len(sizes) - 1)
    if degrees_of_freedom <= 0 or information < MIN_UNEXPLAINED_VARIANCE * membership_variance:
        return None
    difference = float(np.sum(weights * differences) / information)
    # The sums of the squared errors of each side.
    group_squares = group.sum_of_squares + group.n * ((1 - propensities) * (differences - difference)) ** 2
    reference_squares = reference.sum_of_squares + reference.n * (propensities * (differences - difference)) ** 2
    spread = float(np.sum(group_squares + reference_squares) / degrees_of_freedom) ** 0.5
    tolerance = _RELATIVE_TOLERANCE * max(np.abs(side.mean).max() for side in (group, reference))
    min_variance = 1.0 if is_binary else 0.0
    if not is_binary and spread <= tolerance:
        # With a deterministic tariff, the difference is the only variation to standardize by.
        difference = difference if abs(difference) > tolerance else 0.0
        spread = abs(difference) * float(information / sizes.sum()) ** 0.5 or 1.0
        min_variance = spread**2 * information
    corrections = sizes / (sizes - 1)  # for the degree of freedom of the stratum's mean
    variance = max(
        np.sum(corrections * ((1 - propensities) ** 2 * group_squares + propensities**2 * reference_squares)),
        np.sum(corrections * propensities * (1 - propensities) * (group_squares + reference_squares)),
        min_variance,
    )
    standard_error = float(variance * design_effect) ** 0.5 / information
    smaller_size = float(min(group.n.sum(), reference.n.sum()))
    return AdjustedGap(
        difference, standard_error, max(smaller_size / design_effect - 1, 1), 1.0 if is_binary else spread
    )


@np.errstate(all="ignore")
def estimate_common_odds_ratio(
    group: Rate, reference: Rate, confidence: float, design_effect: float = 1
) -> dict[str, Any]:
    """Return the fields of a `Measure` for the Mantel-Haenszel odds ratio. A stratum must have both sides."""
    from statsmodels.stats.contingency_tables import StratifiedTable

    overlap_mask = (group.n > 0) & (reference.n > 0)
    counts = [[side.k[overlap_mask], side.get_complement().k[overlap_mask]] for side in (group, reference)]
    table = StratifiedTable(np.array(counts, float))
    half_width = get_critical_value(confidence) * table.logodds_pooled_se * design_effect**0.5
    low, high = np.exp([table.logodds_pooled - half_width, table.logodds_pooled + half_width])
    p_value = stats.chi2.sf(table.test_null_odds().statistic / design_effect, 1)
    return {"value": table.oddsratio_pooled, "low": low, "high": high, "p": p_value}


@np.errstate(all="ignore")
def estimate_standardized_difference(sides: Moments, confidence: float, design_effect: float) -> dict[str, Any]:
    """Return Cohen's d with Welch's test, as `Measure` fields, and the unstandardized `difference`.

    `sides` has two elements: the group and its reference. There are no fields if their sizes leave no variance.
    """
    degrees_of_freedom = sides.n - 1
    if sides.n.min() <= 0 or degrees_of_freedom.sum() <= 0:
        return {}
    difference, information = sides.mean[0] - sides.mean[1], 1 / np.sum(1 / sides.n)
    fields = {"difference": round(difference, 6), "confidence": confidence}
    pooled_variance = sides.sum_of_squares.sum() / degrees_of_freedom.sum()
    tolerance = _RELATIVE_TOLERANCE * np.abs(sides.mean).max()
    if np.sqrt(pooled_variance) <= tolerance:
        if abs(difference) <= tolerance:
            # Equal values in a small sample do not rule out a difference, so the interval keeps its usual width.
            half_width = get_critical_value(confidence) / np.sqrt(information / design_effect)
            return fields | {"value": 0.0, "low": -half_width, "high": half_width, "p": 1.0}
        # With a deterministic tariff any difference is certain, and it is the only variation to standardize by.
        value = np.sign(difference) / np.sqrt(information / sides.n.sum())
        return fields | {"value": value, "low": value, "high": value, "p": 0.0}

    # On skewed amounts a small group's variance is underestimated when its mean is, so the pooled variance is a floor.
    variances = sides.sum_of_squares / degrees_of_freedom
    is_large = degrees_of_freedom >= _MIN_UNPOOLED_DEGREES_OF_FREEDOM
    variance_terms = np.where(is_large, variances, np.fmax(variances, pooled_variance)) / sides.n
    standard_error = np.sqrt(variance_terms.sum()) * design_effect**0.5
    welch_degrees = variance_terms.sum() ** 2 / (variance_terms**2 / np.maximum(degrees_of_freedom, 1)).sum()
    welch_degrees /= design_effect
    value = difference / np.sqrt(pooled_variance)
    value_variance = standard_error**2 / pooled_variance + value**2 / (2 * degrees_of_freedom.sum())
    half_width = stats.t.isf((1 - confidence) / 2, welch_degrees) * np.sqrt(value_variance)
    p_value = 2 * stats.t.sf(abs(difference) / standard_error, welch_degrees)
    return fields | {"value": value, "low": value - half_width, "high": value + half_width, "p": p_value}
