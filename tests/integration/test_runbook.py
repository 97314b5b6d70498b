"""The commands in the documentation run verbatim."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

from lookback.local.servers import find_executable
from lookback.services.audits import run_requests
from lookback.services.audits.verification import verify_report
from lookback.services.systems.registration import register_system
from lookback.settings import get_settings
from tests.support.common import ROOT
from tests.support.service import (
    ServiceTestClient,
    connect_redis,
    count_rows,
    execute_sql,
    find_tables_containing,
    invoke_command,
    make_decision,
    make_decisions,
)

EXAMPLES = ROOT / "schemas" / "examples"


def find_documented_commands(page, pattern):
    return re.findall(pattern, (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_documented_emitters_work_with_push_only_redis_user(client):
    def run_shell(lines, **variables):
        script = 'redis-cli() { command redis-cli -e "$@"; }\n' + lines  # -e: exit non-zero on an error reply
        subprocess.run(["bash", "-ec", script], cwd=EXAMPLES, env=os.environ | variables, check=True)

    register_system(EXAMPLES / "credit.toml")
    emitter_url = f"redis://credit:pw@127.0.0.1:{urlsplit(get_settings().require_redis_url()).port}/0"
    create_user_script, push_script = find_documented_commands("sending-logs.md", r"```sh\n(redis-cli.*?)```")
    [python_script] = find_documented_commands("sending-logs.md", r"```python\n(.*?)```")
    try:
        run_shell(create_user_script, PASSWORD="pw")
        run_shell(push_script, REDIS_URL=emitter_url)
        subprocess.run([sys.executable, "-c", python_script], env=os.environ | {"REDIS_URL": emitter_url}, check=True)
        with redis.Redis.from_url(emitter_url).pipeline(transaction=True) as batch:  # as Vector sends its batches
            batch.rpush("lookback:credit:decisions", (EXAMPLES / "decision.json").read_bytes()).execute()
        with pytest.raises(redis.exceptions.NoPermissionError):
            redis.Redis.from_url(emitter_url).lrange("lookback:credit:decisions", 0, -1)
        with pytest.raises(redis.exceptions.NoPermissionError):
            redis.Redis.from_url(emitter_url).xadd("lookback:credit:decisions", {"record": "{}"}, maxlen=1)
    finally:
        connect_redis().acl_deluser("credit")
    result = ServiceTestClient(client.directory, "credit").run("2026-11")
    assert (result.counts.audited, result.manifest.inputs["2026-11"]["outcomes"].count) == (2, 1)


@contextmanager
def backup_and_restore(directory):
    """Back up the database on entry, and restore the backup and migrate on exit."""
    backup_command, restore_command = find_documented_commands(
        "operations.md", r"pg_(?:dump|restore) --[^\n`]*DATABASE_URL[^\n`]*"
    )
    search_path = f"{Path(find_executable('pg_dump')).parent}:{os.environ['PATH']}"
    subprocess.run(backup_command, shell=True, cwd=directory, env=os.environ | {"PATH": search_path}, check=True)
    yield
    execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    subprocess.run(restore_command, shell=True, cwd=directory, env=os.environ | {"PATH": search_path}, check=True)
    invoke_command("migrate")


def test_restored_backup_verifies_reports_and_accepts_new_records(client):
    client.push(make_decisions(40))
    report = client.write_pdf(client.run())
    with backup_and_restore(client.directory):
        client.store(make_decisions(45))
    client.store(make_decisions(50))
    assert verify_report(report).state == "same"
    assert client.run().counts.audited == 50


def test_migrate_replays_erasures_after_restore(client):
    (client.directory / "training.csv").write_text("customer,amount,sex\ncust-0007,1,f\ncust-0008,2,m\n")
    client.register(top_level_keys='reference = "training.csv"')
    client.store([{"id": "d7", "paid": 1}], "outcomes")
    client.push([*make_decisions(40), b'{"customer": "cust-0007", "res'])
    report = client.write_pdf(client.run())
    with backup_and_restore(client.directory):
        invoke_command("erase", "sample", "--subject", "cust-0007")
        invoke_command("erase", "sample", "--subject", "cust-0008", "--dry-run")
    assert (find_tables_containing("cust-0007"), count_rows("records"), count_rows("outcomes")) == ([], 39, 0)
    assert verify_report(report).state == "explained"
    invoke_command("migrate")
    assert [event["action"] for event in run_requests.list_events()].count("erase") == 1

    client.store(
        [make_decision(7), make_decision(7, id="older"), make_decision(7, datetime.now(UTC).isoformat(), id="newer")]
    )
    assert execute_sql("SELECT id FROM records WHERE id NOT LIKE 'd%'") == [("newer",)]
