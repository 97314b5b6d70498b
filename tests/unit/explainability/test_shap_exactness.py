"""SHAP values that are reported as exact equal the Shapley values from all coalitions."""

# ruff: noqa: F811 (test parameters shadow the imported `server` fixture)

import warnings

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from scipy.special import expit, logit
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import lookback
from tests.support.common import write_system_file
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import MODEL, build_graph, write_system
from tests.support.shapley import compute_shapley_values

NUMBERS, FLAGS = ["age", "debt"], ["flag1", "flag2"]
ESTIMATORS = [
    lambda: LogisticRegression(C=10, max_iter=300),
    lambda: RandomForestClassifier(5, max_depth=5, random_state=0),
    lambda: GradientBoostingClassifier(n_estimators=10, learning_rate=0.5, random_state=0),
]


def build_system_text(rows):
    features = (f'{name} = {{ type = "{"category" if name == "region" else "number"}" }}\n' for name in rows)
    return 'name = "test"\n[score]\nfield = "p"\nfavourable = "< 0.5"\n[features]\n' + "".join(features)


def get_shap_values(explanation):
    return {contribution.feature: contribution.shap for contribution in explanation.contributions}


def make_rows(rng, size, flag_rate):
    columns = {name: rng.normal(size=size) for name in NUMBERS} | {name: rng.random(size) < flag_rate for name in FLAGS}
    return pd.DataFrame(columns).astype(np.float32)


def draw_labels(rng, rows):
    return (rng.random(len(rows)) < expit(-1.5 + 0.5 * rows["debt"].fillna(0) + 4 * rows["flag1"] * rows["flag2"])) * 1


def export_pipeline(pipeline, rows, labels):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(pipeline.fit(rows, labels), rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})


def assert_exact_values(tmp_path, pipeline, model, background, rows):
    system = write_system(tmp_path, build_system_text(background) + MODEL, v1=model)
    explainer = lookback.Explainer(system, log=background.assign(p=0.5))
    for _, row in rows.iterrows():
        explanation = explainer.explain(row)
        link = logit if explanation.unit == "log-odds" else np.asarray

        def predict(hybrids, link=link):
            return link(pipeline.predict_proba(hybrids)[:, 1].astype(float))

        assert (explanation.exact, explanation.background) == (True, len(background))
        assert get_shap_values(explanation) == pytest.approx(compute_shapley_values(predict, background, row), abs=2e-3)


@pytest.mark.parametrize("seed", range(18))
def test_generated_pipelines_match_shapley_values(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def make_applicants(size, flag_rate):
        rows = make_rows(rng, size, flag_rate)
        regions = pd.Series(rng.choice(["east", "north", "south"], size), dtype=object)
        return rows.assign(debt=rows["debt"].mask(rng.random(size) < 0.1), region=regions)

    def choose_step(*steps):
        return steps[rng.integers(len(steps))]

    interacting = [FLAGS, ["debt", "flag1"], ["age", *FLAGS], []][rng.integers(4)]
    interactions = PolynomialFeatures(
        len(interacting), interaction_only=choose_step(True, False), include_bias=choose_step(True, False)
    )
    scaler = choose_step(StandardScaler(), MinMaxScaler(clip=True), KBinsDiscretizer(3, encode="onehot-dense"))
    preprocessing = make_column_transformer(
        (make_pipeline(SimpleImputer(), scaler), NUMBERS),
        (make_pipeline(SimpleImputer(), interactions), interacting) if interacting else ("passthrough", FLAGS),
        (choose_step(OneHotEncoder(sparse_output=False, drop="first"), OrdinalEncoder()), ["region"]),
        ("passthrough", ["flag2"]),
    )
    pipeline, training = make_pipeline(preprocessing, ESTIMATORS[seed % 3]()), make_applicants(400, 0.3)
    model = export_pipeline(pipeline, training, draw_labels(rng, training))
    background = make_applicants(40, choose_step(0, 0.03, 0.2))
    rows = make_applicants(3, 0).assign(flag1=[1, 1, 0], flag2=[1, 0, 1])
    assert_exact_values(tmp_path, pipeline, model, background, rows)


@pytest.mark.parametrize(
    "estimator",
    [
        SGDClassifier("log_loss", alpha=0.01, random_state=0),
        GaussianNB(),
        CalibratedClassifierCV(LogisticRegression(), ensemble=False),
    ],
    ids=["sgd", "naive bayes", "calibrated"],
)
def test_additive_models_without_a_final_linear_operator_are_exact(tmp_path, estimator):
    rng = np.random.default_rng(0)
    rows = make_rows(rng, 300, 0.4)
    pipeline = make_pipeline(make_column_transformer(("passthrough", list(rows))), estimator)
    model = export_pipeline(pipeline, rows, draw_labels(rng, rows))
    assert_exact_values(tmp_path, pipeline, model, rows[:40], rows[-2:])


def test_product_of_flags_in_boosted_trees_is_attributed_to_the_flags(tmp_path):
    rng = np.random.default_rng(0)
    training, log = make_rows(rng, 3000, 0.2), make_rows(rng, 600, 0.2)
    flag_steps = make_pipeline(SimpleImputer(), PolynomialFeatures(interaction_only=True, include_bias=False))
    pipeline = make_pipeline(make_column_transformer(("passthrough", NUMBERS), (flag_steps, FLAGS)), ESTIMATORS[2]())
    model = export_pipeline(pipeline, training, draw_labels(rng, training))
    training[:100].to_csv(tmp_path / "reference.csv", index=False)
    system = write_system(tmp_path, 'reference = "reference.csv"\n' + build_system_text(log) + MODEL, v1=model)
    result = lookback.audit(system, log.assign(p=pipeline.predict_proba(log)[:, 1]), decisions=tmp_path / "all.csv")
    table = pd.read_csv(tmp_path / "all.csv")
    flagged = table.query("value_flag1 == 1 and value_flag2 == 1")
    assert set(table["explained"]) == {"exact"}
    assert "age" not in set(flagged["reason_1"])
    assert flagged[["shap_flag1", "shap_flag2", "shap_age"]].mean().tolist() == pytest.approx([2, 2, 0], abs=0.4)
    for _, row in flagged.iterrows():
        values = {name: row[f"value_{name}"] for name in log}
        expected = compute_shapley_values(pipeline.decision_function, training[:100], values)
        assert {name: row[f"shap_{name}"] for name in log} == pytest.approx(expected, abs=1e-3)
        assert row["reason_1"] == max(expected, key=expected.get)
    assert {case.data.reasons[0].feature for case in result.cases} <= set(FLAGS)
    assert {case.data.method for case in result.cases} == {"enumeration"}


def make_borrowers(size):
    rng = np.random.default_rng(0)
    bankrupt = np.arange(size) >= size * 0.99
    return pd.DataFrame({"debt": rng.normal(size=size), "bankrupt": bankrupt * 1.0, "secured": np.arange(size) % 2.0})


def compute_log_odds(rows):
    return np.asarray(-1 + 0.5 * rows["debt"] + 4 * rows["bankrupt"] * (1 - rows["secured"]))


def build_interaction_model(*final_nodes):
    nodes = [
        make_node("Mul", ["bankrupt", "secured"], ["both"]),
        make_node("Concat", ["debt", "bankrupt", "both"], ["columns"], axis=1),
        make_node("Gemm", ["columns", "weights", "bias"], ["margin"]),
        *final_nodes,
    ]
    inputs = dict.fromkeys(["debt", "bankrupt", "secured"], (TensorProto.FLOAT, ["batch", 1]))
    return build_graph(nodes, inputs, weights=np.float32([[0.5], [4], [-4]]), bias=np.float32([-1]))


def test_interaction_with_a_rare_flag_is_shared_between_its_features(tmp_path):
    log, profile = make_borrowers(2000), {"debt": 0.3, "bankrupt": 1, "secured": 0}
    model = build_interaction_model(make_node("Sigmoid", ["margin"], ["p"]))
    system = write_system(tmp_path, build_system_text(log) + MODEL, v1=model)
    explanation = lookback.explain(system, profile, log=log.assign(p=0.5))
    assert (explanation.exact, explanation.unit) == (True, "log-odds")
    assert get_shap_values(explanation) == pytest.approx(
        compute_shapley_values(compute_log_odds, log, profile), abs=1e-4
    )


def test_rule_that_bypasses_the_margin_is_not_explained_by_the_margin(tmp_path):
    log, profile = make_borrowers(40).assign(bankrupt=0.0), {"debt": 0.3, "bankrupt": 1, "secured": 0}
    model = build_interaction_model(make_node("Sigmoid", ["debt"], ["base"]), make_node("Max", ["base", "both"], ["p"]))
    system = write_system(tmp_path, build_system_text(log) + MODEL, v1=model)
    explanation = lookback.explain(system, profile, log=log.assign(p=0.5))

    def predict(rows):
        return np.asarray(np.maximum(expit(rows["debt"]), rows["bankrupt"] * rows["secured"]))

    assert (explanation.exact, explanation.unit) == (True, "probability")
    assert get_shap_values(explanation) == pytest.approx(compute_shapley_values(predict, log, profile), abs=1e-4)


@pytest.mark.parametrize(
    ("bankrupt", "extra_feature_count", "method", "is_exact"),
    [(0, 0, "additive", True), (1, 0, "kernel", False), (0, 8, "additive", False), (1, 8, "kernel", False)],
)
def test_endpoint_is_exact_only_if_additive_on_every_hybrid(
    server, tmp_path, bankrupt, extra_feature_count, method, is_exact
):
    extra_features = {f"x{index}": 0.0 for index in range(extra_feature_count)}
    log = make_borrowers(60).assign(bankrupt=0.0, **extra_features)
    server.predict = lambda rows: (200, {"predictions": expit(compute_log_odds(rows)).tolist()})
    system = write_system_file(tmp_path, build_system_text(log) + server.table)
    profile = {"debt": 0.3, "bankrupt": bankrupt, "secured": 1, **extra_features}
    explanation = lookback.explain(system, profile, log=log.assign(p=0.5))
    assert (explanation.method, explanation.exact) == (method, is_exact)
    assert (get_shap_values(explanation)["secured"] < -0.01) == bool(bankrupt)


@pytest.mark.parametrize("secured", [0, 1])
def test_interaction_that_the_background_lacks_is_estimated(server, tmp_path, secured):
    log, profile = make_borrowers(60).assign(bankrupt=0.0), {"debt": 0.3, "bankrupt": 1, "secured": secured}

    def predict(rows):
        """Additive in probabilities on the background, and on the profile whose `secured` is the anchor row's."""
        return 0.2 + 0.4 * expit(rows["debt"]) + 0.3 * rows["bankrupt"] * (1 - rows["secured"])

    server.predict = lambda rows: (200, {"predictions": predict(rows).tolist()})
    system = write_system_file(tmp_path, build_system_text(log) + server.table)
    assert lookback.explain(system, profile, log=log.assign(p=0.5)).method == "kernel"
