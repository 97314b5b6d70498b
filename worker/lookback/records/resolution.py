"""Resolves the versions and outcomes of a log's ids across its chunks.

Most ids have one record and no separate outcome, and stay in their chunk. Only the others are shuffled.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.records.partitions import concat_frames, get_row_keys, iter_results, map_partitions, select_rows
from lookback.records.shuffle import get_partition_keys, scatter_frames
from lookback.records.versions import resolve_single_versions, resolve_versions


class ResolvedPartition(NamedTuple):
    rows: pd.DataFrame  # one for each decision
    repeated_versions: pd.DataFrame
    orphan_outcomes: pd.DataFrame
    joined_outcome_count: int


def resolve_distinct_frames(records: Sequence[pd.DataFrame]) -> list[ResolvedPartition]:
    """Return a partition for each frame of `records`, which are all distinct decisions."""
    return map_partitions(_resolve_single_frame, records)


def resolve_frames(records: Sequence[pd.DataFrame], outcomes: Sequence[pd.DataFrame]) -> list[ResolvedPartition]:
    """Return a partition for each frame of `records`."""
    shared_masks = _mark_shared_keys(records, outcomes)
    if not any(map(len, outcomes)) and not any(mask.any() for mask in shared_masks):
        return resolve_distinct_frames(records)
    indices = range(len(records))
    shared_records = iter_results(lambda index: select_rows(records[index], shared_masks[index]), indices)
    read_records, read_outcomes = (scatter_frames(f, get_row_keys, len(records)) for f in (shared_records, outcomes))

    def resolve_partition(index: int) -> ResolvedPartition:
        late_outcomes = read_outcomes(index)
        rows, repeated_versions = resolve_versions(read_records(index), late_outcomes)
        outcome_ids = late_outcomes[["id"]][late_outcomes["reject_code"] == 0]
        joined_mask = pc.is_in(pa.array(outcome_ids["id"]), pa.array(rows["id"])).to_numpy(zero_copy_only=False)
        rows = concat_frames([resolve_single_versions(select_rows(records[index], ~shared_masks[index])), rows])
        return ResolvedPartition(rows, repeated_versions, outcome_ids[~joined_mask], int(joined_mask.sum()))

    return map_partitions(resolve_partition, indices)


def _resolve_single_frame(rows: pd.DataFrame) -> ResolvedPartition:
    no_rows = rows.take([])
    return ResolvedPartition(resolve_single_versions(rows), no_rows, no_rows[["id"]], 0)


def _mark_shared_keys(records: Sequence[pd.DataFrame], outcomes: Sequence[pd.DataFrame]) -> list[NDArray[np.bool_]]:
    """Return, for each frame of `records`, the mask of the rows whose key another record or an outcome has too."""
    count = len(records)
    key_frames = (
        pd.DataFrame({"key": get_row_keys(rows), "source": np.int32(index)}, copy=False)
        for index, rows in enumerate([*records, *outcomes])
    )
    read_keys = scatter_frames(key_frames, get_row_keys, count)

    def find_shared_keys(index: int) -> pd.DataFrame:
        keys = read_keys(index)
        return keys[keys["key"].duplicated(keep=False) & (keys["source"] < count)]

    shared_keys = iter_results(find_shared_keys, range(count))
    read_shared = scatter_frames(shared_keys, lambda keys: get_partition_keys(keys["source"].to_numpy(), count), count)
    return map_partitions(lambda i: records[i]["key"].isin(read_shared(i)["key"]).to_numpy(), range(count))
