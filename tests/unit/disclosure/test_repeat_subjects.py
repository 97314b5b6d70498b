"""The minimum cell size counts subjects, not decisions, in every check."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import lookback
from tests.support.audit_scenarios import DATA_QUALITY_METRICS, make_two_month_log, write_scenario_system

pytestmark = pytest.mark.usefixtures("single_split")

SAMPLES = "[samples]\nproxies = 300\nstress = 120\nrecourse = 100\n"


@pytest.fixture
def run_audit(tmp_path):
    def run(log, output="all", edit=lambda text: text):
        system = write_scenario_system(
            tmp_path, output, edit=lambda text: edit(text.replace("[log]\n", '[log]\nsubject = "who"\n')) + SAMPLES
        )
        result = lookback.audit(system, log.assign(id=range(len(log))), period="2026-11")
        assert not result.manifest.crashed
        return result

    return run


def make_customers(size):
    log = make_two_month_log(size)[:size]
    return log.assign(who=log.index)


def repeat_rows(log, repeat_count):
    return log.loc[log.index.repeat(repeat_count)]


def get_published_metrics(measures):
    return {m.metric for m in measures if m.value is not None} - DATA_QUALITY_METRICS


@pytest.mark.parametrize("output", ["all", "amount"])
def test_log_of_six_subjects_publishes_no_value(run_audit, output):
    result = run_audit(repeat_rows(make_customers(6), 40), output)
    assert not get_published_metrics(result.measures)
    assert not result.cases


def test_two_refused_subjects_get_no_reasons_or_case_study(run_audit):
    log = make_customers(300)
    result = run_audit(pd.concat([log.query("result == 'yes'"), repeat_rows(log.query("result == 'no'")[:2], 30)]))
    assert not result.select(metric="first_reason_share") + result.select(metric="change_share")
    assert not result.cases


def test_case_study_does_not_equal_a_repeat_customer(run_audit):
    log = make_customers(300)
    cases = run_audit(repeat_rows(log, 12)).cases
    assert cases
    for case in cases:
        profile = {part.feature: part.value for part in case.data.contributions}
        match_mask = np.isclose(log[["income", "debt"]], [profile["income"], profile["debt"]], rtol=1e-3)
        assert not match_mask.all(axis=1).any()


def test_outcomes_and_prices_of_two_subjects_in_a_large_group_are_suppressed(run_audit):
    log = make_customers(400)
    men, women = log.query("sex == 'male'"), log.query("sex == 'female'")
    two_women = women.query("result == 'yes'").drop_duplicates("repaid")
    result = run_audit(
        pd.concat([men, repeat_rows(two_women, 30), women.drop(two_women.index).assign(repaid=np.nan, price=np.nan)])
    )
    women_measures = result.select(check="fairness", group={"sex": "female"})
    assert "favourable_rate" in get_published_metrics(women_measures)
    assert not get_published_metrics(women_measures) & {
        "precision",
        "true_positive_rate",
        "false_positive_rate",
        "group_calibration_error",
    }
    assert not get_published_metrics(m for m in women_measures if m.feature == "price")


def test_adjusted_comparison_of_two_subjects_is_suppressed(run_audit):
    log = make_customers(400)
    men, women = log.query("sex == 'male'"), log.query("sex == 'female'")
    two_women = repeat_rows(women.drop_duplicates("result"), 30).assign(region="North")
    log = pd.concat([men.assign(region="North"), two_women, women.drop(two_women.index).assign(region="South")])

    def edit(text):
        return text.replace("sex = {}", 'sex = { reference = "male" }').replace('"region", "income"', '"region"')

    women_measures = get_published_metrics(run_audit(log, edit=edit).select(group={"sex": "female"}))
    assert {"odds_ratio", "mean_difference"} <= women_measures
    assert not {"adjusted_odds_ratio", "adjusted_mean_difference"} & women_measures


def test_declared_reference_of_two_subjects_is_reported_as_undersized(run_audit):
    log = make_customers(200)
    log = pd.concat([log[2:], repeat_rows(log[:2].assign(sex="other"), 30)])
    result = run_audit(log, edit=lambda text: text.replace("sex = {}", 'sex = { reference = "other" }'))
    assert "declared reference" in result.find_measure(metric="impact_ratio", feature="sex").reason


def test_repeated_rows_do_not_narrow_intervals(run_audit):
    log = make_customers(600)
    log = log.assign(result=log["result"].mask(log["p"] < 0.2, "never"))

    def edit(text):
        return text.replace('favourable = ["yes"]', 'favourable = ["yes"]\nunfavourable = ["no", "never"]')

    results = [run_audit(repeat_rows(log, repeat_count), edit=edit) for repeat_count in (1, 8)]
    for metric in ("decision_share", "model_impact_ratio", "group_calibration_error"):
        single, repeated = (result.find_measure(metric=metric) for result in results)
        assert (repeated.low, repeated.high) == approx((single.low, single.high), abs=0.005), metric
