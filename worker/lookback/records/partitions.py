"""Passes over the partitions of a log, on threads and in bounded memory. A single partition stays in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback import spill
from lookback.parallel import map_on_threads
from lookback.records.row_hashes import GOLDEN_RATIO_MULTIPLIER
from lookback.stats.hashing import Keys
from lookback.stats.merging import merge_statistics

Partition = TypeVar("Partition")
T = TypeVar("T")


def iter_partitions(partitions: Iterable[Partition]) -> Iterator[Partition]:
    """Yield each partition, releasing the pages of earlier ones."""
    for partition in partitions:
        yield partition
        spill.release_pages()


def iter_results(function: Callable[[Partition], T], partitions: Iterable[Partition]) -> Iterator[T]:
    """Yield `function` of each partition, in order. It is called on several threads."""
    return iter_partitions(map_on_threads(function, partitions))


def map_partitions(function: Callable[[Partition], T], partitions: Sequence[Partition]) -> list[T]:
    """Return `function` of each partition, spilled if there are several."""
    if len(partitions) == 1:
        return [function(partitions[0])]

    def compute_result(partition: Partition) -> T:
        result = function(partition)
        return spill.store_value(result) if result is not partition else cast(T, result)

    return list(iter_results(compute_result, partitions))


def aggregate_partitions(function: Callable[[Partition], T], partitions: Sequence[Partition]) -> T:
    """Return `function` of each partition, merged by `merge_results`."""
    return merge_results(iter_results(function, partitions))


def merge_results(results: Iterable[T]) -> T:
    """Merge at least one result with `merge_statistics`, holding only two at a time."""
    merged: list[T] = []
    for result in results:
        merged = [merge_statistics([*merged, result])]
    return merged[0]


def concat_frames(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    frames = list(frames)
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def assign_columns(rows: pd.DataFrame, /, **columns: Any) -> pd.DataFrame:
    """Return `rows.assign(**columns)`, without pandas' warning that a frame of many separate arrays is fragmented."""
    added = pd.DataFrame(
        {name: columns.pop(name) for name in list(columns) if name not in rows}, rows.index, copy=False
    )
    return pd.concat([rows.assign(**columns) if columns else rows, added], axis=1)


def select_rows(rows: pd.DataFrame, row_mask: NDArray[np.bool_]) -> pd.DataFrame:
    """Return the rows in `row_mask` with a new index, or `rows` itself if that is all of them."""
    return rows if row_mask.all() else rows.take(np.flatnonzero(row_mask)).reset_index(drop=True)


def mix_keys(keys: Keys) -> Keys:
    """Return keys that are uniform in their high bits, even if some of `keys` are consecutive."""
    return keys * GOLDEN_RATIO_MULTIPLIER


def mark_sampled_keys(keys: Keys, sample_size: int, population_size: int) -> NDArray[np.bool_]:
    """Return a mask that keeps about `sample_size` of `population_size` keys, however they are partitioned."""
    if population_size <= sample_size:
        return np.ones(len(keys), bool)
    return mix_keys(keys) < np.uint64((sample_size << 64) // population_size)


def get_row_keys(rows: pd.DataFrame) -> Keys:
    keys: Keys = rows["key"].to_numpy()
    return keys
