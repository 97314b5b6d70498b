"""The `Model` implementation that calls an endpoint with the REST form of the Open Inference Protocol."""

import json
from typing import Any

import httpx
import msgspec
import numpy as np

from lookback.config import System
from lookback.errors import InputError, ServiceError
from lookback.models.base import Columns, ModelInputs, Scores, get_row_count, get_score_index
from lookback.models.remote.endpoint import ROW_REJECTION_STATUS_CODES, Request, Response
from lookback.models.remote.input_tensors import ModelMetadata, build_input_tensors
from lookback.models.remote.model import RemoteModel

_SERVER_ERROR = httpx.codes.INTERNAL_SERVER_ERROR
_MAX_UNVERIFIED_ERRORS = 200  # responses with that status, from a server that has scored no row
_INPUT_HINT = "Check that the model's metadata lists its inputs, or set inputs and encode."


class OpenInferenceModel(RemoteModel):
    def __init__(self, name: str, system: System) -> None:
        super().__init__(name, system)
        metadata = self._fetch_metadata()
        self._tensors = build_input_tensors(metadata.inputs or [], self.features, name, system)
        self.features = list(dict.fromkeys(feature for tensor in self._tensors for feature in tensor.features))
        if unread_features := sorted(self.spec.encode.keys() - self.features):
            raise InputError(f"models.{name}: no input takes {unread_features[0]}. Remove encode.{unread_features[0]}.")
        if any(tensor.metadata.shape[0] == 1 for tensor in self._tensors):
            self._batch_size = 1
        self._output_name = self.spec.output or _find_probability_output([item.name for item in metadata.outputs or ()])
        self._request_fields: dict[str, Any] = {"outputs": [{"name": self._output_name}]} if self._output_name else {}
        has_columns = len(self._tensors) > 1 and all(tensor.width == 1 for tensor in self._tensors)
        if has_columns and not (metadata.parameters or {}).get("content_type"):
            self._request_fields["parameters"] = {"content_type": "pd"}  # MLServer and KServe then build a DataFrame
        self._accepted_request: Request | None = None  # the smallest one so far
        self._unverified_error_count = 0
        self._probe_endpoint()

    def score(self, features: ModelInputs) -> Scores:
        try:
            return super().score(features)
        finally:  # also if the search for a valid row exhausted the call budget, which an audit would survive
            self._check_server_errors(max_count=0)

    def get_categories(self, feature: str) -> set[str]:
        encoders = (encoder for tensor in self._tensors for encoder in tensor.encoders if encoder.feature == feature)
        return {category for encoder in encoders for category in encoder.categories}

    def _fetch_metadata(self) -> ModelMetadata:
        url = httpx.URL(str(self._client.url).removesuffix("/infer"))
        (response,) = self._client.send_requests([Request(url, None, 0, rejection_statuses=())])
        try:
            return msgspec.json.decode(response.body, type=ModelMetadata)
        except msgspec.DecodeError as error:
            raise InputError(f"models.{self.name}: {url} did not return a model's metadata: {error}.") from None

    def _probe_endpoint(self) -> None:
        """Send one synthetic row, and raise `InputError` if the inputs or the output are wrong."""
        if (request := self._build_request(self._synthetic_row)) is None:
            return
        (response,) = self._send_requests([request])
        self._unverified_error_count = 0
        if response.status == httpx.codes.OK:
            self._parse_scores(response.body, 1)
        elif self._has_only_numeric_features or b"output" in response.body:  # such as an unknown output name
            message = response.parse_error_message("error").rstrip(".")
            raise InputError(f"models.{self.name}: the endpoint rejected a synthetic row: {message}. {_INPUT_HINT}")

    def _build_request(self, columns: Columns) -> Request | None:
        if None in (inputs := [tensor.serialize_rows(columns) for tensor in self._tensors]):
            return None
        content = msgspec.json.encode({"inputs": inputs, **self._request_fields})
        return Request(self._client.url, content, get_row_count(columns))

    def _send_requests(self, requests: list[Request]) -> list[Response]:
        responses = self._send_without_retrying_server_errors(requests)
        for request, response in zip(requests, responses, strict=True):
            smallest = self._accepted_request
            if response.status == httpx.codes.OK and (smallest is None or request.row_count < smallest.row_count):
                self._accepted_request = request
        return [
            self._verify_server_error(request, response) if response.status == _SERVER_ERROR else response
            for request, response in zip(requests, responses, strict=True)
        ]

    def _send_without_retrying_server_errors(self, requests: list[Request]) -> list[Response]:
        statuses = (*ROW_REJECTION_STATUS_CODES, _SERVER_ERROR)
        return self._client.send_requests([request._replace(rejection_statuses=statuses) for request in requests])

    def _verify_server_error(self, request: Request, response: Response) -> Response:
        """MLServer and KServe return HTTP 500 both in an outage and when the model raises an exception for a row.

        It is a rejection if it recurs just after the server has scored a request that it accepted before.
        """
        if self._accepted_request:
            self._client.send_requests([self._accepted_request])  # raises `ServiceError` in an outage
            return self._send_without_retrying_server_errors([request])[0]
        if self._has_only_numeric_features:
            (response,) = self._client.send_requests([request])
            self._accepted_request = request if response.status == httpx.codes.OK else None
            return response
        self._unverified_error_count += 1  # `score` raises unless the search for a valid row succeeds
        self._check_server_errors(_MAX_UNVERIFIED_ERRORS)
        return response

    def _check_server_errors(self, max_count: int) -> None:
        if self._accepted_request is None and self._unverified_error_count > max_count:
            self._unverified_error_count = 0
            raise ServiceError(
                f"models.{self.name}: {self._client.url} has scored no row, and returned HTTP 500. "
                f"See the server's log. {_INPUT_HINT}"
            )

    def _parse_scores(self, body: bytes, row_count: int) -> Scores:
        try:
            outputs = {output["name"]: output for output in json.loads(body)["outputs"]}  # which may have NaN literals
            output = outputs[self._select_output(outputs)]
            values = np.array(output["data"], float).reshape(row_count, -1)
            if output["shape"][0] != row_count or not values.size:
                raise ValueError
        except (LookupError, RecursionError, TypeError, ValueError, OverflowError):
            raise InputError(
                f'models.{self.name}: the response must be {{"outputs": [...]}}, with numbers for each row in the '
                "output that holds the score. Set `output` to its name."
            ) from None
        return values[:, get_score_index(self.name, self.spec.score_class, [], values.shape[1])]

    def _select_output(self, outputs: dict[str, Any]) -> str:
        if name := self._output_name or _find_probability_output(list(outputs)):
            return name
        float_names = [name for name, output in outputs.items() if str(output["datatype"]).startswith("FP")]
        if len(float_names) != 1:  # integers are usually class labels
            raise InputError(
                f"models.{self.name}: the outputs {list(outputs)[:10]} must include exactly one of floats, or else set "
                'output to the one that holds the score. For scikit-learn on MLServer, set output = "predict_proba".'
            )
        return float_names[0]


def _find_probability_output(names: list[str]) -> str | None:
    matches = [name for name in names if "probabilit" in name.lower() or "proba" in name.lower().split("_")]
    return matches[0] if len(matches) == 1 else None
