"""Identifies the findings, which are suppressed last and keep their verdict."""

import math

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.context import GroupKey, to_group_key
from lookback.results import Measure
from lookback.results.details.fairness import ParityDetail
from lookback.results.metrics import LIMIT_TOLERANCE, load_metric_registry


def list_cited_groups(measure: RawMeasure) -> list[GroupKey]:
    """Return the keys of the groups whose figures `measure` shows."""
    detail = measure.find_detail(ParityDetail)
    return [to_group_key(group) for group in (measure.group, measure.reference, detail and detail.group) if group]


def may_be_finding(context: AuditContext, measure: Measure) -> bool:
    """Return whether `measure` has a limit, and is significant or, without a p-value, beyond that limit."""
    if _get_limit(context, measure) is None:
        return False
    if measure.p is not None:
        return measure.significant
    return (value := (measure.gap or measure).value) is not None and _exceeds_limit(context, measure, value)


def suppress_estimates(context: AuditContext, measure: RawMeasure) -> None:
    """Withhold `measure` to protect another. A failure of a whole group with enough subjects keeps its verdict."""
    estimate = measure.gap or measure
    is_unbounded = estimate.value is None and estimate.low and estimate.high is None  # a zero denominator
    value, range_end = math.inf if is_unbounded else estimate.value, measure.detail.range_end
    if not (measure.withheld or measure.segment) and value is not None and may_be_finding(context, measure):
        values = [value] if range_end is None else [value, range_end]
        if measure.p is None:  # the whole interval must then be beyond the limit
            values += [bound for bound in (estimate.low, estimate.high) if bound is not None]
        has_one_sign = min(values) * max(values) >= 0
        measure.keeps_failure = has_one_sign and all(_exceeds_limit(context, measure, item) for item in values)
    measure.withheld = True


def _get_limit(context: AuditContext, measure: Measure) -> float | None:
    definition = load_metric_registry().get((measure.check, measure.metric))
    if definition is None or measure.descriptive:
        return None
    return context.system.policy.get(measure.metric, definition.limit)


def _exceeds_limit(context: AuditContext, measure: Measure, value: float) -> bool:
    if (limit := _get_limit(context, measure)) is None:
        return False
    direction = load_metric_registry()[measure.check, measure.metric].direction
    if direction == "higher_is_better":
        return limit - value > LIMIT_TOLERANCE
    return (abs(value) if direction == "two_sided" else value) - limit > LIMIT_TOLERANCE
