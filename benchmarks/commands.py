"""Time CLI commands as subprocesses, on the examples and on input shapes other than the default workload."""

import argparse
import json
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.service import measure_seconds, run_private_service
from benchmarks.workload import MONTH, Workload, create_plain_session, encode_messages
from lookback.local.workers import run_workers
from lookback.services.systems.registration import register_system
from tests.support.common import copy_example, run_cli


def time_command(label, *arguments):
    duration = measure_seconds(lambda: run_cli(*arguments))
    print(f"{label:48}{duration:7.1f} s", flush=True)
    return duration


def time_audit(label, system_file, log_path):
    time_command(f"audit, {label}", "audit", system_file, log_path, "--out", system_file.parent / "out")
    assert not json.loads((system_file.parent / "out" / "results.json").read_text())["manifest"]["crashed"]


def time_examples(directory, _size):
    time_command("--help", "--help")
    for name in ("german", "compas"):
        time_audit(name, *copy_example(name, directory / name))


def time_shapes(directory, size):
    size = size or 100_000
    for label, workload in {
        "default workload": Workload(),
        "200 features": Workload(feature_count=200),
        "500 groups": Workload(race_count=500),
    }.items():
        workload.generate_decisions(size).to_csv(directory / "log.csv", index=False)
        time_audit(f"{size:,} rows of CSV, {label}", workload.write_system(directory), directory / "log.csv")

    workload = Workload()
    log, system = workload.generate_decisions(size), workload.write_system(directory)
    (directory / "long.jsonl").write_bytes(
        b"\n".join(encode_messages(log.assign(notes="Called back on Monday. " * 200)))
    )
    time_audit("JSON Lines with 4.6 kB of text each", system, directory / "long.jsonl")
    log.to_excel(directory / "log.xlsx", index=False)
    time_audit("xlsx", system, directory / "log.xlsx")

    feature_names = [*workload.numeric_features, *workload.categories]
    nested = log.drop(columns=feature_names).assign(
        application=[{"form": row} for row in log[feature_names].to_dict("records")]
    )
    (directory / "nested.jsonl").write_bytes(b"\n".join(encode_messages(nested)))
    pd.read_parquet(directory / "reference.parquet").rename(
        columns={name: f"application.form.{name}" for name in feature_names}
    ).to_parquet(directory / "reference.parquet")
    text = system.read_text()
    for name in feature_names:
        text = text.replace(f"\n{name} = {{ type", f'\n{name} = {{ field = "application.form.{name}", type')
    system.write_text(text)
    time_audit("nested JSON Lines", system, directory / "nested.jsonl")


def time_wide_systems(directory, size):
    size = size or 10_000
    workload, rng = Workload(), np.random.default_rng(0)
    extra_attributes = {f"attribute{index}": rng.choice(list("abc"), size) for index in range(7)}
    workload.generate_decisions(size).assign(**extra_attributes).to_csv(directory / "log.csv", index=False)
    extra_toml = "".join(f"\n[protected.{name}]" for name in extra_attributes)
    system = workload.write_system(directory, reference_rows=size, extra_toml=extra_toml)
    time_audit(f"{size:,} rows, ten protected attributes", system, directory / "log.csv")

    workload = Workload(feature_count=2_000)
    workload.generate_decisions(size).to_csv(directory / "log.csv", index=False)
    system = workload.write_system(directory, reference_rows=size)
    time_audit(f"{size:,} rows, 2,000 features", system, directory / "log.csv")


def time_endpoint(directory, size):
    size = size or 100_000
    workload = Workload()
    session = create_plain_session(workload.onnx)

    class SlowModelHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            rows = pd.DataFrame(**json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dataframe_split"])
            for name, values in workload.categories.items():
                rows[name] = rows[name].astype("category").cat.set_categories(values)
            response_body = json.dumps(
                {"predictions": session.run(None, {"X": workload.to_matrix(rows)})[1].tolist()}
            ).encode()
            time.sleep(0.1)
            self.send_response(200)
            self.send_header("Content-Length", str(len(response_body)))
            self.end_headers()
            self.wfile.write(response_body)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64  # Lookback sends concurrent requests.

    with Server(("127.0.0.1", 0), SlowModelHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        system = workload.write_system(directory)
        url = f'url = "http://127.0.0.1:{server.server_port}/invocations"'
        system.write_text(system.read_text().partition('file = "model.onnx"')[0] + url)
        workload.generate_decisions(size).to_csv(directory / "log.csv", index=False)
        time_audit("an endpoint that takes 0.1 s a call", system, directory / "log.csv")
        server.shutdown()


def time_stored_commands(_directory, size):
    workload, size = Workload(), size or 1_000_000
    with run_private_service() as (directory, _):
        register_system(workload.write_system(directory))
        log = workload.generate_decisions(size)
        log.to_csv(directory / "log.csv", index=False)
        duration = time_command(f"push, {size:,} rows of CSV", "push", "bench", directory / "log.csv")
        print(f"  {size / duration:,.0f} records a second")
        with run_workers(directory / "workers.log"):
            time_command(
                "run, with those records still queued",
                "run",
                "bench",
                "--period",
                MONTH.label,
                "--out",
                directory / "out",
            )
        time_command("verify", "verify", directory / "out" / "report.pdf")
        time_command("explain, a stored decision", "explain", "bench", log["id"][log["result"] == "declined"].iloc[0])
        time_command("erase, by id", "erase", "bench", "--id", log["id"].iloc[1])


PARTS = {
    "examples": time_examples,
    "shapes": time_shapes,
    "width": time_wide_systems,
    "endpoint": time_endpoint,
    "stored": time_stored_commands,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), default=list(PARTS))
    parser.add_argument("--size", type=int, help="number of generated decisions")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[part](Path(directory), options.size)


if __name__ == "__main__":
    main()
