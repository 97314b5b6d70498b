"""NDKL against worked values, and against its definition with scipy's divergence."""

import numpy as np
import pytest
from scipy import stats

from lookback.stats.ndkl import compute_ndkl, run_ndkl_test, sum_ndkl_terms


def test_worked_values():
    values = compute_ndkl(np.repeat([0, 1], 4), np.array([0, 0, 1, 1, 0, 1, 0, 1]))
    assert values == pytest.approx([0.45237, 0.28165], abs=5e-6)


def test_several_groups_and_queries_match_the_definition():
    sizes = [1, 7, 30, 2]
    groups = np.random.default_rng(0).integers(4, size=sum(sizes))
    expected = []
    for ranking in np.split(groups, np.cumsum(sizes)[:-1]):
        prefixes = np.eye(4)[ranking].cumsum(axis=0)
        divergences = [stats.entropy(prefix, prefixes[-1]) for prefix in prefixes]
        expected.append(np.average(divergences, weights=1 / np.log2(np.arange(len(ranking)) + 2)))
    assert compute_ndkl(np.repeat(range(4), sizes), groups) == pytest.approx(expected, abs=1e-12)


def test_random_ranking_of_ten_and_ten_has_a_positive_mean_and_only_separation_is_significant():
    separated, alternating = (
        run_ndkl_test(sum_ndkl_terms(np.zeros(20, np.intp), groups, 2000, np.random.default_rng(0)), 2000, 1)
        for groups in (np.repeat([0, 1], 10), np.tile([0, 1], 10))
    )
    assert separated.expected == pytest.approx(0.168, abs=0.004)
    assert separated.p < 0.01 < 0.5 < alternating.p
