"""Measure how an audit's time and memory grow with its decisions, and how its time falls with more workers.

workers  3M decisions of the default workload, on two single-core workers against one
stored   30M narrow records in Postgres, against 3M
parquet  100M narrow records in a Parquet file, against 3M
"""

import os
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from benchmarks.deployment import CHECKOUT, build_checkout_environment, run_deployment
from benchmarks.measurement import (
    build_parser,
    measure_alternately,
    measure_file_audit,
    print_ratio,
    require_free_disk,
    run_parts,
)
from benchmarks.workload import MONTH, Workload, iter_frames, write_parquet

_NARROW_SYSTEM = """\
name = "bench"
reference = "reference.parquet"
log = { id = "id", time = "decided_at" }
decision = { field = "result", favourable = ["approved"], unfavourable = ["declined"] }
score = { field = "p_good", favourable = "> 0.5" }
outcome = { field = "risk", favourable = ["good"], unfavourable = ["bad"] }
features = { income = { type = "number" }, product = { type = "category" } }
protected = { sex = {}, race = {} }
"""


def generate_narrow_decisions(seed, size, start_fraction=0, end_fraction=1):
    """Return decisions of nine fields, with random ids, in time order over a part of the month."""
    rng = np.random.default_rng(seed)
    log_incomes = rng.normal(size=size)
    scores = expit(0.6 + log_incomes + rng.normal(size=size)).round(6)
    month_seconds = (MONTH.end - MONTH.start).days * 86400
    offsets = np.linspace(start_fraction * month_seconds, end_fraction * month_seconds, size, endpoint=False)

    def build_categorical(codes, values):
        return pd.Categorical.from_codes(codes.astype(np.int8), values)

    return pd.DataFrame(
        {
            "id": pa.array(rng.integers(10**17, 9 * 10**18, size)).cast(pa.string()).to_pandas(),
            "decided_at": np.datetime64(MONTH.start, "s") + offsets.astype(int),
            "result": build_categorical(scores > 0.5, ["declined", "approved"]),
            "p_good": scores,
            "risk": build_categorical(rng.random(size) < scores, ["bad", "good"]),
            "income": np.exp(10.5 + log_incomes / 2).round(2),
            "product": build_categorical(rng.integers(4, size=size), ["card", "auto", "home", "personal"]),
            "sex": build_categorical(rng.integers(2, size=size), ["female", "male"]),
            "race": build_categorical(rng.geometric(0.55, size).clip(max=5) - 1, [f"r{i}" for i in range(5)]),
        }
    )


def iter_narrow_decisions(size):
    def generate_frame(start, end):
        return generate_narrow_decisions([size, start], end - start, start / size, end / size)

    return iter_frames(generate_frame, size)


def write_narrow_system(directory):
    generate_narrow_decisions(0, 100_000).to_parquet(Path(directory, "reference.parquet"))
    (path := Path(directory, "system.toml")).write_text(_NARROW_SYSTEM)
    return path


def measure_with_costs(deployment, audit_cores=None):
    """Measure a run, and print the duration of its phases and its bytes for each decision."""
    measurement = deployment.measure_audit(audit_cores=audit_cores)
    [start_entry] = deployment.list_log_entries("run started")
    for entry in deployment.list_log_entries("slices read"):  # a small run has none
        read_duration = datetime.fromisoformat(entry["time"]) - datetime.fromisoformat(start_entry["time"])
        read_seconds, decision_count = read_duration.total_seconds(), measurement.result["counts"]["audited"]
        print(
            f"    read {read_seconds:.1f} s, aggregate and render {measurement.seconds - read_seconds:.1f} s; "
            f"{entry['slices']} slices, whose output is {entry['bytes'] / decision_count:.0f} bytes a decision"
        )
    return print_temporary_bytes(measurement)


def print_temporary_bytes(measurement):
    byte_count = measurement.monitor.peak_temporary_bytes / measurement.result["counts"]["audited"]
    print(f"    {byte_count:.0f} bytes of temporary files a decision, at their peak")
    return measurement


def compare_worker_counts(options):
    workload, size = Workload(), options.size or 3_000_000
    require_free_disk(size * 2000)
    cores = sorted(os.sched_getaffinity(0))
    with run_deployment() as deployment:
        deployment.run_cli("register", workload.write_system(deployment.directory))
        deployment.load_decisions(workload.iter_decisions(size))
        functions = {
            "one worker": partial(measure_with_costs, deployment, cores[:1]),
            "two workers": partial(measure_with_costs, deployment, cores[:2]),
        }
        seconds = measure_alternately(functions, options.repeats, size)
    print_ratio(f"{size:,} decisions, one worker / two", seconds["one worker"], seconds["two workers"])


def compare_stored_sizes(options):
    large_size = options.size or 30_000_000
    require_free_disk(large_size * 700)

    def time_audit(size):
        with run_deployment() as deployment:
            deployment.run_cli("register", write_narrow_system(deployment.directory))
            deployment.load_decisions(iter_narrow_decisions(size))
            return measure_alternately({f"{size:,}": partial(measure_with_costs, deployment)}, options.repeats, size)

    _compare_sizes(time_audit, large_size // 10, large_size)


def compare_parquet_sizes(options):
    large_size = options.size or 100_000_000
    require_free_disk(large_size * 350)
    env = build_checkout_environment(CHECKOUT)

    def time_audit(size):
        with tempfile.TemporaryDirectory() as directory:
            write_parquet(iter_narrow_decisions(size), log_path := Path(directory, "log.parquet"))
            measure_audit = partial(measure_file_audit, write_narrow_system(directory), log_path, env=env)
            functions = {f"{size:,}": lambda: print_temporary_bytes(measure_audit())}
            return measure_alternately(functions, options.repeats, size)

    _compare_sizes(time_audit, large_size * 3 // 100, large_size)


def _compare_sizes(time_audit, small_size, large_size):
    [small_seconds], [large_seconds] = (time_audit(size).values() for size in (small_size, large_size))
    linear_seconds = small_seconds * large_size / small_size
    print_ratio(f"{large_size:,} decisions / linear from {small_size:,}", large_seconds, linear_seconds)


PARTS = {"workers": compare_worker_counts, "stored": compare_stored_sizes, "parquet": compare_parquet_sizes}

if __name__ == "__main__":
    run_parts(PARTS, build_parser(__doc__, PARTS, repeat_count=1).parse_args())
