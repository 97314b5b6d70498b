"""The view of a report's page: its first page in brief, and how it differs from the revision that it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass

from lookback.rendering.measures import format_measure_label
from lookback.rendering.overview import Overview, build_overview
from lookback.rendering.tables import Cell, CellValue, Table, build_table
from lookback.results import Finding, Measure, Result
from lookback.results.diff import compare_results
from lookback.services.reviews.findings import TrackedFinding
from lookback.services.reviews.identity import compute_finding_id
from lookback.services.reviews.portfolio import ReportSummary
from lookback.value_labels import label_result


@dataclass(frozen=True)
class RevisionChanges:
    run: int | None  # of the replaced report, as is `revision`
    revision: int | None
    added_findings: list[str]
    removed_findings: list[str]
    table: Table | None  # the measures whose verdict changed


@dataclass(frozen=True)
class ReportPageView:
    report: ReportSummary
    system_title: str
    overview: Overview
    findings: list[tuple[Finding, TrackedFinding | None]]  # each as printed and as it is today, open ones first
    unanswered_count: int
    changes: RevisionChanges | None


def build_report_page_view(
    report: ReportSummary, result: Result, replaced_result: Result | None, tracked_findings: Sequence[TrackedFinding]
) -> ReportPageView:
    tracked_by_id = {finding.id: finding for finding in tracked_findings}
    findings = [
        (entry, tracked_by_id.get(compute_finding_id(report.system, report.where, entry)))
        for entry in sorted(result.findings, key=lambda entry: not entry.is_open)
    ]
    return ReportPageView(
        report=report,
        system_title=result.system.title,
        overview=build_overview(result),
        findings=findings,
        unanswered_count=len({item.id for _, item in findings if item and item.is_open and not item.response}),
        changes=_build_changes(label_result(replaced_result), label_result(result)) if replaced_result else None,
    )


def _build_changes(before: Result, after: Result) -> RevisionChanges:
    comparison, labels = compare_results(before, after), before.manifest.labels | after.manifest.labels
    rows: list[list[CellValue]] = [
        [
            labels.get(change.measure.metric, change.measure.metric),
            format_measure_label(change.measure, after.system.features),
            _build_status_cell(change.before),
            _build_status_cell(change.after),
        ]
        for change in comparison.measures
        if change.verdict_changed
    ]
    headers = ["Measure", "Of", *(f"Revision {result.manifest.revision}" for result in (before, after))]
    return RevisionChanges(
        before.manifest.run,
        before.manifest.revision,
        comparison.findings_added,
        comparison.findings_gone,
        build_table(headers, rows, max_rows=len(rows), text_column_count=len(headers)),
    )


def _build_status_cell(measure: Measure | None) -> CellValue:
    return Cell(status=measure.status) if measure and measure.status else None
