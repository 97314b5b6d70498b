"""Comparisons of versions and challengers, against the closed-form decisions of linear models."""

from functools import partial

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_ratio

from tests.support.linear_audits import AMOUNT_SYSTEM, CHALLENGER, CHALLENGER_WEIGHTS, find_overall, run_linear_audit
from tests.support.onnx_models import MODEL, NUMBERS, SYSTEM, WEIGHTS, WITH_REGION, build_linear_model, make_applicants

APPLICANTS = make_applicants(3000)
MARGINS, CHALLENGER_MARGINS = APPLICANTS[NUMBERS] @ WEIGHTS, APPLICANTS[NUMBERS] @ CHALLENGER_WEIGHTS
APPROVED, CHALLENGER_APPROVED = MARGINS > 0, CHALLENGER_MARGINS > 0
WITH_CHALLENGER = SYSTEM + MODEL + CHALLENGER
WITH_LOGGED_VERSION = SYSTEM + MODEL + '[log]\nmodel_version = "model"'

run_audit = partial(run_linear_audit, ["stress", "versions", "coverage"])


def test_challenger_is_compared_with_the_active_model(tmp_path):
    result = run_audit(tmp_path, APPLICANTS, WITH_CHALLENGER)
    assert find_overall(result, "changed_rate").count == (APPROVED != CHALLENGER_APPROVED).sum()
    newly_unfavourable = result.find_measure(metric="newly_unfavourable_rate", group={"sex": "male"})
    assert newly_unfavourable.count == (APPROVED & ~CHALLENGER_APPROVED)[APPLICANTS["sex"] == "male"].sum()
    ratio = result.find_measure(metric="model_impact_ratio", model="v2").value
    expected = demographic_parity_ratio(CHALLENGER_APPROVED, CHALLENGER_APPROVED, sensitive_features=APPLICANTS["sex"])
    assert min(ratio, 1 / ratio) == pytest.approx(expected)


def test_predecessor_is_compared_but_does_not_vote_on_borderline_cases(tmp_path):
    text = SYSTEM + '[log]\ntime = "at"\n[models.v2]\nfile = "v2.onnx"\n' + MODEL + "from = 2026-11-01"
    result = run_audit(tmp_path, APPLICANTS.assign(at="2026-11-02"), text)
    assert find_overall(result, "changed_rate", model="v2").count == (APPROVED != CHALLENGER_APPROVED).sum() > 0
    assert find_overall(result, "borderline_share", "main").count == APPLICANTS["p"].between(0.4, 0.6).sum()


def test_impact_ratio_and_accuracy_use_the_decisions_of_the_challenger(tmp_path):
    log = APPLICANTS.assign(sex=np.where(APPLICANTS["debt"] > 40, "female", "male"))
    result = run_audit(tmp_path, log, WITH_CHALLENGER)
    rates = CHALLENGER_APPROVED.groupby(log["sex"]).mean()
    ratio = result.find_measure(metric="model_impact_ratio", model="v2")
    assert (ratio.group, ratio.value) == ({"sex": "female"}, pytest.approx(rates["female"] / rates["male"]))
    assert (
        result.find_measure(metric="model_accuracy", model="v2").count == (log["repaid"] == CHALLENGER_APPROVED).sum()
    )


def test_amounts_are_compared_without_a_cutoff(tmp_path):
    models = {"v1": build_linear_model(sigmoid=False), "v2": build_linear_model(CHALLENGER_WEIGHTS, sigmoid=False)}
    result = run_audit(tmp_path, APPLICANTS.assign(p=MARGINS), AMOUNT_SYSTEM + MODEL + CHALLENGER, **models)
    differences = CHALLENGER_MARGINS - MARGINS
    assert find_overall(result, "raised_rate").value == pytest.approx((differences > 0).mean(), abs=1e-3)
    change = find_overall(result, "mean_output_change")
    expected = (differences.mean(), differences.abs().mean(), MARGINS.mean())
    assert (change.value, change.detail.absolute, change.detail.before) == pytest.approx(expected, abs=1e-5)


def test_challenger_that_scores_few_records_is_left_out_of_the_comparison(tmp_path):
    east_only = CHALLENGER.replace("v2", "v3") + 'encode.region = { codes = ["East"] }\n'
    features = f"features = {NUMBERS}\n"
    text = WITH_REGION + MODEL + features + CHALLENGER + features + east_only
    result = run_audit(tmp_path, APPLICANTS, text, v3=build_linear_model([*CHALLENGER_WEIGHTS, 0]))
    assert find_overall(result, "changed_rate", model="v3").status == "not_assessed"
    assert find_overall(result, "changed_rate", model="v2").n == len(APPLICANTS)


def test_isolated_small_group_is_excluded_from_groups_and_totals(tmp_path):
    log = APPLICANTS.assign(sex=["secret"] * 3 + ["other"] * 20 + APPLICANTS["sex"][23:].tolist())
    result = run_audit(tmp_path, log, WITH_CHALLENGER)
    assert b"secret" not in result.to_json()
    assert not result.select(group={"sex": "rare values"})
    assert find_overall(result, "changed_rate").count == (APPROVED != CHALLENGER_APPROVED)[3:].sum()
    for metric, scenario in (("changed_rate", None), ("override_rate", None), ("flip_rate", "main")):
        assert find_overall(result, metric, scenario).n == len(log) - 3


def test_group_with_few_scorable_rows_cannot_be_derived_by_subtraction(tmp_path):
    log = APPLICANTS.assign(
        sex=["sparse"] * 40 + ["other"] * 50 + APPLICANTS["sex"][90:].tolist(),
        income=APPLICANTS["income"].mask(APPLICANTS.index < 37),
    )
    result = run_audit(tmp_path, log, WITH_CHALLENGER)
    measures = result.select(check="versions", group=[{"sex": "sparse"}, {"sex": "other"}])
    assert {m.group["sex"] for m in measures} == {"sparse", "other"}
    assert all(m.withheld and m.value is None and m.count is None for m in measures)
    assert result.select(metric="model_impact_ratio")


def test_logged_rates_cover_each_version_and_null_versions(tmp_path):
    log = APPLICANTS.assign(model=["hotfix"] * 12 + [None] * 20 + ["v1"] * 2968)
    result = run_audit(tmp_path, log, WITH_LOGGED_VERSION)
    expected = (log["result"] == "yes").groupby(log["model"].fillna("no version")).sum().to_dict()
    assert {m.scenario: m.count for m in result.select(metric="logged_favourable_rate")} == expected


def test_few_null_versions_cannot_be_derived_from_the_logged_rates(tmp_path):
    log = APPLICANTS.assign(model=["hotfix"] * 12 + [None] * 4 + ["v1"] * 2984)
    rates = run_audit(tmp_path, log, WITH_LOGGED_VERSION).select(metric="logged_favourable_rate")
    assert {m.scenario: m.withheld for m in rates} == {"hotfix": True, "v1": False}
