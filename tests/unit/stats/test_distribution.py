"""Distributions against NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from lookback.stats.distribution import (
    MAX_DISTINCT_VALUES,
    SHARED_DISTINCT_VALUES,
    Distribution,
    ScoresByOutcome,
    allocate_values,
    tabulate_by_code,
)
from lookback.stats.merging import merge_statistics
from lookback.stats.ranking import estimate_auc


def test_quantiles_and_ranks_equal_numpy():
    values = np.random.default_rng(0).normal(size=1000).round(1)
    distribution = Distribution.from_values(np.append(values, np.nan))
    probabilities = np.linspace(0, 1, 23)
    assert (distribution.size, distribution.is_exact) == (1000, True)
    assert distribution.get_quantiles(probabilities) == approx(np.quantile(values, probabilities))
    assert distribution.count_below(0) == (values < 0).sum()
    assert distribution.count_below(0, "right") == (values <= 0).sum()


@pytest.mark.parametrize("size", [0, 1000, 600_000])
def test_merged_distribution_is_independent_of_partition(size):
    values = np.random.default_rng(0).normal(size=size)
    whole = Distribution.from_values(values)
    for split_indices in ([size // 10, size // 2], [0, size // 3, size]):
        merged = merge_statistics([Distribution.from_values(part) for part in np.split(values, split_indices)])
        assert merged.truncated_bits == whole.truncated_bits
        assert np.array_equal(merged.values, whole.values)
        assert np.array_equal(merged.counts, whole.counts)
    assert whole.size == size


def test_large_distribution_is_bounded_and_close_to_exact():
    rng = np.random.default_rng(0)
    scores = rng.beta(2, 5, 700_000)
    outcomes = rng.random(len(scores)) < scores
    distribution = Distribution.from_values(scores)
    assert not distribution.is_exact
    assert MAX_DISTINCT_VALUES / 2 <= len(distribution.values) <= MAX_DISTINCT_VALUES
    assert ks_2samp(np.repeat(distribution.values, distribution.counts), scores).statistic < 1e-4
    auc = estimate_auc(ScoresByOutcome.from_values(scores, outcomes))["value"]
    assert auc == approx(roc_auc_score(outcomes, scores), abs=1e-6)


def test_groups_share_a_bounded_number_of_values_only_in_a_large_period():
    assert (allocate_values(np.full(1000, 4000)) == MAX_DISTINCT_VALUES).all()
    max_values = allocate_values(np.array([500_000_000, *[500_000] * 999]))
    assert max_values[0] == MAX_DISTINCT_VALUES
    assert max_values.sum() <= SHARED_DISTINCT_VALUES


def test_bounded_distributions_by_code_are_independent_of_partition():
    rng = np.random.default_rng(0)
    values, codes, max_values = rng.normal(size=20_000), rng.integers(2, size=20_000), np.array([2000, 20_000, 10])
    whole = tabulate_by_code(values, codes, max_values, None)
    parts = [tabulate_by_code(values[start::7], codes[start::7], max_values, None) for start in range(7)]
    for merged, expected in zip(merge_statistics(parts), whole, strict=True):
        assert np.array_equal(merged.values, expected.values)
        assert np.array_equal(merged.counts, expected.counts)
    assert 1000 <= len(whole[0].values) <= 2000
    assert np.array_equal(whole[1].values, np.sort(values[codes == 1]))
    assert whole[2].size == 0
