"""The views of the emails that announce a report."""

from dataclasses import dataclass

from lookback.formatting import format_group_label, humanize_identifier
from lookback.rendering.components import truncate_list
from lookback.rendering.measures import get_feature_label
from lookback.rendering.overview import Overview, build_overview, describe_audited_count
from lookback.results import Finding, Result
from lookback.value_labels import label_result

_MAX_OPEN_FINDINGS = 5
_MAX_INACTIVE_FINDINGS = 3  # of each trend
_VERDICT_BY_TREND = {
    "new": "Fails",
    "continuing": "Still fails",
    "unconfirmed": "Failed earlier, and not shown to be fixed",
    "resolved": "Resolved",
}


@dataclass(frozen=True)
class EmailView:
    system_title: str
    period_title: str
    is_revision: bool
    has_history: bool
    overview: Overview
    audited_sentence: str | None
    notices: list[str]  # without line breaks
    new_finding_count: int
    open_findings: list[Finding]
    omitted_finding_count: int
    unconfirmed_findings: list[Finding]
    resolved_findings: list[Finding]


def build_email_view(result: Result) -> EmailView:
    result = label_result(result)
    overview = build_overview(result)
    open_findings, omitted_finding_count = truncate_list(result.open_findings, _MAX_OPEN_FINDINGS)
    return EmailView(
        system_title=result.system.title,
        period_title=result.period.title,
        is_revision=bool(result.manifest.replaces),
        has_history=bool(result.history),
        overview=overview,
        audited_sentence=describe_audited_count(result.counts) if result.counts.received else None,
        notices=[" ".join(notice.split()) for notice in overview.notices],
        new_finding_count=sum(finding.trend == "new" for finding in result.findings),
        open_findings=open_findings,
        omitted_finding_count=omitted_finding_count,
        unconfirmed_findings=[f for f in result.findings if f.displayed_trend == "unconfirmed"][
            :_MAX_INACTIVE_FINDINGS
        ],
        resolved_findings=[f for f in result.findings if f.displayed_trend == "resolved"][:_MAX_INACTIVE_FINDINGS],
    )


@dataclass(frozen=True)
class VerdictsEmailView:
    """The email that is sent in place of a report whose figures must not be emailed."""

    system_title: str
    period_title: str
    is_revision: bool
    headline: str
    verdicts: list[str]
    run_id: int | None


def build_verdicts_email_view(result: Result) -> VerdictsEmailView:
    result = label_result(result)
    return VerdictsEmailView(
        system_title=result.system.title,
        period_title=result.period.title,
        is_revision=bool(result.manifest.replaces),
        headline=build_overview(result).headline,
        verdicts=[_describe_verdict(result, finding) for finding in result.findings],
        run_id=result.manifest.run,
    )


def _describe_verdict(result: Result, finding: Finding) -> str:
    """Return the trend, the metric and the group or feature of `finding`, with no figure."""
    labels = [humanize_identifier(finding.check)]
    if cause := next(iter(finding.causes), None):
        labels = [result.manifest.labels.get(cause.metric, cause.metric)]
        labels += [format_group_label(part) for part in (cause.group, cause.segment) if part]
        labels += [get_feature_label(result, cause.feature)] if cause.feature else []
    return " ".join(f"{_VERDICT_BY_TREND[finding.displayed_trend]}: {', '.join(labels)}".split())
