"""Reduces exported records to what an audit reads: the declared fields, with table rows for names and areas."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import count

import msgspec

from lookback.config import Bundle, System
from lookback.config.values import normalize_field_name
from lookback.records.batch import encode_messages, extract_fields, list_synonyms
from lookback.records.declared_fields import get_declared_fields
from lookback.records.estimation.row_columns import match_field
from lookback.records.estimation.row_references import format_row_references
from lookback.records.estimation.tables import Indices, get_table_names
from lookback.records.kinds import Kind
from lookback.records.parsing.messages import Record, decode_messages
from lookback.records.record_keys import extract_message_keys
from lookback.services.privacy.reference_data import iter_reference_batches, replace_reference

# Rejects are told apart by their bytes, so those that differ only in a removed field need a field that differs.
REJECT_NUMBER_FIELD = "lookback_reject_number"

_MAX_CACHED_LAYOUTS = 1_000

_normalize_field_name = lru_cache(maxsize=10_000)(normalize_field_name)
# The standard library writes NaN, infinity and a lone surrogate as they were read.
_encode_lenient = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_encode_strict = msgspec.json.Encoder().encode


def minimize_records(
    chunks: Iterable[list[bytes]], system: System, kind: Kind, filter_fields: Collection[str]
) -> Iterator[list[bytes]]:
    """Yield each chunk of record bodies, minimized. A snapshot has each reject once, so they are numbered in order."""
    minimizer, reject_numbers = _RecordMinimizer(system, kind, filter_fields), count(1)
    for bodies in chunks:
        records = [record or {} for record in minimizer.minimize_messages(bodies)]
        for index in extract_message_keys(bodies, system, kind).reject_codes.nonzero()[0]:
            records[index][REJECT_NUMBER_FIELD] = next(reject_numbers)
        yield list(map(_encode_record, records))


def minimize_reference(bundle: Bundle, filter_fields: Collection[str] = ()) -> Bundle:
    """Return `bundle` with the rows of its reference file minimized, or itself if they have nothing to remove."""
    minimizer = _RecordMinimizer(bundle.system, "decisions", filter_fields)
    if all(minimizer.is_minimal(extract_fields(batch, ()).names) for batch in iter_reference_batches(bundle)):
        return bundle
    chunks = (minimizer.minimize_messages(encode_messages(batch)) for batch in iter_reference_batches(bundle))
    return replace_reference(bundle, ([_encode_record(r) for r in records if r is not None] for records in chunks))


class _RecordMinimizer:
    def __init__(self, system: System, kind: Kind, filter_fields: Collection[str]) -> None:
        self._system = system
        lookup_keys = {
            f"protected.{name}.{key}"
            for name, attribute in system.estimated.items()
            for key in get_table_names(attribute)
        }
        declared_fields = get_declared_fields(system, kind)
        copied_fields = [*(field for key, field in declared_fields.items() if key not in lookup_keys), *filter_fields]
        self._copied_names = {
            normalize_field_name(name) for field in copied_fields for name in list_synonyms(field, system.log.aliases)
        }
        # A field with another role, such as a ZIP code that is also a feature, keeps its values.
        self._lookup_fields = {
            field
            for key, field in declared_fields.items()
            if key in lookup_keys and normalize_field_name(field) not in self._copied_names
        }
        # Most records of a log have the same names.
        self._get_undeclared_names = lru_cache(maxsize=_MAX_CACHED_LAYOUTS)(self._list_undeclared_names)

    def is_minimal(self, field_names: Iterable[str]) -> bool:
        return not self._list_undeclared_names("", tuple(field_names))

    def minimize_messages(self, bodies: list[bytes]) -> list[Record | None]:
        """Return the minimized record of each of `bodies`, or None if it is malformed."""
        records = [record and self._select_fields(record) for record in decode_messages(bodies)[0]]
        for field, references in self._look_up_rows(bodies).items() if self._lookup_fields else ():
            for record, reference in zip(records, references, strict=True):
                if record is not None:
                    record[field] = reference
        return records

    def _look_up_rows(self, bodies: list[bytes]) -> dict[str, list[str]]:
        """Return the row references of each lookup field that occurs in `bodies`."""
        system = self._system
        fields = extract_fields(bodies, self._lookup_fields, system.log.aliases)
        field_by_name = {normalize_field_name(field): field for field in sorted(self._lookup_fields)}
        indices_by_field: dict[str, dict[str, Indices]] = defaultdict(dict)
        for attribute in system.estimated.values():
            for key, table_name in get_table_names(attribute).items():
                name = normalize_field_name(attribute.field_by_key[key])
                if name in field_by_name and name in fields.columns:
                    indices = match_field(system, attribute, key, fields.columns[name])
                    indices_by_field[field_by_name[name]][table_name] = indices
        return {field: format_row_references(indices) for field, indices in indices_by_field.items()}

    def _select_fields(self, record: Record, prefix: str = "") -> Record:
        """Reduce `record`, in place, to the members with a declared dotted name and their parent objects."""
        for name in self._get_undeclared_names(prefix, tuple(record)):
            if not (isinstance(value := record[name], dict) and self._select_fields(value, f"{prefix}{name}.")):
                del record[name]
        return record

    def _list_undeclared_names(self, prefix: str, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if _normalize_field_name(prefix + name) not in self._copied_names]


def _encode_record(record: Record) -> bytes:
    try:
        if b"null" not in (body := _encode_strict(record)):  # msgspec writes NaN and infinity as null
            return body
    except UnicodeEncodeError:
        pass
    return _encode_lenient(record).encode(errors="backslashreplace")
