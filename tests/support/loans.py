"""A small loan system with ONNX exports of fitted pipelines, and the original pipelines as a reference."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx import to_onnx, update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

from lookback.config import Bundle
from lookback.services.audits.file_audit import load_audit_context
from tests.support.common import write_system_file

NUMBERS = ["income", "debt", "term", "age"]
CATEGORIES = {"home": ["family", "own", "rent"], "region": ["east", "north", "south", "west"]}
FEATURES = [*NUMBERS, *CATEGORIES]

SYSTEM = """\
name = "loans"
reference = "reference.csv"
[log]
id = "id"
[decision]
field = "result"
favourable = ["yes"]
[score]
field = "p"
favourable = "> 0.5"
[features]
income = { type = "number", recourse = "up", range = [10, 70], label = "Income" }
debt = { type = "number", recourse = "down", range = [2, 60], error = 0.05 }
term = { type = "integer", recourse = "any", range = [6, 60] }
age = { type = "integer" }
home = { type = "category", recourse = ["own", "rent"] }
region = { type = "category" }
[protected]
age = { bins = [35] }
region = {}
[models.v1]
file = "model.onnx"
"""

ESTIMATORS = {
    "logistic": LogisticRegression,
    "forest": lambda: RandomForestClassifier(15, min_samples_leaf=3, random_state=0),
    "boosted": lambda: GradientBoostingClassifier(n_estimators=20, random_state=0),
    "lightgbm": lambda: LGBMClassifier(n_estimators=20, min_child_samples=5, verbose=-1, n_jobs=1),
    "xgboost": lambda: XGBClassifier(n_estimators=20, max_depth=4, n_jobs=1),
    "network": lambda: MLPClassifier((8,), solver="lbfgs", alpha=3, max_iter=60, random_state=0),
}
for estimator_class, converter in ((LGBMClassifier, convert_lightgbm), (XGBClassifier, convert_xgboost)):
    update_registered_converter(
        estimator_class,
        estimator_class.__name__,
        calculate_linear_classifier_output_shapes,
        converter,
        options={"nocl": [True, False], "zipmap": [True, False, "columns"]},
    )


def make_applicants(size, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.normal(45, 15, size).round(2),
            "debt": rng.gamma(4, 5, size).round(2),
            "term": rng.integers(6, 61, size),
            "age": rng.integers(18, 75, size),
            **{name: rng.choice(values, size) for name, values in CATEGORIES.items()},
        }
    )


def cast_to_float32(frame):
    return frame[FEATURES].astype(dict.fromkeys(NUMBERS, np.float32) | dict.fromkeys(CATEGORIES, object))


@cache
def fit_model(kind, one_hot=True):
    """Return a fitted pipeline and its serialized ONNX export."""
    rows = make_applicants(1500, seed=0)
    margin = (rows.income - 45) / 10 - (rows.debt - 20) / 9 + (rows.age - 45) / 12 - (rows.term - 30) / 25
    margin += (rows.home == "own") * (1 + (rows.region == "north")) - (rows.region == "south") * rows.debt / 20
    encoder = OneHotEncoder(sparse_output=False) if one_hot else OrdinalEncoder()
    scaler = StandardScaler() if kind in ("logistic", "network") else "passthrough"
    model = make_pipeline(make_column_transformer((scaler, NUMBERS), (encoder, list(CATEGORIES))), ESTIMATORS[kind]())
    with warnings.catch_warnings(action="ignore"):
        model.fit(cast_to_float32(rows), (np.random.default_rng(1).logistic(size=len(rows)) < margin).astype(int))
        return model, to_onnx(
            model, cast_to_float32(rows[:1]), target_opset={"": 17, "ai.onnx.ml": 3}
        ).SerializeToString()


def predict_probability(kind, frame, one_hot=True):
    with warnings.catch_warnings(action="ignore"):
        return fit_model(kind, one_hot)[0].predict_proba(cast_to_float32(frame))[:, 1].astype(float)


def write_loan_system(directory, kind="logistic", size=200, one_hot=True, edit=lambda text: text, cutoff=0.5):
    """Write the system's files to `directory`. Return the system file's path and a log of its model's decisions."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.onnx").write_bytes(fit_model(kind, one_hot)[1])
    make_applicants(60, seed=1).to_csv(directory / "reference.csv", index=False)
    log = make_applicants(size, seed=2)
    scores = predict_probability(kind, log, one_hot)
    log = log.assign(
        id=[f"d{index:05}" for index in range(size)], p=scores, result=np.where(scores > cutoff, "yes", "no")
    )
    return write_system_file(directory, edit(SYSTEM.replace("> 0.5", f"> {cutoff}"))), log


def build_context(system, log):
    return load_audit_context(Bundle.load(system), log, None, None, {}, None)[0]
