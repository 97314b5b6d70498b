"""Moves arrays to memory-mapped temporary files, so that a process can hold more data than it keeps resident.

The files are in TMPDIR and have no name, so no other user can open them. An array's bytes are deleted with it, and a
file is freed with its last array, or when the process ends in any way.
"""

import copy
import dataclasses
import gc
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar, cast

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from numpy.typing import NDArray

from lookback.errors import ServiceError

T = TypeVar("T")

_SEGMENT_BYTES = 1 << 30  # the files are sparse
_MIN_STORED_BYTES = 256
_ALIGNMENT_BYTES = 64
_MAX_RESIDENT_GROWTH_BYTES = 400 << 20


class SpillFile:
    """An append-only temporary file that several threads can write."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(prefix="lookback-", buffering=0)  # noqa: SIM115
        self.size = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def allocate_bytes(self, byte_count: int, alignment: int = _ALIGNMENT_BYTES) -> int:
        """Return the offset of `byte_count` unused bytes, which are padded to a multiple of `alignment`."""
        with self._lock:
            offset = self.size
            self.size += byte_count + -byte_count % alignment
        return offset

    def write_bytes(self, data: Any, offset: int) -> None:
        remaining = memoryview(data)
        try:
            while remaining:
                written_count = os.pwrite(self.file.fileno(), remaining, offset)
                remaining, offset = remaining[written_count:], offset + written_count
        except OSError as error:
            raise ServiceError(
                f"Cannot write temporary data to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from None

    def read_bytes(self, byte_count: int, offset: int) -> bytes:
        return os.pread(self.file.fileno(), byte_count, offset)


class _Segment(mmap.mmap):
    """The mapping of a `SpillFile`. Arrays refer to it, and so keep it open."""

    spill_file: SpillFile
    address: int

    def delete_bytes(self, offset: int, byte_count: int, owner_pid: int) -> None:
        """Punch a hole in the file, which may outlive these bytes because it also has arrays of other audits."""
        if os.getpid() == owner_pid and hasattr(mmap, "MADV_REMOVE"):  # a forked child shares the file
            with suppress(OSError):  # the file system may not support holes
                self.madvise(mmap.MADV_REMOVE, offset, byte_count)


class _Store:
    """The segments of this process."""

    def __init__(self) -> None:
        self._segments: list[weakref.ref[_Segment]] = []
        self._lock = threading.Lock()
        self._min_resident_bytes = 1 << 62

    def list_segments(self) -> list[_Segment]:
        return [segment for reference in self._segments if (segment := reference()) is not None]

    def has_address(self, address: int) -> bool:
        return any(0 <= address - segment.address < len(segment) for segment in self.list_segments())

    def store_bytes(self, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
        with self._lock:
            segment = self._segments[-1]() if self._segments else None
            if segment is None or segment.spill_file.size + len(data) > len(segment):
                segment = _create_segment(max(len(data), _SEGMENT_BYTES))
                self._segments = [*map(weakref.ref, [*self.list_segments(), segment])]
            offset = segment.spill_file.allocate_bytes(len(data), mmap.PAGESIZE)
        segment.spill_file.write_bytes(data, offset)  # a write through the mapping would crash on a full disk
        array = np.frombuffer(segment, np.uint8, len(data), offset)  # the base of every view of these bytes
        weakref.finalize(array, segment.delete_bytes, offset, len(data), os.getpid()).atexit = False
        return array

    def release_pages(self) -> None:
        if not (segments := self.list_segments()):
            return
        process = psutil.Process()
        resident_bytes = process.memory_info().rss
        self._min_resident_bytes = min(self._min_resident_bytes, resident_bytes)
        if resident_bytes > self._min_resident_bytes + _MAX_RESIDENT_GROWTH_BYTES:
            for segment in segments:
                segment.madvise(mmap.MADV_DONTNEED)
            self._min_resident_bytes = process.memory_info().rss


_store = _Store()
os.register_at_fork(after_in_child=_store.__init__)  # type: ignore[misc]  # a child must not append to these files


def store_value(value: T) -> T:
    """Return a value equal to `value` whose arrays are memory-mapped.

    It descends into pandas objects, dicts, lists, tuples and dataclasses, but not those that compare by identity.
    """
    return cast(T, _store_value(value))


def release_pages() -> None:
    """Unmap the resident pages of all stored arrays if the process has grown. The next access maps them again."""
    _store.release_pages()


@contextmanager
def release_unused_arrays() -> Iterator[None]:
    """After a block or a decorated function, free the stored arrays of audit contexts, which are reference cycles."""
    try:
        yield
    finally:
        if _store.list_segments():
            gc.collect()


def _store_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _store_array(value)
    if isinstance(value, pd.Categorical):
        codes = value.codes
        stored_codes = _store_array(codes)
        return (
            value
            if stored_codes is codes
            else pd.Categorical.from_codes(stored_codes, dtype=value.dtype, validate=False)
        )
    if isinstance(value, pd.Series):
        return pd.Series(_store_column(value), _store_value(value.index), name=value.name, copy=False)
    if isinstance(value, pd.DataFrame) and len(value.columns):
        columns = {index: _store_column(column) for index, (_, column) in enumerate(value.items())}
        frame = pd.DataFrame(columns, _store_value(value.index), copy=False)
        frame.columns = value.columns
        return frame
    if type(value) is pd.Index and isinstance(value.dtype, np.dtype):
        return pd.Index(_store_array(value.to_numpy()), name=value.name, copy=False)
    if type(value) is dict:
        return {key: _store_value(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(map(_store_value, value))
    if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
        stored = copy.copy(value)
        vars(stored).update(_store_value(vars(value)))
        return stored
    return value


def _store_column(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.StringDtype):
        return pd.array(_store_text(pa.array(column.array)), dtype="str")
    return _store_value(column.values)


def _store_text(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    chunks: Sequence[pa.Array] = getattr(values, "chunks", [values])
    if not len(values) or all(_store.has_address(chunk.buffers()[1].address) for chunk in chunks):
        return values
    array = pa.concat_arrays(chunks)  # also compacts a slice
    buffers = [buffer and pa.py_buffer(_store_array(np.frombuffer(buffer, np.uint8))) for buffer in array.buffers()]
    return pa.Array.from_buffers(array.type, len(array), buffers, array.null_count)


def _store_array(array: NDArray[Any]) -> NDArray[Any]:
    is_compact = array.nbytes < _MIN_STORED_BYTES or 0 in array.strides  # the latter is a broadcast value
    if is_compact or array.dtype.hasobject or _store.has_address(array.__array_interface__["data"][0]):
        return array
    order: Any = "F" if array.flags.f_contiguous else "C"
    return _store.store_bytes(array.ravel(order).view(np.uint8)).view(array.dtype).reshape(array.shape, order=order)


def _create_segment(byte_count: int) -> _Segment:
    spill_file = SpillFile()
    spill_file.file.truncate(byte_count)
    segment = _Segment(spill_file.file.fileno(), byte_count)
    segment.spill_file, segment.address = spill_file, pa.py_buffer(segment).address
    return segment
