"""Raw columns. For every input format, a raw column holds text, integers, floats, or a union of text and floats."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_HOMOGENEOUS_TYPES = (({str}, pa.string()), ({int}, pa.int64()), ({int, float}, pa.float64()))


def get_value_types(values: list[Any]) -> frozenset[type]:
    """Return the types of the non-null `values`."""
    return frozenset(map(type, values)) - {type(None)}


def build_array(values: list[Any], value_types: frozenset[type] | None = None) -> pa.Array:
    """Return the raw column of `values`. Passing `value_types`, from `get_value_types`, saves a scan."""
    value_types = get_value_types(values) if value_types is None else value_types
    for allowed_types, arrow_type in _HOMOGENEOUS_TYPES:
        if value_types <= allowed_types:
            try:
                return pa.array(values, arrow_type)
            except (pa.ArrowInvalid, OverflowError, UnicodeEncodeError):
                break
    text_cells = pa.array([None if v is None or isinstance(v, float) else _to_text(v) for v in values], pa.string())
    floats = pa.array([value if isinstance(value, float) else None for value in values], pa.float64())
    return build_mixed_column(text_cells, floats) if floats.null_count < len(floats) else text_cells


def concat_columns(chunks: list[pa.Array]) -> pa.Array:
    """Concatenate raw columns, as `build_array` would their values."""
    arrow_types = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)} or {pa.string()}
    if len(arrow_types) == 1 and not any(map(is_mixed, chunks)):
        (arrow_type,) = arrow_types
        return pa.concat_arrays([c if c.type == arrow_type else pa.nulls(len(c), arrow_type) for c in chunks])
    if all(map(is_mixed, chunks)):
        return pa.concat_arrays(chunks)
    if arrow_types == {pa.int64(), pa.float64()}:
        with suppress(pa.ArrowInvalid):  # an integer that a float cannot represent exactly
            return pa.concat_arrays([chunk.cast(pa.float64()) for chunk in chunks])
    return build_array([value for chunk in chunks for value in chunk.to_pylist()])


def coalesce_columns(columns: list[pa.Array], null_values: tuple[str | None, ...] = (None,)) -> pa.Array:
    """Return, for each row, the first value in `columns` that is not in `null_values`. One column is unchanged."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return build_array([next((value for value in row if value not in null_values), None) for row in rows])


def build_mixed_column(text_cells: pa.Array, floats: pa.Array) -> pa.Array:
    """Return a union of both arrays. Floats are not converted to text, in which 1.234 would be ambiguous."""
    return pa.UnionArray.from_sparse(floats.is_valid().cast(pa.int8()), [text_cells, floats])


def is_mixed(column: pa.Array) -> bool:
    return isinstance(column, pa.UnionArray)


def count_nulls(column: pa.Array) -> int:
    # A union array has no validity bitmap, so its null_count is always 0.
    return int(column.is_null().true_count if is_mixed(column) else column.null_count)


def get_text_cells(column: pa.Array) -> pa.Array:
    """Return the text cells of `column`, with null for numeric cells."""
    if is_mixed(column):
        return column.field(0)
    return column if pa.types.is_string(column.type) else pa.nulls(len(column), pa.string())


def flatten_table(table: pa.Table) -> pa.Table:
    """Expand struct columns into columns with dotted names."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def to_raw_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Convert a column of any Arrow type to the raw column that its values would produce as JSON."""
    if isinstance(column, pa.ChunkedArray):
        # `combine_chunks` always copies. That pays only for a slice, whose buffers `contains_any` would scan whole.
        is_contiguous = column.num_chunks == 1 and not column.chunk(0).offset
        column = column.chunk(0) if is_contiguous else column.combine_chunks()
    arrow_type, types = column.type, pa.types
    if types.is_string(arrow_type) or types.is_integer(arrow_type) or types.is_float64(arrow_type) or is_mixed(column):
        return column
    if types.is_dictionary(arrow_type):
        return to_raw_column(column.dictionary).take(column.indices)
    if types.is_floating(arrow_type) or (types.is_decimal(arrow_type) and arrow_type.scale > 0):
        return column.cast(pa.string()).cast(pa.float64())  # through text, so that a float32's 0.1 stays 0.1
    if types.is_timestamp(arrow_type):
        iso_text = pc.replace_substring(column.cast(pa.timestamp(arrow_type.unit)).cast(pa.string()), " ", "T")
        return pc.binary_join_element_wise(iso_text, "Z", "") if arrow_type.tz else iso_text
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return build_array(column.to_pylist())


def contains_any(column: pa.Array, *characters: str) -> bool:
    """Return False only if no cell contains any of `characters`. Scans the data buffer, which is faster than cells."""
    data = bytes(column.buffers()[2] or b"")
    return any(character.encode() in data for character in characters)


def _to_text(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text.encode(errors="backslashreplace").decode()
