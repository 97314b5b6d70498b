"""Responses to findings: recording one, and quoting those in force in a report."""

from datetime import date, timedelta
from typing import get_args
from zoneinfo import ZoneInfo

from msgspec.structs import replace
from sqlalchemy import Connection

from lookback.database import engine, events, findings, responses, runs, systems
from lookback.database.findings import FindingRow
from lookback.database.runs import Run
from lookback.errors import ConflictError, InputError
from lookback.period import ONE_DAY, Period, get_day_start
from lookback.results import Finding, Result
from lookback.results.findings import QuotedResponse, ResponseState, Review
from lookback.services.reviews.findings import Response, get_finding_row, list_observations
from lookback.services.reviews.identity import collect_subjects, compute_finding_id
from lookback.services.reviews.lifecycle import can_close, list_outstanding_failures
from lookback.services.reviews.validation import check_note_omits_records, normalize_name, normalize_note

MAX_DUE_YEARS = 5


def record_response(finding_id: str, *, actor: str, state: ResponseState, owner: str, due: date, note: str) -> Response:
    """Append a response to an open finding, and put it in force. For "accepted", `due` is the acceptance's last day."""
    if state not in get_args(ResponseState):
        raise InputError(f"state must be one of {', '.join(get_args(ResponseState))}, got {state!r}.")
    actor, owner, note = normalize_name("actor", actor), normalize_name("owner", owner), normalize_note(note)
    with engine.begin_transaction() as db:
        run = runs.get_run(db, get_finding_row(db, finding_id).last_run_id)
        check_note_omits_records(db, run, note)
        systems.lock_system(db, run.system_id)
        finding = get_finding_row(db, finding_id)  # a run may have been published during the wait
        if finding.closed_run_id:
            raise ConflictError(
                f"Finding {finding_id} takes no response: its status is {finding.status}, by run "
                f"{finding.closed_run_id}."
            )
        timezone, now = systems.get_system(db, finding.name).system.timezone, engine.get_current_time(db)
        today = now.astimezone(timezone).date()
        if not today <= due <= today + timedelta(days=366 * MAX_DUE_YEARS):
            raise InputError(f"due must be from today ({today}) to {MAX_DUE_YEARS} years ahead, got {due}.")
        row = responses.add_response(
            db,
            finding_id=finding_id,
            run_id=finding.last_run_id,
            state=state,
            owner=owner,
            due=due,
            overdue_at=get_day_start(due + ONE_DAY, timezone),
            note=note,
            actor=actor,
            at=now,
        )
        findings.update_finding(db, finding_id, response_id=row.id)
        detail = {"finding": finding_id, "response": row.id, "state": state, "owner": owner, "due": due.isoformat()}
        events.record_event(db, finding.system_id, "respond", actor=actor, **detail)
    return Response.from_row(row)


def is_response_applicable(finding: FindingRow, subjects: set[str]) -> bool:
    """Return False if the finding is accepted or disputed, and `subjects` has a group or feature that is new to it."""
    return finding.state not in ("accepted", "disputed") or subjects.issubset(finding.subjects)


def attach_reviews(db: Connection, run: Run, result: Result) -> list[Finding]:
    """Return the findings of `result`, each with its id and the response that is in force."""
    finding_ids = [compute_finding_id(run.name, run.filter, entry) for entry in result.findings]
    rows, now = findings.get_findings_by_id(db, finding_ids), engine.get_current_time(db)
    timezone, period = ZoneInfo(result.system.timezone), Period.parse(run.period)
    cadences = systems.get_cadences(db, run.system_id)

    def find_unresolved_period(finding_id: str) -> str | None:
        """Return the latest period whose failure a pass in this one leaves open, such as a quarter before a month."""
        labels = [
            failure.period.label
            for failure in list_outstanding_failures(list_observations(db, finding_id), cadences)
            if failure.period != period  # this run supersedes that one
            and failure.period.start < period.end
            and not can_close(period, failure.period, cadences)
        ]
        return labels[-1] if labels else None

    def build_quoted_response(entry: Finding, row: FindingRow | None, *, is_resolved: bool) -> QuotedResponse | None:
        if row is None or row.response_id is None:
            return None
        has_returned = row.closed_period and not can_close(Period.parse(row.closed_period), period, cadences)
        if entry.is_open and has_returned:
            return None
        failed_entries = [other for other in result.open_findings if other.key == row.key]
        is_newest_failure = run.ends_at >= row.last_ends_at
        has_lapsed = is_newest_failure and not is_response_applicable(row, collect_subjects(failed_entries))
        is_overdue = row.overdue_at <= now and row.closed_run_id is None and not is_resolved
        recorded_on = row.at.astimezone(timezone).date()
        return QuotedResponse(row.state, row.owner, row.due, row.note, row.actor, recorded_on, is_overdue, has_lapsed)

    def build_review(entry: Finding, finding_id: str) -> Review:
        has_passed = entry.trend == "resolved"
        unresolved_period = find_unresolved_period(finding_id) if has_passed else None
        response = build_quoted_response(entry, rows.get(finding_id), is_resolved=has_passed and not unresolved_period)
        return Review(finding_id, response, unresolved_period)

    return [
        replace(entry, review=build_review(entry, finding_id))
        for entry, finding_id in zip(result.findings, finding_ids, strict=True)
    ]
