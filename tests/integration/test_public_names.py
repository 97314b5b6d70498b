"""Names that release 0.1.0 exposed to scripts, emitters, brokers and stored results. Add names; never change one.

test_released_database.py covers the names that are hashed into stored digests, tombstones and seeds.
"""

import hashlib
import json
import subprocess
import sys

import msgspec
import pytest
import typer

from lookback.cli import app
from lookback.compliance.catalogue import load_catalogues
from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.services.ingestion import ingest
from lookback.settings import VARIABLES_BY_SECTION
from tests.support.release import FIXTURES
from tests.support.service import connect_redis, execute_sql, invoke_command

OPTIONS_BY_COMMAND = {
    "audit": "--out --outcomes --period --where --as-of --decisions --fail-on-findings --json",
    "backfill": "--wait --json",
    "demo": "--out",
    "diff": "--json",
    "erase": "--subject --id --dry-run --json",
    "events": "--limit --json",
    "explain": "--profile --log --model --pdf --json",
    "export": "--out --whole-records --json",
    "fetch": "--out --json",
    "findings": "--all --overdue --id --json",
    "hold": "--reason --release --json",
    "init": "--out --model --decision --encoding --sheet --columns --json",
    "migrate": "--json",
    "push": "--outcomes --query --json",
    "register": "--json",
    "rejects": "--show --retry --json",
    "respond": "--state --owner --due --until --note --json",
    "retry": "--json",
    "run": "--period --wait --out --send --where --as-of --decisions --fail-on-findings --json",
    "runs": "--limit --json",
    "send": "--to --json",
    "serve": "--local --servers-only",
    "sign-off": "--note --report --out --list --json",
    "status": "--json --prometheus --only",
    "verify": "--run --json",
}
QUEUE_BY_TASK = {
    "lookback.audit": "audit",
    "lookback.deliver": "mail",
    "lookback.expire": "audit",
    "lookback.ingest": "ingest",
    "lookback.remind": "schedule",
    "lookback.tick": "schedule",
}
CHECK_NAMES = {
    "coverage",
    "drift",
    "explanation",
    "fairness",
    "local_law_144",
    "performance",
    "recourse",
    "stress",
    "versions",
}
FRAMEWORKS = [
    "cobit", "eu-ai-act", "four-fifths", "iso-27001", "iso-42001", "itil", "nyc-local-law-144",
    "nydfs-circular-letter-7", "regulation-b", "sr-11-7", "sr-26-2",
]  # fmt: skip
VARIABLE_NAMES = (
    "ACTOR BROKER_URL DATABASE_URL LEASE_SECONDS LOG_LEVEL MAIL_FROM MODEL_TOKENS OPS_MAIL REDIS_URL SMTP_URL"
)
SYSTEM_FILE = """\
name = "names"

[log]
id = "id"
time = "time"

[decision]
field = "result"
favourable = ["yes"]
unfavourable = ["no"]

[outcome]
field = "repaid"
favourable = [1]
unfavourable = [0]
"""


@pytest.fixture
def system_path(tmp_path):
    path = tmp_path / "names.toml"
    path.write_text(SYSTEM_FILE)
    return path


def encode_record(record_id):
    return json.dumps({"id": record_id, "time": "2025-01-15", "result": "yes", "repaid": 1}).encode()


@pytest.mark.parametrize(("command_name", "expected_options"), OPTIONS_BY_COMMAND.items(), ids=list(OPTIONS_BY_COMMAND))
def test_command_and_option_names(command_name, expected_options):
    command = typer.main.get_command(app).commands[command_name]
    assert {option for parameter in command.params for option in parameter.opts} >= set(expected_options.split())


def test_system_file_and_catalogue_keys():
    text = (FIXTURES / "released_system.toml").read_text().replace('"eu-ai-act"', ", ".join(map(repr, FRAMEWORKS)))
    files = {"house-rules.toml": (FIXTURES / "released_catalogue.toml").read_bytes()}
    catalogues = load_catalogues(Bundle(parse_system(text), text, files))
    assert catalogues.keys() == {*FRAMEWORKS, "nist-ai-rmf", "house-rules.toml"}


def test_environment_variable_names():
    names = {name for variables in VARIABLES_BY_SECTION.values() for name in variables}
    assert names >= {f"LOOKBACK_{name}" for name in VARIABLE_NAMES.split()}


def test_check_names(system_path, tmp_path, blank_pdf_renderer):
    log_path = tmp_path / "decisions.jsonl"
    log_path.write_bytes(b"\n".join(encode_record(f"d{index}") for index in range(20)))
    invoke_command("audit", system_path, log_path, "--out", tmp_path / "report")
    result = json.loads((tmp_path / "report" / "results.json").read_bytes())
    assert set(result["manifest"]["checks"]) >= CHECK_NAMES


def test_celery_task_queue_and_scheduler_names(service):
    script = """
import json
from celery.app.utils import find_app
from celery.utils.imports import symbol_by_name
app = find_app("lookback.tasks")
symbol_by_name(app.conf.beat_scheduler)
print(json.dumps({
    "queues": {name: app.amqp.router.route({}, name)["queue"].name for name in app.tasks},
    "scheduled": [entry["task"] for entry in app.conf.beat_schedule.values()],
    "key_prefix": app.conf.broker_transport_options["global_keyprefix"],
}))
"""
    config = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert config["queues"].items() >= QUEUE_BY_TASK.items()
    assert set(config["scheduled"]) >= QUEUE_BY_TASK.keys() - {"lookback.audit"}
    assert config["key_prefix"] == "lookback-celery:"


def test_redis_queue_and_open_batch_keys(service, system_path):
    """Queued messages are ingested, and so is a batch that a 0.1.0 worker took but did not commit."""
    invoke_command("register", system_path)
    queue_keys = ["lookback:names:decisions", "lookback:names:outcomes"]
    with connect_redis() as client:
        for key in queue_keys:
            client.rpush(key, encode_record("queued"))
            # The token is "time taken:message count:unique id". Lua packs each message as a MessagePack string.
            client.hset(f"{key}:open", "1:1:token", msgspec.msgpack.encode([encode_record("open").decode()]))
            client.zadd(f"{key}:opened", {"1:1:token": 1})
        ingest.ingest_batches()
        for key in queue_keys:
            assert not client.exists(key, f"{key}:open", f"{key}:opened")
            assert client.exists(f"{key}:emptied")
    for table in ("records", "outcomes"):
        assert execute_sql(f"SELECT id FROM {table} ORDER BY id") == [("open",), ("queued",)]


def test_redis_tombstone_key(service, system_path):
    invoke_command("register", system_path)
    invoke_command("erase", "names", "--id", "d1")
    [(hash_key, tombstone)] = execute_sql("SELECT key, hash FROM systems JOIN tombstones ON system_id = id")
    with connect_redis() as client:
        assert client.hkeys(f"lookback:names:erased:{hashlib.sha256(hash_key).hexdigest()[:8]}") == [tombstone]
