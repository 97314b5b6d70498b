"""Cuts a period's rows into slices, and reads the bodies of one.

A slice of records or outcomes lists the physical addresses of its rows. The period's query therefore runs once, and
reading a slice needs no index and visits only its own pages, whatever the rows' times and ids are. Rejects move when
they are refiled, so a slice of them is a range of batches.
"""

from collections.abc import Generator
from dataclasses import asdict

from sqlalchemy import Connection

from lookback.database.record_reader import SOURCES_BY_TABLE, Snapshot, build_period_query
from lookback.database.slices import Slice, SlicePlan

# Changes when VACUUM FULL or CLUSTER rewrites the table, and when the database is restored or moved to another server.
_STORAGE_VERSION = "concat(pg_postmaster_start_time(), ' ', pg_relation_filenode({source}::regclass))"
_INSERT_SLICES = f"""
    INSERT INTO slices (
        run_id, last_batch, period, starts_at, ends_at, code_version, source, storage_version,
        number, row_count, tuple_ids, min_batch, max_batch
    )
    SELECT
        %(run_id)s, %(last_batch)s, %(period)s, %(starts_at)s, %(ends_at)s, %(code_version)s, %(source)s::text,
        {_STORAGE_VERSION.format(source="%(source)s::text")},
        %(slice_count)s + row_number() OVER (ORDER BY slice_index), row_count, tuple_ids, min_batch, max_batch
    FROM ({{planned}}) planned (slice_index, row_count, tuple_ids, min_batch, max_batch)
"""
_SLICE_BY_TUPLE = """
    SELECT row_index / %(max_row_count)s, count(*), array_agg(tuple_id), NULL::bigint, NULL::bigint
    FROM (SELECT tuple_id, row_number() OVER () - 1 AS row_index FROM ({rows}) period_rows (tuple_id)) numbered
    GROUP BY 1
"""
_SLICE_BY_BATCH = """
    SELECT (first_rank - 1) / %(max_row_count)s, count(*), NULL::tid[], min(batch), max(batch)
    FROM (SELECT batch, rank() OVER (ORDER BY batch) AS first_rank FROM ({rows}) period_rows) numbered GROUP BY 1
"""
# `coalesce` stops the planner from using an index instead of the addresses.
_SELECT_BY_TUPLE = """
    SELECT body FROM {source} WHERE ctid = ANY ((SELECT tuple_ids FROM slices WHERE id = %(slice)s)::tid[])
    AND coalesce(system_id = %(system)s AND batch <= %(batch)s, false)
"""
_SELECT_BY_BATCH = f"{build_period_query('rejects', 'body')} AND batch BETWEEN %(min_batch)s AND %(max_batch)s"
_TABLE_BY_SOURCE = {source: table for table, sources in SOURCES_BY_TABLE.items() for source in sources}


class StaleSliceError(Exception):
    """A slice's rows are not at the addresses that were planned."""


def insert_slices(db: Connection, plan: SlicePlan, system_id: int, max_row_count: int) -> None:
    """Insert slices of about `max_row_count` rows, which together have the bodies of `Snapshot.iter_bodies`."""
    parameters = Snapshot(system_id, plan.last_batch).get_parameters(plan.starts_at, plan.ends_at) | asdict(plan)
    db.exec_driver_sql("SET LOCAL work_mem = '64MB'")
    db.exec_driver_sql("SET LOCAL jit = off")  # compiling takes longer than it saves
    slice_count = 0
    for source in _TABLE_BY_SOURCE:
        query, column = (_SLICE_BY_BATCH, "batch") if source == "rejects" else (_SLICE_BY_TUPLE, "ctid")
        slice_count += db.exec_driver_sql(
            _INSERT_SLICES.format(planned=query.format(rows=build_period_query(source, column))),
            parameters | {"source": source, "max_row_count": max_row_count, "slice_count": slice_count},
        ).rowcount


def has_stale_slices(db: Connection, plan: SlicePlan) -> bool:
    """Return whether a slice of the period that is not done can no longer be read."""
    query = f"""
        SELECT EXISTS (
            SELECT FROM slices WHERE run_id = %(run_id)s AND period = %(period)s AND state <> 'done'
            AND (state = 'stale' OR storage_version <> {_STORAGE_VERSION.format(source="source")})
        )
    """
    return bool(db.exec_driver_sql(query, asdict(plan)).scalar_one())


def get_table(row_slice: Slice) -> str:
    """Return the name under which `Snapshot.iter_bodies` returns the slice's bodies."""
    return _TABLE_BY_SOURCE[row_slice.source]


def iter_slice_bodies(db: Connection, row_slice: Slice) -> Generator[list[bytes], None, None]:
    """Yield the bodies of `row_slice`. After the last, raise `StaleSliceError` unless they are the planned ones."""
    query = _SELECT_BY_BATCH if row_slice.source == "rejects" else _SELECT_BY_TUPLE.format(source=row_slice.source)
    parameters = {"slice": row_slice.id, "min_batch": row_slice.min_batch, "max_batch": row_slice.max_batch}
    snapshot, row_count = Snapshot(row_slice.system_id, row_slice.last_batch), 0
    for bodies in snapshot.iter_query_bodies(db, query, row_slice.starts_at, row_slice.ends_at, **parameters):
        row_count += len(bodies)
        yield bodies
    # The transaction's lock has kept the table from being rewritten since the read began.
    storage_version = db.exec_driver_sql(
        f"SELECT {_STORAGE_VERSION.format(source='%s')}", (row_slice.source,)
    ).scalar_one()
    if (row_count, storage_version) != (row_slice.row_count, row_slice.storage_version):
        raise StaleSliceError
