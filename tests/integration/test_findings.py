"""A finding keeps its id across reports, and only evidence changes its status."""

import pytest

from lookback.rendering.report_email import render_report_email
from lookback.services.audits import run_requests
from lookback.services.reviews import findings, indexing, portfolio
from tests.support.reviews import (
    get_fairness_entry,
    get_fairness_finding,
    make_group_decisions,
    record_fairness_response,
    run_month,
)
from tests.support.service import MONTHLY_SCHEDULE, count_rows, execute_sql, invoke_command


def get_state(where=None):
    finding = get_fairness_finding(where)
    return finding.status, finding.first_period, finding.last_period


def test_finding_continues_resolves_and_returns_without_its_response(client):
    finding_id = get_fairness_entry(run_month(client, "2025-01", "fail")).review.id
    run_month(client, "2025-02", "fail")
    assert get_state() == ("open", "2025-01", "2025-02")
    response = record_fairness_response(state="accepted")
    run_month(client, "2025-03", "pass", group_size=2)
    assert (get_state()[0], get_fairness_finding().response) == ("unconfirmed", response)
    run_month(client, "2025-04", "pass")
    assert (get_state()[0], get_fairness_finding().closed_by_run) == ("resolved", 4)
    assert finding_id not in [finding.id for finding in findings.list_findings()]

    review = get_fairness_entry(run_month(client, "2025-05", "fail")).review
    assert (review.id, review.response) == (finding_id, None)
    assert (get_state(), get_fairness_finding().response) == (("open", "2025-05", "2025-05"), None)
    detail = findings.get_finding(finding_id)
    assert [entry.status for entry in detail.history] == ["open", "open", "unconfirmed", "resolved", "open"]
    assert detail.responses == [response]
    assert [m.value for m in detail.evidence if m.metric == "impact_ratio"] == [pytest.approx(30 / 80)]


def test_backfilled_failure_is_resolved_only_by_a_later_period(client):
    run_month(client, "2025-03", "pass")
    run_month(client, "2025-01", "fail")
    assert (get_state()[0], get_fairness_finding().closed_by_run) == ("resolved", 1)
    run_month(client, "2025-06", "fail")
    run_month(client, "2025-05", "pass")
    assert get_state() == ("open", "2025-06", "2025-06")


def test_revisions_withdraw_a_failure_and_a_resolution(client):
    run_month(client, "2025-01", "fail")
    response = record_fairness_response()
    client.run("2025-01")
    assert (get_fairness_finding().run, get_fairness_finding().response) == (2, response)
    run_month(client, "2025-02", "pass")
    client.store(make_group_decisions("2025-02-11", "fail", group_size=100))
    client.run("2025-02")
    assert get_fairness_finding().is_open

    for day in ("2025-01-10", "2025-02-11"):
        client.store(make_group_decisions(day, "pass", rev=2))
        client.run(day[:7])
    assert get_state()[0] == "withdrawn"
    detail = findings.get_finding(get_fairness_finding().id)
    assert (detail.evidence, {entry.sentence for entry in detail.history}) == ([], {None})
    reports = portfolio.list_reports("sample")
    assert [(report.run, report.superseded_by) for report in reports] == [
        (6, None), (4, 6), (3, 4), (5, None), (2, 5), (1, 2),
    ]  # fmt: skip
    assert "200 more decisions arrived." in reports[1].changes


def test_report_quotes_a_closed_findings_response_only_if_it_stays_closed(client):
    run_month(client, "2025-03", "fail")
    record_fairness_response(state="accepted")
    run_month(client, "2025-04", "pass")
    assert get_fairness_entry(client.run("2025-03")).review.response.state == "accepted"
    assert get_fairness_entry(client.run("2025-Q1")).review.response is None
    assert (get_state()[0], get_fairness_finding().response) == ("open", None)


def test_intersection_merges_into_the_finding_on_its_attribute(client):
    client.register("race = {}\n")
    for month, majority_verdict in [("2025-01", "pass"), ("2025-02", "fail")]:
        # Women of race "a" are a tenth of their sex and of their race.
        decisions = make_group_decisions(f"{month}-12", "fail", group_size=900, race="a")
        client.store([item for index, item in enumerate(decisions) if item["sex"] == "m" or index < 200])
        client.store(make_group_decisions(f"{month}-11", majority_verdict, group_size=900, race="b"))
        client.run(month)
    status_by_key = {finding.key: finding.status for finding in findings.list_findings(include_closed=True)}
    assert (status_by_key["fairness:sex"], status_by_key["fairness:sex+race"]) == ("open", "merged")


def test_revision_that_does_not_assess_the_check_withdraws_nothing(client):
    run_month(client, "2025-01", "fail")
    client.register(edit=lambda text: text.replace("[protected]\nsex = {}", ""))
    assert not client.run("2025-01").open_findings
    assert (get_state()[0], get_fairness_finding().run) == ("open", 1)


def test_cadences_share_a_finding_that_a_shorter_period_cannot_resolve(client):
    run_month(client, "2025-03", "fail")
    client.run("2025-Q1")
    result = run_month(client, "2025-04", "pass")
    assert get_state() == ("open", "2025-Q1", "2025-Q1")
    html, (_, email_body) = run_requests.get_documents(3)["report.html"].decode(), render_report_email(result)
    assert "its failure in 2025-Q1 needs a pass in a later period" in html
    assert ('class="status resolved"' in html, "Resolved" in email_body) == (False, False)
    assert "Failed earlier, and not shown to be fixed" in email_body
    assert get_fairness_entry(client.run("2025-Q2")).displayed_trend == "resolved"
    assert get_state()[0] == "resolved"


def test_scheduled_cadence_closes_a_failure_of_an_unscheduled_one(client):
    client.register(MONTHLY_SCHEDULE)
    client.store(make_group_decisions("2025-03-10", "fail"))
    client.run("2025-Q1")
    run_month(client, "2025-04", "pass")
    assert get_state()[0] == "resolved"


def test_revision_that_passes_resolves_the_failure_of_the_period_before(client):
    run_month(client, "2025-01", "fail")
    run_month(client, "2025-02", "fail")
    run_month(client, "2025-03", "fail")
    assert get_fairness_entry(run_month(client, "2025-02", "pass", rev=2)).displayed_trend == "resolved"


def test_filtered_run_has_findings_of_its_own(client):
    client.store(make_group_decisions("2025-01-10", "fail", branch="north"))
    client.run("2025-01")
    client.run("2025-01", where={"branch": "north"})
    client.store(make_group_decisions("2025-02-10", "pass", branch="north"))
    client.run("2025-02", where={"branch": "north"})
    assert (get_state()[0], get_state({"branch": "north"})[0]) == ("open", "resolved")
    assert [point.run for point in portfolio.list_portfolio()[0].trend] == [1]


@pytest.mark.parametrize(("state", "is_kept"), [("accepted", False), ("remediating", True)])
def test_acceptance_does_not_cover_another_group(client, state, is_kept):
    run_month(client, "2025-01", "fail")
    record_fairness_response(state=state)
    entry = get_fairness_entry(run_month(client, "2025-02", "fail", disadvantaged="m"))
    assert entry.is_open
    assert [not entry.review.response.has_lapsed, bool(get_fairness_finding().response)] == [is_kept, is_kept]


def test_findings_outlive_erasure_and_can_be_rebuilt(client):
    for month, verdict in [("2025-02", "fail"), ("2025-03", "pass"), ("2025-01", "fail"), ("2025-04", "fail")]:
        run_month(client, month, verdict)
    expected = findings.list_findings(include_closed=True), portfolio.list_portfolio()
    invoke_command("erase", "sample", "--subject", "2025-04-10-1")
    execute_sql("DELETE FROM finding_observations; DELETE FROM findings; DELETE FROM run_summaries")
    for _ in range(2):
        indexing.index_existing_runs()
        assert (findings.list_findings(include_closed=True), portfolio.list_portfolio()) == expected


def test_failure_to_index_publishes_nothing(client, monkeypatch):
    monkeypatch.setattr(indexing.lifecycle, "derive_state", lambda *arguments: 1 / 0)
    with pytest.raises(Exception, match="has no report"):
        run_month(client, "2025-01", "fail")
    assert [count_rows(table) for table in ("findings", "run_summaries")] == [0, 0]
