"""Reports the records that are lost because a different decision has the same id."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.proportions import build_exact_fields


def measure_reused_ids(context: AuditContext) -> CheckOutput:
    if context.repeated.reused:
        fields = build_exact_fields(context.repeated.reused, context.counts.received + context.repeated.total)
        yield RawMeasure("coverage", "reused_id_rate", population="records", **fields)
