"""Time scoring through Lookback against a direct onnxruntime call, and time the checks that use the scores."""

import argparse
import tempfile

import numpy as np
import onnxruntime
import pandas as pd

from benchmarks.explanations import measure_cpu_time
from benchmarks.workload import Workload
from lookback.analysis.scoring.scores import compute_model_scores
from lookback.checks import coverage, stress, versions
from lookback.config import Bundle
from lookback.records.decisions import Decisions
from lookback.services.audits.file_audit import load_audit_context


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count = parser.parse_args().rows
    workload = Workload()
    log = workload.generate_decisions(row_count)
    with tempfile.TemporaryDirectory() as directory:
        bundle = Bundle.load(workload.write_system(directory, reference_rows=100))
    context, _ = load_audit_context(bundle, log, None, None, {}, None)
    features = Decisions.concat([shard.decisions for shard in context.shards]).features
    model = context.models["v1"]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(workload.onnx, options)
    recoded = {name: pd.Categorical(features[name], values) for name, values in workload.categories.items()}
    matrix = workload.to_matrix(features.assign(**recoded))
    onnxruntime_scores, onnxruntime_seconds = measure_cpu_time(
        lambda: [row[1] for row in session.run(["probabilities"], {"X": matrix})[0]]
    )
    lookback_scores, lookback_seconds = measure_cpu_time(
        lambda: np.concatenate([compute_model_scores(shard, "v1") for shard in context.shards])
    )
    np.testing.assert_allclose(lookback_scores, onnxruntime_scores, atol=1e-6)
    print(f"CPU seconds for {row_count:,} decisions")
    print(f"  onnxruntime on a ready matrix  {onnxruntime_seconds:.2f}")
    speedup = onnxruntime_seconds / lookback_seconds
    print(f"  Lookback on the typed frame    {lookback_seconds:.2f}  ({speedup:.1f} times as fast)")

    for name, check in {"coverage": coverage, "stress": stress, "versions": versions}.items():
        _, check_seconds = measure_cpu_time(lambda check=check: list(check.compute_measures(context)))
        print(f"  {name + ' check, once scored':<30} {check_seconds:.2f}")
    single_rows = [features.iloc[[index]] for index in range(min(row_count, 1000))]
    _, total_seconds = measure_cpu_time(lambda: [model.score(row) for row in single_rows])
    print(f"One row: {total_seconds / len(single_rows) * 1000:.2f} ms")


if __name__ == "__main__":
    main()
