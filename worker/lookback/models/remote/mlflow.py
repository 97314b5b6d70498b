"""The `Model` implementation that calls an endpoint with MLflow's /invocations protocol."""

import json
import re
from collections.abc import Collection
from typing import Any

import httpx
import msgspec
import numpy as np
import pandas as pd

from lookback.config import System
from lookback.errors import InputError
from lookback.models.base import (
    Column,
    Columns,
    ModelInputs,
    Scores,
    extract_columns,
    get_row_count,
    get_score_index,
)
from lookback.models.remote.category_codes import find_number_features, has_numeric_codes, parse_code
from lookback.models.remote.endpoint import Request
from lookback.models.remote.model import RemoteModel

# MLflow's default wording, and its wording under MLFLOW_DISABLE_SCHEMA_DETAILS.
_SCHEMA_ERROR_PATTERN = re.compile(rb"Failed to enforce (model input )?schema")


class MlflowModel(RemoteModel):
    def __init__(self, name: str, system: System) -> None:
        super().__init__(name, system)
        for feature in self.spec.encode:
            if feature not in self.features or not system.features[feature].is_numeric:
                raise InputError(f"models.{name}: the model has no numeric feature {feature}. Remove encode.{feature}.")
        self._is_number_by_feature: dict[str, bool] = {}  # for categorical features with numeric codes
        self._probe_endpoint()

    def score(self, features: ModelInputs) -> Scores:
        self._resolve_code_types(extract_columns(features, self.features))
        return super().score(features)

    def _probe_endpoint(self) -> None:
        """Send one synthetic row, and raise `InputError` if the URL, token or schema is wrong."""
        request = self._build_request(self._synthetic_row)
        (response,) = self._send_requests([request])
        if response.status == httpx.codes.OK:
            self._parse_scores(response.body, 1)
        elif _SCHEMA_ERROR_PATTERN.search(response.body) or self._has_only_numeric_features:
            message = response.parse_error_message("message")
            raise InputError(f"models.{self.name}: the endpoint rejected a synthetic row: {message}")

    def _resolve_code_types(self, columns: Columns) -> None:
        """Probe the JSON type of each feature that has numeric codes, the first time that it has any."""
        known_types = self._is_number_by_feature
        if names := [name for name, values in columns.items() if name not in known_types and has_numeric_codes(values)]:
            number_features = find_number_features(columns, names, self._score_probes)
            self._is_number_by_feature = known_types | {name: name in number_features for name in names}

    def _score_probes(self, columns: Columns, number_features: Collection[str]) -> Scores:
        return self._score_batches(columns, lambda batch: self._build_request(batch, number_features))[0]

    def _build_request(self, columns: Columns, probed_number_features: Collection[str] = ()) -> Request:
        """The codes of `probed_number_features` are sent as numbers, as are those that are known to be numbers."""
        number_features = {name for name, is_number in self._is_number_by_feature.items() if is_number}
        number_features.update(probed_number_features)
        column_values = [
            self._serialize_column(name, values, has_number_codes=name in number_features)
            for name, values in columns.items()
        ]
        payload = {"columns": list(columns), "data": list(zip(*column_values, strict=True))}
        return Request(self._client.url, msgspec.json.encode({"dataframe_split": payload}), get_row_count(columns))

    def _serialize_column(self, name: str, values: Column, *, has_number_codes: bool) -> list[Any]:
        if isinstance(values, pd.Categorical):
            categories = values.categories.tolist()
            if set(categories) <= {"true", "false"}:  # MLflow casts the string "false" to the boolean True
                categories = [category == "true" for category in categories]
            elif has_number_codes:
                categories = list(map(parse_code, categories))
            return list(np.array([*categories, None], object)[values.codes])
        if encoding := self.spec.encode.get(name):
            values = encoding.apply_scaling(values)
        elif self.system.features[name].type == "integer":  # MLflow rejects a float in an integer column
            return [None if value != value else round(value) for value in values.tolist()]
        return list(values.tolist())  # msgspec encodes NaN as null

    def _parse_scores(self, body: bytes, row_count: int) -> Scores:
        try:
            rows, keys = json.loads(body)["predictions"], []  # MLflow emits NaN literals, which msgspec rejects
            if rows and isinstance(rows[0], dict):
                keys = [self.spec.output] if self.spec.output else list(rows[0])
                rows = [[row[key] for key in keys] for row in rows]
            values = np.array(rows, float).reshape(row_count, -1)
            if len(rows) != row_count or not values.size:
                raise ValueError
        except (LookupError, RecursionError, TypeError, ValueError, OverflowError):
            raise InputError(
                f'models.{self.name}: the response must be {{"predictions": [...]}} with one numeric prediction per '
                "row. Serve probabilities, not labels. If a prediction has several fields, set `output` to the score."
            ) from None
        return values[:, get_score_index(self.name, self.spec.score_class, keys, values.shape[1])]
