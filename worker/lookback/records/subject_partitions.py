"""Divides the rows of a period into partitions of about a shard's size, so that no subject spans two."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lookback.records.chunks import get_max_row_count
from lookback.records.partitions import get_row_keys, map_partitions, mix_keys
from lookback.records.shuffle import scatter_frames
from lookback.records.subjects import NULL_SUBJECT
from lookback.records.versions import sort_rows
from lookback.stats.hashing import Keys

_SIZE_TOLERANCE = 0.25  # of the size and the number of partitions; a smaller difference is not worth a shuffle


def get_subject_keys(rows: pd.DataFrame) -> Keys:
    """Return a hash of each row's subject. A row with a null subject uses its own key."""
    if "subject" not in rows:
        return get_row_keys(rows)
    subjects = rows["subject"].to_numpy()
    return np.where(subjects == NULL_SUBJECT, get_row_keys(rows), subjects)


def partition_by_subject(partitions: Sequence[pd.DataFrame], shard_rows: int, *, has_ids: bool) -> list[pd.DataFrame]:
    """Return the rows of `partitions` in partitions of about `shard_rows`.

    A subject's rows are sorted, since some statistics take its first. No statistic depends on the order of subjects.
    """
    max_rows, sizes = get_max_row_count(shard_rows, len(partitions[0].columns)), list(map(len, partitions))
    count = max(math.ceil(sum(sizes) / max_rows), 1)
    is_balanced = max(len(sizes) / count, max(sizes) / max_rows) <= 1 + _SIZE_TOLERANCE
    if is_balanced and count > 1 and "subject" not in partitions[0]:
        return list(partitions)
    read_partition = scatter_frames(partitions, lambda rows: mix_keys(get_subject_keys(rows)), count)
    return map_partitions(lambda index: sort_rows(read_partition(index), has_ids=has_ids), range(count))
