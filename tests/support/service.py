"""A minimal synthetic system, and helpers that drive the service with it."""

import json
import shlex
from contextlib import contextmanager
from datetime import UTC, datetime

import psycopg
import redis
from typer.testing import CliRunner

from lookback.cli import app
from lookback.database.tables import metadata
from lookback.redis_queue import RecordQueue
from lookback.services.audits import run_requests, scheduler
from lookback.services.audits.runner import execute_next_run
from lookback.services.ingestion import ingest
from lookback.services.notifications.delivery import deliver_next_email
from lookback.services.systems.registration import register_system
from lookback.settings import get_settings

SYSTEM_TEMPLATE = """\
name = "{name}"
timezone = "Europe/Berlin"
{top_level_keys}

[log]
id = "id"
time = "at"
subject = "customer"
revision = "rev"

[decision]
field = "result"
favourable = ["yes"]
unfavourable = ["no"]

[outcome]
field = "paid"
favourable = [1]
unfavourable = [0]

[features]
amount = {{ type = "number" }}

[protected]
sex = {{}}
"""
MONTHLY_SCHEDULE = """
[schedule]
every = ["month"]
start = 2025-01-01
grace = "1h"
recipients = ["officer@example.com", "deputy@example.com"]
"""


def make_decision(number, decided_at="2025-01-15T12:00:00", **overrides):
    fields = {
        "id": f"d{number}",
        "at": decided_at,
        "customer": f"cust-{number:04}",
        "sex": "fm"[number % 2],
        "amount": 100 + number % 37,
    }
    return fields | {"result": "yes" if number % 3 else "no"} | overrides


def make_decisions(count, decided_at="2025-01-15T12:00:00", first_number=0):
    return [make_decision(first_number + i, decided_at) for i in range(count)]


def encode_records(records):
    return [record if isinstance(record, bytes) else json.dumps(record).encode() for record in records]


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def execute_sql(query, *values):
    with psycopg.connect(get_settings().require_database_url(), autocommit=True) as db:
        cursor = db.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None


def count_rows(table):
    return execute_sql(f"SELECT count(*) FROM {table}")[0][0]


def find_tables_containing(*values):
    """Return the names of the tables that contain any of `values`, as text or as bytes."""
    patterns = [pattern for value in values for pattern in (value, value.encode().hex())]
    rows = execute_sql(" UNION ALL ".join(f"SELECT '{table}', t::text FROM {table} t" for table in metadata.tables))
    matches = {table for table, row in rows if any(pattern in row for pattern in patterns)}
    return [table for table in metadata.tables if table in matches]


def connect_redis():
    return redis.Redis.from_url(get_settings().require_redis_url())


@contextmanager
def set_redis_config(name, value):
    original = connect_redis().config_get(name)[name]
    connect_redis().config_set(name, value)
    try:
        yield
    finally:
        connect_redis().config_set(name, original)


def invoke_command(*arguments, status=0):
    """Run a CLI command in this process, assert that its exit code is `status`, and return its stdout."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def recompute_export(export_directory, monkeypatch):
    """Run the commands in the export's README with no server configured, and return the last one's output."""
    for name in ("LOOKBACK_DATABASE_URL", "LOOKBACK_REDIS_URL"):
        monkeypatch.delenv(name)
    monkeypatch.chdir(export_directory)
    lines = [
        line for line in (export_directory / "README.txt").read_text().splitlines() if line.startswith("    lookback")
    ]
    return [invoke_command(*shlex.split(line)[1:]) for line in lines][-1]


def process_pending_work(now=None):
    """Schedule the runs that are due at `now`, if given, then execute all runs and deliver all emails."""
    if now:
        scheduler.schedule_due_runs(parse_utc(now))
    while execute_next_run():
        pass
    while deliver_next_email():
        pass


def attempt_deliveries():
    """Make both pending emails due, attempt to deliver them, and return their states."""
    execute_sql("UPDATE outbox SET available_at = now()")
    for _ in range(2):
        deliver_next_email()
    return [state for (state,) in execute_sql("SELECT state FROM outbox ORDER BY id")]


class ServiceTestClient:
    def __init__(self, directory, name="sample"):
        self.name, self.directory, self.system_path = name, directory, directory / f"{name}.toml"

    def register(self, extra_tables="", top_level_keys="", edit=lambda text: text):
        self.system_path.write_text(
            edit(SYSTEM_TEMPLATE.format(name=self.name, top_level_keys=top_level_keys) + extra_tables)
        )
        register_system(self.system_path)
        return self

    def schedule(self, schedule_table=MONTHLY_SCHEDULE, registered_at="2024-12-20", **options):
        """Register the system with `schedule_table`, and backdate its registration to `registered_at`."""
        self.register(schedule_table, **options)
        execute_sql("UPDATE systems SET registered_at = %s WHERE name = %s", parse_utc(registered_at), self.name)
        return self

    def push(self, records, kind="decisions"):
        RecordQueue(self.name, kind).push_messages(encode_records(records))

    def store(self, records, kind="decisions"):
        self.push(records, kind)
        ingest.drain_queue(self.name)

    def run(self, period="2025-01", **options):
        run_id = run_requests.request_run(self.name, period, **options)
        process_pending_work()
        return run_requests.get_result(run_id)

    def list_runs(self):
        return run_requests.list_runs(self.name, 1000)[::-1]

    def write_pdf(self, result):
        path = self.directory / f"run-{result.manifest.run}.pdf"
        path.write_bytes(run_requests.get_documents(result.manifest.run)["report.pdf"])
        return path
