"""Reading findings: the listing, and one finding's evidence and history."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row

from lookback.database import engine, findings, responses, runs, systems
from lookback.database.findings import FindingRow
from lookback.errors import NotFoundError
from lookback.evaluation.findings.trends import get_cause_measure_key
from lookback.formatting import capitalize_first, humanize_identifier
from lookback.results import Finding
from lookback.results.findings import ResponseState
from lookback.services.reviews.lifecycle import FindingStatus, Observation, parse_period
from lookback.services.reviews.summaries import MeasureSummary, summarize_measure
from lookback.value_labels import ValueLabeller


@dataclass(frozen=True)
class Response:
    id: int
    finding: str
    state: ResponseState
    owner: str
    due: date  # for "accepted", the last day of the acceptance
    note: str
    actor: str
    at: datetime

    @classmethod
    def from_row(cls, row: Row[Any]) -> "Response":
        return cls(row.id, row.finding_id, row.state, row.owner, row.due, row.note, row.actor, row.at)


@dataclass(frozen=True)
class TrackedFinding:
    """A finding across reports. The field names are keys in the output of `lookback findings --json`."""

    id: str
    system: str
    where: dict[str, str]
    key: str  # its `id` in results.json
    check: str
    title: str  # contains no measure's value
    status: FindingStatus
    is_open: bool
    is_overdue: bool  # it is open, and its response's `due` has passed
    sentence: str  # of the last report in which it failed, as are the next two
    next_step: str
    people: int | None
    first_period: str
    last_period: str
    run: int  # of `last_period`
    closed_by_run: int | None
    response: Response | None  # the one in force

    @classmethod
    def from_row(cls, row: FindingRow, now: datetime) -> "TrackedFinding":
        check, _, subject = row.key.partition(":")
        subject = humanize_identifier(subject.replace("+", " with ").replace(":", ", "))
        is_open = row.closed_run_id is None
        return cls(
            id=row.id,
            system=row.name,
            where=row.filter,
            key=row.key,
            check=check,
            title=f"{capitalize_first(humanize_identifier(check))}: {subject}",
            status=row.status,
            is_open=is_open,
            is_overdue=is_open and row.response_id is not None and row.overdue_at <= now,
            sentence=row.sentence,
            next_step=row.next_step,
            people=row.people,
            first_period=row.first_period,
            last_period=row.last_period,
            run=row.last_run_id,
            closed_by_run=row.closed_run_id,
            response=row.response_id
            and Response(row.response_id, row.id, row.state, row.owner, row.due, row.note, row.actor, row.at),
        )


@dataclass(frozen=True)
class HistoryEntry:
    run: int
    period: str
    revision: int
    at: datetime
    status: FindingStatus
    sentence: str | None  # None unless it failed in this run, and the run is not superseded
    superseded_by: int | None


@dataclass(frozen=True)
class FindingDetail:
    finding: TrackedFinding
    evidence: list[MeasureSummary]  # the measures that failed in `finding.run`, unless that run is superseded
    history: list[HistoryEntry]  # oldest period first
    responses: list[Response]  # oldest first


def list_findings(system_names: Collection[str] | None = None, *, include_closed: bool = False) -> list[TrackedFinding]:
    """Return the findings of `system_names`, or of every system if that is None.

    They are ordered by system, then open ones first, then the latest first, then by the people affected.
    """
    with engine.begin_transaction() as db:
        now = engine.get_current_time(db)
        rows = findings.list_findings(db, system_names, include_closed=include_closed)
    return [TrackedFinding.from_row(row, now) for row in rows]


def check_system_exists(system_name: str) -> None:
    with engine.begin_transaction() as db:
        systems.get_system_id(db, system_name)


def get_finding_row(db: Connection, finding_id: str) -> FindingRow:
    is_well_formed = re.fullmatch("[0-9a-f]+", finding_id)
    row = findings.get_findings_by_id(db, [finding_id]).get(finding_id) if is_well_formed else None
    if row is None:
        raise NotFoundError(f"Finding {finding_id[:40]!r} does not exist. See: lookback findings --all")
    return row


def list_observations(db: Connection, finding_id: str) -> list[Observation]:
    return [
        Observation(row.run_id, parse_period(row.period), row.status, row.superseded_by)
        for row in findings.list_observations(db, finding_id)
    ]


def get_finding(finding_id: str) -> FindingDetail:
    with engine.begin_transaction() as db:
        finding = TrackedFinding.from_row(get_finding_row(db, finding_id), engine.get_current_time(db))
        observations = findings.list_observations(db, finding_id, with_entries=True)
        response_rows = responses.list_responses(db, [finding_id])
        result = runs.load_result(db, finding.run)
    # The values of two revisions can be subtracted, so those of a superseded one are only in its report.
    failed_entries = {
        row.run_id: [entry for entry in msgspec.convert(row.entries, list[Finding]) if entry.is_open]
        for row in observations
        if not row.superseded_by
    }
    measures_by_key = {measure.key: measure for measure in result.measures}
    labeller = ValueLabeller.from_description(result.system)
    evidence = [
        summarize_measure(result, measure, labeller)
        for entry in failed_entries.get(finding.run, ())
        for cause in entry.causes
        if (measure := measures_by_key.get(get_cause_measure_key(entry, cause)))
    ]
    history = [
        HistoryEntry(
            row.run_id,
            row.period,
            row.revision,
            row.finished_at,
            row.status,
            " ".join(entry.sentence for entry in failed_entries.get(row.run_id, ())) or None,
            row.superseded_by,
        )
        for row in observations
    ]
    return FindingDetail(finding, evidence, history, list(map(Response.from_row, response_rows)))
