"""The overall status, headline and notices of a result, shared by page one, the email and the command line."""

from collections import Counter
from dataclasses import dataclass
from string import ascii_lowercase

from lookback.formatting import format_count, format_integer, format_list, humanize_identifier
from lookback.rendering.measures import find_worst_inconclusive, group_by
from lookback.results import Counts, Measure, Result, Status
from lookback.results.limits import is_headline_measure
from lookback.results.manifest import RepeatedRecords

_MAX_VALUE_LENGTH = 60


@dataclass(frozen=True)
class Overview:
    status: str
    headline: str
    summary: str
    notices: list[str]
    finding_numbers: dict[str, str]  # of the open findings, by id
    inconclusive_measures: list[Measure]  # the worst of each check that has no open finding


def build_overview(result: Result) -> Overview:
    status_counts = Counter(m.status for m in result.measures if is_headline_measure(m))
    status, headline = _build_headline(result, status_counts)
    return Overview(
        status=status,
        headline=headline,
        summary=_build_summary(result, status_counts),
        notices=_build_notices(result),
        finding_numbers=_assign_finding_numbers(result),
        inconclusive_measures=_select_inconclusive_measures(result),
    )


def describe_audited_count(counts: Counts) -> str:
    audited = "all" if counts.audited == counts.received > 1 else format_integer(counts.audited)
    return f"Of {format_count(counts.received, 'record')} received, {audited} could be audited."


def describe_suppressed_count(counts: Counts) -> str:
    """Return a sentence on `counts.suppressed`, or "" if it is 0."""
    if not counts.suppressed:
        return ""
    return (
        f"Of the audited decisions, {counts.suppressed:,} {'is' if counts.suppressed == 1 else 'are'} left out of "
        "every measure of decisions, since subtraction could disclose the outcomes of fewer than ten people."
    )


def _assign_finding_numbers(result: Result) -> dict[str, str]:
    """Return a number such as "1" for each key, or "1a" and "1b" for the entries of a key that has two."""
    return {
        entry.id: f"{number}{letter if len(entries) > 1 else ''}"
        for number, entries in enumerate(group_by(result.open_findings, lambda entry: entry.key).values(), 1)
        for letter, entry in zip(ascii_lowercase, entries, strict=False)
    }


def _select_inconclusive_measures(result: Result) -> list[Measure]:
    checks_with_findings = {finding.check for finding in result.open_findings}
    return [
        worst
        for check, measures in group_by(result.select(status="inconclusive"), lambda m: m.check).items()
        if check not in checks_with_findings and (worst := find_worst_inconclusive(measures))
    ]


def _build_headline(result: Result, status_counts: Counter[Status | None]) -> tuple[str, str]:
    """Return the overall status and its headline."""
    unconfirmed_keys = {finding.key for finding in result.findings if finding.displayed_trend == "unconfirmed"}
    unconfirmed_count = len(unconfirmed_keys - {finding.key for finding in result.open_findings})
    if finding_count := result.open_finding_count:
        headline = f"{format_count(finding_count, 'finding')} {'needs' if finding_count == 1 else 'need'} attention"
        return "fail", headline + (f", and {unconfirmed_count:,} more may still stand" if unconfirmed_count else "")
    if result.manifest.crashed:
        return "inconclusive", "The audit is incomplete"
    if not result.counts.audited:
        return "not_assessed", "No decisions to audit"
    if unconfirmed_count:
        return (
            "inconclusive",
            f"Nothing fails, but {format_count(unconfirmed_count, 'earlier finding')} may still stand",
        )
    if status_counts["inconclusive"]:
        return "inconclusive", "No findings, but some questions stay open"
    if status_counts["pass"]:
        return "pass", "No findings in what was assessed"
    return "not_assessed", "Nothing could be judged"


def _build_summary(result: Result, status_counts: Counter[Status | None]) -> str:
    if not result.counts.received and result.manifest.repeated:
        return "Records came for this period, but each has the id of a decision in an earlier one."
    if not result.counts.received:
        return "No records came for this period. If the system was in use, its log is not reaching the audit."
    if not result.counts.audited:
        return "Records came, but none of them held a decision that could be audited."
    verb = "was" if status_counts["inconclusive"] == 1 else "were"
    phrases: dict[Status, str] = {"fail": "failed", "inconclusive": f"{verb} inconclusive", "pass": "passed"}
    if status_counts["fail"] > result.open_finding_count > 0:
        phrases["fail"] += " (related ones make one finding)"
    clauses = [f"{status_counts[status]:,} {phrase}" for status, phrase in phrases.items() if status_counts[status]]
    sentences = []
    if evaluated_count := sum(status_counts[status] for status in phrases):
        sentences.append(f"Of {format_count(evaluated_count, 'measure')} held to a limit, {format_list(clauses)}.")
    if subgroup_count := sum(not is_headline_measure(m) for m in result.select(status="inconclusive")):
        sentences.append(f"Not counted: {format_count(subgroup_count, 'inconclusive measure')} of subgroups.")
    if unassessed_count := status_counts["not_assessed"]:
        sentences.append(f"{format_count(unassessed_count, 'measure')} could not be assessed.")
    return " ".join(sentences) or "No measure was held to a limit."


def _build_notices(result: Result) -> list[str]:
    """Return the caveats that apply to the whole report."""
    manifest, counts = result.manifest, result.counts
    notices = []
    if crashed := [humanize_identifier(name) for name in manifest.crashed]:
        notices.append(
            f"The {format_list(crashed)} check{'s' * (len(crashed) > 1)} stopped with an error. "
            "The results are missing from this report, and support no control."
        )
    if replaced := manifest.replaces:
        sentence = f"This report replaces revision {replaced.revision} (run {replaced.run})."
        notices.append(" ".join([sentence, *replaced.reasons]))
    if conditions := [f"{field} is {value}" for field, value in result.period.where.items()]:
        notices.append(f"It covers only records where {format_list(conditions)}.")
    if manifest.weight:
        notices.append(
            f"The measures are weighted by “{manifest.weight}”. Sizes count records. A count of decisions or outcomes "
            "within a size is its weighted share of that size."
        )
    if estimated := [humanize_identifier(name) for name in result.system.labels.estimated]:
        notices.append(
            f"The groups by {format_list(estimated)} are estimated, not recorded. "
            "Their measures assume that names play no part in decisions."
        )
    for name, kind in (manifest.unused_fields or {}).items():
        notices.append(
            f"The field “{name}” looks like a {kind}, but each record was counted once. If it is one, the measures are "
            f"wrong: name it in log.{kind}. If not, set log.{kind} = false."
        )
    if counts.conflicting and not (manifest.repeated and manifest.repeated.reused):
        notices.append(
            f"{format_count(counts.conflicting, 'decision')} came in versions that disagree. One "
            "version of each was used."
        )
    for attribute, count in counts.unusable_values.items():
        notices.append(
            f"{format_count(count, 'decision')} had an impossible or unreadable {humanize_identifier(attribute)}, "
            "which is treated as not recorded."
        )
    if late := [f"{format_count(entry.records, 'record')} for {entry.period}" for entry in manifest.late or ()]:
        notices.append(f"{format_list(late)} came after the report on that period, which needs running again.")
    # A file audit has no earlier report, so all of its undated records are new.
    if undated := (manifest.undated if manifest.undated_new is None else manifest.undated_new):
        notices.append(f"{format_count(undated, 'record')} came with no readable time, and so can be in no report.")
    return notices + list_intake_notices(result)


def list_intake_notices(result: Result) -> list[str]:
    """Return sentences on the messages that `result.counts` omits, and on the values whose meaning was inferred."""
    manifest, notices = result.manifest, []
    if manifest.repeated and (manifest.repeated.total or manifest.repeated.later_stages is None):
        notices.append(_describe_repeated_records(result.counts, manifest.repeated))
    if manifest.misdated:
        notices.append(
            f"{format_count(manifest.misdated, 'decision')} came with a time in the future or before 1971. Each counts "
            "only in a report that covers that time: check the sender's clock and log.time_format."
        )
    if manifest.deferred:
        notices.append(
            f"Other periods were read without the late arrival or amendment of "
            f"{format_count(manifest.deferred, 'record')}, which a comparison with their reports would disclose."
        )
    if manifest.other_periods:
        notices.append(f"The log also has {format_count(manifest.other_periods, 'decision')} dated in other periods.")
    for table, value in (manifest.inferred_unfavourable or {}).items():
        notices.append(
            f"The {table} “{value[:_MAX_VALUE_LENGTH]}” was taken to be unfavourable, because "
            f"{table}.unfavourable is not set."
        )
    return notices


def _describe_repeated_records(counts: Counts, repeated: RepeatedRecords) -> str:
    has_later_stages = repeated.later_stages is None
    parts = [format_count(counts.received, "application" if has_later_stages else "distinct id")]
    if has_later_stages:
        parts.append("the records of their later stages")
    if repeated.same_period:
        parts.append(f"{format_count(repeated.same_period, 'repeat')} of those ids")
    if repeated.earlier_period:
        parts.append(f"{format_count(repeated.earlier_period, 'repeat')} of ids from earlier periods")
    if has_later_stages:
        return f"This period has {format_list(parts)}. Each stage counts in the period of its own record."
    rule = "Each id counts as one record, in the period of its earliest time."
    return f"This period has {format_count(counts.received + repeated.total, 'message')}: {format_list(parts)}. {rule}"
