"""Intervals and tests that compare groups' rates with a reference rate. Arrays have one element for each group."""

from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray
from scipy import special
from statsmodels.stats.proportion import (
    confint_proportions_2indep,
    score_test_proportions_2indep,
)

from lookback.stats.arrays import FloatArray
from lookback.stats.rate_counts import Rate

# Corrected tests use the far tail, where the normal approximation needs more than the usual expected count of 5.
_Z_TEST_MIN_EXPECTED_COUNT = 25
_EXACT_TEST_MAX_TOTAL = 1000
_MAX_EXACT_DEVIATION = 1000  # from the expected count; in an exactly tested table, further probabilities underflow
_TIE_TOLERANCE = 1e-7  # log-probabilities closer than this are equal, as in R's fisher.test


class Intervals(NamedTuple):
    value: FloatArray
    low: FloatArray
    high: FloatArray

    def get_fields(self, index: SupportsIndex) -> dict[str, Any]:
        return {name: values[int(index)] for name, values in zip(self._fields, self, strict=True)}


@np.errstate(all="ignore")
def compute_wilson_interval(rate: Rate, confidence: float = 0.95) -> Intervals:
    # The drift check calls this ten times for each feature, and statsmodels' version has ten times the overhead.
    value, shrinkage = rate.k / rate.n, special.ndtri((1 - confidence) / 2) ** 2 / rate.n
    center = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * (value * (1 - value) + shrinkage / 4)) / (1 + shrinkage)
    low, high = np.maximum(center - half_width, 0), np.minimum(center + half_width, 1)
    return Intervals(value, np.where(value == 0, 0, low), np.where(value == 1, 1, high))


@np.errstate(all="ignore")
def estimate_rate_ratio(group: Rate, reference: Rate, confidence: float) -> Intervals:
    """Return the ratio of `group` to `reference`, with Donner and Zou's interval (MOVER-R) on Wilson's limits.

    statsmodels' intervals for a ratio collapse to a point where a rate is 0% or 100%.
    """

    def compute_lower_bound(numerator: Intervals, denominator: Intervals) -> FloatArray:
        product = numerator.value * denominator.value
        numerator_term = numerator.low * (2 * numerator.value - numerator.low)
        discriminant = product**2 - numerator_term * denominator.high * (2 * denominator.value - denominator.high)
        return np.where(numerator.value == 0, 0, numerator_term / (product + np.sqrt(np.maximum(discriminant, 0))))

    group_interval, reference_interval = (compute_wilson_interval(side, confidence) for side in (group, reference))
    return Intervals(
        group.k * reference.n / (reference.k * group.n),
        compute_lower_bound(group_interval, reference_interval),
        1 / compute_lower_bound(reference_interval, group_interval),
    )


@np.errstate(all="ignore")
def estimate_rate_difference(group: Rate, reference: Rate, confidence: float) -> Intervals:
    """Return `group` minus `reference`, with Newcombe's interval on Wilson's limits."""
    first, second = (compute_wilson_interval(side, confidence) for side in (group, reference))
    difference = first.value - second.value
    return Intervals(
        difference,
        difference - np.hypot(first.value - first.low, second.high - second.value),
        difference + np.hypot(first.high - first.value, second.value - second.low),
    )


@np.errstate(all="ignore")
def estimate_odds_ratio(group: Rate, reference: Rate, confidence: float) -> Intervals:
    low, high = confint_proportions_2indep(*group, *reference, compare="odds-ratio", alpha=1 - confidence)
    value = group.k * reference.get_complement().k / (reference.k * group.get_complement().k)
    return Intervals(value, np.where(value == 0, 0, low), np.where(np.isinf(value), np.inf, high))


@np.errstate(all="ignore")
def run_equal_rates_test(group: Rate, reference: Rate) -> tuple[FloatArray, FloatArray]:
    """Return the pooled z statistics and two-sided p-values, which are Fisher's exact ones unless counts are large."""
    test = score_test_proportions_2indep(*group, *reference, compare="diff", correction=False)
    p_values, trial_counts, event_counts = np.array(test.pvalue), group.n + reference.n, group.k + reference.k
    smaller_sizes = np.minimum(group.n, reference.n)
    min_expected_counts = smaller_sizes * np.minimum(event_counts, trial_counts - event_counts) / trial_counts
    exact_mask = (min_expected_counts < _Z_TEST_MIN_EXPECTED_COUNT) | (trial_counts <= _EXACT_TEST_MAX_TOTAL)
    exact_mask &= smaller_sizes > 0
    p_values[exact_mask] = _run_fisher_tests(group.select_groups(exact_mask), reference.select_groups(exact_mask))
    return test.statistic, p_values


def _run_fisher_tests(group: Rate, reference: Rate) -> FloatArray:
    """Return the two-sided p-values of Fisher's exact test, on counts rounded to integers.

    The hypergeometric supports of all tables are concatenated and evaluated at once. A table's probability is inversely
    proportional to the product of the factorials of its cells, which costs less than `hypergeom.pmf`.
    """
    cells = np.rint([group.k, group.n - group.k, reference.k, reference.n - reference.k]).astype(np.intp)
    # With the margins fixed, a shift adds to the first and last cell what it takes from the other two.
    min_shifts, max_shifts = -np.minimum(cells[0], cells[3]), np.minimum(cells[1], cells[2])
    group_sizes, event_counts = cells[0] + cells[1], cells[0] + cells[2]
    central_shifts = np.rint(group_sizes / np.maximum(cells.sum(axis=0), 1) * event_counts).astype(np.intp) - cells[0]
    min_shifts = np.maximum(min_shifts, central_shifts - _MAX_EXACT_DEVIATION)
    support_sizes = np.minimum(max_shifts, central_shifts + _MAX_EXACT_DEVIATION) - min_shifts + 1
    starts = np.cumsum(support_sizes) - support_sizes
    table_codes = np.repeat(np.arange(len(starts)), support_sizes)
    shifts = np.arange(len(table_codes)) - (starts - min_shifts)[table_codes]
    log_weights = _compute_log_weights(cells[:, table_codes] + np.outer([1, -1, -1, 1], shifts))
    weights = np.exp(log_weights - np.maximum.reduceat(log_weights, starts)[table_codes])
    extreme_mask = log_weights <= _compute_log_weights(cells)[table_codes] + _TIE_TOLERANCE
    return np.asarray(np.bincount(table_codes, weights * extreme_mask) / np.bincount(table_codes, weights), float)


def _compute_log_weights(cells: NDArray[np.intp]) -> FloatArray:
    """Add the terms by diagonal, so that mirrored tables tie even if rounding errors exceed _TIE_TOLERANCE."""
    terms = special.gammaln(cells + 1)
    return np.asarray(-((terms[0] + terms[3]) + (terms[1] + terms[2])))
