"""Erasure of all stored data of one subject or decision."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from lookback import redis_queue
from lookback.config import System
from lookback.config.values import to_canonical_text
from lookback.database import deletion, engine, events, record_reader, record_writer, systems
from lookback.database.systems import RegisteredSystem
from lookback.database.tables import TABLE_BY_KIND
from lookback.errors import InputError
from lookback.records.batch import list_synonyms
from lookback.records.kinds import KINDS, Kind
from lookback.records.record_keys import is_time_field, parse_record_id, split_record_id
from lookback.services.error_isolation import bisect_failing_messages
from lookback.services.ingestion import ingest
from lookback.services.privacy import removal
from lookback.services.privacy.subject_search import find_subject_ids
from lookback.services.privacy.tombstones import IdentifiedMessages, Tombstones, compute_tombstone_hash
from lookback.settings import get_settings

_MIN_DISTINCTIVE_LENGTH = 6  # a shorter value could match an age or an amount in a malformed message by chance


@dataclass
class _ErasureTarget:
    system: System
    subject: str | None
    record_ids: set[str]
    rejects: dict[bytes, bytes] = field(default_factory=dict)  # digest to body

    def find_records(self, db: Connection, system_id: int, after_batch: int) -> None:
        """Add the matching record ids in batches above `after_batch`, and all matching rejects."""
        if self.subject:
            self.record_ids |= find_subject_ids(db, system_id, self.system, self.subject, after_batch)
        while True:  # iterate to a fixed point: a reject can add an id that other rejects contain
            previous_id_count = len(self.record_ids)
            for rows in record_reader.iter_rows_after_batch(db, system_id, "rejects", "kind, digest, body", 0):
                for kind in KINDS:
                    self._find_rejects(kind, {body: digest for row_kind, digest, body in rows if row_kind == kind})
            if len(self.record_ids) == previous_id_count:
                return

    def compute_tombstone_hashes(self, key: bytes) -> list[bytes]:
        """Return the hashes of the subject, the record ids and the rejects. The first identifies the target."""
        return [
            *([compute_tombstone_hash(key, "subject", self.subject)] if self.subject else []),
            *(compute_tombstone_hash(key, "id", record_id) for record_id in sorted(self.record_ids)),
            *(compute_tombstone_hash(key, "body", body) for body in self.rejects.values()),
        ]

    def _find_rejects(self, kind: Kind, digests_by_body: dict[bytes, bytes]) -> None:
        malformed_bodies = []

        def match_bodies(bodies: list[bytes]) -> None:
            batch = IdentifiedMessages.from_messages(bodies, self.system, kind)
            for body, record_id, subject in zip(bodies, batch.record_keys.ids.to_pylist(), batch.subjects, strict=True):
                if record_id in self.record_ids or (subject and subject == self.subject):
                    self.rejects[digests_by_body[body]] = body
                    self.record_ids |= {record_id} if record_id and "\0" not in record_id else set()
                elif not (record_id or subject):
                    malformed_bodies.append(body)

        malformed_bodies += bisect_failing_messages(list(digests_by_body), match_bodies) if digests_by_body else []
        if malformed_bodies:
            pattern = self._build_identifier_pattern()
            self.rejects |= {digests_by_body[body]: body for body in malformed_bodies if pattern.search(body)}

    def _build_identifier_pattern(self) -> re.Pattern[bytes]:
        """Return a pattern that matches the subject or a record id in a message that cannot be decoded."""
        subject_field = self.system.log.subject
        patterns = [self._build_value_pattern(subject_field, self.subject)] if subject_field and self.subject else []
        return re.compile("|".join([*patterns, *map(self._build_id_pattern, self.record_ids)]).encode())

    def _build_id_pattern(self, record_id: str) -> str:
        id_fields = self.system.log.id_fields
        if len(id_fields) == 1:
            return self._build_value_pattern(id_fields[0], record_id)
        patterns = []
        for name, value in zip(id_fields, split_record_id(record_id), strict=True):
            pattern = self._build_value_pattern(name, value)
            if is_time_field(self.system, name):  # the id has it in UTC, so only its date can be found in the text
                with suppress(ValueError):
                    pattern = f"{datetime.fromisoformat(value).astimezone(self.system.timezone):%Y-%m-%d}"
            patterns.append(f"(?=(?s:.*?){pattern})")
        return rf"\A{''.join(patterns)}"

    def _build_value_pattern(self, field_name: str, value: str) -> str:
        names = (re.escape(name.rpartition(".")[2]) for name in list_synonyms(field_name, self.system.log.aliases))
        prefix = r"(?<![\w-])" if len(value) >= _MIN_DISTINCTIVE_LENGTH else rf'(?:{"|".join(names)})"?\s*[:=]\s*"?'
        return rf"{prefix}{re.escape(value)}(?![\w-])"


@dataclass(frozen=True)
class ErasureResult:
    row_counts: dict[str, int]  # deleted rows by table
    remaining_copies: list[str]  # a message for each location in Redis that can still contain the records


def erase_records(
    system_name: str, *, subject: str | None = None, record_id: str | None = None, dry_run: bool = False
) -> ErasureResult:
    """Erase a subject by `log.subject`, or one decision by `log.id`."""
    subject, record_id = (to_canonical_text(value) if value else None for value in (subject, record_id))
    if bool(subject) == bool(record_id) or not (subject or record_id or "").isprintable():
        raise InputError("Exactly one of --subject and --id is required, and its value must be printable.")
    with engine.begin_transaction() as db:
        registered = systems.get_system(db, system_name)
        removal.check_no_legal_hold(db, registered)
    if subject and not registered.system.log.subject:
        raise InputError(
            f"{system_name} has no log.subject, which --subject requires. Set it and register again, or use --id."
        )

    # The full scan runs concurrently with ingestion. Only the batches stored during it are scanned under the lock.
    target = _ErasureTarget(
        registered.system, subject, {parse_record_id(registered.system, record_id)} if record_id else set()
    )
    ingest.drain_queue(system_name)
    with engine.begin_transaction() as db:
        watermark = record_writer.allocate_batch_watermark(db, registered.id)
    with engine.begin_transaction() as db:
        target.find_records(db, registered.id, 0)

    with engine.begin_transaction() as db:
        registered = removal.lock_system(db, system_name)
        removal.check_no_legal_hold(db, registered)
        target.find_records(db, registered.id, watermark)
        hashes = target.compute_tombstone_hashes(registered.key)
        tombstones = Tombstones(registered.key, dict.fromkeys(hashes, engine.get_current_time(db)))
        row_counts = removal.remove_records(db, registered, target.record_ids, target.rejects, tombstones)
        removal.check_minimum_retention(db, registered)
        events.record_event(db, registered.id, "erase", actor=get_settings().actor, hash=hashes[0].hex(), **row_counts)
        if dry_run:
            db.rollback()
            return ErasureResult(row_counts, _describe_shared_streams(system_name))
    removal.finish_erasure(registered)
    return ErasureResult(row_counts, _describe_shared_streams(system_name) + redis_queue.rewrite_append_only_file())


def _describe_shared_streams(system_name: str) -> list[str]:
    return [
        f"{queue.key} can contain the records until its other consumer groups acknowledge them: {', '.join(groups)}. "
        "Erase again after that."
        for queue in (redis_queue.RecordQueue(system_name, kind) for kind in KINDS)
        if (groups := queue.list_lagging_groups())
    ]


def replay_missing_erasures() -> None:
    """Reapply the erasures whose tombstones are in Redis but not in Postgres, as after a restore from backup."""
    with engine.begin_transaction() as db:
        system_rows = systems.list_systems(db)
    for system in system_rows:
        replicated = redis_queue.TombstoneReplica(system.name, system.key).read_tombstones()
        with engine.begin_transaction() as db:
            stored = deletion.get_tombstones(db, system.id)
            if missing := {
                digest: erased_at
                for digest, erased_at in replicated.items()
                if digest not in stored or stored[digest] < erased_at
            }:
                _replay_erasures(db, removal.lock_system(db, system.name), Tombstones(system.key, missing))


def _replay_erasures(db: Connection, registered: RegisteredSystem, missing_tombstones: Tombstones) -> None:
    """Delete the rows that match `missing_tombstones`.

    The original erasures scanned every row in the backup, so each row to delete has its own id or body tombstone.
    """
    record_ids: set[str] = set()
    reject_digests: set[bytes] = set()
    for table in TABLE_BY_KIND.values():
        for rows in record_reader.iter_rows_after_batch(db, registered.id, table, "id", 0):
            record_ids.update(
                record_id for (record_id,) in rows if missing_tombstones.get_erasure_time("id", record_id)
            )
    for rows in record_reader.iter_rows_after_batch(db, registered.id, "rejects", "digest, body", 0):
        reject_digests.update(digest for digest, body in rows if missing_tombstones.get_erasure_time("body", body))
    events.record_event(
        db,
        registered.id,
        "erase",
        actor=get_settings().actor,
        repeated=True,
        **removal.remove_records(db, registered, record_ids, reject_digests, missing_tombstones),
    )
