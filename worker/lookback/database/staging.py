"""The temporary table through which a batch is inserted, and its binary COPY stream."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection

from lookback.records.record_keys import RecordKeys

# The stream encodes NaT as the smallest 64-bit integer, which Postgres reads as -infinity.
STAGED_TIME = "nullif(time, '-infinity')"

_CREATE_TABLE = """
    CREATE TEMP TABLE IF NOT EXISTS staging (id text COLLATE "C", time timestamptz, body bytea) ON COMMIT DELETE ROWS;
    SET LOCAL work_mem = '64MB'
"""  # with the default work_mem, sorting a batch spills to disk
_POSTGRES_EPOCH = np.datetime64("2000-01-01", "us")
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_BEFORE_ID = np.dtype([("field_count", ">i2"), ("id_length", ">i4")])
_BEFORE_BODY = np.dtype([("time_length", ">i4"), ("time", ">i8"), ("body_length", ">i4")])


def copy_messages(db: Connection, indices: NDArray[np.intp], messages: list[bytes], record_keys: RecordKeys) -> None:
    """Copy the `messages` at `indices` to the table `staging`, which is emptied when the transaction ends."""
    # Postgres sorts the rows again, at little cost if they are in order.
    indices = indices[pc.sort_indices(record_keys.ids.take(indices)).to_numpy()]
    ids = record_keys.ids.take(indices).cast(pa.binary())
    bodies = pa.array([messages[index] for index in indices.tolist()], pa.binary())
    microseconds = (record_keys.times[indices] - _POSTGRES_EPOCH).view(np.int64)
    rows = pc.binary_join_element_wise(
        _encode_fields(_BEFORE_ID, 3, pc.binary_length(ids)),
        ids,
        _encode_fields(_BEFORE_BODY, 8, microseconds, pc.binary_length(bodies)),
        bodies,
        b"",
    )
    db.exec_driver_sql(_CREATE_TABLE)
    driver_connection: Any = db.connection.driver_connection
    with driver_connection.cursor().copy("COPY staging FROM STDIN (FORMAT BINARY)") as copy:
        copy.write(_HEADER)
        copy.write(memoryview(rows.buffers()[2])[: rows.total_values_length])
        copy.write(_TRAILER)


def _encode_fields(dtype: np.dtype[np.void], *fields: Any) -> pa.Array:
    """Return one binary value for each row, with `fields`, which are arrays or constants, laid out as `dtype`."""
    packed = np.rec.fromarrays(np.broadcast_arrays(*fields), dtype=dtype)
    return pa.Array.from_buffers(pa.binary(dtype.itemsize), len(packed), [None, pa.py_buffer(packed)]).cast(pa.binary())
