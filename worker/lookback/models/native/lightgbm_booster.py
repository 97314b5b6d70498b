"""The `Booster` for LightGBM's text files."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.models.base import TensorExtractor
from lookback.models.native.booster import (
    MAX_OUTPUT_COUNT,
    ColumnDeclaration,
    FormatError,
    PredictFunction,
    Tree,
    mark_reachable_nodes,
    merge_trees,
    require_format,
    require_indices,
)
from lookback.models.native.lightgbm_categories import assign_category_lists
from lookback.models.predictors import Link
from lookback.models.trees import EQUAL_MODE, LEAF_MODE, LESS_EQUAL_MODE, TreeEnsemble

_OBJECTIVES_BY_LINK: dict[Link, tuple[str, ...]] = {
    "logit": ("binary", "cross_entropy", "multiclassova"),
    "softmax": ("multiclass",),
    "log": ("poisson", "gamma", "tweedie"),
    "identity": (
        *("regression", "regression_l1", "huber", "fair", "quantile", "mape", "lambdarank", "rank_xendcg", "custom"),
    ),
}
_OBJECTIVE_PATTERN = re.compile(r"([a-z_\d]+)( num_class:\d+)?( sigmoid:[\d.e+-]+)?( sqrt)?", re.ASCII)
_ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM reads any smaller magnitude as zero
# The bits of `decision_type`. Bits 2 and 3 hold the value that counts as missing: 0 for none, 1 for zero, 2 for NaN.
_CATEGORICAL_BIT, _DEFAULT_LEFT_BIT, _MISSING_TYPE_SHIFT, _MISSING_ZERO = 1, 2, 2, 1


class LightgbmBooster:
    library = "LightGBM"
    dtype: np.dtype[Any] = np.dtype(np.float64)
    is_unseen_category_null = True
    has_several_targets = False
    best_iteration_count: int | None = None  # `save_model` writes no round after the best one

    def __init__(self, data: bytes) -> None:
        body, end_marker, trailer = data.decode("utf-8-sig").replace("\r\n", "\n").partition("\nend of trees")
        require_format(body.startswith("tree\n"), 'the first line is not "tree"')
        is_complete = end_marker and ("\nparameters:" not in trailer or "\nend of parameters" in trailer)
        require_format(is_complete, "the file is truncated")
        header, *tree_fields = map(_parse_fields, body.split("\nTree="))
        self.column_count, self.output_count = int(header["max_feature_idx"]) + 1, int(header["num_class"])
        require_format(0 < self.output_count <= MAX_OUTPUT_COUNT, f"num_class is {self.output_count}")
        require_format(int(header["num_tree_per_iteration"]) == self.output_count, "num_tree_per_iteration is invalid")
        self.iteration_count = self.default_iteration_count = len(tree_fields) // self.output_count
        require_format(0 < len(tree_fields) == self.iteration_count * self.output_count, "a tree is missing")
        require_format(len(header.get("tree_sizes", "").split()) in (0, len(tree_fields)), "a tree is missing")

        names, self._column_infos = header["feature_names"].split(" "), header["feature_infos"].split(" ")
        require_format(len(names) == len(self._column_infos) == self.column_count, "max_feature_idx is invalid")
        self.column_names = None if names == [f"Column_{index}" for index in range(len(names))] else names
        self.categorical_columns = {
            index for index, info in enumerate(self._column_infos) if info != "none" and not info.startswith("[")
        }
        self._category_lists = json.loads(trailer.partition("\npandas_categorical:")[2].strip() or "null") or []
        is_valid = all(isinstance(values, list) for values in self._category_lists)
        require_format(is_valid and len(self._category_lists) <= self.column_count, "pandas_categorical is invalid")
        self.link = self._parse_objective(objective := header.get("objective", "custom"))

        self._has_linear_leaves = False
        self._trees: list[Tree] = []
        # LightGBM loads only validated values. Without `tree_sizes`, it parses the trees in the calling thread.
        self._lines = [
            *("tree", f"num_class={self.output_count}", f"num_tree_per_iteration={self.output_count}"),
            *("label_index=0", f"max_feature_idx={self.column_count - 1}"),
            *([f"objective={objective}"] if objective != "custom" else []),
            *(["average_output"] if "average_output" in header else []),
            "feature_names=" + " ".join(f"Column_{index}" for index in range(self.column_count)),
            "feature_infos=" + " ".join(["none"] * self.column_count),
        ]
        for index, fields in enumerate(tree_fields):
            reader = _TreeReader(fields, self.column_count)
            self._trees.append(reader.read_tree(index % self.output_count))
            self._has_linear_leaves |= reader.read_linear_leaves()
            self._lines += ["", f"Tree={index}", *reader.lines, ""]

    def get_categories(self, declarations: Sequence[ColumnDeclaration]) -> dict[int, list[Any]]:
        return assign_category_lists(self._category_lists, self._column_infos, declarations)

    def is_zero_missing(self, indicator_columns: Sequence[int]) -> bool:
        return False  # the file records `zero_as_missing`, and LightGBM applies it

    def build_predict_function(self, iteration_count: int, *, is_margin: bool) -> PredictFunction:
        import lightgbm

        try:
            booster = lightgbm.Booster(
                model_str="\n".join([*self._lines, "", "end of trees", "", "pandas_categorical:null", ""])
            )
        except lightgbm.basic.LightGBMError as error:
            raise FormatError(str(error)) from None

        def predict_outputs(inputs: NDArray[Any]) -> NDArray[Any]:
            # With one thread, OpenMP starts no thread pool, which would not survive a fork.
            outputs = booster.predict(inputs, num_iteration=iteration_count, raw_score=is_margin, num_threads=1)
            return np.asarray(outputs).reshape(len(inputs), self.output_count)

        return predict_outputs

    def build_trees(self, iteration_count: int, extract_inputs: TensorExtractor) -> TreeEnsemble | None:
        if self._has_linear_leaves:
            return None
        trees = self._trees[: iteration_count * self.output_count]
        categorical_columns = sorted({int(tree.column[node]) for tree in trees for node in tree.member_values})
        has_missing_zeros = any(tree.column.max() >= self.column_count for tree in trees)

        def extract_tree_inputs(columns: dict[str, Any]) -> NDArray[Any]:
            inputs = extract_inputs(columns)
            inputs[np.abs(inputs) <= _ZERO_THRESHOLD] = 0
            inputs[:, categorical_columns] = np.trunc(inputs[:, categorical_columns])
            return np.hstack([inputs, np.where(inputs == 0, np.nan, inputs)]) if has_missing_zeros else inputs

        return merge_trees(trees, self.output_count, extract_tree_inputs)

    def get_linear_weights(self) -> NDArray[np.float64] | None:
        return None

    def _parse_objective(self, objective: str) -> Link | None:
        if not (match := _OBJECTIVE_PATTERN.fullmatch(objective)):
            raise FormatError(f"the objective {objective!r} is unknown")
        name, class_option, _, sqrt_option = match.groups()
        expected_option = f" num_class:{self.output_count}" if name.startswith("multiclass") else None
        link = next((link for link, names in _OBJECTIVES_BY_LINK.items() if name in names), None)
        require_format(link or name == "cross_entropy_lambda", f"the objective {name!r} is unknown")
        is_valid = class_option == expected_option and (class_option or self.output_count == 1 or name == "custom")
        require_format(is_valid, "the objective has another num_class than the model")
        return None if sqrt_option else link


def _parse_fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


class _TreeReader:
    """Validates the fields of one tree that prediction uses, and collects them in `lines`."""

    def __init__(self, fields: dict[str, str], column_count: int) -> None:
        self._fields, self._column_count = fields, column_count
        self.lines: list[str] = []
        self._leaf_count, self._set_count = (int(self._read_array(key, int, 1)[0]) for key in ("num_leaves", "num_cat"))
        require_format(self._leaf_count > 0 and self._set_count >= 0, "num_leaves or num_cat is invalid")

    def read_tree(self, output: int) -> Tree:
        """Return the tree with its splits first, and then its leaves."""
        split_count = self._leaf_count - 1
        leaf_values = self._read_array("leaf_value", float, self._leaf_count)
        require_format(np.isfinite(leaf_values).all(), "a leaf value is not finite")
        columns, decision_types, left, right = (
            self._read_array(key, int, split_count)
            for key in ("split_feature", "decision_type", "left_child", "right_child")
        )
        thresholds = self._read_array("threshold", float, split_count)
        require_indices(columns, self._column_count, "split_feature")
        require_indices(decision_types, 3 << _MISSING_TYPE_SHIFT, "decision_type")
        require_format((np.maximum(left, right) < split_count).all(), "a child index exceeds the number of splits")

        def pad_for_leaves(values: NDArray[Any], fill_value: int = 0) -> Any:
            return np.append(values, np.full(self._leaf_count, fill_value, values.dtype))

        # A negative child is the bitwise complement of a leaf's index.
        left, right = (pad_for_leaves(np.where(nodes < 0, split_count + ~nodes, nodes)) for nodes in (left, right))
        is_connected = mark_reachable_nodes(left, right, np.arange(len(left)) < split_count).all()
        require_format(is_connected, "a node has no parent")

        set_mask, missing_types = decision_types & _CATEGORICAL_BIT > 0, decision_types >> _MISSING_TYPE_SHIFT
        # Where no value counts as missing, NaN is read as zero. In a categorical split, it always goes right.
        null_goes_left = np.where(missing_types > 0, decision_types & _DEFAULT_LEFT_BIT > 0, thresholds >= 0)
        return Tree(
            mode=pad_for_leaves(np.where(set_mask, EQUAL_MODE, LESS_EQUAL_MODE), LEAF_MODE),
            column=pad_for_leaves(columns + self._column_count * ((missing_types == _MISSING_ZERO) & ~set_mask)),
            threshold=pad_for_leaves(np.where(set_mask, np.nan, thresholds)),
            member_values=dict(
                zip(np.flatnonzero(set_mask).tolist(), self._read_sets(thresholds[set_mask]), strict=True)
            ),
            null_tracks_true=pad_for_leaves(null_goes_left & ~set_mask),
            true_child=left,
            false_child=right,
            leaf_values=np.append(np.zeros(split_count), leaf_values)[:, None],
            first_output=output,
        )

    def read_linear_leaves(self) -> bool:
        """Return whether the leaves of the tree are linear models."""
        if "is_linear" not in self._fields or not self._read_array("is_linear", int, 1)[0]:
            return False
        self._read_array("leaf_const", float, self._leaf_count)
        term_counts = self._read_array("num_features", int, self._leaf_count)
        require_indices(term_counts, self._column_count + 1, "num_features")
        require_indices(self._read_array("leaf_features", int, term_counts.sum()), self._column_count, "leaf_features")
        self._read_array("leaf_coeff", float, term_counts.sum())
        return True

    def _read_sets(self, set_indices: NDArray[Any]) -> list[Any]:
        """Return the category codes in each of the bit sets at `set_indices`."""
        require_indices(set_indices, self._set_count, "the threshold of a categorical split")
        if not self._set_count:
            return []
        bounds = self._read_array("cat_boundaries", int, self._set_count + 1)
        require_format(bounds[0] == 0 and (np.diff(bounds) >= 0).all(), "cat_boundaries is not sorted")
        words = self._read_array("cat_threshold", int, bounds[-1])
        require_indices(words, 2**32, "cat_threshold")
        bit_sets = [words[bounds[index] : bounds[index + 1]].astype("<u4") for index in set_indices.astype(int)]
        return [np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little")).tolist() for bits in bit_sets]

    def _read_array(self, key: str, dtype: type, size: int) -> NDArray[Any]:
        values: NDArray[Any] = np.array(self._fields[key].split(), dtype)
        require_format(len(values) == size, f"{key} has {len(values)} values instead of {size}")
        self.lines.append(f"{key}={' '.join(map(repr, values.tolist()))}")
        return values
