"""Counters of ingested messages and late decisions, so that no query has to count the records table."""

from collections.abc import Collection
from datetime import date, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Date, Row, cast, exists, func, select, text, update
from sqlalchemy.dialects.postgresql import insert

from lookback.database.lookup import IDS_CONDITION
from lookback.database.tables import arrivals, late_arrivals, runs

_TODAY = cast(func.timezone("UTC", func.now()), Date)
_AUDITED_CONDITION = "system_id = :system AND scheduled AND last_batch IS NOT NULL"
_SELECT_AUDITED_VERSIONS = f"""
    SELECT batch, body FROM (
        SELECT batch, body, min(time) OVER (PARTITION BY id) < :max_period_end
            AND bool_or(batch <> :batch) OVER (PARTITION BY id) AS audited
        FROM records WHERE {IDS_CONDITION}
    ) versions WHERE audited
"""
_UPSERT_AMENDED_COUNTS = f"""
    INSERT INTO late_arrivals (system_id, period, batch, records, amended)
    SELECT :system, period, :batch, 0, count(*)
    FROM unnest(CAST(:old_times AS timestamp[]), CAST(:new_times AS timestamp[])) AS times (old_time, new_time)
    JOIN runs ON tstzrange(starts_at, ends_at) @> timezone('UTC', old_time)
        OR tstzrange(starts_at, ends_at) @> timezone('UTC', new_time)
    WHERE {_AUDITED_CONDITION} AND ends_at > timezone('UTC', CAST(:earliest AS timestamp)) GROUP BY period
    ON CONFLICT (system_id, period, batch) DO UPDATE SET amended = excluded.amended
"""


class LateCounts(NamedTuple):
    new: int
    amended: int


class MessageCounts(NamedTuple):
    """What became of some messages. Each record in a message with several counts as a message."""

    messages: int = 0
    first_versions: int = 0
    amendments: int = 0
    rejected: int = 0
    erased: int = 0

    @property
    def duplicates(self) -> int:
        return self.messages - self.first_versions - self.amendments - self.rejected - self.erased


def record_batch(db: Connection, system_id: int, kind: str, batch: int, counts: MessageCounts) -> None:
    """Add a batch to today's counters.

    Call this last in the transaction: concurrent batches wait for the lock on the same row.
    """
    statement = insert(arrivals).values(
        system_id=system_id, day=_TODAY, kind=kind, last_batch=batch, **counts._asdict()
    )
    updates = {
        **{name: arrivals.c[name] + count for name, count in counts._asdict().items()},
        "last_batch": func.greatest(arrivals.c.last_batch, batch),
        "last_at": func.now(),
    }
    db.execute(statement.on_conflict_do_update(constraint=arrivals.primary_key, set_=updates))


def has_repeated_ids_today(db: Connection, system_id: int, kind: str) -> bool:
    """Return whether today's counters include an amendment or a duplicate."""
    condition = exists().where(
        arrivals.c.system_id == system_id,
        arrivals.c.day == _TODAY,
        arrivals.c.kind == kind,
        arrivals.c.messages > arrivals.c.first_versions + arrivals.c.rejected + arrivals.c.erased,
    )
    return db.execute(select(condition)).scalar_one()


def count_messages(db: Connection, system_id: int, kind: str) -> MessageCounts:
    query = select(*(func.coalesce(func.sum(arrivals.c[name]), 0) for name in MessageCounts._fields))
    return MessageCounts(
        *map(int, db.execute(query.where(arrivals.c.system_id == system_id, arrivals.c.kind == kind)).one())
    )


def mark_as_first_versions(db: Connection, system_id: int, kind: str, count: int) -> None:
    """Count `count` stored amendments as first versions."""
    condition = (arrivals.c.system_id == system_id) & (arrivals.c.kind == kind)
    first_day = select(func.min(arrivals.c.day)).where(condition).scalar_subquery()
    statement = update(arrivals).where(condition, arrivals.c.day == first_day)
    db.execute(
        statement.values(first_versions=arrivals.c.first_versions + count, amendments=arrivals.c.amendments - count)
    )


def get_totals(db: Connection, system_id: int) -> Any:
    """Return a row of `last_at` and the counts `messages`, `recent` (since yesterday) and `erased` (dropped)."""
    query = select(
        func.max(arrivals.c.last_at).label("last_at"),
        func.coalesce(func.sum(arrivals.c.messages), 0).label("messages"),
        func.coalesce(func.sum(arrivals.c.messages).filter(arrivals.c.day >= _TODAY - 1), 0).label("recent"),
        func.coalesce(func.sum(arrivals.c.erased), 0).label("erased"),
    )
    return db.execute(query.where(arrivals.c.system_id == system_id)).one()


def get_last_batch_before(db: Connection, system_id: int, day: date) -> int:
    query = select(func.max(arrivals.c.last_batch)).where(arrivals.c.system_id == system_id, arrivals.c.day < day)
    return db.execute(query).scalar() or 0


def list_audited_versions(db: Connection, system_id: int, batch: int, ids: Collection[str]) -> list[Row[Any]]:
    """Return (batch, body) for every version of those `ids` that a scheduled run may have read without `batch`."""
    parameters = {"system": system_id, "batch": batch, "ids": list(ids)}
    max_period_end = db.execute(text(f"SELECT max(ends_at) FROM runs WHERE {_AUDITED_CONDITION}"), parameters).scalar()
    return (
        list(db.execute(text(_SELECT_AUDITED_VERSIONS), parameters | {"max_period_end": max_period_end}))
        if max_period_end
        else []
    )


def record_amendments(
    db: Connection, system_id: int, batch: int, old_times: list[datetime], new_times: list[datetime]
) -> None:
    """Count amended decisions by audited period, given each one's UTC time before and after the amendment.

    A decision that moves to an earlier period is counted for both periods.
    """
    parameters = {
        "system": system_id,
        "batch": batch,
        "old_times": old_times,
        "new_times": new_times,
        "earliest": min(new_times),
    }
    db.execute(text(_UPSERT_AMENDED_COUNTS), parameters)


def list_late_periods(db: Connection, system_id: int, after_batch: int) -> set[str]:
    """Return the labels of the scheduled periods whose decisions were added to or amended after `after_batch`."""
    conditions = late_arrivals.c.system_id == system_id, late_arrivals.c.batch > after_batch
    return set(db.execute(select(late_arrivals.c.period).where(*conditions).distinct()).scalars())


def count_late_arrivals(
    db: Connection,
    system_id: int,
    *,
    batch_range: tuple[int, int] | None = None,
    max_period_end: datetime | None = None,
) -> dict[str, LateCounts]:
    """Return, by period, the counts of decisions added or amended after its report and included in no revision.

    For a report, pass `batch_range` and `max_period_end`. Only batches in that inclusive range and periods that end by
    `max_period_end` are then counted, and only emailed revisions are considered.
    """
    same_period = (runs.c.system_id == late_arrivals.c.system_id) & (runs.c.period == late_arrivals.c.period)
    has_revision = exists().where(
        same_period, runs.c.filter == {}, runs.c.state == "done", runs.c.last_batch >= late_arrivals.c.batch
    )
    is_reported = exists().where(same_period, runs.c.scheduled, runs.c.state.in_(("done", "skipped")))
    query = select(late_arrivals.c.period, func.sum(late_arrivals.c.records), func.sum(late_arrivals.c.amended))
    if batch_range:
        query = query.where(late_arrivals.c.batch.between(*batch_range))
        has_revision, is_reported = has_revision.where(runs.c.send), is_reported.where(runs.c.ends_at <= max_period_end)
    query = query.where(late_arrivals.c.system_id == system_id, is_reported, ~has_revision)
    rows = db.execute(query.group_by("period").order_by("period"))
    return {period: LateCounts(int(new), int(amended)) for period, new, amended in rows}
