"""The service follows a Redis failover behind one address, without a restart."""

import time

import pytest

from lookback.local.workers import start_worker
from lookback.redis_queue import RedisCommandError
from lookback.services.ingestion import ingest
from lookback.settings import get_settings
from lookback.tasks import SCHEDULE_TASK, create_app, enqueue_task
from tests.support.common import wait_until
from tests.support.failover import run_replicated_redis
from tests.support.service import count_rows, encode_records, invoke_command, make_decisions
from tests.support.workers import start_single_worker


@pytest.fixture
def replicated_redis(client, tmp_path, monkeypatch):
    with run_replicated_redis(tmp_path / "redis") as servers:
        monkeypatch.setenv("LOOKBACK_REDIS_URL", servers.url)
        yield servers


def push_to_primary(servers, count, first_number):
    messages = encode_records(make_decisions(count, first_number=first_number))
    servers.primary.client.rpush("lookback:sample:decisions", *messages)


def test_first_write_after_failover_reaches_new_primary(client, replicated_redis):
    client.push(make_decisions(5))
    replicated_redis.swap_roles()
    replicated_redis.update_address()
    client.store(make_decisions(5, first_number=5))
    assert count_rows("records") == 10
    assert "Remains: The files of Redis's replicas" in invoke_command("erase", "sample", "--id", "d1")


def test_ingestion_resumes_when_address_follows_failover(client, replicated_redis):
    client.push(make_decisions(5))
    replicated_redis.swap_roles()
    with pytest.raises(RedisCommandError, match="read-only replica"):
        ingest.ingest_batches()
    replicated_redis.update_address()
    ingest.ingest_batches()
    assert count_rows("records") == 5


def test_ingestion_leaves_former_primary_that_stays_writable(client, replicated_redis, monkeypatch):
    monkeypatch.setenv("LOOKBACK_LEASE_SECONDS", "1")
    ingest.ingest_batches()
    replicated_redis.split_primaries()
    replicated_redis.update_address()
    push_to_primary(replicated_redis, 5, 0)
    wait_until(lambda: ingest.ingest_batches() or count_rows("records") == 5, 30)


def test_worker_and_beat_survive_failover_of_broker(client, replicated_redis, tmp_path):
    worker_log_path = tmp_path / "worker.log"
    with (
        start_single_worker(worker_log_path, "--queues=ingest") as worker,
        start_worker("beat", tmp_path / "beat.log", stop_timeout=0),
    ):

        def push_and_wait_for_worker():
            """Beat ingests when it cannot send the task, so only the worker's log shows that both have recovered."""
            batch_count = worker_log_path.read_text().count("batch stored")
            worker.wait_until(
                lambda: (
                    push_to_primary(replicated_redis, 1, 0)
                    or worker_log_path.read_text().count("batch stored") > batch_count + 2
                )
            )

        push_and_wait_for_worker()
        for address_delay_seconds in (0, 3):
            replicated_redis.swap_roles()
            time.sleep(address_delay_seconds)
            replicated_redis.update_address()
            push_and_wait_for_worker()
        worker.check_running()


def test_task_producer_reconnects_after_failover(replicated_redis):
    app = create_app(get_settings())
    assert enqueue_task(app, SCHEDULE_TASK)
    replicated_redis.swap_roles()
    assert not enqueue_task(app, SCHEDULE_TASK)
    replicated_redis.update_address()
    assert enqueue_task(app, SCHEDULE_TASK)
    assert replicated_redis.primary.client.llen("lookback-celery:schedule") == 2
