"""The part of the `Model` protocol that all endpoints share: batches, and isolation of rejected rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import httpx
import numpy as np
from numpy.typing import NDArray

from lookback.config import System
from lookback.errors import InputError
from lookback.models.base import (
    Columns,
    ModelInputs,
    Scores,
    build_synthetic_rows,
    extract_columns,
    get_row_count,
    take_rows,
)
from lookback.models.predictors import LinearPredictor, TreePredictor
from lookback.models.rejection_handling import RejectionHandler
from lookback.models.remote.endpoint import EndpointClient, Request, Response

# Returns the request for one batch, or None if a value in it cannot be sent.
RequestBuilder = Callable[[Columns], Request | None]


class RemoteModel(ABC):
    is_remote = True

    def __init__(self, name: str, system: System) -> None:
        self.name, self.system, self.spec = name, system, system.models[name]
        self.features = self.spec.features or list(system.features)
        if not self.features:
            raise InputError(f"models.{name}: [features] is empty. Declare the features that the model reads.")
        self._client, self._batch_size = EndpointClient(name, self.spec), self.spec.batch

    @cached_property
    def _rejection_handler(self) -> RejectionHandler:
        """Created on first use, because a subclass may replace `features` with those of the model's metadata."""
        return RejectionHandler(lambda columns: self._score_batches(columns, self._build_request), self._synthetic_row)

    @property
    def _synthetic_row(self) -> Columns:
        return build_synthetic_rows(self.system, self.name, self.features, 1)

    @property
    def rejected_features(self) -> list[str]:
        return self._rejection_handler.rejected_features

    def score(self, features: ModelInputs) -> Scores:
        return self._rejection_handler.score(extract_columns(features, self.features))

    def get_categories(self, feature: str) -> set[str]:
        return set()

    def find_tree_predictor(self) -> TreePredictor | None:
        return None

    def find_linear_predictor(self) -> LinearPredictor | None:
        return None

    def reset_call_budget(self) -> None:
        self._client.reset_call_budget()

    @abstractmethod
    def _build_request(self, columns: Columns) -> Request | None: ...

    @abstractmethod
    def _parse_scores(self, body: bytes, row_count: int) -> Scores: ...

    @property
    def _has_only_numeric_features(self) -> bool:
        """If so, a synthetic row is valid. A synthetic category may be one that the model rejects."""
        return all(self.system.features[name].is_numeric for name in self.features)

    def _send_requests(self, requests: list[Request]) -> list[Response]:
        return self._client.send_requests(requests)

    def _score_batches(self, columns: Columns, build_request: RequestBuilder) -> tuple[Scores, NDArray[np.bool_]]:
        """Return the scores, and the mask of the rows in rejected batches."""
        row_count = get_row_count(columns)
        scores, failed_mask = np.full(row_count, np.nan), np.ones(row_count, bool)
        pending_batches = [slice(start, start + self._batch_size) for start in range(0, row_count, self._batch_size)]
        # Fail before the first request, so that the remaining budget is available to smaller workloads.
        self._client.check_call_budget(len(pending_batches))
        while pending_batches:
            batches = pending_batches[: self._client.concurrency]
            del pending_batches[: len(batches)]
            calls = [(batch, request) for batch in batches if (request := build_request(take_rows(columns, batch)))]
            responses = self._send_requests([request for _, request in calls])
            for (batch, request), response in zip(calls, responses, strict=True):
                if response.status == httpx.codes.OK:
                    scores[batch], failed_mask[batch] = self._parse_scores(response.body, request.row_count), False
        return np.where(np.isfinite(scores), scores, np.nan), failed_mask
