"""The interface of a parsed XGBoost or LightGBM file, and the validation that both formats share.

Both libraries use a file's indices without bounds checks, so a corrupt file can crash or hang the process, possibly
only for a rare row. Each parser therefore validates every index before its library reads the model.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lookback.models.base import TensorExtractor
from lookback.models.predictors import Link
from lookback.models.trees import LEAF_MODE, NodeArray, TreeEnsemble

# Maps an input matrix to an array of shape (row count, output count). It is thread-safe, and runs on one thread.
PredictFunction = Callable[[NDArray[Any]], NDArray[Any]]

MAX_COLUMN_COUNT, MAX_OUTPUT_COUNT = 1_000_000, 10_000


class FormatError(ValueError):
    """A model file violates its format. The message is a clause that names the field."""


class CategoryError(Exception):
    """A file does not determine the category codes of a column. The message is a clause that gives the reason."""

    def __init__(self, column: int, reason: str) -> None:
        super().__init__(reason)
        self.column = column


class ColumnDeclaration(NamedTuple):
    """What the system file declares for one column of the model."""

    is_category: bool
    codes: list[str] | None


class Booster(Protocol):
    library: str
    column_count: int
    column_names: list[str] | None  # None if the model was trained on an array
    categorical_columns: set[int]  # those that the trees split by set membership
    output_count: int
    has_several_targets: bool  # the outputs are separate targets or quantiles, and not the classes of one target
    iteration_count: int  # the boosting rounds in the file
    default_iteration_count: int  # the rounds that the interface which saved the file predicts with
    best_iteration_count: int | None  # the rounds up to the best one of early stopping, if the file has later ones
    link: Link | None  # maps margins to outputs; None for a function that has no SHAP scale
    dtype: np.dtype[Any]  # in which the library compares inputs with thresholds
    is_unseen_category_null: bool  # otherwise the library rejects the row

    def get_categories(self, declarations: Sequence[ColumnDeclaration]) -> dict[int, list[Any]]:
        """Return the training categories in code order, by column index. Raise `CategoryError` if they are unknown."""
        ...

    def is_zero_missing(self, indicator_columns: Sequence[int]) -> bool:
        """Return whether the splits on the 0/1 `indicator_columns` prove that zeros must be passed as NaN."""
        ...

    def build_predict_function(self, iteration_count: int, *, is_margin: bool) -> PredictFunction:
        """Load the model into its library. Raise `FormatError` if the library rejects it."""
        ...

    def build_trees(self, iteration_count: int, extract_inputs: TensorExtractor) -> TreeEnsemble | None:
        """Return trees whose weights sum to the margins, up to an affine map, or None if the model is not such a sum.

        Column `column_count + i` of the trees' input is column i, with zeros replaced by NaN.
        """
        ...

    def get_linear_weights(self) -> NDArray[np.float64] | None:
        """Return the weights of a linear model, with shape (column count, output count), or None for trees."""
        ...


class Tree(NamedTuple):
    """One tree whose root is node 0, with the fields of `TreeEnsemble`."""

    mode: NodeArray
    column: NodeArray
    threshold: NDArray[np.float64]
    member_values: dict[int, list[float]]
    null_tracks_true: NDArray[np.bool_]
    true_child: NodeArray
    false_child: NodeArray
    leaf_values: NDArray[np.float64]  # shape (node count, width)
    first_output: int  # the output that the first column of `leaf_values` is added to


def require_format(condition: Any, message: str) -> None:
    if not condition:
        raise FormatError(message)


def require_indices(values: NDArray[Any], size: int, field: str) -> None:
    require_format(((values >= 0) & (values < size)).all(), f"{field} has a value outside the range [0, {size})")


def mark_reachable_nodes(left: NodeArray, right: NodeArray, split_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the mask of the descendants of node 0. Raise `FormatError` unless they form a tree."""
    reachable_mask, nodes = np.zeros(len(left), bool), np.zeros(1, np.intp)
    while len(nodes):
        require_indices(nodes, len(left), "a list of child nodes")
        is_tree = not reachable_mask[nodes].any() and len(set(nodes.tolist())) == len(nodes)
        require_format(is_tree, "a node has several parents")
        reachable_mask[nodes] = True
        nodes = nodes[split_mask[nodes]]
        nodes = np.concatenate([left[nodes], right[nodes]])
    return reachable_mask


def merge_trees(trees: Sequence[Tree], output_count: int, extract_inputs: TensorExtractor) -> TreeEnsemble:
    sizes = np.array([len(tree.mode) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    weights, member_values = np.zeros((sizes.sum(), output_count)), dict[int, list[float]]()
    for root, tree in zip(roots.tolist(), trees, strict=True):
        node_count, width = tree.leaf_values.shape
        weights[root : root + node_count, tree.first_output : tree.first_output + width] = tree.leaf_values
        member_values |= {root + node: values for node, values in tree.member_values.items()}

    def join_field(name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees])

    mode = join_field("mode")
    leaf_mask, offsets = mode == LEAF_MODE, np.repeat(roots, sizes)
    return TreeEnsemble(
        extract_inputs,
        roots=roots,
        mode=mode,
        column=np.where(leaf_mask, 0, join_field("column")),
        threshold=join_field("threshold"),
        member_values=member_values,
        null_tracks_true=join_field("null_tracks_true"),
        true_child=np.where(leaf_mask, 0, join_field("true_child") + offsets),
        false_child=np.where(leaf_mask, 0, join_field("false_child") + offsets),
        weights=np.where(leaf_mask[:, None], weights, 0),
    )
