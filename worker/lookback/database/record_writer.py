"""Idempotent batch inserts of records, outcomes and rejects."""

from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import numpy as np
from sqlalchemy import Connection, CursorResult, exists, func, select, text
from sqlalchemy.dialects.postgresql import insert

from lookback.database import arrivals
from lookback.database.staging import STAGED_TIME, copy_messages
from lookback.database.tables import TABLE_BY_KIND, batch_numbers, rejects, runs
from lookback.records.kinds import Kind
from lookback.records.record_keys import REJECT_REASONS, RecordKeys

_BATCH_LOCK_KEY = 0x4C42  # the first key of the advisory lock; the second is the system id

# Sorted, so that overlapping batches lock ids in the same order and cannot deadlock.
_INSERT_ALL = f"""
    INSERT INTO {{table}} (batch, time, system_id, amendment, id, body)
    SELECT {{batch:d}}, {STAGED_TIME}, {{system:d}}, false, id, body FROM staging ORDER BY id
"""
# The violation is caught in the server, which would otherwise write the id to its log.
_TRY_INSERT_ALL = f"""
    DO $$ BEGIN
        {_INSERT_ALL};
        SET LOCAL lookback.inserted_all = true;
    EXCEPTION WHEN unique_violation THEN
        SET LOCAL lookback.inserted_all = false;
    END $$
"""
_SELECT_INSERTED_ALL = text("SELECT CAST(current_setting('lookback.inserted_all') AS boolean)")
_INSERT_FIRST_VERSIONS = f"{_INSERT_ALL} ON CONFLICT DO NOTHING"
_INSERT_AND_COUNT_LATE = f"""
    WITH inserted AS ({_INSERT_FIRST_VERSIONS} RETURNING time), late AS (
        INSERT INTO late_arrivals (system_id, period, batch, records)
        SELECT :system, period, :batch, count(*) FROM inserted JOIN runs ON time >= starts_at AND time < ends_at
        WHERE system_id = :system AND scheduled AND last_batch IS NOT NULL AND ends_at > :earliest GROUP BY period
    )
    SELECT count(*) FROM inserted
"""
_INSERT_AMENDMENTS = f"""
    INSERT INTO {{table}} (batch, time, system_id, amendment, id, digest, body)
    SELECT :batch, {STAGED_TIME}, :system, true, id, sha256(body) AS digest, body FROM staging
    WHERE body <> (SELECT body FROM {{table}} WHERE system_id = :system AND id = staging.id AND NOT amendment)
    ORDER BY id, digest ON CONFLICT DO NOTHING RETURNING id
"""


def begin_batch(db: Connection, system_id: int) -> int:
    """Return a new batch number. Snapshots, erasures and registrations block until this transaction ends."""
    db.execute(select(func.pg_advisory_xact_lock_shared(_BATCH_LOCK_KEY, system_id)))
    return db.execute(select(batch_numbers.next_value())).scalar_one()


def lock_ingestion(db: Connection, system_id: int) -> None:
    """Wait for the system's in-progress batches, and block new ones until this transaction ends."""
    db.execute(select(func.pg_advisory_xact_lock(_BATCH_LOCK_KEY, system_id)))


def allocate_batch_watermark(db: Connection, system_id: int) -> int:
    """Return a number greater than every stored batch of the system and less than every future one."""
    lock_ingestion(db, system_id)  # batches commit out of order
    return db.execute(select(batch_numbers.next_value())).scalar_one()


def store_batch(
    db: Connection, system_id: int, batch: int, kind: Kind, messages: list[bytes], record_keys: RecordKeys
) -> tuple[int, list[str]]:
    """Store `messages`. Return the count of new ids, and the id of each new amendment.

    Call at most once per transaction.
    """
    inserted_count = 0
    amended_ids: list[str] = []
    valid_indices = np.flatnonzero(record_keys.reject_codes == 0)
    if len(valid_indices):
        copy_messages(db, valid_indices, messages, record_keys)
        parameters: dict[str, Any] = {"batch": batch, "system": system_id}

        def execute_statement(template: str) -> CursorResult[Any]:
            return db.execute(text(template.format(table=TABLE_BY_KIND[kind], **parameters)), parameters)

        earliest = to_utc_datetime(record_keys.times[valid_indices].min()) if kind == "decisions" else None
        if earliest and _is_audited(db, system_id, earliest):
            parameters["earliest"] = earliest
            inserted_count = execute_statement(_INSERT_AND_COUNT_LATE).scalar_one()
        else:
            # ON CONFLICT searches the index twice for each row, and a failed insert without it leaves dead rows.
            if not arrivals.has_repeated_ids_today(db, system_id, kind):
                execute_statement(_TRY_INSERT_ALL)
                inserted_count = len(valid_indices) if db.execute(_SELECT_INSERTED_ALL).scalar_one() else 0
            inserted_count = inserted_count or execute_statement(_INSERT_FIRST_VERSIONS).rowcount
        if inserted_count < len(valid_indices):
            amended_ids.extend(execute_statement(_INSERT_AMENDMENTS).scalars())
    rejected_indices = np.flatnonzero(record_keys.reject_codes)
    rejected_messages = (
        (messages[index], to_utc_datetime(record_keys.times[index]), REJECT_REASONS[record_keys.reject_codes[index]])
        for index in rejected_indices
    )
    store_rejects(db, system_id, batch, kind, rejected_messages)
    return inserted_count, amended_ids


def _is_audited(db: Connection, system_id: int, time: datetime) -> bool:
    """Return whether a scheduled run has a snapshot of a period that ends after `time`.

    Only then can a record be late. Most batches have no such record, and skip the count of late arrivals.
    """
    has_snapshot = exists().where(
        runs.c.system_id == system_id, runs.c.scheduled, runs.c.last_batch.is_not(None), runs.c.ends_at > time
    )
    return db.execute(select(has_snapshot)).scalar_one()


def store_rejects(
    db: Connection,
    system_id: int,
    batch: int,
    kind: Kind,
    rejected_messages: Iterable[tuple[bytes, datetime | None, str | None]],
) -> None:
    """Store `rejected_messages`, given as (body, time, reason), ignoring duplicate bodies."""
    batch_columns = {"system_id": system_id, "kind": kind, "batch": batch}
    rows = {
        sha256(body).digest(): {"body": body, "time": time, "reason": reason}
        for body, time, reason in rejected_messages
    }
    if rows:
        db.execute(
            insert(rejects).on_conflict_do_nothing(),
            [batch_columns | rows[digest] | {"digest": digest} for digest in sorted(rows)],
        )


def to_utc_datetime(time: np.datetime64) -> datetime | None:
    value = time.item()
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else None
