"""Runs optbinning and MLServer, which `scripts/setup --dev` installs apart from Lookback's own packages."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import joblib

from lookback.local.processes import find_free_port
from tests.support.common import wait_until

INTEROP_DIRECTORY = Path(sys.prefix) / "interop"


def get_interop_environment():
    assert INTEROP_DIRECTORY.is_dir(), f"{INTEROP_DIRECTORY} does not exist: run scripts/setup --dev"
    # They are installed without bytecode, since few of their modules are used.
    return os.environ | {"PYTHONPATH": str(INTEROP_DIRECTORY), "PYTHONDONTWRITEBYTECODE": ""}


def write_served_model(directory, name, estimator, **metadata):
    """Write a scikit-learn model for MLServer. `metadata` may have `inputs` and `outputs`."""
    (directory / name).mkdir()
    joblib.dump(estimator, directory / name / "model.joblib")
    settings = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"version": "1"}}
    (directory / name / "model-settings.json").write_text(json.dumps(settings | metadata))


@contextmanager
def run_mlserver(directory):
    """Serve the models in `directory` on loopback, and yield the URL that their names are appended to."""
    ports = {"http_port": find_free_port(), "grpc_port": find_free_port()}
    settings = {"host": "127.0.0.1", "metrics_endpoint": None, "parallel_workers": 0, "debug": False, **ports}
    (directory / "settings.json").write_text(json.dumps(settings))
    url, log_path = f"http://127.0.0.1:{ports['http_port']}/v2/models", directory / "server.log"
    names = [path.parent.name for path in directory.glob("*/model-settings.json")]
    command = [sys.executable, "-c", "from mlserver.cli import main; main()", "start", "."]
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, cwd=directory, env=get_interop_environment(), stdout=log, stderr=log)

    def is_ready():
        assert process.poll() is None, log_path.read_text()
        try:
            return all(client.get(f"{url}/{name}/ready").is_success for name in names)
        except httpx.TransportError:
            return False

    try:
        with httpx.Client(trust_env=False) as client:
            wait_until(is_ready)
        yield url
    finally:
        process.kill()
        process.wait()
