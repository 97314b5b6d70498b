import numpy as np
import pandas as pd
import pyarrow as pa
from onnx import TensorProto, helper

from lookback.analysis.scoring.prescoring import prescore_chunk, score_inputs
from lookback.config.bundle import Bundle, parse_system
from lookback.models.loader import load_models
from lookback.records.chunks import parse_chunks
from lookback.records.decision_log import DecisionLog
from lookback.records.missing_codes import restore_codes
from tests.support.onnx_models import REGIONS, build_graph, write_system
from tests.support.records import select_period

SYSTEM = """
name = "s"
[log]
id = "id"
[decision]
field = "result"
favourable = ["yes"]
[features]
debt = { type = "number", missing = [-9] }
region = { type = "category" }
[models.v1]
file = "model.onnx"
"""


class SpellingSensitiveModel:
    """Like a model that takes text: "north" is not "North" to it."""

    name, features, is_remote = "v1", ("debt", "region"), False

    def __init__(self):
        self.scored_row_count = 0

    def score(self, inputs):
        self.scored_row_count += len(inputs)
        return np.nan_to_num(inputs["debt"].to_numpy(), nan=0.5) + 100 * (inputs["region"] == "North").to_numpy()


def test_only_rows_whose_inputs_the_period_changes_are_scored_again():
    system = parse_system(SYSTEM)
    log = pd.DataFrame(
        {
            "id": range(5),
            "result": "yes",
            "debt": [1, 2, 3, -9, 5],
            "region": ["North", "North", "north", "South", "South"],
        }
    )
    chunks = parse_chunks(system, [pa.Table.from_pandas(log)])
    prescored = (prescore_chunk(system, {"v1": SpellingSensitiveModel()}, chunk) for chunk in chunks)
    decisions = select_period(DecisionLog.from_chunks(system, prescored))
    model = SpellingSensitiveModel()
    scores = score_inputs(model, restore_codes(system, decisions, null_features=["debt"]), decisions.log)
    assert scores.tolist() == [101, 102, 103, 0.5, 5]
    assert model.scored_row_count == 3  # two changed rows, and one that the model is known to accept


def test_model_names_the_feature_that_another_instance_rejected(tmp_path):
    nodes = [
        helper.make_node("OneHotEncoder", ["region"], ["flags"], domain="ai.onnx.ml", cats_strings=REGIONS, zeros=0),
        helper.make_node("MatMul", ["flags", "weight"], ["output"]),
    ]
    weight = np.full((len(REGIONS), 1), 0.25, "float32")
    exported = build_graph(nodes, {"region": (TensorProto.STRING, ["batch"])}, weight=weight)
    bundle = Bundle.load(write_system(tmp_path, SYSTEM.replace("model.onnx", "v1.onnx"), v1=exported))
    log = pd.DataFrame({"id": range(4), "result": "yes", "debt": 1, "region": ["Unseen", *REGIONS[:2], "Unseen"]})
    chunks = parse_chunks(bundle.system, [pa.Table.from_pandas(log)])
    prescored = (prescore_chunk(bundle.system, load_models(bundle), chunk) for chunk in chunks)
    decisions = select_period(DecisionLog.from_chunks(bundle.system, prescored))
    model = load_models(bundle)["v1"]
    np.testing.assert_array_equal(score_inputs(model, decisions.features, decisions.log), [np.nan, 0.25, 0.25, np.nan])
    assert model.rejected_features == ["region"]
