"""Replacement of the ids of stored rows, when `log.id` gains a field."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, text

_CREATE_TABLE = 'CREATE TEMP TABLE rekeyed (id text COLLATE "C", batch bigint, time timestamptz, body bytea)'
# Rows keep their batch, so each snapshot keeps its rows.
_INSERT_ROWS = """
    WITH inserted AS (
        INSERT INTO {table} (batch, time, system_id, amendment, id, digest, body)
        SELECT batch, time, :system, amendment, id, CASE WHEN amendment THEN sha256(body) END, body
        FROM (SELECT *, row_number() OVER (PARTITION BY id ORDER BY batch) > 1 AS amendment FROM rekeyed) versions
        RETURNING amendment
    )
    SELECT count(*) FROM inserted WHERE amendment
"""
_DELETE_ROWS = """
    WITH deleted AS (DELETE FROM {table} WHERE system_id = :system RETURNING amendment)
    SELECT count(*) FROM deleted WHERE amendment
"""


def replace_rows(db: Connection, system_id: int, table: str, chunks: Iterable[Iterable[tuple[Any, ...]]]) -> int:
    """Replace the system's rows in `table` by `chunks` of (id, batch, time, body).

    Return how many fewer amendments it has. The caller must hold the ingestion lock.
    """
    db.execute(text(_CREATE_TABLE))
    driver_connection: Any = db.connection.driver_connection
    for rows in chunks:
        with driver_connection.cursor().copy("COPY rekeyed FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "int8", "timestamptz", "bytea"])
            for row in rows:
                copy.write_row(row)
    old_count, new_count = (
        db.execute(text(statement.format(table=table)), {"system": system_id}).scalar_one()
        for statement in (_DELETE_ROWS, _INSERT_ROWS)
    )
    db.execute(text("DROP TABLE rekeyed"))
    return int(old_count - new_count)
