"""The closed forms against enumerated permutations, statsmodels and scipy."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable

from lookback.stats.permutation import StratifiedComparison, sum_stratum_terms


def compare_samples(strata):
    """Return the comparison of one group, from the group's and the reference's values in each stratum."""
    group, reference = (
        np.array([[np.sum(np.asarray(pair[side], float) ** power) for pair in strata] for power in range(4)])
        for side in (0, 1)
    )
    return StratifiedComparison.from_sums(sum_stratum_terms(group, reference, np.zeros(len(strata), np.intp), 1))


def test_cumulants_equal_those_of_all_permutations():
    strata = [([1, 0.5], [0.63, 0.43, 0.39]), ([0.63], [1]), ([0.2, 0.3, 0.9], [0.1])]
    totals = [sum(parts) for parts in product(*(map(sum, combinations([*g, *r], len(g))) for g, r in strata))]
    comparison = compare_samples(strata)
    assert comparison.excess[0] == pytest.approx(sum(sum(group) for group, _ in strata) - np.mean(totals))
    assert comparison.variance[0] == pytest.approx(np.var(totals))
    assert comparison.third_cumulant[0] == pytest.approx(stats.moment(totals, 3))


def test_binary_values_give_mantel_and_haenszels_ratio_and_statistic():
    tables = np.random.default_rng(0).integers(1, 30, (2, 2, 12))
    comparison = compare_samples([[np.repeat([1, 0], side) for side in table] for table in tables.transpose(2, 0, 1)])
    expected = StratifiedTable(tables.astype(float))
    z_scores, _ = comparison.run_test(1, is_binary=True)
    assert z_scores[0] ** 2 == pytest.approx(expected.test_null_odds().statistic)
    group_rate, reference_rate = (side.k[0] / side.n[0] for side in (comparison.group, comparison.reference))
    assert group_rate / reference_rate == pytest.approx(expected.riskratio_pooled)


def test_p_value_of_one_skewed_ranking_is_conservative():
    exposure = 1 / np.log2(np.arange(2, 22))
    group_mask = np.isin(np.arange(20), [0, 1, 3, 4, 8])
    totals = np.array(list(map(sum, combinations(exposure, 5))))
    exact = 2 * np.mean(totals >= exposure[group_mask].sum() - 1e-12)
    _, p_values = compare_samples([(exposure[group_mask], exposure[~group_mask])]).run_test(1, is_binary=False)
    assert exact <= p_values[0] < 0.05


def test_p_value_of_several_rankings_equals_that_of_drawn_permutations():
    exposure, rng = 1 / np.log2(np.arange(2, 22)), np.random.default_rng(0)
    group_mask = np.isin(np.arange(20), [1, 2, 9])
    totals = rng.permuted(np.tile(exposure, (40_000, 12, 1)), axis=2)[..., :3].sum(axis=(1, 2))
    drawn = 2 * np.mean(totals >= 12 * exposure[group_mask].sum())
    _, p_values = compare_samples([(exposure[group_mask], exposure[~group_mask])] * 12).run_test(1, is_binary=False)
    assert p_values[0] == pytest.approx(drawn, abs=3 * np.sqrt(2 * drawn / 40_000))
    assert 0 < drawn < 0.01


def test_strata_in_which_nothing_varies_give_no_evidence():
    z_scores, p_values = compare_samples([([1, 1], [1]), ([0], [0, 0])]).run_test(1, is_binary=True)
    assert np.isnan(z_scores[0])
    assert p_values[0] == 1
