"""The portfolio, and a system's measures over time."""

import re
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from lookback.database import engine, systems
from lookback.services.audits import run_requests, scheduler
from lookback.services.reviews import portfolio
from tests.support.reviews import record_fairness_response, run_month
from tests.support.service import MONTHLY_SCHEDULE, ServiceTestClient, parse_utc


@contextmanager
def capture_statements():
    statements = []

    def append_statement(connection, cursor, statement, *arguments):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", append_statement)
    try:
        yield statements
    finally:
        event.remove(Engine, "before_cursor_execute", append_statement)


def test_portfolio_has_the_latest_report_of_the_scheduled_cadence(client):
    client.register(MONTHLY_SCHEDULE, 'title = "Loans"')
    result = run_month(client, "2025-03", "fail")
    run_month(client, "2025-02", "pass")
    client.run("2025")
    record_fairness_response()
    with capture_statements() as first_statements:
        portfolio.list_portfolio()
    ServiceTestClient(client.directory, "empty").register()
    run_month(ServiceTestClient(client.directory, "other").register(), "2025-01", "pass")
    with capture_statements() as statements:
        empty, other, sample = portfolio.list_portfolio()
    assert len(statements) == len(first_statements)

    assert (empty.latest_report, empty.trend, empty.last_record, empty.next_report) == (None, [], None, None)
    assert (other.open_findings, other.latest_report.period) == (0, "2025-01")
    assert (sample.title, sample.latest_report.run, sample.latest_report.status) == ("Loans", 1, "fail")
    assert sample.open_findings == sample.unanswered_findings + 1 >= len(result.open_findings)
    assert sample.last_record < other.last_record < sample.next_report.due_at
    assert [(point.period, point.min_impact_ratio) for point in sample.trend] == [("2025-02", 1), ("2025-03", 30 / 80)]
    html = run_requests.get_documents(1)["report.html"].decode()
    for area in sample.latest_report.areas:
        assert re.search(rf'</b>{area.title}\s*<span class="status {area.status}"', html)
    assert [entry.name for entry in portfolio.list_portfolio(["other", "absent"])] == ["other"]
    assert portfolio.list_portfolio([]) == []

    [history] = [
        history
        for history in portfolio.list_measure_histories("sample")
        if history.latest.metric == "impact_ratio" and history.latest.status == "fail"
    ]
    assert (history.points[-1].value, history.points[-1].limit) == (30 / 80, 0.8)
    assert {point.period for item in portfolio.list_measure_histories("sample", "year") for point in item.points} == {
        "2025"
    }


@pytest.mark.parametrize(
    ("now", "expected_period", "expected_time"),
    [
        ("2024-12-25T00:00", "2025-01", "2025-02-01T00:00"),
        ("2025-06-30T22:30", "2025-06", "2025-06-30T23:00"),  # within the grace period, in summer time
        ("2025-06-30T23:00", "2025-07", "2025-07-31T23:00"),
    ],
)
def test_next_report_is_the_first_that_is_not_due(client, now, expected_period, expected_time):
    client.schedule()
    with engine.begin_transaction() as db:
        period, due_at = scheduler.find_next_scheduled_period(systems.get_system(db, "sample"), parse_utc(now))
    assert (period.label, due_at) == (expected_period, parse_utc(expected_time))
