"""Tracks which sums over cells can be derived from the published ones by linear combination."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray

_ZERO_TOLERANCE = 1e-9


class PublishedSums:
    """Published sums over cells of `cell_sizes` subjects, all positive, kept in reduced row echelon form.

    The largest cells become pivots first, so any derivable sum over small cells only is in rows with small pivots.
    """

    def __init__(self, cell_sizes: FloatArray | IntArray, cell_masks: Iterable[BoolArray] = ()) -> None:
        self._cell_sizes = cell_sizes.astype(float)
        self._row_by_pivot: dict[int, FloatArray] = {}
        for cell_mask in cell_masks:
            self.add(cell_mask)

    def add(self, cell_mask: BoolArray) -> None:
        """Record the sum over `cell_mask` as published."""
        self._row_by_pivot |= self._compute_row_updates(cell_mask)

    def may_disclose(self, cell_mask: BoolArray) -> bool:
        """Return whether adding the sum over `cell_mask` may isolate fewer than MIN_CELL_SIZE subjects.

        It can return false positives, because the exact problem is NP-hard.
        """
        # A combination includes the pivot cell of each of its rows, so only rows with a small pivot matter.
        if not (updates := self._select_small_rows(self._compute_row_updates(cell_mask))):
            return False
        unchanged_rows = (row for p, row in self._select_small_rows(self._row_by_pivot).items() if p not in updates)
        supports = np.array([*updates.values(), *unchanged_rows]) != 0
        if (supports[: len(updates)] @ self._cell_sizes).min() < MIN_CELL_SIZE:
            return True
        # Combined rows can cancel only in the cells that they share.
        unshared_sizes = supports @ (self._cell_sizes * (supports.sum(axis=0) == 1))
        smallest_index = unshared_sizes[: len(updates)].argmin()
        smallest_other_size = np.delete(unshared_sizes, smallest_index).min(initial=np.inf)
        return bool(unshared_sizes[smallest_index] + smallest_other_size < MIN_CELL_SIZE)

    def find_isolated_cells(self) -> IntArray:
        """Return the cells of a combination of one or two rows that has fewer than MIN_CELL_SIZE subjects, if any."""
        for row in self._iter_combinations():
            if self._cell_sizes[row != 0].sum() < MIN_CELL_SIZE:
                return np.flatnonzero(row)
        return np.empty(0, np.intp)

    def _iter_combinations(self) -> Iterator[FloatArray]:
        rows = self._select_small_rows(self._row_by_pivot)
        yield from rows.values()
        for first, second in combinations(rows, 2):
            if self._cell_sizes[[first, second]].sum() < MIN_CELL_SIZE:
                yield from (_zero_small_values(rows[first] + sign * rows[second]) for sign in (1, -1))

    def _select_small_rows(self, row_by_pivot: dict[int, FloatArray]) -> dict[int, FloatArray]:
        return {pivot: row for pivot, row in row_by_pivot.items() if self._cell_sizes[pivot] < MIN_CELL_SIZE}

    def _compute_row_updates(self, cell_mask: BoolArray) -> dict[int, FloatArray]:
        """Return the new values of the rows that adding `cell_mask` would change, by pivot."""
        rows = self._row_by_pivot
        included_rows = (rows[cell] for cell in np.flatnonzero(cell_mask).tolist() if cell in rows)
        new_row = _zero_small_values(cell_mask - sum(included_rows, np.zeros(len(cell_mask))))
        if not new_row.any():
            return {}
        pivot = int(np.argmax(self._cell_sizes * (new_row != 0)))
        new_row /= new_row[pivot]
        updates = {index: _zero_small_values(row - row[pivot] * new_row) for index, row in rows.items() if row[pivot]}
        return updates | {pivot: new_row}


def _zero_small_values(values: FloatArray) -> FloatArray:
    return np.where(np.abs(values) > _ZERO_TOLERANCE, values, 0)
