"""The `Model` implementation that scores a `Booster`."""

import copy
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from lookback.config import System
from lookback.errors import InputError
from lookback.models.base import (
    Columns,
    ModelInputs,
    OutputReducer,
    Scores,
    extract_columns,
    get_row_count,
    get_score_index,
    process_chunks,
)
from lookback.models.native.booster import Booster, FormatError, PredictFunction
from lookback.models.native.inputs import MatrixBuilder
from lookback.models.predictors import LinearPredictor, Link, TreePredictor

_MARGIN_OUTPUT = "margin"
_CONTRAST_LINKS: dict[Link | None, Link] = {"softmax": "softmax", "identity": "logit"}  # by the link of the outputs
_LINK_BY_ACTIVATION: dict[str | None, Link] = {"sigmoid": "logit", "softmax": "softmax"}


class NativeModel:
    is_remote = False

    def __init__(self, name: str, booster: Booster, system: System) -> None:
        self.name, self.spec, self.booster = name, system.models[name], booster
        if self.spec.output not in (None, _MARGIN_OUTPUT):
            raise InputError(f'models.{name}.output must be "{_MARGIN_OUTPUT}" or unset, got {self.spec.output!r}.')
        self._matrix_builder = MatrixBuilder(name, booster, system)
        self.features = self._matrix_builder.features
        self.output_count = booster.output_count
        self.class_labels = list(self.spec.classes or [])  # neither library saves them
        if booster.has_several_targets and self.spec.score_class is None and not self.spec.classes:
            raise InputError(
                f"models.{name}: the model has {self.output_count} targets or quantiles. "
                f"Set score_class to the index of the one that is the score, from 0 to {self.output_count - 1}."
            )
        score_index = get_score_index(name, self.spec.score_class, self.class_labels, self.output_count)
        self._reduce_outputs: OutputReducer = itemgetter((slice(None), score_index))

        self._link = "identity" if self.spec.output else booster.link
        if self.spec.activation:
            if self._link != "identity":
                raise InputError(f"models.{name}: the model does not output logits. Remove activation.")
            self._link = _LINK_BY_ACTIVATION[self.spec.activation]
        self.has_probabilities = self._link != "identity"
        # One of three or more softmax outputs is not a function of a sum of margins, on any scale.
        self._score_link = None if self._link == "softmax" and self.output_count > 2 else self._link
        self.iteration_count = self.spec.iterations or booster.default_iteration_count
        self._predict_outputs = self._build_predict_function()

    @property
    def rejected_features(self) -> list[str]:
        return [name for name in self.features if name in self._matrix_builder.unencodable_features]

    def score(self, features: ModelInputs) -> Scores:
        columns = extract_columns(features, self.features)
        scores = np.empty(get_row_count(columns))

        def score_chunk(chunk: slice, chunk_columns: Columns) -> None:
            inputs, unencodable_mask = self._matrix_builder.build_matrix(chunk_columns)
            chunk_scores = self._reduce_outputs(self._apply_activation(self._predict_outputs(inputs)))
            scores[chunk] = np.where(np.isfinite(chunk_scores) & ~unencodable_mask, chunk_scores, np.nan)

        process_chunks(score_chunk, columns)
        return scores

    def with_reducer(self, reduce_outputs: OutputReducer) -> Self:
        model = copy.copy(self)
        model._reduce_outputs, model._score_link = reduce_outputs, _CONTRAST_LINKS.get(self._link)
        return model

    def get_categories(self, feature: str) -> set[str]:
        return self._matrix_builder.get_categories(feature)

    def find_tree_predictor(self) -> TreePredictor | None:
        trees = self.booster.build_trees(self.iteration_count, self._extract_inputs) if self._score_link else None
        if trees is None:
            return None
        if self._link == "softmax" and self.output_count == 2:  # the margins are collinear, so no fit determines both
            trees = replace(trees, weights=np.diff(trees.weights, axis=1))
        return TreePredictor(trees, self._list_column_features() * 2, self._score_link != "identity", self._score_link)

    def find_linear_predictor(self) -> LinearPredictor | None:
        weights = self.booster.get_linear_weights()
        if weights is None or self._score_link is None:
            return None
        return LinearPredictor(
            lambda columns: np.nan_to_num(self._extract_inputs(columns)),  # a missing value has no term
            weights,
            self._list_column_features(),
            self._score_link != "identity",
            self._score_link,
        )

    def reset_call_budget(self) -> None:
        """Do nothing: a local model has no call budget."""

    def _build_predict_function(self) -> PredictFunction:
        iteration_count = self.iteration_count
        if iteration_count > self.booster.iteration_count:
            raise InputError(
                f"models.{self.name}.iterations must be at most the {self.booster.iteration_count} boosting rounds "
                f"in {self.spec.file}, got {iteration_count}."
            )
        try:
            return self.booster.build_predict_function(iteration_count, is_margin=bool(self.spec.output))
        except FormatError as error:
            raise InputError(
                f"models.{self.name}: {self.booster.library} cannot load {self.spec.file}: {error}"
            ) from None

    def _apply_activation(self, outputs: NDArray[Any]) -> NDArray[Any]:
        if self.spec.activation is None:
            return outputs
        return np.asarray(expit(outputs) if self.spec.activation == "sigmoid" else softmax(outputs, axis=1))

    def _extract_inputs(self, columns: Columns) -> NDArray[Any]:
        return self._matrix_builder.build_matrix(columns)[0]

    def _list_column_features(self) -> list[frozenset[str]]:
        return [frozenset([feature]) for feature in self._matrix_builder.column_features]
