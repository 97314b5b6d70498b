"""The input columns of a predictor, in terms of a scorer's matrix."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.models.base import TensorExtractor


def map_columns_to_features(scorer: MatrixScorer, column_features: Iterable[frozenset[str]]) -> list[frozenset[int]]:
    """Return, for each set of the model's features, the indices of the scorer's features that determine them."""
    return [frozenset(index for name in names for index in scorer.source_columns[name]) for names in column_features]


def extract_inputs(scorer: MatrixScorer, extractor: TensorExtractor, rows: Matrix) -> NDArray[Any]:
    inputs = np.concatenate([extractor(scorer.to_columns(chunk)) for chunk in scorer.split_rows(rows)])
    return inputs if inputs.dtype.kind == "f" else inputs.astype(np.float32)
