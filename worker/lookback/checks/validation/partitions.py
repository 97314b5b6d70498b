"""Partitions of a population into the rows of a table, and the cells that disclosure needs to compare them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard
from lookback.analysis.context import aggregate_shards
from lookback.analysis.output import CellSubset, CellTable
from lookback.analysis.subjects import mark_first_per_subject
from lookback.analysis.targets import get_main_target
from lookback.stats.arrays import BoolArray, IntArray
from lookback.stats.weighted_counts import WeightedCounts, select_weight_terms

PartKey = dict[str, Any]  # the fields of a `Measure` that identify a part


@dataclass(frozen=True, eq=False)
class Partition:
    keys: Sequence[PartKey]
    get_codes: Callable[[Shard], IntArray]  # each row's index in `keys`, or -1


def _get_zero_codes(shard: Shard) -> IntArray:
    return np.zeros(len(shard), np.intp)


def build_total_partition(**key: Any) -> Partition:
    return Partition([key], _get_zero_codes)


def tabulate_pairs(shard: Shard, codes: tuple[IntArray, IntArray], shape: tuple[int, int]) -> WeightedCounts:
    """Count the rows with each pair of `codes`, in an array of `shape`. A row whose first code is -1 is skipped."""
    row_mask = codes[0] >= 0
    cell_codes = (codes[0] * shape[1] + codes[1])[row_mask]
    weight_terms = select_weight_terms(shard.weight_terms, row_mask)
    sums = WeightedCounts.from_codes(cell_codes, shape[0] * shape[1], weight_terms).sums
    return WeightedCounts(sums.reshape(len(sums), *shape))


def build_subsets(
    context: AuditContext, partitions: Sequence[Partition], mark_rows: Callable[[Shard], BoolArray]
) -> dict[Partition, list[CellSubset]]:
    """Return the subset of each part within the rows that `mark_rows` marks.

    Disclosure can publish smaller parts of a partition the earlier it is in `partitions`, which orders the cells.
    """

    def count_subjects_by_cell(shard: Shard) -> pd.Series:
        row_mask = mark_rows(shard)
        columns = [*(partition.get_codes(shard) for partition in partitions), get_main_target(shard).adverse]
        counts = pd.Series(mark_first_per_subject(shard, row_mask)[row_mask], dtype=np.intp)
        return counts.groupby([column[row_mask].astype(np.intp) for column in columns]).sum()

    counts = aggregate_shards(context, count_subjects_by_cell)
    *cell_codes, class_codes = (counts.index.get_level_values(i).to_numpy(np.intp) for i in range(len(partitions) + 1))
    table = CellTable(counts.to_numpy(np.intp), class_codes)
    return {
        partition: [CellSubset(table, tuple(np.flatnonzero(codes == i).tolist())) for i in range(len(partition.keys))]
        for partition, codes in zip(partitions, cell_codes, strict=True)
    }
