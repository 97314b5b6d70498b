"""Drift of the features, outputs and group mix from a baseline, and the simulated effect of declared shifts."""

from lookback.analysis import AuditContext, CheckOutput
from lookback.checks.drift.column_pairs import build_column_pairs
from lookback.checks.drift.multivariate import measure_joint_drift
from lookback.checks.drift.revisions import revise_failures
from lookback.checks.drift.scenarios import measure_scenarios
from lookback.checks.drift.univariate import measure_column_drift
from lookback.stats.multiple_testing import DRIFT_ALPHA, get_bonferroni_confidence

__all__ = ["compute_measures", "revise_failures"]


def compute_measures(context: AuditContext) -> CheckOutput:
    pairs = build_column_pairs(context)
    column_test_count = sum(len(pair.computable_metrics) for pair in pairs if not pair.is_descriptive)
    confidence = get_bonferroni_confidence(DRIFT_ALPHA, column_test_count + 1)  # the last is the joint test
    yield from measure_column_drift(context, pairs, confidence)
    yield from measure_joint_drift(context, confidence)
    yield from measure_scenarios(context)
