"""Every message is accounted for, in reports and in `status`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import lookback
from lookback.database import engine, record_writer
from lookback.errors import InputError
from lookback.records.record_keys import REJECT_REASONS
from lookback.rendering.overview import build_overview
from lookback.services import health
from lookback.services.audits import run_requests
from lookback.services.audits.run_inputs import load_run_context
from lookback.services.ingestion import ingest
from lookback.services.privacy import retention
from lookback.services.privacy.removal import ErasureBlockedError
from tests.support.service import (
    count_rows,
    encode_records,
    execute_sql,
    find_tables_containing,
    invoke_command,
    make_decision,
    make_decisions,
    process_pending_work,
)

# The ids d0 to d19 are used again each day.
REUSED = [
    make_decision(index * 20 + number, day, id=f"d{number}")
    for index, day in enumerate(["2025-01-10", "2025-01-11", "2025-01-12", "2025-02-10", "2025-02-11"])
    for number in range(20)
]


def extend_id(text):
    return text.replace('id = "id"', 'id = ["at", "id"]')


def list_intake_problems():
    return [problem.says for problem in health.get_status().problems if problem.part == "intake"]


def get_intake():
    return health.get_status().systems[0].intake["decisions"]


def run_json_command(*arguments):
    return json.loads(invoke_command(*arguments, "--json"))


def write_log(client, records):
    path = client.directory / "log.jsonl"
    path.write_bytes(b"\n".join(encode_records(records)))
    return path


def test_reused_ids_are_a_finding_in_every_month(client):
    client.schedule(registered_at="2025-03-01").push(REUSED)
    process_pending_work("2025-03-02")
    assert "ids are reused" in list_intake_problems()[0]
    for run_id, period, count in [(1, "2025-01", 60), (2, "2025-02", 40)]:
        file_result = lookback.audit(client.system_path, write_log(client, REUSED), period=period, allow_empty=False)
        for result in (run_requests.get_result(run_id), file_result):
            assert result.open_findings[0].sentence.startswith(f"Ids are reused: {count} of {count} records")
            assert f"This period has {count} messages" in " ".join(build_overview(result).notices)
            assert not result.select(check="fairness", status="pass")
    assert lookback.audit(client.system_path, write_log(client, REUSED)).manifest.repeated.reused == 100


def test_amendments_are_counted_and_not_accused(client):
    originals = make_decisions(40)
    client.store([*originals, *originals[:3], *(record | {"result": "no", "rev": 2} for record in originals), b"junk"])
    assert get_intake() == {
        "messages": 84, "first_versions": 40, "amendments": 40, "rejected": 1, "erased": 0, "duplicates": 3,
    }  # fmt: skip
    assert list_intake_problems() == []
    assert not client.run().select(metric="reused_id_rate")


def test_extending_the_id_recovers_the_stored_decisions(client):
    client.store(REUSED)
    initial = client.run()
    invoke_command("erase", "sample", "--id", "d0")
    client.register(edit=extend_id)
    client.store(REUSED)  # the five erased records stay erased
    client.store([{"id": "d1", "at": "2025-01-11T00:00:00", "paid": 0}], "outcomes")
    assert (count_rows("records"), get_intake()["first_versions"], list_intake_problems()) == (95, 96, [])
    result = client.run()
    assert (result.counts.audited, result.manifest.repeated) == (57, None)
    outcomes = load_run_context(result.manifest.run).shards[0].decisions.log.set_index("id").outcome.dropna()
    assert outcomes.to_dict() == {"2025-01-10T23:00:00Z|d1": 0}
    assert run_json_command("verify", client.write_pdf(initial))["state"] == "explained"


def test_extending_the_id_by_an_absent_field_changes_nothing(client):
    client.store(REUSED)
    with pytest.raises(InputError, match="some stored decisions lack a field"):
        client.register(edit=lambda text: text.replace('id = "id"', 'id = ["id", "branch"]'))
    assert (count_rows("records"), count_rows("system_versions")) == (100, 1)


def test_erasure_by_an_id_of_several_fields(client):
    truncated = [b'{"id": "d1", "at": "%s", "cust' % day for day in (b"2025-01-11", b"2025-01-12")]
    client.register(edit=extend_id).store(REUSED + truncated)
    with pytest.raises(InputError, match=r"the form 'at\|id'"):
        invoke_command("erase", "sample", "--id", "d1")
    counts = run_json_command("erase", "sample", "--id", "2025-01-11|d1")
    assert (counts["records"], counts["rejects"]) == (1, 1)
    client.store(REUSED)
    assert (count_rows("records"), find_tables_containing("cust-0021")) == (99, [])


def test_renamed_id_and_time_are_declared_under_both_names(client):
    names = {"id": "ref", "at": "ts"}
    renamed = [{names.get(key, key): value for key, value in record.items()} for record in make_decisions(30)[10:]]
    client.store(make_decisions(15) + renamed)
    client.register(
        edit=lambda text: text.replace(
            'id = "id"\ntime = "at"', 'id = "ref"\ntime = "ts"\naliases = { ref = "id", ts = "at" }'
        )
    )
    assert run_json_command("rejects", "sample", "--retry") == {"filed": 20, "left": 0}
    result = client.run()
    assert (result.counts.audited, result.counts.conflicting) == (30, 0)
    invoke_command("export", result.manifest.run, "--out", client.directory / "export")
    assert lookback.audit(client.system_path, client.directory / "export" / "records.jsonl").counts.audited == 30
    with pytest.raises(InputError, match=r"log\.aliases"):
        client.register()


@pytest.mark.parametrize("year", [2126, 1970])
def test_misdated_decisions_are_counted(client, year):
    records = make_decisions(20) + make_decisions(10, f"{year}-01-15", first_number=20)
    client.store(records)
    assert "are in no report: 10." in list_intake_problems()[0]
    for result in (client.run(), lookback.audit(client.system_path, write_log(client, records), period="2025-01")):
        assert "10 decisions came with a time in the future" in " ".join(build_overview(result).notices)


def test_resending_with_the_correct_time_resolves_a_future_time(client):
    client.store(make_decisions(20, "2125-01-15"))
    client.store(make_decisions(20))
    assert (list_intake_problems(), client.run().counts.audited) == ([], 20)


def test_future_decisions_are_retained_from_their_arrival(client):
    client.register('[retention]\nminimum = "30d"\nmaximum = "90d"').store(make_decisions(5, "2126-01-15"))
    with pytest.raises(ErasureBlockedError):
        invoke_command("erase", "sample", "--id", "d1")
    execute_sql("UPDATE arrivals SET day = day - 31, last_at = last_at - interval '31 days'")
    assert run_json_command("erase", "sample", "--id", "d1")["records"] == 1
    retention.delete_expired_records()
    assert count_rows("records") == 4
    retention.delete_expired_records(datetime.now(UTC) + timedelta(days=62))
    assert count_rows("records") == 0


def test_each_record_of_a_batched_message_is_stored(client):
    messages = encode_records(make_decision(number, note="x" * 30_000) for number in range(100))
    invoke_command("erase", "sample", "--id", "d0")
    client.store([b"[%s]" % b",".join(messages[:50]), b"\n".join([*messages[50:], b"junk"])])
    client.store([b'[{"id": "d1", "paid": 1}, {"id": "d2", "paid": 0}]'], "outcomes")
    assert sorted(body for (body,) in execute_sql("SELECT body FROM records")) == sorted(messages[1:])
    assert [get_intake()[name] for name in ("messages", "rejected", "erased")] == [101, 1, 1]
    assert count_rows("outcomes") == 2


@pytest.mark.parametrize(("command", "key"), [(["migrate"], "recovered"), (["rejects", "sample", "--retry"], "filed")])
def test_batches_that_were_stored_as_rejects_are_recovered(client, command, key):
    bodies = [json.dumps(make_decisions(30)).encode(), b"junk"]
    with engine.begin_transaction() as db:
        registered, batch = ingest.open_batch(db, "sample")
        record_writer.store_rejects(
            db, registered.id, batch, "decisions", [(b, None, REJECT_REASONS[1]) for b in bodies]
        )
    assert [run_json_command(*command)[key] for _ in range(2)] == [30, 0]
    result = client.run()
    assert (result.counts.audited, result.manifest.undated) == (30, 1)
    invoke_command("erase", "sample", "--subject", "cust-0007")
    assert (count_rows("records"), find_tables_containing("cust-0007")) == (29, [])


def test_value_that_means_no_decision_fails_the_run(client):
    client.register(edit=lambda text: text.replace('unfavourable = ["no"]', "")).store(make_decisions(60))
    assert "The decision “no” was taken to be unfavourable" in build_overview(client.run()).notices[0]
    client.store([make_decision(n, "2025-02-10", result=["yes", "withdrawn"][n % 2]) for n in range(60, 120)])
    with pytest.raises(InputError, match="its state is failed"):
        client.run("2025-02")
    assert "means no decision. List it in decision.ignore" in client.list_runs()[-1]["error"]
