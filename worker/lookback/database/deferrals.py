"""Queries on the record versions that one snapshot has and another lacks, and on those that a snapshot defers."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import Connection, text

from lookback.database.lookup import IDS_CONDITION
from lookback.database.record_reader import Snapshot, build_period_query, build_visibility_sql

_SELECT_ADDED_IDS = build_period_query("records", f"CASE WHEN NOT ({build_visibility_sql('%(base)s')}) THEN id END")
_SELECT_VERSIONS_OF_ADDED_IDS = f"""
    WITH added AS MATERIALIZED (SELECT DISTINCT id FROM ({_SELECT_ADDED_IDS}) ids (id) WHERE id IS NOT NULL)
    SELECT body FROM added, LATERAL (
        SELECT batch, deferred_in, body FROM records WHERE system_id = %(system)s AND id = added.id AND amendment
        UNION ALL
        SELECT batch, deferred_in, body FROM records WHERE system_id = %(system)s AND id = added.id AND NOT amendment
    ) versions WHERE {build_visibility_sql("%(source)s")}
"""
_DEFER_VERSIONS = f"""
    UPDATE records SET deferred_in = deferred_in || CAST(:batch AS bigint)
    WHERE {IDS_CONDITION} AND {build_visibility_sql(":batch")} AND NOT ({build_visibility_sql(":base")})
"""
_SELECT_DEFERRED_IDS = """
    SELECT id FROM records WHERE system_id = :system AND deferred_in IS NOT NULL AND :batch = ANY(deferred_in)
"""
_SAVE_DEFERRALS = """
    CREATE TEMP TABLE saved_deferrals ON COMMIT DROP AS
    SELECT system_id, batch, body, deferred_in FROM records WHERE system_id = {system_id:d} AND deferred_in IS NOT NULL
"""
_RESTORE_DEFERRALS = """
    UPDATE records SET deferred_in = saved.deferred_in FROM saved_deferrals saved
    WHERE (records.system_id, records.batch, records.body) = (saved.system_id, saved.batch, saved.body)
"""


def iter_changed_bodies(
    db: Connection, base: Snapshot, snapshot: Snapshot, source: Snapshot, start: datetime, end: datetime
) -> Iterator[list[bytes]]:
    """Yield the versions in `source` of the period's ids to which `snapshot` adds a version that `base` lacks."""
    parameters = {"base": base.last_batch, "source": source.last_batch}
    return snapshot.iter_query_bodies(db, _SELECT_VERSIONS_OF_ADDED_IDS, start, end, **parameters)


def defer_versions(db: Connection, base: Snapshot, snapshot: Snapshot, record_ids: Collection[str]) -> int:
    """Omit from `snapshot` the versions of `record_ids` that `base` lacks. Return their count.

    The caller must hold the system's lock.
    """
    parameters = {"system": base.system_id, "base": base.last_batch, "batch": snapshot.last_batch}
    return db.execute(text(_DEFER_VERSIONS), parameters | {"ids": list(record_ids)}).rowcount


@contextmanager
def preserve_deferrals(db: Connection, system_id: int) -> Iterator[None]:
    """Restore `deferred_in` after a block that deletes the system's records and inserts them again."""
    db.execute(text(_SAVE_DEFERRALS.format(system_id=system_id)))
    yield
    db.execute(text(_RESTORE_DEFERRALS))


def get_deferred_times(db: Connection, snapshot: Snapshot) -> dict[str, list[datetime]]:
    """Return the times of all versions of each id that has one that `snapshot` defers."""
    parameters: dict[str, object] = {"system": snapshot.system_id, "batch": snapshot.last_batch}
    parameters["ids"] = list(db.execute(text(_SELECT_DEFERRED_IDS), parameters).scalars())
    query = text(f"SELECT id, array_agg(time) AS times FROM records WHERE {IDS_CONDITION} GROUP BY id")
    return {row.id: row.times for row in db.execute(query, parameters)}
