"""Calibration for rare outcomes, and scores that are not probabilities."""

import numpy as np
import pytest
from scipy import special, stats

import lookback
from lookback.errors import InputError
from tests.support.common import write_system_file
from tests.support.onnx_models import MODEL, build_linear_model, make_applicants, write_system
from tests.support.onnx_models import SYSTEM as MODEL_SYSTEM
from tests.support.scorecards import SYSTEM, make_scorecard_log, mask_declined_outcomes, run_performance_check

RISK_SYSTEM = SYSTEM + 'favourable = "< 0.02"\n'
PROBABILITY_METRICS = {
    "calibration_error",
    "calibration_slope",
    "observed_expected_ratio",
    "group_calibration_error",
    "estimated_accuracy",
    "expected_borderline_accuracy",
}


def make_risk_log(factor, size=40_000, intercept=-5):
    """The score is a probability of default, about 1% on average. Defaults are `factor` times as frequent."""
    log = make_scorecard_log(size)
    risk = special.expit(intercept - 0.9 * log["z"])
    return log.assign(score=risk, repaid=(np.random.default_rng(1).random(size) > factor * risk).astype(float))


def make_rank_log():
    return make_scorecard_log(5000, "rank")


def make_class_weighted_log():
    log = make_scorecard_log(5000)
    return log.assign(score=special.expit(0.4 + 1.3 * log["z"]))


@pytest.mark.parametrize("factor", [3.7, 0.4])
@pytest.mark.parametrize("restrict", [lambda log: log, mask_declined_outcomes], ids=["all", "approved"])
def test_wrong_rate_of_rare_outcome_fails(tmp_path, factor, restrict):
    log = restrict(make_risk_log(factor))
    result, labelled = run_performance_check(tmp_path, log, system=RISK_SYSTEM), log.dropna()
    observed, expected = int((labelled["repaid"] == 0).sum()), labelled["score"].sum()
    ratio, (finding,) = result.find_measure(metric="observed_expected_ratio"), result.findings
    interval = stats.binomtest(observed, len(labelled)).proportion_ci(ratio.confidence, "wilson")
    assert (ratio.value, ratio.status) == (pytest.approx(observed / expected), "fail")
    assert (ratio.low, ratio.high) == pytest.approx(np.multiply(interval, len(labelled) / expected))
    assert result.find_measure(metric="calibration_error").value < 0.05
    assert f"about {expected:,.0f} unfavourable outcomes" in finding.sentence
    assert f"there were {observed:,}" in finding.sentence


def test_rarer_outcome_may_be_the_favourable_one(tmp_path):
    log = make_risk_log(3, intercept=-4)
    log = log.assign(repaid=1 - log["repaid"], result=np.where(log["score"] > 0.02, "yes", "no"))
    ratio = run_performance_check(tmp_path, log).find_measure(metric="observed_expected_ratio")
    assert (ratio.detail.outcome, ratio.status) == ("favourable", "fail")
    assert ratio.value == pytest.approx(log["repaid"].sum() / log["score"].sum())


@pytest.mark.parametrize(("size", "status"), [(100_000, "pass"), (1000, "inconclusive")])
def test_right_rate_of_rare_outcome_does_not_fail(tmp_path, size, status):
    result = run_performance_check(tmp_path, make_risk_log(1, size), system=RISK_SYSTEM)
    assert result.find_measure(metric="observed_expected_ratio").status == status


def test_rounding_of_logged_probabilities_causes_no_failure(tmp_path):
    log = make_risk_log(1, 100_000, intercept=-6.5)
    log["score"] = log["score"].round(2)
    assert (log["repaid"] == 0).sum() > 1.5 * log["score"].sum()
    assert not run_performance_check(tmp_path, log, system=RISK_SYSTEM).findings


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_absence_of_predicted_outcomes_fails(tmp_path):
    result = lookback.audit(write_system_file(tmp_path, RISK_SYSTEM), make_risk_log(0, 5000), out=tmp_path / "out")
    assert result.find_measure(metric="observed_expected_ratio", status="fail").value == 0
    assert "and there were 0" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("make_log", [make_rank_log, make_class_weighted_log])
@pytest.mark.parametrize("restrict", [lambda log: log, mask_declined_outcomes], ids=["all", "approved"])
def test_undeclared_rank_is_named_in_the_finding(tmp_path, make_log, restrict):
    result = run_performance_check(tmp_path, restrict(make_log()))
    (finding,) = result.findings
    assert finding.sentence.startswith("The score ranks people well, but it is no probability.")
    assert 'score.kind = "rank"' in finding.next_step
    assert result.find_measure(metric="estimated_accuracy") is None


@pytest.mark.parametrize(
    ("log", "score_keys"),
    [(make_rank_log(), 'kind = "probability"'), (make_scorecard_log(5000, "rank", slope=0), "")],
    ids=["declared probability", "no ranking"],
)
def test_other_miscalibrated_scores_are_not_called_ranks(tmp_path, log, score_keys):
    result = run_performance_check(tmp_path, log, system=SYSTEM + score_keys)
    assert result.find_measure(metric="calibration_error").status == "fail"
    assert not any("ranks people well" in f.sentence or "score.kind" in f.next_step for f in result.findings)


@pytest.mark.parametrize("kind", ["rank", "points"])
def test_declared_kind_is_never_read_as_a_probability(tmp_path, kind):
    def run_audit(kind):
        text = MODEL_SYSTEM.replace("[score]", f'[score]\nkind = "{kind}"') + MODEL
        return lookback.audit(write_system(tmp_path, text, v1=build_linear_model()), make_applicants(1500))

    probability_result, result = run_audit("probability"), run_audit(kind)
    assert {m.metric for m in probability_result.measures if m.value is not None} >= PROBABILITY_METRICS
    assert {m.metric for m in result.measures if m.value is not None}.isdisjoint(PROBABILITY_METRICS)
    assert {m.unit for m in result.measures}.isdisjoint({"probability", "log-odds"})
    assert all(m.detail.promised is None for m in result.select(metric="slice_accuracy"))
    assert not any(series.name.startswith("calibration") for series in result.series)
    for metric in ("auc", "borderline_share", "importance"):
        assert result.find_measure(metric=metric).value == probability_result.find_measure(metric=metric).value


def test_declared_probability_on_another_scale_is_reported(tmp_path):
    system = SYSTEM + 'kind = "probability"\n'
    result = run_performance_check(tmp_path, make_scorecard_log(500), system=system)
    assert "score.kind" in result.find_measure(metric="calibration_error", status="not_assessed").reason
    with pytest.raises(InputError, match='set kind = "points"'):
        run_performance_check(tmp_path, make_scorecard_log(500), system=system + 'favourable = "> 600"')
