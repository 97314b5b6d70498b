"""`OpenInferenceModel` against MLServer, serving scikit-learn models on loopback."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import lookback
from lookback.config import Bundle
from lookback.errors import InputError, ServiceError
from lookback.models.base import CallBudgetError
from lookback.models.loader import load_models
from lookback.models.remote import endpoint
from tests.support.common import run_checks, write_system_file
from tests.support.interop import run_mlserver, write_served_model

SYSTEM = """
name = "loans"
log = { id = "id" }
score = { field = "score", favourable = "> 0.5" }
[features]
income = { type = "number", recourse = "up" }
years = { type = "integer" }
region = { type = "category" }
[models.v1]
"""
NUMBERS, REGIONS = ["income", "years"], ["east", "north", "west"]
ONLY_NUMBERS, PROBABILITIES = f"features = {NUMBERS}\n", 'output = "predict_proba"\n'

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"income": rng.normal(3, 1, 300), "years": rng.integers(0, 9, 300)})
ROWS["region"] = pd.Categorical(rng.choice(REGIONS, 300))
LABELS = (ROWS["income"] + ROWS["years"] / 4 + (ROWS["region"] == "east") + rng.logistic(size=300) > 4.3).astype(int)
ENCODED = np.column_stack([ROWS[NUMBERS], pd.get_dummies(ROWS["region"])])
MATRIX_MODEL = LogisticRegression().fit(ENCODED[:, :2], LABELS)
ENCODED_MODEL = LogisticRegression().fit(ENCODED, LABELS)
PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["region"]), (SimpleImputer(), NUMBERS)), LogisticRegression()
).fit(ROWS, LABELS)
PIPELINE_SCORES, MATRIX_SCORES = PIPELINE.predict_proba(ROWS)[:, 1], MATRIX_MODEL.predict_proba(ENCODED[:, :2])[:, 1]


def describe_tensor(name, datatype, *shape):
    return {"name": name, "datatype": datatype, "shape": shape}


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mlserver")
    outputs = [describe_tensor("predict", "INT64", -1, 1), describe_tensor("predict_proba", "FP64", -1, 2)]
    columns = [
        describe_tensor("region", "BYTES", -1),
        describe_tensor("years", "INT64", -1, 1),
        describe_tensor("income", "FP64", -1),
    ]
    for name, estimator, inputs in (
        ("columns", PIPELINE, columns),
        ("incomplete", PIPELINE, columns[:2]),
        ("matrix", MATRIX_MODEL, [describe_tensor("x", "FP32", -1, 2)]),
        ("single-row", MATRIX_MODEL, [describe_tensor("x", "FP64", 1, 2)]),
        ("encoded", ENCODED_MODEL, [describe_tensor("x", "FP64", -1, 5)]),
    ):
        write_served_model(directory, name, estimator, inputs=inputs, outputs=outputs)
    write_served_model(directory, "bare-columns", PIPELINE)
    write_served_model(directory, "bare-matrix", MATRIX_MODEL)
    with run_mlserver(directory) as url:
        yield url


@pytest.fixture
def write_system(server_url, tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    return lambda name, options="": write_system_file(tmp_path, f'{SYSTEM}url = "{server_url}/{name}/infer"\n{options}')


@pytest.fixture
def load_model(write_system):
    return lambda *arguments: load_models(Bundle.load(write_system(*arguments)))["v1"]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("columns", "batch = 70", PIPELINE_SCORES),
        ("columns/versions/1", "score_class = 0", 1 - PIPELINE_SCORES),
        ("bare-columns", PROBABILITIES, PIPELINE_SCORES),
        ("matrix", ONLY_NUMBERS, MATRIX_SCORES),
        ("matrix", f"inputs.x = {NUMBERS}", MATRIX_SCORES),
        ("bare-matrix", ONLY_NUMBERS + PROBABILITIES, MATRIX_SCORES),
        ("encoded", f"encode.region.one_hot = {REGIONS}", ENCODED_MODEL.predict_proba(ENCODED)[:, 1]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scores_equal_those_of_scikit_learn(load_model, name, options, expected):
    assert load_model(name, options).score(ROWS) == pytest.approx(expected, abs=1e-6)


def test_a_model_with_a_batch_dimension_of_one_is_called_for_each_row(load_model):
    model = load_model("single-row", ONLY_NUMBERS + "max_calls = 7")  # with the metadata and the synthetic row
    assert model.score(ROWS[:5]) == pytest.approx(MATRIX_SCORES[:5])
    with pytest.raises(CallBudgetError):
        model.score(ROWS[:1])


def test_only_the_rows_that_raise_in_the_server_or_cannot_be_sent_are_unscored(load_model):
    rows = ROWS.astype({"years": float, "region": object})
    rows.loc[0, "region"], rows.loc[7, "years"], rows.loc[9, "income"] = "south", np.nan, np.nan
    model = load_model("columns", "batch = 100")
    scores = model.score(rows.astype({"region": "category"}))
    assert np.flatnonzero(np.isnan(scores)).tolist() == [0, 7]
    assert np.delete(scores, [0, 7]) == pytest.approx(PIPELINE.predict_proba(rows.drop([0, 7]))[:, 1])
    assert sorted(model.rejected_features) == ["region", "years"]


def test_a_model_that_raises_for_every_row_fails_the_audit(load_model):
    with pytest.raises(ServiceError, match="has scored no row, and returned HTTP 500"):
        load_model("incomplete").score(ROWS[:3])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bare-matrix", ONLY_NUMBERS, 'set output = "predict_proba"'),
        ("columns", 'output = "score"', "the endpoint rejected a synthetic row: SKLearnModel only supports"),
        ("matrix", "", "the input 'x' has the shape [-1, 2], but its features fill 3 columns"),
        ("matrix", "inputs.y = ['income']", "the model has no input 'y'"),
        ("matrix", "inputs.x = ['income', 'age']", "'age' is not in [features]"),
        ("matrix", ONLY_NUMBERS + "encode.region.codes = ['a']", "Remove encode.region"),
        ("columns", ONLY_NUMBERS, "the input 'region' matches no feature"),
        ("absent", "", "returned HTTP 404"),
    ],
)
def test_a_mismatch_is_reported_when_the_model_is_loaded(load_model, name, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_model(name, options)


def test_audit_replays_the_log_and_explain_finds_recourse(write_system, tmp_path):
    ROWS.assign(score=PIPELINE_SCORES).rename_axis("id").to_csv(log := tmp_path / "log.csv")
    system = write_system("columns")
    replay = run_checks(["coverage"], system, log).find_measure(metric="replay_agreement")
    assert (replay.count, replay.n) == (300, 300)
    record_id = np.abs(PIPELINE_SCORES - 0.4).argmin()
    (change,) = lookback.Explainer(system, log=log).explain_id(record_id).plans[0].changes
    assert PIPELINE.predict_proba(ROWS.loc[[record_id]].assign(income=change.after))[0, 1] > 0.5
