"""The view of the whole report."""

from dataclasses import dataclass

from lookback.rendering.components import SectionLink
from lookback.rendering.pages.appendices import AppendicesView, build_appendices_view
from lookback.rendering.pages.controls import ControlsView, build_controls_view
from lookback.rendering.pages.summary import SummaryView, build_summary_view
from lookback.rendering.sections import Section, build_sections
from lookback.results import Counts, Manifest, PeriodDescription, Result, SystemDescription
from lookback.value_labels import label_result


@dataclass(frozen=True)
class ReportView:
    system: SystemDescription
    period: PeriodDescription
    counts: Counts
    manifest: Manifest
    summary: SummaryView
    sections: list[Section]
    controls: ControlsView | None
    appendices: AppendicesView


def build_report_view(result: Result) -> ReportView:
    result = label_result(result)
    sections = build_sections(result)
    # A check that assessed nothing is not printed: the contents and Appendix A list it.
    printed = [s for s in sections if s.heading.status != "not_assessed" or s.check == "coverage"]
    links = {section.check: SectionLink(section.check, number) for number, section in enumerate(printed, 1)}
    return ReportView(
        system=result.system,
        period=result.period,
        counts=result.counts,
        manifest=result.manifest,
        summary=build_summary_view(result, sections, links),
        sections=printed,
        controls=build_controls_view(result, links) if result.controls else None,
        appendices=build_appendices_view(result, sections, links),
    )
