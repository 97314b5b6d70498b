"""Times the group rates of one million decisions against Fairlearn on rows and against Aequitas's crosstabs."""

import argparse
import tempfile
import time
from pathlib import Path

import fairlearn.metrics as fairlearn_metrics
import numpy as np
from sklearn.metrics import precision_score

from benchmarks import peers
from benchmarks.workload import PROTECTED, Workload
from lookback.analysis.contingency import get_contingency_table
from lookback.checks import fairness
from lookback.checks.fairness.contrasts import compute_group_rates
from lookback.checks.fairness.decisions.selection_rates import compare_selection_rates
from lookback.checks.fairness.outcomes.error_rates import compare_error_rates, count_confusion_by_cell
from lookback.config import Bundle
from lookback.disclosure import apply_disclosure, prepare_context
from lookback.records.decisions import Decisions
from lookback.services.audits.file_audit import load_audit_context

RATE_FUNCTIONS = {
    "favourable_rate": fairlearn_metrics.selection_rate,
    "true_positive_rate": fairlearn_metrics.true_positive_rate,
    "false_positive_rate": fairlearn_metrics.false_positive_rate,
    "precision": precision_score,
}


def compute_rate_measures(context):
    context = prepare_context(context)
    selection_rates = compare_selection_rates(context)
    return list(apply_disclosure(context, [*selection_rates, *compare_error_rates(context)]))


def compute_crosstabs(context):
    """Return what Aequitas computes: four rates from the confusion counts of each single attribute."""
    tp, fp, fn, tn = count_confusion_by_cell(context)
    margins = get_contingency_table(context).single_margins
    return [compute_group_rates(margins, *counts) for counts in ((tp + fp, tn + fn), (tp, fn), (fp, tn), (tp, fp))]


def run_whole_check(context):
    context = prepare_context(context)
    return list(apply_disclosure(context, fairness.compute_measures(context)))


def measure_min_duration(compute, context, repeats=3):
    """Return the shortest duration of `compute`, each time on a copy of `context` with empty caches, and its output."""
    durations = []
    for _ in range(repeats):
        uncached_context = context.transform_decisions(lambda shard: shard.decisions)
        start = time.perf_counter()
        output = compute(uncached_context)
        durations.append(time.perf_counter() - start)
    return min(durations), output


def assert_rates_match(measures, fairlearn_frames, aequitas_rates):
    values = {(m.metric, tuple(m.group.items())): m.value for m in measures if m.group}
    for frame in fairlearn_frames:
        for _, row in frame.reset_index().iterrows():
            group = tuple(row[frame.index.names].items())
            expected = row[list(RATE_FUNCTIONS)].astype(float)
            assert np.allclose([values[metric, group] for metric in RATE_FUNCTIONS], expected)
    for attribute, name, rate in aequitas_rates:
        assert np.isclose(values["false_negative_rate", ((attribute, name),)], rate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--size", type=int, default=1_000_000, help="decisions; about 200,000 are needed to fill every intersection"
    )
    size, workload = parser.parse_args().size, Workload()
    with tempfile.TemporaryDirectory() as directory:
        bundle = Bundle.load(workload.write_system(directory))
        context, log = load_audit_context(bundle, workload.generate_decisions(size), None, None, {}, None)
        decisions = Decisions.concat(log.load_partitions(context.period))
        groups = decisions.groups.astype(str)
        favourable, outcomes = (decisions.get_column(name).astype(int) for name in ("favourable", "outcome"))
        log_path = Path(directory) / "log.csv"
        groups.assign(score=favourable, label_value=outcomes).to_csv(log_path, index=False)
        aequitas = peers.run_script("aequitas", peers.PEERS_DIRECTORY / "aequitas_crosstabs.py", log_path)

    start = time.perf_counter()
    frames = [
        fairlearn_metrics.MetricFrame(
            metrics=RATE_FUNCTIONS, y_true=outcomes, y_pred=favourable, sensitive_features=groups[attributes]
        ).by_group
        for attributes in [*([name] for name in PROTECTED), PROTECTED]
    ]
    fairlearn_seconds = time.perf_counter() - start
    rate_seconds, measures = measure_min_duration(compute_rate_measures, context)
    assert_rates_match(measures, frames, aequitas["rates"])
    check_seconds, _ = measure_min_duration(run_whole_check, context)
    crosstab_seconds, _ = measure_min_duration(compute_crosstabs, context)

    def print_speedup(label, seconds, baseline_seconds):
        print(f"  Lookback, {label}: {seconds:.2f} s, {baseline_seconds / seconds:.1f} times as fast")

    print(f"MetricFrame on rows, three attributes and their intersection, no intervals: {fairlearn_seconds:.1f} s")
    print_speedup("all intersections, with intervals and tests", rate_seconds, fairlearn_seconds)
    print_speedup("the whole check, with scores, strata and proxies", check_seconds, fairlearn_seconds)
    print(f"Aequitas's crosstabs: {aequitas['seconds']:.2f} s")
    print_speedup("the same statistics", crosstab_seconds, aequitas["seconds"])


if __name__ == "__main__":
    main()
