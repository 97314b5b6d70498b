"""Audits of generated data that together produce most kinds of detail, series, case and control.

They use only the documented Python API, so they also run against release 0.1.0. As a script, this module writes
RELEASED_RESULTS_PATH:

    git worktree add ../release 67ba1c9
    PYTHONPATH=../release/worker python -P tests/support/sample_audits.py
"""

import gzip
import json
import tempfile
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import lookback

RELEASED_RESULTS_PATH = Path(__file__).parents[1] / "unit" / "results" / "fixtures" / "released_results.jsonl.gz"

COMMON_TABLES = """
[log]
id = "id"
time = "time"
subject = "customer"
model_version = "version"
[outcome]
field = "repaid"
favourable = [1]
[protected]
sex = {}
race = {}
[fairness]
explained_by = ["region"]
[features]
income = { type = "number", error = 0.05, recourse = "up" }
debt = { type = "number", error = 0.05 }
region = { type = "category" }
sex = { type = "category" }
[models.v1]
url = "{url}/v1"
[models.v2]
url = "{url}/v2"
challenger = true
"""
DECISION_SYSTEM = """
name = "loans"
reference = "reference.csv"
frameworks = ["nyc-local-law-144", "nist-ai-rmf"]
decision = { field = "result", favourable = ["yes"] }
score = { field = "score", favourable = "> 0.5" }
scenarios.recession.income = { factor = 0.8 }
[[report.attestations]]
framework = "nist-ai-rmf"
controls = ["MAP 1.5"]
by = "Head of risk"
on = 2026-01-15
until = 2027-12-31
document = "Risk policy 4"
"""
AMOUNT_SYSTEM = """
name = "limits"
frameworks = ["eu-ai-act"]
amount = { field = "score", favourable = "higher", actual = "repaid" }
"""


def compute_scores(applicants, intercept=0.0):
    margin = (applicants["income"] - 50) / 15 - (applicants["debt"] - 30) / 15 + (applicants["sex"] == "male")
    return expit(margin.to_numpy(float) + intercept).round(6)


def generate_log(row_count, seed, time, mean_income):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "id": [f"{seed}-{index}" for index in range(row_count)],
            "time": time,
            "customer": [f"{seed}-{index % (row_count - 20)}" for index in range(row_count)],
            "version": "v1",
            "income": rng.normal(mean_income, 15, row_count).round(2),
            "debt": rng.gamma(4, 8, row_count).round(2),
            "region": rng.choice(["east", "north", "south"], row_count),
            "sex": rng.choice(["female", "male"], row_count),
            "race": rng.choice(["Black", "White"], row_count),
        }
    )
    scores = compute_scores(log)
    # The scores are wrong in one region, so that the slice search has a result.
    is_repaid = rng.random(row_count) < np.where(log["region"] == "south", 1 - scores, scores)
    return log.assign(score=scores, result=np.where(scores > 0.5, "yes", "no"), repaid=is_repaid.astype(int))


class PredictionHandler(BaseHTTPRequestHandler):
    """Serves the models v1 and v2 in the format of `mlflow models serve`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        scores = compute_scores(pd.DataFrame(**request["dataframe_split"]), 0.3 if self.path == "/v2" else 0)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"predictions": scores.tolist()}).encode())

    def log_message(self, *arguments):
        pass


def run_sample_audits(directory):
    """Return the results of a system that makes decisions and of one that sets amounts. Both call HTTP models."""
    previous_month = generate_log(300, seed=1, time="2026-10-15", mean_income=60)
    previous_month.to_csv(directory / "reference.csv", index=False)
    log = pd.concat([previous_month, generate_log(600, seed=2, time="2026-11-15", mean_income=45)], ignore_index=True)
    system_path, results = directory / "system.toml", []
    with HTTPServer(("127.0.0.1", 0), PredictionHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for system_text in (DECISION_SYSTEM, AMOUNT_SYSTEM):
                url = f"http://127.0.0.1:{server.server_port}"
                system_path.write_text(system_text + COMMON_TABLES.replace("{url}", url))
                results.append(lookback.audit(system_path, log, period="2026-11", as_of=date(2027, 1, 1)))
        finally:
            server.shutdown()
    return results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        lines = [result.to_json() + b"\n" for result in run_sample_audits(Path(temporary_directory))]
    RELEASED_RESULTS_PATH.write_bytes(gzip.compress(b"".join(lines), mtime=0))
