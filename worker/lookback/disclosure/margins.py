"""Tracks what follows, by addition and subtraction, from publishing one total for each of some groups."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lookback.analysis.contingency import Margin
from lookback.disclosure.published_sums import PublishedSums
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray


class ProtectedTable:
    """Disjoint sets of subjects, each in one group of the intersection of `attributes`. Their total is published."""

    def __init__(self, attributes: Iterable[str], cell_indices: IntArray, sizes: FloatArray) -> None:
        """`cell_indices` has a cell of the contingency table in each set's group. A set of size 0 is ignored."""
        self.attributes, self._cell_indices = set(attributes), cell_indices[sizes > 0]
        self.sums = PublishedSums(sizes[sizes > 0], [np.ones(len(self._cell_indices), bool)])

    def mark_group(self, margin: Margin, index: int) -> BoolArray:
        """Return the mask of the non-empty sets in the group at `index`."""
        return np.asarray(margin.group_codes[self._cell_indices] == index)

    def may_disclose(self, margin: Margin, index: int) -> bool:
        return self.sums.may_disclose(self.mark_group(margin, index))


class RemainderTable(ProtectedTable):
    """Sets that other reports withhold. Their total need not be published, so a group's own sets can be too few."""

    def __init__(self, margin: Margin, group_indices: IntArray, sizes: FloatArray) -> None:
        super().__init__(margin.attributes, list_first_cells(margin)[group_indices], sizes)
        self._margin, self._group_sizes = margin, np.bincount(group_indices, sizes, len(margin.groups))

    def may_disclose(self, margin: Margin, index: int) -> bool:
        is_undersized = margin is self._margin and 0 < self._group_sizes[index] < MIN_CELL_SIZE
        return bool(is_undersized) or super().may_disclose(margin, index)


def build_margin_table(margin: Margin, sizes: FloatArray) -> ProtectedTable:
    """Return the table with a set of `sizes` subjects for each group of `margin`."""
    return ProtectedTable(margin.attributes, list_first_cells(margin), sizes)


def list_first_cells(margin: Margin) -> IntArray:
    return np.unique(margin.group_codes, return_index=True)[1]


class PublishedGroups:
    """The groups published so far, as sums over the sets of each of `tables`."""

    def __init__(self, tables: Iterable[ProtectedTable]) -> None:
        self._tables = list(tables)

    def may_disclose(self, margin: Margin, index: int) -> bool:
        """Return whether publishing the group at `index` may isolate fewer than MIN_CELL_SIZE subjects."""
        return any(table.may_disclose(margin, index) for table in self._iter_refinements(margin))

    def add(self, margin: Margin, index: int) -> None:
        for table in self._iter_refinements(margin):
            table.sums.add(table.mark_group(margin, index))

    def _iter_refinements(self, margin: Margin) -> Iterator[ProtectedTable]:
        return (table for table in self._tables if table.attributes.issuperset(margin.attributes))


def is_finest(margin: Margin, margins: Sequence[Margin]) -> bool:
    return not any(set(other.attributes) > set(margin.attributes) for other in margins)
