"""The explanation check: importance, disparity drivers and reasons."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import ttest_ind

from tests.support.common import copy_example, run_checks
from tests.support.loans import SYSTEM, fit_model, make_applicants, write_loan_system

REASON_KEYS = 'id = "id"\nreasons = ["reason"]\nreason_codes = { R1 = "debt", R2 = "age" }'


def get_debt_coefficient():
    """Return the logistic model's change in log-odds per unit of debt."""
    model, _ = fit_model("logistic")
    return model[-1].coef_[0, 1] / model[0].transformers_[0][1].scale_[1]


def add_reason_keys(text):
    return text.replace('id = "id"', REASON_KEYS) + "[policy]\nreason_agreement = 0.8\n"


def test_importance_change_matches_shift_from_reference(tmp_path):
    system, log = write_loan_system(tmp_path)
    debt, reference_debt = log["debt"] + 40, make_applicants(60, 1)["debt"]
    result = run_checks(["explanation"], system, log.assign(debt=debt))
    current, baseline = ((values - reference_debt.mean()).abs().mean() for values in (debt, reference_debt))
    expected = abs(get_debt_coefficient()) * (current - baseline)
    assert result.find_measure(metric="importance_change", feature="debt").value == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("reference_size", "is_published"), [(9, False), (10, True)])
def test_importance_change_requires_ten_reference_rows(tmp_path, reference_size, is_published):
    system, log = write_loan_system(tmp_path)
    make_applicants(reference_size, 1).to_csv(tmp_path / "reference.csv", index=False)
    assert bool(run_checks(["explanation"], system, log).select(metric="importance_change")) == is_published


def test_disparity_drivers_sum_to_score_gap_and_share_fairness_reference(tmp_path):
    system, log = copy_example("insurance", tmp_path)
    result, frame = run_checks(["fairness", "explanation"], system, log), pd.read_csv(log)
    drivers = result.select(metric="disparity_driver", group={"age": ">=40"})
    mean_log_odds = logit(frame["p_high"]).groupby(frame["age"] >= 40).mean()
    assert drivers[0].feature == "age"
    assert drivers[0].high < 0
    assert sum(m.value for m in drivers) == pytest.approx(mean_log_odds[False] - mean_log_odds[True], abs=1e-3)
    for driver in result.select(metric="disparity_driver"):
        impact_ratio = result.find_measure(check="fairness", metric="impact_ratio", group=driver.group)
        assert driver.reference == impact_ratio.reference


def test_disparity_driver_interval_matches_welch_interval(tmp_path):
    system, log = write_loan_system(tmp_path, size=1000)
    result = run_checks(["explanation"], system, log)
    driver = result.find_measure(metric="disparity_driver", feature="debt", group={"age": "<35"})
    debt_terms, young_mask = log["debt"] * get_debt_coefficient(), log["age"] < 35
    expected = ttest_ind(debt_terms[young_mask], debt_terms[~young_mask], equal_var=False).confidence_interval()
    assert (driver.low, driver.high) == pytest.approx(tuple(expected), abs=1e-3)


def test_disparity_drivers_of_amounts_use_group_with_highest_mean_as_reference(tmp_path):
    decision_tables = SYSTEM[SYSTEM.index("[decision]") : SYSTEM.index("[features]")]
    amount_table = '[amount]\nfield = "p"\nfavourable = "higher"\n'
    system, log = write_loan_system(tmp_path, size=400, edit=lambda text: text.replace(decision_tables, amount_table))
    drivers = run_checks(["explanation"], system, log).select(metric="disparity_driver")
    references = {m.reference["region"] for m in drivers if "region" in m.group}
    assert references == {log.groupby("region")["p"].mean().idxmax()}


def test_disparity_drivers_of_small_groups_are_omitted(tmp_path):
    # Groups that the system file names are not pooled as rare.
    region_table = 'region = { not_reference = ["south", "west"] }'
    system, log = write_loan_system(tmp_path, size=300, edit=lambda text: text.replace("region = {}", region_table))
    log = log[log["region"].isin(["east", "north"]) | (log.groupby("region").cumcount() < 6)]
    result = run_checks(["explanation"], system, log)
    assert result.counts.suppressed == 0
    drivers = [m for m in result.select(metric="disparity_driver") if "region" in m.group]
    assert {group["region"] for m in drivers for group in (m.group, m.reference)} == {"east", "north"}


def test_first_reason_is_the_dominant_feature(tmp_path):
    system, log = write_loan_system(tmp_path, size=400)
    result = run_checks(["explanation"], system, log.assign(debt=log["debt"] + 200))
    assert {m.feature: m.value for m in result.select(metric="first_reason_share")} == {"debt": 1}


def test_reason_agreement_fails_for_group_with_wrong_reasons(tmp_path):
    system, log = write_loan_system(tmp_path, size=600, edit=add_reason_keys)
    # With these values, debt contributes to every refusal and age to none.
    reasons = np.where(log["region"] == "south", "r2", "R1")
    log = log.assign(age=70, debt=log["debt"] + 70, result="no", reason=reasons)
    log.loc[:29, "reason"] = "R99"
    measures = run_checks(["explanation"], system, log).select(metric="reason_agreement")
    by_region = {m.group["region"]: m for m in measures if "region" in (m.group or ())}
    assert {name: m.value for name, m in by_region.items()} == {"east": 1, "north": 1, "south": 0, "west": 1}
    assert by_region["south"].status == "fail"
    assert by_region["south"].usable == pytest.approx(0.95)
    unmapped_result = run_checks(["explanation"], system, log.assign(reason="R99"))
    assert unmapped_result.find_measure(metric="reason_agreement").status == "not_assessed"


@pytest.mark.parametrize("reason", ["R1", "R99"])
def test_reason_measures_are_identical_for_zero_and_three_adverse_decisions(tmp_path, reason):
    system, log = write_loan_system(tmp_path, edit=add_reason_keys)
    logs = [log.assign(reason=reason, result=np.where(log.index < count, "no", "yes")) for count in (0, 3)]
    without_adverse, with_adverse = (
        run_checks(["explanation"], system, log).select(metric=["first_reason_share", "reason_agreement"])
        for log in logs
    )
    assert with_adverse == without_adverse
    assert {(m.metric, m.withheld, m.n) for m in with_adverse} == {("reason_agreement", True, None)}
