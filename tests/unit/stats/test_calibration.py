"""Calibration statistics, against scikit-learn, statsmodels and their nominal error rates."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.calibration import calibration_curve

from lookback.stats.calibration import compute_calibration_curve, estimate_calibration_error, estimate_calibration_slope
from lookback.stats.distribution import ScoresByOutcome

PROBABILITIES = st.lists(st.integers(0, 20).map(lambda step: step / 20), min_size=2, max_size=150)


def draw_probabilities_and_outcomes(rng, size, mean=0.8, factor=1):
    """The probabilities have `factor` times the true log-odds, whose mean is `mean`."""
    log_odds = rng.normal(mean, 1.3, size)
    return special.expit(factor * log_odds), rng.random(size) < special.expit(log_odds)


def estimate_error(probabilities, outcomes):
    return estimate_calibration_error(ScoresByOutcome.from_values(probabilities, outcomes))


def estimate_slope(probabilities, outcomes):
    return estimate_calibration_slope(ScoresByOutcome.from_values(probabilities, outcomes))


def test_error_matches_scikit_learn_curve():
    probabilities, outcomes = draw_probabilities_and_outcomes(np.random.default_rng(1), 3000, factor=1.5)
    observed, predicted = calibration_curve(outcomes, probabilities, n_bins=10, strategy="quantile")
    assert estimate_error(probabilities, outcomes)["value"] == pytest.approx(np.abs(observed - predicted).mean())


def test_slope_matches_logistic_regression_on_rows():
    probabilities, outcomes = draw_probabilities_and_outcomes(np.random.default_rng(2), 3000, factor=1.2)
    fit = sm.Logit(outcomes, sm.add_constant(special.logit(probabilities))).fit(disp=False)
    fields = estimate_slope(probabilities, outcomes)
    expected = np.insert(fit.conf_int()[1], 1, fit.params[1])
    assert [fields["low"], fields["value"], fields["high"]] == pytest.approx(expected, abs=2e-3)


def test_calibrated_rare_event_has_unit_slope():
    rng = np.random.default_rng(5)
    probabilities = special.expit(rng.normal(10, 2.5, 500_000))
    fields = estimate_slope(probabilities, rng.random(len(probabilities)) < probabilities)
    assert fields["low"] < 1 < fields["high"] < 1.2


@pytest.mark.parametrize(("size", "mean"), [(40, 0), (300, 5), (3000, 0.8)])
def test_false_positive_rate_is_nominal(size, mean):
    rng = np.random.default_rng(3)
    samples = [draw_probabilities_and_outcomes(rng, size, mean) for _ in range(300)]
    estimates = [estimate_error(probabilities.round(2), outcomes) for probabilities, outcomes in samples]
    assert np.mean([fields["p"] < 0.05 for fields in estimates]) <= 0.06
    assert np.mean([fields["low"] > 0 for fields in estimates]) <= 0.025


def test_error_interval_has_nominal_coverage():
    rng = np.random.default_rng(4)
    log_odds = rng.normal(0.8, 1.3, 10**6)
    true_error = np.abs(special.expit(1.5 * log_odds) - special.expit(log_odds)).mean()
    estimates = [estimate_error(*draw_probabilities_and_outcomes(rng, 3000, factor=1.5)) for _ in range(200)]
    assert np.mean([fields["low"] <= true_error <= fields["high"] for fields in estimates]) >= 0.95


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(PROBABILITIES, PROBABILITIES)
def test_curve_bins_sum_to_totals(positives, negatives):
    probabilities, outcomes = np.append(positives, negatives), np.repeat([1, 0], [len(positives), len(negatives)])
    curve = compute_calibration_curve(ScoresByOutcome.from_values(probabilities, outcomes))
    assert (curve.sizes.sum(), curve.positive_counts.sum()) == (len(probabilities), len(positives))
    assert len(curve.sizes) == 1 or curve.sizes.min() >= 10
    assert 0 <= estimate_error(probabilities, outcomes)["p"] <= 1
    assert np.isfinite(estimate_slope(probabilities, outcomes).get("value", 0))
