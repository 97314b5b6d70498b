"""Changes of the system-file keys by which stored records are indexed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from lookback.config import System
from lookback.database import arrivals, deferrals, record_reader, record_writer, rekeying, runs
from lookback.database.systems import RegisteredSystem
from lookback.database.tables import TABLE_BY_KIND
from lookback.errors import InputError
from lookback.records.batch import list_synonyms
from lookback.records.kinds import Kind
from lookback.records.record_keys import extract_message_keys, is_id_extended, list_key_fields


def validate_index_unchanged(
    db: Connection, path: Path, current: RegisteredSystem, system: System, after_batch: int
) -> None:
    """Raise `InputError` if `system` indexes a row above `after_batch` differently, except by extending `log.id`."""
    if is_id_extended(system, current.system):
        system = system.model_copy(update={"log": system.log.model_copy(update={"id": current.system.log.id})})
    old_settings, new_settings = _get_index_settings(current.system), _get_index_settings(system)
    changed_keys = [key for key in new_settings if old_settings[key] != new_settings[key]]
    # A different time zone would cause a gap or an overlap at the end of the last reported period.
    shifts_period_bounds = "timezone" in changed_keys and record_reader.has_records(db, current.id)
    if shifts_period_bounds or (changed_keys and _requires_reindexing(db, current.id, system, after_batch)):
        raise InputError(
            f"{path}: changing {' and '.join(changed_keys)} would reindex the stored records. Keep the old value, or "
            'register the system under a new name. For a renamed field, set log.aliases = { NEW_NAME = "OLD_NAME" }.'
        )


def apply_extended_id(db: Connection, path: Path, current: RegisteredSystem, system: System) -> None:
    """Give the stored rows the ids of `system`, if its `log.id` has an additional field.

    The caller must hold the system's lock and its ingestion lock.
    """
    if not is_id_extended(system, current.system):
        return
    with deferrals.preserve_deferrals(db, current.id):
        for kind, table in TABLE_BY_KIND.items():
            chunks = _iter_rekeyed_rows(db, path, current.id, system, kind)
            separated_count = rekeying.replace_rows(db, current.id, table, chunks)
            arrivals.mark_as_first_versions(db, current.id, kind, separated_count)
    for run in runs.list_unfinished_runs(db, current.id, lock=True):
        if run.last_batch is not None:  # its snapshot has the former system file
            runs.reset_run(db, run.id)


def _iter_rekeyed_rows(
    db: Connection, path: Path, system_id: int, system: System, kind: Kind
) -> Iterator[list[tuple[Any, ...]]]:
    for rows in record_reader.iter_rows_after_batch(db, system_id, TABLE_BY_KIND[kind], "batch, time, body", 0):
        record_keys = extract_message_keys([body for *_, body in rows], system, kind)
        if record_keys.reject_codes.any():
            raise InputError(
                f"{path}: some stored {kind} lack a field of log.id = {system.log.id_fields}. "
                "Use fields that all of them have, or register the system under a new name."
            )
        yield [(record_id, *row) for record_id, row in zip(record_keys.ids.to_pylist(), rows, strict=True)]


def _requires_reindexing(db: Connection, system_id: int, system: System, after_batch: int) -> bool:
    for kind, table in TABLE_BY_KIND.items():
        for rows in record_reader.iter_rows_after_batch(db, system_id, table, "id, time, body", after_batch):
            ids, times, bodies = map(list, zip(*rows, strict=True))
            record_keys = extract_message_keys(bodies, system, kind)
            times_changed = kind == "decisions" and list(map(record_writer.to_utc_datetime, record_keys.times)) != times
            if times_changed or record_keys.ids.to_pylist() != ids:
                return True
    return False


def _get_index_settings(system: System) -> dict[str, object]:
    log, key_fields = system.log, list_key_fields(system, "decisions")
    return {
        "log.id": log.id_fields,
        "log.time": log.time,
        "log.aliases": [name for field in key_fields for name in list_synonyms(field, log.aliases)[1:]],
        "log.time_format": log.time_format,
        "timezone": system.timezone.key,
    }
