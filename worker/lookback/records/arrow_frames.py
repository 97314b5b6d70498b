"""Converts frames to Arrow batches of plain columns and back, without the cost of nulls, bitmaps or dictionaries."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

DataTypes = Mapping[str, Any]  # the pandas dtype of each column


def encode_frame(frame: pd.DataFrame) -> pa.RecordBatch:
    """Return the columns of `frame`, whose dtypes are "str", "category" or NumPy's. Decoding needs those dtypes."""
    return pa.record_batch([_encode_column(column) for _, column in frame.items()], frame.columns.tolist())


def decode_frame(batch: pa.RecordBatch, dtypes: DataTypes) -> pd.DataFrame:
    """Return the frame that `batch` encodes. Its arrays are read-only views of `batch`."""
    columns = zip(dtypes.items(), batch.columns, strict=True)
    return pd.DataFrame({name: _decode_column(values, dtype) for (name, dtype), values in columns}, copy=False)


def _encode_column(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.StringDtype):
        values = pa.array(column.array)
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    numbers = column.array.codes if column.dtype == "category" else column.to_numpy()
    return pa.array(numbers.view(f"i{numbers.itemsize}"))


def _decode_column(values: pa.Array, dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(values.to_numpy(), dtype=dtype, validate=False)
    return values.to_numpy().view(dtype) if isinstance(dtype, np.dtype) else pd.array(values, dtype)
