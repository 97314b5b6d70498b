"""Counts by stratum and cell. A stratum is a requisition or a query: its decisions compete for the same places."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback import spill
from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.contingency import Margin
from lookback.analysis.membership import get_membership
from lookback.analysis.segments import get_segment_codes, select_segments
from lookback.analysis.self_weighting import mark_thinned_rows
from lookback.analysis.subjects import mark_first_per_subject
from lookback.analysis.targets import TargetKey, get_target, get_top_count
from lookback.records.partitions import iter_results
from lookback.records.rankings import label_top_ranks
from lookback.records.shuffle import scatter_frames
from lookback.stats.arrays import FloatArray, IntArray, filter_rows, reindex_codes
from lookback.stats.permutation import StratifiedComparison, sum_stratum_terms

# The partitions do not depend on the shards, so neither do the rounding of a sum over them or their random draws.
DECISIONS_PER_PARTITION = 250_000

_KEY_COLUMNS = ["stratum", "cell", "value"]


class GroupComparisons(NamedTuple):
    within: StratifiedComparison
    subject_counts: FloatArray  # of the smaller side, in the strata that have both


@dataclass(frozen=True)
class StratumPartition:
    """Whole strata, with an element for each combination of a stratum, a cell and a value, sorted by stratum."""

    index: int
    stratum_codes: NDArray[np.int32]  # from 0 in each partition
    cell_codes: NDArray[np.int32]
    values: FloatArray
    row_counts: NDArray[np.uint32]
    subject_counts: NDArray[np.uint32]  # a subject counts in only one element of the table

    @property
    def stratum_count(self) -> int:
        return int(self.stratum_codes[-1]) + 1 if len(self.stratum_codes) else 0

    def sum_by_group(self, margin: Margin, *terms: FloatArray) -> FloatArray:
        """Return a row for each of `terms`, which have a value for each element, and a column for each group."""
        group_codes = margin.group_codes.take(self.cell_codes)
        return np.array([np.bincount(group_codes, term, len(margin.groups)) for term in terms], float)

    def sum_comparison_terms(self, margin: Margin, reference_indices: IntArray) -> FloatArray:
        """Return the rows of `sum_stratum_terms`, then the subjects of each group and those of its reference."""
        group_count = len(margin.groups)
        keys = self.stratum_codes.astype(np.intp) * group_count + margin.group_codes.take(self.cell_codes)
        codes, keys = reindex_codes(keys, self.stratum_count * group_count)
        terms = [self.row_counts.astype(float)]
        for _ in range(3):
            terms.append(terms[-1] * self.values)
        sums = np.array([np.bincount(codes, term) for term in (*terms, self.subject_counts)], float)
        group_codes = keys % group_count
        reference_keys = keys - group_codes + reference_indices.take(group_codes)
        matches = keys.searchsorted(reference_keys)
        overlaps = np.flatnonzero(keys.take(matches, mode="clip") == reference_keys)
        group, reference = sums.take(overlaps, axis=1), sums.take(matches[overlaps], axis=1)
        subject_counts = (np.bincount(group_codes[overlaps], side[-1], group_count) for side in (group, reference))
        return np.vstack(
            [sum_stratum_terms(group[:-1], reference[:-1], group_codes[overlaps], group_count), *subject_counts]
        )


@dataclass(frozen=True)
class StratumTable:
    """The elements of a period. They can be as many as its decisions, so several partitions are memory-mapped."""

    partitions: list[StratumPartition]  # at least one
    transform: Callable[[FloatArray], FloatArray] = np.asarray  # of the stored values

    @cached_property
    def stratum_count(self) -> int:
        return sum(partition.stratum_count for partition in self.partitions)

    def transform_values(self, transform: Callable[[FloatArray], FloatArray]) -> Self:
        return replace(self, transform=lambda values: transform(self.transform(values)))

    def sum_partitions(self, compute_sums: Callable[[StratumPartition], FloatArray]) -> FloatArray:
        """Add up `compute_sums` of each partition, which is called on several threads."""

        def sum_partition(partition: StratumPartition) -> FloatArray:
            return compute_sums(replace(partition, values=self.transform(partition.values)))

        return np.asarray(sum(iter_results(sum_partition, self.partitions)))

    def sum_by_group(self, margin: Margin) -> FloatArray:
        """Return three rows: each group's size, its total, and its total if each row had its stratum's mean."""

        def sum_partition(partition: StratumPartition) -> FloatArray:
            codes, sizes = partition.stratum_codes, partition.row_counts.astype(float)
            totals = sizes * partition.values
            means = np.bincount(codes, totals) / np.bincount(codes, sizes)
            return partition.sum_by_group(margin, sizes, totals, sizes * means.take(codes))

        return self.sum_partitions(sum_partition)

    def compute_standardized_means(self, margin: Margin) -> FloatArray:
        """Return the mean that each group would have with everyone's mix of strata, by indirect standardization."""
        sizes, observed, expected = self.sum_by_group(margin)
        ratios = np.divide(observed, expected, out=np.ones(len(sizes)), where=expected > 0)
        return np.asarray(np.minimum(ratios * observed.sum() / sizes.sum(), 1))

    def compare_groups(self, margin: Margin, reference_indices: IntArray) -> GroupComparisons:
        """Compare each group with the one at its element of `reference_indices`."""
        sums = self.sum_partitions(lambda partition: partition.sum_comparison_terms(margin, reference_indices))
        return GroupComparisons(StratifiedComparison.from_sums(sums[:-2]), sums[-2:].min(axis=0))


class TableScope(NamedTuple):
    """Which rows a table has, and what its cells are."""

    is_thinned: bool = False  # whether it has only a self-weighting sample, in which rows are exchangeable
    segment_field: str | None = None  # if set, it has only that field's compared segments, each with cells of its own


@cache_per_audit
def get_target_table(context: AuditContext, key: TargetKey, scope: TableScope) -> StratumTable:
    """Return the table whose values are 1 for favourable and 0 for adverse. Without a field, there is one stratum."""
    if key.kind == "top":
        return get_rank_table(context, scope).transform_values(
            lambda ranks: label_top_ranks(pd.DataFrame({"rank": ranks}, copy=False), get_top_count(key))
        )
    return _build_table(context, "requisition", lambda shard: get_target(shard, key).values, scope)


@cache_per_audit
def get_rank_table(context: AuditContext, scope: TableScope) -> StratumTable:
    """Return the table whose strata are queries and whose values are ranks."""
    return _build_table(context, "query", lambda shard: shard.decisions.get_column("rank"), scope)


def build_segmented_margin(margin: Margin, field: str) -> Margin:
    """Return the margin of a table with that `segment_field`. It repeats the groups of `margin` for each segment."""
    segment_count = len(select_segments(margin.context)[field])
    group_codes = np.add.outer(np.arange(segment_count) * len(margin.groups), margin.group_codes)
    return replace(margin, groups=margin.groups * segment_count, group_codes=group_codes.ravel())


def _build_table(
    context: AuditContext, stratum_column: str, get_values: Callable[[Shard], FloatArray], scope: TableScope
) -> StratumTable:
    has_strata = stratum_column in context.create_empty_shard().decisions.log
    partition_count = max(math.ceil(context.decision_count / DECISIONS_PER_PARTITION) * has_strata, 1)
    frames = context.map_shards(lambda shard: _count_values(shard, stratum_column, get_values(shard), scope))
    read_partition = scatter_frames(frames, lambda frame: frame["stratum"].to_numpy(), partition_count)

    def build_partition(index: int) -> StratumPartition:
        counts = _sum_duplicates(read_partition(index), sort=True)
        columns = (counts[name].to_numpy() for name in ("cell", "value", "rows", "subjects"))
        partition = StratumPartition(index, pd.factorize(counts["stratum"])[0].astype(np.int32), *columns)
        return spill.store_value(partition) if partition_count > 1 else partition

    partitions = list(iter_results(build_partition, range(partition_count)))
    return StratumTable([partition for partition in partitions if len(partition.values)] or partitions[:1])


def _count_values(shard: Shard, stratum_column: str, values: FloatArray, scope: TableScope) -> pd.DataFrame:
    row_mask, log, membership = ~np.isnan(values), shard.decisions.log, get_membership(shard)
    cell_codes = membership.cell_codes
    if scope.is_thinned:
        row_mask &= mark_thinned_rows(shard)
    if scope.segment_field:
        segment_codes = get_segment_codes(shard, scope.segment_field)
        row_mask &= segment_codes >= 0
        cell_codes = segment_codes * membership.cell_count + cell_codes
    columns = {
        "stratum": log[stratum_column].to_numpy() if stratum_column in log else np.zeros(len(shard), np.uint64),
        "cell": cell_codes.astype(np.int32),
        "value": values,
        "rows": np.ones(len(shard), np.uint32),
        "subjects": mark_first_per_subject(shard, row_mask).astype(np.uint32),
    }
    rows = pd.DataFrame({name: filter_rows(column, row_mask) for name, column in columns.items()}, copy=False)
    return _sum_duplicates(rows, sort=False)


def _sum_duplicates(counts: pd.DataFrame, *, sort: bool) -> pd.DataFrame:
    return counts.groupby(_KEY_COLUMNS, sort=sort, as_index=False).sum()
