"""Transfer of records from Redis to Postgres. A batch is deleted from Redis only after Postgres has committed it."""

import logging
import time
from collections.abc import Callable
from itertools import compress, product, starmap
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from lookback.database import arrivals, engine, record_writer, systems
from lookback.database.systems import RegisteredSystem
from lookback.records.decision_log import DecisionLog
from lookback.records.kinds import KINDS, Kind
from lookback.records.record_keys import extract_message_keys, split_batched_messages
from lookback.records.versions import find_amended_rows
from lookback.redis_queue import MAX_BATCH_RECORDS, PendingBatch, RecordQueue, poll_queues
from lookback.services.error_isolation import bisect_failing_messages, isolate_errors, list_system_names
from lookback.services.privacy import removal, tombstones

logger = logging.getLogger(__name__)

INDEXING_ERROR_REASON = "filing it raised an error"  # stored in rejects.reason


class StoredBatch(NamedTuple):
    counts: arrivals.MessageCounts
    new_erased_ids: set[str]  # ids of erased subjects that have no tombstone yet


def ingest_batches(time_limit_seconds: float = 5, on_backlog: Callable[[], object] = lambda: None) -> bool:
    """Store batches round-robin until every queue is empty or `time_limit_seconds` has elapsed.

    Call `on_backlog` at most once, if a queue holds more than a full batch. Return True if messages may remain.
    """
    deadline, backlog_reported = time.monotonic() + time_limit_seconds, False
    all_queues = list(product(list_system_names(), KINDS))
    active_queues = list(compress(all_queues, poll_queues(list(starmap(RecordQueue, all_queues)))))
    while active_queues:
        current_round, active_queues = active_queues, []
        for name, kind in current_round:
            with isolate_errors("queue not ingested", system=name, kind=kind):
                queue = RecordQueue(name, kind)
                if not (batch := queue.reclaim_expired_batch() or queue.claim_batch()):
                    continue
                if not backlog_reported and queue.get_length() > MAX_BATCH_RECORDS:
                    backlog_reported = True
                    on_backlog()
                _store_batch(name, kind, batch)
                active_queues.append((name, kind))
        if time.monotonic() >= deadline:
            break
    return bool(active_queues)


def drain_queue(system_name: str) -> None:
    """Return once every message that is currently queued, or claimed by another worker, is stored."""
    for kind in KINDS:
        queue = RecordQueue(system_name, kind)
        remaining_count = queue.get_length()
        while remaining_count > 0 and (batch := queue.claim_batch()):
            _store_batch(system_name, kind, batch)
            remaining_count -= len(batch.messages)
        for batch in queue.iter_stalled_batches():
            _store_batch(system_name, kind, batch)


def _store_batch(system_name: str, kind: Kind, batch: PendingBatch) -> None:
    new_erased_ids: set[str] = set()

    def store_messages(messages: list[bytes]) -> None:
        with engine.begin_transaction() as db:
            registered, batch_number = open_batch(db, system_name)
            stored = index_and_store_messages(db, registered, batch_number, kind, messages)
            arrivals.record_batch(db, registered.id, kind, batch_number, stored.counts)
        new_erased_ids.update(stored.new_erased_ids)

    if failing_messages := bisect_failing_messages(batch.messages, store_messages):
        with engine.begin_transaction() as db:
            registered, batch_number = open_batch(db, system_name)
            record_writer.store_rejects(
                db,
                registered.id,
                batch_number,
                kind,
                [(body, None, INDEXING_ERROR_REASON) for body in failing_messages],
            )
            counts = arrivals.MessageCounts(len(failing_messages), rejected=len(failing_messages))
            arrivals.record_batch(db, registered.id, kind, batch_number, counts)
    if new_erased_ids:
        removal.remove_new_erased_ids(system_name, new_erased_ids)
    RecordQueue(system_name, kind).acknowledge_batch(batch)
    logger.info("batch stored", extra={"system": system_name, "kind": kind, "messages": len(batch.messages)})


def open_batch(db: Connection, system_name: str) -> tuple[RegisteredSystem, int]:
    """Return the system and a new batch number.

    The system is read under the batch lock, so that a batch is never indexed with a superseded system file.
    """
    batch_number = record_writer.begin_batch(db, systems.get_system_id(db, system_name))
    return systems.get_system(db, system_name), batch_number


def index_and_store_messages(
    db: Connection, registered: RegisteredSystem, batch_number: int, kind: Kind, messages: list[bytes]
) -> StoredBatch:
    system, system_tombstones = registered.system, tombstones.load_tombstones(db, registered)

    def extract_identifiers(bodies: list[bytes]) -> tombstones.IdentifiedMessages:
        if system_tombstones:
            return tombstones.IdentifiedMessages.from_messages(bodies, system, kind)
        return tombstones.IdentifiedMessages(bodies, extract_message_keys(bodies, system, kind), subjects=[])

    # Only the messages that did not decode as one record are split, so that the others are decoded once.
    batch = extract_identifiers(messages)
    if (single_messages := split_batched_messages(messages, batch.record_keys)) is not messages:
        batch = extract_identifiers(single_messages)
    retained_messages, record_keys, new_erased_ids = batch.messages, batch.record_keys, set[str]()
    if system_tombstones:
        retained_messages, new_erased_ids = system_tombstones.filter_erased_messages(batch, kind)
        if len(retained_messages) < len(batch.messages):
            record_keys = extract_message_keys(retained_messages, system, kind)
    new_id_count, amended_ids = record_writer.store_batch(
        db, registered.id, batch_number, kind, retained_messages, record_keys
    )
    if amended_ids and kind == "decisions":
        _record_late_amendments(db, registered, batch_number, set(amended_ids))
    counts = arrivals.MessageCounts(
        messages=len(batch.messages),
        first_versions=new_id_count,
        amendments=len(amended_ids),
        rejected=int(np.count_nonzero(record_keys.reject_codes)),
        erased=len(batch.messages) - len(retained_messages),
    )
    return StoredBatch(counts, new_erased_ids)


def _record_late_amendments(
    db: Connection, registered: RegisteredSystem, batch_number: int, record_ids: set[str]
) -> None:
    """Count the amendments that change an audited decision. Many only re-encode it or add its outcome."""
    if not (versions := arrivals.list_audited_versions(db, registered.id, batch_number, record_ids)):
        return
    old_rows = DecisionLog.from_batches(
        registered.system, [[row.body for row in versions if row.batch != batch_number]]
    ).rows
    new_rows = DecisionLog.from_batches(registered.system, [[row.body for row in versions]]).rows
    if (amended_mask := find_amended_rows(old_rows, new_rows)).any():
        old_times, new_times = (rows["time"].to_numpy()[amended_mask].tolist() for rows in (old_rows, new_rows))
        arrivals.record_amendments(db, registered.id, batch_number, old_times, new_times)
