"""`partialling_out` for two groups whose memberships are fractional.

Each of that estimator's sums is linear in the two groups' indicators, so corrected memberships can replace them.
"""

from dataclasses import dataclass

import numpy as np

from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.group_means import CALIBRATION_ERROR, MIN_WITHIN_GROUP_VARIANCE
from lookback.stats.partialling_out import (
    MAX_COMPARABLE_ODDS,
    MIN_RELATIVE_SPREAD,
    MIN_UNEXPLAINED_VARIANCE,
    AdjustedGap,
    sum_cluster_squares,
)

_MIN_RELATIVE_PROPENSITY = 0.001  # of a group's share; a least-squares prediction can be negative
_DECIMALS = 3  # of an overlap


@dataclass(frozen=True)
class FractionalPair:
    memberships: FloatArray  # a row for the group, and one for its reference
    subject_codes: IntArray

    @property
    def sizes(self) -> FloatArray:
        return np.asarray(self.memberships.sum(axis=1))

    @property
    def effective_size(self) -> float:
        """That of the smaller side, in subjects."""
        if self.sizes.min() <= 0:
            return 0
        squares = [sum_cluster_squares(membership, self.subject_codes) for membership in self.memberships]
        return float(min(*self.sizes, *self.sizes**2 / squares))

    def estimate_gap(
        self,
        values: FloatArray,
        predictions: FloatArray,
        propensities: FloatArray,
        uncertainty: float,
        *,
        is_binary: bool,
    ) -> AdjustedGap | None:
        """Return the group's gap in `values`, or None if the factors determine the group.

        `predictions` and `propensities` predict `values` and `memberships` from the factors, out of fold. Rows with NaN
        in them are skipped. `uncertainty` is that of `MembershipCorrection`.
        """
        row_mask = ~np.isnan(predictions + propensities.sum(axis=0))
        (members, references), residuals = self.memberships[:, row_mask], (values - predictions)[row_mask]
        shares, group_propensities = self._compute_pair_shares(propensities)[row_mask], propensities[0, row_mask]
        # Within the pair, the indicator less `shares` is the instrument for the indicator less `group_propensities`.
        instruments = members * (1 - shares) - references * shares
        informations = members * (1 - shares) - instruments * np.clip(group_propensities, 0, 1)
        information = float(informations.sum())
        if information < MIN_UNEXPLAINED_VARIANCE / np.sum(1 / self.sizes):
            return None
        difference = float(instruments @ residuals / information)
        min_spread = MIN_RELATIVE_SPREAD * float(values.std()) or 1.0
        squared_instruments = float(instruments @ instruments)
        variance = max(
            sum_cluster_squares(instruments * residuals - difference * informations, self.subject_codes[row_mask]),
            squared_instruments * residuals.var(),  # as if the group were treated like everyone
            squared_instruments * (1 / information if is_binary else min_spread**2),  # for a perfect fit
        )
        standard_error = float(np.hypot(variance**0.5 / information, CALIBRATION_ERROR * uncertainty * difference))
        between_variance = difference**2 * information / len(residuals)
        within_variance = max(residuals.var() - between_variance, MIN_WITHIN_GROUP_VARIANCE * residuals.var())
        spread = 1.0 if is_binary else max(float(within_variance) ** 0.5, min_spread)
        return AdjustedGap(difference, standard_error, self.effective_size - 1, spread)

    def estimate_overlap(self, propensities: FloatArray) -> float:
        """Return the proportion of the group whose factors also occur in the reference group."""
        max_odds = MAX_COMPARABLE_ODDS * max(self.sizes[0] / self.sizes[1], 1)
        comparable_mask = self._compute_pair_shares(propensities) <= max_odds / (1 + max_odds)
        return round(float(np.clip(self.memberships[0, comparable_mask].sum() / self.sizes[0], 0, 1)), _DECIMALS)

    def _compute_pair_shares(self, propensities: FloatArray) -> FloatArray:
        """Return the probability of the group given the factors, among the members of either group."""
        floors = _MIN_RELATIVE_PROPENSITY * self.sizes[:, None] / self.memberships.shape[1]
        floored = np.maximum(propensities, floors)
        return np.asarray(floored[0] / floored.sum(axis=0))
