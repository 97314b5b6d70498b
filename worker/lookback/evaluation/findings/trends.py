"""Tracking of findings from one report to the next."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from lookback.evaluation.findings.grouping import ConsequenceIds, is_subgroup
from lookback.evaluation.verdicts import is_within_limit
from lookback.results import Cause, Finding, Measure, Result
from lookback.results.findings import NEW_ID_SUFFIX
from lookback.results.metrics import MetricRegistry

OpenTrend = Literal["new", "continuing"]
FailureKey = tuple[Any, ...]


def find_reversed_findings(
    findings: list[Finding], measures: list[Measure], previous: Result | None, registry: MetricRegistry
) -> list[Finding]:
    """Return the findings whose two-sided causes all fail again, but with the opposite sign.

    A rise does not continue a fall: the earlier finding is over, and the failure is a new one.
    """
    if not (previous and findings):
        return []
    previous_values = {m.key: (m.gap or m).value or 0 for m in previous.measures}
    failed_values = {m.key: (m.gap or m).value or 0 for m in measures if m.status == "fail"}

    def is_reversed(finding: Finding) -> bool:
        causes = [cause for cause in get_primary_causes(finding) if not cause.finding_id]
        definitions = [(cause, registry.get((finding.check, cause.metric))) for cause in causes]
        keys = [_get_measure_key(finding.check, c) for c, d in definitions if d and d.direction == "two_sided"]
        has_same_group_failure = any(
            cause.group and _get_measure_key(finding.check, cause) in failed_values.keys() - keys
            for cause, _ in definitions
        )
        signs = [previous_values.get(key, 0) * failed_values.get(key, 0) for key in keys]
        return bool(signs) and max(signs) < 0 and not has_same_group_failure

    return list(filter(is_reversed, findings))


def swap_new_suffix(finding_id: str) -> str:
    return finding_id.removesuffix(NEW_ID_SUFFIX) if finding_id.endswith(NEW_ID_SUFFIX) else finding_id + NEW_ID_SUFFIX


def _get_measure_key(check: str, cause: Cause) -> tuple[Any, ...]:
    return Measure(
        check, cause.metric, cause.group, cause.feature, cause.model, cause.scenario, cause.target, cause.segment
    ).key


def _get_failure_key(finding_id: str, measure: Measure | Cause) -> FailureKey:
    """Return a key for the group or feature that fails, independent of the metric.

    A group's key has only the check from `finding_id`, because an intersection can move between findings.
    """
    if measure.group:
        return finding_id.partition(":")[0], tuple(measure.group.items())
    return finding_id.removesuffix(NEW_ID_SUFFIX), measure.feature


def _get_cause_check(finding: Finding, cause: Cause) -> str:
    return cause.finding_id.partition(":")[0] if cause.finding_id else finding.check


def get_cause_measure_key(finding: Finding, cause: Cause) -> tuple[Any, ...]:
    return _get_measure_key(_get_cause_check(finding, cause), cause)


def get_cause_key(finding: Finding, cause: Cause) -> FailureKey:
    return _get_failure_key(cause.finding_id or finding.id, cause)


def collect_failure_keys(findings: list[Finding]) -> set[FailureKey]:
    return {get_cause_key(finding, cause) for finding in findings for cause in finding.causes}


def split_by_trend(
    finding_id: str, failed_measures: list[Measure], previous_keys: set[FailureKey], consequence_ids: ConsequenceIds
) -> Iterator[tuple[str, OpenTrend, list[Measure]]]:
    """Yield (id, trend, measures): twice if some groups or features are new and others failed before, else once."""

    def has_failed_before(measure: Measure) -> bool:
        return _get_failure_key(consequence_ids.get(measure.key, finding_id), measure) in previous_keys

    marginal_failures = [m for m in failed_measures if (m.group or m.feature) and not is_subgroup(m)]
    new_failures = [m for m in marginal_failures if not has_failed_before(m)]
    if 0 < len(new_failures) < len(marginal_failures):
        new_measure_keys = {m.key for m in new_failures}
        yield finding_id, "continuing", [m for m in failed_measures if m.key not in new_measure_keys]
        yield finding_id + NEW_ID_SUFFIX, "new", new_failures
    else:
        # The first measure gives the finding its sentence, so a new feature among the others does not make it new.
        is_continuing = any(map(has_failed_before, failed_measures[:1] if new_failures else failed_measures))
        yield finding_id, "continuing" if is_continuing else "new", failed_measures


def get_primary_causes(finding: Finding) -> list[Cause]:
    """Return the causes that are not intersections or segments, or all causes if there are no others.

    Those are often too small to pass, so they must not keep a finding on an attribute open.
    """
    return [cause for cause in finding.causes if not is_subgroup(cause)] or finding.causes


def update_inactive_findings(
    inactive_findings: list[Finding], measures: list[Measure], registry: MetricRegistry
) -> Iterator[Finding]:
    """Yield each finding as "resolved" if all its primary causes pass, else as "unconfirmed".

    Insufficient evidence never resolves a finding. If its check was assessed but none of its causes is measured (for
    example, after a model is retired), the finding is reported once as unconfirmed and then dropped.
    """
    evaluated_by_key = {m.key: m for m in measures if m.status} if inactive_findings else {}

    def find_current_measure(check: str, cause: Cause) -> Measure | None:
        # The group may have become the reference of its former reference. A conclusive month has no pooled scenario.
        for group, reference in ((cause.group, None), (cause.reference, cause.group)):
            for scenario in (cause.scenario, None):
                key = _get_measure_key(check, replace(cause, group=group, scenario=scenario))
                if (measure := evaluated_by_key.get(key)) and reference in (None, measure.reference):
                    return measure
        return None

    assessed_checks = {m.check for m in evaluated_by_key.values() if not m.missing}
    for finding in inactive_findings:
        causes = get_primary_causes(finding)
        current_measures = [find_current_measure(_get_cause_check(finding, cause), cause) for cause in causes]
        passed_measures = [m for m in current_measures if m and m.status == "pass"]
        if len(passed_measures) == len(causes):
            notes = (
                _describe_relaxed_limit(cause, measure, registry)
                for cause, measure in zip(causes, passed_measures, strict=True)
            )
            yield replace(finding, trend="resolved", sentence=finding.sentence + next(filter(None, notes), ""))
        elif finding.trend != "unconfirmed" or any(current_measures) or finding.check not in assessed_checks:
            yield replace(finding, trend="unconfirmed")


def _describe_relaxed_limit(cause: Cause, measure: Measure, registry: MetricRegistry) -> str:
    """Return a sentence with a leading space if `measure` would not pass at `cause.limit`, else an empty string."""
    previous_definition = replace(registry[measure.check, measure.metric], limit=cause.limit)
    if cause.limit is None or is_within_limit(measure, previous_definition):
        return ""
    return f" It now passes only because its limit was changed from {cause.limit:g} to {measure.limit:g}."
