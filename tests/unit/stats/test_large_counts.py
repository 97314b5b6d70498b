"""Estimators on the counts of a billion decisions, against exact arithmetic, SciPy and statsmodels."""

from fractions import Fraction

import numpy as np
from pytest import approx
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from lookback.stats.calibration import estimate_calibration_error, estimate_observed_expected_ratio
from lookback.stats.comparisons import run_equal_rates_test
from lookback.stats.distribution import Distribution, ScoresByOutcome
from lookback.stats.exact_sums import ExactSums
from lookback.stats.ranking import estimate_auc
from lookback.stats.rate_counts import Rate
from lookback.stats.rates import estimate_proportion
from lookback.stats.two_sample import estimate_ks_distance, estimate_psi

BILLION = 10**9


def repeat_statistic(statistic, doubling_count):
    for _ in range(doubling_count):
        statistic = statistic.merge(statistic)
    return statistic


def build_rate(event_count, size):
    return Rate(np.array([event_count], float), np.array([size], float))


def test_sum_of_a_billion_terms_is_exact():
    values = np.random.default_rng(0).lognormal(15, 5, 1000)
    total = repeat_statistic(ExactSums.from_values(values), 20).merge(ExactSums.from_values([0.25]))
    expected = sum(map(Fraction, values)) * 2**20 + Fraction(1, 4)
    assert Fraction(total.scaled[0], 2**78) == expected


def test_rank_statistics_of_repeated_scores_equal_those_of_one_copy():
    rng = np.random.default_rng(0)
    scores = rng.random(1000).round(2)
    outcomes = rng.random(1000) < scores
    repeated = ScoresByOutcome(*(repeat_statistic(side, 23) for side in ScoresByOutcome.from_values(scores, outcomes)))
    auc, distance = estimate_auc(repeated), estimate_ks_distance(*repeated)
    assert auc["n"] == 1000 * 2**23
    assert auc["value"] == approx(roc_auc_score(outcomes, scores), abs=1e-12)
    assert distance["value"] == approx(stats.ks_2samp(scores[outcomes], scores[~outcomes]).statistic, abs=1e-12)
    for fields in (auc, distance):
        assert fields["value"] - 1e-4 < fields["low"] < fields["value"] < fields["high"] < fields["value"] + 1e-4


def test_calibrated_probabilities_have_no_error():
    tenths = np.arange(1, 10)
    sides = (Distribution(tenths / 10, counts * BILLION // 10) for counts in (tenths, 10 - tenths))
    probabilities = ScoresByOutcome(*sides)
    error = estimate_calibration_error(probabilities)
    assert (error["value"], error["n"], error["p"]) == approx((0, 9 * BILLION, 1), abs=1e-9)
    assert estimate_observed_expected_ratio(probabilities)["value"] == approx(1, abs=1e-12)


def test_psi_has_pearsons_p_value_when_products_of_counts_exceed_int64():
    table = np.array([[4, 1], [4, 1]]) * BILLION + [[50_000, -50_000], [0, 0]]
    assert estimate_psi(*table)["p"] == approx(stats.chi2_contingency(table.astype(float), correction=False).pvalue)


def test_wilson_interval_of_a_rare_event():
    fields = estimate_proportion(3, BILLION)
    assert (fields["low"], fields["high"]) == approx(proportion_confint(3, BILLION, method="wilson"), rel=1e-9, abs=0)


def test_exact_test_of_equal_groups_counts_the_mirrored_table():
    for size in range(BILLION // 2, BILLION // 2 + 20):
        _, p_values = run_equal_rates_test(build_rate(3, size), build_rate(12, size))
        assert p_values[0] == approx(stats.binomtest(3, 15).pvalue, rel=1e-4)


def test_exact_test_of_a_small_group_and_a_rare_event():
    reference = build_rate(100_000, BILLION)
    probabilities = stats.hypergeom.pmf(np.arange(200), BILLION + 100_000, 100_025, 100_000)
    expected = probabilities[probabilities <= probabilities[25]].sum()
    assert run_equal_rates_test(build_rate(25, 100_000), reference)[1][0] == approx(expected, rel=1e-4)
    assert run_equal_rates_test(build_rate(20_000, 100_000), reference)[1][0] == 0
