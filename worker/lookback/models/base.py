"""The `Model` protocol, and helpers for the column dictionaries that models take as input."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_category
from lookback.errors import InputError
from lookback.models.predictors import LinearPredictor, TreePredictor
from lookback.parallel import map_on_threads

Scores = NDArray[np.float64]
Column: TypeAlias = NDArray[np.float64] | pd.Categorical
Columns = dict[str, Column]
ModelInputs: TypeAlias = pd.DataFrame | Mapping[str, Any]
# Maps rows that a model can score to one of its intermediate tensors, of shape (row count, width).
TensorExtractor = Callable[[Columns], NDArray[Any]]
# Maps the outputs of a model, of shape (row count, output count), to one score per row.
OutputReducer = Callable[[NDArray[Any]], NDArray[Any]]

_MAX_CELLS_PER_CALL = 2_000_000  # rows times features in one model call; bounds memory use
_MIN_ROWS_PER_CALL = 4_000  # with fewer, a wide model's cost for each column outweighs that for each cell
_CHUNK_ROW_COUNT = 8192


class CallBudgetError(Exception):
    """A call would exceed the model's `max_calls`.

    The message is a noun phrase that names what to supply. The audit continues without the measures that need the call.
    """


class Model(Protocol):
    name: str
    features: list[str]  # the declared features that the model reads
    is_remote: bool  # true for an endpoint: calls are slow and limited, and its scores cannot be recomputed later

    def score(self, features: ModelInputs) -> Scores:
        """Return one score per row, or NaN for an unscorable row. Columns must be float64 or categorical."""
        ...

    @property
    def rejected_features(self) -> list[str]:
        """The features of which the model has rejected at least one value so far."""
        ...

    def get_categories(self, feature: str) -> set[str]:
        """Return the normalized categories of `feature` that the model's preprocessing is known to accept."""
        ...

    def find_tree_predictor(self) -> TreePredictor | None:
        """Return the tree ensemble of which the score is a smooth function, or None if none is known."""
        ...

    def find_linear_predictor(self) -> LinearPredictor | None:
        """Return the weighted sum of which the score is a smooth function, or None if none is known."""
        ...

    def reset_call_budget(self) -> None:
        """Reset the number of calls that the current thread has made against `max_calls`."""
        ...


def get_batch_size(feature_count: int, rows_per_item: int = 1) -> int:
    """Return the number of items to score in one call, where each item is `rows_per_item` rows."""
    return max(max(_MAX_CELLS_PER_CALL // feature_count, _MIN_ROWS_PER_CALL) // rows_per_item, 1)


def score_with_overrides(
    model: Model, columns: Columns, row_indices: NDArray[np.intp], overrides: Mapping[str, Column]
) -> Scores:
    """Score the rows at `row_indices`, which may repeat. Each column of `overrides` has one value per index."""
    unchanged_columns = {name: columns[name][row_indices] for name in model.features if name not in overrides}
    return model.score({**unchanged_columns, **overrides})


def extract_columns(features: ModelInputs, names: Sequence[str]) -> Columns:
    """Return the columns in `names` as arrays, which are much faster to slice than a DataFrame."""
    columns = {}
    for name in names:
        values = features[name]
        values = values.array if isinstance(values, pd.Series) else values
        columns[name] = values if isinstance(values, pd.Categorical) else np.asarray(values, float)
    return columns


def get_row_count(columns: Mapping[str, Any]) -> int:
    return len(next(iter(columns.values())))


def take_rows(columns: Mapping[str, Any], rows: slice | NDArray[Any]) -> dict[str, Any]:
    return {name: values[rows] for name, values in columns.items()}


def process_chunks(process_chunk: Callable[[slice, Columns], None], columns: Columns) -> None:
    """Call `process_chunk` with the rows and columns of each chunk, in parallel. Chunks do not depend on the cores."""
    row_count = get_row_count(columns)
    if row_count > _CHUNK_ROW_COUNT:
        chunks = [slice(start, start + _CHUNK_ROW_COUNT) for start in range(0, row_count, _CHUNK_ROW_COUNT)]
        list(map_on_threads(lambda chunk: process_chunk(chunk, take_rows(columns, chunk)), chunks))
    elif row_count:
        process_chunk(slice(None), columns)


def build_synthetic_rows(system: System, model_name: str, feature_names: Sequence[str], row_count: int) -> Columns:
    """Return rows to probe a model with. They contain no personal data, so errors that quote them can be shown."""
    columns: Columns = {}
    for name in feature_names:
        feature, encoding = system.features[name], system.models[model_name].encode.get(name)
        encoded_categories = encoding and (encoding.one_hot or encoding.codes)
        if encoded_categories or not feature.is_numeric:
            recourse_categories = feature.recourse if isinstance(feature.recourse, list) else None
            category = (encoded_categories or recourse_categories or ["0"])[0]
            columns[name] = (
                np.full(row_count, float(category)) if feature.is_numeric else pd.Categorical([category] * row_count)
            )
        else:
            center, scale = (encoding.center, encoding.scale) if encoding else (2, 1)
            values = np.linspace(*(feature.range or (center - scale, center + scale)), row_count)
            columns[name] = values.round() if feature.type == "integer" else values
    return columns


def get_score_index(model_name: str, score_class: str | None, classes: Sequence[Any], output_width: int) -> int:
    """Return the index of the output column for `score_class`. A single column belongs to the last class."""
    if score_class is None:
        return -1
    labels = [normalize_category(label) for label in classes or range(max(output_width, 2))]
    score_label = normalize_category(score_class)
    if score_label not in labels:
        raise InputError(
            f"models.{model_name}.score_class must be one of the model's classes ({', '.join(labels)}), "
            f"got {score_class!r}."
        )
    if output_width == 1 and score_label != labels[-1]:
        raise InputError(
            f"models.{model_name}.score_class is {score_class!r}, but the model outputs only the score of "
            f"class {labels[-1]}. Remove score_class."
        )
    return labels.index(score_label) if output_width > 1 else -1
