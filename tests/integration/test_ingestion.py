"""Ingestion stores each message exactly once, as a record or a reject, before deleting it from Redis."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import lookback
from lookback.database import engine, record_writer, systems
from lookback.database.engine import PostgresDownError
from lookback.errors import InputError
from lookback.local.workers import start_worker
from lookback.redis_queue import RecordQueue, record_queue
from lookback.services.audits import run_requests
from lookback.services.audits.run_inputs import load_run_context
from lookback.services.ingestion import ingest, reindex
from lookback.services.systems.registration import register_system
from tests.support.common import ROOT, wait_until
from tests.support.service import (
    ServiceTestClient,
    connect_redis,
    count_rows,
    encode_records,
    execute_sql,
    invoke_command,
    make_decision,
    make_decisions,
    set_redis_config,
)

QUEUE_KEY = "lookback:sample:decisions"


def read_bodies(table):
    return sorted(body for (body,) in execute_sql(f"SELECT body FROM {table}"))


def test_list_messages_are_stored_verbatim_and_deduplicated(client, monkeypatch):
    monkeypatch.setattr(record_queue, "MAX_BATCH_RECORDS", 70)
    messages = encode_records(make_decisions(300))
    client.push(messages + messages[:50])
    ingest.ingest_batches()
    client.store(messages)
    assert read_bodies("records") == sorted(messages)
    assert RecordQueue("sample", "decisions").get_backlog().message_count == 0


@pytest.mark.parametrize("is_in_one_batch", [True, False])
def test_first_repeated_id_of_a_day_loses_nothing_and_is_not_in_the_server_log(client, servers, is_in_one_batch):
    first_version, amendment = (make_decision(1, id="d5-repeated", rev=revision) for revision in (1, 2))
    messages = encode_records([first_version, *make_decisions(9), amendment])
    for batch in [messages] if is_in_one_batch else [messages[:1], messages[1:]]:
        client.store(batch)
    assert read_bodies("records") == sorted(messages)
    assert execute_sql("SELECT body FROM records WHERE amendment") == [(messages[-1],)]
    assert execute_sql("SELECT first_versions, amendments FROM arrivals") == [(10, 1)]
    assert "records_first" not in servers.postgres.log_path.read_text()


def test_outcome_without_a_time_is_stored_with_a_null_time(client):
    for paid in (0, 1):
        client.store([{"id": "d\u00e9", "paid": paid}], "outcomes")
    assert execute_sql("SELECT id, time FROM outcomes") == [("d\u00e9", None)] * 2


def test_stream_entries_may_be_json_records_or_field_maps(client, monkeypatch):
    monkeypatch.setattr(record_queue, "MAX_BATCH_RECORDS", 7)
    for n, record in enumerate(make_decisions(30)):
        connect_redis().xadd(QUEUE_KEY, record if n % 2 else {"record": json.dumps(record)})
    client.push([make_decision(30)])
    ingest.ingest_batches()
    assert connect_redis().xlen(QUEUE_KEY) == 0
    assert client.run().counts.audited == count_rows("records") == 31


def test_batch_is_limited_by_max_batch_bytes(client, monkeypatch):
    monkeypatch.setattr(record_queue, "MAX_BATCH_BYTES", 10_000)
    client.push([make_decision(n, note="x" * 4000) for n in range(10)])
    assert len(RecordQueue("sample", "decisions").claim_batch().messages) == 3


def test_highest_revision_is_used_and_tie_counts_as_conflict(client):
    client.store([make_decision(1, rev=2, result="no"), make_decision(2, result="yes")])
    client.store([make_decision(1, rev=1, result="yes"), make_decision(2, result="no")])
    result = client.run()
    assert (count_rows("records"), result.counts.received, result.counts.conflicting) == (4, 2, 1)
    assert load_run_context(result.manifest.run).shards[0].decisions.log.set_index("id").favourable["d1"] == 0


def test_outcomes_join_regardless_of_arrival_order(client):
    client.store([{"id": "d1", "paid": 1}], "outcomes")
    client.store(make_decisions(4))
    client.store([{"id": "d2", "paid": 0}, {"id": "d2", "paid": 0}, {"paid": 1}], "outcomes")
    result = client.run()
    outcomes = load_run_context(result.manifest.run).shards[0].decisions.log.set_index("id").outcome.dropna()
    assert outcomes.to_dict() == {"d1": 1, "d2": 0}
    assert result.manifest.undated == 0


def test_malformed_messages_are_rejected_without_blocking_valid_ones(client):
    malformed = [
        b"",
        b"\x00\xff\xfe",
        b"[1, 2]",
        b'{"id": "cut',
        make_decision(1, id=None),
        make_decision(2, decided_at="soon"),
    ]
    malformed += [make_decision(3, id="a\0b"), b"[" * 100_000]
    client.store([*malformed, *make_decisions(5, first_number=10), *malformed])
    assert (count_rows("records"), read_bodies("rejects")) == (5, sorted(encode_records(malformed)))
    assert sum(row["messages"] for row in json.loads(invoke_command("rejects", "--json"))) == len(malformed)
    assert '{"id": "cut' in invoke_command("rejects", "sample", "--show", 9)
    result = client.run()
    assert (result.counts.audited, result.counts.rejected, result.manifest.undated) == (5, 2, 6)


def test_decisions_with_edge_case_values_are_audited(client):
    edge_values = [b'"a\\u0000b"', b'"\\ud800"', b"NaN", b"-Infinity", b"1e999", b"9" * 400, b"18446744073709551616"]
    records = [
        json.dumps(make_decision(n * 10 + m, **{field: "?"})).encode().replace(b'"?"', value)
        for n, value in enumerate(edge_values)
        for m, field in enumerate(("amount", "sex", "customer", "undeclared"))
    ]
    client.store(records)
    assert read_bodies("records") == sorted(records)
    assert client.run().counts.audited == len(records)


def test_edge_case_ids_and_times_cause_no_indexing_error(client):
    ids = [b'"\\ud800"', b"1e999", b"9" * 400, b"NaN", b"{}", b"true"]
    records = [json.dumps(make_decision(n, id="?")).encode().replace(b'"?"', value) for n, value in enumerate(ids)]
    times = ["0000-01-01T00:00:00", "0001-01-01T00:00:00", "9999-12-31T23:59:59-12:00", 1e300, "\0", "\ud800"]
    records += encode_records(make_decision(n, decided_at=timestamp) for n, timestamp in enumerate(times))
    client.store(records)
    assert sorted(read_bodies("records") + read_bodies("rejects")) == sorted(records)
    assert not execute_sql("SELECT reason FROM rejects WHERE reason = %s", ingest.INDEXING_ERROR_REASON)


@pytest.mark.parametrize("failing_count", [2, 50])
def test_indexing_errors_become_rejects_unless_over_failure_limit(client, monkeypatch, failing_count):
    monkeypatch.setattr(record_queue, "STALL_SECONDS", 0)
    store_messages = ingest.index_and_store_messages

    def store_or_raise(db, registered, batch, kind, messages):
        assert not any(b"poison" in message for message in messages)
        return store_messages(db, registered, batch, kind, messages)

    client.push([make_decision(n, note="poison" if n < failing_count else "") for n in range(60)])
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "index_and_store_messages", store_or_raise)
        ingest.ingest_batches()
    backlog_count = RecordQueue("sample", "decisions").get_backlog().message_count
    assert (count_rows("records"), count_rows("rejects"), backlog_count) == (
        (58, 2, 0) if failing_count == 2 else (0, 0, 60)
    )
    ingest.drain_queue("sample")
    reindex.reindex_rejects("sample")
    assert count_rows("records") == 60


def test_pending_batch_is_reclaimed_once_after_lease_expiry(client, monkeypatch):
    client.push(make_decisions(5))
    queue = RecordQueue("sample", "decisions")
    queue.claim_batch()
    ingest.ingest_batches()
    assert (count_rows("records"), queue.get_backlog().message_count) == (0, 5)
    connect_redis().zincrby(f"{QUEUE_KEY}:opened", -61, connect_redis().zrange(f"{QUEUE_KEY}:opened", 0, 0)[0])
    assert queue.reclaim_expired_batch()
    assert queue.reclaim_expired_batch() is None
    connect_redis().zincrby(f"{QUEUE_KEY}:opened", -61, connect_redis().zrange(f"{QUEUE_KEY}:opened", 0, 0)[0])
    ingest.ingest_batches()
    assert (count_rows("records"), queue.get_backlog().message_count) == (5, 0)


def test_batch_that_a_worker_is_storing_is_counted_once(client, monkeypatch):
    monkeypatch.setattr(record_queue, "STALL_SECONDS", 60)
    client.push(make_decisions(5))
    with ThreadPoolExecutor(2) as pool, engine.begin_transaction() as db:
        record_writer.lock_ingestion(db, systems.get_system_id(db, "sample"))
        pool.submit(ingest.ingest_batches)
        wait_until(lambda: not connect_redis().exists(QUEUE_KEY))
        pool.submit(ingest.drain_queue, "sample")
        time.sleep(0.3)
    assert execute_sql("SELECT messages, first_versions FROM arrivals") == [(5, 5)]


def test_batch_stays_in_redis_when_transaction_fails(client, monkeypatch):
    monkeypatch.setattr(record_queue, "STALL_SECONDS", 0)
    client.push(make_decisions(5))
    execute_sql("ALTER TABLE arrivals RENAME TO arrivals_renamed")
    with pytest.raises(PostgresDownError):
        ingest.ingest_batches()
    execute_sql("ALTER TABLE arrivals_renamed RENAME TO arrivals")
    assert count_rows("records") == count_rows("rejects") == 0
    assert client.run().counts.audited == 5


@pytest.mark.parametrize("use_stream", [False, True])
def test_queue_is_drained_at_maxmemory(client, use_stream):
    if use_stream:
        connect_redis().xadd(QUEUE_KEY, {"record": json.dumps(make_decision(0))})
    client.push(make_decisions(500))
    with set_redis_config("maxmemory", 1):
        with pytest.raises(redis.OutOfMemoryError):
            connect_redis().rpush("other", "x")
        ingest.ingest_batches()
    assert (count_rows("records"), RecordQueue("sample", "decisions").get_backlog().message_count) == (500, 0)


def test_beat_drains_queue_when_shared_broker_is_at_maxmemory(client):
    client.push(make_decisions(50))
    with set_redis_config("maxmemory", 1), start_worker("beat", client.directory / "beat.log"):
        wait_until(lambda: count_rows("records") == 50, 60)


def test_wrong_type_key_does_not_block_other_queues(client):
    broken_client = ServiceTestClient(client.directory, "broken").register()
    connect_redis().set("lookback:broken:decisions", "not a list")
    broken_client.push([{"id": "d1", "paid": 1}], "outcomes")
    client.push(make_decisions(5))
    ingest.ingest_batches()
    assert (count_rows("records"), count_rows("outcomes")) == (5, 1)
    assert "lookback:broken:decisions in Redis is not a list or a stream" in invoke_command("status", status=1)


def test_workers_with_overlapping_batches_store_each_record_once(client, monkeypatch):
    monkeypatch.setattr(record_queue, "MAX_BATCH_RECORDS", 400)
    distinct = encode_records(make_decisions(600) + [make_decision(n, rev=2) for n in range(300)]) + [
        b"junk%d" % n for n in range(50)
    ]
    messages = distinct * 5
    random.Random(1).shuffle(messages)
    client.push(messages)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ingest.ingest_batches(60), range(4)))
    assert sorted(read_bodies("records") + read_bodies("rejects")) == sorted(distinct)


def test_snapshot_waits_for_uncommitted_batch(client):
    with ThreadPoolExecutor(1) as pool:
        with engine.begin_transaction() as db:
            ingest.index_and_store_messages(
                db, *ingest.open_batch(db, "sample"), "decisions", encode_records(make_decisions(5))
            )
            result = pool.submit(client.run)
            while not (execute_sql("SELECT 1 FROM pg_locks WHERE NOT granted") or result.done()):
                time.sleep(0.02)
        assert result.result().counts.audited == 5


def test_reindexing_resolves_rejects_without_changing_earlier_runs(client):
    client.register(edit=lambda text: text.replace('id = "id"', 'id = "idd"'))
    client.store([*make_decisions(20), b"junk"])
    initial = client.run()
    assert (initial.counts.audited, initial.counts.rejected) == (0, 20)
    client.register()
    assert json.loads(invoke_command("rejects", "sample", "--retry", "--json")) == {"filed": 20, "left": 1}
    reindexed = client.run()
    assert (reindexed.counts.audited, reindexed.counts.rejected) == (20, 0)
    assert json.loads(invoke_command("verify", client.write_pdf(initial), "--json"))["state"] == "same"


def test_register_rejects_only_changes_that_require_reindexing(client):
    client.store([make_decision(n, copy=f"d{n}") for n in range(5)])
    for old, new in [('id = "id"', 'id = "customer"'), ('time = "at"', 'time = "when"'), ("Berlin", "Lisbon")]:
        with pytest.raises(InputError, match="would reindex"):
            client.register(edit=lambda text: text.replace(old, new))  # noqa: B023
    client.register(edit=lambda text: text.replace('id = "id"', 'id = "copy"'))
    assert count_rows("system_versions") == 2


def test_records_stay_queued_until_system_is_registered(client):
    unregistered_client = ServiceTestClient(client.directory, "unregistered")
    unregistered_client.push(make_decisions(3))
    ingest.ingest_batches()
    assert json.loads(invoke_command("status", "--json", status=1))["unregistered"] == {
        "lookback:unregistered:decisions": 3
    }
    assert unregistered_client.register().run().counts.audited == 3


@pytest.mark.parametrize("seed", range(3))
def test_queue_audit_equals_file_audit_with_amendments_across_period_bounds(client, seed):
    rng = random.Random(seed)
    times = ["2024-12-31T22:59:59Z", "2024-12-31T23:00:00Z", "2025-01-15T10:00:00", "2025-01-31T23:59:59.999999"]
    times += ["2025-01-31T23:00:00Z", "2025-02-20T10:00:00", "2025-06-01T10:00:00"]
    records = [
        make_decision(rng.randrange(250), rng.choice(times), rev=rng.randrange(3), result=rng.choice(["yes", "no"]))
        for _ in range(500)
    ]
    records += [make_decision(1, id=None), make_decision(1, id=None), b"junk"]
    outcomes = [{"id": f"d{rng.randrange(260)}", "paid": rng.randrange(2)} for _ in range(200)]
    for name, lines in (("log", records), ("outcomes", outcomes)):
        (client.directory / f"{name}.jsonl").write_bytes(b"\n".join(encode_records(lines)))
    rng.shuffle(records)
    client.store(outcomes[:100], "outcomes")
    for start in range(0, len(records), 130):
        client.store(records[start : start + 150])
    client.store(outcomes[100:], "outcomes")

    for period in ("2025-01", "2025-02"):
        queue_result = client.run(period)
        file_result = lookback.audit(
            client.system_path,
            client.directory / "log.jsonl",
            outcomes=client.directory / "outcomes.jsonl",
            period=period,
        )
        assert queue_result.counts.audited > 20
        assert (queue_result.counts, queue_result.measures) == (file_result.counts, file_result.measures)


def test_unknown_where_field_fails_run_without_retry(client):
    client.store(make_decisions(30))
    assert client.run(where={"sex": "F"}).counts.audited == 15
    with pytest.raises(InputError, match="its state is failed"):
        client.run(where={"sexx": "f"})
    assert "Did you mean 'sex'" in client.list_runs()[-1]["error"]


def test_example_messages_are_audited(client):
    examples = ROOT / "schemas" / "examples"
    register_system(examples / "credit.toml")
    for name, kind in (("decision", "decisions"), ("amendment", "decisions"), ("outcome", "outcomes")):
        RecordQueue("credit", kind).push_messages([(examples / f"{name}.json").read_bytes()])
    result = ServiceTestClient(client.directory, "credit").run("2026-11")
    row = load_run_context(result.manifest.run).shards[0].decisions.log.iloc[0]
    assert (result.counts.received, result.counts.conflicting, row.favourable, row.outcome) == (1, 0, 1, 1)
    assert not run_requests.list_runs("sample")
