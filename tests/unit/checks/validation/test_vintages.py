"""Bad rates by months on book, against scipy's Kaplan-Meier estimate."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.support.common import run_checks
from tests.support.lender import compute_bad_probabilities, make_applications, make_development_sample, write_lender

LOG, REFERENCE = make_applications(12_000), make_development_sample(1_000)


def audit_lender(directory, log=LOG, edit=str, **options):
    return run_checks(["validation"], write_lender(directory, REFERENCE, edit), log, **options)


def list_curves(result):
    return {m.scenario: m.detail.rates for m in result.select(metric="vintage_bad_rate")}


@pytest.fixture(scope="module")
def healthy_result(tmp_path_factory):
    return audit_lender(tmp_path_factory.mktemp("lender"))


def test_curves_match_kaplan_meier_for_completed_months(healthy_result):
    curves = list_curves(healthy_result)
    assert [len(rates) for rates in curves.values()] == [12, 12, 12, 12, 9, 6, 3]
    booked = LOG[LOG["result"] == "approved"]
    for title, accounts in booked.groupby(booked["decided"].dt.to_period("Q").dt.strftime("Q%q %Y")):
        is_bad = accounts["status"] == "bad"
        anniversaries = np.column_stack([accounts["decided"] + pd.DateOffset(months=m) for m in range(1, 25)])
        bad_months = 1 + (anniversaries < accounts["status_date"].to_numpy()[:, None]).sum(axis=1)
        observed_months = (anniversaries < np.datetime64("2027-01-01")).sum(axis=1)
        sample = stats.CensoredData(bad_months[is_bad], right=observed_months[~is_bad])
        rates = curves.get(title, [])
        assert rates == approx(stats.ecdf(sample).cdf.evaluate(np.arange(1, len(rates) + 1)).tolist(), abs=1e-8)


def test_young_cohort_is_compared_at_same_age(tmp_path, healthy_result):
    assert not any(m.significant for m in healthy_result.select(metric="vintage_rate_change"))
    log = make_applications(
        12_000, get_risk=lambda log: compute_bad_probabilities(log["points"]) * (1 + (log["decided"] >= "2026-04-01"))
    )
    result = audit_lender(tmp_path, log)
    change = result.find_measure(metric="vintage_rate_change", scenario="Q2 2026")
    earlier = result.select(metric="vintage_bad_rate")[:5]
    assert change.significant
    assert change.detail.then == approx(
        np.average([m.detail.rates[5] for m in earlier], weights=[m.n for m in earlier])
    )


def test_outcome_sent_every_month_counts_from_its_first_time(tmp_path, healthy_result):
    outcomes = LOG.dropna(subset="status")[["application", "status", "status_date"]]
    repeats = outcomes.assign(status_date=outcomes["status_date"] + pd.Timedelta(days=60))
    log = LOG.drop(columns=["status", "status_date"])
    result = audit_lender(tmp_path, log, outcomes=pd.concat([repeats, outcomes]))
    assert list_curves(result) == list_curves(healthy_result)


def test_approvals_that_never_get_an_outcome_are_reported(tmp_path):
    log = LOG.assign(status=LOG["status"].mask(LOG.index % 5 == 0))
    mature = log[(log["result"] == "approved") & (log["decided"] < "2026-01-01")]
    curve = audit_lender(tmp_path, log).find_measure(metric="vintage_bad_rate")
    assert curve.usable == approx(mature["status"].notna().mean())


def test_curves_end_with_the_log(tmp_path):
    curves = list_curves(audit_lender(tmp_path, period="2026", as_of=date(2027, 10, 1)))
    assert len(curves["Q3 2026"]) == 3


def test_monthly_audit_reads_earlier_and_immature_months(tmp_path):
    result = audit_lender(tmp_path, period="2026-12")
    cohorts = [m.scenario for m in result.select(metric="gini", segment=None)]
    assert cohorts == [None, "reference", "September 2025", "October 2025", "November 2025", "December 2025"]
    assert [len(rates) for rates in list_curves(result).values()] == [12] * 4 + list(range(11, 0, -1))


def test_cohorts_are_not_compared_if_delay_is_too_short(tmp_path, healthy_result):
    log = LOG.assign(status=LOG["status"].mask((LOG["result"] == "approved") & LOG["status"].isna(), "good"))
    result = audit_lender(tmp_path, log, lambda text: text.replace('delay = "365d"', ""))
    assert [m.scenario for m in result.select(metric="bad_rate", segment=None)] == [None, "reference"]
    assert "outcome.delay of at least" in result.find_measure(status="not_assessed").reason
    assert list_curves(result) == list_curves(healthy_result)


def test_bad_outcomes_without_times_give_no_curves(tmp_path):
    result = audit_lender(tmp_path, LOG.assign(status_date=LOG["status_date"].mask(LOG.index % 2 == 0)))
    assert [m.status for m in result.select(metric="vintage_bad_rate")] == ["not_assessed"]


def test_log_without_decision_times_has_no_curves(tmp_path):
    result = audit_lender(tmp_path, edit=lambda text: text.replace('time = "decided"', ""), as_of=date(2027, 1, 1))
    assert not result.select(metric="vintage_bad_rate")
