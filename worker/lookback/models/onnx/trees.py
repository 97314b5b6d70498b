"""Parsers that convert ONNX tree operators to a `TreeEnsemble`."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from lookback.models.base import TensorExtractor
from lookback.models.onnx.graph import get_attributes
from lookback.models.trees import EQUAL_MODE, LEAF_MODE, TreeEnsemble

# The index of each name is its code in both the ONNX TreeEnsemble operator and `TreeEnsemble.mode`.
_BRANCH_MODES = (b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GTE", b"BRANCH_GT", b"BRANCH_EQ", b"BRANCH_NEQ")
_MEMBER_MODE = 6
_LINEAR_AGGREGATES = (b"AVERAGE", b"SUM", 0, 1)  # by name, and by code in the TreeEnsemble operator


def parse_tree_ensemble(node: onnx.NodeProto, extract_inputs: TensorExtractor) -> TreeEnsemble | None:
    """Return the ensemble of `node`, or None unless it sums its trees and has one path to each tree node."""
    attributes = {
        name.removesuffix("_as_tensor"): onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else value
        for name, value in get_attributes(node).items()
    }
    if attributes.get("aggregate_function", b"SUM") not in _LINEAR_AGGREGATES:
        return None
    parse_attributes = _parse_unified_ensemble if node.op_type == "TreeEnsemble" else _parse_legacy_ensemble
    trees = _merge_equality_chains(parse_attributes(attributes, extract_inputs))
    split_mask = trees.mode != LEAF_MODE
    referenced_nodes = np.concatenate([trees.roots, trees.true_child[split_mask], trees.false_child[split_mask]])
    return trees if len(np.unique(referenced_nodes)) == len(referenced_nodes) else None


def _merge_equality_chains(trees: TreeEnsemble) -> TreeEnsemble:
    """Merge each chain of equality tests that share a column and a true child into one set-membership test.

    LightGBM's categorical splits are exported as such chains. The head of a chain receives all its values, and the
    other nodes become unreachable leaves with zero weight.
    """
    mode, false_child, null_tracks_true = trees.mode.copy(), trees.false_child.copy(), trees.null_tracks_true.copy()
    member_values = dict(trees.member_values)
    has_successor = (
        (mode == EQUAL_MODE)
        & (mode[false_child] == EQUAL_MODE)
        & (trees.column[false_child] == trees.column)
        & (trees.true_child[false_child] == trees.true_child)
    )
    for head in np.setdiff1d(np.flatnonzero(has_successor), false_child[has_successor]).tolist():
        node = head
        while has_successor[node] and mode[trees.false_child[node]] != LEAF_MODE:
            node = int(trees.false_child[node])
            member_values[head] = [*member_values.get(head, ()), trees.threshold[node], *member_values.pop(node, ())]
            null_tracks_true[head] |= null_tracks_true[node]
            mode[node], false_child[head] = LEAF_MODE, trees.false_child[node]
    return replace(
        trees, mode=mode, false_child=false_child, null_tracks_true=null_tracks_true, member_values=member_values
    )


def _parse_legacy_ensemble(attributes: dict[str, Any], extract_inputs: TensorExtractor) -> TreeEnsemble:
    """Parse a TreeEnsembleClassifier or TreeEnsembleRegressor, which identify a node by tree id and node id."""
    tree_keys = np.array(attributes["nodes_treeids"], np.int64) << 32
    node_keys = tree_keys + attributes["nodes_nodeids"]
    node_count, sort_order = len(node_keys), np.argsort(node_keys)

    def get_node_indices(keys: NDArray[np.int64]) -> Any:
        return sort_order[np.searchsorted(node_keys, keys, sorter=sort_order).clip(max=node_count - 1)]

    prefix = "class" if "class_ids" in attributes else "target"
    leaf_keys = (np.array(attributes[f"{prefix}_treeids"], np.int64) << 32) + attributes[f"{prefix}_nodeids"]
    weights = np.zeros((node_count, max(attributes[f"{prefix}_ids"]) + 1))
    np.add.at(weights, (get_node_indices(leaf_keys), attributes[f"{prefix}_ids"]), attributes[f"{prefix}_weights"])
    mode_by_name = {name: code for code, name in enumerate(_BRANCH_MODES)}
    mode = np.array([mode_by_name.get(name, LEAF_MODE) for name in attributes["nodes_modes"]])
    true_child = get_node_indices(tree_keys + attributes["nodes_truenodeids"])
    false_child = get_node_indices(tree_keys + attributes["nodes_falsenodeids"])
    return TreeEnsemble(
        extract_inputs,
        roots=np.setdiff1d(np.arange(node_count), [true_child[mode != LEAF_MODE], false_child[mode != LEAF_MODE]]),
        mode=mode,
        column=np.where(mode == LEAF_MODE, 0, attributes["nodes_featureids"]),
        threshold=np.array(attributes["nodes_values"], float),
        member_values={},
        null_tracks_true=np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * node_count, bool),
        true_child=true_child,
        false_child=false_child,
        weights=weights,
    )


def _parse_unified_ensemble(attributes: dict[str, Any], extract_inputs: TensorExtractor) -> TreeEnsemble:
    """Parse a TreeEnsemble operator, which indexes splits and leaves separately. The result has the splits first."""
    split_count, leaf_count = len(attributes["nodes_modes"]), len(attributes["leaf_weights"])
    weights = np.zeros((split_count + leaf_count, attributes["n_targets"]))
    weights[split_count + np.arange(leaf_count), attributes["leaf_targetids"]] = attributes["leaf_weights"]

    def pad_for_leaves(values: Any, dtype: type, fill_value: int = 0) -> Any:
        return np.append(np.array(values, dtype), np.full(leaf_count, fill_value, dtype))

    def get_child_indices(branch: str) -> Any:
        is_leaf = pad_for_leaves(attributes[f"nodes_{branch}leafs"], int)
        return pad_for_leaves(attributes[f"nodes_{branch}nodeids"], int) + split_count * is_leaf

    mode = pad_for_leaves(attributes["nodes_modes"], int, LEAF_MODE)
    threshold = pad_for_leaves(attributes["nodes_splits"], float)
    true_child, false_child = get_child_indices("true"), get_child_indices("false")
    roots = np.array(attributes["tree_roots"])
    # `membership_values` is the concatenation of the sets, each terminated by NaN.
    flat_members = np.array(attributes.get("membership_values", []), float)
    member_sets = [
        values[~np.isnan(values)].tolist() for values in np.split(flat_members, np.flatnonzero(np.isnan(flat_members)))
    ]
    member_nodes = np.flatnonzero(mode == _MEMBER_MODE)
    mode[member_nodes], threshold[member_nodes] = EQUAL_MODE, np.nan
    # A single-leaf tree is encoded as a split with that leaf on both branches.
    is_single_leaf = (true_child[roots] == false_child[roots]) & (true_child[roots] >= split_count)
    mode[roots[is_single_leaf]] = LEAF_MODE
    return TreeEnsemble(
        extract_inputs,
        roots=np.where(is_single_leaf, true_child[roots], roots),
        mode=mode,
        column=pad_for_leaves(attributes["nodes_featureids"], int),
        threshold=threshold,
        member_values=dict(zip(member_nodes.tolist(), member_sets, strict=False)),
        null_tracks_true=pad_for_leaves(attributes.get("nodes_missing_value_tracks_true") or [0] * split_count, bool),
        true_child=true_child,
        false_child=false_child,
        weights=weights,
    )
