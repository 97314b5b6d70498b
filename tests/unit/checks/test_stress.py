"""Borderline cases, recording errors and swaps, against the closed-form results for a linear model."""

from functools import partial

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from lookback.rendering.document import render_report
from lookback.stats.multiple_testing import OTHER_ALPHA
from tests.support.linear_audits import (
    AMOUNT_SYSTEM,
    CHALLENGER,
    NO_SCORE_SYSTEM,
    compute_max_margin_shift,
    find_overall,
    run_linear_audit,
)
from tests.support.onnx_models import MODEL, NUMBERS, SYSTEM, WEIGHTS, build_linear_model, make_applicants

CHECKS = ["stress", "versions", "coverage"]  # no measure of a model passes without the coverage check's replay
APPLICANTS = make_applicants(3000)
MARGINS = APPLICANTS[NUMBERS] @ WEIGHTS
MAX_SHIFTS = compute_max_margin_shift(APPLICANTS)

run_audit = partial(run_linear_audit, CHECKS)


@pytest.mark.parametrize("cutoff", [0.5, 0.7])
def test_bands_and_flips_follow_the_declared_cutoff(tmp_path, cutoff):
    result = run_audit(tmp_path, APPLICANTS, SYSTEM.replace("> 0.5", f"> {cutoff}") + MODEL)
    for band, half_width in (("narrow", 0.05), ("main", 0.1), ("wide", 0.15)):
        expected_count = ((APPLICANTS["p"] - cutoff).abs() <= half_width + 1e-6).sum()
        assert find_overall(result, "borderline_share", band).count == expected_count
    distances = (MARGINS - logit(cutoff)).abs()
    for level, multiplier in (("low", 0.5), ("main", 1), ("high", 2)):
        assert find_overall(result, "worst_case_flip_rate", level).count == (distances < multiplier * MAX_SHIFTS).sum()
    debt_flips = find_overall(result, "feature_flip_rate", "main", feature="debt")
    assert debt_flips.count == (distances < 0.05 * 0.09 * APPLICANTS["debt"]).sum()
    female_flips = result.find_measure(metric="worst_case_flip_rate", group={"sex": "female"})
    assert female_flips.count == (distances < MAX_SHIFTS)[APPLICANTS["sex"] == "female"].sum()

    errors = np.random.default_rng(1).uniform(-0.05, 0.05, (200, len(APPLICANTS), 2))
    shifts = (errors * APPLICANTS[["income", "debt"]].to_numpy()) @ WEIGHTS[:2]
    perturbed_decisions = MARGINS.to_numpy() + shifts > logit(cutoff)
    expected_by_metric = {
        "flip_rate": perturbed_decisions != (APPLICANTS["p"] > cutoff).to_numpy(),
        "stressed_favourable_rate": perturbed_decisions,
        "stressed_accuracy": perturbed_decisions == APPLICANTS["repaid"].to_numpy(),
    }
    for metric, expected in expected_by_metric.items():
        assert find_overall(result, metric, "main").value == pytest.approx(expected.mean(), abs=0.003)


@pytest.mark.parametrize(("cutoff", "low", "high"), [(0.04, 0.02, 0.06), (0.96, 0.94, 0.98), (0.2, 0.1, 0.3)])
def test_band_narrows_for_a_cutoff_near_zero_or_one(tmp_path, cutoff, low, high):
    result = run_audit(tmp_path, APPLICANTS, SYSTEM.replace("> 0.5", f"> {cutoff}"))
    measure = find_overall(result, "borderline_share", "main")
    assert (measure.detail.band, measure.count) == ([low, high], APPLICANTS["p"].between(low, high).sum())


def test_errors_are_clipped_to_the_feature_range(tmp_path):
    log = APPLICANTS.assign(income=50.0, debt=np.linspace(30, 50, len(APPLICANTS)), age=30.0)
    text = SYSTEM.replace(", error = 0.05 }\nage", " }\nage").replace("error = 0.05", "error = 0.05, range = [0, 50]")
    expected_count = (log[NUMBERS] @ WEIGHTS).between(0, 0.15).sum()  # an income of 50 can only decrease
    assert find_overall(run_audit(tmp_path, log, text + MODEL), "worst_case_flip_rate", "main").count == expected_count


def test_large_errors_fail_both_flip_rates(tmp_path):
    result = run_audit(tmp_path, APPLICANTS, SYSTEM.replace("0.05", "0.4") + MODEL)
    assert [m.metric for m in result.select(status="fail")] == ["flip_rate", "worst_case_flip_rate"]


def test_borderline_accuracy_fails_only_below_its_expected_value(tmp_path):
    calibrated = run_audit(tmp_path, make_applicants(20_000))
    assert calibrated.find_measure(metric="expected_borderline_accuracy", scenario="main").status == "pass"

    scores = APPLICANTS["p"]
    borderline_mask = scores.between(0.4, 0.6)
    mostly_contrary = np.where(np.random.default_rng(0).random(len(scores)) < 0.4, scores > 0.5, scores <= 0.5)
    result = run_audit(
        tmp_path, APPLICANTS.assign(repaid=np.where(borderline_mask, mostly_contrary, APPLICANTS["repaid"]))
    )
    measure = find_overall(result, "expected_borderline_accuracy", "main")
    assert measure.status == "fail"
    assert measure.value == pytest.approx(np.maximum(scores, 1 - scores)[borderline_mask].mean())


def test_better_challengers_cause_no_finding(tmp_path):
    """The logged score omits debt but is calibrated. It is uninformative on the cases that better models select."""
    log = make_applicants(20_000).assign(age=1.0)
    log["repaid"] = (np.random.default_rng(1).logistic(size=len(log)) < log[NUMBERS] @ WEIGHTS).astype(int)
    fitted = LogisticRegression().fit(log[["income"]], log["repaid"])
    scores = fitted.predict_proba(log[["income"]])[:, 1]
    result = run_audit(
        tmp_path,
        log.assign(p=scores, result=np.where(scores > 0.5, "yes", "no")),
        SYSTEM + MODEL + CHALLENGER + CHALLENGER.replace("models.v2", "models.v3"),
        v1=build_linear_model([fitted.coef_[0, 0], 0, fitted.intercept_[0]]),
        v2=build_linear_model(),
    )
    assert find_overall(result, "expected_borderline_accuracy", "main", model=None).gap.low > 0.05
    assert find_overall(result, "expected_borderline_accuracy", "own band").status == "pass"
    assert not result.findings


def test_margins_need_a_declared_band_and_have_no_expected_accuracy(tmp_path):
    text, log = SYSTEM.replace("> 0.5", "> 0") + MODEL, APPLICANTS.assign(p=MARGINS)
    model = build_linear_model(sigmoid=False)
    result = run_audit(tmp_path, log, text, v1=model)
    assert "score.borderline" in find_overall(result, "borderline_share", "main").reason
    assert find_overall(result, "worst_case_flip_rate", "main").count == (MARGINS.abs() < MAX_SHIFTS).sum()
    result = run_audit(tmp_path, log, text.replace("[outcome]", "borderline = [-1, 1]\n[outcome]"), v1=model)
    assert find_overall(result, "borderline_share", "wide").count == MARGINS.between(-1.5, 1.5).sum()
    assert find_overall(result, "expected_borderline_accuracy", "main").status == "not_assessed"


def test_swap_of_a_categorical_attribute(tmp_path):
    assert not run_audit(tmp_path, APPLICANTS).select(metric="swap_rate")
    text = SYSTEM + 'sex = { type = "category" }\n' + MODEL + 'encode.sex = { one_hot = ["female"] }'
    result = run_audit(tmp_path, APPLICANTS, text, v1=build_linear_model([*WEIGHTS, -0.5]))
    changed_mask, female_mask = MARGINS.between(0, 0.5), APPLICANTS["sex"] == "female"
    assert find_overall(result, "swap_rate").count == changed_mask.sum()
    assert [m.count for m in result.select(metric="swap_gain_rate")] == [changed_mask[female_mask].sum(), 0]
    assert result.find_measure(metric="swap_rate", status="fail").group is None
    assert "stress:swap of sex" in [finding.id for finding in result.findings]
    assert not run_audit(tmp_path, APPLICANTS, text, v1=build_linear_model([*WEIGHTS, 0])).findings


def test_swap_of_a_binned_attribute_uses_the_group_median(tmp_path):
    result = run_audit(tmp_path, APPLICANTS, SYSTEM.replace("sex = {}", "age = { bins = [40] }") + MODEL)
    ages = APPLICANTS["age"]
    swapped = APPLICANTS.assign(age=np.where(ages < 40, ages[ages >= 40].median(), ages[ages < 40].median()))
    assert find_overall(result, "swap_rate").count == ((swapped[NUMBERS] @ WEIGHTS > 0) != (MARGINS > 0)).sum()


def test_evaluated_measures_share_one_significance_level(tmp_path):
    result = run_audit(tmp_path, APPLICANTS)
    metrics = ("expected_borderline_accuracy", "flip_rate", "worst_case_flip_rate")
    evaluated = [find_overall(result, metric, "main") for metric in metrics]
    assert sum(1 - m.confidence for m in evaluated) == pytest.approx(OTHER_ALPHA, abs=1e-5)
    cases = APPLICANTS[APPLICANTS["p"].between(0.4, 0.6)]
    correct_count = ((cases["p"] > 0.5) == cases["repaid"]).sum()
    binomial_test = binomtest(correct_count, len(cases), np.maximum(cases["p"], 1 - cases["p"]).mean(), "less")
    assert evaluated[0].p == pytest.approx(min(2 * binomial_test.pvalue, 1), rel=1e-3)


def test_measures_are_independent_of_record_order(tmp_path):
    text = SYSTEM + MODEL + CHALLENGER + "[samples]\nstress = 500"
    shuffled = APPLICANTS.sample(frac=1, random_state=0)
    assert run_audit(tmp_path, shuffled, text).measures == run_audit(tmp_path, APPLICANTS, text).measures


SMALL_LOG = APPLICANTS[:200]


@pytest.mark.parametrize(
    ("log", "text"),
    [
        (SMALL_LOG.assign(result="withdrawn"), SYSTEM.replace("[score]", 'ignore = ["withdrawn"]\n[score]') + MODEL),
        (SMALL_LOG[:3], SYSTEM + MODEL + CHALLENGER),
        (SMALL_LOG, SYSTEM),
        (SMALL_LOG, SYSTEM + CHALLENGER),
        (SMALL_LOG, 'name = "a"\n[decision]\nfield = "result"\nfavourable = "yes"'),
        (SMALL_LOG, AMOUNT_SYSTEM + MODEL + CHALLENGER),
        (SMALL_LOG, NO_SCORE_SYSTEM + MODEL + CHALLENGER),
        (SMALL_LOG, NO_SCORE_SYSTEM + MODEL + 'favourable = "> 0.5"\n' + CHALLENGER + 'favourable = "> median"'),
        (SMALL_LOG.assign(income=np.nan, repaid=np.nan), SYSTEM + MODEL + CHALLENGER),
        (SMALL_LOG.assign(p=np.nan, sex=None), SYSTEM + MODEL),
        (SMALL_LOG.assign(p=0.0, result="no", debt=900), SYSTEM + MODEL + CHALLENGER),
    ],
    ids=[
        "all ignored",
        "three rows",
        "no model",
        "only a challenger",
        "only decisions",
        "amounts",
        "no cutoff",
        "median cutoff",
        "unscorable",
        "null scores",
        "constant scores",
    ],
)
@pytest.mark.usefixtures("blank_pdf_renderer")
def test_incomplete_inputs_give_a_complete_report(tmp_path, log, text):
    result = run_audit(tmp_path, log, text)
    assert {m.check for m in result.measures} == set(CHECKS)
    assert not result.select(status="fail")
    assert all(m.reason.startswith("Supply") for m in result.select(status="not_assessed"))
    assert b"What this report covers" in render_report(result, {}).get_files_by_name()["report.html"]


def test_scaled_points_have_the_expected_accuracy_of_their_probabilities(tmp_path):
    scaling = "scaling = { base_points = 600, base_odds = 1, points_to_double = 20 }"
    text = SYSTEM.replace('"> 0.5"', f'"> 600"\nkind = "points"\nborderline = [590, 610]\n{scaling}')
    points = 600 + 20 * np.log2(APPLICANTS["p"] / (1 - APPLICANTS["p"]))
    measure = find_overall(
        run_audit(tmp_path, APPLICANTS.assign(p=points), text), "expected_borderline_accuracy", "main"
    )
    probabilities = APPLICANTS["p"][points.between(590, 610)]
    assert measure.value == pytest.approx(np.maximum(probabilities, 1 - probabilities).mean())
