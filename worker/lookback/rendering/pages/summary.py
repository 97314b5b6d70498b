"""The view of page one, and of the findings that overflow it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from lookback.formatting import format_date, humanize_identifier
from lookback.rendering.components import Heading, SectionLink, truncate_list
from lookback.rendering.measures import describe_inconclusive, format_measure_value, get_value, select_with_value
from lookback.rendering.overview import Overview, build_overview, describe_suppressed_count
from lookback.rendering.pages import page_budget
from lookback.rendering.sections import Section
from lookback.results import ControlStatus, Finding, Result

_TREND_ORDER = {"new": 0, "continuing": 0, "unconfirmed": 1, "resolved": 2}
_MAX_OVERFLOW_FINDINGS = 20
_MAX_NOTE_LENGTH = 500
_APPENDICES = (
    ("A", "not-assessed", "What was not assessed"),
    ("B", "gaps", "What the frameworks leave open"),
    ("C", "method", "Method and limits"),
    ("D", "glossary", "Glossary"),
    ("E", "manifest", "Manifest and sign-off"),
)


@dataclass(frozen=True)
class FindingRow:
    finding: Finding
    rank: str | None  # None unless the finding is open
    next_step: str
    link: SectionLink | None
    response_text: str | None


@dataclass(frozen=True)
class InconclusiveRow:
    reason: str
    link: SectionLink | None


@dataclass(frozen=True)
class ContentsEntry:
    number: str
    anchor: str
    heading: Heading


@dataclass(frozen=True)
class SummaryView:
    overview: Overview
    excluded_count: int
    suppressed_sentence: str
    replay_agreement: str | None  # the lowest of all models
    control_count: int
    control_counts: Counter[ControlStatus]
    has_history: bool
    findings: list[FindingRow]  # those that fit on page one, open ones first
    overflow_count: int  # findings that do not fit on page one
    overflow_findings: list[FindingRow]
    omitted_finding_count: int  # findings that are only in results.json
    inconclusive_rows: list[InconclusiveRow]
    contents: list[ContentsEntry]
    guide_css_class: str  # sets the page breaks around "How to read this report"


def build_summary_view(result: Result, sections: list[Section], links: Mapping[str, SectionLink]) -> SummaryView:
    overview = build_overview(result)
    findings = _build_finding_rows(result, overview, links)
    inconclusive_rows = [
        InconclusiveRow(describe_inconclusive(m), links.get(m.check)) for m in overview.inconclusive_measures
    ]
    replays = [m for m in select_with_value(result.measures, metric="replay_agreement") if m.status]
    suppressed_sentence = describe_suppressed_count(result.counts)

    contents = _build_contents(result, sections, links)

    # Space is allocated to the notices, the findings, the reading guide and the inconclusive rows, in that order.
    notes = list(filter(None, [suppressed_sentence, *overview.notices]))
    budget = page_budget.PageBudget(
        result.system.paper,
        result.system.title,
        f"{result.period.title} {overview.headline} {overview.summary}",
        notes,
        list(map(_format_contents_entry, contents)),
    )
    finding_sizes = (_estimate_finding_size(row, bool(result.history)) for row in findings)
    finding_count = budget.allocate_blocks(finding_sizes, first_ignores_word_limit=True)
    has_overflow = finding_count < len(findings)
    has_space_for_guide = not has_overflow and bool(budget.allocate_blocks([page_budget.GUIDE_SIZE]))
    inconclusive_count = 0
    if not findings or (not has_overflow and budget.allocate_blocks([page_budget.HEADING_SIZE])):
        inconclusive_count = budget.allocate_blocks(page_budget.estimate_row_size(r.reason) for r in inconclusive_rows)

    overflow_findings, omitted_finding_count = truncate_list(findings[finding_count:], _MAX_OVERFLOW_FINDINGS)
    return SummaryView(
        overview=overview,
        excluded_count=result.counts.ignored + result.counts.rejected,
        suppressed_sentence=suppressed_sentence,
        replay_agreement=format_measure_value(min(replays, key=get_value)) if replays else None,
        control_count=len(result.controls),
        control_counts=Counter(control.status for control in result.controls),
        has_history=bool(result.history),
        findings=findings[:finding_count],
        overflow_count=len(findings) - finding_count,
        overflow_findings=overflow_findings,
        omitted_finding_count=omitted_finding_count,
        inconclusive_rows=inconclusive_rows[:inconclusive_count],
        contents=contents,
        guide_css_class="on-next-page" if not has_space_for_guide else "on-page-one" if sections else "",
    )


def _build_contents(result: Result, sections: list[Section], links: Mapping[str, SectionLink]) -> list[ContentsEntry]:
    entries = [
        ContentsEntry(str(link.number), link.anchor, section.heading)
        if (link := links.get(section.check))
        else ContentsEntry("", "not-assessed", section.heading)
        for section in sections
    ]
    if result.controls:
        entries.append(ContentsEntry(str(len(links) + 1), "controls", Heading("Controls")))
    return entries + [ContentsEntry(letter, anchor, Heading(title)) for letter, anchor, title in _APPENDICES]


def _build_finding_rows(result: Result, overview: Overview, links: Mapping[str, SectionLink]) -> list[FindingRow]:
    rows = []
    first_rank_by_step: dict[str, str | None] = {}
    for finding in sorted(result.findings, key=lambda f: _TREND_ORDER[f.displayed_trend]):
        rank = overview.finding_numbers[finding.id] if finding.is_open else None
        first_rank = first_rank_by_step.setdefault(finding.next_step, rank)
        next_step = finding.next_step if first_rank == rank else f"As for finding {first_rank}."
        rows.append(FindingRow(finding, rank, next_step, links.get(finding.check), _describe_response(finding)))
    return rows


def _format_contents_entry(entry: ContentsEntry) -> str:
    """Return the entry's words, with 0 for its page number."""
    return f"{entry.number} {entry.heading.title} {humanize_identifier(entry.heading.status or '')} 0"


def _estimate_finding_size(row: FindingRow, has_history: bool) -> page_budget.Size:
    finding = row.finding
    details = [f"Next: {row.next_step}", *([f"Response: {row.response_text}"] if row.response_text else [])]
    metadata = (has_history, finding.people, finding.related, finding.review, row.link)
    return page_budget.estimate_finding_size(finding.sentence, details, sum(map(bool, metadata)))


def _describe_response(finding: Finding) -> str | None:
    """Return the response that the report quotes, or say that a finding from an earlier report has none."""
    if finding.review is None:
        return None
    if (response := finding.review.response) is None:
        return "None is in force." if finding.trend in ("continuing", "unconfirmed") else None
    date_phrase, overdue_phrase = (" until", " (expired)") if response.state == "accepted" else (", due", " (overdue)")
    note = " ".join(response.note.split())
    if len(note) > _MAX_NOTE_LENGTH:
        note = f"{note[:_MAX_NOTE_LENGTH]}… (the rest is in results.json)"
    prefix = "Lapsed, because a further group or feature fails. It was: " if response.has_lapsed else ""
    return (
        f"{prefix}{response.state.capitalize()}{date_phrase} {format_date(response.due)}"
        f"{overdue_phrase if response.is_overdue else ''}. Owner: {response.owner}. “{note}” "
        f"Recorded by {response.actor} on {format_date(response.recorded_on)}."
    )
