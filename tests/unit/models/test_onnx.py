"""`OnnxModel` scores compared with those of the library that trained each model."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper
from scipy.special import expit, softmax
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from lookback.errors import InputError
from lookback.models import formats
from lookback.models.base import extract_columns
from lookback.models.trees import LEAF_MODE
from tests.support.common import get_public_data
from tests.support.onnx_models import (
    NUMBERS,
    REGIONS,
    SYSTEM,
    WEIGHTS,
    WITH_REGION,
    build_graph,
    build_linear_model,
    load_model,
    make_applicants,
)

APPLICANTS = make_applicants()
X, Y = APPLICANTS[NUMBERS].to_numpy("float32"), APPLICANTS["repaid"].to_numpy()
LABELS = np.where(Y, "good", "bad")


def build_approx(expected):
    return pytest.approx(np.asarray(expected), abs=2e-5, rel=1e-5, nan_ok=True)


def export_pipeline(applicants, categories=("region",), **dtypes):
    """Return the ONNX export of a pipeline fitted on `applicants`, and its scikit-learn probabilities."""
    frame = applicants[[*NUMBERS, *categories]].astype(
        dict.fromkeys(NUMBERS, "float32") | dict.fromkeys(categories, object) | dtypes
    )
    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), list(categories)))
    fitted = make_pipeline(columns, LogisticRegression()).fit(frame, applicants["repaid"])
    return to_onnx(fitted, frame[:1]), fitted.predict_proba(frame)[:, 1]


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(("labels", "first_class"), [(Y, "0"), (LABELS, '"BAD"')])
@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(5, random_state=0), GaussianNB()])
def test_classifier_scores_match_scikit_learn(tmp_path, estimator, labels, first_class, zipmap):
    exported = to_onnx(estimator.fit(X, labels), X[:1], options={"zipmap": zipmap})
    expected = estimator.predict_proba(X)
    assert load_model(tmp_path, exported).score(APPLICANTS) == build_approx(expected[:, 1])
    assert load_model(tmp_path, exported, f"score_class = {first_class}").score(APPLICANTS) == build_approx(
        expected[:, 0]
    )


def test_regressor_and_margin_scores_match_scikit_learn(tmp_path):
    regressor = GradientBoostingRegressor(n_estimators=10).fit(X, APPLICANTS["p"] * 900)
    assert load_model(tmp_path, to_onnx(regressor, X[:1])).score(APPLICANTS) == build_approx(regressor.predict(X))
    svm = LinearSVC().fit(X, Y)
    assert load_model(tmp_path, to_onnx(svm, X[:1]), "score_class = 1").score(APPLICANTS) == build_approx(
        svm.decision_function(X)
    )


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_boosted_model_scores_match_library_with_nulls(tmp_path, library, kind):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    applicants = APPLICANTS.assign(income=APPLICANTS["income"].mask(APPLICANTS.index % 7 == 0))
    matrix = applicants[NUMBERS].to_numpy("float32")
    estimator = getattr(__import__(library), {"lightgbm": "LGBM", "xgboost": "XGB"}[library] + kind)
    fitted = estimator(n_estimators=10, n_jobs=1, verbosity=0).fit(matrix, Y)
    exported = getattr(onnxmltools, f"convert_{library}")(fitted, initial_types=[("X", FloatTensorType([None, 3]))])
    expected = fitted.predict_proba(matrix)[:, 1] if kind == "Classifier" else fitted.predict(matrix)
    assert load_model(tmp_path, exported).score(applicants) == build_approx(expected)


def test_named_inputs_match_regardless_of_order_and_case(tmp_path):
    applicants = APPLICANTS.assign(area=APPLICANTS["region"].sample(frac=1, random_state=0).str.lower().to_numpy())
    exported, expected = export_pipeline(applicants, ["region", "area"])
    system = SYSTEM + 'unused = { type = "number" }\nAREA = { type = "category" }\nregion = { type = "category" }\n'
    logged = applicants.assign(
        region=pd.Categorical(applicants["region"].str.upper()), AREA=pd.Categorical(applicants["area"].str.title())
    )
    model = load_model(tmp_path, exported, system=system)
    assert model.features == [*NUMBERS, "region", "AREA"]
    assert model.score(logged) == build_approx(expected)


def test_encode_option_applies_external_preprocessing(tmp_path):
    dummies = pd.get_dummies(APPLICANTS["region"], drop_first=True)
    for columns, encode in (
        (dummies, f"one_hot = {REGIONS[1:]}"),
        (APPLICANTS["region"].cat.codes, f"codes = {REGIONS}"),
    ):
        matrix = np.column_stack([(X[:, 0] - 48) / 20, X[:, 1:], columns]).astype("float32")
        fitted = LogisticRegression().fit(matrix, Y)
        options = f"encode.income = {{ center = 48, scale = 20 }}\nencode.region = {{ {encode} }}"
        model = load_model(tmp_path, to_onnx(fitted, matrix[:1]), options, WITH_REGION)
        assert model.score(APPLICANTS) == build_approx(fitted.predict_proba(matrix)[:, 1])


@pytest.mark.parametrize(
    "graph_options", [{}, {"batch": 1}, {"batch": 1, "view": [1, 1]}, {"batch": 7, "view": [7, 1]}, {"view": [1, 1]}]
)
def test_fixed_batch_size_is_used_only_when_required(tmp_path, graph_options):
    model = load_model(tmp_path, build_linear_model(**graph_options))
    assert model.score(APPLICANTS) == build_approx(APPLICANTS["p"])
    assert (model.batch_size is None) == ("view" not in graph_options), (
        "batch_size must be fixed only if the graph requires it"
    )


def test_activation_option_converts_logits(tmp_path):
    assert load_model(tmp_path, build_linear_model(sigmoid=False), 'activation = "sigmoid"').score(
        APPLICANTS
    ) == build_approx(APPLICANTS["p"])
    weights = np.array([WEIGHTS, -WEIGHTS, WEIGHTS / 2])
    model = load_model(tmp_path, build_linear_model(weights, sigmoid=False), 'activation = "softmax"\nscore_class = 1')
    assert model.score(APPLICANTS) == build_approx(softmax(X @ weights.T, axis=1)[:, 1])


def test_inputs_option_feeds_embedding_and_numeric_tensors(tmp_path):
    offsets = np.array([[0.5], [-1], [0.1]], "float32")
    nodes = [
        helper.make_node("MatMul", ["numbers", "weight"], ["a"]),
        helper.make_node("Gather", ["embedding", "codes"], ["b"]),
        helper.make_node("Add", ["a", "b"], ["logit"]),
        helper.make_node("Sigmoid", ["logit"], ["output"]),
    ]
    inputs = {"numbers": (TensorProto.FLOAT, ["n", 3]), "codes": (TensorProto.INT64, ["n"])}
    exported = build_graph(nodes, inputs, weight=WEIGHTS.astype("float32")[:, None], embedding=offsets)
    options = f'inputs = {{ numbers = {NUMBERS}, codes = "region" }}\nencode.region = {{ codes = {REGIONS} }}'
    model = load_model(tmp_path, exported, options, WITH_REGION)
    expected = expit(X @ WEIGHTS + offsets[APPLICANTS["region"].cat.codes, 0])
    expected[:2] = np.nan  # nulls and unseen categories have no code
    applicants = APPLICANTS.assign(region=pd.Categorical([None, "West", *APPLICANTS["region"][2:]]))
    assert model.score(applicants) == build_approx(expected)
    assert model.rejected_features == ["region"]


def test_string_in_numeric_input_is_unscorable_not_null(tmp_path):
    matrix = np.column_stack([X, APPLICANTS["region"].cat.codes]).astype("float32")
    forest = RandomForestClassifier(3, random_state=0).fit(matrix, Y)
    model = load_model(tmp_path, to_onnx(forest, matrix[:1]), system=WITH_REGION)
    assert np.isnan(model.score(APPLICANTS)).all()
    with pytest.raises(InputError, match="requires a numeric input for region"):
        load_model(tmp_path, model.proto, system=WITH_REGION.replace('"category"', '"category", recourse = ["East"]'))
    coded = APPLICANTS.assign(region=pd.Categorical(APPLICANTS["region"].cat.codes.astype(str)))
    assert model.score(coded) == build_approx(forest.predict_proba(matrix)[:, 1])


@pytest.mark.parametrize("rejected_rate", [0.0002, 0.5, 1])
def test_rejected_rows_are_isolated_with_bounded_call_count(tmp_path, monkeypatch, rejected_rate):
    exported, expected = export_pipeline(APPLICANTS)
    model = load_model(tmp_path, exported, system=WITH_REGION)
    rows = np.arange(30_000) % len(APPLICANTS)
    rejected_mask = np.random.default_rng(0).random(len(rows)) < rejected_rate
    applicants = APPLICANTS.take(rows).assign(
        region=pd.Categorical(np.where(rejected_mask, "West", APPLICANTS["region"].take(rows)))
    )
    calls, run_session = [], onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *args: calls.append(1) or run_session(*args))
    assert model.score(applicants) == build_approx(np.where(rejected_mask, np.nan, expected[rows]))
    assert rejected_mask.any()
    assert 0 < len(calls) < (30 if rejected_rate < 1 else 210)


def test_tree_ensemble_matches_scikit_learn(tmp_path):
    tree = DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, APPLICANTS["p"])
    model = load_model(tmp_path, to_onnx(tree, X[:1]))
    trees = model.find_tree_predictor().trees
    assert not model.is_remote
    np.testing.assert_array_equal(trees.extract_inputs(extract_columns(APPLICANTS, NUMBERS)), X)
    leaf_values = tree.tree_.value[tree.tree_.children_left == -1].ravel()
    assert trees.weights[trees.mode == LEAF_MODE].ravel() == build_approx(leaf_values)


@pytest.mark.parametrize("options", [{}, {"batch": 7, "view": [7, 1]}], ids=["dynamic batch", "fixed batch"])
def test_linear_predictor_returns_logits(tmp_path, options):
    model = load_model(tmp_path, build_linear_model(**options))
    predictor = model.find_linear_predictor()
    assert model.find_tree_predictor() is None
    assert predictor.column_features == [{name} for name in NUMBERS]
    margins = predictor.extract_inputs(extract_columns(APPLICANTS, NUMBERS)) @ predictor.weights
    assert margins.ravel() == build_approx(X @ WEIGHTS)


def test_empty_input_returns_empty_scores(tmp_path):
    assert load_model(tmp_path, export_pipeline(APPLICANTS)[0], system=WITH_REGION).score(APPLICANTS[:0]).shape == (0,)


def build_external_data_model(location):
    model = build_linear_model()
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, "weights.bin")
    weight.ClearField("raw_data")
    constant = helper.make_node("Constant", [], ["weight"], value=weight)
    if location == "attribute":
        model.graph.node.insert(0, constant)
    elif location == "subgraph":
        branch = helper.make_graph([], "branch", [], [], [weight])
        model.graph.node.insert(0, helper.make_node("If", ["flag"], ["weight"], then_branch=branch))
    elif location == "function":
        model.functions.append(helper.make_function("local", "weights", [], ["weight"], [constant], []))
    elif location == "sparse":
        model.graph.sparse_initializer.add().values.CopyFrom(weight)
    if location != "initializer":
        del model.graph.initializer[:]
    return model


@pytest.mark.parametrize("location", ["initializer", "attribute", "subgraph", "function", "sparse"])
def test_external_data_is_rejected_in_every_location(tmp_path, location):
    with pytest.raises(InputError, match="external_data=False"):
        load_model(tmp_path, build_external_data_model(location))


def test_rejected_value_is_not_written_to_stderr(tmp_path, capfd):
    model = load_model(tmp_path, export_pipeline(APPLICANTS)[0], system=WITH_REGION)
    assert np.isnan(model.score(APPLICANTS[:3].assign(region=pd.Categorical(["West"] * 3)))).all()
    assert capfd.readouterr() == ("", "")


def build_dynamic_width_model():
    model = build_linear_model(np.ones(4))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    return model


@pytest.mark.parametrize(
    ("build_model", "options", "message"),
    [
        (lambda: pickle.dumps(LogisticRegression()), "", "is a pickle"),
        (lambda: b"", "", "is not an ONNX model"),
        (lambda: b'{"learner": {}}', "", "is not an ONNX model"),
        (lambda: build_linear_model().SerializeToString()[:90], "", "is not an ONNX model"),
        (lambda: get_public_data("insurance/unloadable.onnx").read_bytes(), "", "every numeric input as float32"),
        (lambda: build_linear_model(np.ones(5)), "", "requires 5 columns, got 3 from income, debt, age"),
        (build_dynamic_width_model, "", "inference failed on a synthetic row"),
        (lambda: export_pipeline(APPLICANTS)[0], "", "input 'region' is not in"),
        (build_linear_model, 'output = "logits"', r"outputs \(output\), got 'logits'"),
        (build_linear_model, "score_class = 0", "outputs only the score of class 1"),
        (build_linear_model, 'inputs.x = ["age"]', r"model's inputs \(input\)"),
        (build_linear_model, 'inputs.input = ["incme"]', "Did you mean 'income'"),
        (build_linear_model, 'encode.age = { codes = ["old"] }', 'needs type = "category"'),
        (build_linear_model, "batch = 10", "batch only goes with url"),
        (lambda: to_onnx(GaussianNB().fit(X, LABELS), X[:1]), "score_class = 1", r"classes \(bad, good\), got '1'"),
        (lambda: to_onnx(GaussianNB().fit(X, LABELS), X[:1]), 'output = "output_label"', "must be numeric"),
    ],
)
def test_invalid_model_or_options_raise_on_load(tmp_path, build_model, options, message):
    with pytest.raises(InputError, match=message):
        load_model(tmp_path, build_model(), options)


def test_file_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="exceeds the size limit"):
        load_model(tmp_path, build_linear_model())


def test_reloaded_model_reuses_session_and_forgets_rejected_values(tmp_path, monkeypatch):
    exported, expected = export_pipeline(APPLICANTS)
    first = load_model(tmp_path, exported, system=WITH_REGION)
    first.score(APPLICANTS.assign(region=pd.Categorical(["West", *APPLICANTS["region"][1:]])))
    assert first.rejected_features == ["region"]

    monkeypatch.delattr(onnxruntime, "InferenceSession")
    second = load_model(tmp_path, exported, system=WITH_REGION)
    assert second.rejected_features == []
    assert second.score(APPLICANTS) == build_approx(expected)
