"""A score that has stopped ranking fails, and a sound score on a restricted range does not."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.common import run_checks
from tests.support.onnx_models import MODEL, WEIGHTS, build_linear_model, make_applicants, write_system
from tests.support.onnx_models import SYSTEM as MODEL_SYSTEM
from tests.support.scorecards import SYSTEM, make_scorecard_log, mask_declined_outcomes, run_performance_check

OCTOBER = "2026-10-05"
CUTOFF_SYSTEM = SYSTEM + 'favourable = "> 600"\n'


def compute_auc(log):
    labelled = log.dropna()
    return roc_auc_score(labelled["repaid"], labelled["score"])


def get_failed_metrics(result):
    return {m.metric for m in result.select(status="fail")}


def drop_declined_rows(log):
    return log[log["result"] == "yes"]


@pytest.mark.parametrize("kind", ["probability", "rank", "points"])
def test_auc_near_half_fails_without_previous_cohort(tmp_path, kind):
    log = make_scorecard_log(5000, kind, slope=0.02)
    result = run_performance_check(tmp_path, log, system=f'{SYSTEM}kind = "{kind}"')
    auc = result.find_measure(metric="auc")
    assert (auc.value, auc.status) == (pytest.approx(compute_auc(log)), "fail")
    assert result.find_measure(metric="auc_change") is None


@pytest.mark.parametrize(("slope", "expected"), [(0.02, {"auc", "auc_change"}), (0.6, {"auc_change"})])
def test_fall_from_previous_cohort_is_one_finding(tmp_path, slope, expected):
    previous, current = make_scorecard_log(5000, day=OCTOBER), make_scorecard_log(5000, slope=slope)
    result = run_performance_check(tmp_path, previous, current)
    (finding,) = result.findings
    assert get_failed_metrics(result) == expected
    assert result.find_measure(metric="auc_change").value == pytest.approx(compute_auc(current) - compute_auc(previous))
    assert f"{compute_auc(current):.0%} of the time, against {compute_auc(previous):.0%} in October" in finding.sentence


@pytest.mark.parametrize("previous_slope", [1.3, 0.6])
def test_stable_or_improved_auc_passes(tmp_path, previous_slope):
    previous = make_scorecard_log(20_000, slope=previous_slope, day=OCTOBER)
    result = run_performance_check(tmp_path, previous, make_scorecard_log(20_000))
    assert [result.find_measure(metric=name).status for name in ("auc", "auc_change")] == ["pass", "pass"]


def test_delayed_cohort_is_compared_with_the_one_before_it(tmp_path):
    logs = make_scorecard_log(5000, day="2026-08-05"), make_scorecard_log(5000, slope=0.5, day="2026-09-05")
    system = SYSTEM.replace("unfavourable = [0]", 'unfavourable = [0], delay = "60d"')
    result = run_performance_check(tmp_path, *logs, make_scorecard_log(100).assign(repaid=np.nan), system=system)
    change = result.find_measure(metric="auc_change")
    assert (change.cohort, change.detail.against, change.status) == ("September 2026", "August 2026", "fail")


@pytest.mark.parametrize(
    "slopes", [(1.3, 0.6, 0.6, 0.6), (1.3, 1.15, 1, 0.85, 0.7)], ids=["lasting fall", "slow decline"]
)
def test_fall_from_oldest_cohort_fails_though_adjacent_cohorts_agree(tmp_path, slopes):
    months = range(12 - len(slopes), 12)
    logs = [
        make_scorecard_log(6000, slope=s, day=f"2026-{month:02}-05") for month, s in zip(months, slopes, strict=True)
    ]
    assert compute_auc(logs[-1]) - compute_auc(logs[-2]) > -0.05
    change = run_performance_check(tmp_path, *logs).find_measure(metric="auc_change")
    assert (change.value, change.status) == (pytest.approx(compute_auc(logs[-1]) - compute_auc(logs[0])), "fail")


def test_baseline_is_at_most_twelve_periods_old(tmp_path):
    logs = [make_scorecard_log(3000, slope=0.6, day=day) for day in ("2026-09-05", OCTOBER, "2026-11-05")]
    change = run_performance_check(tmp_path, make_scorecard_log(3000, day="2025-10-05"), *logs).find_measure(
        metric="auc_change"
    )
    assert change.detail.against == "October 2026"


def test_previous_cohort_with_biased_outcomes_is_no_baseline(tmp_path):
    previous = make_scorecard_log(5000, day=OCTOBER)
    previous["repaid"] = previous["repaid"].where((previous["repaid"] == 0) | (previous["z"] > 1))
    result = run_performance_check(tmp_path, previous, make_scorecard_log(5000))
    assert result.find_measure(metric="auc_change") is None


@pytest.mark.parametrize(
    ("restrict", "metric"), [(mask_declined_outcomes, "range_corrected_auc"), (drop_declined_rows, "side_auc")]
)
def test_lost_ranking_fails_on_approved_decisions_alone(tmp_path, restrict, metric):
    previous = restrict(make_scorecard_log(20_000, day=OCTOBER))
    current = restrict(make_scorecard_log(20_000, slope=0.02))
    result = run_performance_check(tmp_path, previous, current, system=CUTOFF_SYSTEM)
    assert get_failed_metrics(result) == {metric, "auc_change"}
    assert result.find_measure(metric="side_auc").value == pytest.approx(compute_auc(current))
    assert "with favourable decisions" in result.findings[0].sentence


@pytest.mark.parametrize("kind", ["rank", "points"])
@pytest.mark.parametrize("approval_rate", [0.7, 0.1])
def test_corrected_auc_recovers_auc_of_all_applicants(tmp_path, kind, approval_rate):
    log = make_scorecard_log(100_000, kind, slope=0.7, intercept=0, approval_rate=approval_rate)
    result = run_performance_check(tmp_path, mask_declined_outcomes(log), system=f'{SYSTEM}kind = "{kind}"')
    corrected = result.find_measure(metric="range_corrected_auc")
    assert compute_auc(mask_declined_outcomes(log)) < compute_auc(log) - 0.04
    assert (corrected.value, corrected.status) == (pytest.approx(compute_auc(log), abs=0.03), "pass")
    assert not result.findings


@pytest.mark.parametrize("restrict", [mask_declined_outcomes, drop_declined_rows])
def test_tighter_cutoff_is_no_fall(tmp_path, restrict):
    previous = restrict(make_scorecard_log(60_000, intercept=0, approval_rate=0.9, day=OCTOBER))
    current = restrict(make_scorecard_log(60_000, intercept=0, approval_rate=0.25))
    assert compute_auc(current) < compute_auc(previous) - 0.08
    result = run_performance_check(tmp_path, previous, current, system=CUTOFF_SYSTEM)
    assert result.find_measure(metric="auc_change").value == pytest.approx(0, abs=0.03)
    assert not result.findings


def test_calibrated_score_with_similar_approved_applicants_is_not_failed(tmp_path):
    rng = np.random.default_rng(0)
    log = make_scorecard_log(40_000)
    log["score"] = np.where(log["result"] == "yes", rng.uniform(0.88, 0.92, len(log)), rng.uniform(0.2, 0.5, len(log)))
    log = mask_declined_outcomes(log.assign(repaid=(rng.random(len(log)) < log["score"]).astype(float)))
    assert compute_auc(log) < 0.55
    assert not run_performance_check(tmp_path, log).findings


def test_constant_score_fails(tmp_path):
    result = run_performance_check(tmp_path, make_scorecard_log(2000).assign(score=650), system=CUTOFF_SYSTEM)
    assert get_failed_metrics(result) == {"auc"}


@pytest.mark.parametrize(("policy", "status"), [("", None), ("policy.auc = 0.6\n", "fail")])
def test_amount_has_no_default_limit(tmp_path, policy, status):
    system = policy + SYSTEM.replace("[score]", '[amount]\nfavourable = "higher"')
    result = run_performance_check(tmp_path, make_scorecard_log(5000, slope=0), system=system)
    assert result.find_measure(metric="auc").status == status


def test_models_are_tested_if_logged_scores_have_different_scales(tmp_path):
    log = make_applicants(4000).assign(version=["v1", "v2"] * 2000)
    log["p"] = log["p"].where(log["version"] == "v1", 1 - log["p"])
    text = f'{MODEL_SYSTEM}{MODEL}[models.v2]\nfile = "v2.onnx"\nfavourable = "< 0.5"\n[log]\nmodel_version = "version"'
    result = run_checks(
        ["performance"], write_system(tmp_path, text, v1=build_linear_model(), v2=build_linear_model(-WEIGHTS)), log
    )
    assert result.find_measure(metric="auc", model=None).value < 0.55
    assert {m.model for m in result.select(metric="auc") if m.status} == {"v1", "v2"}
    assert not result.select(metric="auc", status="fail")
