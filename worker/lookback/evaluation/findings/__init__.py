"""Builds findings from the failed measures and the previous report."""

import msgspec
from msgspec.structs import replace

from lookback.config import System
from lookback.evaluation.findings.grouping import ConsequenceIds, group_failures, is_same_comparison, merge_consequences
from lookback.evaluation.findings.sentences import (
    describe_amount,
    describe_lower_rates,
    describe_other_groups,
    describe_segments,
    describe_standouts,
)
from lookback.evaluation.findings.stages import describe_stages
from lookback.evaluation.findings.trends import (
    OpenTrend,
    collect_failure_keys,
    find_reversed_findings,
    get_cause_key,
    get_primary_causes,
    split_by_trend,
    swap_new_suffix,
    update_inactive_findings,
)
from lookback.evaluation.templates import render_metric_template
from lookback.results import Cause, Finding, Measure, Result
from lookback.results.metrics import MetricRegistry
from lookback.value_labels import ValueLabeller

_CONSEQUENCE_SENTENCE = " The scores are not calibrated either."
_WITHHELD_NEXT_STEP = "Review what drives the gap; change the rule, or record why it is needed."


def build_findings(
    measures: list[Measure], registry: MetricRegistry, system: System, previous: Result | None
) -> list[Finding]:
    """Return the open findings by descending importance, then the findings of `previous` that have no failure."""
    previous_findings = [finding for finding in previous.findings if finding.trend != "resolved"] if previous else []
    failures_by_id = group_failures(measures, registry, system)
    consequence_ids = merge_consequences(failures_by_id, registry)
    unmerged_findings = [finding for finding in previous_findings if finding.id not in consequence_ids.values()]
    reversed_findings = find_reversed_findings(unmerged_findings, measures, previous, registry)
    previous_findings = [finding for finding in previous_findings if finding not in reversed_findings]
    previous_keys = collect_failure_keys(previous_findings)
    labelled_measures = ValueLabeller.from_system(system).apply(measures)
    open_findings = [
        _build_finding(finding_id, trend, causes, labelled_measures, registry, system, consequence_ids)
        for base_id, failed_measures in failures_by_id.items()
        for finding_id, trend, causes in split_by_trend(base_id, failed_measures, previous_keys, consequence_ids)
    ]
    current_keys = collect_failure_keys(open_findings)
    inactive_findings = [
        finding
        for finding in previous_findings
        if current_keys.isdisjoint(get_cause_key(finding, cause) for cause in get_primary_causes(finding))
    ]
    resolved_findings = [replace(finding, trend="resolved") for finding in reversed_findings]
    resolved_ids = {finding.id for finding in resolved_findings}
    for finding in open_findings:
        finding.id = swap_new_suffix(finding.id) if finding.id in resolved_ids else finding.id
    return [*open_findings, *resolved_findings, *update_inactive_findings(inactive_findings, measures, registry)]


def _build_finding(
    finding_id: str,
    trend: OpenTrend,
    causes: list[Measure],
    labelled_measures: list[Measure],
    registry: MetricRegistry,
    system: System,
    consequence_ids: ConsequenceIds,
) -> Finding:
    primary_measure = causes[0]
    definition = registry[primary_measure.check, primary_measure.metric]
    labelled_causes = ValueLabeller.from_system(system).apply(causes)
    disjoint_causes = [m for m in labelled_causes if is_same_comparison(labelled_causes[0], m)]
    affected_counts = [
        "" if m.withheld else render_metric_template(definition.affected_count, m, system) for m in disjoint_causes
    ]
    return Finding(
        id=finding_id,
        check=primary_measure.check,
        sentence=(primary_measure.reason or "")
        + describe_stages(labelled_causes[0], labelled_measures, system)
        + describe_other_groups(labelled_causes, registry)
        + "".join(describe_lower_rates(m, labelled_measures) for m in disjoint_causes)
        + describe_amount(causes, system)
        + describe_standouts(labelled_causes)
        + describe_segments(labelled_causes)
        + (_CONSEQUENCE_SENTENCE if any(m.key in consequence_ids and m.check != "validation" for m in causes) else ""),
        next_step=_WITHHELD_NEXT_STEP
        if primary_measure.withheld
        else render_metric_template(definition.next_step, primary_measure, system),
        people=sum(round(float(count)) for count in affected_counts if count) if affected_counts[0] else None,
        related=len(causes) - 1,
        trend=trend,
        causes=[
            replace(msgspec.convert(m, Cause, from_attributes=True), finding_id=consequence_ids.get(m.key))
            for m in causes
        ],
    )
