"""`MlflowModel` against a loopback MLflow server."""

# ruff: noqa: F811 (test parameters shadow the imported `server` fixture)

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.errors import InputError, ServiceError
from lookback.models.base import CallBudgetError
from lookback.models.loader import load_models
from lookback.models.remote import endpoint
from tests.support.common import run_checks, write_system_file
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import SYSTEM, WITH_REGION, make_applicants

APPLICANTS = make_applicants()


def load_endpoint_model(server, options="", system=SYSTEM):
    text = system + server.table + options
    return load_models(Bundle(parse_system(text), text, {}))["v1"]


@pytest.mark.parametrize(
    ("format_prediction", "options"),
    [
        (lambda p: p, ""),
        (lambda p: [p, 1 - p], "score_class = 0"),
        (lambda p: {"good": p, "bad": 1 - p}, 'score_class = "good"'),
        (lambda p: {"p": p, "label": "good"}, 'output = "p"'),
    ],
)
def test_rows_are_sent_in_batches(server, format_prediction, options):
    server.format_prediction = format_prediction
    assert load_endpoint_model(server, f"batch = 250\n{options}").score(APPLICANTS) == pytest.approx(APPLICANTS["p"])
    assert sorted(request.row_count for request in server.requests) == [1, 100, 250, 250]


def test_endpoint_is_remote_and_exposes_no_internals(server):
    model = load_endpoint_model(server)
    assert (model.is_remote, model.find_tree_predictor(), model.find_linear_predictor()) == (True, None, None)


def test_concurrent_responses_map_to_their_rows_in_any_order(server):
    model, predict, barrier = (
        load_endpoint_model(server, "batch = 150"),
        server.predict,
        threading.Barrier(4, timeout=60),
    )

    def predict_in_reverse_order(rows):
        time.sleep(0.05 * (3 - barrier.wait()))
        return predict(rows)

    server.predict = predict_in_reverse_order
    assert model.score(APPLICANTS) == pytest.approx(APPLICANTS["p"])
    assert len(server.requests) == 5


def test_concurrency_drops_to_one_after_throttling(server):
    model, predict, lock = load_endpoint_model(server, "batch = 20"), server.predict, threading.Lock()

    def predict_or_throttle(rows):
        if not lock.acquire(blocking=False):
            return 429, {}
        time.sleep(0.02)
        lock.release()
        return predict(rows)

    server.predict = predict_or_throttle
    assert model.score(APPLICANTS) == pytest.approx(APPLICANTS["p"])
    assert len(server.requests) <= 1 + 30 + 7


def test_retries_of_concurrent_requests_respect_max_calls(server):
    model = load_endpoint_model(server, "batch = 100\nmax_calls = 9")
    server.queued_responses = [(503, {})] * 6
    with pytest.raises(CallBudgetError):
        model.score(APPLICANTS)
    assert len(server.requests) == 9


def test_nan_prediction_marks_row_unscorable(server):
    server.format_prediction = lambda p: p if p < 0.9 else float("nan")
    assert load_endpoint_model(server).score(APPLICANTS) == pytest.approx(
        APPLICANTS["p"].where(APPLICANTS["p"] < 0.9), nan_ok=True
    )


def test_boolean_categories_are_serialized_as_booleans(server):
    server.predict = lambda rows: (200, {"predictions": rows["region"].astype(bool).astype(float).tolist()})
    applicants = APPLICANTS[:2].assign(region=pd.Categorical(["false", "true"]))
    assert load_endpoint_model(server, system=WITH_REGION).score(applicants).tolist() == [0, 1]


def test_rejected_rows_are_isolated_with_bounded_request_count(server):
    rejected_mask = APPLICANTS.index % 3 > 0
    applicants = APPLICANTS.assign(
        region=pd.Categorical(np.where(APPLICANTS.index % 3 == 1, "West", APPLICANTS["region"])),
        debt=APPLICANTS["debt"].mask(APPLICANTS.index % 3 == 2),
    )
    model = load_endpoint_model(server, system=WITH_REGION)
    assert model.score(applicants) == pytest.approx(np.where(rejected_mask, np.nan, APPLICANTS["p"]), nan_ok=True)
    assert model.rejected_features == ["debt", "region"]
    assert len(server.requests) < 15


def test_transient_errors_are_retried(server):
    model = load_endpoint_model(server, 'timeout = "1s"')
    server.queued_responses = [(503, {}), (None, 1.2), (None, 0)]
    assert model.score(APPLICANTS) == pytest.approx(APPLICANTS["p"])
    server.queued_responses = [(500, {"message": "income 41234"})] * 4
    with pytest.raises(ServiceError, match=r"failed after 4 attempts\. Last error: HTTP 500\.$"):
        model.score(APPLICANTS)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((307, {}), "Redirects are not followed"),
        ((401, {}), "LOOKBACK_MODEL_TOKENS"),
        ((404, {}), "HTTP 404"),
        ((413, {}), "Set batch to less than 1000"),
        ((400, {"message": "Model is missing inputs ['term']."}), "missing inputs .'term'"),
        ((200, {"predictions": ["good"]}), "Serve probabilities"),
        ((200, {"predictions": [0.1, 0.2]}), "one numeric prediction per row"),
        ((200, {"predictions": [[0.5] * 300_000]}), "one numeric prediction per row"),
        ((200, "<html>"), "the response must be"),
    ],
)
def test_invalid_probe_response_raises_without_retry(server, response, message):
    server.queued_responses = [response]
    with pytest.raises(InputError, match=message):
        load_endpoint_model(server)
    assert len(server.requests) == 1


def test_token_is_sent_only_to_matching_host_and_port(server, monkeypatch):
    monkeypatch.setenv(endpoint.TOKENS_ENV_VAR, f"models.example.com=a 127.0.0.1=b localhost:{server.server_port}=c")
    load_endpoint_model(server)
    monkeypatch.setenv(endpoint.TOKENS_ENV_VAR, f"models.example.com=a {server.host}=c2VjcmV0==")
    load_endpoint_model(server)
    assert [request.authorization for request in server.requests] == [None, "Bearer c2VjcmV0=="]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://models.example.com/invocations", "needs https"),
        ("https://me:secret@models.example.com/invocations", "cannot hold a password"),
        ("https://models.example.com/invocations?key=secret", "cannot hold a password"),
        ("models.example.com", "is an address like"),
    ],
)
def test_parse_system_rejects_unsafe_url(url, message):
    with pytest.raises(InputError, match=message) as error_info:
        parse_system(SYSTEM + f'[models.v1]\nurl = "{url}"')
    assert "secret" not in str(error_info.value)


def test_endpoint_measures_are_marked_not_recomputable(server, tmp_path):
    result = run_checks(["stress", "coverage"], write_system_file(tmp_path, SYSTEM + server.table), APPLICANTS)
    assert result.find_measure(metric="replay_agreement").status == "pass"
    assert all((not measure.detail.recomputable) == (measure.model == "v1") for measure in result.measures)


def test_measures_exceeding_max_calls_are_not_assessed(server, tmp_path):
    result = run_checks(
        ["stress", "coverage"], write_system_file(tmp_path, SYSTEM + server.table + "max_calls = 5"), APPLICANTS
    )
    assert len(server.requests) <= 5
    assert result.find_measure(metric="flip_rate").reason == "Supply a larger max_calls for the model v1."
    assert result.find_measure(metric="replay_agreement").status == "pass"


@pytest.mark.parametrize("handle_unknown", ["ignore", "error"])
@pytest.mark.parametrize("code_types", [(int, int), (str, str), (int, str), (str, int)])
def test_category_codes_have_the_type_that_the_model_was_trained_on(server, code_types, handle_unknown):
    codes = pd.DataFrame({"region": APPLICANTS["region"].cat.codes + 1, "grade": (APPLICANTS["debt"] > 30) * 10})
    training = APPLICANTS.assign(**codes.astype(dict(zip(codes, code_types, strict=True))))
    preprocessing = make_column_transformer((OneHotEncoder(handle_unknown=handle_unknown), list(codes)))
    model = make_pipeline(preprocessing, LogisticRegression()).fit(training, training["repaid"])

    def predict_without_signature(rows):
        try:
            return 200, {"predictions": model.predict_proba(rows.reindex(columns=list(training))).tolist()}
        except (TypeError, ValueError):
            return 400, {"error_code": "BAD_REQUEST"}

    server.predict = predict_without_signature
    endpoint_model = load_endpoint_model(server, system=WITH_REGION + 'grade = { type = "category" }\n')
    scores = endpoint_model.score(APPLICANTS.assign(**codes.astype(str).astype("category")))
    assert scores == pytest.approx(model.predict_proba(training)[:, 1])
    assert len(server.requests) < 12


@pytest.mark.parametrize(
    "message",
    [
        "Failed to enforce schema of data 'x' with schema 'y'. Error: Model is missing inputs ['term'].",
        "Failed to enforce model input schema. Please check your input data.",
    ],
)
def test_schema_error_is_reported_at_load_with_or_without_details(server, message):
    server.queued_responses = [(400, {"error_code": "BAD_REQUEST", "message": message})]
    with pytest.raises(InputError, match="rejected a synthetic row"):
        load_endpoint_model(server, system=WITH_REGION)


def test_each_thread_has_its_own_call_budget(server):
    model = load_endpoint_model(server, "max_calls = 2")
    model.score(APPLICANTS)

    def score_twice():
        model.reset_call_budget()
        return [model.score(APPLICANTS) for _ in range(2)]

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(score_twice).result()[1] == pytest.approx(APPLICANTS["p"])
    model.reset_call_budget()
    model.score(APPLICANTS)
    model.score(APPLICANTS)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.reset_call_budget).result()
    with pytest.raises(CallBudgetError):
        model.score(APPLICANTS)


def test_encode_rescales_a_number_and_rejects_categories(server):
    model = load_endpoint_model(server, "encode.debt = { scale = 0.01 }")
    assert model.score(APPLICANTS.assign(debt=APPLICANTS["debt"] / 100)) == pytest.approx(APPLICANTS["p"])
    with pytest.raises(InputError, match="one_hot and codes only go with file"):
        load_endpoint_model(server, 'encode.region = { codes = ["East"] }', WITH_REGION)
    with pytest.raises(InputError, match="no numeric feature region"):
        load_endpoint_model(server, "encode.region = { scale = 2 }", WITH_REGION)
