"""Streaming reads of the record bodies in a run's snapshot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, exists, func, select

from lookback.database.tables import build_hour_bin_sql, records, rejects

# Postgres buffers each FETCH, and writes one that exceeds work_mem to a file, which doubles its CPU time.
_FETCH_SIZE = 2_000
_FETCHES_PER_CHUNK = 5


def build_visibility_sql(last_batch: str) -> str:
    """Return the SQL condition that a row of `records` is in the snapshot whose watermark is `last_batch`."""
    return f"batch <= {last_batch} AND (deferred_in IS NULL OR {last_batch} <> ALL(deferred_in))"


_IS_VISIBLE = build_visibility_sql("%(batch)s")
# The hour bins use the index. `coalesce` stops the planner from applying the range's selectivity twice, which would
# underestimate the row count.
_WINDOW_CONDITION = f"""
    system_id = %(system)s
    AND {build_hour_bin_sql("time")} >= {build_hour_bin_sql("%(start)s")} AND {build_hour_bin_sql("time")} < %(end)s
    AND coalesce(time >= %(start)s AND time < %(end)s AND {_IS_VISIBLE}, false)
"""
_SELECT_IN_WINDOW = f"SELECT {{column}} FROM {{prefix}}records WHERE {_WINDOW_CONDITION}"
# Other versions of an id may have times outside the window. Only amended ids have other versions.
_SELECT_OTHER_VERSIONS = f"""
    SELECT value FROM (
        SELECT value, time, bool_or(time >= %(start)s AND time < %(end)s) OVER (PARTITION BY id) AS id_in_window FROM (
            SELECT id, time, {{column}} AS value FROM {{prefix}}records
            WHERE system_id = %(system)s AND {_IS_VISIBLE} AND amendment
            UNION ALL
            SELECT id, time, {{column}} FROM {{prefix}}records
            WHERE system_id = %(system)s AND {_IS_VISIBLE} AND NOT amendment
            AND id IN (SELECT id FROM {{prefix}}records WHERE system_id = %(system)s AND amendment)
        ) versions
    ) flagged WHERE id_in_window AND NOT (time >= %(start)s AND time < %(end)s)
"""
_SELECT_REJECTS = """
    SELECT {column} FROM {prefix}rejects
    WHERE system_id = %(system)s AND batch <= %(batch)s AND time >= %(start)s AND time < %(end)s
    AND kind = 'decisions' AND (refiled IS NULL OR refiled > %(batch)s)
"""
_SELECT_OUTCOMES = " UNION ALL ".join(
    f"""SELECT {{column}} FROM {{prefix}}outcomes
        WHERE system_id = %(system)s AND batch <= %(batch)s AND {version_condition}
        AND id IN (SELECT id FROM {{prefix}}records WHERE {_WINDOW_CONDITION})"""
    for version_condition in ("amendment", "NOT amendment")
)
_SELECT_EARLIEST_TIME = f"""
    SELECT least(
        (SELECT min({build_hour_bin_sql("time")}) FROM records WHERE system_id = %(system)s),
        (SELECT min(time) FROM rejects WHERE system_id = %(system)s)
    )
"""
_QUERY_BY_SOURCE = {
    "records": f"{_SELECT_IN_WINDOW} UNION ALL {_SELECT_OTHER_VERSIONS}",
    "rejects": _SELECT_REJECTS,
    "outcomes": _SELECT_OUTCOMES,
}
# The tables that hold a period's bodies, by the name under which they are read and hashed.
SOURCES_BY_TABLE = {"records": ("records", "rejects"), "outcomes": ("outcomes",)}


def build_period_query(source: str, column: str, table_prefix: str = "") -> str:
    """Return SQL that selects `column` of a period's rows in the table `source`. It takes `get_parameters`."""
    return _QUERY_BY_SOURCE[source].format(column=column, prefix=table_prefix)


@dataclass(frozen=True)
class Snapshot:
    """A system's rows in batches up to and including `last_batch`, except those with it in `deferred_in`."""

    system_id: int
    last_batch: int
    table_prefix: str = ""  # an erasure sets this to run the same queries on its temporary tables

    def get_parameters(self, start: datetime, end: datetime) -> dict[str, Any]:
        return {"system": self.system_id, "batch": self.last_batch, "start": start, "end": end}

    def iter_bodies(self, db: Connection, table: str, start: datetime, end: datetime) -> Iterator[list[bytes]]:
        queries = (build_period_query(source, "body", self.table_prefix) for source in SOURCES_BY_TABLE[table])
        return self.iter_query_bodies(db, " UNION ALL ".join(queries), start, end)

    def iter_query_bodies(
        self, db: Connection, query: str, start: datetime, end: datetime, **parameters: Any
    ) -> Iterator[list[bytes]]:
        """Yield the bodies that `query` selects. It takes `parameters` and those of `get_parameters`."""
        for rows in iter_row_chunks(db, query, self.get_parameters(start, end) | parameters):
            yield [body for (body,) in rows]

    def has_more_records(self, db: Connection, start: datetime, end: datetime, row_count: int) -> bool:
        """Return whether more than `row_count` records are in the window. It reads no more than that."""
        query = f"{_SELECT_IN_WINDOW.format(column='1', prefix='')} OFFSET %(row_count)s LIMIT 1"
        # With a LIMIT, the planner would expect a sequential scan to end early, however many older rows come first.
        db.exec_driver_sql("SET LOCAL enable_seqscan = off")
        row = db.exec_driver_sql(query, self.get_parameters(start, end) | {"row_count": row_count}).first()
        db.exec_driver_sql("SET LOCAL enable_seqscan TO DEFAULT")
        return row is not None

    def find_earliest_time(self, db: Connection) -> datetime | None:
        """Return a time that no record or reject precedes, or None if none has a time."""
        earliest_time: datetime | None = db.exec_driver_sql(_SELECT_EARLIEST_TIME, {"system": self.system_id}).scalar()
        return earliest_time

    def count_undated_rejects(self, db: Connection, after_batch: int = 0) -> int:
        query = select(func.count()).where(
            rejects.c.system_id == self.system_id,
            rejects.c.kind == "decisions",
            rejects.c.batch.between(after_batch + 1, self.last_batch),
            rejects.c.refiled.is_(None) | (rejects.c.refiled > self.last_batch),
            rejects.c.time.is_(None),
        )
        return db.execute(query).scalar_one()


def iter_row_chunks(db: Connection, query: str, parameters: Mapping[str, Any]) -> Iterator[list[tuple[Any, ...]]]:
    driver_connection: Any = db.connection.driver_connection
    # By default, Postgres optimizes a cursor's plan for the first 10% of its rows.
    driver_connection.execute("SET LOCAL cursor_tuple_fraction = 1")
    with driver_connection.cursor(f"chunks_{uuid4().hex}", binary=True) as cursor:
        cursor.execute(query, parameters)
        fetches = iter(partial(cursor.fetchmany, _FETCH_SIZE), [])
        while rows := list(chain.from_iterable(islice(fetches, _FETCHES_PER_CHUNK))):
            yield rows


def iter_rows_after_batch(
    db: Connection, system_id: int, table: str, columns: str, after_batch: int
) -> Iterator[list[tuple[Any, ...]]]:
    """Yield chunks of the system's rows in batches above `after_batch`.

    `table` and `columns` are interpolated into the SQL, and must never be user input.
    """
    query = f"SELECT {columns} FROM {table} WHERE system_id = %(system)s AND batch > %(batch)s"
    return iter_row_chunks(db, query, {"system": system_id, "batch": after_batch})


def has_records(db: Connection, system_id: int) -> bool:
    return db.execute(select(exists().where(records.c.system_id == system_id))).scalar_one()
