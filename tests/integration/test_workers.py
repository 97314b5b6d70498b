"""Real Celery workers, under fault injection and on hosts that share only Postgres and Redis."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from benchmarks.faults import FAULTS, run_fault_injection
from lookback.errors import ServiceError
from lookback.local import loans
from lookback.local.processes import Process
from lookback.local.workers import start_worker, supervise_processes
from lookback.period import Period
from lookback.redis_queue import RecordQueue
from lookback.services.audits import run_requests
from lookback.services.systems.registration import register_system
from lookback.settings import get_settings
from tests.support.common import wait_until
from tests.support.service import ServiceTestClient
from tests.support.workers import start_single_worker

# The stubs keep the audit's libraries from loading. `sum` hangs while it holds the GIL.
HANGING_WORKER_SCRIPT = """
import itertools, os, sys, time, types
from lookback import tasks

def execute_next_run(hooks):
    for _ in range(25):
        time.sleep(0.1)
        hooks.reset_timeout()
    os.write(1, b"advanced for longer than the timeout")
    sum(itertools.repeat(0))

stub = types.SimpleNamespace(execute_next_run=execute_next_run, execute_next_slice=None)
stub.load_audit_dependencies = stub.match_fonts = lambda: None
for name in ("audits.runner", "audits.slice_execution", "audits.warm_up"):
    sys.modules["lookback.services." + name] = stub
sys.modules["lookback.rendering.warm_up"] = stub
tasks.AUDIT_TIMEOUT_SECONDS = 2
tasks.enqueue_task(tasks.app, tasks.AUDIT_TASK)
tasks.app.worker_main(["worker", "--queues=audit", "--concurrency=1"])
"""


def test_no_data_is_lost_under_fault_injection(tmp_path):
    metrics = run_fault_injection(
        tmp_path, 6_000, seed=1, month_count=1, lease_seconds=5, duration_seconds=2, audit_worker_count=1
    )
    assert all(metrics[f"faults: {fault}"] for fault in (*FAULTS, "audit"))
    assert metrics["runs that needed another attempt"]
    assert metrics["slices that needed another attempt"]
    assert (metrics["reports"], metrics["emails"]) == (2, 4)


def test_two_hosts_share_load_and_match_single_host_results(service, blank_pdf_renderer, tmp_path):
    system, files = loans.write_example(tmp_path / "inputs", [Period.parse("2025-01"), Period.parse("2025-02")], 400)
    system.write_text(system.read_text().replace('grace = "2s"', 'grace = "9d"'))
    name, _ = register_system(system)
    messages = [line for file in files for line in file.read_bytes().splitlines()]
    shutil.rmtree(tmp_path / "inputs")
    home_directories = [tmp_path / "a", tmp_path / "b"]

    def start_host(home):
        home.mkdir()
        environment = os.environ | dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(home))
        return start_single_worker(home / "log", cwd=home, env=environment)

    def count_log_events(event):
        return [(home / "log").read_text().count(event) for home in home_directories]

    with start_host(home_directories[0]), start_host(home_directories[1]), start_worker("beat", stop_timeout=0):
        wait_until(
            lambda: (
                all(count_log_events("worker ready"))
                and (RecordQueue(name, "decisions").push_messages(messages) or all(count_log_events("batch stored")))
            )
        )
        with psycopg.connect(get_settings().require_database_url()) as db:
            db.execute("LOCK TABLE blobs IN SHARE MODE")  # so that the first run keeps its host busy
            run_ids = [run_requests.request_run(name, period) for period in ("2025-Q1", "2025")]
            wait_until(lambda: all(count_log_events("run started")))
        results = [run_requests.get_result(run_requests.wait_for_run(run_id)["run"]) for run_id in run_ids]
    assert count_log_events("run started") == [1, 1]
    expected = ServiceTestClient(tmp_path, name).run("2025")
    assert expected.select(check="stress")
    assert (results[1].counts, results[1].measures) == (expected.counts, expected.measures)
    assert results[1].manifest.input_digest == expected.manifest.input_digest


def test_audit_process_is_killed_only_when_it_makes_no_progress(service, tmp_path):
    log_path = tmp_path / "log"
    with Process("worker", [sys.executable, "-u", "-c", HANGING_WORKER_SCRIPT], log_path, stop_timeout=0) as worker:
        worker.wait_until(lambda: "SIGALRM" in log_path.read_text())
        assert "advanced for longer than the timeout" in log_path.read_text()
        worker.check_running()


def test_serve_warns_without_smtp_and_writes_env_file_usable_by_redis_cli(tmp_path):
    log_path, data_directory = tmp_path / "log", tmp_path / "data"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOOKBACK_")}
    with Process(
        "serve",
        [sys.executable, "-u", "-m", "lookback", "serve", "--local", str(data_directory)],
        log_path,
        env=environment,
    ) as serve:
        serve.wait_until(lambda: "Workers and beat are running" in log_path.read_text())
        ping = '. ./env && redis-cli -u "$LOOKBACK_REDIS_URL" PING'
        assert subprocess.run(ping, shell=True, cwd=data_directory, capture_output=True, text=True).stdout == "PONG\n"
    assert "No email will be sent. LOOKBACK_SMTP_URL is not set." in log_path.read_text()


def test_serve_with_servers_only_starts_no_workers(tmp_path):
    log_path, data_directory = tmp_path / "log", tmp_path / "data"
    command = [sys.executable, "-u", "-m", "lookback", "serve", "--local", str(data_directory), "--servers-only"]
    with Process("serve", command, log_path) as serve:
        serve.wait_until(lambda: "Postgres and Redis are up" in log_path.read_text())
        status_command = f". ./env && {sys.executable} -m lookback status --only postgres"
        assert subprocess.run(status_command, shell=True, cwd=data_directory).returncode == 0
        children = Path(f"/proc/{serve.child.pid}/task/{serve.child.pid}/children").read_text().split()
        assert sorted(Path(f"/proc/{pid}/comm").read_text().strip() for pid in children) == ["postgres", "redis-server"]


def test_supervisor_restarts_process_unless_it_exits_before_min_uptime(tmp_path, monkeypatch):
    monkeypatch.setattr("lookback.local.workers.MIN_UPTIME_SECONDS", 1.9)
    script = "echo started >> starts; test -e once || { touch once; sleep 2; }; exit 7"
    with (
        Process("worker", ["sh", "-c", script], cwd=tmp_path) as process,
        pytest.raises(ServiceError, match="status 7"),
    ):
        supervise_processes([process])
    assert (tmp_path / "starts").read_text().count("started") == 2


def test_lost_broker_connection_closes_with_unacknowledged_task(service, tmp_path):
    """Celery reaches this state when Redis is killed. An exception from `close` would terminate the worker."""
    script = (
        "from lookback.tasks import app, enqueue_task\n"
        "enqueue_task(app, 'lookback.tick')\n"
        "connection = app.connection_for_read()\n"
        "channel = connection.default_channel\n"
        "assert channel.basic_get('schedule')\n"
        "connection.transport.client = None\n"
        "channel.close()\n"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
