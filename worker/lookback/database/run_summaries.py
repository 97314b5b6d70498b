"""Queries on run summaries, and the other per-system aggregates of the portfolio."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, get_args

from sqlalchemy import Connection, Row, Select, Text, column, exists, func, insert, select, true, update, values

from lookback.database.runs import Run
from lookback.database.tables import arrivals, run_summaries, runs, systems
from lookback.period import Cadence

RANGE_CADENCE = "range"  # stored for a period that has no cadence
CADENCES = (*get_args(Cadence), RANGE_CADENCE)
_IS_CURRENT = run_summaries.c.superseded_by.is_(None) & ~run_summaries.c.is_filtered
_JOIN_CONDITION = runs.c.id == run_summaries.c.run_id


def add_summary(db: Connection, run: Run, **columns: Any) -> list[int]:
    """Insert the summary of `run`, which supersedes those of the other revisions. Return their run ids."""
    revisions = select(runs.c.id).join(run_summaries, _JOIN_CONDITION)
    revisions = revisions.where(
        runs.c.system_id == run.system_id, runs.c.period == run.period, runs.c.filter == run.filter
    )
    if revision_ids := list(db.execute(revisions).scalars()):
        is_replaced = run_summaries.c.run_id.in_(revision_ids) & run_summaries.c.superseded_by.is_(None)
        db.execute(update(run_summaries).where(is_replaced).values(superseded_by=run.id))
    db.execute(
        insert(run_summaries).values(
            run_id=run.id, system_id=run.system_id, ends_at=run.ends_at, is_filtered=bool(run.filter), **columns
        )
    )
    return revision_ids


def list_unsummarized_run_ids(db: Connection, system_id: int) -> list[int]:
    """Return the ids of the completed runs that have no summary, in order of completion."""
    query = select(runs.c.id).where(
        runs.c.system_id == system_id, runs.c.state == "done", ~exists().where(_JOIN_CONDITION)
    )
    return list(db.execute(query.order_by(runs.c.finished_at, runs.c.id)).scalars())


def list_latest_periods(db: Connection, system_id: int, where: Mapping[str, str]) -> list[Row[Any]]:
    """Return (run id, period) for the latest revision of each period with the filter `where`, newest period first."""
    query = select(runs.c.id, runs.c.period).join(run_summaries, _JOIN_CONDITION)
    query = query.where(runs.c.system_id == system_id, runs.c.filter == where, run_summaries.c.superseded_by.is_(None))
    return list(db.execute(query.order_by(runs.c.ends_at.desc(), runs.c.starts_at)))


def _select_summaries() -> Select[Any]:
    summary_columns = [item for item in run_summaries.c if item.name != "measures"]
    run_columns = [runs.c[name] for name in ("period", "revision", "filter", "scheduled", "findings", "finished_at")]
    return (
        select(*summary_columns, *run_columns, systems.c.name, runs.c.documents["report.pdf"].astext.label("digest"))
        .join_from(run_summaries, runs, _JOIN_CONDITION)
        .join(systems, systems.c.id == runs.c.system_id)
        .order_by(runs.c.ends_at.desc(), runs.c.starts_at.desc(), runs.c.id.desc())
    )


def list_summaries(db: Connection, run_ids: Collection[int]) -> list[Row[Any]]:
    return list(db.execute(_select_summaries().where(runs.c.id.in_(run_ids))))


def list_system_summaries(db: Connection, system_id: int) -> list[Row[Any]]:
    return list(db.execute(_select_summaries().where(runs.c.system_id == system_id)))


def list_trend_rows(db: Connection, system_ids: Collection[int], limit: int) -> list[Row[Any]]:
    """Return the last `limit` unfiltered reports of each system and cadence, oldest first, in their latest revision."""
    cadences = values(column("cadence", Text), name="cadences").data([(cadence,) for cadence in CADENCES])
    names = ("system_id", "cadence", "run_id", "ends_at", "status", "min_impact_ratio")
    recent = (
        select(*(run_summaries.c[name] for name in names))
        .where(run_summaries.c.system_id == systems.c.id, run_summaries.c.cadence == cadences.c.cadence, _IS_CURRENT)
        .order_by(run_summaries.c.ends_at.desc())
        .limit(limit)
        .lateral()
    )
    query = (
        select(recent, runs.c.period, runs.c.findings)
        .select_from(systems.join(cadences, true()).join(recent, true()).join(runs, runs.c.id == recent.c.run_id))
        .where(systems.c.id.in_(system_ids))
    )
    return list(db.execute(query.order_by(recent.c.ends_at)))


def list_measure_rows(db: Connection, run_ids: Collection[int]) -> list[Row[Any]]:
    """Return (run id, period, measures) for each of `run_ids`, oldest period first."""
    query = select(runs.c.id, runs.c.period, run_summaries.c.measures).join(run_summaries, _JOIN_CONDITION)
    return list(db.execute(query.where(runs.c.id.in_(run_ids)).order_by(runs.c.ends_at)))


def get_last_arrival_times(db: Connection, system_ids: Collection[int]) -> dict[int, datetime | None]:
    """Return when each system's last message was stored. It reads only the system's last day, by the primary key."""
    days = arrivals.alias()
    last_day = select(func.max(days.c.day)).where(days.c.system_id == systems.c.id).correlate(systems)
    last_time = select(func.max(arrivals.c.last_at)).where(
        arrivals.c.system_id == systems.c.id, arrivals.c.day == last_day.scalar_subquery()
    )
    query = select(systems.c.id, last_time.scalar_subquery()).where(systems.c.id.in_(system_ids))
    return {system_id: time for system_id, time in db.execute(query)}  # noqa: C416
