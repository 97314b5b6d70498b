"""SHAP values compared with published values, the definition of Shapley values and shap's TreeExplainer."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import shap
from lightgbm import LGBMRegressor
from onnx import TensorProto, helper
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.special import logit
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline

import lookback
from lookback.analysis.explanations.explainers import build_explainer
from lookback.explainability.shap_values.background import select_balanced_rows
from tests.support.common import copy_example, run_checks, write_system_file
from tests.support.loans import (
    CATEGORIES,
    FEATURES,
    build_context,
    make_applicants,
    predict_probability,
    write_loan_system,
)
from tests.support.shapley import compute_shapley_values


def encode_rows(frame):
    return (
        frame[FEATURES]
        .assign(**{name: frame[name].map(values.index) for name, values in CATEGORIES.items()})
        .to_numpy(float)
    )


def decode_rows(rows):
    frame = pd.DataFrame(rows, columns=FEATURES)
    return frame.assign(**{name: np.array(values)[frame[name].astype(int)] for name, values in CATEGORIES.items()})


def compute_reference_shap(function, background, rows):
    """shap's ExactExplainer gives the same values, but takes ten seconds to compile."""
    values = [
        compute_shapley_values(lambda frame: np.asarray(function(frame.to_numpy())), pd.DataFrame(background), row)
        for row in rows
    ]
    return SimpleNamespace(values=pd.DataFrame(values).to_numpy(), base_value=np.mean(function(background)))


def test_insurance_importance_matches_reference_values(tmp_path):
    result = run_checks(["explanation"], *copy_example("insurance", tmp_path))
    expected = {"smoker": 2.091, "age": 1.794, "region": 0.271, "bmi": 0.194, "children": 0.116, "sex": 0.109}
    measures = result.select(metric="importance")
    assert [measure.feature for measure in measures] == list(expected)
    assert [measure.value for measure in measures] == pytest.approx(list(expected.values()), abs=6e-4)
    assert {(measure.unit, measure.n) for measure in measures} == {("log-odds", 268)}


def test_insurance_row_410_matches_reference_values(tmp_path):
    system, log = copy_example("insurance", tmp_path)
    explanation = lookback.Explainer(system, log=log).explain_id(410)
    expected = {"age": -3.014, "smoker": -1.178, "bmi": -0.523, "children": -0.135, "sex": -0.109, "region": 0.069}
    assert explanation.base == pytest.approx(0.2105, abs=1e-4)
    assert {contribution.feature: contribution.shap for contribution in explanation.contributions} == pytest.approx(
        expected, abs=6e-4
    )


@pytest.mark.parametrize("one_hot", [True, False])
@pytest.mark.parametrize("kind", ["logistic", "forest", "boosted", "lightgbm", "xgboost"])
def test_exact_methods_match_shapley_values(tmp_path, kind, one_hot):
    system, log = write_loan_system(tmp_path, kind, 6, one_hot)
    link = np.asarray if kind == "forest" else logit
    expected = compute_reference_shap(
        lambda rows: link(predict_probability(kind, decode_rows(rows), one_hot)),
        encode_rows(make_applicants(60, 1)),
        encode_rows(log),
    )

    explainer = build_explainer(build_context(system, log), "v1")
    method = explainer.shap_explainer.exact_method
    assert method.name == ("additive" if kind == "logistic" else "trees")
    assert method.scale.unit == ("probability" if kind == "forest" else "log-odds")
    assert method.base_value == pytest.approx(expected.base_value, abs=1e-4)
    assert explainer.scorer.feature_names == FEATURES
    for compute_values in (
        [method.compute_values] if kind == "logistic" else [method.compute_rowwise, method.compute_with_tables]
    ):
        np.testing.assert_allclose(compute_values(encode_rows(log)), expected.values, atol=1e-4)


@pytest.mark.parametrize("kind", ["forest", "lightgbm", "network"])
def test_small_background_gives_nearly_the_values_of_the_whole_reference(tmp_path, kind):
    system, log = write_loan_system(tmp_path, kind, 4)
    (reference := make_applicants(1500, seed=3)).to_csv(tmp_path / "reference.csv", index=False)
    link = logit if kind == "lightgbm" else np.asarray
    expected = compute_reference_shap(
        lambda rows: link(predict_probability(kind, decode_rows(rows))), encode_rows(reference), encode_rows(log)
    ).values
    explainer = build_explainer(build_context(system, log), "v1")
    rows = encode_rows(log)
    attributions = explainer.shap_explainer.compute_attributions(rows, explainer.scorer.score_rows(rows))
    row_count = len(attributions.method.background)
    assert row_count == (25 if kind == "network" else 100)
    # On random rows, the relative error is about 1 / sqrt(row_count).
    assert np.linalg.norm(attributions.values - expected) < 0.5 / np.sqrt(row_count) * np.linalg.norm(expected)


@pytest.mark.parametrize("rare_value", [0, 2, np.nan])
def test_balanced_rows_keep_the_share_of_a_rare_value(rare_value):
    rare_mask = np.random.default_rng(0).random((2000, 8)) < 0.05
    rows = select_balanced_rows(np.where(rare_mask, rare_value, 1.0), np.zeros(2000), 100)
    np.testing.assert_allclose((rows != 1).mean(axis=0), rare_mask.mean(axis=0), atol=0.015)


def test_rowwise_and_tables_match_on_deep_german_forest(tmp_path):
    context = build_context(*copy_example("german", tmp_path))
    explainer = build_explainer(context, "forest")
    rows = explainer.scorer.to_matrix(context.shards[0].decisions.features[:20])
    np.testing.assert_allclose(
        explainer.shap_explainer.exact_method.compute_with_tables(rows),
        explainer.shap_explainer.exact_method.compute_rowwise(rows),
        atol=1e-6,
    )


def test_neural_network_uses_kernel_method_and_is_reported_inexact(tmp_path):
    system, log = write_loan_system(tmp_path, "network", 10)
    explainer = build_explainer(build_context(system, log), "v1")
    rng_state = np.random.get_state()[1].copy()
    attributions = explainer.shap_explainer.compute_attributions(
        encode_rows(log), explainer.scorer.score_rows(encode_rows(log))
    )
    assert (np.random.get_state()[1] == rng_state).all()
    expected = compute_reference_shap(
        lambda rows: predict_probability("network", decode_rows(rows)), attributions.method.background, encode_rows(log)
    )
    np.testing.assert_allclose(attributions.values, expected.values, atol=1e-4)
    np.testing.assert_array_equal(attributions.method.compute_values(encode_rows(log)[7:8]), attributions.values[7:8])

    (series_data,) = [series.data for series in run_checks(["explanation"], system, log).series]
    assert (series_data.method, series_data.exact, series_data.unit) == ("kernel", False, "probability")
    assert series_data.additivity_error < 1e-6


def build_price_explainer(directory, model, x):
    """Write a pricing system whose `model` has one input tensor. Return its explainer, with `x` as the background."""
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    names = [f"x{index}" for index in range(x.shape[1])]
    text = 'name = "price"\n[amount]\nfield = "price"\nfavourable = "lower"\n'
    text += '[models.v1]\nfile = "model.onnx"\n[features]\n'
    text += "".join(f'{name} = {{ type = "number" }}\n' for name in names)
    log = pd.DataFrame(x.astype(float), columns=names).assign(price=1)
    return build_explainer(build_context(write_system_file(directory, text), log), "v1")


def make_regression_data(width=4):
    x = np.random.default_rng(0).normal(size=(80, width)).astype(np.float32)
    return x, np.exp(5 + x[:, 0] / 2 + x[:, 1] * x[:, -1] / 4)


@pytest.mark.parametrize(
    ("estimator", "method", "unit"),
    [
        (LinearRegression(), "additive", "score"),
        (PoissonRegressor(), "additive", "log of the score"),
        (RandomForestRegressor(5, random_state=0), "trees", "score"),
    ],
)
def test_amount_models_use_exact_method_on_expected_scale(tmp_path, estimator, method, unit):
    x, y = make_regression_data()
    explainer = build_price_explainer(tmp_path, to_onnx(estimator.fit(x, y), x), x)
    link = np.log if unit.startswith("log") else np.asarray
    attributions = explainer.shap_explainer.compute_exact(
        x[:5].astype(float), explainer.scorer.score_rows(x[:5].astype(float))
    )
    assert (attributions.method.name, attributions.method.scale.unit, explainer.sign) == (method, unit, -1)
    expected = compute_reference_shap(lambda rows: link(estimator.predict(rows)), x.astype(float), x[:5].astype(float))
    np.testing.assert_allclose(attributions.values, expected.values, atol=1e-3 if unit == "score" else 1e-4)


def test_nulls_follow_default_branches(tmp_path):
    x, y = make_regression_data()
    x[np.random.default_rng(1).random(x.shape) < 0.2] = np.nan
    estimator = LGBMRegressor(n_estimators=10, min_child_samples=3, verbose=-1, n_jobs=1).fit(x, y / 100)
    explainer = build_price_explainer(
        tmp_path, convert_lightgbm(estimator, initial_types=[("X", FloatTensorType([None, 4]))]), x
    )
    rows = x[:10].astype(float)
    expected = compute_reference_shap(estimator.booster_.predict, x.astype(float), rows).values
    np.testing.assert_allclose(explainer.shap_explainer.exact_method.compute_rowwise(rows), expected, atol=1e-4)
    np.testing.assert_allclose(explainer.shap_explainer.exact_method.compute_with_tables(rows), expected, atol=1e-4)


@pytest.mark.parametrize("width", [40, 70])
def test_wide_forests_match_shap_tree_explainer(tmp_path, width):
    x, y = make_regression_data(width)
    estimator = RandomForestRegressor(5, max_features=0.3, random_state=0).fit(x, y / 100)
    explainer = build_price_explainer(tmp_path, to_onnx(estimator, x), x)
    rows = np.random.default_rng(2).normal(size=(5, width)).astype(np.float32).astype(float)
    attributions = explainer.shap_explainer.compute_exact(rows, explainer.scorer.score_rows(rows))
    np.testing.assert_allclose(attributions.values, shap.TreeExplainer(estimator, x).shap_values(rows), atol=1e-4)


def test_path_with_over_64_features_matches_shap_tree_explainer(tmp_path):
    x = np.eye(70, dtype=np.float32)  # each split isolates one row
    estimator = RandomForestRegressor(1, bootstrap=False, random_state=0).fit(x, np.arange(70.0))
    explainer, rows = build_price_explainer(tmp_path, to_onnx(estimator, x), x), x[:5].astype(float)
    assert estimator.estimators_[0].get_depth() > 64
    values = explainer.shap_explainer.exact_method.compute_with_tables(rows)
    np.testing.assert_allclose(values, shap.TreeExplainer(estimator, x).shap_values(rows), atol=1e-4)


def test_trees_on_pca_components_are_enumerated(tmp_path):
    x, y = make_regression_data()
    estimator = make_pipeline(PCA(3), RandomForestRegressor(5, random_state=0)).fit(x, y / 100)
    method = build_price_explainer(tmp_path, to_onnx(estimator, x), x).shap_explainer.exact_method
    expected = compute_reference_shap(estimator.predict, x.astype(float), x[:5].astype(float))
    assert method.name == "enumeration"
    np.testing.assert_allclose(method.compute_values(x[:5].astype(float)), expected.values, atol=1e-4)


def test_saturated_probability_has_exact_log_odds_values(tmp_path):
    x, y = make_regression_data()
    estimator = LogisticRegression().fit(x, (y > np.median(y)).astype(int))
    explainer = build_price_explainer(tmp_path, to_onnx(estimator, x), x)
    text = (tmp_path / "system.toml").read_text().replace("[amount]", "[score]").replace('"lower"', '"> 0.5"')
    log = pd.DataFrame(x.astype(float), columns=explainer.scorer.feature_names).assign(price=0.5)
    explainer = build_explainer(build_context(write_system_file(tmp_path, text), log), "v1")
    row = np.array([[30.0, 0, 0, 0]])
    assert explainer.scorer.score_rows(row)[0] == 1
    values = explainer.shap_explainer.compute_exact(row, np.ones(1)).values
    np.testing.assert_allclose(values, estimator.coef_ * (row - x.mean(axis=0)), atol=1e-4, rtol=1e-5)


def test_lightgbm_categorical_splits_match_shapley_values(tmp_path):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 40, (2000, 2)), rng.normal(size=(2000, 2))]).astype(np.float32)
    y = rng.normal(size=40)[x[:, 0].astype(int)] * rng.normal(size=40)[x[:, 1].astype(int)] + x[:, 2]
    estimator = LGBMRegressor(n_estimators=10, min_data_per_group=5, verbose=-1, n_jobs=1)
    estimator.fit(x, y, categorical_feature=[0, 1])
    x[::3, 0] = np.nan
    explainer = build_price_explainer(
        tmp_path, convert_lightgbm(estimator, initial_types=[("X", FloatTensorType([None, 4]))]), x[:80]
    )
    rows = x[80:90].astype(float)
    expected = compute_reference_shap(estimator.booster_.predict, x[:80].astype(float), rows).values
    np.testing.assert_allclose(explainer.shap_explainer.exact_method.compute_rowwise(rows), expected, atol=1e-4)
    np.testing.assert_allclose(explainer.shap_explainer.exact_method.compute_with_tables(rows), expected, atol=1e-4)


def build_tree_ensemble_model(**overrides):
    """Return a TreeEnsemble model with three trees: one with two splits, one set-membership split, and one leaf."""

    def build_tensor(values, dtype):
        return onnx.numpy_helper.from_array(np.array(values, dtype))

    attributes = {
        "n_targets": 1,
        "tree_roots": [0, 2, 3],
        "nodes_featureids": [0, 1, 2, 0],
        "nodes_modes": build_tensor([0, 3, 6, 0], np.uint8),
        "nodes_splits": build_tensor([0.1, -0.2, 0, 0], np.float32),
        "membership_values": build_tensor([1, 3, np.nan], np.float32),
        "nodes_truenodeids": [1, 0, 3, 5],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 4, 5],
        "nodes_falseleafs": [1, 1, 1, 1],
        "leaf_targetids": [0] * 6,
        "leaf_weights": build_tensor([5, 20, 11, 7, -2, 100], np.float32),
    }
    node = helper.make_node("TreeEnsemble", ["X"], ["Y"], domain="ai.onnx.ml", **attributes | overrides)
    inputs_and_outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])] for name, width in (("X", 4), ("Y", 1))
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(helper.make_graph([node], "g", *inputs_and_outputs), opset_imports=opsets, ir_version=10)


def test_tree_ensemble_operator_matches_shapley_values(tmp_path):
    def predict_reference(rows):
        first_tree = np.where(rows[:, 0] <= 0.1, np.where(rows[:, 1] > -0.2, 5.0, 20), 11)
        return first_tree + np.where(np.isin(rows[:, 2], [1, 3]), 7, -2) + 100

    x, _ = make_regression_data()
    x[:, 2] = np.arange(len(x)) % 5
    method, rows = (
        build_price_explainer(tmp_path, build_tree_ensemble_model(), x).shap_explainer.exact_method,
        x[:8].astype(float),
    )
    expected = compute_reference_shap(predict_reference, x.astype(float), rows)
    assert (method.name, method.base_value) == ("trees", pytest.approx(expected.base_value))
    np.testing.assert_allclose(method.compute_rowwise(rows), expected.values, atol=1e-4)
    np.testing.assert_allclose(method.compute_with_tables(rows), expected.values, atol=1e-4)


@pytest.mark.parametrize("overrides", [{"nodes_falsenodeids": [0, 1, 4, 5]}, {"aggregate_function": 2}])
def test_shared_nodes_and_min_aggregation_are_enumerated(tmp_path, overrides):
    x, _ = make_regression_data()
    x[:, 2] = np.arange(len(x)) % 5
    model, rows = build_tree_ensemble_model(**overrides), x[:5].astype(float)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = compute_reference_shap(
        lambda hybrids: session.run(None, {"X": hybrids.astype(np.float32)})[0].ravel(), x.astype(float), rows
    )
    method = build_price_explainer(tmp_path, model, x).shap_explainer.exact_method
    assert method.name == "enumeration"
    np.testing.assert_allclose(method.compute_values(rows), expected.values, atol=1e-4)


def test_unscorable_hybrid_rows_yield_no_shap_values(tmp_path):
    nodes = [helper.make_node("MatMul", ["X", "W"], ["difference"]), helper.make_node("Log", ["difference"], ["Y"])]
    inputs_and_outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])] for name, width in (("X", 2), ("Y", 1))
    )
    graph = helper.make_graph(
        nodes, "g", *inputs_and_outputs, [helper.make_tensor("W", TensorProto.FLOAT, [2, 1], [1, -1])]
    )
    x = np.arange(30.0)[:, None] + np.random.default_rng(0).uniform([1, 0], [2, 1], (30, 2))
    build_price_explainer(
        tmp_path, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), x
    )
    log = pd.DataFrame(x, columns=["x0", "x1"]).assign(price=1)
    assert (
        run_checks(["explanation"], tmp_path / "system.toml", log).find_measure(metric="importance").status
        == "not_assessed"
    )
    with pytest.raises(lookback.InputError, match="Cannot compute SHAP values"):
        lookback.explain(tmp_path / "system.toml", {"x0": 15, "x1": 14}, log=log)
