"""The `Booster` for XGBoost's JSON and UBJSON files."""

import json
import re
import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from lookback.models.base import TensorExtractor
from lookback.models.native.booster import (
    MAX_COLUMN_COUNT,
    MAX_OUTPUT_COUNT,
    CategoryError,
    ColumnDeclaration,
    FormatError,
    PredictFunction,
    Tree,
    mark_reachable_nodes,
    merge_trees,
    require_format,
    require_indices,
)
from lookback.models.native.ubjson import decode_ubjson
from lookback.models.predictors import Link
from lookback.models.trees import EQUAL_MODE, LEAF_MODE, LESS_MODE, TreeEnsemble

_OBJECTIVES_BY_LINK: dict[Link, tuple[str, ...]] = {
    "logit": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
    "log": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "identity": (
        *("binary:logitraw", "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
        *("reg:absoluteerror", "reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"),
    ),
}
_MAX_CATEGORY_CODE = 2**24  # above this, float32 cannot represent every integer
_LOG_PREFIX_PATTERN = re.compile(r"\[[\d:]+\] \S+:\d+: ")


class XgboostBooster:
    library = "XGBoost"
    dtype: np.dtype[Any] = np.dtype(np.float32)
    is_unseen_category_null = False

    def __init__(self, data: bytes, *, is_binary: bool) -> None:
        self._data = data if is_binary else data.decode("utf-8-sig").strip().encode()
        document = decode_ubjson(data) if is_binary else json.loads(self._data)
        require_format(isinstance(document, dict), "the top-level value is not an object")
        learner = document["learner"]
        parameters, booster = learner["learner_model_param"], learner["gradient_booster"]
        self.column_count = int(parameters["num_feature"])
        target_count = int(parameters.get("num_target", 1))
        self.output_count, self.has_several_targets = max(int(parameters["num_class"]), target_count), target_count > 1
        require_format(0 < self.column_count <= MAX_COLUMN_COUNT, f"num_feature is {self.column_count}")
        require_format(0 < self.output_count <= MAX_OUTPUT_COUNT, f"the model has {self.output_count} outputs")
        require_format(parameters["base_score"].count(",") in (0, self.output_count - 1), "base_score has a wrong size")

        self.column_names = [str(name) for name in learner.get("feature_names", ())] or None
        column_types = learner.get("feature_types", [])
        for field, values in (("feature_names", self.column_names), ("feature_types", column_types)):
            require_format(not values or len(values) == self.column_count, f"{field} does not match num_feature")
        self.categorical_columns = {index for index, name in enumerate(column_types) if name == "c"}
        self._objective = learner["objective"]["name"]
        self.link = next((link for link, names in _OBJECTIVES_BY_LINK.items() if self._objective in names), None)
        if self.link == "softmax":
            class_count = int(learner["objective"]["softmax_multiclass_param"]["num_class"])
            require_format(class_count == self.output_count, "the objective has another num_class than the model")

        self._linear_weights: NDArray[np.float64] | None = None
        self._trees: list[Tree] = []
        self._tree_counts = [0, 0]  # by iteration count
        model = (booster["gbtree"] if booster["name"] == "dart" else booster)["model"]
        if booster["name"] == "gblinear":
            weights = _parse_floats(model, "weights", (self.column_count + 1) * self.output_count)
            self._linear_weights = weights.reshape(-1, self.output_count)[:-1]
        else:
            self._parse_trees(model, booster.get("weight_drop", model.get("weight_drop")))
        self._categories = list(map(_parse_categories, model.get("cats", {}).get("enc", ())))
        require_format(len(self._categories) in (0, self.column_count), "cats does not match num_feature")

        # After early stopping, the scikit-learn interface predicts with the best round, and `Booster` with all rounds.
        attributes, self.iteration_count = learner.get("attributes", {}), len(self._tree_counts) - 1
        best_count = int(attributes.get("best_iteration", -1)) + 1
        self.best_iteration_count = best_count if 0 < best_count < self.iteration_count else None
        is_estimator = "scikit_learn" in attributes
        self.default_iteration_count = (self.best_iteration_count if is_estimator else None) or self.iteration_count

    def get_categories(self, declarations: Sequence[ColumnDeclaration]) -> dict[int, list[Any]]:
        for column, categories in enumerate(self._categories or [[]] * self.column_count):
            if categories or declarations[column].codes:
                continue
            if categories is None:
                raise CategoryError(column, "XGBoost truncates category names that are not ASCII when it saves them")
            if self.column_names and column in self.categorical_columns:  # in an array, the values are the codes
                raise CategoryError(
                    column, "XGBoost saves no categories before version 3.1, or after save_best=True or slicing"
                )
        return {column: categories for column, categories in enumerate(self._categories) if categories}

    def is_zero_missing(self, indicator_columns: Sequence[int]) -> bool:
        """XGBoost reads the zeros of a sparse matrix as missing, which the file does not record.

        Every split on an indicator then separates 1 from NaN, and may send 0 the same way as 1.
        """
        has_uninformative_split = False
        for tree in self._trees:
            split_mask = (tree.mode == LESS_MODE) & np.isin(tree.column, indicator_columns)
            zero_goes_left, one_goes_left = (tree.threshold[split_mask] > value for value in (0, 1))
            if (one_goes_left == tree.null_tracks_true[split_mask]).any():
                return False
            has_uninformative_split |= bool((zero_goes_left == one_goes_left).any())
        return has_uninformative_split

    def build_predict_function(self, iteration_count: int, *, is_margin: bool) -> PredictFunction:
        import xgboost

        # With one thread, OpenMP starts no thread pool, which would not survive a fork.
        booster, lock = xgboost.Booster({"nthread": 1}), threading.Lock()
        has_label_output = self._objective == "multi:softmax" and not is_margin
        is_margin = is_margin or has_label_output

        def predict_outputs(inputs: NDArray[Any]) -> NDArray[Any]:
            if self._linear_weights is None:
                outputs = booster.inplace_predict(
                    inputs, iteration_range=(0, iteration_count), predict_type="margin" if is_margin else "value"
                )
            else:
                with lock:  # gblinear has no in-place prediction, and its `predict` is not thread-safe
                    outputs = booster.predict(
                        xgboost.DMatrix(inputs, nthread=1), output_margin=is_margin, validate_features=False
                    )
            outputs = np.asarray(outputs, float).reshape(len(inputs), self.output_count)
            return np.asarray(softmax(outputs, axis=1) if has_label_output else outputs)

        try:
            # Loading ignores `nthread`, and warns about files of older versions.
            with threadpool_limits(1, user_api="openmp"), xgboost.config_context(verbosity=0):
                booster.load_model(bytearray(self._data))
                booster.set_param({"nthread": 1})
                predict_outputs(np.zeros((1, self.column_count), self.dtype))
        except ValueError as error:  # includes XGBoostError
            raise FormatError(_LOG_PREFIX_PATTERN.sub("", str(error).partition("\n")[0])) from None
        return predict_outputs

    def build_trees(self, iteration_count: int, extract_inputs: TensorExtractor) -> TreeEnsemble | None:
        categorical_columns = sorted(self.categorical_columns)

        def extract_tree_inputs(columns: dict[str, Any]) -> NDArray[Any]:
            inputs = extract_inputs(columns)
            inputs[:, categorical_columns] = np.floor(inputs[:, categorical_columns])
            return inputs

        trees = self._trees[: self._tree_counts[iteration_count]]
        return merge_trees(trees, self.output_count, extract_tree_inputs) if trees else None

    def get_linear_weights(self) -> NDArray[np.float64] | None:
        return self._linear_weights

    def _parse_trees(self, model: dict[str, Any], dart_weights: list[float] | None) -> None:
        tree_count = int(model["gbtree_model_param"]["num_trees"])
        require_format(0 < tree_count == len(model["trees"]), "num_trees does not match the trees")
        first_outputs = _parse_integers(model, "tree_info", tree_count)
        require_indices(first_outputs, self.output_count, "tree_info")
        weights = np.ones(tree_count)
        if dart_weights is not None:
            weights = _parse_floats({"weight_drop": dart_weights}, "weight_drop", tree_count)
        for index, fields in enumerate(model["trees"]):
            require_format(fields["id"] == index, f"tree {index} has another id")
            self._trees.append(self._parse_tree(fields, int(first_outputs[index]), weights[index]))
        parallel_count = int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        require_format(parallel_count > 0, f"num_parallel_tree is {parallel_count}")
        counts = model.get("iteration_indptr", list(range(0, tree_count + 1, parallel_count * self.output_count)))
        is_valid = counts == sorted(counts) and counts[0] == 0 and counts[-1] == tree_count
        require_format(is_valid, "iteration_indptr does not match the trees")
        self._tree_counts = counts

    def _parse_tree(self, fields: dict[str, Any], first_output: int, weight: float) -> Tree:
        node_count, width = int(fields["tree_param"]["num_nodes"]), int(fields["tree_param"]["size_leaf_vector"]) or 1
        left, right, parents, columns, default_left = (
            _parse_integers(fields, name, node_count)
            for name in ("left_children", "right_children", "parents", "split_indices", "default_left")
        )
        thresholds = _parse_floats(fields, "split_conditions", node_count)
        require_indices(parents[1:], node_count, "parents")
        reachable_mask = mark_reachable_nodes(left, right, left != -1)
        split_mask, leaf_mask = reachable_mask & (left != -1), reachable_mask & (left == -1)  # others were pruned
        require_format((right == left + 1)[split_mask].all(), "a right child does not follow its left child")
        require_indices(columns[split_mask], self.column_count, "split_indices")

        leaf_values = np.zeros((node_count, width if width == self.output_count else 1))
        if width == 1:
            leaf_values[leaf_mask, 0] = thresholds[leaf_mask]
        else:  # the right child of a vector leaf is its index in `leaf_weights`
            require_format(width == self.output_count and not first_output, f"size_leaf_vector is {width}")
            require_format("leaf_weights" in fields, "its vector leaves predate XGBoost 3.2, which cannot load them")
            vectors = _parse_floats(fields, "leaf_weights", int(leaf_mask.sum()) * width).reshape(-1, width)
            require_indices(right[leaf_mask], len(vectors), "right_children")
            leaf_values[leaf_mask] = vectors[right[leaf_mask]]
        require_format(np.isfinite(leaf_values).all(), "a leaf value is not finite")

        # A member of a categorical split's set goes right. A value below a numeric split's threshold goes left.
        member_values = {node: codes for node, codes in _parse_sets(fields, node_count).items() if split_mask[node]}
        set_mask = np.zeros(node_count, bool)
        set_mask[list(member_values)] = True
        self.categorical_columns.update(columns[set_mask].tolist())
        return Tree(
            mode=np.select([set_mask, split_mask], [EQUAL_MODE, LESS_MODE], LEAF_MODE),
            column=columns,
            threshold=np.where(set_mask, np.nan, thresholds),
            member_values=member_values,
            null_tracks_true=(default_left != 0) != set_mask,
            true_child=np.where(set_mask, right, left),
            false_child=np.where(set_mask, left, right),
            leaf_values=leaf_values * weight,
            first_output=first_output,
        )


def _parse_array(fields: dict[str, Any], name: str, size: int | None, dtype_kinds: str) -> NDArray[Any]:
    values = np.array(fields[name])
    is_valid = (
        values.ndim == 1 and size in (None, len(values)) and (values.dtype.kind in dtype_kinds or not values.size)
    )
    require_format(is_valid, f"{name} has a wrong type or size")
    return values


def _parse_integers(fields: dict[str, Any], name: str, size: int | None = None) -> NDArray[np.intp]:
    return _parse_array(fields, name, size, "ib").astype(np.intp)


def _parse_floats(fields: dict[str, Any], name: str, size: int) -> NDArray[np.float64]:
    """JSON has the shortest decimal that rounds to each float32, which as a float64 is another number."""
    with np.errstate(over="ignore"):
        return _parse_array(fields, name, size, "if").astype(np.float32).astype(float)


def _parse_sets(fields: dict[str, Any], node_count: int) -> dict[int, list[float]]:
    """Return the category codes of each categorical split, by node index."""
    if "split_type" not in fields:
        return {}
    split_types, codes = _parse_integers(fields, "split_type", node_count), _parse_integers(fields, "categories")
    require_indices(split_types, 2, "split_type")
    require_indices(codes, _MAX_CATEGORY_CODE, "categories")
    nodes = _parse_integers(fields, "categories_nodes")
    require_format(np.array_equal(nodes, np.flatnonzero(split_types)), "categories_nodes does not match split_type")
    starts, sizes = (_parse_integers(fields, name, len(nodes)) for name in ("categories_segments", "categories_sizes"))
    require_indices(starts, len(codes), "categories_segments")
    require_format(((sizes > 0) & (sizes <= len(codes) - starts)).all(), "categories_sizes does not match categories")
    return {
        node: codes[start : start + size].tolist()
        for node, start, size in zip(nodes.tolist(), starts, sizes, strict=True)
    }


def _parse_categories(fields: dict[str, Any]) -> list[Any] | None:
    """Return the categories of one column, or None if they are text that is not ASCII.

    For a pandas column, XGBoost counts the offsets in characters, and keeps that many bytes.
    """
    values = _parse_integers(fields, "values")
    if "offsets" not in fields:
        return list(values.tolist())
    text, offsets = values.astype(np.uint8).tobytes(), _parse_integers(fields, "offsets").tolist()
    is_valid = offsets == sorted(offsets) and offsets[:1] + offsets[-1:] in ([], [0, len(text)])
    require_format(is_valid, "the offsets of cats do not match its values")
    return [text[start:end].decode() for start, end in pairwise(offsets)] if text.isascii() else None
