"""Reindexing of rejects, after the system file is corrected or Lookback is upgraded."""

from collections.abc import Iterator
from typing import Any

from lookback.database import arrivals, engine, events, record_writer, rejects, systems
from lookback.records.kinds import KINDS, Kind
from lookback.records.parsing.messages import split_message
from lookback.records.record_keys import REJECT_REASONS, UNDECODED_CODES, extract_message_keys
from lookback.services.error_isolation import bisect_failing_messages
from lookback.services.ingestion import ingest
from lookback.services.privacy import removal
from lookback.settings import get_settings

_UNDECODED_REASONS = [REJECT_REASONS[code] for code in UNDECODED_CODES]


def reindex_rejects(system_name: str) -> dict[str, int]:
    """Reindex the unresolved rejects. Return the counts `filed` (records stored) and `left` (still rejected)."""
    stored_count = sum(_reindex_page(system_name, kind, page) for kind, page in _iter_pages(system_name))
    with engine.begin_transaction() as db:
        system_id = systems.get_system_id(db, system_name)
        counts = {"filed": stored_count, "left": rejects.count_rejects(db, system_id)[0]}
        events.record_event(db, system_id, "retry rejects", actor=get_settings().actor, **counts)
    return counts


def reindex_batched_rejects(system_name: str) -> int:
    """Store the records of each reject that holds several, as release 0.1.0 wrote them. Return their count."""
    return sum(
        _reindex_page(system_name, kind, batched_rejects)
        for kind, page in _iter_pages(system_name, _UNDECODED_REASONS)
        if (batched_rejects := list(filter(_is_batched, page)))
    )


def _is_batched(reject: Any) -> bool:
    return reject.reason in _UNDECODED_REASONS and split_message(reject.body) != [reject.body]


def _iter_pages(system_name: str, reasons: list[str | None] | None = None) -> Iterator[tuple[Kind, list[Any]]]:
    with engine.begin_transaction() as db:
        system_id = systems.get_system_id(db, system_name)
        last_batch = record_writer.allocate_batch_watermark(db, system_id)
    for kind in KINDS:
        cursor = 0, b""
        while True:
            with engine.begin_transaction() as db:
                page = rejects.get_page(db, system_id, kind, cursor, last_batch, reasons)
            if not page:
                break
            yield kind, page
            cursor = page[-1].batch, page[-1].digest


def _reindex_page(system_name: str, kind: Kind, page: list[Any]) -> int:
    """Reindex the rejects that hold several records, or whose reason or time changes. Return the stored record count.

    Their rows are marked, not deleted: earlier runs read them.
    """
    rejects_by_body, stored_counts = {row.body: row for row in page}, []

    def reindex_bodies(bodies: list[bytes]) -> None:
        with engine.begin_transaction() as db:
            registered, batch_number = ingest.open_batch(db, system_name)
            record_keys = extract_message_keys(bodies, registered.system, kind)
            changed_rejects = [
                reject
                for reject, reject_code, time in zip(
                    map(rejects_by_body.__getitem__, bodies), record_keys.reject_codes, record_keys.times, strict=True
                )
                if (REJECT_REASONS[reject_code], record_writer.to_utc_datetime(time)) != (reject.reason, reject.time)
                or _is_batched(reject)
            ]
            if not changed_rejects:
                return
            digests, changed_bodies = [row.digest for row in changed_rejects], [row.body for row in changed_rejects]
            marked_count = rejects.mark_reindexed(db, registered.id, kind, digests, batch_number)
            counts, new_erased_ids = ingest.index_and_store_messages(db, registered, batch_number, kind, changed_bodies)
            # Each reject was counted when it arrived.
            changes = counts._replace(messages=counts.messages - marked_count, rejected=counts.rejected - marked_count)
            arrivals.record_batch(db, registered.id, kind, batch_number, changes)
        stored_counts.append(counts.messages - counts.rejected - counts.erased)
        if new_erased_ids:
            removal.remove_new_erased_ids(system_name, new_erased_ids)

    bisect_failing_messages(list(rejects_by_body), reindex_bodies)
    return sum(stored_counts)
