"""Queries that delete records, for erasure and retention. No other module deletes them."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, select, text
from sqlalchemy.dialects.postgresql import insert

from lookback.database import arrivals, engine
from lookback.database.lookup import IDS_CONDITION
from lookback.database.tables import TABLE_BY_KIND, build_hour_bin_sql, tombstones
from lookback.records.plausible_times import get_plausible_range

ERASED_TABLE_PREFIX = "erased_"  # of the temporary tables that hold erased rows until the transaction commits
_CHUNK_SIZE = 10_000

# The versions of a decision expire together: a remaining version would count as a new decision.
# A version that is dated after :horizon expires by its arrival, which is before the cutoff up to batch :batch.
_SELECT_EXPIRED_IDS = f"""
    SELECT id FROM records first_version
    WHERE system_id = :system AND (
        ({build_hour_bin_sql("time")} < :cutoff AND time < :cutoff)
        OR ({build_hour_bin_sql("time")} >= :horizon AND batch <= :batch)
    ) AND NOT amendment AND NOT EXISTS (
        SELECT FROM records WHERE system_id = :system AND id = first_version.id AND amendment AND time >= :cutoff
        AND (time < :horizon OR batch > :batch)
    )
"""
_DELETE_ORPHAN_OUTCOMES = """
    DELETE FROM outcomes WHERE system_id = :system AND batch <= :batch AND NOT EXISTS (
        SELECT FROM records WHERE system_id = :system AND id = outcomes.id AND NOT amendment
    )
"""
_DELETE_EXPIRED_REJECTS = """
    DELETE FROM rejects WHERE system_id = :system
    AND CASE WHEN time < :horizon THEN time ELSE received_at END < :cutoff
"""
# A record cannot have been made later than the last arrival on the day of its batch.
_SELECT_LATEST_ERASED_TIME = f"""
    SELECT max(time) FROM (
        SELECT least(time, (
            SELECT min(last_at) FROM arrivals
            WHERE system_id = erased.system_id AND kind = 'decisions' AND last_batch >= erased.batch
        )) AS time FROM {ERASED_TABLE_PREFIX}records erased
        UNION ALL
        SELECT least(time, received_at) FROM {ERASED_TABLE_PREFIX}rejects
    ) times
"""
# A period includes every version and outcome of the ids that have a version in it.
_DELETE_SUMMARIES_OF_ERASED_ROWS = f"""
    DELETE FROM period_summaries WHERE system_id = :system AND EXISTS (
        SELECT FROM (
            SELECT time FROM {ERASED_TABLE_PREFIX}records UNION ALL SELECT time FROM {ERASED_TABLE_PREFIX}rejects
        ) erased WHERE time >= starts_at AND time < ends_at
    )
"""
_DELETE_EXPIRED_SUMMARIES = """
    DELETE FROM period_summaries WHERE system_id = :system AND (starts_at < :cutoff OR ends_at > :horizon)
"""


def erase_rows(
    db: Connection, system_id: int, ids: Collection[str], reject_digests: Collection[bytes]
) -> dict[str, int]:
    """Move the rows that match `ids` or `reject_digests` to the temporary tables. Return row counts by table."""
    parameters = {"system": system_id, "ids": list(ids), "digests": list(reject_digests)}
    conditions = {
        "records": IDS_CONDITION,
        "outcomes": IDS_CONDITION,
        "rejects": "system_id = :system AND digest = ANY(:digests)",
    }
    row_counts = {}
    for table, condition in conditions.items():
        db.execute(text(f"CREATE TEMP TABLE {ERASED_TABLE_PREFIX}{table} (LIKE {table}) ON COMMIT DROP"))
        statement = (
            f"WITH deleted AS (DELETE FROM {table} WHERE {condition} RETURNING *) "
            f"INSERT INTO {ERASED_TABLE_PREFIX}{table} TABLE deleted"
        )
        row_counts[table] = db.execute(text(statement), parameters).rowcount
    db.execute(text(_DELETE_SUMMARIES_OF_ERASED_ROWS), parameters)
    return row_counts


def refresh_planner_statistics(db: Connection) -> None:
    """Replace the values in `pg_statistic`, which are sampled ids and whole record bodies, after a deletion."""
    db.execute(text("ANALYZE records, outcomes, rejects"))


def list_erased_times(db: Connection) -> list[datetime]:
    """Return the times of the records and rejects that `erase_rows` removed; `received_at` for an undated reject."""
    query = (
        f"SELECT time FROM {ERASED_TABLE_PREFIX}records "
        f"UNION SELECT coalesce(time, received_at) FROM {ERASED_TABLE_PREFIX}rejects"
    )
    return list(db.execute(text(query)).scalars())


def get_latest_erased_time(db: Connection) -> datetime | None:
    """Return the latest time of the rows that `erase_rows` removed. A row's arrival bounds its time."""
    return db.execute(text(_SELECT_LATEST_ERASED_TIME)).scalar()


def add_tombstones(db: Connection, system_id: int, erased_at: Mapping[bytes, datetime]) -> None:
    statement = insert(tombstones).values(system_id=system_id)
    upsert = statement.on_conflict_do_update(
        constraint=tombstones.primary_key, set_={"erased_at": statement.excluded.erased_at}
    )
    db.execute(upsert, [{"hash": digest, "erased_at": erasure_time} for digest, erasure_time in erased_at.items()])


def get_last_erasure_time(db: Connection, system_id: int) -> datetime | None:
    return db.execute(select(func.max(tombstones.c.erased_at)).where(tombstones.c.system_id == system_id)).scalar()


def get_tombstones(db: Connection, system_id: int) -> dict[bytes, datetime]:
    rows = db.execute(select(tombstones.c.hash, tombstones.c.erased_at).where(tombstones.c.system_id == system_id))
    return {row.hash: row.erased_at for row in rows}


def _build_expiry_parameters(db: Connection, system_id: int, cutoff: datetime) -> dict[str, Any]:
    return {
        "system": system_id,
        "cutoff": cutoff,
        "horizon": get_plausible_range(max(cutoff, engine.get_current_time(db)))[1],
        "batch": arrivals.get_last_batch_before(db, system_id, cutoff.astimezone(UTC).date()),
    }


def delete_expired_chunk(db: Connection, system_id: int, cutoff: datetime) -> dict[str, int]:
    """Delete up to `_CHUNK_SIZE` decisions before `cutoff`, with their outcomes. Return row counts by table.

    The summaries of the periods that start before `cutoff` are deleted too.
    """
    parameters = _build_expiry_parameters(db, system_id, cutoff) | {"limit": _CHUNK_SIZE}
    db.execute(text(_DELETE_EXPIRED_SUMMARIES), parameters)
    parameters["ids"] = list(db.execute(text(f"{_SELECT_EXPIRED_IDS} LIMIT :limit"), parameters).scalars())
    return {
        table: db.execute(text(f"DELETE FROM {table} WHERE {IDS_CONDITION}"), parameters).rowcount
        for table in TABLE_BY_KIND.values()
    }


def has_expired_records(db: Connection, system_id: int, start: datetime, end: datetime, cutoff: datetime) -> bool:
    """Return whether a decision in [`start`, `end`) is stored that retention would have deleted at `cutoff`."""
    query = text(f"SELECT EXISTS ({_SELECT_EXPIRED_IDS} AND time >= :start AND time < :end)")
    return bool(
        db.execute(query, _build_expiry_parameters(db, system_id, cutoff) | {"start": start, "end": end}).scalar()
    )


def delete_expired_rejects_and_orphans(db: Connection, system_id: int, cutoff: datetime) -> dict[str, int]:
    """Delete the rejects and the outcomes with no decision from before `cutoff`. Return row counts by table."""
    parameters = _build_expiry_parameters(db, system_id, cutoff)
    return {
        "outcomes": db.execute(text(_DELETE_ORPHAN_OUTCOMES), parameters).rowcount,
        "rejects": db.execute(text(_DELETE_EXPIRED_REJECTS), parameters).rowcount,
    }
