"""The AUC and its interval, against scikit-learn and scipy's bootstrap."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from lookback.stats.calibration import estimate_calibration_error
from lookback.stats.distribution import Distribution, ScoresByOutcome
from lookback.stats.ranking import (
    compute_mean_difference,
    estimate_auc,
    estimate_auc_change,
    estimate_gini,
    estimate_separation,
)

SCORES = st.lists(st.integers(0, 20).map(lambda step: step / 20), min_size=2, max_size=150)


def draw_scores_and_outcomes(size):
    rng = np.random.default_rng(0)
    scores = special.expit(rng.normal(0.8, 1.3, size))
    return scores, rng.random(size) < scores


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(SCORES, SCORES)
def test_auc_matches_scikit_learn(positives, negatives):
    scores, outcomes = np.append(positives, negatives), np.repeat([1, 0], [len(positives), len(negatives)])
    fields = estimate_auc(ScoresByOutcome.from_values(scores, outcomes))
    assert fields["value"] == pytest.approx(roc_auc_score(outcomes, scores))
    assert 0 <= fields["low"] <= fields["value"] <= fields["high"] <= 1
    assert fields["low"] < fields["high"]


def test_auc_on_truncated_scores_is_within_half_a_grid_step():
    scores, outcomes = draw_scores_and_outcomes(1_000_000)
    tabulated = ScoresByOutcome.from_values(scores, outcomes)
    positives, _ = tabulated.positives.align_with(tabulated.negatives)
    bound = positives.counts.max() / positives.size / 2
    assert not positives.is_exact
    assert abs(estimate_auc(tabulated)["value"] - roc_auc_score(outcomes, scores)) <= bound < 1e-4


def test_auc_interval_matches_bootstrap():
    scores, outcomes = draw_scores_and_outcomes(600)
    pair_count = outcomes.sum() * (~outcomes).sum()

    def compute_auc(positives, negatives, axis):
        return stats.mannwhitneyu(positives, negatives, axis=axis).statistic / pair_count

    bootstrap = stats.bootstrap((scores[outcomes], scores[~outcomes]), compute_auc, n_resamples=2000, rng=0)
    fields = estimate_auc(ScoresByOutcome.from_values(scores, outcomes))
    assert (fields["low"], fields["high"]) == pytest.approx(bootstrap.confidence_interval, abs=0.005)


def test_change_interval_matches_bootstrap():
    scores, outcomes = draw_scores_and_outcomes(1200)
    scores[:600] += np.random.default_rng(1).normal(0, 0.3, 600)
    cohorts = [(scores[rows], outcomes[rows]) for rows in (slice(600), slice(600, None))]
    samples = [values[mask] for values, labels in cohorts for mask in (labels, ~labels)]

    def compute_change(*samples, axis):
        current, previous = (
            stats.mannwhitneyu(positives, negatives, axis=axis).statistic / positives.shape[-1] / negatives.shape[-1]
            for positives, negatives in (samples[:2], samples[2:])
        )
        return current - previous

    bootstrap = stats.bootstrap(samples, compute_change, n_resamples=2000, method="percentile", rng=0)
    fields = estimate_auc_change(*(estimate_auc(ScoresByOutcome.from_values(*cohort)) for cohort in cohorts))
    assert (fields["low"], fields["high"]) == pytest.approx(bootstrap.confidence_interval, abs=0.006)


@pytest.mark.parametrize("negative_count", [3, 10, 100])
def test_change_test_keeps_its_level_with_few_events(negative_count):
    rng, outcomes = np.random.default_rng(0), np.arange(300) >= negative_count

    def estimate_random_auc():
        return estimate_auc(ScoresByOutcome.from_values(rng.normal(1.2 * outcomes), outcomes), 0.99)

    p_values = [estimate_auc_change(estimate_random_auc(), estimate_random_auc())["p"] for _ in range(500)]
    assert np.count_nonzero(np.less(p_values, 0.01)) <= stats.binom.ppf(0.99, 500, 0.01)


def test_mean_difference_matches_all_pairs():
    values = np.random.default_rng(0).poisson(4, 300).astype(float)
    expected = np.abs(values[:, None] - values).mean()
    assert compute_mean_difference(*np.unique(values, return_counts=True)) == pytest.approx(expected)


@pytest.mark.parametrize("estimate", [estimate_auc, estimate_gini, estimate_separation, estimate_calibration_error])
def test_estimate_on_a_grid_gives_its_number_of_steps(estimate):
    values = np.random.default_rng(0).uniform(0.5, 1, 5000)
    exact, truncated = (Distribution.from_values(values, max_values=limit) for limit in (5000, 100))
    assert estimate(ScoresByOutcome(exact, exact))["grid_steps"] is None
    assert estimate(ScoresByOutcome(exact, truncated))["grid_steps"] == 64  # the largest power of 2 within the limit
