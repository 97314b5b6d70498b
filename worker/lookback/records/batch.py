"""Record batches, as JSON messages or Arrow tables: field extraction and conversion of tables to messages."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.records.parsing import columns as parsers
from lookback.records.parsing import raw_columns
from lookback.records.parsing.message_columns import decode_columns

Batch: TypeAlias = list[bytes] | pa.Table
_Parsed = TypeVar("_Parsed")
_JSON_ESCAPED_CHARACTERS = ['"', "\\", *map(chr, range(32))]


@dataclass(frozen=True)
class Fields:
    """The requested fields of a batch, as raw columns. Indexing by an absent field returns a null column.

    Validation and typing read the same fields, so parsed columns are cached. Callers must not modify them.
    """

    batch: Batch
    columns: dict[str, pa.Array]  # the requested fields that occur, by normalized name
    malformed_mask: NDArray[np.bool_]  # messages that did not decode to a record
    over_limit_mask: NDArray[np.bool_]  # the subset of those that exceed the size or depth limit
    names: list[str]  # every field name in the batch, requested or not
    _parsed_columns: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.malformed_mask)

    def __getitem__(self, field: str | None) -> pa.Array:
        column = None if field is None else self.columns.get(normalize_field_name(field))
        return pa.nulls(len(self), pa.string()) if column is None else column

    def get_or_parse(self, cache_key: Hashable, parse: Callable[[], _Parsed]) -> _Parsed:
        """Return the result of `parse`, which is called once for each `cache_key`."""
        if cache_key not in self._parsed_columns:
            self._parsed_columns[cache_key] = parse()
        parsed: _Parsed = self._parsed_columns[cache_key]
        return parsed

    def parse_text(self, field: str | None) -> pa.Array:
        return self.get_or_parse(("text", field), lambda: parsers.parse_text(self[field]))

    def encode_text(self, field: str | None) -> pa.DictionaryArray:
        """Return `parse_text` of `field`, dictionary-encoded."""
        return self.get_or_parse(("dictionary", field), lambda: parsers.encode_text(self[field]))

    def parse_numbers(
        self, field: str | None, decimal_separator: str | None, missing_codes: Collection[str] = ()
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        return self.get_or_parse(
            ("numbers", field, decimal_separator, frozenset(missing_codes)),
            lambda: parsers.parse_numbers(self[field], decimal_separator, missing_codes),
        )

    def parse_times(self, field: str | None, system: System) -> NDArray[np.datetime64]:
        return self.get_or_parse(
            ("times", field, system.log.time_format, system.timezone), lambda: parsers.parse_times(self[field], system)
        )

    def get_messages(self, row_indices: list[int]) -> list[bytes]:
        """Return the records at `row_indices` as queue messages."""
        if isinstance(self.batch, pa.Table):
            return encode_messages(self.batch.take(row_indices)) if row_indices else []
        return [self.batch[index] for index in row_indices]


def extract_fields(
    batch: Batch,
    field_names: Collection[str],
    aliases: Mapping[str, Sequence[str]] | None = None,
    *,
    list_names: bool = True,
) -> Fields:
    """Return the columns of `batch` whose normalized names match `field_names`. An exact match takes precedence.

    Where a record has no value in a field, it is read from the field's `aliases`, in their order.
    Without `list_names`, `Fields.names` may be incomplete, and a few fields of wide messages decode twice as fast.
    """
    if aliases:
        synonyms = {field: list_synonyms(field, aliases) for field in field_names}
        all_names = [name for names in synonyms.values() for name in names]
        return _merge_synonyms(extract_fields(batch, all_names, list_names=list_names), synonyms)
    if isinstance(batch, pa.Table):
        return _extract_table_fields(batch, field_names)
    return _extract_message_fields(batch, field_names, list_names=list_names)


def list_synonyms(field: str, aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """Return `field` and its other names. It may be a key of `aliases` or one of the values."""
    for key, values in aliases.items():
        if normalize_field_name(field) in map(normalize_field_name, [key, *values]):
            return list(dict.fromkeys([field, key, *values]))
    return [field]


def normalize_synonyms(fields: Iterable[str], aliases: Mapping[str, Sequence[str]]) -> frozenset[str]:
    """Return the normalized names of `fields` and of their aliases."""
    return frozenset(normalize_field_name(synonym) for field in fields for synonym in list_synonyms(field, aliases))


def _merge_synonyms(fields: Fields, synonyms: Mapping[str, list[str]]) -> Fields:
    columns, names = dict(fields.columns), dict.fromkeys(fields.names)
    for field, field_synonyms in synonyms.items():
        present_keys = [key for key in map(normalize_field_name, field_synonyms) if key in fields.columns]
        if not present_keys or present_keys == [normalize_field_name(field)]:
            continue
        column = raw_columns.coalesce_columns([fields.columns[key] for key in present_keys], (None, ""))
        columns[normalize_field_name(field)], names[field] = column, None
    return replace(fields, columns=columns, names=list(names))


def _extract_table_fields(batch: pa.Table, field_names: Collection[str]) -> Fields:
    requested_keys = set(map(normalize_field_name, field_names))
    table = raw_columns.flatten_table(batch)
    exact_names = set(field_names)
    exact_matches_last = sorted(enumerate(table.column_names), key=lambda item: item[1] in exact_names)
    columns = {
        normalize_field_name(name): raw_columns.to_raw_column(table[index])
        for index, name in exact_matches_last
        if normalize_field_name(name) in requested_keys
    }
    malformed_mask, over_limit_mask = np.zeros((2, len(batch)), bool)
    return Fields(batch, columns, malformed_mask, over_limit_mask, table.column_names)


def _extract_message_fields(messages: list[bytes], field_names: Collection[str], *, list_names: bool) -> Fields:
    name_by_key = {normalize_field_name(field): field for field in field_names}
    decoded = decode_columns(messages, name_by_key.values(), list_paths=list_names)
    matches_by_key = defaultdict(list)
    for path in decoded.columns:
        key = normalize_field_name(name := ".".join(path))
        matches_by_key[key].append((name != name_by_key[key], name, path))
    # Emitters may spell one field in several ways. The requested spelling sorts first.
    columns = {
        key: raw_columns.coalesce_columns([decoded.columns[path] for *_, path in sorted(matches)])
        for key, matches in matches_by_key.items()
    }
    names = list(dict.fromkeys(map(".".join, decoded.paths)))
    return Fields(messages, columns, decoded.malformed_mask, decoded.over_limit_mask, names)


def encode_messages(batch: Batch) -> list[bytes]:
    """Return one JSON message for each record of `batch`. A table is encoded column by column."""
    if not isinstance(batch, pa.Table):
        return batch
    table = raw_columns.flatten_table(batch)
    if not table.num_columns:
        return [b"{}"] * len(table)
    fragments, literal = [], "{"
    for name, column in zip(table.column_names, table.columns, strict=True):
        values, quote = _encode_json_column(raw_columns.to_raw_column(column))
        fragments += [f"{literal}{msgspec.json.encode(name).decode()}:{quote}", values]
        literal = f"{quote},"
    rows = pc.binary_join_element_wise(*fragments, f"{literal[:-1]}}}", "")
    return list(rows.cast(pa.binary()).to_numpy(zero_copy_only=False))


def _encode_json_column(column: pa.Array) -> tuple[pa.Array, str]:
    """Return the JSON text of each value, and the quote (possibly empty) that the caller must put around it."""
    if (
        pa.types.is_string(column.type)
        and not column.null_count
        and not raw_columns.contains_any(column, *_JSON_ESCAPED_CHARACTERS)
    ):
        return column, '"'
    if pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("null"), ""
    # msgspec encodes an infinity as null, but an infinity must count as unreadable.
    values = [str(value) if value in (np.inf, -np.inf) else value for value in column.to_pylist()]
    return pa.array(list(map(msgspec.json.encode, values)), pa.binary()).cast(pa.string()), ""
