"""Deletion of erased rows, with the matching updates to tombstones, run checksums and reference data."""

import logging
from collections.abc import Collection

from sqlalchemy import Connection

from lookback import redis_queue
from lookback.database import checksums, deletion, engine, events, holds, record_writer, runs, systems
from lookback.database.record_reader import Snapshot
from lookback.database.systems import RegisteredSystem
from lookback.database.tables import TABLE_BY_KIND
from lookback.errors import LookbackError
from lookback.services.privacy.tombstones import Tombstones, compute_tombstone_hash

logger = logging.getLogger(__name__)


class ErasureBlockedError(LookbackError):
    """A legal hold or the minimum retention forbids the erasure."""


def lock_system(db: Connection, system_name: str) -> RegisteredSystem:
    """Lock and return the system. New batches, runs, reports, holds and versions block until the transaction ends."""
    system_id = systems.get_system_id(db, system_name)
    systems.lock_system(db, system_id)
    record_writer.lock_ingestion(db, system_id)
    runs.list_unfinished_runs(db, system_id, lock=True)
    return systems.get_system(db, system_name)


def remove_records(
    db: Connection,
    registered: RegisteredSystem,
    record_ids: Collection[str],
    reject_digests: Collection[bytes],
    tombstones: Tombstones,
) -> dict[str, int]:
    """Delete `record_ids` and `reject_digests`, store `tombstones`, and return the deleted row counts by table.

    The caller must hold the locks of `lock_system`.
    """
    row_counts = deletion.erase_rows(db, registered.id, record_ids, reject_digests)
    deletion.add_tombstones(db, registered.id, tombstones.erased_at)
    _update_erased_checksums(db, registered)
    row_counts["reference_rows"] = _erase_reference_rows(db, registered, tombstones)
    if any(row_counts.values()):
        for run in runs.list_unfinished_runs(db, registered.id):
            if run.last_batch is not None:  # its snapshot may include the deleted rows
                runs.reset_run(db, run.id)
    return row_counts


def check_no_legal_hold(db: Connection, registered: RegisteredSystem) -> None:
    for hold in holds.list_active_holds(db, registered.id):
        raise ErasureBlockedError(f"Nothing was erased: legal hold {hold['hold']} is active ({hold['reason']}).")


def check_minimum_retention(db: Connection, registered: RegisteredSystem) -> None:
    """Raise `ErasureBlockedError` if a deleted row is younger than `retention.minimum`.

    Call this after `remove_records`, in the same transaction, so that the error rolls the deletion back.
    """
    latest_time, minimum = deletion.get_latest_erased_time(db), registered.system.retention.minimum
    if latest_time and minimum and engine.get_current_time(db) - latest_time < minimum:
        retained_until = (latest_time + minimum).astimezone(registered.system.timezone)
        raise ErasureBlockedError(
            f"Nothing was erased: retention.minimum keeps these records until {retained_until:%Y-%m-%d %H:%M}."
        )


def finish_erasure(registered: RegisteredSystem) -> None:
    """Copy the tombstones to Redis, where they survive a restore of Postgres, and resample the planner's statistics.

    Call this after the commit, because ANALYZE can wait for a vacuum.
    """
    with engine.begin_transaction() as db:
        erased_at = deletion.get_tombstones(db, registered.id)
        redis_queue.TombstoneReplica(registered.system.name, registered.key).add_tombstones(erased_at)
        deletion.refresh_planner_statistics(db)


def remove_new_erased_ids(system_name: str, record_ids: Collection[str]) -> None:
    """Delete and tombstone `record_ids`, which ingestion matched to erased subjects, unless erasure is blocked."""
    try:
        with engine.begin_transaction() as db:
            registered = lock_system(db, system_name)
            check_no_legal_hold(db, registered)
            erased_at = dict.fromkeys(
                (compute_tombstone_hash(registered.key, "id", record_id) for record_id in record_ids),
                engine.get_current_time(db),
            )
            row_counts = remove_records(db, registered, record_ids, [], Tombstones(registered.key, erased_at))
            check_minimum_retention(db, registered)
            if any(row_counts.values()):
                events.record_event(db, registered.id, "erase", actor=events.SERVICE_ACTOR, **row_counts)
    except ErasureBlockedError:
        logger.warning("erasure of late records blocked", extra={"system": system_name})
    else:
        finish_erasure(registered)


def _update_erased_checksums(db: Connection, registered: RegisteredSystem) -> None:
    """Add the deleted rows to each run's `erased` checksums, so that `verify` does not report them as tampering."""
    times = deletion.list_erased_times(db)
    for run in runs.list_completed_runs(db, registered.id):
        snapshot = Snapshot(registered.id, run.last_batch, deletion.ERASED_TABLE_PREFIX)
        erased_checksums = checksums.deserialize_checksums(run.erased)
        for label, checksum in checksums.deserialize_checksums(run.inputs).items():
            if any(checksum.start <= time < checksum.end for time in times):
                erased_checksum = erased_checksums.setdefault(
                    label, checksums.InputChecksum(checksum.start, checksum.end)
                )
                for table in TABLE_BY_KIND.values():
                    bodies = snapshot.iter_bodies(db, table, checksum.start, checksum.end)
                    erased_checksum.tallies[table] = erased_checksum[table] + checksums.MultisetHash.from_chunks(
                        registered.key, bodies
                    )
        if erased_checksums:
            runs.update_run(db, run.id, erased=checksums.serialize_checksums(erased_checksums))


def _erase_reference_rows(db: Connection, registered: RegisteredSystem, tombstones: Tombstones) -> int:
    """Delete erased subjects from every version's reference data. Return the largest count for one version."""
    max_row_count = 0
    for version_id in systems.list_version_ids(db, registered.id):
        filtered_bundle, row_count = tombstones.filter_reference_rows(
            systems.load_bundle(db, version_id), registered.system.log.subject
        )
        if row_count:
            systems.replace_version_contents(db, version_id, filtered_bundle)
            max_row_count = max(max_row_count, row_count)
    return max_row_count
