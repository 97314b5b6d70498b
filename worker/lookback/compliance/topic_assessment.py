"""Assessment of one evidence topic from a period's evaluated measures."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from lookback import formatting
from lookback.compliance.catalogue import Topic, load_named_topics
from lookback.config import System
from lookback.config.stages import OVERALL_TARGET
from lookback.results import Measure, Status
from lookback.results.controls import EvidenceState
from lookback.results.details.fairness import MeanDifferenceDetail, RateComparisonDetail
from lookback.results.limits import (
    compute_relative_excess,
    format_on_limit_scale,
    get_gap_prefix,
    is_headline_measure,
)
from lookback.results.measures import MIN_USABLE_PROPORTION
from lookback.results.metrics import get_metric_definition
from lookback.value_labels import ValueLabeller


@dataclass(frozen=True)
class TopicAssessment:
    state: EvidenceState
    summary: str
    check: str | None = None
    next_step: str | None = None


def assess_topic(
    topic: Topic, measures: list[Measure], system: System, min_value: float | None = None
) -> TopicAssessment:
    """Return the state of the evidence on `topic`. `min_value` is the framework's own lower limit, if it has one."""
    topic_measures = _select_topic_measures(topic, measures)
    if min_value is not None:
        # A framework's minimum concerns known groups.
        topic_measures = [m for m in topic_measures if "unknown" not in (m.group or {}).values()]
    has_finding = any(m.status == "fail" for m in topic_measures)
    if min_value is not None:
        topic_measures = _apply_framework_minimum(topic_measures, min_value)
    primary_measures = [m for metric in topic.primary_metrics for m in topic_measures if m.metric == metric]
    computed_measures = [m for m in primary_measures if m.value is not None or m.status == "inconclusive"]

    def build_assessment(
        state: EvidenceState, measure: Measure, suffix: str = "", next_step: str | None = None
    ) -> TopicAssessment:
        return TopicAssessment(state, f"{_describe_measure(measure, system)}{suffix}.", measure.check, next_step)

    if failed_measures := [m for m in topic_measures if m.status == "fail"]:
        measure = _find_leading_failure(failed_measures)
        suffix = f", past the limit of {format_on_limit_scale(measure, measure.limit)}"
        subject = "the finding" if has_finding else "this gap to the group with the highest rate"
        return build_assessment("against", measure, suffix, f"Act on {subject}, or record why it stands.")
    if not computed_measures:
        return _build_unassessed_topic(topic, primary_measures)
    if inconclusive_measures := [m for m in topic_measures if m.status == "inconclusive" and is_headline_measure(m)]:
        measure = _find_worst_measure(inconclusive_measures, topic)
        next_step = "Audit a longer period, or fix what the section names."
        return build_assessment("lacking", measure, ", which is inconclusive", next_step)
    # An unassessed measure counts only if another measure of the same metric was computed: a score in points, for
    # example, has an accuracy but no calibration error.
    computed_metrics = {m.metric for m in computed_measures}
    unassessed_measures = [m for m in primary_measures if m.missing and m.metric in computed_metrics]
    if unassessed := next((m for m in unassessed_measures if not _is_beyond_estimation(m, system)), None):
        return TopicAssessment("lacking", f"{topic.title}: assessed only in part.", unassessed.check, unassessed.reason)
    if passed_measures := [m for m in primary_measures if m.status == "pass"]:
        measure = _find_worst_measure(passed_measures, topic)
        suffix = f", within the limit of {format_on_limit_scale(measure, measure.limit)}"
        return build_assessment("for", measure, suffix + _describe_unassessed_groups(unassessed_measures, system))
    measure = _find_representative_measure(computed_measures)
    if not topic.descriptive:
        next_step = f"Set a limit for {measure.metric} under [policy]."
        return build_assessment("lacking", measure, ", with no limit set", next_step)
    replayed_models = {m.model for m in measures if m.metric == "replay_agreement" and m.status == "pass"}
    if measure.model is not None and measure.model not in replayed_models:
        next_step = "Supply the model that made the logged decisions."
        return build_assessment("lacking", measure, ", from a model not shown to reproduce the log", next_step)
    return build_assessment("for", measure)


def _is_beyond_estimation(measure: Measure, system: System) -> bool:
    """Return whether an unassessed `measure` is of two estimated attributes crossed, or of a minor estimated group.

    A group is minor if the compared groups of its attribute hold MIN_USABLE_PROPORTION of the decisions.
    """
    if not (measure.group and measure.group.keys() <= system.estimated.keys()):
        return False
    return len(measure.group) > 1 or (measure.usable or 0) >= MIN_USABLE_PROPORTION


def _describe_unassessed_groups(measures: list[Measure], system: System) -> str:
    """Return a sentence, between a leading full stop and no final one, or "" if there are no `measures`."""
    labeller = ValueLabeller.from_system(system)
    labels = dict.fromkeys(
        f"estimated {' with '.join(group)}"
        if len(group) > 1
        else formatting.format_group_label(labeller.label_group(group))
        for measure in measures
        if (group := measure.group)
    )
    return f". Not assessed: {'; '.join(labels)}" if labels else ""


def _select_topic_measures(topic: Topic, measures: list[Measure]) -> list[Measure]:
    assigned_metrics = {metric for named_topic in load_named_topics().values() for metric in named_topic.metrics}
    assigned_metrics.update(topic.excluded_metrics)
    topic_metrics = topic.metrics
    return [
        measure
        for measure in measures
        if measure.metric in topic_metrics
        or (measure.check == topic.default_for_check and measure.metric not in assigned_metrics)
    ]


def _apply_framework_minimum(measures: list[Measure], min_value: float) -> list[Measure]:
    """Return `measures`, with each pass or fail made inconclusive unless it also holds at the limit `min_value`.

    A passed ratio is restated against the group with the highest rate, which need not be the declared reference group.
    """
    highest_by_reference: dict[str, Measure] = {}
    for measure in sorted(filter(_is_main_measure, measures), key=lambda m: m.value or 0):
        if measure.reference and measure.status and (measure.value or 0) > 1:
            highest_by_reference[str(measure.reference)] = measure

    def apply_minimum(measure: Measure) -> Measure:
        estimate = measure.gap or measure
        if measure.status not in ("pass", "fail") or (value := estimate.value) is None:
            return measure
        if measure.status == "fail":
            return replace(measure, limit=min_value, status="fail" if value < min_value else "inconclusive")
        low = value if estimate.low is None else estimate.low
        is_failed = False
        highest = highest_by_reference.get(str(measure.reference)) if _is_main_measure(measure) else None
        if highest and highest.value and highest is not measure:
            value, low = value / highest.value, low / highest.value
            is_failed = (measure.high or math.inf) < min_value * (highest.low or 0)
            measure = replace(measure, value=value, reference=highest.group)
        status: Status = "fail" if is_failed else "pass" if low >= min_value else "inconclusive"
        return replace(measure, limit=min_value, status=status)

    return [apply_minimum(measure) for measure in measures]


def _is_main_measure(measure: Measure) -> bool:
    return not (measure.scenario or measure.segment or measure.target)


def _build_unassessed_topic(topic: Topic, primary_measures: list[Measure]) -> TopicAssessment:
    check = primary_measures[0].check if primary_measures else None
    if primary_measures and all(m.withheld for m in primary_measures):
        return TopicAssessment("lacking", f"{topic.title}: too few people to show.", check, "Audit a longer period.")
    required_input = next((m.missing for m in primary_measures if m.missing), topic.required_input)
    return TopicAssessment("lacking", f"{topic.title}: not assessed.", check, f"Supply {required_input}.")


def _find_leading_failure(measures: list[Measure]) -> Measure:
    """Return the worst measure of the metric that leads the finding, since another metric may name another group."""
    return min(measures, key=lambda m: (m.is_subgroup, -get_metric_definition(m).priority, -compute_relative_excess(m)))


def _find_worst_measure(measures: list[Measure], topic: Topic) -> Measure:
    """Return the measure with the largest relative excess, preferring whole groups and then primary metrics."""
    rank_by_metric = {metric: rank for rank, metric in enumerate(topic.primary_metrics)}

    def get_sort_key(measure: Measure) -> tuple[bool, int, float]:
        rank = rank_by_metric.get(measure.metric, len(rank_by_metric))
        return measure.is_subgroup, rank, -compute_relative_excess(measure)

    return min(measures, key=get_sort_key)


def _find_representative_measure(measures: list[Measure]) -> Measure:
    """Return the first metric's measure that is farthest from its null value, preferring overall, main measures."""
    definition = get_metric_definition(measures[0])

    def get_sort_key(measure: Measure) -> tuple[int, bool, float]:
        distance = abs((measure.value or 0) - definition.null_value)
        # A ratio has no overall measure, so that of an intersection can represent it.
        return (
            0 if definition.style == "ratio" else len(measure.group or ()),
            measure.scenario not in (None, "main"),
            -distance,
        )

    return min((m for m in measures if m.metric == measures[0].metric), key=get_sort_key)


def _describe_target(target: str, system: System) -> str:
    if any(stage.name == target for stage in system.stages):
        return f"stage “{target}”"
    if system.ranking and target.startswith("top_"):
        return formatting.humanize_identifier(target)
    return "overall" if target == OVERALL_TARGET else f"decision “{target}”"


def _describe_measure(measure: Measure, system: System) -> str:
    """Return the measure's label and value, such as "Adverse impact ratio, women: 0.72"."""
    measure = ValueLabeller.from_system(system).apply(measure)
    detail = measure.find_detail(MeanDifferenceDetail)
    label_parts = [
        get_metric_definition(measure).label,
        "score" if detail and detail.kind == "score" else measure.feature and system.get_field_label(measure.feature),
        formatting.format_group_label(measure.group) if measure.group else None,
        _describe_target(measure.target, system) if measure.target else None,
        f"within {rates.stratum_kind}"
        if measure.gap and (rates := measure.find_detail(RateComparisonDetail))
        else None,
        f"where {formatting.format_segment_phrase(measure.segment)}" if measure.segment else None,
    ]
    label, value = ", ".join(filter(None, label_parts)), (measure.gap or measure).value
    if value is None:
        return f"{label}: {'withheld' if measure.detail.is_withheld_failure else 'too little to go on'}"
    return f"{label}: {get_gap_prefix(measure)}{format_on_limit_scale(measure, value)}"
