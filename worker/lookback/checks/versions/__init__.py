"""Compares model versions and challengers."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.checks.versions.comparison import compare_models
from lookback.checks.versions.logged_rates import measure_logged_rates


def compute_measures(context: AuditContext) -> CheckOutput:
    yield from measure_logged_rates(context)
    yield from guard_model_measures(context, compare_models(context), RawMeasure("versions", "changed_rate"))
