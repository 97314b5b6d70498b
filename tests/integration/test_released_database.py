"""What release 0.1.0 left in Postgres and Redis opens whole after an upgrade, and its unfinished work completes.

fixtures/generate_released_database.py lists the contents. If a test here fails, fix the code: regenerating the dumps
with a later version would hide the incompatibility.
"""

import hashlib
import json

import pytest
from pypdf import PdfReader

from lookback.errors import LookbackError
from lookback.services.audits import run_requests
from lookback.services.ingestion import ingest
from lookback.services.privacy.retention import delete_expired_records
from lookback.services.reviews import portfolio
from tests.support.release import restore_released_database, restore_released_redis
from tests.support.service import (
    connect_redis,
    count_rows,
    execute_sql,
    find_tables_containing,
    invoke_command,
    process_pending_work,
)
from tests.support.workers import start_single_worker

# 400 decisions in each of three months, one amendment, and 80 of the fourth month, minus three erased decisions.
RELEASED_RECORD_COUNT = 3 * 400 + 1 + 80 - 3
RECORD_COUNT = RELEASED_RECORD_COUNT + 20  # `migrate` recovers a rejected array
PLANTED_FINDINGS = {"fairness:ethnicity", "fairness:sex", "drift:inputs"}


@pytest.fixture
def released_database(service):
    restore_released_database()
    assert "Recovered 20 records" in invoke_command("migrate")


def run_json_command(*arguments, status=0):
    return json.loads(invoke_command(*arguments, "--json", status=status))


def encode_decision(application, customer):
    return json.dumps({"application": application, "customer": customer, "decided_at": "2025-01-05"})


def test_migration_preserves_every_stored_value(service):
    restore_released_database()
    execute_sql("UPDATE arrivals SET day = '2025-04-30'")  # `migrate` adds to the counters of the current day
    columns_by_table = execute_sql(
        "SELECT table_name, string_agg(quote_ident(column_name), ', ') FROM information_schema.columns "
        "WHERE table_schema = 'public' AND table_name <> 'alembic_version' GROUP BY table_name"
    )

    def read_rows():
        return {
            table: set(execute_sql(f"SELECT md5(ROW({columns})::text) FROM {table}"))
            for table, columns in columns_by_table
        }

    before = read_rows()
    assert all(before.values())
    assert count_rows("records") == RELEASED_RECORD_COUNT
    invoke_command("migrate")
    after = read_rows()
    changed_counts = {table: len(rows - after[table]) for table, rows in before.items() if rows - after[table]}
    # The interrupted run is reset, and the rejected array is marked as recovered.
    assert changed_counts == {"runs": 1, "rejects": 1}
    assert execute_sql("SELECT id FROM runs WHERE last_batch IS NULL AND state = 'waiting'") == [(3,)]
    invoke_command("migrate")
    assert read_rows() == after


def test_commands_list_what_is_stored(released_database):
    runs = [(run["period"], run["state"]) for run in run_json_command("runs", "loans")]
    assert runs == [("2025-03", "waiting"), ("2025-02", "done"), ("2025-01", "done")]
    [reject] = run_json_command("rejects", "loans", "--show", 5)
    assert reject["samples"] == ['{"customer": "customer-0005", "inco']
    assert [hold["reason"] for hold in run_json_command("hold", "loans")] == ["Case 25-001"]
    actions = [event["action"] for event in reversed(run_json_command("events", "loans"))]
    assert actions[:9] == ["register", "erase", "erase", "run", "deliver", "run", "erase", "hold", "run"]

    status = run_json_command("status", status=1)
    [system] = status["systems"]
    counts = system["intake"]["decisions"]
    assert (counts["first_versions"] + counts["amendments"], counts["rejected"]) == (RECORD_COUNT, 1)
    assert (status["unsent_mail"], system["late"]) == (1, {"2025-01": 10})

    stored = json.loads(run_requests.get_documents(2)["results.json"])
    findings = run_json_command("findings", "loans")
    assert {item["key"] for item in findings} >= PLANTED_FINDINGS
    assert sorted((item["key"], item["sentence"], item["status"]) for item in findings) == sorted(
        (item["id"], item["sentence"], "open") for item in stored["findings"]
    )
    assert run_json_command("findings", "--id", findings[0]["id"])["evidence"]
    [entry] = portfolio.list_portfolio()
    assert (entry.open_findings, entry.latest_report.audited) == (len(findings), stored["counts"]["audited"])
    failed_checks = {area.check for area in entry.latest_report.areas if area.status == "fail"}
    assert failed_checks == {measure["check"] for measure in stored["measures"] if measure["status"] == "fail"}


def test_status_before_migration_asks_for_it_and_counts_no_email(service):
    restore_released_database()
    status = run_json_command("status", status=1)
    assert any("Run: lookback migrate" in problem["says"] for problem in status["problems"])
    assert status["unsent_mail"] is None


@pytest.mark.parametrize(("run_id", "title", "records_state"), [(1, "January", "same"), (2, "February", "explained")])
def test_stored_report_opens_and_verifies(released_database, tmp_path, run_id, title, records_state):
    invoke_command("fetch", run_id, "--out", tmp_path)
    [(stored_digests,)] = execute_sql("SELECT documents FROM runs WHERE id = %s", run_id)
    for name in ("report.pdf", "report.html", "results.json"):
        assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() == stored_digests[name]
    pdf, document = PdfReader(tmp_path / "report.pdf", strict=True), (tmp_path / "results.json").read_bytes()
    assert f"{title} 2025" in pdf.pages[0].extract_text()
    assert pdf.attachments["results.json"] == [document]

    verification = run_json_command("verify", tmp_path / "report.pdf")
    points = {point["about"]: point for point in verification["points"]}
    assert [points[subject]["state"] for subject in ("report", "system", "records")] == ["same", "same", records_state]
    assert verification["state"] == "explained"
    assert "lookback-audit (0.1.0 to " in points["libraries"]["says"]
    assert "none" not in points["libraries"]["says"]
    assert f"of the report's {len(json.loads(document)['measures'])} measures" in points["figures"]["says"]


def test_unfinished_work_completes_once_and_findings_continue(service, blank_pdf_renderer, tmp_path):
    restore_released_database()
    restore_released_redis()
    invoke_command("migrate")
    finding_ids = {item["key"]: item["id"] for item in run_json_command("findings", "loans")}

    # No beat runs, so the worker gets only the tasks that the release queued.
    with (
        start_single_worker(tmp_path / "log", "--queues=ingest,mail", "--pool=solo") as worker,
        connect_redis() as client,
    ):
        client.zadd("lookback:loans:decisions:opened", dict.fromkeys(client.hkeys("lookback:loans:decisions:open"), 0))
        worker.wait_until(
            lambda: (
                execute_sql("SELECT bool_and(state = 'sent') FROM outbox") == [(True,)]
                and not client.exists("lookback:loans:decisions", "lookback:loans:decisions:open")
                and count_rows("outcomes") == 2
            )
        )
    assert execute_sql("SELECT count(*), count(DISTINCT id) FROM records WHERE time >= '2025-04-01'") == [(400, 400)]
    assert count_rows("records") == 4 * 400 + 1 - 3
    assert find_tables_containing("customer-0004", "customer-0406") == []

    process_pending_work("2025-05-02")
    attachments = [next(message.iter_attachments()) for message in service.messages]
    assert [pdf.get_filename() for pdf in attachments] == [f"loans-2025-0{month}.pdf" for month in (2, 3, 4)]
    assert attachments[0].get_content() == run_requests.get_documents(2)["report.pdf"]
    march, april = map(run_requests.get_result, (3, 4))
    assert [(result.counts.received, result.manifest.crashed) for result in (march, april)] == [(400, {})] * 2
    assert [entry.period for entry in april.history] == ["2025-01", "2025-02", "2025-03"]
    printed = {finding.id: (finding.trend, finding.review.id) for finding in march.findings}
    listed = {item["key"]: item for item in run_json_command("findings", "loans")}
    for key in PLANTED_FINDINGS:
        assert printed[key] == ("continuing", finding_ids[key])
        assert [listed[key][name] for name in ("id", "first_period", "last_period")] == [
            finding_ids[key],
            "2025-01",
            "2025-04",
        ]


def test_stored_report_is_mailed_again_revised_and_exported(released_database, service, blank_pdf_renderer, tmp_path):
    execute_sql("DELETE FROM runs WHERE id = 3; UPDATE outbox SET state = 'sent'")
    invoke_command("send", 1)
    invoke_command("run", "loans", "--period", "2025-01")
    process_pending_work()

    [message] = service.messages
    [attachment] = message.iter_attachments()
    assert attachment.get_content() == run_requests.get_documents(1)["report.pdf"]
    revision = run_requests.get_result(4)
    assert (revision.counts.received, revision.manifest.crashed) == (398, {})
    assert "10 more decisions arrived." in revision.manifest.replaces.reasons
    invoke_command("export", 1, "--out", tmp_path / "export")
    assert len((tmp_path / "export" / "records.jsonl").read_bytes().splitlines()) == 388 + 1


def test_erased_messages_are_dropped_when_sent_again(released_database):
    # Each of the first three messages matches exactly one tombstone label: "id", "subject" and "body".
    with connect_redis() as client:
        client.rpush(
            "lookback:loans:decisions",
            encode_decision("L2501000003", "customer-0003"),
            encode_decision("new-id-of-erased-subject", "customer-0004"),
            '{"customer": "customer-0004", "inco',
            encode_decision("new-id-of-other-subject", "customer-0003"),
        )
    reject_count = count_rows("rejects")
    ingest.ingest_batches()
    assert (count_rows("records"), count_rows("rejects")) == (RECORD_COUNT + 1, reject_count)
    assert execute_sql("SELECT id FROM records WHERE id LIKE 'new-%'") == [("new-id-of-other-subject",)]


def test_hold_blocks_erasure_and_retention_until_released(released_database):
    execute_sql("DELETE FROM runs WHERE id = 3")  # an unfinished run would also block retention
    erase_arguments = ("erase", "loans", "--subject", "customer-0010")
    with pytest.raises(LookbackError, match="Case 25-001"):
        invoke_command(*erase_arguments)
    delete_expired_records()  # every record is older than retention.maximum
    assert count_rows("records") == RECORD_COUNT

    invoke_command("hold", "loans", "--release", 1)
    assert run_json_command(*erase_arguments)["records"] == 1
    delete_expired_records()
    assert execute_sql("SELECT min(time)::date::text, count(*) FROM records") == [("2025-03-01", 500)]  # unreported
