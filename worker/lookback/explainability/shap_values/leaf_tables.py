"""Tree SHAP values for many rows: each leaf's values are computed once for each blocking mask, and then looked up.

Here a mask has one bit for each feature on the path to its leaf, so a leaf has few distinct masks. `trees.py` defines
blocking masks and derives the Shapley weights.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import beta

from lookback.explainability.matrix_scorer import Matrix
from lookback.models.trees import LEAF_MODE, NodeArray, TreeEnsemble

_BATCH_SIZE = 50_000
_MAX_KEY_BITS = 64
_MAX_FULL_TABLE_BITS = 7  # a longer path has so many impossible masks that finding those that occur is faster


@cache
def get_shapley_weights(feature_count: int) -> Matrix:
    """Return (a-1)! b! / (a+b)! at [a, b], for a > 0."""
    set_sizes = np.arange(feature_count + 1)
    return np.asarray(beta(np.maximum(set_sizes, 1)[:, None], set_sizes + 1))


class LeafTables:
    def __init__(
        self, trees: TreeEnsemble, leaf_values: Matrix, column_features: NodeArray, background: Matrix
    ) -> None:
        self._trees, self._leaf_values, self._background = trees, leaf_values, background
        self._node_features = column_features[trees.column]

    def compute_values(self, inputs: NDArray[Any], feature_count: int) -> Matrix:
        values = np.zeros((feature_count, len(inputs)))
        for start in range(0, len(inputs), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            columns = np.vstack([self._background, inputs[batch]]).T.copy()
            for root in self._trees.roots.tolist():
                self._add_tree_values(root, columns, values[:, batch])
        return values.T.copy()

    def _add_tree_values(self, root: int, columns: NDArray[Any], values: Matrix) -> None:
        """Add the values of one tree to `values`. `columns` starts with the background rows."""
        background_size, splits = len(self._background), self._list_splits(root)
        if len(splits) > _MAX_KEY_BITS:
            self._add_leaf_values(root, columns, dict(enumerate(values)))
            return
        # Rows that agree on every split have the same values, and a small tree has few such classes of rows.
        keys = np.zeros(values.shape[1], np.min_scalar_type(1 << max(len(splits) - 1, 0)))
        for node in splits:
            keys += keys + self._evaluate_split(node, columns)[background_size:]
        class_codes, distinct_keys = pd.factorize(keys)
        row_indices = np.arange(background_size + len(distinct_keys))
        row_indices[background_size + class_codes] = np.arange(background_size, columns.shape[1])
        class_values = {feature: np.zeros(len(distinct_keys)) for feature in self._node_features[splits].tolist()}
        self._add_leaf_values(root, columns.take(row_indices, axis=1), class_values)
        for feature, feature_values in class_values.items():
            values[feature] += feature_values.take(class_codes)

    def _add_leaf_values(self, root: int, columns: NDArray[Any], values_by_feature: dict[int, Matrix]) -> None:
        background_size = len(self._background)
        for leaf, features, masks in self._iter_leaf_masks(root, columns):
            row_masks = masks[background_size:]
            if len(features) <= _MAX_FULL_TABLE_BITS:
                weights = np.bincount(masks[:background_size], minlength=1 << len(features)).astype(float)
                table = _get_unit_tables(len(features)) @ weights
                codes = row_masks.astype(np.intp)
            else:
                codes, distinct_masks = pd.factorize(row_masks)
                table = _compute_table(
                    distinct_masks, *np.unique(masks[:background_size], return_counts=True), len(features)
                )
            table *= self._leaf_values[leaf] / background_size
            for feature, feature_table in zip(features, table, strict=True):
                values_by_feature[feature] += feature_table.take(codes)

    def _iter_leaf_masks(self, root: int, columns: NDArray[Any]) -> Iterator[tuple[int, list[int], NDArray[Any]]]:
        """Yield each leaf that has a value, the features on its path, and every row's blocking mask."""
        trees, stack = self._trees, [(root, list[int](), np.zeros(columns.shape[1], np.uint8))]
        while stack:
            node, features, masks = stack.pop()
            if trees.mode[node] == LEAF_MODE:
                if features and self._leaf_values[node]:
                    yield node, features, masks
                continue
            if (feature := int(self._node_features[node])) not in features:
                features = [*features, feature]
            bit = np.array(1 << features.index(feature), np.min_scalar_type(1 << len(features) - 1))
            true_bits = self._evaluate_split(node, columns) * bit
            stack.append((trees.true_child[node], features, masks | true_bits ^ bit))
            stack.append((trees.false_child[node], features, masks | true_bits))

    def _evaluate_split(self, node: int, columns: NDArray[Any]) -> NDArray[np.bool_]:
        return self._trees.evaluate_split(node, columns[self._trees.column[node]])

    def _list_splits(self, root: int) -> list[int]:
        trees, nodes = self._trees, [root]
        for node in nodes:
            if trees.mode[node] != LEAF_MODE:
                nodes += trees.true_child[node], trees.false_child[node]
        return [node for node in nodes if trees.mode[node] != LEAF_MODE]


@cache
def _get_unit_tables(bit_count: int) -> Matrix:
    """Return the table of every row mask for each single background mask, which is the last axis."""
    masks = np.arange(1 << bit_count, dtype=np.uint8)
    return np.stack([_compute_table(masks, mask, np.ones(1), bit_count) for mask in masks[:, None]], axis=-1)


def _compute_table(
    row_masks: NDArray[Any], background_masks: NDArray[Any], counts: NDArray[Any], bit_count: int
) -> Matrix:
    """Return the values for a leaf value of 1, by feature and row mask, summed over the background rows."""
    bits = np.array([1 << index for index in range(bit_count)], row_masks.dtype)[:, None]
    row_sizes, background_sizes = (np.bitwise_count(masks).astype(np.intp) for masks in (row_masks, background_masks))
    pair_weights = (get_shapley_weights(bit_count)[background_sizes].T * counts).take(row_sizes, axis=0)
    pair_weights *= (row_masks[:, None] & background_masks) == 0
    gains = ((background_masks & bits) != 0).astype(float) @ pair_weights.T
    # The features that block a row lose equally, and its values sum to minus the background rows that reach the leaf.
    losses = (gains.sum(axis=0) + counts[background_sizes == 0].sum()) / np.maximum(row_sizes, 1)
    return np.asarray(gains - ((row_masks & bits) != 0) * losses)
