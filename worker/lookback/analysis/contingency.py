"""The contingency table of a period: its cells, and the margins that sum them into groups and intersections."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic, to_group_key
from lookback.analysis.membership import factorize_intersections, get_cells, get_membership
from lookback.analysis.targets import get_main_target
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import Group
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

MAX_ATTRIBUTE_GROUPS = 1_000
MAX_INTERSECTION_GROUPS = 500
_MAX_ATTRIBUTES_FOR_TRIPLES = 5  # with more, only pairs are crossed: ten attributes would have 120 triples


class Grouping(Protocol):
    """What selecting a reference and a confidence level needs of a margin, whether it is recorded or estimated."""

    @property
    def context(self) -> AuditContext: ...
    @property
    def attributes(self) -> tuple[str, ...]: ...
    @property
    def groups(self) -> list[Group]: ...
    @property
    def decision_counts(self) -> FloatArray: ...
    @property
    def known_proportion(self) -> float: ...
    @property
    def publishable_mask(self) -> BoolArray: ...


@dataclass(frozen=True, eq=False)
class Margin:
    """The groups of one attribute, or of an intersection of attributes."""

    context: AuditContext
    attributes: tuple[str, ...]
    groups: list[Group]
    group_codes: IntArray  # the group of each cell

    def sum_cells(self, by_cell: NDArray[Any]) -> FloatArray:
        """Sum an array whose first axis is the cell into one whose first axis is the group."""
        totals = np.zeros((len(self.groups), *by_cell.shape[1:]))
        np.add.at(totals, self.group_codes, by_cell)
        return totals

    def sum_counts(self, by_cell: WeightedCounts) -> WeightedCounts:
        return by_cell.sum_by_code(self.group_codes, len(self.groups))

    def compute_rate(self, events: WeightedCounts, trials: WeightedCounts) -> WeightedRate:
        """Return each group's rate, from counts by cell."""
        return WeightedRate(self.sum_counts(events), self.sum_counts(trials))

    @cached_property
    def weighted_counts(self) -> WeightedCounts:
        return self.sum_counts(_count_by_cell(self.context)[0])

    @cached_property
    def decision_counts(self) -> FloatArray:
        return np.asarray(self.weighted_counts.rows)

    @cached_property
    def subject_counts(self) -> FloatArray:
        return self.sum_cells(_count_by_cell(self.context)[1])

    @cached_property
    def known_mask(self) -> BoolArray:
        """The groups in which no attribute is unknown."""
        return np.array([UNKNOWN_GROUP not in group.values() for group in self.groups], bool)

    @property
    def known_proportion(self) -> float:
        weights = self.weighted_counts.weights
        return float(weights[self.known_mask].sum() / weights.sum())

    @property
    def publishable_mask(self) -> BoolArray:
        """The groups that the disclosure stage will not suppress, and so those that others can be compared with."""
        suppressed = self.context.suppressed_groups
        return np.array([to_group_key(group) not in suppressed for group in self.groups], bool)


@dataclass(frozen=True)
class ContingencyTable:
    margins: list[Margin]  # single attributes first
    oversized_margins: list[tuple[str, ...]]  # the attributes of margins that have too many groups to be built

    @property
    def single_margins(self) -> list[Margin]:
        return [margin for margin in self.margins if len(margin.attributes) == 1]


@cache_per_audit
def get_contingency_table(context: AuditContext) -> ContingencyTable:
    cells = get_cells(context)
    margins, oversized = [], []
    for attribute_count in (1, 2, 3) if len(cells.columns) <= _MAX_ATTRIBUTES_FOR_TRIPLES else (1, 2):
        for attributes in combinations(cells.columns, attribute_count):
            group_codes, groups = factorize_intersections(cells[list(attributes)])
            if len(groups) > (MAX_ATTRIBUTE_GROUPS if attribute_count == 1 else MAX_INTERSECTION_GROUPS):
                oversized.append(attributes)
            else:
                margins.append(Margin(context, attributes, groups.to_dict("records"), group_codes))
    return ContingencyTable(margins, oversized)


@statistic
def count_decisions_by_cell(shard: Shard) -> tuple[WeightedCounts, WeightedCounts]:
    """Return the number of favourable and of eligible decisions of the main target in each cell."""
    membership, target = get_membership(shard), get_main_target(shard)
    return membership.count_weighted(target.favourable), membership.count_weighted(target.eligible)


@statistic
def _count_by_cell(shard: Shard) -> tuple[WeightedCounts, IntArray]:
    membership = get_membership(shard)
    return membership.count_weighted(), membership.count_subjects()
