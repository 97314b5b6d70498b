"""The `Model` implementation that runs an ONNX file with onnxruntime."""

import copy
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state

from lookback.config import System
from lookback.config.values import SCORE_TOLERANCE
from lookback.errors import InputError
from lookback.models.base import (
    Columns,
    ModelInputs,
    OutputReducer,
    Scores,
    TensorExtractor,
    build_synthetic_rows,
    extract_columns,
    get_row_count,
    get_score_index,
    process_chunks,
    take_rows,
)
from lookback.models.content_cache import build_once
from lookback.models.onnx import graph
from lookback.models.onnx.inputs import FeedBuilder, Feeds
from lookback.models.onnx.predictors import GraphRunner, PredictorFinder
from lookback.models.predictors import LinearPredictor, TreePredictor
from lookback.models.rejection_handling import RejectionHandler

_PROBE_ROW_COUNT = 5

# The package sets ORT_DISABLE_TELEMETRY, which has no effect if the caller imported onnxruntime first.
onnxruntime.disable_telemetry_events()


class _ShapeError(Exception):
    """The output tensor is not numeric, or does not have one row per input row."""


_INFERENCE_ERRORS = (
    onnxruntime_pybind11_state.Fail,
    onnxruntime_pybind11_state.InvalidArgument,
    onnxruntime_pybind11_state.InvalidGraph,
    onnxruntime_pybind11_state.InvalidProtobuf,
    onnxruntime_pybind11_state.RuntimeException,
    onnxruntime_pybind11_state.NotImplemented,
    _ShapeError,
)


class OnnxModel:
    is_remote = False

    def __init__(self, name: str, data: bytes, system: System) -> None:
        self.name, self.system, self.spec = name, system, system.models[name]
        if self.spec.iterations:
            raise InputError(f"models.{name}.iterations only goes with an XGBoost or LightGBM file. Remove the key.")
        self.proto = graph.parse_model(data, f"models.{name}: {self.spec.file}")
        # `_select_output` removes the ZipMap node, which may be the only one that has the class labels.
        self.class_labels = self.spec.classes or graph.get_class_labels(self.proto.graph)
        self.output_name = self._select_output()
        try:
            self._session = _create_session(self.proto)
        except _INFERENCE_ERRORS as error:
            has_mixed_types = "bound to different types" in str(error)
            hint = " Export it again with every numeric input as float32." if has_mixed_types else ""
            raise InputError(f"models.{name}: onnxruntime cannot load {self.spec.file}: {error}{hint}") from None
        self._feed_builder = FeedBuilder(name, self.proto.graph, system)
        self.features = list(self._feed_builder.encoder_by_feature)
        self.batch_size = graph.get_fixed_batch_size(self.proto.graph)  # None if any batch size works
        outputs = self._probe_model()
        self.output_count = int(outputs.shape[1])
        self.has_probabilities = not ((outputs < -SCORE_TOLERANCE) | (outputs > 1 + SCORE_TOLERANCE)).any()
        score_index = get_score_index(name, self.spec.score_class, self.class_labels, self.output_count)
        self._reduce_outputs: OutputReducer = itemgetter((slice(None), score_index))
        self._max_margin_count = 2  # a binary classifier may have one margin for each class
        self._synthetic_row = build_synthetic_rows(system, name, self.features, 1) | {
            feature: pd.Categorical([min(categories)])  # its encoder nodes may reject any other category
            for feature in self.features
            if not system.features[feature].is_numeric and (categories := self.get_categories(feature))
        }
        self._rejection_handler = RejectionHandler(self._score_chunks, self._synthetic_row)

    @property
    def rejected_features(self) -> list[str]:
        rejected_names = self._feed_builder.unencodable_features.union(self._rejection_handler.rejected_features)
        return [name for name in self.features if name in rejected_names]

    def score(self, features: ModelInputs) -> Scores:
        return self._rejection_handler.score(extract_columns(features, self.features))

    def with_reducer(self, reduce_outputs: OutputReducer) -> Self:
        model = copy.copy(self)
        model._reduce_outputs, model._max_margin_count = reduce_outputs, self.output_count
        model._rejection_handler = RejectionHandler(model._score_chunks, self._synthetic_row)
        return model

    def get_categories(self, feature: str) -> set[str]:
        return self._feed_builder.encoder_by_feature[feature].categories

    def find_tree_predictor(self) -> TreePredictor | None:
        return self._create_predictor_finder().find_tree_predictor()

    def find_linear_predictor(self) -> LinearPredictor | None:
        return self._create_predictor_finder().find_linear_predictor(self._max_margin_count)

    def reset_call_budget(self) -> None:
        """Do nothing: a local model has no call budget."""

    def _build_feeds(self, features: ModelInputs) -> Feeds:
        return self._feed_builder.build_feeds(extract_columns(features, self.features))[0]

    def _create_predictor_finder(self) -> PredictorFinder:
        column_features = self._feed_builder.list_column_features()
        runner = GraphRunner(self.batch_size or 1, column_features, self._run_synthetic_batch, self._build_extractor)
        return PredictorFinder(self.proto, self.output_name, runner)

    def _run_synthetic_batch(self, submodel: onnx.ModelProto) -> Feeds | None:
        feeds = self._build_feeds(build_synthetic_rows(self.system, self.name, self.features, self.batch_size or 1))
        if not (names := [output.name for output in submodel.graph.output]):
            return feeds
        try:
            outputs = _create_session(graph.copy_with_lenient_encoders(submodel)).run(names, feeds)
        except _INFERENCE_ERRORS:
            return None
        has_only_tensors = all(isinstance(output, np.ndarray) for output in outputs)
        return feeds | dict(zip(names, outputs, strict=True)) if has_only_tensors else None

    def _build_extractor(self, submodel: onnx.ModelProto) -> TensorExtractor:
        session = _create_session(submodel)

        def run_batch(feeds: Feeds) -> NDArray[Any]:
            return np.hstack([output.reshape(get_row_count(feeds), -1) for output in session.run(None, feeds)])

        return lambda columns: _run_in_batches(run_batch, self._build_feeds(columns), self.batch_size)

    def _score_chunks(self, columns: Columns) -> tuple[Scores, NDArray[np.bool_]]:
        row_count = get_row_count(columns)
        scores, failed_mask = np.full(row_count, np.nan), np.zeros(row_count, bool)

        def score_chunk(chunk: slice, chunk_columns: Columns) -> None:
            feeds, unencodable_mask = self._feed_builder.build_feeds(chunk_columns)
            if unencodable_mask.all():
                return
            encodable_rows = np.flatnonzero(~unencodable_mask) if unencodable_mask.any() else slice(None)
            try:
                output = self._run_session(self._session, take_rows(feeds, encodable_rows), self.batch_size)
            except _INFERENCE_ERRORS:
                failed_mask[chunk] = True
            else:
                chunk_scores = self._reduce_outputs(output)
                scores[chunk][encodable_rows] = np.where(np.isfinite(chunk_scores), chunk_scores, np.nan)

        process_chunks(score_chunk, columns)
        return scores, failed_mask

    def _run_session(self, session: Any, feeds: Feeds, batch_size: int | None) -> NDArray[Any]:
        """Return the output with one row per row of `feeds`."""

        def run_batch(batch: Feeds) -> NDArray[Any]:
            output, row_count = np.asarray(session.run([self.output_name], batch)[0]), get_row_count(batch)
            has_batch_axis = row_count == 1 or output.shape[:1] == (row_count,)
            if output.dtype.kind not in "fiub" or not output.size or not has_batch_axis:
                raise _ShapeError(
                    f"output {self.output_name!r} must be numeric with one row per input row, "
                    f"got dtype {output.dtype} and shape {output.shape}."
                )
            return output.reshape(row_count, -1)

        return _run_in_batches(run_batch, feeds, batch_size)

    def _select_output(self) -> str:
        """Return the name of the output that has the score, after editing the graph for ZipMap and `activation`."""
        output_names = [output.name for output in self.proto.graph.output]
        if self.spec.output and self.spec.output not in output_names:
            raise InputError(
                f"models.{self.name}.output must be one of the model's outputs ({', '.join(output_names)}), "
                f"got {self.spec.output!r}."
            )
        output_name = self.spec.output or graph.infer_score_output(self.proto.graph)
        output_name = graph.bypass_zipmap(self.proto.graph).get(output_name, output_name)
        if self.spec.activation:
            return graph.append_activation(self.proto.graph, output_name, self.spec.activation)
        return output_name

    def _probe_model(self) -> NDArray[Any]:
        """Run the model on synthetic rows, set `batch_size`, and return its output."""
        feeds = self._build_feeds(build_synthetic_rows(self.system, self.name, self.features, _PROBE_ROW_COUNT))
        if feature := min(self._feed_builder.unencodable_features, default=None):
            raise InputError(
                f"models.{self.name}: the model requires a numeric input for {feature}. "
                f"Set codes or one_hot in encode.{feature}."
            )
        try:
            return self._probe_session(self.proto, self._session, feeds)
        except _INFERENCE_ERRORS:
            lenient_proto = graph.copy_with_lenient_encoders(self.proto)
        try:
            return self._probe_session(lenient_proto, _create_session(lenient_proto), feeds)
        except _INFERENCE_ERRORS as error:
            raise InputError(f"models.{self.name}: inference failed on a synthetic row: {error}") from None

    def _probe_session(self, proto: onnx.ModelProto, session: Any, feeds: Feeds) -> NDArray[Any]:
        # Most graphs with a declared batch size accept any size. A few without one accept only a single row.
        fixed_output = self._run_session(session, feeds, self.batch_size or 1)
        try:
            dynamic_session = _create_session(graph.copy_with_dynamic_batch(proto)) if self.batch_size else session
            dynamic_output = self._run_session(dynamic_session, feeds, None)
            supports_dynamic_batch = dynamic_output.shape == fixed_output.shape and np.allclose(
                dynamic_output, fixed_output, atol=1e-5, equal_nan=True
            )
        except _INFERENCE_ERRORS:
            supports_dynamic_batch = False
        if supports_dynamic_batch and self.batch_size:
            self.proto = graph.copy_with_dynamic_batch(self.proto)
            self._session = _create_session(self.proto)
        self.batch_size = None if supports_dynamic_batch else self.batch_size or 1
        return fixed_output


def _run_in_batches(run_batch: Callable[[Feeds], NDArray[Any]], feeds: Feeds, batch_size: int | None) -> NDArray[Any]:
    """Return the concatenated results of `run_batch`. The last batch is padded to `batch_size`."""
    row_count = get_row_count(feeds)
    if not batch_size or row_count == batch_size:
        return run_batch(feeds)
    padded_row_count = -(-row_count // batch_size) * batch_size
    batches = np.arange(padded_row_count).clip(max=row_count - 1).reshape(-1, batch_size)
    return np.concatenate([run_batch(take_rows(feeds, batch)) for batch in batches])[:row_count]


def _create_session(proto: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    # The thread count affects the order of an ensemble's float32 sums, which can change a decision.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # fatal only: onnxruntime's error messages contain record values
    data = proto.SerializeToString()
    return build_once("onnx", data, lambda: onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"]))
