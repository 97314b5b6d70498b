"""A run's slices: their rows, their failures and the lifetime of their outputs. The test process is the only worker."""

import json
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from lookback.database import engine, runs, slice_rows, slices
from lookback.database.leases import MAX_ATTEMPTS
from lookback.database.record_reader import SOURCES_BY_TABLE, Snapshot
from lookback.errors import InputError
from lookback.services.audits import run_requests, runner, slice_execution
from lookback.services.audits.code_version import get_code_version
from lookback.services.audits.slice_execution import execute_next_slice
from lookback.services.audits.worker_hooks import WorkerHooks
from lookback.services.privacy.erasure import erase_records
from tests.support.common import wait_until
from tests.support.console import assert_page_is_accessible, get_text, sign_in
from tests.support.service import (
    ServiceTestClient,
    count_rows,
    execute_sql,
    find_tables_containing,
    invoke_command,
    make_decision,
    make_decisions,
    process_pending_work,
)
from tests.support.slices import call_before_slices


class WorkerKilled(BaseException):
    """No handler of the service catches it, so it leaves the database as a killed process does."""


def kill_worker(*_):
    raise WorkerKilled


@pytest.fixture
def run_id(client, monkeypatch):
    """A waiting run of 120 decisions in 3 slices."""
    monkeypatch.setenv("LOOKBACK_SHARD_ROWS", "40")
    client.store(make_decisions(120))
    return run_requests.request_run(client.name, "2025-01")


def plan_slices():
    """Leave the next run with planned slices and a live lease."""
    with pytest.raises(WorkerKilled):
        runner.execute_next_run(WorkerHooks(request_workers=kill_worker))


def resume_runs():
    execute_sql("UPDATE runs SET available_at = now(), state = 'waiting' WHERE finished_at IS NULL")
    process_pending_work()


def count_slice_rows():
    return count_rows("slices"), count_rows("slice_outputs")


@contextmanager
def pause_run(monkeypatch, after_slice_count=0):
    """Execute the next run in a thread. Its slices after `after_slice_count` block until the context exits."""
    resumed, permits = threading.Event(), threading.Semaphore(after_slice_count)
    holder_state = threading.local()

    def wait_for_permit():
        is_sliced = count_rows("slices") and not getattr(holder_state, "is_main", False)
        assert not is_sliced or permits.acquire(blocking=False) or resumed.wait(180)

    def execute_run():
        holder_state.is_main = True  # small runs are read on this thread
        return runner.execute_next_run()

    call_before_slices(monkeypatch, wait_for_permit)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(execute_run)
        try:
            states = "SELECT count(*) FILTER (WHERE state = 'done'), bool_or(state = 'running') FROM slices"
            wait_until(lambda: execute_sql(states) == [(after_slice_count, True)])
            yield
        finally:
            resumed.set()
        assert future.result()


def test_slices_have_exactly_the_bodies_of_the_period(client, tmp_path):
    other_client = ServiceTestClient(tmp_path, "other").register()
    for first_number in range(0, 90, 30):
        client.store([*make_decisions(30, first_number=first_number), make_decision(first_number, id=None)])
        other_client.store(make_decisions(30, first_number=first_number))
    client.store(make_decisions(10, "2025-02-15T12:00:00", first_number=90))
    client.store([make_decision(1, "2025-02-15T12:00:00", rev=2), make_decision(90, rev=2), make_decision(2, rev=2)])
    client.store([{"id": f"d{number}", "paid": 1} for number in range(70, 110)], "outcomes")
    client.store([{"id": "d70", "paid": 0}], "outcomes")
    with engine.begin_transaction() as db:
        run = runs.get_run(db, client.run().manifest.run)
    client.store(make_decisions(5, first_number=200))

    for shard_rows in (1, 7, 1000):
        plan = slices.SlicePlan(run.id, run.last_batch, run.period, run.starts_at, run.ends_at, str(shard_rows))
        bodies_by_table = {table: Counter() for table in SOURCES_BY_TABLE}
        with engine.begin_transaction() as db:
            slice_rows.insert_slices(db, plan, run.system_id, shard_rows)
            while row_slice := slices.claim_slice(db, plan.code_version):
                assert row_slice.row_count <= shard_rows
                for bodies in slice_rows.iter_slice_bodies(db, row_slice):
                    bodies_by_table[slice_rows.get_table(row_slice)].update(bodies)
            for table, actual in bodies_by_table.items():
                batches = Snapshot(run.system_id, run.last_batch).iter_bodies(db, table, run.starts_at, run.ends_at)
                assert actual == Counter(body for bodies in batches for body in bodies)
            db.rollback()
        assert [bodies.total() for bodies in bodies_by_table.values()] == [90 + 3 + 4, 21 + 1]


def test_period_of_one_slice_stores_no_slice(client, monkeypatch):
    monkeypatch.setenv("LOOKBACK_SHARD_ROWS", "40")
    client.store(make_decisions(40))
    row_counts = []
    call_before_slices(monkeypatch, lambda: row_counts.append(count_slice_rows()))
    assert client.run().counts.audited == 40
    assert set(row_counts) == {(0, 0)}


def test_another_period_is_sliced_too(client, run_id, monkeypatch):
    client.store(make_decisions(100, "2024-12-15T12:00:00", first_number=200))
    read_tables = call_before_slices(monkeypatch, lambda: None)
    process_pending_work()
    result = run_requests.get_result(run_id)
    assert len(read_tables) == 3 + 3
    assert {label: tables["records"].count for label, tables in result.manifest.inputs.items() if tables} == {
        "2024-12": 100,
        "2025-01": 120,
    }
    assert json.loads(invoke_command("verify", client.write_pdf(result), "--json"))["state"] == "same"
    assert count_slice_rows() == (0, 0)


def test_schema_drift_is_found_in_the_statistics_of_other_workers(client, monkeypatch):
    monkeypatch.setenv("LOOKBACK_SHARD_ROWS", "40")
    client.store([record | {"amount": "1,234"} for record in make_decisions(120)])
    run_id = run_requests.request_run(client.name, "2025-01")
    plan_slices()
    assert [execute_next_slice() for _ in range(4)] == [True, True, True, False]
    resume_runs()
    assert "decimal or a thousands separator" in run_requests.get_run(run_id)["error"]
    assert count_slice_rows() == (0, 0)


def test_erasure_in_mid_run_deletes_outputs_and_refuses_late_ones(client, run_id, monkeypatch):
    with pause_run(monkeypatch, after_slice_count=1):
        assert count_slice_rows() == (3, 1)
        erase_records(client.name, subject="cust-0100")
        assert count_slice_rows() == (0, 0)
    assert count_slice_rows() == (0, 0)
    assert not find_tables_containing("cust-0100")
    process_pending_work()
    assert run_requests.get_result(run_id).counts.audited == 119


@pytest.mark.parametrize("state", ["done", "failed"])
def test_temporary_files_are_freed_when_the_run_ends(run_id, monkeypatch, spill_directory, state):
    def count_temporary_files():
        return sum(path.resolve().parent == spill_directory for path in Path("/proc/self/fd").iterdir())

    def render_or_fail(*arguments):
        file_counts.append(count_temporary_files())
        if state == "failed":
            raise InputError("The logo is not an image.")
        return render_report(*arguments)

    file_counts, render_report = [], runner.render_report
    monkeypatch.setattr(runner, "render_report", render_or_fail)
    monkeypatch.setattr(runner.logger, "disabled", True)  # pytest keeps each log record, and so the error's frames
    process_pending_work()
    assert run_requests.get_run(run_id)["state"] == state
    assert file_counts[0] > count_temporary_files() == 0


def test_output_is_refused_after_a_reset_or_a_lost_lease(client, run_id):
    plan_slices()
    with engine.begin_transaction() as db:
        first_claim = slices.claim_slice(db, get_code_version())
        slices.reschedule_slice(db, first_claim, timedelta(0))
        second_claim = slices.claim_slice(db, get_code_version())
        assert first_claim.id == second_claim.id
        assert not slices.finish_slice(db, first_claim, b"output")
        runs.reset_run(db, run_id)
    plan_slices()
    with engine.begin_transaction() as db:
        assert slices.claim_slice(db, get_code_version()).attempt == first_claim.attempt
        assert not slices.finish_slice(db, first_claim, b"output")
    assert count_slice_rows() == (3, 0)


def test_output_of_several_parts_is_read_whole(run_id):
    plan_slices()
    output = bytes(range(251)) * 40_000
    with engine.begin_transaction() as db:
        row_slice = slices.claim_slice(db, get_code_version())
        assert slices.finish_slice(db, row_slice, output)
        plan = slices.SlicePlan(
            run_id, row_slice.last_batch, "2025-01", row_slice.starts_at, row_slice.ends_at, get_code_version()
        )
        assert slices.read_output(db, plan, row_slice.number) == output
    assert count_rows("slice_outputs") == 3


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError("cust-0001"), "failed 5 times. ValueError: see the log."),
        (InputError("The system file is wrong."), "The system file is wrong."),
    ],
)
def test_slice_that_always_fails_ends_its_run(run_id, monkeypatch, error, expected):
    def raise_error():
        raise error

    call_before_slices(monkeypatch, raise_error)
    process_pending_work()
    run = run_requests.get_run(run_id)
    assert (run["state"], run["error"][-len(expected) :]) == ("failed", expected)
    assert count_slice_rows() == (0, 0)


def test_slice_that_always_kills_its_worker_ends_its_run(run_id, monkeypatch):
    plan_slices()
    assert execute_next_slice()
    monkeypatch.setenv("LOOKBACK_LEASE_SECONDS", "1")
    execute_sql("SELECT pg_sleep_until(pg_postmaster_start_time() + interval '1 second')")
    for _ in range(MAX_ATTEMPTS):
        with engine.begin_transaction() as db:
            assert slices.claim_slice(db, get_code_version()).number == 2
        execute_sql("UPDATE slices SET available_at = now()")
    resume_runs()
    assert run_requests.get_run(run_id)["error"].startswith("Slice 2 of 2025-01 failed 5 times: its worker was killed")
    assert count_slice_rows() == (0, 0)


def test_workers_of_different_versions_do_not_mix_outputs(run_id, monkeypatch):
    plan_slices()
    assert execute_next_slice()
    execute_sql("UPDATE slices SET code_version = 'other'")
    execute_sql("UPDATE slice_outputs SET data = 'another format'")
    assert not slice_execution.execute_next_slice()
    resume_runs()
    assert run_requests.get_result(run_id).counts.audited == 120


def test_code_version_changes_with_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr("lookback.services.audits.code_version.files", lambda _: tmp_path)
    versions = []
    for source in ("LIMIT = 1", "LIMIT = 2", "LIMIT = 1"):
        (tmp_path / "module.py").write_text(source)
        versions.append(get_code_version.__wrapped__())
    assert versions[0] == versions[2] != versions[1]


def test_each_step_of_a_run_resets_its_timeout(run_id):
    steps = []
    runner.execute_next_run(WorkerHooks(reset_timeout=lambda: steps.append(run_requests.get_run(run_id)["progress"])))
    assert {"step": "Reading 2025-01", "slices_done": 3, "slices_total": 3} in steps
    assert any(progress["step"].startswith("Checking") for progress in filter(None, steps))


def test_run_plans_again_after_the_table_is_rewritten(client, run_id, monkeypatch):
    with pause_run(monkeypatch, after_slice_count=1):
        execute_sql("CLUSTER records USING records_hour")
    assert execute_sql("SELECT state, tries FROM runs") == [("waiting", 0)]
    resume_runs()
    result = run_requests.get_result(run_id)
    assert result.counts.audited == 120
    assert json.loads(invoke_command("verify", client.write_pdf(result), "--json"))["state"] == "same"


def test_run_plans_again_after_postgres_crashes(run_id, servers):
    plan_slices()
    assert execute_next_slice()
    servers.postgres.child.send_signal(signal.SIGQUIT)
    servers.postgres.child.wait()
    servers.postgres.start()
    servers.wait_until_ready()
    assert count_slice_rows() == (0, 0)
    resume_runs()
    assert run_requests.get_result(run_id).counts.audited == 120


def test_only_worker_executes_a_small_run_during_a_large_one(run_id, monkeypatch, tmp_path):
    clients = [ServiceTestClient(tmp_path, name).register() for name in ("large", "small")]
    for client, row_count in zip(clients, (120, 30), strict=True):
        client.store(make_decisions(row_count))
    with pause_run(monkeypatch):
        large_id, small_id = (run_requests.request_run(client.name, "2025-01") for client in clients)
        wait_until(lambda: run_requests.get_run(small_id)["state"] == "done")
        assert [run_requests.get_run(other_id)["state"] for other_id in (run_id, large_id)] == ["running", "waiting"]
    assert [run_requests.get_result(other_id).counts.audited for other_id in (run_id, small_id)] == [120, 30]


def test_progress_is_shown_in_every_interface(run_id, monkeypatch, web, page):
    expected, text = {"step": "Reading 2025-01", "slices_done": 2, "slices_total": 3}, "(2 of 3 slices done)"
    api = web.connect_with_token("viewer")
    sign_in(page, web.create_link("operator"))
    steps = []
    with ThreadPoolExecutor(1) as executor, pause_run(monkeypatch, after_slice_count=2):
        executor.submit(run_requests.wait_for_run, run_id, steps.append)
        wait_until(lambda: f"Run {run_id} is running: Reading 2025-01 {text}" in steps)
        assert api.get(f"/api/v1/runs/{run_id}").json()["progress"] == expected
        [system] = json.loads(invoke_command("status", "--json", "--only", "runs"))["systems"]
        assert system["active_runs"] == [{"run": run_id, "period": "2025-01", "progress": expected}]
        assert text in invoke_command("status", "--only", "runs")
        assert text in invoke_command("runs")
        for path in (f"runs/{run_id}", "operations"):
            page.goto(f"{web.url}/{path}")
            assert "2 of 3 slices done" in get_text(page)
            assert_page_is_accessible(page)
    assert api.get(f"/api/v1/runs/{run_id}").json()["progress"] is None
