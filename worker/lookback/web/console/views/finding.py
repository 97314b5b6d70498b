"""The views of the list of findings, and of one finding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from lookback.rendering.tables import Table
from lookback.services.reviews.findings import FindingDetail, HistoryEntry, Response, TrackedFinding
from lookback.services.reviews.portfolio import MeasureHistory
from lookback.web.console.filters import format_period_title
from lookback.web.console.views.measures import HistoryChart, build_history_charts, build_summary_table

FindingFilter = Literal["open", "unanswered", "overdue", "closed", "all"]

FILTER_LABELS: dict[FindingFilter, str] = {
    "open": "Open",
    "unanswered": "Without a response",
    "overdue": "Overdue or expired",
    "closed": "Closed",
    "all": "All",
}
STATE_HINTS = {
    "investigating": "The cause is not yet known.",
    "remediating": "A fix is under way.",
    "accepted": "It is justified, or tolerated for a time.",
    "disputed": "The finding is thought to be wrong.",
}
_PREDICATE_BY_FILTER: dict[FindingFilter, Callable[[TrackedFinding], bool]] = {
    "open": lambda finding: finding.is_open,
    "unanswered": lambda finding: finding.is_open and finding.response is None,
    "overdue": lambda finding: finding.is_overdue,
    "closed": lambda finding: not finding.is_open,
    "all": lambda finding: True,
}
_BANNER_BY_STATUS = {  # the status of its style, and its explanation
    "open": ("fail", ""),
    "unconfirmed": ("inconclusive", "It stays open, because later records neither confirm nor clear it."),
    "resolved": ("pass", "Its measures pass in a later report."),
    "merged": ("not_assessed", "Another finding includes its failures."),
    "retired": ("not_assessed", "What failed is not measured in later reports."),
    "withdrawn": ("not_assessed", "Revisions replaced every report in which it failed."),
}
_VISIBLE_EVIDENCE_COUNT = 5
_MAX_CHARTS = 2


@dataclass(frozen=True)
class FindingView:
    finding: TrackedFinding
    system_title: str
    banner_status: str
    headline: str
    status_text: str
    evidence: Table | None
    more_evidence: Table | None
    charts: list[HistoryChart]
    timeline: list[HistoryEntry | Response]  # newest first


def select_findings(findings: Sequence[TrackedFinding], finding_filter: FindingFilter) -> list[TrackedFinding]:
    """Return the matching findings: overdue ones, those without a response, other open ones, and closed ones."""
    matches = filter(_PREDICATE_BY_FILTER[finding_filter], findings)
    return sorted(matches, key=lambda item: (not item.is_open, not item.is_overdue, item.response is not None))


def build_finding_view(detail: FindingDetail, system_title: str, histories: Sequence[MeasureHistory]) -> FindingView:
    finding = detail.finding
    banner_status, status_text = _BANNER_BY_STATUS[finding.status]
    # The histories are those of unfiltered reports.
    evidence_keys = set() if finding.where else {measure.key for measure in detail.evidence}
    timeline: list[HistoryEntry | Response] = [*detail.history, *detail.responses]
    return FindingView(
        finding=finding,
        system_title=system_title,
        banner_status=banner_status,
        headline=(
            f"Open since {format_period_title(finding.first_period)}"
            if finding.status == "open"
            else finding.status.capitalize()
        ),
        status_text=status_text,
        evidence=build_summary_table(detail.evidence[:_VISIBLE_EVIDENCE_COUNT]),
        more_evidence=build_summary_table(detail.evidence[_VISIBLE_EVIDENCE_COUNT:]),
        charts=build_history_charts(histories, _MAX_CHARTS, evidence_keys),
        timeline=sorted(timeline, key=lambda item: item.at, reverse=True),
    )
