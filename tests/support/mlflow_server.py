"""A loopback HTTP server that implements the /invocations protocol of `mlflow models serve`."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pandas as pd
import pytest
from scipy.special import expit

from lookback.models.remote import endpoint
from tests.support.onnx_models import NUMBERS, REGIONS, WEIGHTS


class ReceivedRequest(NamedTuple):
    authorization: str | None
    row_count: int


class MlflowRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        rows = pd.DataFrame(**json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dataframe_split"])
        self.server.requests.append(ReceivedRequest(self.headers["Authorization"], len(rows)))
        queued_responses = self.server.queued_responses
        status, body = queued_responses.pop(0) if queued_responses else self.server.predict(rows)
        if status is None:
            time.sleep(body)
            return
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class MlflowServer(ThreadingHTTPServer):
    """Serves the logistic model with coefficients `WEIGHTS`, and rejects nulls and unknown regions with HTTP 400."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MlflowRequestHandler)
        self.requests = []
        # (status, body) pairs to send before any prediction. (None, seconds) disconnects after that delay.
        self.queued_responses = []
        self.format_prediction = lambda probability: [1 - probability, probability]
        self.host = f"127.0.0.1:{self.server_port}"
        self.table = f'[models.v1]\nurl = "http://{self.host}/invocations"\n'  # the TOML table for a system file

    def predict(self, rows):
        if rows.isna().any(axis=None) or ("region" in rows and not rows["region"].isin(REGIONS).all()):
            return 400, {"error_code": "BAD_REQUEST", "message": rows.to_csv()}
        probabilities = expit(rows[NUMBERS] @ WEIGHTS)
        return 200, {"predictions": [self.format_prediction(probability) for probability in probabilities]}


@pytest.fixture
def server(monkeypatch):
    """Yield a running `MlflowServer`, with the client's retry delays set to zero and no tokens configured."""
    monkeypatch.setattr(endpoint, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    monkeypatch.delenv(endpoint.TOKENS_ENV_VAR, raising=False)
    with MlflowServer() as mlflow_server:
        threading.Thread(target=mlflow_server.serve_forever, args=[0.01]).start()
        yield mlflow_server
        mlflow_server.shutdown()
