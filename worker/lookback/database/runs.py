"""Queries on audit runs. Postgres is the source of truth for their state, leases and results."""

from collections.abc import Collection, Mapping
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, Select, exists, func, insert, null, select, update
from sqlalchemy.dialects.postgresql import distinct_on

from lookback.database import blobs, events, leases, systems, tables
from lookback.database.systems import RegisteredSystem
from lookback.database.tables import runs
from lookback.errors import InputError
from lookback.period import Period
from lookback.results import Result

Run = Row[Any]
_IS_UNFINISHED = runs.c.finished_at.is_(None)


def create_run(
    db: Connection,
    registered: RegisteredSystem,
    period: Period,
    *,
    actor: str,
    scheduled: bool,
    send: bool,
    where: Mapping[str, str] | None = None,
    as_of: date | None = None,
    after_run_id: int | None = None,
) -> int | None:
    """Insert a run and return its id. Return None if `scheduled` and the period already has a scheduled run."""
    systems.lock_system(db, registered.id)
    where = dict(where or {})
    same_scope = (runs.c.system_id == registered.id) & (runs.c.period == period.label) & (runs.c.filter == where)
    if scheduled and db.execute(select(exists().where(same_scope, runs.c.scheduled))).scalar_one():
        return None
    starts_at, ends_at = period.get_bounds(registered.system.timezone)
    statement = insert(runs).values(
        system_id=registered.id,
        period=period.label,
        revision=select(func.coalesce(func.max(runs.c.revision), 0) + 1).where(same_scope).scalar_subquery(),
        starts_at=starts_at,
        ends_at=ends_at,
        as_of=as_of or period.end,
        filter=where,
        scheduled=scheduled,
        send=send,
        after=after_run_id,
    )
    run_id: int = db.execute(statement.returning(runs.c.id)).scalar_one()
    events.record_event(db, registered.id, "run", actor=actor, run=run_id, period=period.label)
    return run_id


def get_scheduled_run_states(db: Connection, system_id: int) -> dict[str, str]:
    """Return the state of each scheduled run, by period label."""
    rows = db.execute(select(runs.c.period, runs.c.state).where(runs.c.system_id == system_id, runs.c.scheduled))
    return {row.period: row.state for row in rows}


def get_scheduled_labels_by_system(db: Connection) -> dict[int, set[str]]:
    """Return the period labels of all scheduled runs, by system id."""
    query = select(runs.c.system_id, func.array_agg(runs.c.period)).where(runs.c.scheduled).group_by(runs.c.system_id)
    return {system_id: set(labels) for system_id, labels in db.execute(query)}


def _build_claimable_condition() -> Any:
    """Return a condition for runs that a worker may claim.

    A run is blocked by the unfinished runs that it is compared with: earlier periods of its schedule or backfill, and
    its earlier revisions.
    """
    other = runs.alias()
    is_blocked = exists().where(
        other.c.system_id == runs.c.system_id,
        other.c.finished_at.is_(None),
        (runs.c.scheduled & other.c.scheduled & (other.c.ends_at < runs.c.ends_at))
        | (other.c.id == runs.c.after)
        | (
            (other.c.period == runs.c.period) & (other.c.filter == runs.c.filter) & (other.c.revision < runs.c.revision)
        ),
    )
    return _IS_UNFINISHED & leases.build_available_condition(runs, "running") & ~is_blocked


def count_claimable(db: Connection) -> int:
    return db.execute(select(func.count()).where(_build_claimable_condition())).scalar_one()


def list_unclaimed_runs(db: Connection, min_wait: timedelta) -> list[Run]:
    """Return the runs that have been claimable for `min_wait`, oldest first, except those whose worker was lost."""
    query = _select_runs().where(
        _build_claimable_condition(), runs.c.state == "waiting", runs.c.available_at <= func.now() - min_wait
    )
    return list(db.execute(query.order_by(runs.c.ends_at, runs.c.id)))


def count_running(db: Connection) -> int:
    return db.execute(
        select(func.count()).where(_IS_UNFINISHED, runs.c.state == "running", runs.c.available_at > func.now())
    ).scalar_one()


def get_last_finish_time(db: Connection) -> datetime | None:
    return db.execute(select(func.max(runs.c.finished_at))).scalar()


def claim_run(db: Connection, run_id: int | None = None) -> Run | None:
    """Lease the run `run_id` if it is claimable, by default the oldest that is.

    `tries` is incremented here because a killed worker cannot do it.
    """
    oldest_claimable = (
        select(runs.c.id).where(_build_claimable_condition()).order_by(runs.c.ends_at, runs.c.id).limit(1)
    )
    if run_id is not None:
        oldest_claimable = oldest_claimable.where(runs.c.id == run_id)
    statement = (
        update(runs)
        .where(runs.c.id == oldest_claimable.with_for_update(skip_locked=True).scalar_subquery())
        .values(
            state="running",
            attempt=runs.c.attempt + 1,
            tries=runs.c.tries + 1,
            available_at=leases.build_expiry_expression(),
            progress=null(),
        )
    )
    run_id = db.execute(statement.returning(runs.c.id)).scalar_one_or_none()
    return None if run_id is None else find_run(db, run_id)


def update_claimed_run(db: Connection, run: Run, **values: Any) -> Run | None:
    """Update `run` and return its new row. Return None, with no update, if the caller has lost the lease."""
    statement = update(runs).where(runs.c.id == run.id, runs.c.attempt == run.attempt, runs.c.state == "running")
    return find_run(db, run.id) if db.execute(statement.values(**values)).rowcount else None


def renew_lease(db: Connection, run: Run) -> None:
    update_claimed_run(db, run, available_at=leases.build_expiry_expression())


def reschedule_run(db: Connection, run: Run, delay: timedelta, error: str) -> None:
    update_claimed_run(db, run, state="waiting", available_at=func.now() + delay, error=error)


def finish_run(db: Connection, run: Run, state: str, **values: Any) -> bool:
    return update_claimed_run(db, run, state=state, finished_at=func.now(), **values) is not None


def update_run(db: Connection, run_id: int, **values: Any) -> None:
    """Update a run regardless of which worker holds its lease."""
    db.execute(update(runs).where(runs.c.id == run_id).values(**values))


def decrement_tries(db: Connection, run: Run) -> None:
    update_run(db, run.id, tries=func.greatest(runs.c.tries - 1, 0))


def reset_run(db: Connection, run_id: int) -> None:
    """Requeue a run and discard its snapshot and slices. A worker that is executing it loses the lease."""
    update_run(db, run_id, state="waiting", tries=0, available_at=func.now(), finished_at=None, last_batch=None)


def _select_runs() -> Select[Any]:
    return select(runs, tables.systems.c.name).join(tables.systems)


def find_run(db: Connection, run_id: int) -> Run | None:
    return db.execute(_select_runs().where(runs.c.id == run_id)).one_or_none() if 0 < run_id < 2**31 else None


def get_run(db: Connection, run_id: int) -> Run:
    if (run := find_run(db, run_id)) is None:
        raise InputError(f"Run {run_id} does not exist. See: lookback runs")
    return run


def get_completed_run(db: Connection, run_id: int) -> Run:
    if (run := get_run(db, run_id)).state != "done":
        raise InputError(f"Run {run_id} has no report: its state is {run.state}.")
    return run


def load_result(db: Connection, run_id: int) -> Result:
    return Result.from_json(blobs.read_blob(db, get_completed_run(db, run_id).documents["results.json"]))


def find_run_by_pdf_digest(db: Connection, digest: str) -> Run | None:
    return db.execute(_select_runs().where(runs.c.documents["report.pdf"].astext == digest)).first()


def list_unfinished_runs(db: Connection, system_id: int, *, lock: bool = False) -> list[Run]:
    query = _select_runs().where(runs.c.system_id == system_id, _IS_UNFINISHED).order_by(runs.c.id)
    return list(db.execute(query.with_for_update(of=runs) if lock else query))


def list_completed_runs(db: Connection, system_id: int) -> list[Run]:
    return list(db.execute(_select_runs().where(runs.c.system_id == system_id, runs.c.state == "done")))


def list_failed_runs(db: Connection, system_id: int) -> list[Run]:
    """Return the failed runs that no later completed revision supersedes.

    A run with `send` set is superseded only by a revision with `send` set.
    """
    later = runs.alias()
    is_superseded = exists().where(
        *(later.c[name] == runs.c[name] for name in ("system_id", "period", "filter")),
        later.c.revision > runs.c.revision,
        later.c.state == "done",
        later.c.send | ~runs.c.send,
    )
    query = _select_runs().where(runs.c.system_id == system_id, runs.c.state == "failed", ~is_superseded)
    return list(db.execute(query.order_by(runs.c.id)))


def list_latest_run_ids(db: Connection, system_id: int, periods: list[str], where: Mapping[str, str]) -> list[int]:
    """Return the id of the latest completed run with filter `where` for each of `periods`, oldest period first."""
    query = (
        select(runs.c.id)
        .where(
            runs.c.system_id == system_id,
            runs.c.period.in_(periods),
            runs.c.state == "done",
            runs.c.filter == where,
        )
        .ext(distinct_on(runs.c.period))
        .order_by(runs.c.period, runs.c.finished_at.desc())  # labels of one cadence sort by date
    )
    return list(db.execute(query).scalars())


def find_previous_completed_run(db: Connection, run: Run) -> Run | None:
    """Return the newest completed run of the latest period that ends by `run.starts_at`, or None."""
    query = _select_runs().where(
        runs.c.system_id == run.system_id, runs.c.state == "done", runs.c.ends_at <= run.starts_at
    )
    return db.execute(query.order_by(runs.c.ends_at.desc(), runs.c.starts_at.desc(), runs.c.id.desc()).limit(1)).first()


def get_scheduled_last_batch(db: Connection, system_id: int, period: str) -> int:
    """Return `last_batch` of the completed scheduled run for `period`, or 0 if there is none."""
    query = select(runs.c.last_batch).where(
        runs.c.system_id == system_id, runs.c.period == period, runs.c.scheduled, runs.c.state == "done"
    )
    return db.execute(query).scalar() or 0


def list_runs(db: Connection, system_names: Collection[str] | None, limit: int) -> list[Run]:
    query = _select_runs().order_by(runs.c.id.desc()).limit(limit)
    return list(db.execute(query if system_names is None else query.where(tables.systems.c.name.in_(system_names))))
