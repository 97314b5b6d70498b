"""A scorecard's SHAP values, its reasons by points below the maximum, and its recourse."""

import numpy as np
import pandas as pd
import pytest

import lookback
from tests.support.common import run_checks, write_system_file
from tests.support.service import invoke_command

# Few people reach the best tenure. So a short one is 40 points below the maximum, but hardly below the average.
SCORECARD = """\
characteristic,bin,points
base,,500
tenure,<30,0
tenure,30+,40
debt_ratio,<0.4,25
debt_ratio,0.4+,0
income,<50000,0
income,50000+,10
"""
SYSTEM = """
name = "cards"
log = { id = "id", reasons = ["reason"] }
decision = { field = "result", favourable = ["yes"], unfavourable = ["no"] }
score = { field = "score", favourable = ">= 525" }
[features]
tenure = { type = "integer" }
income = { type = "integer" }
debt_ratio = { type = "number", recourse = "down" }
[models.v1]
file = "card.csv"
[notice]
creditor = { name = "First Bank", address = "1 Main Street" }
federal_agency = { name = "Agency", address = "2 Main Street" }
action = "We cannot approve your application."
reporting_agencies = []
other_source = false
reasons = { tenure = "First", debt_ratio = "Second", income = "Third" }
"""


@pytest.fixture
def log(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"tenure": rng.integers(0, 32, 1000), "income": rng.integers(20, 80, 1000) * 1000})
    log["debt_ratio"] = rng.integers(5, 60, 1000) / 100
    log.loc[0] = 3, 40_000, 0.5
    log["debt"] = (log["debt_ratio"] * log["income"]).round()
    log["score"] = 500 + 40 * (log["tenure"] >= 30) + 25 * (log["debt_ratio"] < 0.4) + 10 * (log["income"] >= 50_000)
    log["result"], log["reason"] = np.where(log["score"] >= 525, ["yes"], ["no"]), "tenure"
    log.rename_axis("id").to_csv(tmp_path / "log.csv")
    (tmp_path / "card.csv").write_text(SCORECARD)
    return log


def load_explainer(directory, text=SYSTEM):
    return lookback.Explainer(write_system_file(directory, text), log=directory / "log.csv")


def list_reasons(explanation):
    return [(reason.feature, reason.points, reason.best_points) for reason in explanation.reasons]


def test_explanation_has_exact_shap_values_and_reasons_by_points_below_the_maximum(tmp_path, log):
    explanation = load_explainer(tmp_path).explain_id(0)
    assert list_reasons(explanation) == [("tenure", 0, 40), ("debt_ratio", 0, 25), ("income", 0, 10)]
    assert (explanation.exact, explanation.base) == (True, pytest.approx(log["score"].mean()))
    assert [(item.feature, item.shap) for item in explanation.contributions] == [
        ("debt_ratio", pytest.approx(-25 * (log["debt_ratio"] < 0.4).mean())),
        ("income", pytest.approx(-10 * (log["income"] >= 50_000).mean())),
        ("tenure", pytest.approx(-40 * (log["tenure"] >= 30).mean())),
    ]
    ((change,),) = [plan.changes for plan in explanation.plans]
    assert (change.feature, change.after) == ("debt_ratio", 0.399)


def test_reasons_are_points_above_the_minimum_if_lower_scores_are_favourable(tmp_path, log):
    explainer = load_explainer(tmp_path, SYSTEM.replace('">= 525"', '"< 525", check_direction = false'))
    explanation = explainer.explain({"tenure": 3, "income": 60_000, "debt_ratio": 0.1})
    assert list_reasons(explanation) == [("debt_ratio", 25, 0), ("income", 10, 0)]


def test_a_derived_characteristic_is_a_reason_under_its_own_name(tmp_path, log):
    derived = (
        'debt = { type = "integer", recourse = "down" }\ndebt_ratio = { type = "number", derived = "debt / income" }'
    )
    explainer = load_explainer(tmp_path, SYSTEM.replace('debt_ratio = { type = "number", recourse = "down" }', derived))
    explanation = explainer.explain_id(0)
    assert {item.feature for item in explanation.contributions} == {"tenure", "debt", "income"}
    assert list_reasons(explanation) == [("tenure", 0, 40), ("debt_ratio", 0, 25), ("income", 0, 10)]
    assert explanation.reasons[1].value == 0.5
    assert explainer.build_notice(0).content.reasons == ["First", "Second", "Third"]


def test_notice_gives_the_reasons_in_the_same_order(tmp_path, log):
    assert load_explainer(tmp_path).build_notice(0).content.reasons == ["First", "Second", "Third"]


def test_check_of_reasons_uses_points_below_the_maximum(tmp_path, log):
    result = run_checks(["explanation"], write_system_file(tmp_path, SYSTEM), tmp_path / "log.csv")
    first_reason = result.find_measure(metric="first_reason_share")
    assert (first_reason.feature, first_reason.value) == ("tenure", 1)
    assert result.find_measure(metric="reason_agreement").value == 1


def test_explain_prints_the_points(tmp_path, log):
    stdout = invoke_command("explain", write_system_file(tmp_path, SYSTEM), 0, "--log", tmp_path / "log.csv")
    assert "1. tenure: 3 (40 points below the maximum)" in stdout
