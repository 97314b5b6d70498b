"""Comparison of two results and of their inputs, for `lookback diff`, `lookback verify` and revisions."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from lookback import formatting
from lookback.period import Period
from lookback.results.measures import Measure
from lookback.results.result import Result

_COMPARED_FIELDS = ("value", "low", "high", "count", "n", "limit", "status", "reference", "gap")


class MeasureChange(Struct):
    """A measure that changed, was added (`before` is None) or was removed (`after` is None)."""

    before: Measure | None
    after: Measure | None

    @property
    def measure(self) -> Measure:
        measure = self.after or self.before
        assert measure is not None
        return measure

    @property
    def verdict_changed(self) -> bool:
        return (self.before and self.before.status) != (self.after and self.after.status)

    @property
    def has_failure(self) -> bool:
        return any(measure and measure.status == "fail" for measure in (self.before, self.after))


class ResultComparison(Struct):
    """The differences between two results. The field names are keys of the JSON output of `diff` and `verify`."""

    reasons: list[str]  # sentences on how the inputs differ
    counts: dict[str, tuple[Any, Any]]  # field of `Counts` -> (before, after)
    measures: list[MeasureChange]  # status changes first, and among them those from or to a failure
    findings_added: list[str]
    findings_gone: list[str]

    @property
    def is_match(self) -> bool:
        return not (self.counts or self.measures)


def compare_results(before: Result, after: Result) -> ResultComparison:
    old_measures, new_measures = ({measure.key: measure for measure in result.measures} for result in (before, after))
    changes = [
        MeasureChange(old_measures.get(key), new_measures.get(key))
        for key in new_measures | old_measures
        if not _are_measures_equal(old_measures.get(key), new_measures.get(key))
    ]
    old_findings, new_findings = (
        {finding.id: finding.sentence for finding in result.open_findings} for result in (before, after)
    )
    comparison = ResultComparison(
        reasons=list(_describe_input_changes(before, after)),
        counts=_diff_mappings(msgspec.to_builtins(before.counts), msgspec.to_builtins(after.counts)),
        measures=sorted(changes, key=lambda change: (not change.verdict_changed, not change.has_failure)),
        findings_added=[sentence for key, sentence in new_findings.items() if key not in old_findings],
        findings_gone=[sentence for key, sentence in old_findings.items() if key not in new_findings],
    )
    if not (comparison.is_match or comparison.reasons):
        comparison.reasons.append("The measures differ, although no input that is on record does.")
    return comparison


def describe_library_changes(before: Result, after: Result) -> list[str]:
    """Return "NAME (OLD to NEW)" for each library or packaged table whose version differs.

    One that only one result lists is omitted: it was not recorded, or the other system file does not use it.
    """
    changes = _diff_mappings(before.manifest.libraries, after.manifest.libraries)
    changes |= _diff_mappings(before.manifest.tables or {}, after.manifest.tables or {})
    return [f"{name} ({old} to {new})" for name, (old, new) in changes.items() if old and new]


def _are_measures_equal(before: Measure | None, after: Measure | None) -> bool:
    if before is None or after is None:
        return False
    return all(
        _is_close(msgspec.to_builtins(getattr(before, name)), msgspec.to_builtins(getattr(after, name)))
        for name in _COMPARED_FIELDS
    )


def _is_close(old: Any, new: Any) -> bool:
    """Return whether `old` equals `new`, with a tolerance for floats: rounding of sums varies between processors."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_close(old[key], new[key]) for key in old)
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12)
    return bool(old == new)


def _diff_mappings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return (old value, new value) for each key whose values differ. An absent key has the value None."""
    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}


def _describe_input_changes(before: Result, after: Result) -> Iterator[str]:
    if before.system.name != after.system.name:
        yield f"They are of different systems: {before.system.name} and {after.system.name}."
        return
    if before.period.label != after.period.label:
        yield f"They cover different periods: {before.period.title} and {after.period.title}."
    elif before.period.where != after.period.where:
        yield "They select different records with --where."
    else:
        yield from _describe_data_changes(before, after)
    yield from _describe_system_changes(before, after)
    if libraries := describe_library_changes(before, after):
        yield f"The software changed: {formatting.format_list(libraries)}."
    for check, (_, error) in _diff_mappings(before.manifest.crashed, after.manifest.crashed).items():
        yield f"The {check} check {'crashed this time' if error else 'had crashed, and has now run'}."


def _describe_data_changes(before: Result, after: Result) -> Iterator[str]:
    audited_period = after.period.label
    old_inputs, new_inputs = (result.manifest.inputs or {} for result in (before, after))
    changes_by_period = {
        period: _diff_mappings(old_inputs[period], new_inputs[period]) for period in new_inputs if period in old_inputs
    }
    received_delta = after.counts.received - before.counts.received
    if received_delta > 0:
        yield f"{formatting.format_count(received_delta, 'more decision')} arrived."
    elif received_delta < 0:
        yield f"The period holds {formatting.format_count(-received_delta, 'decision')} fewer."
    audited_period_changes = changes_by_period.pop(audited_period, {})
    for table, (old_summary, new_summary) in audited_period_changes.items():
        row_delta = (new_summary.count if new_summary else 0) - (old_summary.count if old_summary else 0)
        if table == "outcomes":
            yield (
                f"{formatting.format_count(row_delta, 'more outcome')} arrived."
                if row_delta > 0
                else "Outcomes were removed or replaced."
            )
        elif (version_delta := row_delta - max(received_delta, 0)) > 0:
            yield f"{formatting.format_count(version_delta, 'further version')} of decisions arrived."
        elif not received_delta:
            yield "Records were removed or replaced."
    for period, changed_tables in changes_by_period.items():
        if changed_tables and not (audited_period_changes and _contains_period(period, audited_period)):
            yield f"The {formatting.format_list(changed_tables)} of {period}, which this report also draws on, changed."
    old_erasure_count, new_erasure_count = before.manifest.erasures, after.manifest.erasures or 0
    if audited_period_changes and old_erasure_count is not None and new_erasure_count > old_erasure_count:
        yield "An erasure on request was carried out in between."
    if before.period.as_of != after.period.as_of:
        yield f"Outcomes are counted as of {after.period.as_of}, not {before.period.as_of}."


def _contains_period(outer: str, inner: str) -> bool:
    return Period.parse(outer).start <= Period.parse(inner).start < Period.parse(outer).end


def _describe_system_changes(before: Result, after: Result) -> Iterator[str]:
    limit_changes = _diff_mappings(before.system.policy, after.system.policy)
    file_changes = _diff_mappings(before.manifest.files, after.manifest.files)
    for metric, (old, new) in limit_changes.items():
        old_limit, new_limit = ("the default" if limit is None else f"{limit:g}" for limit in (old, new))
        yield f"The policy's limit on {metric} changed from {old_limit} to {new_limit}."
    for name, (old, new) in file_changes.items():
        kind = "model" if name.lower().endswith(".onnx") else "file"
        yield f"The {kind} {name} {'was added' if old is None else 'was dropped' if new is None else 'changed'}."
    if not (limit_changes or file_changes) and before.manifest.system_hash != after.manifest.system_hash:
        yield "The system file changed."
