"""The credentials and outages of an Open Inference Protocol endpoint, against a scripted loopback server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.errors import ServiceError
from lookback.models.loader import load_models
from lookback.models.remote import endpoint

ROWS = {"x": np.array([1.0, 2.0, 3.0])}


class EchoRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_json({"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1]}]})

    def do_POST(self):
        self.send_json({"outputs": json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]})

    def send_json(self, body):
        self.server.authorizations.append(self.headers["Authorization"])
        self.send_response(status := self.server.queued_statuses.pop(0) if self.server.queued_statuses else 200)
        self.end_headers()
        self.wfile.write(json.dumps(body if status == 200 else {"error": "failed"}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoRequestHandler) as server:
        server.authorizations, server.queued_statuses = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def load_model(server, feature_type="number", options=""):
    text = 'name = "echo"\nscore = { field = "s", favourable = "> 1" }\n'
    text += f'features.x.type = "{feature_type}"\n{options}\n'
    text += f'models.v1.url = "http://127.0.0.1:{server.server_port}/v2/models/echo/infer"'
    return load_models(Bundle(parse_system(text), text, {}))["v1"]


def test_token_is_sent_for_the_metadata_and_for_predictions(server, monkeypatch):
    monkeypatch.setenv(endpoint.TOKENS_ENV_VAR, f"127.0.0.1:{server.server_port}=secret")
    load_model(server)
    assert server.authorizations == ["Bearer secret"] * 2


@pytest.mark.parametrize("statuses", [[500], [500, 500, 500], [503, 429]])
def test_transient_failures_lose_no_row(server, statuses):
    server.queued_statuses += statuses
    model = load_model(server)
    server.queued_statuses += statuses
    assert model.score(ROWS).tolist() == [1, 2, 3]


def test_an_outage_is_not_mistaken_for_rejected_rows(server):
    model = load_model(server)
    server.queued_statuses += [500] * 100
    with pytest.raises(ServiceError, match=r"failed after 4 attempts\. Last error: HTTP 500"):
        model.score(ROWS)


@pytest.mark.parametrize(("row_count", "max_calls"), [(3, 1_000), (300, 20), (300, 1_000)])
def test_server_that_never_scores_a_category_is_an_outage(server, row_count, max_calls):
    server.queued_statuses += [200] + [500] * 1_000
    model = load_model(server, "category", f"models.v1.max_calls = {max_calls}")
    with pytest.raises(ServiceError, match="has scored no row"):
        model.score({"x": pd.Categorical(["1"] * row_count)})
    assert len(server.authorizations) < 210
