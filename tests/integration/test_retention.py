"""Erasure, retention and legal holds, and how `verify` reports their deletions."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from lookback.errors import InputError
from lookback.services.audits import run_requests, runner
from lookback.services.audits.verification import verify_report
from lookback.services.privacy import retention
from lookback.services.privacy.erasure import erase_records
from lookback.services.privacy.removal import ErasureBlockedError
from tests.support.common import wait_until
from tests.support.service import (
    MONTHLY_SCHEDULE,
    connect_redis,
    count_rows,
    execute_sql,
    find_tables_containing,
    invoke_command,
    make_decision,
    make_decisions,
    parse_utc,
    process_pending_work,
)

SUBJECT = "cust-0007"
SUBJECT_MESSAGES = [
    make_decision(7),
    make_decision(7, "2025-02-03", rev=2, customer=None),
    make_decision(7, id="second-loan"),
    make_decision(7, id=None),
    make_decision(7, decided_at="never", id="undated-loan"),
    b'{"customer": "cust-0007", "result": "n',
]
SUBJECT_OUTCOMES = [{"id": "d7", "paid": 1}, {"id": "second-loan", "paid": 0}]
OTHER_MESSAGES = [*make_decisions(60, first_number=10), b'{"customer": "cust-00071", "amo']


@pytest.fixture
def populated_client(client):
    (client.directory / "training.csv").write_text(
        "customer,amount,sex\n" + "".join(f"cust-{n:04},{100 + n},f\n" for n in range(5, 45))
    )
    client.register(top_level_keys='reference = "training.csv"')
    client.store(SUBJECT_MESSAGES + OTHER_MESSAGES[:-1])
    client.store([*SUBJECT_OUTCOMES, {"id": "d10", "paid": 1}], "outcomes")
    return client


def test_erasure_deletes_all_subject_data_and_drops_resent_messages(populated_client):
    expected = {"records": 3, "outcomes": 2, "rejects": 3, "reference_rows": 1}
    assert erase_records("sample", subject=SUBJECT, dry_run=True).row_counts == expected
    assert set(find_tables_containing(SUBJECT, "second-loan")) == {"records", "outcomes", "rejects", "blobs"}
    assert json.loads(invoke_command("erase", "sample", "--subject", SUBJECT, "--json")) == expected
    assert find_tables_containing(SUBJECT, "second-loan", "undated-loan") == []

    populated_client.store([*SUBJECT_MESSAGES, make_decision(7, id="never-seen-before"), make_decision(99)])
    populated_client.store(SUBJECT_OUTCOMES, "outcomes")
    populated_client.register("# a new version", top_level_keys='reference = "training.csv"')
    assert find_tables_containing(SUBJECT, "second-loan") == []
    assert (count_rows("records"), count_rows("outcomes")) == (61, 1)
    assert json.loads(invoke_command("status", "--json", status=1))["systems"][0]["dropped_as_erased"] == 9


@pytest.mark.parametrize(
    ("subject", "matching_values", "other_values"),
    [
        ("Zoë/1", ['"Zoë/1"', r'"Zo\u00eb/1"', r'" Zoë\/1 "'], ['"Zoë/12"', r'"Zo\u00eb/2"', "null"]),
        ("1200", ["1200", '"1200"', '"1200.0"', "1200.0", "1.2e3"], ["12000", '"01200"', "1200.5"]),
        ("true", ["true", '"true"'], ['"True"', "false"]),
    ],
)
def test_erasure_finds_every_json_spelling_of_subject(client, subject, matching_values, other_values):
    client.store(
        f'{{"id": "d{number}", "at": "2025-01-15", "customer": {value}, "note": "{subject}"}}'.encode()
        for number, value in enumerate([*other_values, *matching_values])
    )
    assert erase_records("sample", subject=subject).row_counts["records"] == len(matching_values)
    assert execute_sql("SELECT id FROM records ORDER BY id") == [(f"d{n}",) for n in range(len(other_values))]


def test_deleted_records_leave_the_planner_statistics(client):
    def count_sampled_values(text):
        query = "SELECT count(*) FROM pg_stats WHERE tablename = 'records' AND histogram_bounds::text LIKE %s"
        return execute_sql(query, f"%{text.encode().hex()}%")[0][0]

    client.register('[retention]\nmaximum = "100d"')
    client.store([*make_decisions(10), *make_decisions(10, datetime.now(UTC).isoformat(), first_number=10)])
    execute_sql("ANALYZE records")
    assert count_sampled_values(SUBJECT) == 1
    erase_records("sample", subject=SUBJECT)
    assert (count_sampled_values(SUBJECT), count_sampled_values("cust-0008")) == (0, 1)
    retention.delete_expired_records()
    assert count_sampled_values("cust-0008") == 0


@pytest.mark.parametrize("field", ["Customer", "id"])
def test_run_cannot_store_an_identifier_in_its_filter(client, field):
    with pytest.raises(InputError, match="--where cannot select by log"):
        run_requests.request_run("sample", "2025-01", where={field: SUBJECT})
    assert find_tables_containing(SUBJECT) == []


def test_erasure_retains_other_subjects_and_later_decisions(populated_client):
    populated_client.store(OTHER_MESSAGES)
    erase_records("sample", subject=SUBJECT)
    assert execute_sql("SELECT body FROM rejects") == [(OTHER_MESSAGES[-1],)]
    populated_client.store([make_decision(7, (datetime.now(UTC) + timedelta(minutes=1)).isoformat(), id="new-loan")])
    populated_client.store([{"id": "new-loan", "customer": SUBJECT, "paid": 1}], "outcomes")
    assert set(find_tables_containing("new-loan")) == {"records", "outcomes"}


@pytest.mark.parametrize("outcome_first", [False, True])
def test_late_decision_of_erased_subject_deletes_its_outcome_and_amendments(populated_client, outcome_first):
    erase_records("sample", subject=SUBJECT)
    populated_client.store([make_decision(7, id="late-loan", rev=2, customer=None)])
    report = populated_client.write_pdf(populated_client.run())
    queues = [([make_decision(7, id="late-loan")], "decisions"), ([{"id": "late-loan", "paid": 1}], "outcomes")]
    for messages, kind in queues[:: -1 if outcome_first else 1]:
        populated_client.store(messages, kind)
    assert find_tables_containing("late-loan") == []
    assert (count_rows("records"), count_rows("outcomes"), verify_report(report).state) == (60, 1, "explained")


def test_legal_hold_retains_stored_rows_of_late_erased_decision(populated_client):
    erase_records("sample", subject=SUBJECT)
    populated_client.store([{"id": "late-loan", "paid": 1}], "outcomes")
    retention.update_holds("sample", reason="Case 26-114")
    populated_client.store([make_decision(7, id="late-loan")])
    assert find_tables_containing("late-loan") == ["outcomes"]


def test_erasure_rewrites_redis_append_only_file(populated_client):
    def is_subject_on_disk():
        with suppress(FileNotFoundError):  # a rewrite is in progress
            return any(SUBJECT.encode() in file.read_bytes() for file in redis_directory.rglob("*.aof"))
        return True

    redis_directory = Path(connect_redis().config_get("dir")["dir"])
    wait_until(lambda: not connect_redis().info()["aof_rewrite_in_progress"])
    populated_client.store(SUBJECT_MESSAGES)
    assert is_subject_on_disk()
    erase_records("sample", subject=SUBJECT)
    wait_until(lambda: not is_subject_on_disk(), 60)


def test_verify_distinguishes_erasure_from_tampering(populated_client):
    report = populated_client.write_pdf(populated_client.run())
    erase_records("sample", subject=SUBJECT)
    erase_records("sample", record_id="d11")
    verification = verify_report(report)
    assert verification.state == "explained"
    assert "Erased on request since the run: 5 of the 64 records of 2025-01." in [
        item.says for item in verification.points
    ]
    assert verification.comparison.counts["received"] == (63, 59)
    revised = populated_client.run()
    assert "An erasure on request was carried out in between." in revised.manifest.replaces.reasons
    assert verify_report(populated_client.write_pdf(revised)).state == "same"
    execute_sql("UPDATE records SET body = body || ' ' WHERE id = 'd12'")
    assert verify_report(report).state == "differs"


def test_erasure_restarts_run_in_progress(populated_client, monkeypatch):
    render = runner.render_report

    def erase_then_render(*arguments):
        monkeypatch.setattr(runner, "render_report", render)
        erase_records("sample", subject=SUBJECT)
        return render(*arguments)

    monkeypatch.setattr(runner, "render_report", erase_then_render)
    result = populated_client.run()
    assert result.counts.received == 60
    assert verify_report(populated_client.write_pdf(result)).state == "same"


def test_legal_hold_and_minimum_retention_block_erasure(populated_client):
    before = find_tables_containing(SUBJECT), count_rows("records")
    invoke_command("hold", "sample", "--reason", "Case 26-114")
    with pytest.raises(ErasureBlockedError, match="Case 26-114"):
        erase_records("sample", subject=SUBJECT)
    assert invoke_command("hold", "sample", "--release", 1) == "No active holds.\n"
    populated_client.register('[retention]\nminimum = "36500d"')
    with pytest.raises(ErasureBlockedError, match=r"retention\.minimum keeps these records until"):
        erase_records("sample", subject=SUBJECT)
    assert (find_tables_containing(SUBJECT), count_rows("records"), count_rows("tombstones")) == (*before, 0)


def test_nothing_expires_by_default(populated_client):
    retention.delete_expired_records(parse_utc("2125-01-01"))
    assert count_rows("records") == 63


def test_records_expire_only_after_reporting_and_without_legal_hold(client):
    now = parse_utc("2025-04-20")
    client.schedule(MONTHLY_SCHEDULE + '[retention]\nmaximum = "60d"')
    amended = [make_decision(40), make_decision(40, "2025-03-01", rev=2)]
    client.store(
        [
            *make_decisions(30),
            *amended,
            *make_decisions(10, "2025-03-10", first_number=100),
            make_decision(1, id=None),
            b"junk",
        ]
    )
    client.store([{"id": record_id, "paid": 1} for record_id in ("d1", "d100", "orphan")], "outcomes")
    retention.delete_expired_records(now)
    assert count_rows("records") == 42
    process_pending_work("2025-04-20")
    retention.update_holds("sample", reason="Case 26-114")
    retention.delete_expired_records(now)
    assert count_rows("records") == 42
    retention.update_holds("sample", release_hold_id=1)
    run_requests.request_run("sample", "2025-03")
    retention.delete_expired_records(now)
    assert count_rows("records") == 42
    process_pending_work()
    retention.delete_expired_records(now)
    assert (count_rows("records"), count_rows("outcomes"), count_rows("rejects")) == (12, 2, 1)

    assert verify_report(client.write_pdf(run_requests.get_result(1))).state == "explained"
    with pytest.raises(InputError, match="before 2025-02-19 were deleted"):
        client.run("2025-02")
    client.register('[retention]\nmaximum = "60d"')
    retention.delete_expired_records(datetime.now(UTC) + timedelta(days=63))
    assert count_rows("records") == count_rows("outcomes") == count_rows("rejects") == 0


def test_partly_expired_period_cannot_be_audited(client):
    records = make_decisions(20) + make_decisions(20, "2025-01-25", first_number=20)
    client.register('[retention]\nmaximum = "60d"').store(records)
    failed_run_id = run_requests.request_run("sample", "2025-01")
    execute_sql("UPDATE runs SET state = 'failed', finished_at = now()")
    retention.delete_expired_records(parse_utc("2025-03-21"))
    assert count_rows("records") == 20
    with pytest.raises(InputError, match="were deleted"):
        run_requests.retry_run(failed_run_id)

    client.register()  # with no maximum
    with pytest.raises(InputError, match="were deleted"):
        client.run()
    client.store(records)
    assert client.run().counts.received == 40


def test_scheduled_run_of_partly_expired_period_fails_without_blocking_expiry(client):
    retention_table = '[retention]\nmaximum = "60d"'
    client.register(retention_table).store(make_decisions(20) + make_decisions(20, "2025-01-25", first_number=20))
    retention.delete_expired_records(parse_utc("2025-03-21"))
    client.schedule(MONTHLY_SCHEDULE + retention_table)
    process_pending_work("2025-04-02")
    assert [row["state"] for row in client.list_runs()] == ["failed", "done", "done"]
    retention.delete_expired_records(parse_utc("2025-04-02"))
    assert count_rows("records") == 0


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ('[retention]\nminimum = "90d"\nmaximum = "60d"', "shorter than minimum"),
        ('[retention]\nmaximum = "0"', "at least a day"),
        (MONTHLY_SCHEDULE + '[retention]\nmaximum = "20d"', "before the report of their month is due"),
    ],
)
def test_register_rejects_invalid_retention(client, table, expected_message):
    with pytest.raises(InputError, match=expected_message):
        client.register(table)


def add_outcome_delay(text):
    return text.replace("[features]", 'delay = "60d"\n[features]')


def test_register_rejects_maximum_shorter_than_outcome_delay_requires(client):
    # February and March 2025 have 59 days, so the report on March uses the outcomes of December: 121 days back.
    with pytest.raises(InputError, match=r'outcome\.delay = "60d", it must be at least "122d"'):
        client.register(MONTHLY_SCHEDULE + '[retention]\nmaximum = "121d"', edit=add_outcome_delay)
    client.register(MONTHLY_SCHEDULE + '[retention]\nmaximum = "122d"', edit=add_outcome_delay)
    with pytest.raises(InputError, match='at least "61d"'):
        client.register('[retention]\nmaximum = "60d"', edit=add_outcome_delay)


def test_partly_expired_cohort_is_not_assessed(client):
    cohort = make_decisions(60, "2025-03-05") + make_decisions(60, "2025-03-25", first_number=60)
    outcomes = [{"id": record["id"], "paid": int(index % 5 > 0)} for index, record in enumerate(cohort)]
    client.register('[retention]\nmaximum = "90d"', edit=add_outcome_delay)
    client.store(cohort + make_decisions(30, "2025-05-15", first_number=200))
    client.store(outcomes, "outcomes")
    assert client.run("2025-05").find_measure(metric="accuracy").n == 120

    retention.delete_expired_records(parse_utc("2025-06-15"))
    assert count_rows("records") == 90
    result = client.run("2025-05")
    accuracy = result.find_measure(metric="accuracy")
    assert (accuracy.status, accuracy.cohort, result.counts.audited) == ("not_assessed", "March 2025", 30)
    assert "retention.maximum" in accuracy.reason
    assert {m.status for m in result.select(metric="false_negative_rate")} == {"not_assessed"}

    client.register(edit=add_outcome_delay).store(cohort)
    client.store(outcomes, "outcomes")
    assert verify_report(client.write_pdf(result)).state == "same"
    assert client.run("2025-05").find_measure(metric="accuracy").n == 120
