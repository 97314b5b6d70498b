"""Real Celery workers share a run's slices, and the result depends on neither them nor the slice count."""

import logging
from functools import partial

from lookback import tasks
from lookback.services.audits import run_requests
from lookback.services.audits.runner import execute_next_run
from lookback.services.audits.worker_hooks import WorkerHooks
from lookback.settings import get_settings
from tests.support.common import wait_until
from tests.support.service import count_rows, execute_sql, make_decisions
from tests.support.slices import (
    call_before_slices,
    count_blocked_workers,
    pause_worker_outputs,
    set_slice_count,
    start_audit_worker,
    store_loans,
)


def get_comparable_parts(result):
    assert not result.manifest.crashed
    return result.counts, result.measures, result.manifest.input_digest, result.manifest.repeated


def test_measures_are_the_same_for_any_slices_and_workers(service, blank_pdf_renderer, tmp_path, monkeypatch, caplog):
    client, log_paths = store_loans(tmp_path / "inputs"), [tmp_path / "a.log", tmp_path / "b.log"]
    caplog.set_level(logging.INFO, "lookback")

    def count_worker_events(event):
        return [path.read_text().count(event) for path in log_paths]

    with (
        start_audit_worker(log_paths[0]),
        start_audit_worker(log_paths[1]),
        tasks.create_app(get_settings()) as app,
    ):
        expected = client.run("2025-02")
        assert (expected.counts.received, expected.counts.rejected) == (600 - 5 + 3, 3)  # 5 move to January
        assert expected.select(check="stress")
        set_slice_count(monkeypatch, 7)
        assert get_comparable_parts(client.run("2025-02")) == get_comparable_parts(expected)

        wait_until(lambda: count_worker_events("worker ready") == [1, 1])
        assert count_worker_events("slice done") == [0, 0]
        hooks = WorkerHooks(request_workers=partial(tasks.enqueue_task, app, tasks.AUDIT_TASK))
        set_slice_count(monkeypatch, 64)
        run_id = run_requests.request_run(client.name, "2025-02")
        call_before_slices(monkeypatch, partial(wait_until, lambda: sum(count_worker_events("slice done")) > 2))
        assert execute_next_run(hooks)
    assert get_comparable_parts(run_requests.get_result(run_id)) == get_comparable_parts(expected)
    assert max(record.slices for record in caplog.records if record.msg == "slices read") >= 64
    assert count_rows("slices") == count_rows("slice_outputs") == 0


def test_killed_workers_cost_only_their_own_slices(client, tmp_path, monkeypatch):
    client.store(make_decisions(140))
    expected = client.run()
    set_slice_count(monkeypatch, 7, row_count=140)
    run_id = run_requests.request_run(client.name, "2025-01")
    with (
        pause_worker_outputs(after_number=2),
        start_audit_worker(tmp_path / "holder.log") as holder,
        tasks.create_app(get_settings()) as app,
    ):
        tasks.enqueue_task(app, tasks.AUDIT_TASK)
        wait_until(lambda: count_rows("slice_outputs") == 2 and count_blocked_workers())
        with start_audit_worker(tmp_path / "helper.log") as helper:
            wait_until(lambda: "worker ready" in (tmp_path / "helper.log").read_text())
            blocked_count = count_blocked_workers()
            tasks.enqueue_task(app, tasks.AUDIT_TASK)
            wait_until(lambda: count_blocked_workers() > blocked_count)
            helper.kill()
        holder.kill()

    monkeypatch.setenv("LOOKBACK_LEASE_SECONDS", "5")
    execute_sql("SELECT pg_sleep_until(pg_postmaster_start_time() + interval '5 seconds')")
    execute_sql("UPDATE slices SET available_at = now(); UPDATE runs SET available_at = now()")
    read_tables = call_before_slices(monkeypatch, lambda: None)
    assert execute_next_run()
    assert len(read_tables) == 7 - 2
    assert get_comparable_parts(run_requests.get_result(run_id)) == get_comparable_parts(expected)
    assert count_rows("slices") == count_rows("slice_outputs") == 0
