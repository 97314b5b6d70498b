"""The sentences of a finding that say where in a funnel its gap arises."""

from lookback import formatting
from lookback.config import System
from lookback.config.stages import OVERALL_TARGET
from lookback.results import Measure, filter_measures, find_measure
from lookback.results.details.fairness import RateComparisonDetail


def describe_stages(failure: Measure, measures: list[Measure], system: System) -> str:
    """Return sentences with a leading space on the stages and the requisitions of `failure`, or "" if it has none."""
    detail = failure.find_detail(RateComparisonDetail)
    if not (system.stages or system.log.requisition) or not detail or failure.is_subgroup or failure.scenario:
        return ""
    if detail.target_kind == "stage":
        fails_overall = filter_measures(measures, group=failure.group, target=[None, OVERALL_TARGET], status="fail")
        return "" if fails_overall else " The end-to-end measures alone do not show this."
    if detail.target_kind not in (None, "overall"):
        return ""
    overall = find_measure(
        measures, metric=failure.metric, group=failure.group, reference=failure.reference, target=OVERALL_TARGET
    )
    within = _describe_requisitions(overall) if overall and detail.target_kind is None else ""
    return within + _describe_origin(failure, measures, [stage.name for stage in system.decided_stages])


def _describe_requisitions(overall: Measure) -> str:
    if overall.gap is None or overall.gap.value is None:
        return ""
    ratio = formatting.format_against_limit(overall.gap.value, overall.limit)
    qualifier = "" if overall.significant else ", which is not statistically significant"
    return f" Within requisitions, the ratio is {ratio}{qualifier}."


def _describe_origin(failure: Measure, measures: list[Measure], stage_names: list[str]) -> str:
    """Name the stages that fail for the group or, if none does, the one with the widest significant gap."""
    ratios = filter_measures(measures, group=failure.group, target=stage_names, segment=None, method=None)
    ratios = [m for m in ratios if m.metric in ("impact_ratio", "adverse_ratio")]
    failed_names = [name for name in stage_names if filter_measures(ratios, target=name, status="fail")]
    impact_ratios = filter_measures(ratios, metric="impact_ratio")
    if failed_names and (first := find_measure(impact_ratios, target=failed_names[0])):
        later_names = formatting.format_list(f"“{name}”" for name in failed_names[1:])
        return f" The gap opens at {_describe_stage(first)}{f', and widens at {later_names}' if later_names else ''}."
    if lower_ratios := [m for m in impact_ratios if m.significant and ((m.gap or m).value or 0) < 1]:
        widest = min(lower_ratios, key=lambda m: (m.gap or m).value or 0)
        return f" No single stage is past its limit. The gap is widest at {_describe_stage(widest)}."
    return " The records do not show at which stage the gap opens." if stage_names else ""


def _describe_stage(ratio: Measure) -> str:
    if ratio.withheld:
        return f"the stage “{ratio.target}”"
    rate, reference_rate = map(formatting.format_rate, ratio.compared_rates)
    reference = formatting.format_group_phrase(ratio.reference)
    return f"the stage “{ratio.target}” ({rate} passed, against {reference_rate} of {reference})"
