"""Reports the repeated profiles that stand in for subjects in a log without `log.subject`."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.proportions import build_exact_fields
from lookback.analysis.subjects import count_period_subjects


def measure_repeated_profiles(context: AuditContext) -> CheckOutput:
    if context.system.log.subject:
        return
    if repeat_count := context.decision_count - count_period_subjects(context):
        fields = build_exact_fields(repeat_count, context.decision_count)
        yield RawMeasure("coverage", "repeated_profile_rate", population="records", **fields)
