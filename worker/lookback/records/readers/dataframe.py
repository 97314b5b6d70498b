"""Reader for pandas data frames."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import pandas as pd
import pyarrow as pa

from lookback.config import System
from lookback.records.batch import Batch
from lookback.records.parsing import raw_columns
from lookback.records.readers import table_cleaning
from lookback.records.readers.source import Source

_BATCH_ROWS = 200_000


def read_dataframe(frame: pd.DataFrame, system: System) -> Iterator[Batch]:
    """Return the batches of `frame`. Named index levels are read as fields."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index_names) if index_names else frame
    source = Source.from_system("The frame", system)
    tables = (
        pa.Table.from_arrays(
            [_to_arrow_array(source, column) for _, column in chunk.items()], list(map(str, frame.columns))
        )
        for chunk in (frame.iloc[start : start + _BATCH_ROWS] for start in range(0, len(frame), _BATCH_ROWS))
    )
    return table_cleaning.clean_tables(source, map(raw_columns.flatten_table, tables), default_separator=".")


def _to_arrow_array(source: Source, column: pd.Series) -> pa.Array:
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype):
        return pa.array(column)
    if column.dtype == "category":
        return raw_columns.build_array(_to_json_values(source, column.cat.categories)).take(
            pa.array(column.cat.codes, mask=column.isna().to_numpy())
        )
    return raw_columns.build_array(_to_json_values(source, column))


def _to_json_values(source: Source, values: pd.Series | pd.Index) -> list[Any]:
    """Return `values` as they would be in JSON: None for nulls and ISO 8601 strings for dates."""
    return [
        None if is_null else source.format_date_cell(value) if isinstance(value, date) else value
        for value, is_null in zip(values.tolist(), values.isna().tolist(), strict=True)
    ]
