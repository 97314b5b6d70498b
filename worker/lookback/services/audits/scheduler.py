"""Creation of scheduled runs, from the current time and the runs that Postgres already has."""

from collections.abc import Container, Iterator
from datetime import datetime

from sqlalchemy import Connection

from lookback.database import engine, events, heartbeats, runs, slices, systems
from lookback.database.systems import RegisteredSystem
from lookback.period import Period
from lookback.services.error_isolation import isolate_errors


def iter_scheduled_periods(
    registered: RegisteredSystem, now: datetime, *, skip_past: bool = False
) -> Iterator[tuple[Period, datetime]]:
    """Yield each scheduled period and its due time, up to and including each cadence's first that is not yet due.

    A period is due at the later of its end and the system's first registration, plus `schedule.grace`. Without
    `schedule.start`, a cadence begins with the period in which it was enabled. `skip_past` omits the due periods.
    """
    schedule, timezone = registered.system.schedule, registered.system.timezone
    if schedule is None:
        return
    for cadence, enabled_at in registered.cadences.items():
        first_day = schedule.start or datetime.fromisoformat(enabled_at).astimezone(timezone).date()
        if skip_past and registered.registered_at + schedule.grace <= now:
            first_day = max(first_day, (now - schedule.grace).astimezone(timezone).date())
        period = Period.from_date(first_day, cadence)  # type: ignore[arg-type]
        while True:
            due_at = max(period.get_bounds(timezone)[1], registered.registered_at) + schedule.grace
            yield period, due_at
            if due_at > now:
                break
            period = period.get_next()


def find_next_scheduled_period(registered: RegisteredSystem, now: datetime) -> tuple[Period, datetime] | None:
    """Return the period that becomes due next and its due time, or None if the system has no schedule."""
    return min(iter_scheduled_periods(registered, now, skip_past=True), key=lambda item: item[1], default=None)


def find_due_periods_without_run(db: Connection, registered: RegisteredSystem, now: datetime) -> list[Period]:
    return _list_due_periods(registered, now, runs.get_scheduled_run_states(db, registered.id))


def _list_due_periods(registered: RegisteredSystem, now: datetime, excluded_labels: Container[str]) -> list[Period]:
    due_periods = [
        period
        for period, due_at in iter_scheduled_periods(registered, now)
        if due_at <= now and period.label not in excluded_labels
    ]
    return sorted(due_periods, key=lambda period: (period.end, period.label))


def schedule_due_runs(now: datetime | None = None) -> int:
    """Create a run for each due period that has none, and return the count of claimable runs and slices."""
    with engine.begin_transaction() as db:  # this runs every second, so a system with nothing due costs no query
        now = now or engine.get_current_time(db)
        system_rows, labels_by_system = systems.list_latest_versions(db, None), runs.get_scheduled_labels_by_system(db)
    for row in system_rows:
        with isolate_errors("system not scheduled", system=row.name):
            registered = systems.build_registered_system(row)
            if due_periods := _list_due_periods(registered, now, labels_by_system.get(row.id, ())):
                with engine.begin_transaction() as db:
                    for period in due_periods:
                        runs.create_run(db, registered, period, actor=events.SERVICE_ACTOR, scheduled=True, send=True)
    with engine.begin_transaction() as db:
        heartbeats.record_heartbeat(db)
        return runs.count_claimable(db) + slices.count_claimable(db)
