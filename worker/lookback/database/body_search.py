"""A search of stored bodies in Postgres, so that only the candidates are transferred and decoded."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, text

from lookback.database.record_reader import iter_row_chunks
from lookback.database.tables import build_hour_bin_sql

_SAMPLE_PERIOD_BODIES = f"""
    SELECT body FROM records WHERE system_id = :system AND position(:substring IN body) > 0
    AND {build_hour_bin_sql("time")} >= {build_hour_bin_sql(":start")} AND {build_hour_bin_sql("time")} < :end
    LIMIT 1000
"""


def sample_period_bodies(
    db: Connection, system_id: int, start: datetime, end: datetime, substring: bytes
) -> list[bytes]:
    """Return up to 1,000 decisions from `start` to `end` whose body contains `substring`."""
    parameters = {"system": system_id, "start": start, "end": end, "substring": substring}
    return list(db.execute(text(_SAMPLE_PERIOD_BODIES), parameters).scalars())


def iter_rows_containing(
    db: Connection, system_id: int, table: str, substrings: Sequence[bytes], after_batch: int
) -> Iterator[list[tuple[Any, ...]]]:
    """Yield chunks of the (id, body) in batches above `after_batch` whose body contains any of `substrings`.

    `table` is interpolated into the SQL, and must never be user input.
    """
    patterns = {f"substring_{index}": substring for index, substring in enumerate(substrings)}
    condition = " OR ".join(f"position(%({name})s IN body) > 0" for name in patterns)
    query = f"SELECT id, body FROM {table} WHERE system_id = %(system)s AND batch > %(batch)s AND ({condition})"
    return iter_row_chunks(db, query, {"system": system_id, "batch": after_batch, **patterns})
