"""Emails on overdue responses and expired acceptances. Each response is reminded of at most once."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from lookback.config.values import is_email_address
from lookback.database import engine, findings, outbox, responses, systems
from lookback.services.error_isolation import isolate_errors
from lookback.services.notifications.enqueue import get_recipients
from lookback.services.reviews.findings import TrackedFinding
from lookback.settings import get_settings


@dataclass(frozen=True)
class ReminderView:
    system_title: str
    finding: TrackedFinding


def enqueue_reminders(now: datetime | None = None) -> None:
    with engine.begin_transaction() as db:
        now = now or engine.get_current_time(db)
        system_names = list(responses.list_unreminded_finding_ids(db, now))
    for name in system_names:
        with isolate_errors("reminders not enqueued", system=name), engine.begin_transaction() as db:
            # A long erasure must not block the scheduler: the task runs again in a minute.
            if systems.try_lock_system(db, systems.get_system_id(db, name)):
                finding_ids = responses.list_unreminded_finding_ids(db, now).get(name, [])
                for row in findings.get_findings_by_id(db, finding_ids).values():
                    _enqueue_reminder(db, TrackedFinding.from_row(row, now))


def _enqueue_reminder(db: Connection, finding: TrackedFinding) -> None:
    """Enqueue an email without the finding's sentence, because its revision's measures may be disclosive."""
    from lookback.rendering.report_email import render_email

    assert finding.response is not None
    owner, system = finding.response.owner, systems.get_system(db, finding.system).system
    recipients = [*(get_recipients(db, system.name) or get_settings().ops_recipients)]
    if recipients := recipients + ([owner] if is_email_address(owner) else []):
        subject, body = render_email("reminder_email.txt", ReminderView(system.title or system.name, finding))
        outbox.enqueue_email(db, finding.run, recipients, subject=subject, body=body, response_id=finding.response.id)
