"""Exact interventional SHAP values of the declared features for a tree ensemble.

Each split is attributed to the declared feature that its input column derives from. The sum of the SHAP values of a
feature's one-hot columns is not the feature's Shapley value.

A feature blocks a row from a leaf if, at some split on that feature along the path to the leaf, the row takes the
other branch. A blocking mask has one bit per feature.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.shap_values.leaf_tables import LeafTables, get_shapley_weights
from lookback.explainability.shap_values.predictor_columns import extract_inputs, map_columns_to_features
from lookback.explainability.shap_values.scales import Probes, ScaleFit, compute_rank, fit_scale
from lookback.models.predictors import TreePredictor
from lookback.models.trees import LEAF_MODE, NodeArray, TreeEnsemble
from lookback.parallel import map_on_threads

_MAX_ROWWISE_ROWS = 1000  # up to this row count, `compute_rowwise` is faster than building a table for each leaf
_WORD_BITS = 64
_BATCH_SIZE = 16
_BLOCK_LEAF_COUNT = 4096  # their background masks stay in the CPU cache for a batch of rows
_BYTE_TO_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(float)


class TreeShap:
    name = "trees"

    def __init__(
        self,
        scorer: MatrixScorer,
        trees: TreeEnsemble,
        column_features: NDArray[np.intp],
        background: Matrix,
        fit: ScaleFit,
    ) -> None:
        self._scorer, self._trees, self._column_features = scorer, trees, column_features
        self.background, self.scale = background, fit.scale
        self._leaf_values = (trees.weights * fit.weights).sum(axis=1)
        self._leaves = np.flatnonzero((trees.mode == LEAF_MODE) & (self._leaf_values != 0))
        self._background_inputs = extract_inputs(scorer, trees.extract_inputs, background)
        self._background_masks = np.array(
            list(_iter_blocking_masks(trees, column_features, self._background_inputs, self._leaves))
        ).T.copy()
        leaf_frequencies = (self._background_masks == 0).mean(axis=1)
        self.base_value = float((leaf_frequencies * self._leaf_values[self._leaves]).sum() + fit.intercept)
        leaf_count = len(trees.roots) + sum(map(len, trees.splits_by_depth))
        # Above 50,000 leaves, the tables take longer.
        self.row_budget = 400_000_000 // leaf_count if leaf_count <= 50_000 else max(40_000_000 // leaf_count, 200)

    def compute_values(self, rows: Matrix) -> Matrix:
        if len(rows) <= _MAX_ROWWISE_ROWS and rows.shape[1] <= _WORD_BITS:
            return self.compute_rowwise(rows)
        return self.compute_with_tables(rows)

    def compute_with_tables(self, rows: Matrix) -> Matrix:
        inputs = extract_inputs(self._scorer, self._trees.extract_inputs, rows)
        tables = LeafTables(self._trees, self._leaf_values, self._column_features, self._background_inputs)
        return tables.compute_values(inputs, rows.shape[1])

    def compute_rowwise(self, rows: Matrix) -> Matrix:
        """Return the SHAP values of `rows`, computed one row at a time from blocking masks.

        A hybrid of a row and a background row can reach a leaf only if no feature blocks both. The hybrid must take
        from the row the a features that block the background row, and from the background row the b features that
        block the row. Each of the a features gains (a-1)! b! / (a+b)! of the leaf value, and each of the b features
        loses (b-1)! a! / (a+b)! of it.
        """
        inputs, blocks = extract_inputs(self._scorer, self._trees.extract_inputs, rows), self._leaf_blocks

        def compute_batch(start: int) -> Matrix:
            batch = inputs[start : start + _BATCH_SIZE]
            masks = np.array(list(_iter_blocking_masks(self._trees, self._column_features, batch, self._leaves)))
            values = np.zeros((len(batch), rows.shape[1]))
            for block in blocks:
                values += [block.compute_values(leaf_masks, rows.shape[1]) for leaf_masks in masks[:, block.leaves]]
            return values

        return np.vstack(list(map_on_threads(compute_batch, range(0, len(inputs), _BATCH_SIZE))))

    @cached_property
    def _leaf_blocks(self) -> list["_LeafBlock"]:
        slices = (slice(start, start + _BLOCK_LEAF_COUNT) for start in range(0, len(self._leaves), _BLOCK_LEAF_COUNT))
        leaf_values = self._leaf_values[self._leaves]
        return [_LeafBlock(leaves, self._background_masks[leaves], leaf_values[leaves]) for leaves in slices]


class _LeafBlock:
    """The distinct background masks of some leaves, each with its frequency times the leaf value."""

    def __init__(self, leaves: slice, background_masks: NDArray[Any], leaf_values: Matrix) -> None:
        masks = np.sort(background_masks, axis=1)
        is_first = np.ones(masks.shape, bool)
        is_first[:, 1:] = masks[:, 1:] != masks[:, :-1]
        run_lengths = np.diff(np.flatnonzero(is_first), append=is_first.size)
        self.leaves, self._masks, self._mask_counts = leaves, masks[is_first], is_first.sum(axis=1)
        self._values = np.repeat(leaf_values, self._mask_counts) * run_lengths / masks.shape[1]

    def compute_values(self, leaf_masks: NDArray[Any], feature_count: int) -> Matrix:
        """Return these leaves' part of the SHAP values of the row that has `leaf_masks`."""
        row_masks = np.repeat(leaf_masks, self._mask_counts)
        reachable_indices = np.flatnonzero((row_masks & self._masks) == 0)
        row_masks, background_masks = row_masks.take(reachable_indices), self._masks.take(reachable_indices)
        leaf_values, shapley_weights = self._values.take(reachable_indices), get_shapley_weights(feature_count)
        a, b = np.bitwise_count(background_masks).astype(np.intp), np.bitwise_count(row_masks).astype(np.intp)
        pair_indices = a * len(shapley_weights) + b
        gains = _sum_by_bit(background_masks, leaf_values * shapley_weights.take(pair_indices), feature_count)
        return gains - _sum_by_bit(row_masks, leaf_values * shapley_weights.T.take(pair_indices), feature_count)


def build_tree_shap(
    scorer: MatrixScorer, predictor: TreePredictor, background: Matrix, probes: Probes
) -> TreeShap | None:
    """Return None if a split column depends on several features, or the score is not the trees' sum on any scale."""
    trees, owners = predictor.trees, map_columns_to_features(scorer, predictor.column_features)
    if any(len(owners[column]) > 1 for column in np.unique(trees.column[trees.mode != LEAF_MODE])):
        return None
    # A constant column blocks all rows or none, so its feature does not affect the result.
    column_features = np.array([min(features, default=0) for features in owners])
    leaves = np.flatnonzero(trees.mode == LEAF_MODE)
    probe_inputs = extract_inputs(scorer, trees.extract_inputs, probes.rows)
    masks_by_row = _iter_blocking_masks(trees, column_features, probe_inputs, leaves)
    raw_outputs = np.array([trees.weights[leaves[masks == 0]].sum(axis=0) for masks in masks_by_row])
    leaf_weights = trees.weights[leaves]
    rank = compute_rank(np.column_stack([leaf_weights, np.full(len(leaves), np.abs(leaf_weights).max())]))
    fit = fit_scale(raw_outputs, probes.scores, probes.list_scales(predictor), rank)
    return TreeShap(scorer, trees, column_features, background, fit) if fit else None


def _iter_blocking_masks(
    trees: TreeEnsemble, column_features: NodeArray, inputs: NDArray[Any], leaves: NodeArray
) -> Iterator[NDArray[Any]]:
    """Yield, for each row of `inputs`, an array with the blocking mask of each of `leaves`."""
    mask_dtype = np.dtype("<u4" if column_features.max() < 32 else "<u8")
    node_bits = np.left_shift(1, column_features % _WORD_BITS).astype(mask_dtype)[trees.column][:, None]
    for start in range(0, len(inputs), _BATCH_SIZE):
        split_results = trees.evaluate_all_splits(inputs[start : start + _BATCH_SIZE])
        masks = np.zeros(split_results.shape, mask_dtype)
        for nodes in trees.splits_by_depth:
            parent_masks, bits, is_true = masks[nodes], node_bits[nodes], split_results[nodes]
            masks[trees.true_child[nodes]] = parent_masks | bits * ~is_true
            masks[trees.false_child[nodes]] = parent_masks | bits * is_true
        yield from masks[leaves].T


def _sum_by_bit(masks: NDArray[Any], weights: Matrix, bit_count: int) -> Matrix:
    """Return, for each bit, the sum of the `weights` whose mask has it set. Summing by byte value first is faster."""
    mask_bytes = masks.view(np.uint8).reshape(len(masks), masks.itemsize).T[: (bit_count + 7) // 8]
    byte_sums = np.array([np.bincount(byte_values, weights, 256) for byte_values in mask_bytes])
    bit_sums: Matrix = np.einsum("ov,vb->ob", byte_sums, _BYTE_TO_BITS).ravel()
    return np.append(bit_sums, np.zeros(bit_count))[:bit_count]
