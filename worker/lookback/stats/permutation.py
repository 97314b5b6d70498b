"""Compares each group's mean with its reference's, against all permutations of their values within each stratum.

The first three cumulants of a group's total over those permutations have closed forms, so none has to be drawn.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from lookback.stats.arrays import FloatArray
from lookback.stats.comparisons import Intervals
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.rate_counts import Rate

_MIN_VARIANCE = 1e-12  # a smaller one is rounding error
_MIN_SKEWNESS = 1e-3  # below this, the gamma distribution equals the normal one


class StratifiedComparison(NamedTuple):
    """Arrays with one element for each group. They cover only the strata that have both the group and its reference."""

    group: Rate  # the mean with Mantel and Haenszel's weights, on the effective number of values
    reference: Rate
    stratum_counts: FloatArray
    sizes: FloatArray  # of the group
    reference_sizes: FloatArray
    information: FloatArray  # the sum of the weights
    excess: FloatArray  # the group's total less its expectation
    variance: FloatArray
    third_cumulant: FloatArray

    @classmethod
    @np.errstate(all="ignore")
    def from_sums(cls, sums: FloatArray) -> "StratifiedComparison":
        """Return the comparisons for the total of `sum_stratum_terms` over disjoint sets of strata."""
        information, rates = sums[7], []
        for weighted_means, inverse_sizes in (sums[:2], sums[2:4]):
            effective_sizes = information**2 / inverse_sizes
            rates.append(Rate(weighted_means / information * effective_sizes, effective_sizes))
        return cls(rates[0], rates[1], *sums[4:])

    @np.errstate(all="ignore")
    def run_test(self, design_effect: float, *, is_binary: bool) -> tuple[FloatArray, FloatArray]:
        """Return the z statistics, which are NaN where no value can vary, and the two-sided p-values."""
        deviations = np.sqrt(np.where(self.variance > _MIN_VARIANCE, self.variance * design_effect, np.nan))
        corrected = np.sign(self.excess) * np.maximum(np.abs(self.excess) - is_binary / 2, 0)
        skewness = self.third_cumulant / self.variance**1.5
        return self.excess / deviations, np.minimum(2 * compute_tail_probability(corrected / deviations, skewness), 1)

    @np.errstate(all="ignore")
    def estimate_mean_ratio(self, confidence: float, design_effect: float) -> Intervals:
        """Return the ratio of the means of non-negative values, with an interval from the permutation variance."""
        group_means, reference_means = (side.k / side.n for side in (self.group, self.reference))
        standard_errors = np.sqrt(np.maximum(self.variance, 0) * design_effect) / self.information
        factors = np.exp(get_critical_value(confidence) * standard_errors / ((group_means + reference_means) / 2))
        ratios = group_means / reference_means
        return Intervals(ratios, ratios / factors, ratios * factors)


@np.errstate(all="ignore")
def sum_stratum_terms(
    group: FloatArray, reference: FloatArray, group_codes: NDArray[np.intp], group_count: int
) -> FloatArray:
    """Return the input of `StratifiedComparison.from_sums`, with a column for each of `group_count` groups.

    `group` and `reference` have a column for each pair of a stratum and one of `group_codes`. Their four rows are the
    sums of the values to the powers 0 to 3.
    """
    sizes = group[0] + reference[0]
    _, means, mean_squares, mean_cubes = (group + reference) / sizes
    weights = group[0] * reference[0] / sizes
    factors = weights * sizes / (sizes - 1)
    third_moments = mean_cubes - 3 * means * mean_squares + 2 * means**2 * means
    # Two terms for the rate of each side, then one for each other member of `StratifiedComparison`.
    terms = [
        *(term for side in (group, reference) for term in (weights * (side[1] / side[0]), weights**2 / side[0])),
        np.ones(len(sizes)),
        group[0],
        reference[0],
        weights,
        group[1] - group[0] * means,
        factors * (mean_squares - means**2),
        factors * (reference[0] - group[0]) / np.maximum(sizes - 2, 1) * third_moments,
    ]
    return np.array([np.bincount(group_codes, term, group_count) for term in terms], float)


@np.errstate(all="ignore")
def compute_tail_probability(z_scores: FloatArray, skewness: FloatArray) -> FloatArray:
    """Return the probability beyond each z score, on its side of the mean, or 1 for NaN.

    It is that of the gamma distribution with this `skewness` (Pearson's type III) in the long tail, and the normal one
    in the short tail, where the gamma distribution ends too early.
    """
    distances, shapes = np.abs(z_scores), 4 / skewness**2
    gamma_tails = special.gammaincc(shapes, shapes + distances * np.sqrt(shapes))
    tails = np.fmax(special.ndtr(-distances), np.where(skewness * np.sign(z_scores) > _MIN_SKEWNESS, gamma_tails, 0))
    return np.where(np.isnan(z_scores), 1, tails)
