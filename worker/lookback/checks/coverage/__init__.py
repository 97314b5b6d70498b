"""Measures how much of the log is usable, and whether the supplied models made its decisions."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.checks.coverage.completeness import measure_labelled_rate, measure_missing_values
from lookback.checks.coverage.feature_values import measure_links, measure_undeclared_codes
from lookback.checks.coverage.overrides import measure_overrides
from lookback.checks.coverage.registration import measure_unregistered_versions
from lookback.checks.coverage.repeats import measure_repeated_profiles
from lookback.checks.coverage.replay import measure_replay
from lookback.checks.coverage.reused_ids import measure_reused_ids


def compute_measures(context: AuditContext) -> CheckOutput:
    yield from measure_replay(context)
    yield from measure_reused_ids(context)
    if not context.decision_count:
        return
    # This counts records and shows nobody's treatment, so it includes the subjects that disclosure excludes.
    yield from measure_unregistered_versions(context.unfiltered or context)
    yield from measure_undeclared_codes(context)
    yield from measure_links(context)
    yield from measure_missing_values(context)
    yield from measure_repeated_profiles(context)
    yield from measure_labelled_rate(context)
    yield from guard_model_measures(context, measure_overrides(context), RawMeasure("coverage", "override_rate"))
