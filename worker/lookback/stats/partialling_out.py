"""The gap between a group and its reference that the factors do not explain (Robinson; Chernozhukov et al.)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from lookback.stats.arrays import BoolArray, FloatArray

# A record has comparable ones unless its factors make the group this many times as likely as the other side.
MAX_COMPARABLE_ODDS = 19
# The factors all but determine the group if they leave less than this proportion of the membership's variance.
MIN_UNEXPLAINED_VARIANCE = 0.1
# In standard deviations of the amount. Under a rule without noise the residuals are only the predictor's error.
MIN_RELATIVE_SPREAD = 0.05
_MAX_CLUSTER_SIZE = 50  # mean rows in a category


@dataclass(frozen=True)
class AdjustedGap:
    """The group's mean less the reference's, among records with the same factors."""

    difference: float
    standard_error: float
    degrees_of_freedom: float
    spread: float = 1.0  # of an amount, the standard deviation that neither the factors nor the group explain

    @property
    def p(self) -> float:
        return float(2 * stats.t.sf(abs(self.difference) / self.standard_error, self.degrees_of_freedom))

    def get_margin(self, confidence: float) -> float:
        """Return the half-width of the confidence interval."""
        return float(stats.t.isf((1 - confidence) / 2, self.degrees_of_freedom) * self.standard_error)


def estimate_adjusted_gap(
    values: FloatArray,
    predictions: FloatArray,
    member_mask: BoolArray,
    propensities: FloatArray,
    subject_codes: NDArray[np.intp],
    category_codes: Iterable[NDArray[np.intp]] = (),
    *,
    is_binary: bool,
) -> AdjustedGap | None:
    """Regress the residuals of `values` on those of `member_mask`. Return None if the factors determine the group.

    `predictions` and `propensities` predict the two from the factors, out of fold. Rows with NaN in them are skipped.
    `category_codes` has the codes of each categorical factor.
    """
    row_mask = ~np.isnan(predictions + propensities)
    member_mask, propensities, subject_codes = member_mask[row_mask], propensities[row_mask], subject_codes[row_mask]
    subject_count = min(len(np.unique(subject_codes[mask])) for mask in (member_mask, ~member_mask))
    value_residuals, member_residuals = (values - predictions)[row_mask], member_mask - propensities
    information = float(np.sum(member_residuals**2))
    if subject_count < 2 or information < MIN_UNEXPLAINED_VARIANCE * len(member_mask) * member_mask.var():
        return None
    difference = float(np.sum(value_residuals * member_residuals) / information)
    errors = value_residuals - difference * member_residuals
    min_spread = MIN_RELATIVE_SPREAD * float(values.std()) or 1.0
    # The rows of a small category predict each other, so their residuals are dependent, as those of a subject are.
    clusterings = [codes[row_mask] for codes in category_codes if len(codes) < _MAX_CLUSTER_SIZE * codes.max()]
    variances = (
        *(sum_cluster_squares(member_residuals * errors, codes) for codes in (subject_codes, *clusterings)),
        # Those sandwich variances are too small where a small group happens to be uniform, such as 0 hired of 15.
        # This is the variance if membership were drawn by the propensities, which uses both sides' errors.
        sum_cluster_squares(np.sqrt(propensities * (1 - propensities)) * errors, subject_codes),
        # A perfect fit on these records does not prove one on the next.
        1.0 if is_binary else min_spread**2 * information,
    )
    spread = 1.0 if is_binary else max(float(errors.std()), min_spread)
    return AdjustedGap(difference, max(variances) ** 0.5 / information, subject_count - 1, spread)


def mark_comparable_members(member_mask: BoolArray, propensities: FloatArray) -> BoolArray:
    """Return the mask of the members whose factors also occur among the other rows."""
    proportion = member_mask.mean()
    max_odds = MAX_COMPARABLE_ODDS * max(proportion / (1 - proportion), 1)
    return np.asarray(member_mask & (propensities <= max_odds / (1 + max_odds)))


def standardize_odds_ratio(
    gap: AdjustedGap, favourable_rate: float, group_size: float, reference_size: float, confidence: float
) -> dict[str, Any]:
    """Return the odds of the group's `favourable_rate` over those of that rate without `gap`, as `Measure` fields.

    The margin of the difference is divided between the two rates by their shares of its variance. So the interval
    excludes 1 only if that of the difference excludes 0.
    """
    shifts = np.array([0, -1, 1]) * gap.get_margin(confidence)
    group_share = reference_size / (group_size + reference_size)
    rates = np.array(
        [favourable_rate + group_share * shifts, favourable_rate - gap.difference + (group_share - 1) * shifts]
    )
    # Both rates move back into range together, which keeps their difference. Half a decision keeps the odds finite.
    bound = 0.5 / (group_size + reference_size)
    rates += np.maximum(bound - rates.min(axis=0), 0) - np.maximum(rates.max(axis=0) - (1 - bound), 0)
    rates = np.clip(rates, bound, 1 - bound)
    group_odds, expected_odds = rates / (1 - rates)
    value, *bounds = (group_odds / expected_odds).tolist()
    return {"value": value, "low": min(value, *bounds), "high": max(value, *bounds)}


def sum_cluster_squares(scores: FloatArray, cluster_codes: NDArray[np.intp]) -> float:
    return float(np.sum(np.bincount(cluster_codes, scores) ** 2))
