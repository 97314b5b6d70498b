"""Operational output: status, metrics and logs."""

import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from lookback.local.processes import Process
from lookback.services.audits import scheduler
from lookback.services.ingestion import ingest
from lookback.settings import get_settings
from lookback.tasks import INGEST_TASK, SCHEDULE_TASK, create_app
from tests.support.common import wait_until
from tests.support.service import connect_redis, execute_sql, invoke_command, make_decisions


def list_problem_components():
    return [problem["part"] for problem in json.loads(invoke_command("status", "--json", status=1))["problems"]]


def test_status_requires_recent_heartbeat_and_fresh_backlog(client):
    assert list_problem_components() == ["beat"]
    invoke_command("status", "--only", "mail")
    scheduler.schedule_due_runs()
    ingest.ingest_batches()
    client.push(make_decisions(40))
    assert invoke_command("status").startswith("Healthy.")
    connect_redis().decrby("lookback:sample:decisions:emptied", 3600)
    assert "sample: 40 messages waited up to 60 minutes" in invoke_command("status", status=1)
    ingest.ingest_batches()
    invoke_command("status")
    client.store([b"junk%d" % n for n in range(10)])
    execute_sql("UPDATE heartbeats SET at = at - interval '5 minutes'")
    assert list_problem_components() == ["beat", "intake"]


def test_status_reports_stale_unclaimed_run(client):
    invoke_command("run", "sample", "--period", "2025-01")
    scheduler.schedule_due_runs()
    invoke_command("status")
    execute_sql("UPDATE runs SET created_at = now() - interval '1 hour'")
    assert list_problem_components() == ["runs"]


def test_status_is_unhealthy_while_task_keeps_failing(client):
    execute_sql("ALTER TABLE arrivals ADD CONSTRAINT always_fails CHECK (false)")
    ingest_task, tick_task = (create_app(get_settings()).tasks[name] for name in (INGEST_TASK, SCHEDULE_TASK))
    for failure_count in range(1, 4):
        client.push(make_decisions(30))
        ingest_task()
        ingest_task()  # succeeds, because the failed batch is leased
        tick_task()
        output = invoke_command("status", status=int(failure_count == 3))
    assert "3 failures in" in output
    assert "queue not ingested (sample, decisions). ServiceError" in output
    assert 'lookback_problems{part="tasks"} 1' in invoke_command("status", "--prometheus", status=1)


@pytest.mark.parametrize(
    ("interval_seconds", "elapsed_seconds", "is_failing"),
    [(1, 5, True), (1, 20, False), (60, 100, True), (60, 200, False), (300, 400, True), (300, 700, False)],
)
def test_task_recovery_time_depends_on_failure_interval(
    client, closed_port, interval_seconds, elapsed_seconds, is_failing
):
    def advance_time(seconds):
        elapsed = timedelta(seconds=seconds)
        execute_sql("UPDATE task_failures SET first_at = first_at - %s, last_at = last_at - %s", elapsed, elapsed)

    settings = replace(get_settings(), redis_url=f"redis://:hunter2@127.0.0.1:{closed_port}")
    ingest_task = create_app(settings).tasks[INGEST_TASK]
    for _ in range(3):
        advance_time(interval_seconds)
        ingest_task()
    advance_time(elapsed_seconds)
    output = invoke_command("status", "--only", "tasks", status=int(is_failing))
    assert ("task failed (lookback.ingest). Cannot reach Redis" in output) == is_failing
    assert "hunter2" not in output
    advance_time(600)
    ingest_task()  # starts a new series
    invoke_command("status", "--only", "tasks")


def test_status_reports_unreachable_server_without_password(client, closed_port, monkeypatch):
    monkeypatch.setenv("LOOKBACK_REDIS_URL", f"redis://:hunter2@127.0.0.1:{closed_port}")
    assert list_problem_components() == ["beat", "redis"]
    monkeypatch.setenv("LOOKBACK_DATABASE_URL", f"postgresql://me:hunter2@127.0.0.1:{closed_port}/db")
    assert list_problem_components() == ["postgres", "redis"]
    assert "hunter2" not in invoke_command("status", status=1)
    assert "lookback_healthy 0" in invoke_command("status", "--prometheus", status=1)


def test_metrics_use_prometheus_text_format(client):
    scheduler.schedule_due_runs()
    client.store(make_decisions(4))
    client.push(make_decisions(3))
    connect_redis().rpush('lookback:a"b\n:decisions', "x")
    samples = dict(
        line.rsplit(" ", 1) for line in invoke_command("status", "--prometheus").splitlines() if line[0] != "#"
    )
    assert all(float(value) >= 0 for value in samples.values())
    assert samples['lookback_backlog_messages{system="sample"}'] == "3"
    assert samples['lookback_messages_total{system="sample"}'] == "4"
    assert (
        samples[r'lookback_unregistered_messages{key="lookback:a\"b\n:decisions"}']
        == samples["lookback_healthy"]
        == "1"
    )


def test_lightweight_commands_import_no_data_libraries(client):
    script = "import sys; from lookback.cli import app\n"
    script += "for name in ('status', 'runs', 'rejects'): app([name], standalone_mode=False)\n"
    script += "sys.exit(bool({'pandas', 'pyarrow', 'scipy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_command_crash_output_omits_record_values(service):
    script = "from lookback import cli; from lookback.services.audits import run_requests\n"
    script += "run_requests.list_runs = lambda *_: int('cust-' + '0007'); cli.main()"
    process = subprocess.run([sys.executable, "-c", script, "runs"], capture_output=True, text=True)
    assert process.returncode == 1
    assert json.loads(process.stderr.splitlines()[0])["error"] == "ValueError"
    assert "cust-0007" not in process.stderr


def test_worker_log_warns_of_disabled_persistence_and_omits_record_values(service, tmp_path):
    (tmp_path / "leaky.py").write_text(
        "import warnings\n"
        "from lookback.tasks import app\n"
        "@app.task(name='leak')\n"
        "def leak(value):\n"
        "    warnings.warn(value)\n"
        "    int(value)\n"
    )
    log_path, celery = tmp_path / "worker.log", [sys.executable, "-m", "celery", "--quiet", "-A", "leaky"]
    connect_redis().config_set("appendonly", "no")
    try:
        with Process("worker", [*celery, "worker", "--concurrency=1", "--queues=ingest"], log_path, cwd=tmp_path):
            subprocess.run([*celery, "call", "leak", '--args=["cust-0007"]'], cwd=tmp_path, check=True)
            wait_until(lambda: "ValueError" in log_path.read_text() and "does not persist" in log_path.read_text(), 60)
    finally:
        connect_redis().config_set("appendonly", "yes")
    assert "cust-0007" not in log_path.read_text()


def test_queued_tasks_are_bounded_and_have_no_expiry(service):
    script = (
        "from lookback.tasks import app, enqueue_task\nfor _ in range(50): assert enqueue_task(app, 'lookback.tick')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    waiting = connect_redis().lrange("lookback-celery:schedule", 0, -1)
    assert [json.loads(message)["headers"]["expires"] for message in waiting] == [None] * 16
