"""Decodes JSON messages of a known schema to raw columns, through msgspec structs instead of dicts."""

from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
import pyarrow as pa

from lookback.records.parsing import raw_columns
from lookback.records.parsing.messages import decode_with_fallback, find_over_limit_messages

FieldPath: TypeAlias = tuple[str, ...]  # the keys from a record down to a field

# The annotation and Arrow type of a field, by the types of its non-null values.
_SCALAR_TYPES: dict[frozenset[type], tuple[Any, pa.DataType]] = {
    frozenset(): (None, pa.string()),
    frozenset({str}): (str | None, pa.string()),
    frozenset({bool}): (bool | None, pa.bool_()),
    frozenset({int}): (int | None, pa.int64()),
    frozenset({float}): (int | float | None, pa.float64()),
    frozenset({int, float}): (int | float | None, pa.float64()),
}


class FieldSchema(NamedTuple):
    path: FieldPath
    value_types: frozenset[type] | None  # None if the field is not requested
    is_parent: bool  # the schema lists its nested fields


class TypedDecoder:
    """Decodes the messages that fit `schema`.

    With `skip_unknown`, a message may have other fields, but needs a value in every requested one: otherwise a
    skipped field could be another spelling of it.
    """

    def __init__(self, schema: tuple[FieldSchema, ...], *, skip_unknown: bool) -> None:
        self._skip_unknown = skip_unknown
        self._root = _ObjectType(schema, (), skip_unknown=skip_unknown)
        self._decode_message = msgspec.json.Decoder(self._root.struct_type).decode

    def decode_columns(self, messages: list[bytes]) -> dict[FieldPath, pa.Array] | None:
        """Return the requested fields, or None unless every message is a record within the limits and the schema."""
        if find_over_limit_messages(messages):
            return None
        try:
            if self._skip_unknown:
                b"\n".join(messages).decode()  # msgspec does not validate the UTF-8 of a field that it skips
            columns = dict(self._root.iter_columns(self._decode_structs(messages)))
        except (ValueError, OverflowError):  # includes an integer that its Arrow type cannot represent exactly
            return None
        return None if self._skip_unknown and any(map(raw_columns.count_nulls, columns.values())) else columns

    def _decode_structs(self, messages: list[bytes]) -> list[Any]:
        try:
            return list(map(self._decode_message, messages))
        except ValueError:
            return list(map(self._decode_lenient_message, messages))

    def _decode_lenient_message(self, message: bytes) -> Any:
        try:
            return self._decode_message(message)
        except ValueError:
            return msgspec.convert(decode_with_fallback(message), self._root.struct_type)


@lru_cache(maxsize=64)
def compile_decoder(schema: tuple[FieldSchema, ...], *, skip_unknown: bool) -> TypedDecoder | None:
    """Return a decoder for `schema`, or None if no struct can represent it."""
    if any(field.is_parent and field.value_types is not None for field in schema):
        return None
    try:
        return TypedDecoder(schema, skip_unknown=skip_unknown)
    except ValueError:  # a field name has a quote, a backslash, a control character or a surrogate
        return None


class _ObjectType:
    """The struct type of the JSON object at `path`, and the conversion of its instances to columns."""

    def __init__(self, schema: tuple[FieldSchema, ...], path: FieldPath, *, skip_unknown: bool) -> None:
        # The scalar fields come first, so that a slice of each struct is a row that Arrow converts in one pass.
        fields = sorted(
            (field for field in schema if field.path[:-1] == path),
            key=lambda field: field.value_types not in _SCALAR_TYPES,
        )
        self._scalar_paths: list[FieldPath] = []
        self._mixed_paths: dict[str, FieldPath] = {}  # by attribute
        self._children: dict[str, _ObjectType] = {}  # by attribute
        definitions, arrow_fields, json_names = [], [], {}
        for index, field in enumerate(fields):
            attribute = f"field_{index}"
            annotation: Any
            if field.is_parent:
                self._children[attribute] = _ObjectType(schema, field.path, skip_unknown=skip_unknown)
                annotation = self._children[attribute].struct_type | None
            elif field.value_types is None:
                annotation = Any
            elif field.value_types in _SCALAR_TYPES:
                annotation, arrow_type = _SCALAR_TYPES[field.value_types]
                self._scalar_paths.append(field.path)
                arrow_fields.append((attribute, arrow_type))
            else:
                annotation, self._mixed_paths[attribute] = Any, field.path
            definitions.append((attribute, annotation, None))
            json_names[attribute] = field.path[-1]
        self._row_type = pa.struct(arrow_fields)
        self.struct_type: Any = msgspec.defstruct(
            "Record", definitions, rename=json_names, forbid_unknown_fields=not skip_unknown, gc=False
        )

    def iter_columns(self, structs: list[Any]) -> Iterator[tuple[FieldPath, pa.Array]]:
        rows = map(itemgetter(slice(len(self._scalar_paths))), map(msgspec.structs.astuple, structs))
        scalar_columns = pa.array(list(rows), self._row_type).flatten()
        for path, column in zip(self._scalar_paths, scalar_columns, strict=True):
            yield path, column.cast(pa.string()) if pa.types.is_boolean(column.type) else column
        for attribute, path in self._mixed_paths.items():
            yield path, raw_columns.build_array(list(map(attrgetter(attribute), structs)))
        for attribute, child in self._children.items():
            empty_struct = child.struct_type()
            yield from child.iter_columns([value or empty_struct for value in map(attrgetter(attribute), structs)])
