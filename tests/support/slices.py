"""A log whose records depend on each other across slices, and control over the workers that read it."""

import json
import math
import random
from contextlib import contextmanager

import psycopg

from lookback.local import loans
from lookback.period import Period
from lookback.services.audits.slice_reader import SliceReader
from lookback.services.systems.registration import register_system
from lookback.settings import copy_environment, get_settings
from tests.support.service import ServiceTestClient, execute_sql
from tests.support.workers import start_single_worker

LOAN_COUNT = 600
_SAMPLES_TABLE = "[samples]\nexplanation = 100\nstress = 100\nrecourse = 10\n"
_CREATE_BLOCKING_TRIGGER = """
    CREATE FUNCTION block_output() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF current_setting('application_name') = 'celery'
        AND (SELECT number FROM slices WHERE id = NEW.slice_id) > {number}
        THEN PERFORM pg_advisory_xact_lock_shared(1);
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER block_output BEFORE INSERT ON slice_outputs FOR EACH ROW EXECUTE FUNCTION block_output()
"""


def store_loans(directory):
    """Store January and February of a system with a model, and return its client.

    February has repeated subjects, rejects, late outcomes, and amendments whose times are in other months.
    """
    path, files = loans.write_example(directory, [Period.parse("2025-01"), Period.parse("2025-02")], LOAN_COUNT)
    text = path.read_text().replace("[log]", '[log]\nsubject = "customer"\nrevision = "revision"')
    path.write_text(text[: text.index("[schedule]")] + text[text.index("[log]") :] + _SAMPLES_TABLE)
    client, rng = ServiceTestClient(directory, register_system(path)[0]), random.Random(0)
    january, february = (
        [
            json.loads(line) | {"customer": f"customer-{rng.randrange(400)}", "revision": 1}
            for line in file.read_text().splitlines()[:LOAN_COUNT]
        ]
        for file in files
    )
    late_outcomes = [{"application": record["application"], "repaid": record.pop("repaid")} for record in february[::3]]
    client.store(january[:10] + february)
    client.store(
        [record | {"revision": 2, "result": "declined"} for record in february[:20]]
        + [record | {"revision": 2, "decided_at": "2025-03-10T12:00:00"} for record in february[20:25]]
        + [record | {"revision": 2, "decided_at": "2025-01-10T12:00:00"} for record in february[25:30]]
        + [record | {"revision": 2, "decided_at": "2025-02-10T12:00:00"} for record in january[:10]]
        + [record | {"application": None} for record in february[-3:]]
    )
    client.store(late_outcomes, "outcomes")
    return client


def set_slice_count(monkeypatch, slice_count, row_count=LOAN_COUNT + 50):
    """Set the slice size that cuts `row_count` records, by default February's, into about `slice_count` slices."""
    monkeypatch.setenv("LOOKBACK_SHARD_ROWS", str(math.ceil(row_count / slice_count)))


def call_before_slices(monkeypatch, function):
    """Call `function` before this process reads each slice. Return a list that gets the slice's table."""
    read_slice, tables = SliceReader.read_slice, []

    def call_and_read(reader, table, batches):
        tables.append(table)
        function()
        return read_slice(reader, table, batches)

    monkeypatch.setattr(SliceReader, "read_slice", call_and_read)
    return tables


def start_audit_worker(log_path):
    """Start a Celery worker with one process. No beat runs, so it gets only the tasks that a run or a test sends."""
    return start_single_worker(log_path, "--queues=audit", env=copy_environment({"PGAPPNAME": "celery"}))


@contextmanager
def pause_worker_outputs(after_number=0):
    """Block the workers of `start_audit_worker` when they store a slice above `after_number`."""
    execute_sql(_CREATE_BLOCKING_TRIGGER.format(number=after_number))
    with psycopg.connect(get_settings().require_database_url(), autocommit=True) as db:
        db.execute("SELECT pg_advisory_lock(1)")
        yield


def count_blocked_workers():
    return execute_sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")[0][0]
