"""Extracts the values by which ingestion indexes a record: its id and time, or a reject code."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_field_name, to_canonical_text
from lookback.errors import InputError
from lookback.records.batch import Fields, extract_fields
from lookback.records.kinds import Kind
from lookback.records.parsing import columns, raw_columns
from lookback.records.parsing.messages import MAX_RECORD_BYTES, MAX_RECORD_DEPTH, split_message

MAX_ID_LENGTH = 500
# An id of several fields is their values joined by "|". A "|" or backslash in a value is escaped with a backslash.
_ID_PART = re.compile(r"(?:^|\|)((?:\\.?|[^|\\])*)", re.DOTALL)
# Accepting one of these as an id would merge all the decisions that have no id.
_NULL_IDS = pa.array([*columns.NULL_TOKENS, *map(str.upper, columns.NULL_TOKENS), "NaN", "Null", "None"])

# Indexed by reject code; 0 means accepted. The reasons are stored, so they contain no record values.
REJECT_REASONS = (
    None,
    "not a JSON object or a whole row",
    "no readable time",
    "no id",
    "an id that is too long or holds NUL",
    f"larger than {MAX_RECORD_BYTES >> 20} MB or nested more than {MAX_RECORD_DEPTH} deep",
)
UNDECODED_CODES = (1, 5)  # of messages that were not decoded as one record


@dataclass(frozen=True)
class RecordKeys:
    ids: pa.Array
    times: NDArray[np.datetime64]
    reject_codes: NDArray[np.int8]  # indices into REJECT_REASONS


def get_time_field(system: System, kind: Kind) -> str | None:
    if kind == "decisions":
        return system.log.time
    return system.outcome.time if system.outcome else None


def list_key_fields(system: System, kind: Kind) -> list[str]:
    """Return the names of the id fields and the time field of records of `kind`."""
    return list(filter(None, [*system.log.id_fields, get_time_field(system, kind)]))


def extract_record_keys(fields: Fields, system: System, kind: Kind) -> RecordKeys:
    time_field = get_time_field(system, kind)
    ids, times = _extract_ids(fields, system), fields.parse_times(time_field, system)
    is_invalid_id = pc.greater(pc.binary_length(ids), MAX_ID_LENGTH)
    if raw_columns.contains_any(ids, "\0"):
        is_invalid_id = pc.or_(is_invalid_id, pc.match_substring(ids, "\0"))
    conditions = [
        fields.malformed_mask & ~fields.over_limit_mask,
        ~fields.malformed_mask & np.isnat(times) & (kind == "decisions" and time_field is not None),
        ~fields.malformed_mask & ids.is_null().to_numpy(zero_copy_only=False) & (system.log.id is not None),
        is_invalid_id.fill_null(False).to_numpy(zero_copy_only=False),
        fields.over_limit_mask,
    ]
    return RecordKeys(ids, times, np.select(conditions, range(1, len(REJECT_REASONS))).astype(np.int8))


def extract_message_keys(messages: list[bytes], system: System, kind: Kind) -> RecordKeys:
    fields = extract_fields(messages, list_key_fields(system, kind), system.log.aliases, list_names=False)
    return extract_record_keys(fields, system, kind)


def split_batched_messages(messages: list[bytes], record_keys: RecordKeys) -> list[bytes]:
    """Replace each message that holds several records by those. Return `messages` itself if none does."""
    undecoded_indices = np.flatnonzero(np.isin(record_keys.reject_codes, UNDECODED_CODES)).tolist()
    parts_by_index = {index: split_message(messages[index]) for index in undecoded_indices}
    if all(parts == [messages[index]] for index, parts in parts_by_index.items()):
        return messages
    return [part for index, message in enumerate(messages) for part in parts_by_index.get(index, [message])]


def parse_record_id(system: System, text: str) -> str:
    """Return the id that a user typed as `text`, in the form in which it is stored."""
    id_fields = system.log.id_fields
    if len(id_fields) < 2:
        return to_canonical_text(text)
    parts = split_record_id(text)
    record = json.dumps(dict(zip(id_fields, parts, strict=False))).encode()
    record_id: str | None = _extract_ids(extract_fields([record], id_fields), system)[0].as_py()
    if record_id is None or len(parts) != len(id_fields):
        raise InputError(f"log.id has {len(id_fields)} fields, so an id must have the form '{'|'.join(id_fields)}'.")
    return record_id


def split_record_id(record_id: str) -> list[str]:
    """Return the values in an id of several fields."""
    return [re.sub(r"\\([|\\])", r"\1", part) for part in _ID_PART.findall(record_id)]


def is_id_extended(system: System, former_system: System) -> bool:
    """Return whether `log.id` of `system` has every id field of `former_system`, and at least one more."""
    former_fields, fields = (set(map(normalize_field_name, s.log.id_fields)) for s in (former_system, system))
    return former_fields < fields


def is_time_field(system: System, field: str) -> bool:
    return normalize_field_name(field) == normalize_field_name(system.log.time or "")


def _extract_ids(fields: Fields, system: System) -> pa.Array:
    """Return the id of each record, or null if any of its id fields is null."""
    id_fields = system.log.id_fields
    if len(id_fields) < 2:
        return _parse_id_values(fields, next(iter(id_fields), None))
    parts = []
    for field in id_fields:
        values = _parse_id_values(fields, field)
        if is_time_field(system, field):  # each source of the same log may spell a time differently
            times = pa.array(fields.parse_times(field, system))
            iso_times = pc.replace_substring(times.cast(pa.string()), " ", "T")
            values = pc.coalesce(pc.replace_substring_regex(iso_times, r"\.0+$|(\.\d+)$", r"\1Z"), values)
        if raw_columns.contains_any(values, "|", "\\"):
            values = pc.replace_substring_regex(values, r"([|\\])", r"\\\1")
        parts.append(values)
    return pc.binary_join_element_wise(*parts, "|")


def _parse_id_values(fields: Fields, field: str | None) -> pa.Array:
    ids = columns.normalize_identifiers(fields.parse_text(field))
    is_null_id = pc.is_in(ids, _NULL_IDS)
    return pc.if_else(is_null_id, None, ids) if is_null_id.true_count else ids
