import numpy as np
import pytest
import statsmodels.api as sm

from lookback.stats.group_means import GroupMeans, MembershipSums

REFERENCE_INDICES = np.array([0, 0])


def estimate_means(memberships, values, weights=None, cluster_codes=None, *, is_binary=False):
    sums = MembershipSums.from_records(memberships, values, weights, cluster_codes)
    return GroupMeans.from_sums([sums], np.zeros(len(memberships)), is_binary=is_binary)


def test_difference_has_the_clustered_error_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    clusters, weights = rng.integers(200, size=1000), rng.uniform(0.5, 1.5, 1000)
    indicators = (clusters % 2).astype(float)
    values = rng.normal(size=200)[clusters] + rng.normal(size=1000)
    options = {"groups": clusters, "use_correction": False}
    fit = sm.WLS(values, sm.add_constant(indicators), weights).fit(cov_type="cluster", cov_kwds=options)

    means = estimate_means(np.array([1 - indicators, indicators]), values, weights, clusters)

    value, *bounds = np.array(means.estimate_differences(REFERENCE_INDICES, 0.95))[:, 1]
    assert [value, *bounds] == pytest.approx([fit.params[1], *fit.conf_int()[1]], abs=1e-3)
    assert means.compute_p_values(REFERENCE_INDICES)[1] == pytest.approx(fit.pvalues[1], abs=1e-3)


def test_bounds_of_a_ratio_solve_fiellers_equation():
    rng = np.random.default_rng(0)
    memberships = rng.normal(0.4, 0.7, 800)
    means = estimate_means(np.array([1 - memberships, memberships]), rng.integers(2, size=800) * 1.0, is_binary=True)

    for bound in np.array(means.estimate_ratios(REFERENCE_INDICES, 0.95))[1:, 1]:
        contrast = np.array([-bound, 1])
        assert abs(contrast @ means.values) == pytest.approx(1.959964 * (contrast @ means.covariance @ contrast) ** 0.5)


def test_uniform_groups_still_have_an_interval():
    means = estimate_means(np.repeat(np.eye(2), 20, axis=1), np.ones(40), is_binary=True)

    assert means.estimate_ratios(REFERENCE_INDICES, 0.95).low[1] < 0.9
    assert means.compute_p_values(REFERENCE_INDICES)[1] == 1


def test_calibration_error_remains_in_a_large_sample():
    """Each mean is 0.2 from the overall one, and half of that distance is inferred from the probabilities."""
    values = np.concatenate([np.arange(100_000) % 10 < count for count in (3, 7)]).astype(float)
    sums = MembershipSums.from_records(np.repeat(np.eye(2), 100_000, axis=1), values, None, None)

    means = GroupMeans.from_sums([sums], np.full(2, 0.5), is_binary=True)

    assert np.sqrt(means.covariance.diagonal()) == pytest.approx([0.1 * 0.5 * 0.2] * 2, rel=0.02)
