"""Each period gets exactly one scheduled report, despite clock changes, worker failures and server outages."""

import json
import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from lookback import logs
from lookback.checks import fairness
from lookback.database import engine, runs
from lookback.errors import InputError, ServiceError
from lookback.rendering.overview import build_overview
from lookback.results.manifest import LateArrivals
from lookback.services.audits import run_requests, runner, scheduler
from tests.support.service import (
    MONTHLY_SCHEDULE,
    ServiceTestClient,
    count_rows,
    execute_sql,
    invoke_command,
    make_decision,
    make_decisions,
    parse_utc,
    process_pending_work,
)

DAILY_SCHEDULE = MONTHLY_SCHEDULE.replace("month", "day")


def list_period_states(client):
    return [(row["period"], row["state"]) for row in client.list_runs()]


def expire_leases():
    """Expire the lease or retry delay of every run."""
    execute_sql("UPDATE runs SET available_at = now()")


def shorten_lease(monkeypatch):
    """Set the lease duration to 1 s, and wait until Postgres has been up for that long, so that leases can expire."""
    monkeypatch.setenv("LOOKBACK_LEASE_SECONDS", "1")
    execute_sql("SELECT pg_sleep_until(pg_postmaster_start_time() + interval '1 second')")


def test_period_is_due_after_local_end_plus_grace(client):
    client.schedule()
    assert scheduler.schedule_due_runs(parse_utc("2025-01-31T23:59:59")) == 0
    assert scheduler.schedule_due_runs(parse_utc("2025-02-01T00:00:00")) == 1  # midnight in Berlin is 23:00 UTC


def test_grace_for_past_periods_starts_at_registration(client):
    client.schedule(registered_at="2025-03-10")
    client.push(make_decisions(5, "2025-02-10"))
    process_pending_work("2025-03-10T00:59:00")
    assert list_period_states(client) == []
    process_pending_work("2025-03-10T01:00:00")
    assert list_period_states(client) == [("2025-01", "skipped"), ("2025-02", "done")]


def test_missed_periods_are_reported_in_order_including_empty_month(client, service):
    client.schedule()
    client.push(make_decisions(30) + make_decisions(20, "2025-03-03", first_number=100))  # still in Redis
    process_pending_work("2025-04-02")
    results = [run_requests.get_result(row["run"]) for row in client.list_runs()]
    assert [result.counts.received for result in results] == [30, 0, 20]
    assert [entry.period for entry in results[2].history] == ["2025-01", "2025-02"]
    filenames = [
        next(message.iter_attachments()).get_filename()
        for message in service.messages
        if message["To"] == "officer@example.com"
    ]
    assert filenames == ["sample-2025-01.pdf", "sample-2025-02.pdf", "sample-2025-03.pdf"]


@pytest.mark.parametrize(
    ("day", "first", "last", "hours"),
    [
        ("2025-03-30", "2025-03-29T23:00:00", "2025-03-30T22:00:00", 23),
        ("2025-10-26", "2025-10-25T22:00:00", "2025-10-26T23:00:00", 25),
    ],
)
def test_dst_transition_day_has_one_report_covering_all_hours(client, day, first, last, hours):
    client.schedule(DAILY_SCHEDULE.replace("2025-01-01", day))
    start, end = parse_utc(first), parse_utc(last)
    instants = [start + timedelta(hours=n) for n in range(-1, hours + 1)]
    instants += [bound - timedelta(microseconds=1) for bound in (start, end)]
    client.push([make_decision(n, instant.isoformat()) for n, instant in enumerate(instants)])
    for hour in range(hours + 3):
        scheduler.schedule_due_runs(start + timedelta(hours=hour))
    process_pending_work()
    assert list_period_states(client) == [(day, "done")]
    assert execute_sql("SELECT starts_at, ends_at FROM runs") == [(start, end)]
    assert run_requests.get_result(1).counts.received == hours + 1


def test_period_bounds_respect_fractional_hour_offset(client):
    client.register(edit=lambda text: text.replace("Europe/Berlin", "Asia/Kathmandu"))  # UTC+05:45
    in_period_times = ["2024-12-31T18:15:00Z", "2025-01-31T18:14:59Z"]
    client.push(
        [
            make_decision(n, instant)
            for n, instant in enumerate([*in_period_times, "2024-12-31T18:14:59Z", "2025-01-31T18:15:00Z"])
        ]
    )
    result = client.run()
    assert result.counts.received == result.manifest.inputs["2025-01"]["records"].count == len(in_period_times)


def test_concurrent_schedulers_create_each_run_once_and_claims_are_ordered(client):
    client.schedule()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(scheduler.schedule_due_runs, [parse_utc("2025-07-02")] * 8))
    assert count_rows("runs") == 6
    with engine.begin_transaction() as db:
        assert runs.claim_run(db).period == "2025-01"
        assert runs.claim_run(db) is None


def test_schedule_without_start_creates_no_past_runs(client):
    client.schedule(MONTHLY_SCHEDULE.replace("start = 2025-01-01", ""))
    assert scheduler.schedule_due_runs() == count_rows("runs") == 0


def test_run_bounds_use_system_version_at_execution(client):
    run_id = run_requests.request_run("sample", "2025-01")
    client.register(edit=lambda text: text.replace("Europe/Berlin", "Asia/Tokyo"))
    client.push([make_decision(1, "2024-12-31T15:00:00Z")])
    process_pending_work()
    assert execute_sql("SELECT starts_at FROM runs") == [(parse_utc("2024-12-31T15:00:00"),)]
    assert run_requests.get_result(run_id).counts.received == 1


def test_invalid_stored_system_file_is_isolated_and_replaceable(client):
    outdated_client = ServiceTestClient(client.directory, "old").schedule()
    client.schedule()
    execute_sql(
        "UPDATE system_versions SET text = 'unknown_key = 1' "
        "WHERE system_id = (SELECT id FROM systems WHERE name = 'old')"
    )
    assert scheduler.schedule_due_runs(parse_utc("2025-02-02")) == 1
    assert "old: its stored system file is no longer valid" in invoke_command("status", status=1)
    outdated_client.register(MONTHLY_SCHEDULE + "\n")
    assert scheduler.schedule_due_runs(parse_utc("2025-02-02")) == 2


def test_run_fails_after_max_attempts_with_alert_and_can_be_retried(client, service, monkeypatch):
    monkeypatch.setenv("LOOKBACK_OPS_MAIL", "ops@example.com")
    client.schedule().push(make_decisions(5))
    with monkeypatch.context() as patch:
        patch.setattr(runner, "render_report", lambda *_: int("cust-0001"))
        for _ in range(runner.MAX_ATTEMPTS + 2):
            process_pending_work("2025-02-02")
            expire_leases()
    assert execute_sql("SELECT state, attempt, error FROM runs") == [("failed", 5, "ValueError: see the log.")]
    [alert] = service.messages
    assert alert["To"] == "ops@example.com"
    assert "lookback retry 1" in alert.get_content()
    assert "run 1 for 2025-01 failed" in invoke_command("status", status=1)
    invoke_command("retry", 1)
    process_pending_work()
    assert (list_period_states(client), len(service.messages)) == ([("2025-01", "done")], 3)


def test_run_fails_after_repeated_worker_deaths_and_unblocks_next_run(client, service, monkeypatch):
    shorten_lease(monkeypatch)
    client.schedule()
    scheduler.schedule_due_runs(parse_utc("2025-03-02"))
    for _ in range(runner.MAX_ATTEMPTS):
        with engine.begin_transaction() as db:
            assert runs.claim_run(db).period == "2025-01"  # simulates a worker that dies after claiming
        expire_leases()
    process_pending_work()
    assert list_period_states(client) == [("2025-01", "failed"), ("2025-02", "done")]
    assert "killed" in client.list_runs()[0]["error"]
    assert "no report of sample for 2025-01" in service.messages[0]["Subject"]


def test_redis_outage_does_not_increment_tries(client, closed_port, monkeypatch):
    client.push(make_decisions(5))
    run_id = run_requests.request_run("sample", "2025-01")
    with monkeypatch.context() as patch:
        patch.setenv("LOOKBACK_REDIS_URL", f"redis://127.0.0.1:{closed_port}")
        for _ in range(runner.MAX_ATTEMPTS + 2):
            assert runner.execute_next_run()
            expire_leases()
    assert execute_sql("SELECT state, tries FROM runs") == [("waiting", 0)]
    process_pending_work()
    assert run_requests.get_result(run_id).counts.audited == 5


def test_postgres_restart_during_run_does_not_increment_tries(client, servers, monkeypatch):
    client.push(make_decisions(5))
    run_id = run_requests.request_run("sample", "2025-01")
    render = runner.render_report

    def render_during_restart(*arguments):
        servers.postgres.child.send_signal(signal.SIGQUIT)
        servers.postgres.child.wait()
        threading.Timer(0.5, servers.postgres.start).start()
        return render(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "render_report", render_during_restart)
        runner.execute_next_run()
    assert execute_sql("SELECT state, tries FROM runs") == [("waiting", 0)]
    client.store(make_decisions(5, first_number=5))
    expire_leases()
    process_pending_work()
    assert run_requests.get_result(run_id).counts.audited == 5  # the first attempt took the snapshot


def test_worker_with_lost_lease_publishes_nothing(client, service, monkeypatch):
    render, blob_counts = runner.render_report, []

    def lose_lease_then_render(*arguments):
        monkeypatch.setattr(runner, "render_report", render)
        shorten_lease(monkeypatch)  # set here, so that the first worker's next renewal is still 15 s away
        expire_leases()
        process_pending_work()
        blob_counts.append(count_rows("blobs"))
        return render(*arguments)

    client.schedule().push(make_decisions(5))
    monkeypatch.setattr(runner, "render_report", lose_lease_then_render)
    process_pending_work("2025-02-02")
    assert execute_sql("SELECT state, attempt, error FROM runs") == [("done", 2, None)]
    assert (count_rows("outbox"), [count_rows("blobs")], len(service.messages)) == (2, blob_counts, 2)


def test_wait_for_run_raises_when_no_worker_is_running(client, monkeypatch):
    shorten_lease(monkeypatch)
    with pytest.raises(ServiceError, match="stays queued, because beat or the dispatch worker is not running"):
        invoke_command("run", "sample", "--period", "2025-01", "--wait")
    execute_sql("INSERT INTO heartbeats VALUES ('tick', now() + interval '1 hour')")
    with pytest.raises(ServiceError, match="no audit worker has taken it"):
        run_requests.wait_for_run(1)


def test_check_crash_is_isolated_and_logged_without_error_text(client, service, monkeypatch, caplog):
    client.schedule().push(make_decisions(40))
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "lookback"):
        patch.setattr(fairness, "compare_selection_rates", lambda *_, **__: float("d1-secret"))
        process_pending_work("2025-02-02")
    result = run_requests.get_result(1)
    assert result.manifest.crashed == {"fairness": "ValueError"}
    expected_checks = {measure.check for measure in client.run().measures} - {"fairness"}
    assert {measure.check for measure in result.measures} == expected_checks
    assert "fairness check stopped with an error" in service.messages[0].get_body().get_content()
    lines = [logs.JsonLinesFormatter().format(record) for record in caplog.records]
    [crash] = [line for line in map(json.loads, lines) if line.get("event") == "check crashed"]
    assert (crash["check"], crash["error"]) == ("fairness", "ValueError")
    assert "test_schedule.py" in crash["trace"][-1]
    assert "secret" not in "".join(lines)


def test_backfill_runs_in_order_and_sends_no_email(client, service):
    client.schedule().push(make_decisions(5))
    invoke_command("backfill", "sample", "2024-12", "2025-02")
    assert scheduler.schedule_due_runs(parse_utc("2025-01-02")) == 1
    process_pending_work()
    assert [entry.period for entry in run_requests.get_result(3).history] == ["2024-12", "2025-01"]
    assert not service.messages
    for first, last in [("2025-02", "2025-01"), ("2025-01", "2025-Q3"), ("1900-01-01", "2025-01-01")]:
        with pytest.raises(InputError, match="A backfill"):
            run_requests.request_backfill("sample", first, last)


def test_late_and_undated_records_appear_in_next_report_and_status(client):
    def get_late_counts():
        return json.loads(invoke_command("status", "--json", status=1))["systems"][0]["late"]

    client.schedule().push([*make_decisions(10), b"junk"])
    process_pending_work("2025-02-02")
    client.store([*make_decisions(13), make_decision(1, rev=2), make_decision(50, "2025-02-05"), b"more junk"])
    assert get_late_counts() == {"2025-01": 3}
    process_pending_work("2025-03-02")
    process_pending_work("2025-04-02")
    february, march = (run_requests.get_result(run_id).manifest for run_id in (2, 3))
    assert (february.late, february.undated, february.undated_new) == (
        [LateArrivals("2025-01", 3)],
        2,
        1,
    )
    assert (march.late, march.undated_new) == ([], 0)
    client.run("2025-01")
    assert get_late_counts() == {}


def test_scheduled_report_names_an_unused_count_field(client):
    client.schedule().push([make_decision(number, count=5 + number % 3) for number in range(30)])
    process_pending_work("2025-02-02")
    (notice,) = build_overview(run_requests.get_result(1)).notices
    assert "“count” looks like a count" in notice
    result = client.register(edit=lambda text: text.replace("[log]", '[log]\ncount = "count"')).run("2025-01")
    assert (result.counts.audited, result.manifest.unused_fields) == (180, None)


def test_amendments_to_reported_decisions_appear_in_next_report_and_status(client):
    def get_amended_counts():
        return json.loads(invoke_command("status", "--json"))["systems"][0]["amended"]

    client.schedule().push([*make_decisions(10), make_decision(20, "2025-02-05"), make_decision(21, "2025-02-05")])
    process_pending_work("2025-02-02")
    client.store(
        [make_decision(1, paid=1), make_decision(2, note="again"), make_decision(20, "2025-02-05", rev=2, result="no")]
    )
    assert get_amended_counts() == {}
    reversed_later, moved_back = (
        make_decision(4, "2025-02-20", rev=2, result="no"),
        make_decision(21, "2025-01-31", rev=2),
    )
    client.store([reversed_later, moved_back, make_decision(5, paid=0), make_decision(11)])
    client.store([reversed_later])
    assert get_amended_counts() == {"2025-01": 2}
    process_pending_work("2025-03-02")
    assert run_requests.get_result(2).manifest.late == [LateArrivals("2025-01", 3)]
    client.run("2025-01")
    assert get_amended_counts() == {}
