"""Two-sample statistics, against scipy, statsmodels and their nominal error rates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

from lookback.stats.two_sample import (
    estimate_ks_distance,
    estimate_paired_change,
    estimate_psi,
    estimate_rate_change,
    tabulate_float32,
)

TIED_VALUES = st.integers(-3, 3).map(float)
SAMPLES = st.lists(TIED_VALUES | st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1, max_size=200)


def estimate_ks(current, baseline):
    return estimate_ks_distance(tabulate_float32(current), tabulate_float32(baseline))


def compute_scipy_ks(current, baseline):
    with np.errstate(all="ignore"):
        return stats.ks_2samp(np.float32(current), np.float32(baseline), method="asymp").statistic


def compute_scipy_psi(current, baseline):
    return stats.entropy(current, baseline) + stats.entropy(baseline, current)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(SAMPLES, SAMPLES)
def test_ks_matches_scipy(current, baseline):
    fields = estimate_ks([*current, np.nan], baseline)
    assert fields["value"] == pytest.approx(compute_scipy_ks(current, baseline), abs=1e-12)
    assert fields["low"] <= fields["value"] <= fields["high"]


@pytest.mark.parametrize("decimals", [1, 2, 5])
def test_ks_matches_scipy_on_large_samples(decimals):
    rng = np.random.default_rng(decimals)
    for shift in np.linspace(-0.1, 0.1, 21):
        current, baseline = (rng.normal(mean, 1, size).round(decimals) for mean, size in ((shift, 5000), (0, 2000)))
        assert estimate_ks(current, baseline)["value"] == pytest.approx(compute_scipy_ks(current, baseline))


def test_ks_on_truncated_values_is_low_by_at_most_one_grid_step():
    rng = np.random.default_rng(0)
    current, baseline = rng.normal(0.05, 1, 1_000_000), rng.normal(0, 1, 100_000)
    distribution = tabulate_float32(current)
    bound = distribution.counts.max() / distribution.size
    assert not distribution.is_exact
    assert -1e-12 <= compute_scipy_ks(current, baseline) - estimate_ks(current, baseline)["value"] <= bound < 1e-4


def test_asymptotic_ks_p_value_is_close_to_exact():
    rng = np.random.default_rng(0)
    current, baseline = rng.normal(0.1, 1, 2000), rng.normal(0, 1, 1500)
    exact = stats.ks_2samp(current, baseline, method="exact").pvalue
    assert exact <= estimate_ks(current, baseline)["p"] <= 1.2 * exact


def test_psi_and_chi_square_match_definitions():
    current, baseline = np.array([500, 300, 200]), np.array([800, 800, 400])
    fields, expected = estimate_psi(current, baseline), stats.chi2_contingency([current, baseline])
    assert fields["value"] == pytest.approx(0.1 * np.log(0.5 / 0.4) - 0.1 * np.log(0.3 / 0.4))
    assert fields["p"] == pytest.approx(expected.pvalue)
    assert fields["detail"].chi_square == pytest.approx(expected.statistic)


@pytest.mark.parametrize("sizes", [(30, 30), (300, 100_000), (3000, 3000)])
@pytest.mark.parametrize("category_count", [2, 20, 1000])
def test_psi_false_positive_rate_is_nominal(sizes, category_count):
    rng = np.random.default_rng(1)
    weights = 1 / np.arange(1, category_count + 1)
    estimates = [estimate_psi(*(rng.multinomial(size, weights / weights.sum()) for size in sizes)) for _ in range(2000)]
    assert np.mean([fields["p"] < 0.05 for fields in estimates]) < 0.07
    # One in 2,000 is expected, and more than four has a probability below 1%.
    assert sum(fields["value"] > 0.25 and fields["p"] < 0.0005 for fields in estimates) <= 4


def test_category_that_is_rare_on_one_side_is_not_pooled():
    fields = estimate_psi(np.array([210, 90]), np.array([99_900, 100]))
    assert fields["value"] == pytest.approx(compute_scipy_psi([0.7, 0.3], [0.999, 0.001]))


def test_ks_and_psi_intervals_have_nominal_coverage():
    rng = np.random.default_rng(2)
    current, baseline = np.array([0.5, 0.3, 0.2]), np.array([0.3, 0.3, 0.4])
    true_ks, true_psi = 2 * stats.norm.cdf(0.1) - 1, compute_scipy_psi(current, baseline)
    covered = []
    for _ in range(400):
        ks = estimate_ks(rng.normal(0.2, 1, 500), rng.normal(0, 1, 800))
        psi = estimate_psi(rng.multinomial(500, current), rng.multinomial(800, baseline))
        covered.append((ks["low"] <= true_ks <= ks["high"], psi["low"] <= true_psi <= psi["high"]))
    assert np.mean(covered, axis=0).min() >= 0.94


@pytest.mark.parametrize(
    ("rate", "baseline_rate", "size", "baseline_size"), [(0.3, 0.001, 300, 3000), (0.04, 0.0005, 2000, 2000)]
)
def test_psi_interval_has_nominal_coverage_with_empty_cells(rate, baseline_rate, size, baseline_size):
    rng = np.random.default_rng(4)
    current, baseline = [rate, 1 - rate], [baseline_rate, 1 - baseline_rate]
    true_psi = compute_scipy_psi(current, baseline)
    estimates = [
        estimate_psi(rng.multinomial(size, current), rng.multinomial(baseline_size, baseline)) for _ in range(1000)
    ]
    assert np.mean([fields["low"] <= true_psi <= fields["high"] for fields in estimates]) >= 0.95


def test_rate_change_matches_published_newcombe_interval():
    # Newcombe 1998, example (a): 56/70 against 48/80.
    fields = estimate_rate_change(56, 70, 48, 80)
    assert (fields["low"], fields["high"]) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert fields["p"] == pytest.approx(stats.fisher_exact([[56, 14], [48, 32]]).pvalue)


def test_paired_change_matches_mcnemar_test():
    before = np.repeat([True, True, False, False], [60, 15, 5, 20])
    after = np.repeat([True, False, True, False], [60, 15, 5, 20])
    fields = estimate_paired_change(before, after)
    assert fields["low"] < fields["value"] == -0.1 < fields["high"]
    assert fields["p"] == pytest.approx(mcnemar([[60, 15], [5, 20]]).pvalue)


def test_paired_change_without_cases_has_no_value():
    assert estimate_paired_change(np.zeros(0, bool), np.zeros(0, bool)) == {"n": 0}
