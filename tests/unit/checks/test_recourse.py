"""The recourse check: rates, costs, changed features and case studies."""

import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import quantile_test

from tests.support.common import copy_example, run_checks
from tests.support.loans import fit_model, make_applicants, predict_probability, write_loan_system


def test_recourse_rate_by_group_matches_best_case_inputs_on_insurance(tmp_path):
    system, log = copy_example("insurance", tmp_path)
    result, adverse = run_checks(["recourse"], system, log), pd.read_csv(log).query("tier == 'high'")
    # The model is linear, so the most favourable allowed inputs are non-smoker and the minimum BMI.
    best_case = adverse.assign(smoker="no", bmi=np.minimum(adverse["bmi"], 16))
    session = onnxruntime.InferenceSession(tmp_path / "lr.onnx")
    dtypes = {"tensor(float)": np.float32, "tensor(string)": object, "tensor(int64)": np.int64}
    inputs = {spec.name: best_case[[spec.name]].to_numpy(dtypes[spec.type]) for spec in session.get_inputs()}
    _, probabilities = session.run(None, inputs)
    is_solvable = pd.Series([list(row.values())[-1] <= 0.5 for row in probabilities], adverse.index)
    for name, group_mask in ((">=40", adverse["age"] >= 40), ("<40", adverse["age"] < 40)):
        rate = result.find_measure(metric="recourse_rate", group={"age": name})
        assert (rate.count, rate.n) == (is_solvable[group_mask].sum(), group_mask.sum())
    assert [case.name for case in result.cases] == ["typical", "borderline", "no way out"]


def test_median_cost_matches_closed_form_for_linear_model(tmp_path):
    def make_only_income_actionable(text):
        text = re.sub(r', recourse = ("down"|"any"|\[.*?\])', "", text)
        return text.replace("range = [10, 70]", "range = [0, 1000]")

    system, log = write_loan_system(tmp_path, size=400, edit=make_only_income_actionable)
    model, adverse = fit_model("logistic")[0], log[log["result"] == "no"]
    coefficient = model[-1].coef_[0, 0] / model[0].transformers_[0][1].scale_[0]
    expected_costs = -logit(adverse["p"]) / coefficient / make_applicants(60, 1)["income"].std()
    result = run_checks(["recourse"], system, log)
    cost = result.find_measure(metric="recourse_cost", group=None)
    assert cost.value == pytest.approx(expected_costs.median(), rel=0.04)
    assert (cost.low, cost.high) == pytest.approx(tuple(quantile_test(expected_costs).confidence_interval()), rel=0.06)
    for region, region_costs in expected_costs.groupby(adverse["region"]):
        cost = result.find_measure(metric="recourse_cost", group={"region": region})
        assert cost.n == len(region_costs)
        assert cost.value == pytest.approx(region_costs.quantile(0.5, "lower"), rel=0.04)


def test_change_share_identifies_the_only_useful_feature(tmp_path):
    system, log = write_loan_system(tmp_path, size=200)
    # Every actionable feature except income already has its most favourable allowed value.
    log = log.assign(income=10.0, debt=2.0, term=6, home="own", age=20, result="no")
    shares = {m.feature: m.value for m in run_checks(["recourse"], system, log).select(metric="change_share")}
    assert shares == {"income": 1, "debt": 0, "term": 0, "home": 0}


def test_group_with_few_adverse_decisions_is_suppressed_with_a_complement(tmp_path):
    system, log = write_loan_system(tmp_path, size=300)
    log = log.drop(log.query("region == 'west' and result == 'no'").index[4:])
    result = run_checks(["recourse"], system, log)
    suppressed_regions = {}
    for metric in ("recourse_rate", "recourse_cost"):
        measures = [m for m in result.select(metric=metric) if "region" in (m.group or ())]
        suppressed_regions[metric] = {m.group["region"] for m in measures if m.withheld}
        assert all(m.value is m.n is m.count is None for m in measures if m.withheld)
        assert result.find_measure(metric=metric, group=None).n - sum(m.n for m in measures if not m.withheld) >= 10
    assert "west" in suppressed_regions["recourse_rate"]
    assert suppressed_regions["recourse_rate"] <= suppressed_regions["recourse_cost"]


def test_output_is_independent_of_decisions_on_isolated_small_group(tmp_path):
    system, log = write_loan_system(tmp_path, size=400, edit=lambda text: text.replace("[models", "sex = {}\n[models"))
    log["sex"] = ["f", "m"] * 200
    log.loc[log.index[log["result"] == "no"][:3], "sex"] = "x"
    refused = run_checks(["recourse"], system, log)
    approved = run_checks(["recourse"], system, log.assign(result=log["result"].mask(log["sex"] == "x", "yes")))
    assert (refused.measures, refused.cases) == (approved.measures, approved.cases)
    assert refused.find_measure(metric="recourse_rate", group=None).n == (log["result"] == "no").sum() - 3


def test_case_studies_match_no_record_and_have_the_model_score(tmp_path):
    system, log = write_loan_system(tmp_path, "forest", 300)
    result = run_checks(["explanation", "recourse"], system, log)
    assert len(result.cases) >= 2
    for case in result.cases:
        profile = pd.DataFrame([{item.feature: item.value for item in case.data.contributions}])
        assert predict_probability("forest", profile)[0] == pytest.approx(case.data.score, abs=1e-5)
        assert not (log[["income", "debt"]] == profile.loc[0, ["income", "debt"]]).all(axis=1).any()
    assert b"d000" not in result.to_json()


def test_case_study_omits_rare_category(tmp_path):
    # Region is not protected here, since its nine subjects would otherwise be excluded before the check runs.
    system, log = write_loan_system(tmp_path, size=300, edit=lambda text: text.replace("region = {}\n", ""))
    log = pd.concat([log.query("result == 'yes'"), log.query("result == 'no'").nsmallest(10, "p")])
    log["region"] = ["east"] * (len(log) - 9) + ["south"] * 9
    cases = run_checks(["recourse"], system, log).cases
    assert {item.value for case in cases for item in case.data.contributions if item.feature == "region"} == {"east"}


@pytest.mark.parametrize(("identical_count", "is_published"), [(8, False), (10, True)])
def test_composite_equal_to_fewer_than_ten_subjects_is_omitted(tmp_path, identical_count, is_published):
    system, log = write_loan_system(tmp_path, size=10)
    log = log.assign(income=20.0, debt=50.0, term=30, age=30, home="rent", region="east", result="no")
    log.loc[identical_count:, "income"] = [15, 25][: 10 - identical_count]
    assert bool(run_checks(["recourse"], system, log).cases) == is_published
