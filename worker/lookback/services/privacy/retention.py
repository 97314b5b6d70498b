"""Legal holds, and the deletion of records that are older than a system's maximum retention."""

import logging
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from lookback.database import deletion, engine, events, holds, runs, systems
from lookback.database.systems import RegisteredSystem
from lookback.errors import InputError
from lookback.period import Period, get_day_start
from lookback.services.audits import scheduler
from lookback.services.error_isolation import isolate_errors, list_system_names
from lookback.settings import get_settings

logger = logging.getLogger(__name__)


def update_holds(
    system_name: str, *, reason: str | None = None, release_hold_id: int | None = None
) -> list[dict[str, Any]]:
    """Release hold `release_hold_id` and create a hold for `reason`, each if given. Return the active holds."""
    if reason is not None and not (reason.strip() and reason.isprintable()):
        raise InputError("--reason must be one non-blank line of printable text.")
    with engine.begin_transaction() as db:
        system_id = systems.get_system_id(db, system_name)
        systems.lock_system(db, system_id)
        if release_hold_id is not None:
            if release_hold_id not in [row["hold"] for row in holds.list_active_holds(db, system_id)]:
                raise InputError(
                    f"{system_name} has no active hold {release_hold_id}. See: lookback hold {system_name}"
                )
            holds.release_hold(db, system_id, release_hold_id)
            events.record_event(db, system_id, "release", actor=get_settings().actor, hold=release_hold_id)
        if reason:
            hold_id = holds.create_hold(db, system_id, reason)
            events.record_event(db, system_id, "hold", actor=get_settings().actor, hold=hold_id, reason=reason)
        return holds.list_active_holds(db, system_id)


def check_period_not_expired(db: Connection, registered: RegisteredSystem, period: Period) -> None:
    """Raise `InputError` if retention has deleted records of `period`: a partial report would appear complete."""
    system, expired_before = registered.system, registered.expired_before
    start, end = period.get_bounds(system.timezone)
    if expired_before is None or start >= expired_before:
        return
    within_retention = (
        system.retention.maximum is None or engine.get_current_time(db) - start <= system.retention.maximum
    )
    if not (within_retention and deletion.has_expired_records(db, registered.id, start, end, expired_before)):
        raise InputError(
            f"Records from before {expired_before.astimezone(system.timezone):%Y-%m-%d} were deleted under "
            f"retention.maximum, so {period.label} cannot be audited until that limit is increased and they are "
            "pushed again. Stored reports are kept: see lookback runs"
        )


def delete_expired_records(now: datetime | None = None) -> None:
    for name in list_system_names():
        with isolate_errors("retention not applied", system=name):
            row_counts = _delete_expired_chunk(name, now)
            has_deleted_rows = row_counts.total() > 0
            while row_counts["records"]:
                row_counts = _delete_expired_chunk(name, now)
            if has_deleted_rows:
                with engine.begin_transaction() as db:
                    deletion.refresh_planner_statistics(db)


def _delete_expired_chunk(system_name: str, now: datetime | None) -> Counter[str]:
    """Delete one chunk of expired rows, and return their counts by table.

    Each chunk is a short transaction, so that a new legal hold stops the deletion at the next chunk.
    """
    with engine.begin_transaction() as db:
        if systems.get_system(db, system_name).system.retention.maximum is None:
            return Counter()
        systems.lock_system(db, systems.get_system_id(db, system_name))
        registered = systems.get_system(db, system_name)
        if (cutoff := _compute_expiry_cutoff(db, registered, now or engine.get_current_time(db))) is None:
            return Counter()
        row_counts = Counter(deletion.delete_expired_chunk(db, registered.id, cutoff))
        if registered.swept_to is None or registered.swept_to < cutoff:  # once a day
            row_counts.update(deletion.delete_expired_rejects_and_orphans(db, registered.id, cutoff))
            systems.update_system(db, registered.id, swept_to=cutoff)
        if row_counts.total():
            systems.update_system(db, registered.id, expired_before=max(cutoff, registered.expired_before or cutoff))
            events.record_event(
                db, registered.id, "expire", actor=events.SERVICE_ACTOR, before=cutoff.isoformat(), **row_counts
            )
            logger.info("records expired", extra={"system": system_name, **row_counts})
    return row_counts


def _compute_expiry_cutoff(db: Connection, registered: RegisteredSystem, now: datetime) -> datetime | None:
    """Return the local midnight before which records expire, or None if none may be deleted.

    Nothing is deleted during a legal hold or an unfinished run, or from a period whose scheduled report is pending.
    """
    maximum, timezone = registered.system.retention.maximum, registered.system.timezone
    if maximum is None or maximum > now - datetime(1900, 1, 1, tzinfo=UTC):
        return None
    if holds.list_active_holds(db, registered.id) or runs.list_unfinished_runs(db, registered.id):
        return None
    run_states = runs.get_scheduled_run_states(db, registered.id)
    failed_periods = {run.period for run in runs.list_failed_runs(db, registered.id) if run.scheduled}
    unreported_starts = [
        period.start
        for period, _ in scheduler.iter_scheduled_periods(registered, now)
        if period.label not in run_states or period.label in failed_periods
    ]
    # A partly deleted period cannot be audited, so it must not block expiry.
    if expired_before := registered.expired_before:
        unreported_starts = [day for day in unreported_starts if get_day_start(day, timezone) >= expired_before]
    return get_day_start(min([(now - maximum).astimezone(timezone).date(), *unreported_starts]), timezone)
