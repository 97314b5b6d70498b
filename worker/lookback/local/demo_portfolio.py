"""The contents of `lookback demo --web`: several systems, their responses, a revision and sign-offs."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lookback.database import engine, findings, responses
from lookback.local import example_systems, loans
from lookback.local.demo import DECISIONS_PER_MONTH, list_past_months
from lookback.local.example_systems import CLAIMS, EXAMPLE_SYSTEMS, LIMITS, SCREENING
from lookback.results.findings import ResponseState
from lookback.services.audits import run_requests
from lookback.services.ingestion.push import push_files
from lookback.services.reviews.findings import TrackedFinding, list_findings
from lookback.services.reviews.portfolio import list_reports
from lookback.services.reviews.responses import record_response
from lookback.services.reviews.sign_offs import record_sign_off
from lookback.services.systems.registration import register_system

_LOAN_MONTH_COUNT = 3  # their reports take the longest
SCHEDULED_RUN_COUNT = _LOAN_MONTH_COUNT + sum(system.month_count for system in EXAMPLE_SYSTEMS)
_REVIEWER, _APPROVER = "Compliance team", "Model risk committee"
# (system, finding key, state, owner, days until due, note), in the order in which they are recorded.
_RESPONSES: tuple[tuple[str, str, ResponseState, str, int, str], ...] = (
    ("loans", "fairness:ethnicity", "investigating", "Credit risk team", 14, "Checking whether region is the cause."),
    (
        "loans",
        "fairness:ethnicity",
        "remediating",
        "Credit risk team",
        45,
        "Region accounts for the gap. A model without it is in validation.",
    ),
    ("loans", "drift:inputs", "accepted", "Lending team", 90, "The maximum loan amount was raised on purpose."),
    (SCREENING.name, "fairness:age", "disputed", "Recruiting team", 30, "These roles were graduate schemes."),
)


def register_systems(directory: Path) -> None:
    """Write each system's inputs to `directory`, register it, and push its decisions."""
    examples = [loans.write_example(directory / "loans", list_past_months(_LOAN_MONTH_COUNT), DECISIONS_PER_MONTH)]
    examples += [
        example_systems.write_example(directory / system.name, system, list_past_months(system.month_count))
        for system in EXAMPLE_SYSTEMS
    ]
    for system_path, log_paths in examples:
        name, _ = register_system(system_path)
        push_files(name, log_paths, "decisions")


def find_last_declined_loan_id(directory: Path) -> str:
    [last_month] = list_past_months(1)
    lines = (directory / "loans" / f"{last_month.label}.jsonl").read_text().splitlines()
    records = map(json.loads, reversed(lines[:DECISIONS_PER_MONTH]))  # the other lines are repeated or truncated
    return str(next(record["application"] for record in records if record["result"] == "declined"))


def request_revision(directory: Path) -> None:
    """Push late decisions for the last month of one system, whose report must exist, and request a new run."""
    [last_month], path = list_past_months(1), directory / LIMITS.name / "late.jsonl"
    example_systems.write_late_decisions(path, LIMITS, last_month)
    push_files(LIMITS.name, [path], "decisions")
    run_requests.request_run(LIMITS.name, last_month.label, send=True)


def record_reviews() -> None:
    """Respond to most findings and sign off some reports. All runs must be complete."""
    today = datetime.now(UTC).date()
    open_findings = {(finding.system, finding.key): finding for finding in list_findings()}
    for name, key, state, owner, day_count, note in _RESPONSES:
        due = today + timedelta(days=day_count)
        record_response(open_findings[name, key].id, actor=_REVIEWER, state=state, owner=owner, due=due, note=note)
    _insert_overdue_response(open_findings[LIMITS.name, "fairness:age"])
    for report in list_reports(CLAIMS.name):
        record_sign_off(report.run, actor=_REVIEWER, note="No findings.")
        record_sign_off(report.run, actor=_APPROVER)
    record_sign_off(list_reports(SCREENING.name)[0].run, actor=_REVIEWER, note="The finding on age is disputed.")


def _insert_overdue_response(finding: TrackedFinding) -> None:
    """Insert the row directly, because `record_response` rejects a past due date."""
    with engine.begin_transaction() as db:
        overdue_at = engine.get_current_time(db) - timedelta(days=5)
        row = responses.add_response(
            db,
            finding_id=finding.id,
            run_id=finding.run,
            state="investigating",
            owner="Cards team",
            due=overdue_at.date() - timedelta(days=1),
            overdue_at=overdue_at,
            note="Checking whether the minimum account age explains the gap.",
            actor=_REVIEWER,
            at=overdue_at - timedelta(days=30),
        )
        findings.update_finding(db, finding.id, response_id=row.id)
