"""Revises the measures of a benign shift, so that their limits apply to the part that it leaves unexplained."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.checks.drift.benign_shifts import BenignShift, explain_shift
from lookback.checks.drift.column_pairs import build_column_pairs
from lookback.checks.drift.multivariate import estimate_joint_drift
from lookback.formatting import format_list
from lookback.results import Estimate, Measure
from lookback.results.details.drift import DistributionShiftDetail, DriftDetail

# Shifts that are each within their limit can make the joint test fail, so below this p-value they are explained too.
_MAX_CONTRIBUTING_P_VALUE = 0.05
_MAX_NAMED_FEATURES = 3


def revise_failures(context: AuditContext, measures: Sequence[Measure]) -> CheckOutput:
    """Yield a replacement for each of the evaluated `measures` that did not pass and has a benign explanation."""
    joint_shift = next((m for m in measures if m.metric == "joint_auc" and _needs_revision(m)), None)
    pairs = {(metric, pair.feature): pair for pair in build_column_pairs(context) for metric in pair.metrics}
    shifts_by_feature: dict[str, BenignShift] = {}
    for measure in measures:
        pair = pairs.get((measure.metric, measure.feature))
        if not (pair and measure.status and measure.p is not None and measure.scenario is None):
            continue
        needs_revision = _needs_revision(measure)
        may_contribute = joint_shift and pair.is_feature and measure.p < _MAX_CONTRIBUTING_P_VALUE
        if (needs_revision or may_contribute) and (shift := explain_shift(context, pair, measure)):
            if pair.is_feature and pair.feature:
                shifts_by_feature.setdefault(pair.feature, shift)
            if needs_revision:
                yield _revise_measure(measure, shift)
    if joint_shift and shifts_by_feature:
        yield from _revise_joint_drift(context, joint_shift, shifts_by_feature)


def _needs_revision(measure: Measure) -> bool:
    """Include inconclusive measures: one of the same shift would keep an earlier finding from being resolved."""
    return measure.significant and measure.status in ("fail", "inconclusive")


def _revise_joint_drift(
    context: AuditContext, measure: Measure, shifts_by_feature: dict[str, BenignShift]
) -> CheckOutput:
    residual = estimate_joint_drift(context, measure.confidence, equalized_features=shifts_by_feature)
    if not (residual.significant and (residual.value or 0) > (measure.limit or 0)):
        labels = format_list(map(context.system.get_feature_label, shifts_by_feature), _MAX_NAMED_FEATURES)
        note = f"That follows from the explained shift in {labels}."
        yield _revise_measure(measure, BenignShift("other shifts", note, residual))


def _revise_measure(measure: Measure, shift: BenignShift) -> RawMeasure:
    """Keep the value, which describes the shift. The residual becomes the `gap`, and supplies the p-value."""
    residual = shift.residual
    detail = replace(measure.get_detail(DriftDetail), explained_by=shift.cause, note=shift.note, input=None)
    if isinstance(detail, DistributionShiftDetail) and shift.cause in ("ties", "rounding"):
        detail.medians = detail.bin = detail.shares = None  # these would overstate the shift
    gap = residual.gap or Estimate(residual.value, residual.low, residual.high)
    unevaluated = replace(measure, gap=gap, p=residual.p, detail=detail, usable=None, status=None, reason=None)
    return RawMeasure(**asdict(unevaluated), subject_count=residual.subject_count)
