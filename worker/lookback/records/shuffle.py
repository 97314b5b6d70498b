"""Redistributes the rows of frames by a key, through a temporary file."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from lookback.records.arrow_frames import DataTypes, decode_frame, encode_frame
from lookback.records.partitions import concat_frames, iter_partitions, iter_results
from lookback.spill import SpillFile
from lookback.stats.hashing import Keys

KeyGetter = Callable[[pd.DataFrame], Keys]
PartitionReader = Callable[[int], pd.DataFrame]


class _Blocks(NamedTuple):
    """The rows of one frame in the file, as an Arrow message for each partition."""

    schema: pa.Schema
    dtypes: DataTypes
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]


def scatter_frames(frames: Iterable[pd.DataFrame], get_keys: KeyGetter, partition_count: int) -> PartitionReader:
    """Divide the rows of `frames`, at least one and all with the same dtypes. Return a function that reads a partition.

    The partitions are equal, ascending ranges of the uint64 keys. In each, the rows keep their order.
    """
    if partition_count == 1:
        rows = concat_frames(frames)
        return lambda index: rows
    spill_file = SpillFile()

    def write_blocks(frame: pd.DataFrame) -> _Blocks:
        codes = get_partition_codes(get_keys(frame), partition_count)
        batch = encode_frame(frame).take(np.argsort(codes, kind="stable"))
        offsets, sizes = np.zeros((2, partition_count), np.int64)
        start = 0
        for index, row_count in enumerate(np.bincount(codes, minlength=partition_count).tolist()):
            message = batch.slice(start, row_count).serialize()
            offsets[index], sizes[index] = spill_file.allocate_bytes(message.size), message.size
            spill_file.write_bytes(message, int(offsets[index]))
            start += row_count
        return _Blocks(batch.schema, frame.dtypes.to_dict(), offsets, sizes)

    sources = list(iter_results(write_blocks, frames))

    def read_partition(index: int) -> pd.DataFrame:
        messages = (spill_file.read_bytes(source.sizes[index], source.offsets[index]) for source in sources)
        batches = [pa.ipc.read_record_batch(pa.py_buffer(message), sources[0].schema) for message in messages]
        return decode_frame(pa.concat_batches(batches), sources[0].dtypes)

    return read_partition


def shuffle_frames(frames: Iterable[pd.DataFrame], get_keys: KeyGetter, partition_count: int) -> Iterator[pd.DataFrame]:
    """Yield the partitions of `scatter_frames` one at a time."""
    return iter_partitions(map(scatter_frames(frames, get_keys, partition_count), range(partition_count)))


def get_partition_codes(keys: Keys, partition_count: int) -> NDArray[np.integer]:
    codes = (keys >> np.uint64(32)) * np.uint64(partition_count) >> np.uint64(32)
    return codes.astype(np.min_scalar_type(partition_count))  # NumPy sorts 8 and 16 bits in linear time


def get_partition_keys(indices: NDArray[np.integer], partition_count: int) -> Keys:
    """Return a key that belongs to each of the partitions at `indices`."""
    return (indices.astype(np.uint64) * np.uint64(2) + np.uint64(1)) * np.uint64((1 << 63) // partition_count)
