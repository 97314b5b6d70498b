"""A private service for benchmarks, and functions that load records into it."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks.workload import MONTH, encode_messages
from lookback.local.mail_sink import MailSink
from lookback.local.servers import run_local_servers
from lookback.redis_queue import RecordQueue
from lookback.services.ingestion import ingest
from lookback.services.systems.registration import migrate_database
from lookback.settings import get_settings

_CHUNK_ROWS = 500_000


@contextmanager
def run_private_service():
    """Start private servers, point the environment at them, and yield a temporary directory and the mail sink."""
    with tempfile.TemporaryDirectory() as directory, run_local_servers(Path(directory)) as servers, MailSink() as sink:
        os.environ.update(servers.settings | sink.settings, LOOKBACK_BROKER_URL="")
        migrate_database()
        yield Path(directory), sink


def connect_database():
    return psycopg.connect(get_settings().require_database_url(), autocommit=True)


def enqueue_messages(name, bodies):
    for start in range(0, len(bodies), 10_000):
        RecordQueue(name, "decisions").push_messages(bodies[start : start + 10_000])


def store_decisions(workload, name, row_count, period=MONTH, vacuum=True):
    """Ingest `row_count` generated decisions in this process, through Redis."""
    for start in range(0, row_count, _CHUNK_ROWS):
        seed = period.start.toordinal() * 1000 + start // _CHUNK_ROWS
        enqueue_messages(
            name, encode_messages(workload.generate_decisions(min(_CHUNK_ROWS, row_count - start), seed, period))
        )
        ingest.drain_queue(name)
    if vacuum:
        run_maintenance()


def run_maintenance():
    """Run VACUUM and CHECKPOINT, so that Postgres does not start them during the next measurement."""
    with connect_database() as db:
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def wait_until(condition, interval_seconds=0.02):
    deadline = time.monotonic() + 3600
    while not condition():
        assert time.monotonic() < deadline, "the condition was not met within an hour"
        time.sleep(interval_seconds)
