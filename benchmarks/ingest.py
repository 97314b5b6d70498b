"""Ingestion rate from Redis to Postgres through Celery workers, compared with a plain COPY and a task per record."""

import argparse
import json
import sys
from datetime import datetime

import redis

from benchmarks.service import (
    connect_database,
    enqueue_messages,
    measure_seconds,
    run_maintenance,
    run_private_service,
    wait_until,
)
from benchmarks.workload import MONTH, Workload, encode_messages
from lookback.local import workers
from lookback.local.processes import Process, install_exit_signal_handlers
from lookback.services.systems.registration import register_system
from lookback.settings import get_settings

QUEUE_KEY = "lookback:bench:decisions"
_PER_RECORD_TASK_COUNT = 10_000
# In id order, so that the index builds without a merge. The suffix keeps these ids distinct from the workload's.
_INSERT_NARROW_ROWS = """
    INSERT INTO records (batch, time, system_id, amendment, id, body)
    SELECT 0, CAST(%(end)s AS timestamptz) - (number * 8760 / %(row_count)s + 1) * interval '1 hour',
        (SELECT id FROM systems), false, (10000000000000000 + number * (90000000000000000 / %(row_count)s)) || 's', '{}'
    FROM (SELECT generate_series(0, CAST(%(row_count)s AS bigint) - 1) AS number) numbers
"""


def count_records(db):
    return db.execute("SELECT count(*) FROM records").fetchone()[0]


def truncate_records(db):
    db.execute("TRUNCATE records")
    run_maintenance()


def store_narrow_rows(db, row_count):
    """Replace the records by `row_count` rows of earlier months, with ids that are distributed like the workload's.

    The indexes are built afterwards, at the fill factor that inserts in random order produce.
    """
    db.execute("TRUNCATE records")
    definitions = dict(db.execute("SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'records'"))
    db.execute(f"DROP INDEX {', '.join(definitions)}")
    db.execute(_INSERT_NARROW_ROWS, {"row_count": row_count, "end": MONTH.start})
    db.execute("SET maintenance_work_mem = '1GB'")
    for name, definition in definitions.items():
        db.execute(definition.replace(" WHERE ", " WITH (fillfactor = 70) WHERE "))
        db.execute(f"ALTER INDEX {name} RESET (fillfactor)")
    run_maintenance()


def measure_best_rate(db, measure_rate):
    """Return the highest of three rates, each measured on an empty table."""
    return max(truncate_records(db) or measure_rate() for _ in range(3))


def measure_copy_rate(db, bodies):
    """Return the rate of a binary COPY of prepared rows into the records table, with its indexes."""
    keys = (json.loads(body) for body in bodies)
    rows = [
        (0, datetime.fromisoformat(f"{key['decided_at']}Z"), 0, False, key["id"], body)
        for key, body in zip(keys, bodies, strict=True)
    ]

    def copy_rows():
        columns = "batch, time, system_id, amendment, id, body"
        with db.cursor().copy(f"COPY records ({columns}) FROM STDIN (FORMAT BINARY)") as stream:
            stream.set_types(["int8", "timestamptz", "int4", "bool", "text", "bytea"])
            for row in rows:
                stream.write_row(row)

    return len(bodies) / measure_seconds(copy_rows)


def measure_task_per_record_rate(db, bodies, log_path):
    from benchmarks.task_per_record import store_record

    for body in bodies:
        store_record.delay(body.decode())
    command = [sys.executable, "-m", "celery", "-A", "benchmarks.task_per_record", "worker", "--concurrency=2"]
    with Process("worker", command, log_path):
        wait_until(lambda: count_records(db))
        return (len(bodies) - count_records(db)) / measure_seconds(
            lambda: wait_until(lambda: count_records(db) == len(bodies))
        )


def measure_worker_rate(db, client, bodies, *, stream=False):
    """Return the rate from the appearance of the backlog, including beat's next tick, to its last acknowledgement."""
    initial_count, staging_key = count_records(db), "lookback:waiting:decisions"
    if stream:
        for start in range(0, len(bodies), 10_000):
            with client.pipeline(transaction=False) as pipeline:
                for body in bodies[start : start + 10_000]:
                    pipeline.xadd(staging_key, {"record": body})
                pipeline.execute()
    else:
        enqueue_messages("waiting", bodies)
    wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    client.rename(staging_key, QUEUE_KEY)
    get_length = client.xlen if stream else client.llen
    elapsed_seconds = measure_seconds(
        lambda: wait_until(lambda: not get_length(QUEUE_KEY) and not client.exists(f"{QUEUE_KEY}:open"))
    )
    client.delete(QUEUE_KEY)
    assert count_records(db) == initial_count + len(bodies)
    return len(bodies) / elapsed_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--stored", type=int, default=0, help="also measure with this many rows stored")
    parser.add_argument("--list-only", action="store_true", help="skip the stream and the task for each record")
    install_exit_signal_handlers()
    options, workload = parser.parse_args(), Workload()
    bodies = encode_messages(workload.generate_decisions(options.size))
    with run_private_service() as (directory, _), connect_database() as db:
        client = redis.Redis.from_url(get_settings().require_redis_url(), socket_timeout=120)
        log_path = directory / "workers.log"
        register_system(workload.write_system(directory))
        copy_rate = measure_best_rate(db, lambda: measure_copy_rate(db, bodies))
        print(f"Bare COPY: {copy_rate:,.0f} a second.", flush=True)
        if not options.list_only:
            truncate_records(db)
            # Celery writes several times for each task, and needs no durability.
            client.config_set("appendfsync", "everysec")
            per_record_rate = measure_task_per_record_rate(db, bodies[:_PER_RECORD_TASK_COUNT], log_path)
            client.config_set("appendfsync", "always")
            print(f"A task for each record: {per_record_rate:,.0f} a second.", flush=True)
        with workers.run_workers(log_path):
            list_rate = measure_best_rate(db, lambda: measure_worker_rate(db, client, bodies))
            print(f"List: {list_rate:,.0f} a second; {list_rate / copy_rate:.2f} of COPY.", flush=True)
            if not options.list_only:
                print(f"List: {list_rate / per_record_rate:.0f} times the tasks.", flush=True)
                rate = measure_best_rate(db, lambda: measure_worker_rate(db, client, bodies, stream=True))
                print(f"Stream: {rate:,.0f} a second; {rate / list_rate:.2f} of the list's rate.", flush=True)
            if options.stored:
                store_narrow_rows(db, options.stored)
                prefilled_rate = measure_worker_rate(db, client, bodies)
                print(
                    f"List, {options.stored:,} rows stored: {prefilled_rate:,.0f} a second; "
                    f"{prefilled_rate / list_rate:.2f} of the rate."
                )


if __name__ == "__main__":
    main()
