"""Synthetic applicants, a system file for them, and builders of small ONNX graphs."""

import numpy as np
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

from lookback.config import Bundle
from lookback.models.loader import load_models
from tests.support.common import write_system_file

NUMBERS = ["income", "debt", "age"]
REGIONS = ["East", "North", "South"]
SYSTEM = """
name = "loans"
[decision]
field = "result"
favourable = ["yes"]
[score]
field = "p"
favourable = "> 0.5"
[outcome]
field = "repaid"
favourable = [1]
[protected]
sex = {}
[features]
income = { type = "number", error = 0.05 }
debt = { type = "number", error = 0.05 }
age = { type = "integer" }
"""
WITH_REGION = SYSTEM + 'region = { type = "category" }\n'
MODEL = '[models.v1]\nfile = "v1.onnx"\n'
WEIGHTS = np.array([0.06, -0.09, 0.02])


def make_applicants(size=600, seed=0):
    """Return a log in which `p` is the true repayment probability and `result` is "yes" where `p` > 0.5."""
    rng = np.random.default_rng(seed)
    applicants = pd.DataFrame(
        {
            "income": rng.gamma(6, 8, size).round(2),
            "debt": rng.gamma(4, 9, size).round(2),
            "age": rng.integers(18, 70, size).astype(float),
            "region": pd.Categorical(rng.choice(REGIONS, size)),
            "sex": pd.Categorical(rng.choice(["female", "male"], size)),
        }
    )
    # Round, because the low bits of a matrix product vary by machine and a log without ids is sampled by content.
    probabilities = (1 / (1 + np.exp(-applicants[NUMBERS] @ WEIGHTS))).round(9)
    return applicants.assign(
        p=probabilities,
        result=np.where(probabilities > 0.5, "yes", "no"),
        repaid=(rng.random(size) < probabilities).astype(int),
    )


def write_system(directory, text, **models):
    for name, model in models.items():
        (directory / f"{name}.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return write_system_file(directory, text)


def load_model(directory, model, options="", system=SYSTEM):
    return load_models(Bundle.load(write_system(directory, system + MODEL + options, v1=model)))["v1"]


def build_graph(nodes, inputs, shape=("batch", 1), **constants):
    """Return a model structured like a torch.onnx export: standard operators, with `constants` as initializers."""
    graph = helper.make_graph(
        nodes,
        "main_graph",
        [helper.make_tensor_value_info(name, *type_and_shape) for name, type_and_shape in inputs.items()],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def build_linear_model(weights=WEIGHTS, *, batch="batch", sigmoid=True, view=None):
    nodes = [helper.make_node("Gemm", ["input", "weight"], ["logit"], transB=1)]
    constants = {"weight": np.atleast_2d(weights).astype("float32")}
    if view:
        nodes.append(helper.make_node("Reshape", ["logit", "view"], ["reshaped"]))
        constants["view"] = np.array(view)
    if sigmoid:
        nodes.append(helper.make_node("Sigmoid", nodes[-1].output, ["output"]))
    output_width, input_width = constants["weight"].shape
    return build_graph(nodes, {"input": (TensorProto.FLOAT, [batch, input_width])}, (batch, output_width), **constants)
