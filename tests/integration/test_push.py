"""The sources of `push`, its wait for a full Redis, and the JSON output of the commands."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from typer.testing import CliRunner

from lookback.cli import app
from lookback.errors import InputError, LookbackError, ServiceError
from lookback.services.ingestion import ingest
from lookback.services.ingestion.push import push_files
from lookback.settings import get_settings
from tests.support.service import (
    connect_redis,
    count_rows,
    execute_sql,
    invoke_command,
    make_decisions,
    process_pending_work,
    set_redis_config,
)


def write_csv(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(records).to_csv(path, index=False)
    return path


def run_json_command(*arguments, status=0):
    return json.loads(invoke_command(*arguments, "--json", status=status))


def count_stored_records():
    ingest.drain_queue("sample")
    return count_rows("records")


def test_directory_can_be_pushed_again_as_it_grows(client):
    directory = client.directory / "exports"
    write_csv(directory / "a.csv", make_decisions(5))
    for name in (".hidden", "_SUCCESS", "b.csv.part"):
        (directory / name).write_text("not,a\nlog,file\n")
    (directory / "empty.csv").touch()
    assert run_json_command("push", "sample", directory) == {"system": "sample", "kind": "decisions", "pushed": 5}
    write_csv(directory / "day=2" / "b.csv", make_decisions(7, first_number=5))
    assert run_json_command("push", "sample", directory)["pushed"] == count_stored_records() == 12


@pytest.mark.parametrize("count", [0, 5])
def test_standard_input(client, count):
    content = "".join(f"{json.dumps(record)}\n" for record in make_decisions(count))
    result = CliRunner().invoke(app, ["push", "sample", "-"], input=content, catch_exceptions=False)
    assert (result.stdout, count_stored_records()) == (f"Pushed {count} records.\n", count)


def test_postgres_query_is_idempotent(client, monkeypatch):
    query = """
        SELECT 'd' || n AS id, timestamptz '2025-01-15 12:00+01' AS at, 'a :b 5%' AS note, 'f'::text AS sex,
            1.234::numeric AS amount, 'yes' AS result, md5(n::text)::uuid AS customer
        FROM generate_series(1, 10020) n
    """
    monkeypatch.setenv("LOOKBACK_SOURCE_URL", get_settings().require_database_url())
    for _ in range(2):
        assert run_json_command("push", "sample", "--query", query)["pushed"] == count_stored_records() == 10020
    record = json.loads(execute_sql("SELECT body FROM records LIMIT 1")[0][0])
    assert (record["amount"], record["note"]) == (1.234, "a :b 5%")


def test_sqlite_query_is_validated_and_changes_nothing(client):
    path = client.directory / "loans.db"
    with closing(sqlite3.connect(path)) as source:
        pd.DataFrame(make_decisions(30)).to_sql("loans", source, index=False)
    for query, message in [
        ("SELECT id, at FROM loans", "has no field"),
        ("SELECT *, id FROM loans", "several columns named 'id'"),
        ("SELECT * FROM absent", "no such table"),
        ("DELETE FROM loans", "nothing was pushed"),
    ]:
        with pytest.raises(InputError, match=message):
            invoke_command("push", "sample", f"sqlite:///{path}", "--query", query)
    invoke_command("push", "sample", f"sqlite:///{path}", "--query", "SELECT * FROM loans")
    assert count_stored_records() == 30


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:s3cret@127.0.0.1:{port}/loans",
        "postgresql://user@127.0.0.1:{port}/loans?password=s3cret&connect_timeout=s3cret",
        "postgresql://user:a@s3cret@127.0.0.1:{port}/loans",
        "absent://user:s3cret@127.0.0.1:{port}/loans",
    ],
)
@pytest.mark.parametrize("options", [[], ["--query", "SELECT 1"]])
def test_errors_omit_the_password(client, closed_port, url, options):
    with pytest.raises(LookbackError) as error:
        invoke_command("push", "sample", url.format(port=closed_port), *options)
    assert "s3cret" not in str(error.value)


def test_push_of_more_than_maxmemory_waits_for_the_workers(client):
    path = write_csv(client.directory / "log.csv", [record | {"note": "x" * 1000} for record in make_decisions(6000)])
    steps = []

    def drain_when_waiting(step):
        steps.append(step)
        if "waiting" in step:
            ingest.drain_queue("sample")

    with set_redis_config("maxmemory", connect_redis().info("memory")["used_memory"] + 2_000_000):
        assert push_files("sample", [path], "decisions", drain_when_waiting) == 6000
    assert any(step.endswith("Redis is full: waiting for the workers") for step in steps)
    assert (count_stored_records(), steps[-1]) == (6000, "Pushed 6,000 of 6,000 records")


def test_push_times_out_if_nothing_drains_redis(client, monkeypatch):
    path = write_csv(client.directory / "log.csv", make_decisions(5))
    monkeypatch.setattr("lookback.services.ingestion.backpressure._TIMEOUT_LEASE_COUNT", 0)
    with set_redis_config("maxmemory", 1), pytest.raises(ServiceError, match=r"Pushed 0 of 5 records.*no worker"):
        push_files("sample", [path], "decisions")


def test_commands_print_one_json_value(client):
    path, output_directory = write_csv(client.directory / "log.csv", make_decisions(30)), client.directory / "report"
    assert run_json_command("register", client.system_path)["changed"] is False
    assert run_json_command("init", path, "--out", client.directory / "draft.toml")["path"].endswith("draft.toml")
    invoke_command("push", "sample", path)
    assert run_json_command("run", "sample", "--period", "2025-01") == {"run": 1}
    assert run_json_command("backfill", "sample", "2025-02", "2025-02") == [{"run": 2}]
    assert run_json_command("run", "sample", "--period", "2025-01", "--where", "absent=1") == {"run": 3}
    process_pending_work()
    assert run_json_command("retry", 3) == {"run": 3}
    assert run_json_command("send", 1, "--to", "a@example.com") == {"run": 1, "recipients": ["a@example.com"]}
    fetched = run_json_command("fetch", 1, "--out", output_directory)
    audited = run_json_command("audit", client.system_path, path, "--period", "2025-01", "--out", output_directory)
    assert (fetched["counts"]["audited"], fetched) == (30, audited | {"run": 1})
