"""Decodes JSON messages to raw columns, one chunk at a time.

The generic decoder, which builds a dict for each message, defines the result. From the fields and types that it has
seen in a batch, a `TypedDecoder` is compiled, which is three times as fast and declines any chunk that deviates.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lookback.config.values import normalize_field_name
from lookback.records.parsing import raw_columns
from lookback.records.parsing.messages import Record, decode_messages
from lookback.records.parsing.typed_decoder import FieldPath, FieldSchema, TypedDecoder, compile_decoder

_CHUNK_SIZE = 500  # messages; a chunk this small stays in the CPU cache, which saves a third of the time
_MIN_TYPED_BATCH_SIZE = 100  # messages; compiling a decoder for fewer costs more than it saves
_MAX_EXCESS_DECLINES = 3  # declined minus accepted chunks, after which a batch uses only the generic decoder
_MAX_SCHEMA_GROWTH = 4  # schema fields per field of the widest record; a typed decoder pays for absent fields


@dataclass(frozen=True)
class MessageColumns:
    columns: dict[FieldPath, pa.Array]  # the requested fields that occur
    paths: list[FieldPath]  # every top-level field, and the fields of each object that may have a requested one
    malformed_mask: NDArray[np.bool_]
    over_limit_mask: NDArray[np.bool_]


def decode_columns(messages: list[bytes], field_names: Collection[str], *, list_paths: bool) -> MessageColumns:
    """Return the fields of `messages` whose dotted names match `field_names` once normalized.

    Without `list_paths`, `paths` may be incomplete, and so may another spelling of a field that has a value.
    """
    extractor = _ColumnExtractor(field_names, skip_unknown=not list_paths)
    malformed_mask, over_limit_mask = np.zeros((2, len(messages)), bool)
    use_typed_decoder, excess_declines = len(messages) >= _MIN_TYPED_BATCH_SIZE, 0
    if use_typed_decoder:
        extractor.extract_columns([decode_messages(messages[:1])[0][0] or {}])
    chunks: list[tuple[int, Mapping[FieldPath, pa.Array]]] = []
    for start in range(0, len(messages), _CHUNK_SIZE):
        chunk = messages[start : start + _CHUNK_SIZE]
        decoder = extractor.get_decoder() if use_typed_decoder and excess_declines < _MAX_EXCESS_DECLINES else None
        columns = decoder.decode_columns(chunk) if decoder else None
        excess_declines += 1 if columns is None else -1
        if columns is None:
            records, over_limit_indices = decode_messages(chunk)
            if not all(records):
                malformed_mask[start : start + _CHUNK_SIZE] = [record is None for record in records]
                over_limit_mask[start:][over_limit_indices] = True
                records = [record or {} for record in records]
            columns = extractor.extract_columns(records)
        chunks.append((len(chunk), columns))
    batch_columns = {
        path: raw_columns.concat_columns(
            [columns[path] if path in columns else pa.nulls(size, pa.string()) for size, columns in chunks]
        )
        for path in extractor.value_types
    }
    return MessageColumns(batch_columns, list(extractor.paths), malformed_mask, over_limit_mask)


class _ColumnExtractor:
    """Extracts columns from decoded records, and accumulates their schema."""

    def __init__(self, field_names: Collection[str], *, skip_unknown: bool) -> None:
        self.paths: dict[FieldPath, None] = {}  # an ordered set
        self.value_types: dict[FieldPath, frozenset[type]] = {}  # of the requested fields
        self._keys = keys = set(map(normalize_field_name, field_names))
        self._parent_keys = {key[:index] for key in keys for index, character in enumerate(key) if character == "."}
        self._parent_paths: set[FieldPath] = set()
        self._max_record_widths: dict[FieldPath, int] = {}  # by the path of the object
        self._exact_paths = {tuple(name.split(".")) for name in field_names}
        self._skip_unknown = skip_unknown  # until a record lacks a value at one of `_exact_paths`
        self._decoder: TypedDecoder | None = None
        self._is_decoder_stale = True

    def extract_columns(self, records: list[Record]) -> dict[FieldPath, pa.Array]:
        columns = {}
        for path, values in self._iter_values(records, ()):
            value_types = raw_columns.get_value_types(values)
            self.value_types[path] = value_types.union(self.value_types.get(path, ()))
            columns[path] = raw_columns.build_array(values, value_types)
        self._skip_unknown = self._skip_unknown and all(
            path in columns and not raw_columns.count_nulls(columns[path]) for path in self._exact_paths
        )
        self._is_decoder_stale = True
        return columns

    def get_decoder(self) -> TypedDecoder | None:
        """Return a decoder for the schema so far, or None if it has none that would be faster."""
        if self._is_decoder_stale:
            self._decoder, self._is_decoder_stale = self._compile_decoder(), False
        return self._decoder

    def _compile_decoder(self) -> TypedDecoder | None:
        paths = list(self.paths)
        if self._skip_unknown:
            paths = [path for path in paths if any(path == exact[: len(path)] for exact in self._exact_paths)]
        if len(paths) > _MAX_SCHEMA_GROWTH * sum(self._max_record_widths.values()):
            return None
        schema = tuple(FieldSchema(path, self.value_types.get(path), path in self._parent_paths) for path in paths)
        return compile_decoder(schema, skip_unknown=self._skip_unknown)

    def _iter_values(self, records: list[Record], parent_path: FieldPath) -> Iterator[tuple[FieldPath, list[Any]]]:
        self._max_record_widths[parent_path] = max(self._max_record_widths.get(parent_path, 0), *map(len, records))
        for name in [*records[0], *sorted(set().union(*records).difference(records[0]))]:
            path = (*parent_path, name)
            self.paths[path] = None
            key = normalize_field_name(".".join(path))
            if key in self._keys:
                yield path, list(map(dict.get, records, repeat(name)))
            if key in self._parent_keys:
                self._parent_paths.add(path)
                children = [value if isinstance(value := record.get(name), dict) else {} for record in records]
                yield from self._iter_values(children, path)
