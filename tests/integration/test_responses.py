"""Responses: validation, their place in reports and packs, reminders, and `status`."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest

from lookback.errors import ConflictError, InputError
from lookback.services.audits import run_requests, scheduler, verification
from lookback.services.reviews import reminders
from tests.support.reviews import DUE, get_fairness_entry, get_fairness_finding, record_fairness_response, run_month
from tests.support.service import (
    MONTHLY_SCHEDULE,
    count_rows,
    execute_sql,
    invoke_command,
    make_decision,
    process_pending_work,
)

OVERDUE_AT = datetime.combine(DUE + timedelta(days=1), time.min, ZoneInfo("Europe/Berlin"))


def test_next_report_prints_the_response_and_still_verifies_after_another(client, tmp_path):
    first_result = run_month(client, "2025-01", "fail")
    finding_id, note = get_fairness_finding().id, "=1+1 <b>business need</b>"
    arguments = ["--state", "accepted", "--owner", "Bo", "--until", DUE, "--note", note, "--json"]
    assert json.loads(invoke_command("respond", finding_id, *arguments))["due"] == DUE.isoformat()
    result = run_month(client, "2025-02", "fail")
    assert (get_fairness_entry(result).trend, get_fairness_finding().status) == ("continuing", "open")
    assert result.select(metric="impact_ratio", status="fail")
    assert run_requests.get_result(1) == first_result
    html = run_requests.get_documents(2)["report.html"].decode()
    for text in (finding_id, f"Accepted until {DUE.day} {DUE:%B %Y}", "=1+1 &lt;b&gt;business need&lt;/b&gt;"):
        assert text in html

    record_fairness_response(state="disputed")
    assert verification.verify_report(client.write_pdf(result)).state == "same"
    event = run_requests.list_events("sample")[0]
    assert (event["action"], event["actor"], event["detail"]["finding"]) == ("respond", "ann", finding_id)
    invoke_command("export", "sample", "2025", "--out", tmp_path / "pack")
    tables = {
        name: list(csv.DictReader((tmp_path / "pack" / f"{name}.csv").read_text("utf-8-sig").splitlines()))
        for name in ("responses", "findings")
    }
    assert [(row["finding"], row["note"], row["in_force"]) for row in tables["responses"]] == [
        (finding_id, f"'{note}", "False"),
        (finding_id, "Checking the cut-off.", "True"),
    ]
    assert [row["run"] for row in tables["findings"] if row["finding"] == finding_id] == ["1", "2"]


def test_invalid_responses_store_nothing_and_stored_ones_cannot_change(client):
    client.store([make_decision(0, id="North|1042", customer="ada@example.com"), make_decision(7, model="credit-4.2")])
    run_month(client, "2025-01", "fail")
    for overrides, message in [
        ({"state": "resolved"}, "state must be one of"),
        ({"owner": " \n"}, "owner must contain"),
        ({"note": "a\0b"}, r"U\+0000"),
        ({"note": "a\ud800"}, r"U\+D800"),
        ({"note": "a" * 2_001}, "at most 2,000"),
        ({"note": "See application (2025-01-10-7)."}, "id of a decision"),
        ({"note": "See North|1042."}, "id of a decision"),
        ({"note": "Version credit-4.2 declined cust-0007."}, "log.subject of a decision"),
        ({"note": "Asked <ada@example.com>."}, "log.subject of a decision"),
        ({"due": date(2025, 1, 1)}, "due must be from today"),
        ({"due": date.max}, "due must be from today"),
    ]:
        with pytest.raises(InputError, match=message):
            record_fairness_response(**overrides)
    with pytest.raises(InputError, match="Did you mean 'sample'"):
        invoke_command("findings", "sampel")
    assert count_rows("responses") == 0

    record_fairness_response(note="Version credit-4.2 is retired on 2025-01-15.")
    with pytest.raises(InputError, match="subject of a decision"):
        invoke_command("sign-off", 1, "--note", "Except cust-0007.")
    invoke_command("sign-off", 1)
    for table in ("responses", "sign_offs"):
        for statement in (f"UPDATE {table} SET actor = 'x'", f"DELETE FROM {table}", f"TRUNCATE {table} CASCADE"):
            with pytest.raises(psycopg.errors.RestrictViolation, match="append-only"):
                execute_sql(statement)
    run_month(client, "2025-02", "pass")
    with pytest.raises(ConflictError, match="resolved"):
        record_fairness_response()


def test_each_overdue_response_is_mailed_once(client, service):
    client.register(MONTHLY_SCHEDULE)
    run_month(client, "2025-01", "fail")
    record_fairness_response(state="disputed")  # replaced before it is overdue
    record_fairness_response(owner="bo@example.com")
    reminders.enqueue_reminders(OVERDUE_AT - timedelta(seconds=1))
    assert count_rows("outbox") == 0
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(reminders.enqueue_reminders, [OVERDUE_AT] * 6))
    process_pending_work()
    assert sorted(message["To"] for message in service.messages) == [
        "bo@example.com", "deputy@example.com", "officer@example.com",
    ]  # fmt: skip
    assert "a response is overdue (Fairness: sex)" in service.messages[0]["Subject"]
    assert "%" not in service.messages[0].get_content()
    assert (count_rows("task_failures"), run_requests.list_events("sample")[0]["action"]) == (0, "remind")

    record_fairness_response(state="accepted")
    for _ in range(2):
        reminders.enqueue_reminders(OVERDUE_AT)
    process_pending_work()
    assert ["an acceptance has expired" in message["Subject"] for message in service.messages[3:]] == [True, True]

    record_fairness_response()
    run_month(client, "2025-02", "pass")
    reminders.enqueue_reminders(OVERDUE_AT)
    assert count_rows("outbox") == 5


def test_status_and_reports_count_overdue_findings(client):
    scheduler.schedule_due_runs()
    assert invoke_command("status", "--only", "runs").splitlines()[0] == "Healthy."
    open_count = len(run_month(client, "2025-01", "fail").open_findings)
    record_fairness_response()
    execute_sql(
        "WITH copy AS (INSERT INTO responses (finding_id, run_id, state, owner, due, overdue_at, note, actor) "
        "SELECT finding_id, run_id, state, owner, '2025-02-28', %s, note, actor FROM responses RETURNING *) "
        "UPDATE findings SET response_id = copy.id FROM copy WHERE findings.id = copy.finding_id",
        datetime(2025, 3, 1, tzinfo=UTC),
    )
    scheduler.schedule_due_runs()
    assert f"Healthy. {open_count} open finding" in invoke_command("status")
    status = json.loads(invoke_command("status", "--json"))
    [system] = status["systems"]
    assert (status["healthy"], system["open_findings"], system["overdue_findings"]) == (True, open_count, 1)
    assert 'lookback_overdue_findings{system="sample"} 1' in invoke_command("status", "--prometheus")
    assert [item["key"] for item in json.loads(invoke_command("findings", "--overdue", "--json"))] == ["fairness:sex"]
    client.run("2025-01")
    assert "due 28 February 2025 (overdue)" in run_requests.get_documents(2)["report.html"].decode()
