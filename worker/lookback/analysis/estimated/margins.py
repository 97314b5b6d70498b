"""The groups of each estimated attribute, alone and crossed with a recorded one, and the means of variables in them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.contingency import MAX_INTERSECTION_GROUPS, Margin, get_contingency_table
from lookback.analysis.distributions import compute_median
from lookback.analysis.estimated.membership import EstimatedGroups, Estimator, get_estimated_groups, get_memberships
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.membership import get_membership
from lookback.analysis.segments import get_segment_codes, select_segments
from lookback.analysis.subjects import get_subject_codes, has_subjects
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import Group
from lookback.stats.arrays import BoolArray, FloatArray, IntArray, split_rows
from lookback.stats.exact_products import CHUNK_SIZE
from lookback.stats.group_means import GroupMeans, MembershipSums
from lookback.stats.merging import merge_statistics


@dataclass(frozen=True)
class Variable:
    """`get_values(shard, *arguments)` gives a value for each row, or NaN where the row does not count."""

    get_values: Callable[..., FloatArray]
    arguments: tuple[Hashable, ...] = ()
    is_binary: bool = True


@dataclass(frozen=True, eq=False)
class EstimatedMargin:
    """The counterpart of `Margin`. Its groups are those of `estimated` within each group of `recorded`, if set."""

    context: AuditContext
    estimated: EstimatedGroups
    recorded: Margin | None = None

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        names = (self.estimated.attribute, *(self.recorded.attributes if self.recorded else ()))
        return tuple(name for name in self.context.system.attributes if name in names)

    @cached_property
    def groups(self) -> list[Group]:
        return [
            {attribute: block.get(attribute, name) for attribute in self.attributes}
            for block in (self.recorded.groups if self.recorded else [{}])
            for name in self.estimated.names
        ]

    @cached_property
    def decision_counts(self) -> FloatArray:
        """The expected numbers, if the two attributes are independent."""
        shares = self.recorded.decision_counts / self.context.decision_count if self.recorded else [1]
        return np.outer(shares, self.estimated.row_counts).ravel()

    @cached_property
    def known_mask(self) -> BoolArray:
        return np.array([UNKNOWN_GROUP not in group.values() for group in self.groups], bool)

    @property
    def known_proportion(self) -> float:
        return min(self.estimated.known_proportion, self.recorded.known_proportion if self.recorded else 1)

    @property
    def publishable_mask(self) -> BoolArray:
        """The groups whose recorded part is publishable. A figure also needs enough effective subjects of its own."""
        return np.repeat(self.recorded.publishable_mask if self.recorded else [True], len(self.estimated.names))

    def estimate_means(self, variable: Variable, estimator: Estimator) -> GroupMeans:
        """Return the mean of `variable` in each group, with the `log.weight` and clustered by subject."""
        center, scale = (0, 1) if variable.is_binary else _find_scale(self.context, variable)
        blocks = _sum_variable(self.context, self, self.recorded, variable, estimator, center, scale)
        return self.build_means(blocks, variable, estimator).transform(scale, center)

    def sum_by_segment(self, variable: Variable, estimator: Estimator, field: str) -> list[MembershipSums]:
        """Return the sums of a binary `variable` for each compared value of `field`, and last for all other values."""
        return _sum_variable(self.context, self, field, variable, estimator, 0, 1)

    def build_means(self, blocks: list[MembershipSums], variable: Variable, estimator: Estimator) -> GroupMeans:
        uncertainties = self.estimated.uncertainties * (estimator == "corrected")
        return GroupMeans.from_sums(blocks, uncertainties, is_binary=variable.is_binary)


@cache_per_audit
def list_estimated_margins(context: AuditContext) -> list[EstimatedMargin]:
    """Return the margins that have groups, those of single attributes first."""
    if not (context.system.estimated and context.decision_count):
        return []
    attributes = [get_estimated_groups(context, attribute) for attribute in context.system.estimated]
    return [
        EstimatedMargin(context, estimated, recorded)
        for recorded in (None, *get_contingency_table(context).single_margins)
        for estimated in attributes
        if estimated.names and not (recorded and is_oversized(estimated, recorded))
    ]


def list_single_estimated_margins(context: AuditContext) -> list[EstimatedMargin]:
    return [margin for margin in list_estimated_margins(context) if not margin.recorded]


def is_oversized(estimated: EstimatedGroups, recorded: Margin) -> bool:
    return len(estimated.names) * len(recorded.groups) > MAX_INTERSECTION_GROUPS


@cache_per_audit
def _find_scale(context: AuditContext, variable: Variable) -> tuple[float, float]:
    """Return a centre and a scale that bring `variable` near 1, where the grid of `ExactProducts` is fine enough."""
    center = compute_median(context, variable.get_values, *variable.arguments) or 0.0
    deviations = _sum_absolute_deviations(context, variable, center)
    return center, 2.0 ** math.frexp(deviations.mean if deviations.row_counts.any() else 0)[1]


@statistic
def _sum_absolute_deviations(shard: Shard, variable: Variable, center: float) -> GroupedSums:
    return sum_overall(shard, np.abs(variable.get_values(shard, *variable.arguments) - center))


@cache_per_audit
def _sort_rows_by_subject(shard: Shard) -> IntArray:
    return np.argsort(get_subject_codes(shard), kind="stable")


def _list_block_rows(shard: Shard, partition: Margin | str | None) -> list[IntArray]:
    """Return the indices of the rows in each group of a margin, or in each segment of the field that is named.

    The rows of a subject are adjacent.
    """
    order = _sort_rows_by_subject(shard) if has_subjects(shard) else None
    if partition is None:
        return [np.arange(len(shard)) if order is None else order]
    if isinstance(partition, str):
        block_count = len(select_segments(shard.context)[partition]) + 1
        codes = get_segment_codes(shard, partition) % block_count
    else:
        block_count, codes = len(partition.groups), partition.group_codes[get_membership(shard).cell_codes]
    if order is None:
        return split_rows(codes, block_count)
    return [order.take(indices) for indices in split_rows(codes.take(order), block_count)]


@statistic
def _sum_variable(
    shard: Shard,
    margin: EstimatedMargin,
    partition: Margin | str | None,
    variable: Variable,
    estimator: Estimator,
    center: float,
    scale: float,
) -> list[MembershipSums]:
    memberships, weights = get_memberships(shard, margin.estimated.attribute, estimator), shard.total_weights
    values = (variable.get_values(shard, *variable.arguments) - center) / scale
    present_mask = ~np.isnan(values)
    subject_codes = get_subject_codes(shard) if has_subjects(shard) else None

    def sum_rows(rows: IntArray, cluster_codes: IntArray | None) -> MembershipSums:
        row_weights = None if weights is None else weights[rows]
        return MembershipSums.from_records(memberships.take(rows, axis=1), values[rows], row_weights, cluster_codes)

    def sum_block(rows: IntArray) -> MembershipSums:
        if subject_codes is None or not len(rows):
            chunks = np.array_split(rows, len(rows) // CHUNK_SIZE + 1)
            return merge_statistics([sum_rows(chunk, None) for chunk in chunks])
        # A subject's rows must be summed together.
        cluster_codes = np.cumsum(np.diff(subject_codes.take(rows), prepend=-1) != 0) - 1
        starts = cluster_codes.searchsorted(np.arange(CHUNK_SIZE, cluster_codes[-1] + 1, CHUNK_SIZE))
        chunk_codes = (codes - codes[0] for codes in np.split(cluster_codes, starts))
        return merge_statistics(list(map(sum_rows, np.split(rows, starts), chunk_codes)))

    return [sum_block(rows[present_mask[rows]]) for rows in _list_block_rows(shard, partition)]
