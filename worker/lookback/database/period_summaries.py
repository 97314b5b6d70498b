"""Queries on the stored summaries of periods."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from lookback.database.checksums import InputChecksum
from lookback.database.record_reader import SOURCES_BY_TABLE, Snapshot, build_period_query, build_visibility_sql
from lookback.database.tables import period_summaries

_MAX_AGE = timedelta(days=430)  # a seasonal comparison goes back one year and one month


@dataclass(frozen=True)
class SummaryScope:
    system_id: int
    filter: Mapping[str, str]
    version: str  # a digest of everything but the records that a summary depends on


def find_summary(db: Connection, scope: SummaryScope, period: str) -> bytes | None:
    return db.execute(select(period_summaries.c.data).filter_by(period=period, **asdict(scope))).scalar()


def has_same_rows(db: Connection, snapshot: Snapshot, checksum: InputChecksum, last_batch: int) -> bool:
    """Return whether `snapshot` has the rows that `checksum` counted in an earlier snapshot at `last_batch`.

    Bodies are never updated, so that holds if none has been added and the count has not fallen.
    """
    if last_batch > snapshot.last_batch:
        return False
    db.exec_driver_sql("SET LOCAL jit = off")  # compiling takes longer than it saves
    for table, sources in SOURCES_BY_TABLE.items():
        rows = " UNION ALL ".join(
            build_period_query(source, build_visibility_sql("%(base)s") if source == "records" else "batch <= %(base)s")
            for source in sources
        )
        row_count, has_no_new_rows = db.exec_driver_sql(
            f"SELECT count(*), coalesce(bool_and(is_in_base), true) FROM ({rows}) period_rows (is_in_base)",
            snapshot.get_parameters(checksum.start, checksum.end) | {"base": last_batch},
        ).one()
        if row_count != checksum[table].count or not has_no_new_rows:
            return False
    return True


def store_summary(db: Connection, scope: SummaryScope, period: str, checksum: InputChecksum, data: bytes) -> None:
    """Insert or replace the period's summary."""
    key = {"system_id": scope.system_id, "period": period, "filter": scope.filter}
    values: dict[str, Any] = {"version": scope.version, "starts_at": checksum.start, "ends_at": checksum.end}
    db.execute(delete(period_summaries).filter_by(**key))
    db.execute(insert(period_summaries).values(**key, **values, data=data))


def delete_unusable_summaries(db: Connection, scope: SummaryScope) -> None:
    """Delete the system's summaries of another version, and those that no later period is compared with."""
    is_unusable = (period_summaries.c.version != scope.version) | (period_summaries.c.stored_at < func.now() - _MAX_AGE)
    db.execute(delete(period_summaries).where(period_summaries.c.system_id == scope.system_id, is_unusable))
