import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from lookback.stats.comparisons import estimate_rate_ratio, run_equal_rates_test
from lookback.stats.rate_counts import Rate


def compute_ratio_interval(*counts):
    count, size, reference_count, reference_size = np.array(counts, float)[:, None]
    ratio = estimate_rate_ratio(Rate(count, size), Rate(reference_count, reference_size), 0.95)
    return ratio.low[0], ratio.high[0]


@pytest.mark.parametrize("counts", [(95, 226, 215, 412), (557, 1835, 1198, 2691), (30, 1000, 10, 900)])
def test_ratio_interval_is_close_to_koopman_interval(counts):
    expected = confint_proportions_2indep(*counts, compare="ratio", method="score", correction=False)
    assert compute_ratio_interval(*counts) == approx(expected, rel=0.02)


@pytest.mark.parametrize("count", [0, 5, 10])
def test_ratio_interval_equals_wilson_interval_against_reference_rate_of_one(count):
    expected = tuple(stats.binomtest(count, 10).proportion_ci(method="wilson"))
    assert compute_ratio_interval(count, 10, 10**9, 10**9) == approx(expected, abs=1e-6)


def test_p_values_of_small_counts_equal_fisher_exact():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 500, (2, 200))
    random_tables = np.column_stack([rng.binomial(sizes[0], 0.4), sizes[0], rng.binomial(sizes[1], 0.45), sizes[1]])
    edge_tables = [(0, 10, 0, 10), (10, 10, 10, 10), (0, 400, 400, 400), (3, 10, 7, 10), (2, 30, 700_000, 10**6)]
    counts, sizes, reference_counts, reference_sizes = tables = np.vstack([random_tables, edge_tables]).T.astype(float)
    _, p_values = run_equal_rates_test(Rate(counts, sizes), Rate(reference_counts, reference_sizes))
    expected = [stats.fisher_exact([[k, n - k], [j, m - j]]).pvalue for k, n, j, m in tables.T.astype(int)]
    assert p_values == approx(expected, rel=1e-6, abs=0)
