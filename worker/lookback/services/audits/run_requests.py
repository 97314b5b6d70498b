"""Operator requests: create, retry, await and list runs, and fetch or send their reports."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from lookback.config.values import EmailAddress
from lookback.database import blobs, engine, events, heartbeats, runs, systems
from lookback.database.systems import RegisteredSystem
from lookback.errors import ConflictError, InputError, ServiceError
from lookback.period import Period
from lookback.records.validation.period_resolution import check_period_resolution
from lookback.results import Result
from lookback.services.audits.run_progress import RunProgress
from lookback.services.notifications import enqueue
from lookback.services.privacy import retention
from lookback.settings import get_settings

MAX_BACKFILL_PERIODS = 4_000  # ten years of days


def request_run(
    system_name: str,
    period: str,
    *,
    send: bool = False,
    where: Mapping[str, str] | None = None,
    as_of: date | None = None,
) -> int:
    """Create a run and return its id. A worker claims it after beat's next tick."""
    from lookback.records.estimation.private_fields import check_private_fields
    from lookback.services.privacy.run_filters import check_filter_has_no_identifier

    with engine.begin_transaction() as db:
        if send and not enqueue.get_recipients(db, system_name):
            raise InputError(f"{system_name} has no schedule.recipients to send to.")
        registered = _lock_system(db, system_name)
        check_private_fields(registered.system, where or ())
        check_filter_has_no_identifier(registered.system, where or ())
        return _create_run(db, registered, Period.parse(period), send=send, where=where, as_of=as_of)


def request_backfill(system_name: str, first_period: str, last_period: str) -> list[int]:
    """Create a run for each period from `first_period` to `last_period`, and return their ids.

    The runs execute in order, so that each can read the results of the earlier ones. None is emailed.
    """
    first, last = Period.parse(first_period), Period.parse(last_period)
    if first.cadence is None or first.cadence != last.cadence or last.start < first.start:
        raise InputError(
            "A backfill requires two periods of the same cadence in ascending order, like 2026-01 and 2026-06, "
            f"got {first_period} and {last_period}."
        )
    periods = [first]
    while periods[-1] != last:
        periods.append(periods[-1].get_next())
        if len(periods) > MAX_BACKFILL_PERIODS:
            raise InputError(f"A backfill takes at most {MAX_BACKFILL_PERIODS:,} periods.")
    run_ids: list[int] = []
    with engine.begin_transaction() as db:
        registered = _lock_system(db, system_name)
        for period in periods:
            run_ids.append(_create_run(db, registered, period, after_run_id=run_ids[-1] if run_ids else None))
    return run_ids


def _lock_system(db: Connection, system_name: str) -> RegisteredSystem:
    systems.lock_system(db, systems.get_system_id(db, system_name))
    return systems.get_system(db, system_name)


def _create_run(
    db: Connection,
    registered: RegisteredSystem,
    period: Period,
    *,
    send: bool = False,
    where: Mapping[str, str] | None = None,
    as_of: date | None = None,
    after_run_id: int | None = None,
) -> int:
    check_period_resolution(registered.system, period)
    retention.check_period_not_expired(db, registered, period)
    run_id = runs.create_run(
        db,
        registered,
        period,
        actor=get_settings().actor,
        scheduled=False,
        send=send,
        where=where,
        as_of=as_of,
        after_run_id=after_run_id,
    )
    assert run_id is not None
    return run_id


def retry_run(run_id: int) -> None:
    """Requeue a failed run. It takes a new snapshot, with the current system file and records."""
    with engine.begin_transaction() as db:
        run = runs.get_run(db, run_id)
        if run.state != "failed":
            raise ConflictError(f"Run {run_id} cannot be retried: its state is {run.state}, not failed.")
        retention.check_period_not_expired(db, _lock_system(db, run.name), Period.parse(run.period))
        runs.reset_run(db, run_id)
        events.record_event(db, run.system_id, "retry", actor=get_settings().actor, run=run_id, period=run.period)


def wait_for_run(run_id: int, progress: Callable[[str], None] = lambda step: None) -> dict[str, Any]:
    """Poll until the run is done, and return its summary.

    Raise `ServiceError` if it fails, or if no worker is active on any run for one lease duration.
    """
    lease_duration = get_settings().lease_duration
    last_activity_time = time.monotonic()
    while True:
        with engine.begin_transaction() as db:
            run, now = runs.get_run(db, run_id), engine.get_current_time(db)
            last_heartbeat = heartbeats.get_last_heartbeat(db)
            is_scheduler_alive = last_heartbeat is not None and now - last_heartbeat < lease_duration
            if runs.count_running(db) or (is_scheduler_alive and not runs.count_claimable(db)):
                last_activity_time = time.monotonic()
        if run.state == "failed":
            raise ServiceError(f"Run {run_id} failed: {run.error}")
        if run.state == "done":
            return _summarize_run(run)
        idle_reason = (
            "no audit worker has taken it" if is_scheduler_alive else "beat or the dispatch worker is not running"
        )
        if time.monotonic() - last_activity_time > lease_duration.total_seconds():
            raise ServiceError(f"Run {run_id} stays queued, because {idle_reason}. Start them with: lookback serve")
        waiting_text = "is queued" if is_scheduler_alive else f"is queued: {idle_reason}"
        state_text = "is running" if run.state == "running" else waiting_text
        if run_progress := RunProgress.from_run(run):
            state_text += f": {run_progress}"
        progress(f"Run {run_id} {state_text}" + (f". Its last attempt failed: {run.error}" if run.error else ""))
        time.sleep(0.2)


def get_result(run_id: int) -> Result:
    with engine.begin_transaction() as db:
        return runs.load_result(db, run_id)


def get_documents(run_id: int) -> dict[str, bytes]:
    with engine.begin_transaction() as db:
        return blobs.read_blobs(db, runs.get_completed_run(db, run_id).documents)


def send_report(run_id: int, addresses: Sequence[str] = ()) -> list[str]:
    """Enqueue a stored report for `addresses`, by default `schedule.recipients`, and return the recipients."""
    from lookback.services.notifications.differencing import Report

    try:
        recipients = TypeAdapter(list[EmailAddress]).validate_python(list(addresses))
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    with engine.begin_transaction() as db:
        run = runs.get_completed_run(db, run_id)
        if not (recipients := recipients or enqueue.get_recipients(db, run.name)):
            raise InputError(f"{run.name} has no schedule.recipients. Give an address with --to.")
        report = Report.from_run(db, run)
        report.is_disclosive_to_email(db)  # reads the records before the lock is taken
        systems.lock_system(db, run.system_id)
        enqueue.enqueue_report_email(db, report, run.documents["report.pdf"], recipients)
        if not addresses:
            runs.update_run(db, run_id, send=True)
        events.record_event(db, run.system_id, "send", actor=get_settings().actor, run=run_id, to=recipients)
    return recipients


def get_run(run_id: int) -> dict[str, Any]:
    with engine.begin_transaction() as db:
        return _summarize_run(runs.get_run(db, run_id))


def list_runs(
    system_name: str | None = None, limit: int = 50, *, system_names: Collection[str] | None = None
) -> list[dict[str, Any]]:
    """Return the latest runs of `system_name`, or else of `system_names`. None is every system."""
    with engine.begin_transaction() as db:
        return list(map(_summarize_run, runs.list_runs(db, _resolve_scope(db, system_name, system_names), limit)))


def list_events(
    system_name: str | None = None, limit: int = 50, *, system_names: Collection[str] | None = None
) -> list[dict[str, Any]]:
    """Return the latest events of `system_name`, or else of `system_names`. None is all events."""
    with engine.begin_transaction() as db:
        return events.list_events(db, _resolve_scope(db, system_name, system_names), limit)


def _resolve_scope(
    db: Connection, system_name: str | None, system_names: Collection[str] | None
) -> Collection[str] | None:
    if not system_name:
        return system_names
    systems.get_system_id(db, system_name)  # raises if it is not registered
    return [system_name]


def _summarize_run(run: runs.Run) -> dict[str, Any]:
    columns = ("revision", "scheduled", "state", "findings", "finished_at", "error")
    return {
        "run": run.id,
        "system": run.name,
        "period": run.period,
        "where": " ".join(f"{field}={value}" for field, value in run.filter.items()) or None,
        **{name: getattr(run, name) for name in columns},
        "progress": asdict(progress) if (progress := RunProgress.from_run(run)) else None,
    }
