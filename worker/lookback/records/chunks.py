"""Chunks: typed records, in any order and with their own categories. Any process can parse one, and send it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from lookback.config import System
from lookback.parallel import map_on_threads
from lookback.records.arrow_frames import decode_frame, encode_frame
from lookback.records.batch import Batch, Fields, extract_fields
from lookback.records.declared_fields import get_declared_fields
from lookback.records.kinds import Kind
from lookback.records.parsing import columns
from lookback.records.row_hashes import hash_texts
from lookback.records.rows import Columns, apply_category_labels, parse_rows
from lookback.settings import DEFAULT_SHARD_ROWS

_MAX_CELLS = 50_000_000  # of a chunk or a partition, which bounds the memory of wide records


class _Header(msgspec.Struct):
    kind: Kind
    field_names: frozenset[str]
    dtypes: dict[str, str | list[str]]  # each column's type name or categories


@dataclass(frozen=True)
class Chunk:
    """A row for each version of a record, with the columns of `parse_rows`, and `key` if the log has ids."""

    kind: Kind
    rows: pd.DataFrame
    field_names: frozenset[str]  # declared or not

    def to_bytes(self) -> bytes:
        """Return the chunk as a compressed Arrow IPC stream."""
        dtypes = {n: d.categories.tolist() if d == "category" else str(d) for n, d in self.rows.dtypes.items()}
        header = msgspec.json.encode(_Header(self.kind, self.field_names, dtypes))
        batch, sink = encode_frame(self.rows).replace_schema_metadata({"header": header}), pa.BufferOutputStream()
        with pa.ipc.new_stream(
            sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        ) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        reader = pa.ipc.open_stream(data)
        header = msgspec.json.decode(reader.schema.metadata[b"header"], type=_Header)
        dtypes = {
            name: pd.CategoricalDtype(pd.Index(dtype, dtype="str"))
            if isinstance(dtype, list)
            else pd.api.types.pandas_dtype(dtype)
            for name, dtype in header.dtypes.items()
        }
        return cls(header.kind, decode_frame(reader.read_next_batch(), dtypes), header.field_names)


def get_max_row_count(max_rows: int, column_count: int) -> int:
    """Return `max_rows`, or fewer if that many rows of `column_count` columns would be too large."""
    return min(max_rows, _MAX_CELLS // column_count)


def parse_chunks(
    system: System,
    batches: Iterable[Batch | Fields],
    kind: Kind = "decisions",
    filter_fields: Collection[str] = (),
    max_rows: int = DEFAULT_SHARD_ROWS,
) -> Iterator[Chunk]:
    """Yield at least one chunk. Each ends with the batch that reaches `max_rows`.

    Each field in `filter_fields` gets a `where:` column.
    """
    requested_fields = [*get_declared_fields(system, kind).values(), *filter_fields]

    def parse_batch(batch: Batch | Fields) -> tuple[Columns, list[str]]:
        fields = batch if isinstance(batch, Fields) else extract_fields(batch, requested_fields, system.log.aliases)
        return parse_rows(system, fields, kind, filter_fields), fields.names

    builder, is_empty = _ChunkBuilder(), True
    for rows, field_names in map_on_threads(parse_batch, batches):
        builder.append_rows(rows, field_names)
        if builder.row_count >= get_max_row_count(max_rows, len(rows)):
            yield builder.build_chunk(system, kind)
            builder, is_empty = _ChunkBuilder(), False
    if is_empty and not builder.row_count:
        builder.append_rows(*parse_batch([]))  # which creates every column
    if is_empty or builder.row_count:
        yield builder.build_chunk(system, kind)


class _ChunkBuilder:
    def __init__(self) -> None:
        self.row_count = 0
        self._field_names: set[str] = set()
        self._parts: list[Columns] = []

    def append_rows(self, rows: Columns, field_names: list[str]) -> None:
        self.row_count += len(rows["id"])
        self._field_names.update(field_names)
        self._parts.append(rows)

    def build_chunk(self, system: System, kind: Kind) -> Chunk:
        rows: Columns = {}
        for name in list(self._parts[0]):
            parts = [part.pop(name) for part in self._parts]
            if name == "id":
                rows[name] = pd.array(pa.concat_arrays(parts), dtype="str")
            else:
                rows[name] = apply_category_labels(name, _concat_column(parts), system)
        if system.log.id:
            rows["key"] = hash_texts(pd.Series(rows["id"]))
        return Chunk(kind, pd.DataFrame(rows, copy=False), frozenset(self._field_names))


def _concat_column(parts: list[Any]) -> NDArray[Any] | pd.Categorical:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return columns.to_categorical(pa.chunked_array(parts).combine_chunks())
