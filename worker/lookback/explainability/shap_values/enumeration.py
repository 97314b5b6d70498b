"""Exact SHAP values of a sum of interactions, by enumerating the coalitions within each interaction.

A coalition's value is the mean output over the background, with the coalition's features taken from the explained
row. Its Harsanyi dividend is that value less the dividends of its subsets, and is zero unless one interaction contains
the coalition. A feature's Shapley value is the sum of its equal shares of the dividends.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.shap_values.background import select_balanced_rows

_MAX_COALITION_COUNT = 512
_MAX_BACKGROUND_PATTERNS = 100  # distinct background rows, counting only the interacting features
_HYBRID_BUDGET, _MIN_ROW_BUDGET = 5_000_000, 100


def list_coalitions(interactions: Iterable[frozenset[int]]) -> list[frozenset[int]] | None:
    """Return every subset of each interaction by ascending size, or None if there are too many."""
    coalitions: set[tuple[int, ...]] = set()
    for features in interactions:
        if 2 ** len(features) > _MAX_COALITION_COUNT:
            return None
        coalitions.update(
            subset for size in range(len(features) + 1) for subset in combinations(sorted(features), size)
        )
        if len(coalitions) > _MAX_COALITION_COUNT:
            return None
    return list(map(frozenset, sorted(coalitions, key=lambda subset: (len(subset), subset))))


def compute_hybrid_outputs(
    scorer: MatrixScorer,
    compute_output: Callable[[Matrix], Matrix],
    row: Matrix,
    background: Matrix,
    masks: NDArray[np.bool_],
) -> Matrix:
    """Return, for each mask and background row, the output with the masked features taken from `row`."""
    outputs = [
        compute_output(np.where(masks[indices // len(background)], row, background[indices % len(background)]))
        for indices in scorer.split_rows(np.arange(len(masks) * len(background)))
    ]
    return np.concatenate(outputs).reshape(len(masks), len(background))


class CoalitionEnumerator:
    def __init__(
        self,
        scorer: MatrixScorer,
        compute_output: Callable[[Matrix], Matrix],
        coalitions: Sequence[frozenset[int]],
        background: Matrix,
    ) -> None:
        """`compute_output` may depend only on the features in `coalitions`, which come from `list_coalitions`."""
        self._scorer, self._compute_output = scorer, compute_output
        self._membership = np.zeros((len(coalitions), background.shape[1]), bool)
        for index, coalition in enumerate(coalitions):
            self._membership[index, list(coalition)] = True
        sizes = self._membership.sum(axis=1)
        is_subset = np.array([[subset <= coalition for subset in coalitions] for coalition in coalitions])
        dividend_weights = is_subset * (-1.0) ** (sizes[:, None] - sizes)
        shares = self._membership / np.maximum(sizes, 1)[:, None]
        self._shapley_weights = np.einsum("cs,cf->sf", dividend_weights, shares)

        # Flags and categories have few distinct patterns, so their whole background is affordable.
        if len(self._deduplicate_rows(background)[0]) > _MAX_BACKGROUND_PATTERNS:
            background = select_balanced_rows(background, compute_output(background), _MAX_BACKGROUND_PATTERNS)
        self.background = background
        self._patterns, inverse = self._deduplicate_rows(self.background)
        self._frequencies = np.bincount(inverse) / len(inverse)
        self.base_value = float((compute_output(self._patterns) * self._frequencies).sum())
        self.row_budget = max(_HYBRID_BUDGET // (len(coalitions) * len(self._patterns)), _MIN_ROW_BUDGET)

    def compute_values(self, rows: Matrix) -> Matrix:
        distinct_rows, inverse = self._deduplicate_rows(rows)
        return np.array([self._compute_row_values(row) for row in distinct_rows])[inverse]

    def _compute_row_values(self, row: Matrix) -> Matrix:
        outputs = compute_hybrid_outputs(self._scorer, self._compute_output, row, self._patterns, self._membership)
        coalition_values = (outputs * self._frequencies).sum(axis=1)
        return np.asarray(np.einsum("s,sf->f", coalition_values, self._shapley_weights))

    def _deduplicate_rows(self, rows: Matrix) -> tuple[Matrix, NDArray[np.intp]]:
        """Return one row for each pattern of the interacting features, and the index of each row's pattern."""
        bit_patterns = np.ascontiguousarray(rows[:, self._membership.any(axis=0)]).view(np.int64)  # NaN equals NaN
        _, first_indices, inverse = np.unique(bit_patterns, axis=0, return_index=True, return_inverse=True)
        return rows[first_indices], inverse.ravel()
