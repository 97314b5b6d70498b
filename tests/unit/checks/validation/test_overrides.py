"""Overrides by reason and by author, and what their table withholds."""

import pytest

from tests.support.common import run_checks
from tests.support.lender import CUTOFF, make_applications, make_development_sample, write_lender

LOG, REFERENCE = make_applications(12_000), make_development_sample(1_000)
APPROVED = LOG[(LOG["points"] < CUTOFF) & (LOG["result"] == "approved")]
METRICS = ["side_override_rate", "override_bad_rate"]


def audit_lender(directory, log=LOG):
    return run_checks(["validation"], write_lender(directory, REFERENCE), log)


def list_published_values(result, metric, field):
    measures = result.select(metric=metric, scenario="favourable", withheld=False)
    return {m.segment[field] for m in measures if field in (m.segment or {})}


def test_counts_and_later_outcomes_match_group_by(tmp_path):
    result = audit_lender(tmp_path)
    for key, field in (("override_reason", "override_reason"), ("override_by", "underwriter")):
        for value, rows in APPROVED.groupby(field):
            rate, outcomes = (
                result.find_measure(metric=m, scenario="favourable", segment={key: value}) for m in METRICS
            )
            statuses = rows["status"][rows["decided"] < "2026-01-01"]
            assert (rate.count, rate.n) == (len(rows), (LOG["points"] < CUTOFF).sum())
            assert (outcomes.count, outcomes.n) == ((statuses == "bad").sum(), len(statuses))
    declined = result.find_measure(metric="side_override_rate", scenario="unfavourable", segment=None)
    assert declined.count == ((LOG["points"] >= CUTOFF) & (LOG["result"] == "declined")).sum()
    assert not result.select(metric="override_bad_rate", scenario="unfavourable")


def test_rare_author_is_not_named_and_not_derivable_from_total(tmp_path):
    log = LOG.copy()
    log.loc[APPROVED.index[:4], "underwriter"] = "Dee Rare"
    result = audit_lender(tmp_path, log)
    assert b"Dee Rare" not in result.to_json()
    for metric in METRICS:
        assert list_published_values(result, metric, "override_by") == {"ann", "bob"}


@pytest.mark.parametrize(("difference", "is_published"), [(0, True), (3, False)])
def test_reason_less_author_does_not_isolate_few_accounts(tmp_path, difference, is_published):
    log = LOG.copy()
    policy_rows = APPROVED.index[APPROVED["override_reason"] == "policy"]
    log.loc[policy_rows[difference:], "underwriter"] = "dan"
    result = audit_lender(tmp_path, log)
    for metric in METRICS:
        assert "policy" in list_published_values(result, metric, "override_reason")
        assert ("dan" in list_published_values(result, metric, "override_by")) == is_published


def test_null_reason_has_own_row(tmp_path):
    result = audit_lender(tmp_path, LOG.replace({"override_reason": {"policy": None}}))
    reasons = list_published_values(result, "side_override_rate", "override_reason")
    assert reasons == {"relationship", "collateral", "not recorded"}
