"""Compares exact SHAP values with shap's model-agnostic explainer on the same ONNX file, and times one profile.

Times are CPU time. Lookback's include parsing the graph and selecting the method; shap's exclude its compilation.
"""

import argparse
import statistics
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import shap
from scipy.special import logit

import lookback
from benchmarks.workload import Workload, create_plain_session
from lookback.analysis.explanations.explainers import build_explainer
from lookback.config import Bundle
from lookback.records.decisions import Decisions
from lookback.services.audits.file_audit import load_audit_context
from tests.support.common import copy_example

BACKGROUND_SIZE = 100
SHAP_ROW_COUNT = 10


class AdditiveWorkload(Workload):
    @cached_property
    def onnx(self):
        from skl2onnx import to_onnx
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        training = self.generate_people(30_000, seed=1)
        rows, repaid = self.to_matrix(training), training["risk"].cat.codes.astype(np.int64)
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, repaid)
        return to_onnx(model, rows[:1]).SerializeToString()


def measure_cpu_time(operation):
    """Return the result of `operation()` and its CPU time in seconds."""
    start = time.process_time()
    return operation(), time.process_time() - start


def compare_with_shap(name, workload, size, directory):
    bundle = Bundle.load(workload.write_system(directory, reference_rows=BACKGROUND_SIZE))
    context, _ = load_audit_context(bundle, workload.generate_decisions(size), None, None, {}, None)
    explainer = build_explainer(context, "v1")
    rows = explainer.scorer.to_matrix(Decisions.concat([shard.decisions for shard in context.shards]).features)
    scores = explainer.scorer.score_rows(rows)
    attributions, lookback_seconds = measure_cpu_time(lambda: explainer.shap_explainer.compute_exact(rows, scores))

    dtypes = {feature: pd.CategoricalDtype(values) for feature, values in workload.categories.items()}

    def to_tensor(matrix):
        columns = pd.DataFrame(explainer.scorer.to_columns(matrix))
        return workload.to_matrix(columns.astype(dtypes))

    session = create_plain_session(workload.onnx)
    link = logit if attributions.method.scale.unit == "log-odds" else np.asarray
    output_names = [session.get_outputs()[1].name]
    permutation_explainer = shap.PermutationExplainer(
        lambda x: link(session.run(output_names, {"X": x.astype(np.float32)})[0][:, 1].astype(float).clip(0, 1 - 1e-7)),
        shap.maskers.Independent(to_tensor(attributions.method.background), BACKGROUND_SIZE),
        seed=0,
    )
    permutation_explainer(to_tensor(rows[:1]), silent=True)
    estimates, shap_seconds = measure_cpu_time(
        lambda: permutation_explainer(to_tensor(rows[:SHAP_ROW_COUNT]), silent=True)
    )
    relative_error = (
        np.abs(estimates.values - attributions.values[:SHAP_ROW_COUNT]).sum() / np.abs(estimates.values).sum()
    )
    assert relative_error < 0.1, "shap's estimate is far from the exact values"
    lookback_ms, shap_ms = lookback_seconds / size * 1000, shap_seconds / SHAP_ROW_COUNT * 1000
    print(
        f"{name:9} {lookback_ms:9.4f} {shap_ms:9.1f} {shap_ms / lookback_ms:7.0f}x "
        f"{relative_error:9.2%} {attributions.max_additivity_error:12.1e}"
    )


def measure_profile_latency(directory):
    system, log = copy_example("insurance", directory)
    explainer, profiles = lookback.Explainer(system), pd.read_csv(log).query("tier == 'high'").to_dict("records")
    print(f"\nOne unfavourable insurance profile, warm, ms ({len(profiles)} profiles)")
    for name, recourse in (("score and reasons", False), ("with recourse", True)):
        times = [
            measure_cpu_time(partial(explainer.explain, profile, recourse=recourse))[1] * 1000 for profile in profiles
        ]
        print(f"{name:18} median {statistics.median(times):.1f}, 99th percentile {np.quantile(times, 0.99):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    size = parser.parse_args().rows
    print(f"ms per row for {size:,} decisions of 20 features, against {BACKGROUND_SIZE} background rows")
    print(f"{'model':9} {'Lookback':>9} {'shap':>9} {'ratio':>8} {'L1 error':>9} {'sum - score':>12}")
    with tempfile.TemporaryDirectory() as directory:
        workloads = {"additive": AdditiveWorkload(), "boosted": Workload(), "forest": Workload(forest=True)}
        for name, workload in workloads.items():
            compare_with_shap(name, workload, size, Path(directory, name))
        measure_profile_latency(Path(directory, "insurance"))


if __name__ == "__main__":
    main()
