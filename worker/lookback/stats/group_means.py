"""The means of groups with fractional memberships, and comparisons that allow for their covariance.

A record counts in several groups, so the groups' estimates are correlated and the tests of `comparisons` do not apply.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, special

from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.comparisons import Intervals
from lookback.stats.exact_products import ExactProducts
from lookback.stats.multiple_testing import get_critical_value

# The standard error of the probabilities' calibration, as a proportion of the part of a gap that is inferred from
# them. Census tables describe residents and not one lender's applicants, and more records do not reduce that error.
CALIBRATION_ERROR = 0.1
# Where a gap is nearly all the variation, as under a tariff by group, the remainder is only estimation error.
MIN_WITHIN_GROUP_VARIANCE = 0.25  # as a proportion of the total
_PSEUDO_COUNT = 2  # events and non-events, as in Agresti and Coull's interval


@dataclass(frozen=True)
class MembershipSums:
    """The mergeable sums of one variable `y` with the memberships `h` and the weights `w`."""

    totals: ExactProducts  # of `h` with 1, `w` and `w * y`
    overall_totals: ExactProducts  # of `w` and `w * y` with 1 and `y`
    cluster_products: ExactProducts  # of each cluster's sums of `w * h` and of `w * h * y`, with themselves
    row_count: int
    cluster_count: int

    @classmethod
    def from_records(
        cls, memberships: FloatArray, values: FloatArray, weights: FloatArray | None, cluster_codes: IntArray | None
    ) -> Self:
        """`memberships` has a row for each group. Without `cluster_codes`, the records are independent."""
        ones = np.ones(len(values))
        terms = np.array([ones, ones, values] if weights is None else [ones, weights, weights * values])
        scores = (terms[1:, None] * memberships).reshape(2 * len(memberships), len(values))
        if cluster_codes is not None:
            scores = np.array([np.bincount(cluster_codes, score) for score in scores], float)
        return cls(
            ExactProducts.from_variables(memberships, terms),
            ExactProducts.from_variables(terms[1:], np.array([ones, values])),
            ExactProducts.from_variables(scores, scores),
            len(values),
            len(values) if cluster_codes is None else int(np.count_nonzero(np.bincount(cluster_codes))),
        )


@dataclass(frozen=True)
class GroupMeans:
    """Arrays with one element for each group. A group without records has the value NaN."""

    values: FloatArray
    covariance: FloatArray
    row_counts: FloatArray  # estimated, and not weighted
    effective_sizes: FloatArray  # Kish's, of the clusters; at most `row_counts`
    weight_shares: FloatArray  # of all records that have the variable
    overall_mean: float  # of the variable
    overall_variance: float
    is_binary: bool

    @classmethod
    @np.errstate(all="ignore")
    def from_sums(cls, blocks: Sequence[MembershipSums], uncertainties: FloatArray, *, is_binary: bool) -> Self:
        """Return the means of the groups within each of `blocks`, which are disjoint sets of records, in that order.

        `uncertainties` are those of `MembershipCorrection`, or 0 to take the memberships at face value.
        """
        (total_weight, total), (_, squared_total) = np.sum([block.overall_totals.values for block in blocks], axis=0)
        mean = total / total_weight
        variance = max(squared_total / total_weight - mean**2, 0) if total_weight else 0.0
        row_counts, weights, totals = np.vstack([block.totals.values for block in blocks]).T
        values = np.where(weights > 0, totals / weights, np.nan)
        values = np.clip(values, 0, 1) if is_binary else values
        products = [
            _compute_error_products(block, block_values)
            for block, block_values in zip(blocks, np.split(np.nan_to_num(values), len(blocks)), strict=True)
        ]
        squared_weights = np.concatenate([b.cluster_products.values.diagonal()[: len(uncertainties)] for b in blocks])
        kish_sizes = np.where((weights > 0) & (squared_weights > 0), weights**2 / squared_weights, 0)
        scales = np.where(weights > 0, 1 / weights, 0)
        covariance = linalg.block_diag(*products) * np.outer(scales, scales)
        # The sandwich variance is too small where a small group happens to be uniform. The floor is the variance
        # that the group's mean would have if it were treated like everyone, and its records were independent.
        shrunk_mean = (mean * kish_sizes + _PSEUDO_COUNT) / (kish_sizes + 2 * _PSEUDO_COUNT)
        records_per_cluster = max(sum(b.row_count for b in blocks), 1) / max(sum(b.cluster_count for b in blocks), 1)
        floors = (shrunk_mean * (1 - shrunk_mean) if is_binary else variance) / (kish_sizes * records_per_cluster)
        calibration_errors = CALIBRATION_ERROR * np.tile(uncertainties, len(blocks)) * (values - mean)
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), floors) + calibration_errors**2)
        row_counts = np.maximum(row_counts, 0)
        effective_sizes = np.maximum(np.minimum(kish_sizes, row_counts), squared_weights > 0)
        return cls(
            values, covariance, row_counts, effective_sizes, weights / total_weight, float(mean), variance, is_binary
        )

    def transform(self, scale: float, offset: float) -> Self:
        """Return the means of `scale` times the variable plus `offset`. A scale of -1 and an offset of 1 complement."""
        return replace(
            self,
            values=self.values * scale + offset,
            covariance=self.covariance * scale**2,
            overall_mean=self.overall_mean * scale + offset,
            overall_variance=self.overall_variance * scale**2,
        )

    def compute_intervals(self, confidence: float = 0.95) -> Intervals:
        intervals = _build_normal_intervals(self.values, self.covariance.diagonal(), confidence)
        return Intervals(*np.clip(intervals, 0, 1)) if self.is_binary else intervals

    def estimate_differences(self, reference_indices: IntArray, confidence: float) -> Intervals:
        """Return each group's mean less that of the group at its element of `reference_indices`."""
        variances = self._compute_difference_variances(reference_indices, np.ones(len(self.values)))
        intervals = _build_normal_intervals(self.values - self.values[reference_indices], variances, confidence)
        return Intervals(*np.clip(intervals, -1, 1)) if self.is_binary else intervals

    @np.errstate(all="ignore")
    def compute_z_scores(self, reference_indices: IntArray) -> FloatArray:
        variances = self._compute_difference_variances(reference_indices, np.ones(len(self.values)))
        differences = self.values - self.values[reference_indices]
        return np.where(differences == 0, 0, differences / np.sqrt(variances))

    def compute_p_values(self, reference_indices: IntArray) -> FloatArray:
        return np.asarray(2 * special.ndtr(-np.abs(self.compute_z_scores(reference_indices))))

    @np.errstate(all="ignore")
    def estimate_ratios(self, reference_indices: IntArray, confidence: float) -> Intervals:
        """Return the ratios of the rates with Fieller's interval, which agrees with `compute_p_values` at 1."""
        indices, margins = np.arange(len(self.values)), get_critical_value(confidence) ** 2 * self.covariance

        def compute_lower_bound(numerators: IntArray, denominators: IntArray) -> FloatArray:
            numerator_term, cross_term, denominator_term = (
                self.values[first] * self.values[second] - margins[first, second]
                for first, second in ((numerators, numerators), (numerators, denominators), (denominators,) * 2)
            )
            root = np.sqrt(np.maximum(cross_term**2 - numerator_term * denominator_term, 0))
            return np.where(numerator_term > 0, numerator_term / (cross_term + root), 0)

        return Intervals(
            self.values / self.values[reference_indices],
            compute_lower_bound(indices, reference_indices),
            1 / compute_lower_bound(reference_indices, indices),
        )

    @np.errstate(all="ignore")
    def estimate_log_ratios(self, reference_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the logarithms of the ratios of the rates, and their variances. A rate is at least half an event."""
        rates = np.maximum(self.values, 0.5 / (self.effective_sizes + 1))
        variances = self._compute_difference_variances(reference_indices, 1 / rates)
        return np.log(rates / rates[reference_indices]), np.maximum(variances, 0)

    @np.errstate(all="ignore")
    def estimate_odds_ratios(self, reference_indices: IntArray, confidence: float) -> Intervals:
        """Return the odds ratios of the rates, with the delta method's interval."""
        logits = special.logit(self.values)
        variances = self._compute_difference_variances(reference_indices, 1 / (self.values * (1 - self.values)))
        return Intervals(*np.exp(_build_normal_intervals(logits - logits[reference_indices], variances, confidence)))

    @np.errstate(all="ignore")
    def compute_spreads(self, reference_indices: IntArray) -> FloatArray:
        """Return the variable's standard deviation without the part due to each group's gap to its reference."""
        shares, differences = self.weight_shares, self.values - self.values[reference_indices]
        between = differences**2 / (1 / shares + 1 / shares[reference_indices])
        spreads = np.sqrt(
            np.maximum(self.overall_variance - between, MIN_WITHIN_GROUP_VARIANCE * self.overall_variance)
        )
        return np.where(spreads > 0, spreads, 1)

    @np.errstate(all="ignore")
    def _compute_difference_variances(self, reference_indices: IntArray, slopes: FloatArray) -> FloatArray:
        variances = self.covariance.diagonal() * slopes**2
        covariances = self.covariance[np.arange(len(slopes)), reference_indices] * slopes * slopes[reference_indices]
        return np.asarray(variances + variances[reference_indices] - 2 * covariances)


def _compute_error_products(sums: MembershipSums, means: FloatArray) -> FloatArray:
    """Return the sums of the products of the clusters' `w * h * (y - mean)`, for each pair of groups."""
    to_errors = np.hstack([-np.diag(means), np.eye(len(means))])
    return np.asarray(to_errors @ sums.cluster_products.values @ to_errors.T)


@np.errstate(all="ignore")
def _build_normal_intervals(values: FloatArray, variances: FloatArray, confidence: float) -> Intervals:
    half_widths = get_critical_value(confidence) * np.sqrt(np.maximum(variances, 0))
    return Intervals(values, values - half_widths, values + half_widths)
