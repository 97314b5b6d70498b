"""Marks the figures by group that the checks other than fairness cannot give for an estimated attribute."""

from collections.abc import Iterable

from lookback.analysis.context import AuditContext
from lookback.analysis.estimated.group_weights import describe_missing_record
from lookback.analysis.output import CheckOutput, RawItem, RawMeasure
from lookback.formatting import format_list

# For each check, a metric that shows that it had the inputs for figures by group, and the metric of those figures.
_METRICS_BY_CHECK = {
    "drift": (("ks", "psi", "score_ks", "amount_ks", "favourable_rate_change"), "group_mix_psi"),
    "explanation": (("importance",), "disparity_driver"),
    "recourse": (("recourse_rate",), "recourse_rate"),
    "stress": (("borderline_share",), "borderline_share"),
    "versions": (("model_favourable_rate",), "model_impact_ratio"),
}


def append_unassessed_groups(context: AuditContext, check: str, output: Iterable[RawItem]) -> CheckOutput:
    """Yield `output`, then for each estimated attribute a measure that says why it has no figures by group."""
    overall_metrics, group_metric = _METRICS_BY_CHECK.get(check, ((), ""))
    has_inputs = False
    for item in output:
        has_inputs |= isinstance(item, RawMeasure) and item.metric in overall_metrics and not item.missing
        yield item
    attributes = context.system.estimated if has_inputs else {}
    for attribute in attributes:
        missing = describe_missing_record(format_list(attributes), "only the fairness section compares those")
        yield RawMeasure(check, group_metric, feature=attribute, missing=missing)
