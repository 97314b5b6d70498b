"""Creation of outbox emails for reports and failed runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from lookback.database import outbox, systems
from lookback.database.runs import Run
from lookback.settings import get_settings

if TYPE_CHECKING:
    from lookback.services.notifications.differencing import Report


def get_recipients(db: Connection, system_name: str) -> list[str]:
    """Return the recipients in the latest system file, so that a removed address receives no further email."""
    schedule = systems.get_system(db, system_name).system.schedule
    return schedule.recipients if schedule else []


def enqueue_report_email(db: Connection, report: "Report", pdf_hash: str, recipients: Sequence[str]) -> None:
    """Enqueue `report`, or only its verdicts if its figures are disclosive. The caller must hold the system's lock."""
    from lookback.rendering.report_email import render_report_email, render_verdicts_email

    run, result = report.run, report.result
    is_disclosive = bool(recipients) and report.is_disclosive_to_email(db)
    subject, body = render_verdicts_email(result) if is_disclosive else render_report_email(result)
    attachment = None if is_disclosive else pdf_hash
    filename = f"{run.name}-{run.period}{f'-revision-{run.revision}' if run.replaces else ''}.pdf"
    outbox.enqueue_email(db, run.id, recipients, subject=subject, body=body, attachment=attachment, filename=filename)


def enqueue_failure_email(db: Connection, run: Run) -> None:
    """Enqueue a failure alert to the operators, or to the report's recipients if no operator address is set.

    The error text is omitted because it may contain record values.
    """
    body = (
        f"Run {run.id}, the audit of {run.name} for {run.period}, has failed and will not be retried automatically. "
        "No report was generated. No records were lost.\n\n"
        f"To see the error: lookback runs {run.name}\n"
        f"To retry after fixing the cause: lookback retry {run.id}\n"
    )
    recipients = get_settings().ops_recipients or (get_recipients(db, run.name) if run.send else [])
    outbox.enqueue_email(
        db, run.id, recipients, subject=f"Lookback: no report of {run.name} for {run.period}", body=body
    )
