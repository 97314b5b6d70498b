"""Times the drift check against Evidently's drift preset and NannyML's univariate drift.

Each tool starts from typed frames in memory, after a warm-up, and its fastest run is reported.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks import peers
from benchmarks.workload import Workload
from lookback.analysis.cohorts.periods import load_reference
from lookback.checks import drift
from lookback.checks.drift.column_pairs import build_feature_pairs
from lookback.checks.drift.univariate import measure_column_drift
from lookback.config import Bundle
from lookback.evaluation.policy import build_metric_registry
from lookback.evaluation.verdicts import evaluate_measure
from lookback.results import Measure
from lookback.results.details.drift import DistributionShiftDetail
from lookback.services.audits.file_audit import load_audit_context

SHIFTED_FEATURES = ["c1", "x0", "x5"]


def make_drifted_log(workload, size):
    log = workload.generate_decisions(size)
    log["x0"] *= 1.2
    log["x5"] *= 0.8
    log.loc[log.index % 2 == 0, "c1"] = "v0"
    return log


def time_fastest_run(repeat_count, compute_measures, context):
    """Return the wall and CPU time of the fastest run, and its measures. Only the loaded records stay cached."""
    reference = load_reference(context).context
    scopes = [context, reference, *context.shards, *reference.shards]
    initial_caches, timings = [dict(scope.cache) for scope in scopes], []
    for _ in range(repeat_count + 1):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        output = list(compute_measures(context))
        timings.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
        for scope, initial_cache in zip(scopes, initial_caches, strict=True):
            scope.cache.clear()
            scope.cache.update(initial_cache)
    return min(timings[1:]), [item for item in output if isinstance(item, Measure)]


def measure_feature_drift(context):
    return measure_column_drift(context, build_feature_pairs(context), 0.95)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--reference-rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    workload = Workload()
    features = [*workload.numeric_features, *workload.categories]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        bundle = Bundle.load(workload.write_system(directory, reference_rows=options.reference_rows))
        log = make_drifted_log(workload, options.rows)
        current_path, baseline_path = directory / "current.parquet", directory / "baseline.parquet"
        log[features].to_parquet(current_path)
        pd.read_parquet(directory / "reference.parquet")[features].to_parquet(baseline_path)
        context, _ = load_audit_context(bundle, log, None, None, {}, None)
        del log
        check_timing, measures = time_fastest_run(options.repeats, drift.compute_measures, context)
        features_timing, feature_measures = time_fastest_run(options.repeats, measure_feature_drift, context)
        peer_arguments = (baseline_path, current_path, options.repeats)
        nannyml = peers.run_script("nannyml", peers.PEERS_DIRECTORY / "nannyml_drift.py", *peer_arguments)
        evidently = peers.run_script("evidently", peers.PEERS_DIRECTORY / "evidently_drift.py", *peer_arguments)

    registry = build_metric_registry(bundle.system)
    failed_features = sorted(
        {m.feature for m in measures if m.feature and evaluate_measure(m, registry, bundle.system).status == "fail"}
    )
    assert failed_features == evidently["answer"] == SHIFTED_FEATURES, (failed_features, evidently["answer"])
    statistics = {
        m.feature: m.get_detail(DistributionShiftDetail).chi_square if m.metric == "psi" else m.value
        for m in feature_measures
        if m.metric in ("ks", "psi")
    }
    for feature in features:
        # The absolute tolerance allows for NannyML's KS, which it estimates from a histogram at this size.
        actual, expected = statistics[feature], nannyml["answer"][feature]
        assert math.isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-3), (feature, actual, expected)

    print(f"{options.rows:,} against {options.reference_rows:,} rows of {len(features)} features")
    print(f"Evidently and Lookback both find {', '.join(failed_features)}; KS and chi-square agree with NannyML's.\n")
    print(f"{'':44}{'wall':>9}{'CPU':>9}")
    for peer_label, peer_timing, lookback_label, lookback_timing, target_speedup in (
        ("Evidently, drift preset", evidently["time"], "Lookback, with joint drift and a scenario", check_timing, 10),
        ("NannyML, KS and chi-square", nannyml["time"], "Lookback, features one by one", features_timing, 2),
    ):
        for label, (wall_seconds, cpu_seconds) in ((peer_label, peer_timing), (lookback_label, lookback_timing)):
            print(f"{label:44}{wall_seconds:7.2f} s{cpu_seconds:7.2f} s")
        wall_speedup, cpu_speedup = (
            peer / lookback for peer, lookback in zip(peer_timing, lookback_timing, strict=True)
        )
        print(f"{f'times as fast (target {target_speedup})':>44}{wall_speedup:9.1f}{cpu_speedup:9.1f}")


if __name__ == "__main__":
    main()
