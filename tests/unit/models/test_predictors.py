"""The features that each column of a graph's linear predictor is proved to depend on."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from lookback.models.base import extract_columns
from tests.support.onnx_models import NUMBERS, build_graph, load_model, make_applicants

APPLICANTS = make_applicants(30)
CONSTANTS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "three": np.array([3]),
    "sizes": np.array([2, 1]),
    "table": np.arange(400, dtype=np.float32).reshape(200, 2) ** 0.5,
    "factors": np.float32([2, 0, -3]),
}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([make_node("Mul", ["factors", "x"], ["z"])], ["income", "age"]),
        (
            [make_node("Slice", ["x", "one", "three", "one"], ["s"]), make_node("Sqrt", ["s"], ["z"])],
            ["debt", "age"],
        ),
        (
            [make_node("Split", ["x", "sizes"], ["a", "b"], axis=1), make_node("Div", ["a", "b"], ["z"])],
            ["age income", "age debt"],
        ),
        (
            [make_node("Gather", ["x", "zero"], ["g"], axis=1), make_node("Max", ["x", "g"], ["z"])],
            ["income", "debt income", "age income"],
        ),
        (
            [
                make_node("Cast", ["x"], ["codes"], to=TensorProto.INT64),
                make_node("Gather", ["table", "codes"], ["embedded"]),
                make_node("Flatten", ["embedded"], ["z"]),
            ],
            ["income", "income", "debt", "debt", "age", "age"],
        ),
        (
            [
                make_node("Cast", ["x"], ["points"], to=TensorProto.INT64),
                make_node("ReduceSum", ["points", "one"], ["total"]),
                make_node("Cast", ["total"], ["z"], to=TensorProto.FLOAT),
            ],
            NUMBERS,
        ),
        ([make_node("CumSum", ["x", "one"], ["z"])], ["age debt income"] * 3),
    ],
    ids=["zero weight", "slice", "ratio", "broadcast", "embedding", "integer points", "operator without a rule"],
)
def test_columns_depend_on_expected_features_and_reproduce_the_score(tmp_path, nodes, expected):
    nodes = [*nodes, make_node("ReduceSum", ["z", "one"], ["score"])]
    model = load_model(tmp_path, build_graph(nodes, {"x": (TensorProto.FLOAT, ["batch", 3])}, **CONSTANTS))
    predictor = model.find_linear_predictor()
    assert [" ".join(sorted(features)) for features in predictor.column_features] == expected
    margins = predictor.extract_inputs(extract_columns(APPLICANTS, NUMBERS)) @ predictor.weights
    assert margins.ravel() == pytest.approx(model.score(APPLICANTS), rel=1e-4)
