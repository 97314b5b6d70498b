"""Reader for Parquet files. Its memory use does not depend on the size of a row group."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from lookback.records.parsing import raw_columns
from lookback.records.readers.projection import Projection
from lookback.records.readers.source import ensure_seekable_stream

_MAX_BATCH_ROWS = 50_000
_MAX_BATCH_CELLS = 20_000_000
_BUFFER_BYTES = 1 << 16  # for each column; without a buffer, Arrow reads a whole row group at once


def read_tables(stream: BinaryIO, projection: Projection | None) -> Iterator[pa.Table]:
    """Yield flattened tables. A column that `projection` excludes keeps its name, and may be null."""
    from pyarrow import parquet

    with ensure_seekable_stream(stream) as seekable_stream:
        file = parquet.ParquetFile(seekable_stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        names = raw_columns.flatten_table(pa.Table.from_batches([], file.schema_arrow)).column_names
        selected_names = list(filter(projection.needs_field, names)) if projection else names
        row_offset = 0
        if projection and 0 < len(selected_names) < len(names) == len(set(names)):
            for table in _iter_tables(file, selected_names):
                if projection.needs_whole_records(table):
                    break
                yield _add_null_columns(table, names)
                row_offset += len(table)
            else:
                return
        for table in _iter_tables(file, None):
            if row_offset < len(table):
                yield table[row_offset:]
            row_offset = max(row_offset - len(table), 0)


def _iter_tables(file: Any, names: list[str] | None) -> Iterator[pa.Table]:
    column_count = len(names) if names else file.metadata.num_columns
    batch_rows = min(_MAX_BATCH_ROWS, _MAX_BATCH_CELLS // max(column_count, 1))
    # Arrow ends a batch with each row group if a column is dictionary-encoded, and small batches are slow.
    batches, row_count = [], 0
    for batch in file.iter_batches(batch_rows, columns=names, use_threads=False):
        batches.append(batch)
        row_count += len(batch)
        if row_count > batch_rows // 2:
            yield raw_columns.flatten_table(pa.Table.from_batches(batches))
            batches, row_count = [], 0
    if row_count:
        yield raw_columns.flatten_table(pa.Table.from_batches(batches))


def _add_null_columns(table: pa.Table, names: list[str]) -> pa.Table:
    """Return a table with a column for each of `names`, which is null if `table` has none."""
    column_by_name = dict(zip(table.column_names, table.columns, strict=True))
    null_column = pa.nulls(len(table), pa.string())
    return pa.table({name: column_by_name.get(name, null_column) for name in names})
