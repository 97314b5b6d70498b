"""The service works on a Redis that others administer: shared streams, restricted users and unsafe settings."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from lookback.errors import InputError
from lookback.redis_queue import RecordQueue, RedisCommandError, RedisFullError, record_queue
from lookback.services.ingestion import ingest
from lookback.services.ingestion.push import push_files
from lookback.settings import get_settings
from lookback.tasks import INGEST_TASK, create_app, enqueue_task
from tests.support.common import ROOT, run_cli, wait_until
from tests.support.service import (
    ServiceTestClient,
    connect_redis,
    count_rows,
    encode_records,
    execute_sql,
    invoke_command,
    make_decisions,
    set_redis_config,
)
from tests.support.workers import start_single_worker

QUEUE_KEY = "lookback:sample:decisions"


def add_entries(count, first_number=0, entry_ids=None):
    messages = encode_records(make_decisions(count, first_number=first_number))
    return [
        connect_redis().xadd(QUEUE_KEY, {"record": message}, entry_id)
        for message, entry_id in zip(messages, entry_ids or ["*"] * count, strict=True)
    ]


def list_entry_ids():
    return [entry_id for entry_id, _ in connect_redis().xrange(QUEUE_KEY)]


def read_as_group(group, count):
    connect_redis().xreadgroup(group, "consumer", {QUEUE_KEY: ">"}, count)


def get_redis_status(status=0):
    return json.loads(invoke_command("status", "--only", "redis", "--json", status=status))


def write_log(directory, count):
    path = directory / "log.jsonl"
    path.write_bytes(b"\n".join(encode_records(make_decisions(count))))
    return path


@pytest.fixture
def restrict_user(client, monkeypatch):
    """A function that points the service at a Redis user with all permissions except those that `rules` remove."""
    administrator, port = connect_redis(), urlsplit(get_settings().require_redis_url()).port

    def restrict(*rules):
        administrator.execute_command("ACL SETUSER", "restricted", "reset", "on", ">secret", "~*", "+@all", *rules)
        monkeypatch.setenv("LOOKBACK_REDIS_URL", f"redis://restricted:secret@127.0.0.1:{port}/0")

    yield restrict
    administrator.acl_deluser("restricted")


@pytest.mark.parametrize(
    "entry_ids",
    [None, [f"9-{n}" for n in range(1, 31)], [f"{2**63 + n}-0" for n in range(30)]],
    ids=["generated", "one millisecond", "above float precision"],
)
def test_stream_entry_is_deleted_only_after_every_group_acknowledges_it(client, monkeypatch, entry_ids):
    monkeypatch.setattr(record_queue, "MAX_BATCH_RECORDS", 7)
    entry_ids = add_entries(30, entry_ids=entry_ids)
    for group in ("billing", "fraud"):
        connect_redis().xgroup_create(QUEUE_KEY, group, "0")
    ingest.ingest_batches()
    assert (count_rows("records"), list_entry_ids()) == (30, entry_ids)

    read_as_group("billing", 20)
    connect_redis().xack(QUEUE_KEY, "billing", *entry_ids[:4], *entry_ids[5:20])
    read_as_group("fraud", 12)
    connect_redis().xack(QUEUE_KEY, "fraud", *entry_ids[:12])
    ingest.ingest_batches()
    assert list_entry_ids() == entry_ids[4:]  # from billing's pending entry

    connect_redis().xack(QUEUE_KEY, "billing", entry_ids[4])
    ingest.ingest_batches()
    assert list_entry_ids() == entry_ids[12:]  # from fraud's first unread entry

    for group in ("billing", "fraud"):
        read_as_group(group, 30)
        connect_redis().xack(QUEUE_KEY, group, *entry_ids)
    ingest.ingest_batches()
    assert list_entry_ids() == []
    assert execute_sql("SELECT sum(messages) FROM arrivals") == [(30,)]  # no entry was read twice


def test_entries_acknowledged_by_another_group_remain_until_ingested(client, monkeypatch):
    monkeypatch.setattr(record_queue, "MAX_BATCH_RECORDS", 7)
    entry_ids = add_entries(10)
    connect_redis().xgroup_create(QUEUE_KEY, "billing", "$")
    RecordQueue("sample", "decisions").claim_batch()
    assert list_entry_ids() == entry_ids[7:]


@pytest.mark.parametrize("max_counted_entries", [5, 100])
def test_retained_entries_are_reported_but_are_not_backlog(client, monkeypatch, max_counted_entries):
    monkeypatch.setattr(record_queue, "MAX_COUNTED_ENTRIES", max_counted_entries)
    add_entries(20)
    connect_redis().xgroup_create(QUEUE_KEY, "billing", "0")
    connect_redis().xgroup_create(QUEUE_KEY, "current", "$")
    ingest.ingest_batches()
    add_entries(3, first_number=20)
    status = get_redis_status()
    assert status["systems"][0]["backlog"] == 3
    assert [warning["says"].endswith("acknowledge them: billing.") for warning in status["warnings"]] == [True]
    assert f"Remains: {QUEUE_KEY} can contain the records" in invoke_command("erase", "sample", "--id", "d1")
    assert client.run().counts.audited == 22


def test_recreated_stream_is_read_from_its_start(client):
    add_entries(2, entry_ids=["50-0", "51-0"])
    ingest.ingest_batches()
    connect_redis().delete(QUEUE_KEY)
    add_entries(2, first_number=2, entry_ids=["1-0", "2-0"])
    ingest.ingest_batches()
    assert count_rows("records") == 4


@pytest.mark.parametrize(
    ("settings", "risk"),
    [
        ({"appendonly": "no"}, "does not persist"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "can evict"),
    ],
)
def test_redis_that_can_lose_records_is_refused_but_drained(client, monkeypatch, settings, risk):
    log_path, new_client = write_log(client.directory, 8), ServiceTestClient(client.directory, "new")
    invoke_command("status", "--only", "redis")
    with ExitStack() as stack:
        for name, value in settings.items():
            stack.enter_context(set_redis_config(name, value))
        assert risk in invoke_command("status", "--only", "redis", status=1)
        for command in (new_client.register, lambda: push_files("sample", [log_path], "decisions")):
            with pytest.raises(InputError, match=f"{risk}.* LOOKBACK_ALLOW_REDIS_DATA_LOSS=true"):
                command()
        client.push(make_decisions(5))
        ingest.ingest_batches()
        assert (count_rows("systems"), count_rows("records")) == (1, 5)

        monkeypatch.setenv("LOOKBACK_ALLOW_REDIS_DATA_LOSS", "true")
        new_client.register()
        invoke_command("push", "sample", log_path)
        assert RecordQueue("sample", "decisions").get_length() == 8
        assert risk in get_redis_status()["warnings"][0]["says"]


def test_registration_does_not_require_redis(client, closed_port, monkeypatch):
    for name, url in (("unset", ""), ("down", f"redis://127.0.0.1:{closed_port}")):
        monkeypatch.setenv("LOOKBACK_REDIS_URL", url)
        ServiceTestClient(client.directory, name).register()
    assert count_rows("systems") == 3


def test_push_to_full_redis_raises_distinct_error(client):
    with set_redis_config("maxmemory", 1), pytest.raises(RedisFullError):
        client.push(make_decisions(1))


def test_forbidden_checks_are_reported_as_not_checked(client, restrict_user):
    restrict_user("-@dangerous", "-scan")
    client.register()
    assert "not checked" in run_cli("push", "sample", write_log(client.directory, 8)).stderr
    status = get_redis_status()
    assert status["systems"][0]["backlog"] == 8
    assert ["not checked" in warning["says"] for warning in status["warnings"]] == [True, True]
    assert "INFO" in status["warnings"][0]["says"]
    assert client.run().counts.audited == 8


@pytest.mark.parametrize("has_channels", [True, False])
def test_worker_runs_as_documented_redis_user(client, monkeypatch, has_channels):
    administrator, url = connect_redis(), get_settings().require_redis_url()
    [script] = re.findall(r'redis-cli -u "\$ADMIN_URL".*?(?=```)', (ROOT / "docs/operations.md").read_text(), re.DOTALL)
    script = script if has_channels else script.replace("allchannels", "resetchannels")
    subprocess.run(script, shell=True, env=os.environ | {"ADMIN_URL": url, "PASSWORD": "secret"}, check=True)
    monkeypatch.setenv("LOOKBACK_REDIS_URL", f"redis://lookback:secret@127.0.0.1:{urlsplit(url).port}/0")
    try:
        with start_single_worker(client.directory / "worker.log", "--queues=ingest") as worker:
            app = create_app(get_settings())
            add_entries(3)
            assert enqueue_task(app, INGEST_TASK)
            worker.wait_until(lambda: count_rows("records") == 3, 60)
            if has_channels:
                worker.wait_until(lambda: app.control.ping(limit=1))
        assert get_redis_status()["warnings"] == []
    finally:
        administrator.acl_deluser("lookback")


@pytest.mark.parametrize("rule", ["-eval", "-ltrim"])
def test_missing_permission_is_named_and_loses_no_message(client, restrict_user, rule):
    client.push(make_decisions(3))
    restrict_user(rule)
    with pytest.raises(RedisCommandError, match="lacks a permission"):
        ingest.ingest_batches()
    assert connect_redis().llen(QUEUE_KEY) == 3


@pytest.mark.parametrize("rule", ["-bgrewriteaof", "-@dangerous"])
def test_erase_reports_forbidden_rewrite(client, restrict_user, rule):
    client.store(make_decisions(3))
    restrict_user(rule)
    assert "Remains: Redis refused BGREWRITEAOF" in invoke_command("erase", "sample", "--id", "d1")
    output = json.loads(invoke_command("erase", "sample", "--id", "d2", "--json"))
    assert (output["records"], len(output["remains"]), count_rows("records")) == (1, 1, 1)


def test_erase_rewrites_append_only_file_without_info_permission(client, servers, restrict_user):
    def read_redis_files():
        try:
            return b"".join(path.read_bytes() for path in (servers.redis.log_path.parent / "redis").rglob("*.aof"))
        except FileNotFoundError:  # the rewrite has just deleted it
            return read_redis_files()

    wait_until(lambda: not connect_redis().info("persistence")["aof_rewrite_in_progress"])
    client.store(make_decisions(3))
    assert b"cust-0001" in read_redis_files()
    restrict_user("-info")
    assert "Remains" not in invoke_command("erase", "sample", "--id", "d1")
    wait_until(lambda: b"cust-0001" not in read_redis_files(), 30)
