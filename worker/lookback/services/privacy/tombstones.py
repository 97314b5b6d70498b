"""Tombstones: keyed hashes that identify erased records, so that ingestion drops them if they are pushed again."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from itertools import compress
from typing import Literal

from sqlalchemy import Connection

from lookback.config import Bundle, System
from lookback.config.bundle import parse_system
from lookback.config.values import to_canonical_text
from lookback.database import deletion, record_writer, systems
from lookback.database.systems import RegisteredSystem
from lookback.errors import InputError
from lookback.records.batch import Batch, encode_messages, extract_fields
from lookback.records.kinds import Kind
from lookback.records.parsing import columns
from lookback.records.record_keys import (
    RecordKeys,
    extract_message_keys,
    extract_record_keys,
    is_id_extended,
    list_key_fields,
)
from lookback.services.privacy.reference_data import iter_reference_batches, replace_reference

IdentifierType = Literal["subject", "id", "body"]


@dataclass(frozen=True)
class IdentifiedMessages:
    """Messages with their extracted record keys and subjects."""

    messages: list[bytes]
    record_keys: RecordKeys
    subjects: list[str | None]

    @classmethod
    def from_messages(cls, messages: list[bytes], system: System, kind: Kind) -> "IdentifiedMessages":
        return cls(messages, *_extract_identifiers(messages, system, kind))


def _extract_identifiers(batch: Batch, system: System, kind: Kind) -> tuple[RecordKeys, list[str | None]]:
    """Return the record keys and the subjects of `batch`."""
    field_names = list(filter(None, [*list_key_fields(system, kind), system.log.subject]))
    fields = extract_fields(batch, field_names, system.log.aliases, list_names=False)
    subjects = columns.parse_text(fields[system.log.subject]).to_pylist()
    return extract_record_keys(fields, system, kind), [subject and to_canonical_text(subject) for subject in subjects]


def compute_tombstone_hash(key: bytes, identifier_type: IdentifierType, value: str | bytes) -> bytes:
    data = value if isinstance(value, bytes) else value.encode(errors="surrogatepass")
    return blake2b(data, key=key, person=identifier_type.encode(), digest_size=20).digest()


@dataclass(frozen=True)
class Tombstones:
    key: bytes
    erased_at: Mapping[bytes, datetime]
    former_systems: Sequence[System] = ()  # one version for each `log.id` that the current one extends

    def get_erasure_time(self, identifier_type: IdentifierType, value: str | bytes | None) -> datetime | None:
        return self.erased_at.get(compute_tombstone_hash(self.key, identifier_type, value)) if value else None

    def filter_erased_messages(self, batch: IdentifiedMessages, kind: Kind) -> tuple[list[bytes], set[str]]:
        """Return the messages to store, and the ids newly matched to an erased subject.

        A decision about the same subject dated after the erasure is new data and is retained, as is its outcome.
        Outcomes are therefore matched by id only, not by subject.
        """
        retained, new_erased_ids, keys = [], set(), batch.record_keys
        formerly_erased_indices = self._match_former_ids(batch.messages, kind)
        for index, (body, record_id, subject) in enumerate(
            zip(batch.messages, keys.ids.to_pylist(), batch.subjects, strict=True)
        ):
            if (
                index in formerly_erased_indices
                or self.get_erasure_time("id", record_id)
                or (keys.reject_codes[index] and self.get_erasure_time("body", body))
            ):
                continue
            erased_at = self.get_erasure_time("subject", subject) if kind == "decisions" else None
            if erased_at is None or ((time := record_writer.to_utc_datetime(keys.times[index])) and time > erased_at):
                retained.append(body)
            elif not keys.reject_codes[index]:
                new_erased_ids.add(record_id)
        return retained, new_erased_ids

    def _match_former_ids(self, messages: list[bytes], kind: Kind) -> set[int]:
        """Return the indices of the decisions that were erased under a former `log.id`.

        That id was not unique, so a record that is dated after the erasure is another one.
        """
        indices = set()
        for system in self.former_systems if kind == "decisions" else ():
            keys = extract_message_keys(messages, system, kind)
            for index, record_id in enumerate(keys.ids.to_pylist()):
                if erased_at := self.get_erasure_time("id", record_id):
                    time = record_writer.to_utc_datetime(keys.times[index])
                    if not (time and time > erased_at):
                        indices.add(index)
        return indices

    def filter_reference_rows(self, bundle: Bundle, subject_field: str | None) -> tuple[Bundle, int]:
        """Return `bundle` without the reference rows of erased subjects, and the count of removed rows."""
        # An older version of the system file may lack `log.subject`.
        log = bundle.system.log.model_copy(update={"subject": subject_field})
        system = bundle.system.model_copy(update={"log": log})
        retained_masks = [self._mark_retained_rows(batch, system) for batch in iter_reference_batches(bundle)]
        if not (removed_count := sum(mask.count(False) for mask in retained_masks)):
            return bundle, 0
        pairs = zip(iter_reference_batches(bundle), retained_masks, strict=True)
        chunks = (list(compress(encode_messages(batch), mask)) for batch, mask in pairs)
        return replace_reference(bundle, chunks), removed_count

    def _mark_retained_rows(self, batch: Batch, system: System) -> list[bool]:
        keys, subjects = _extract_identifiers(batch, system, "decisions")
        return [
            not (self.get_erasure_time("subject", subject) or self.get_erasure_time("id", record_id))
            for record_id, subject in zip(keys.ids.to_pylist(), subjects, strict=True)
        ]


_tombstone_cache: dict[bytes, tuple[tuple[datetime, int], Tombstones]] = {}


def load_tombstones(db: Connection, registered: RegisteredSystem) -> Tombstones | None:
    """Return the system's cached tombstones, or None if it has none, so that ingestion can skip per-record hashing."""
    if (last_erased_at := deletion.get_last_erasure_time(db, registered.id)) is None:
        return None
    state = last_erased_at, registered.version_id
    if registered.key not in _tombstone_cache or _tombstone_cache[registered.key][0] != state:
        erased_at = deletion.get_tombstones(db, registered.id)
        _tombstone_cache[registered.key] = (
            state,
            Tombstones(registered.key, erased_at, _list_former_systems(db, registered)),
        )
    return _tombstone_cache[registered.key][1]


def _list_former_systems(db: Connection, registered: RegisteredSystem) -> list[System]:
    system_by_id_fields = {}
    for version_id in systems.list_version_ids(db, registered.id) if len(registered.system.log.id_fields) > 1 else ():
        with suppress(InputError):  # an old version that fails validation must not stop ingestion
            system = parse_system(systems.get_version(db, version_id).text)
            if is_id_extended(registered.system, system):
                log = registered.system.log.model_copy(update={"id": system.log.id})
                system_by_id_fields[tuple(log.id_fields)] = registered.system.model_copy(update={"log": log})
    return list(system_by_id_fields.values())
