"""Service health checks. They read counters, queue lengths and small samples, and never scan the records."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection

from lookback import redis_queue
from lookback.database import (
    arrivals,
    engine,
    findings,
    heartbeats,
    holds,
    misdated,
    outbox,
    rejects,
    runs,
    systems,
    task_failures,
)
from lookback.database.systems import RegisteredSystem
from lookback.errors import LookbackError, ServiceError
from lookback.formatting import format_count
from lookback.records.kinds import KINDS
from lookback.services.audits import scheduler
from lookback.services.audits.run_progress import RunProgress
from lookback.services.ingestion import intake_status
from lookback.settings import get_settings

Component = Literal["postgres", "redis", "beat", "intake", "runs", "mail", "tasks"]

_STALENESS_LEASE_COUNT = 10  # work is stale after this many lease durations: ten minutes by default
_MAX_REJECT_RATE = 0.05
_REFUSED_EMAIL_ALERT_WINDOW = timedelta(days=7)  # an invalid address must not cause a permanent alert


@dataclass(frozen=True)
class StatusMessage:
    """A problem or warning. The field names are keys in the output of `lookback status --json`."""

    part: Component
    says: str


@dataclass(frozen=True)
class ActiveRun:
    run: int
    period: str
    progress: RunProgress | None  # None until it has taken its snapshot


@dataclass
class SystemStatus:
    name: str
    backlog: int | None = None
    backlog_seconds: float | None = None
    last_record: datetime | None = None
    messages: int = 0
    rejects: int = 0
    dropped_as_erased: int = 0
    late: dict[str, int] = field(default_factory=dict)
    amended: dict[str, int] = field(default_factory=dict)
    due: int = 0
    running: int = 0
    failed: int = 0
    holds: int = 0
    open_findings: int = 0
    overdue_findings: int = 0  # open ones whose response or acceptance is past its date
    misdated: int = 0  # stored decisions whose time is in the future or implausibly old
    intake: dict[str, dict[str, int]] = field(default_factory=dict)  # what became of the messages, by kind
    active_runs: list[ActiveRun] = field(default_factory=list)  # those that `running` counts


@dataclass
class ServiceStatus:
    problems: list[StatusMessage] = field(default_factory=list)
    warnings: list[StatusMessage] = field(default_factory=list)
    last_tick: datetime | None = None
    unsent_mail: int | None = None  # None if the outbox was not read
    refused_mail: int | None = None
    systems: list[SystemStatus] = field(default_factory=list)
    unregistered: dict[str, int] = field(default_factory=dict)  # message count by Redis key

    def add_problem(self, component: Component, message: str) -> None:
        self.problems.append(StatusMessage(component, message))

    def add_warning(self, component: Component, message: str) -> None:
        self.warnings.append(StatusMessage(component, message))


def get_status(system_names: Collection[str] | None = None) -> ServiceStatus:
    """Return the service's status. An unavailable server is reported as a problem, and the other is still checked.

    `system_names` limits it to those systems, and omits mail, tasks and unregistered queues, which can name others.
    """
    status, seconds_since_registration = ServiceStatus(), {}
    try:
        with engine.begin_transaction() as db:
            now = engine.get_current_time(db)
            _check_heartbeat(db, status, now)
            if system_names is None:
                _check_outbox(db, status, now)
                _check_task_failures(db, status, now)
            finding_counts = findings.count_open_findings(db)
            for name in systems.list_system_names(db, system_names):
                status.systems.append(SystemStatus(name))
                if counts := finding_counts.get(name):
                    status.systems[-1].open_findings, status.systems[-1].overdue_findings = counts.open, counts.overdue
                seconds_since_registration[name] = _check_system(db, status, status.systems[-1], now)
    except ServiceError as error:
        status.add_problem("postgres", str(error))
    try:
        _check_durability(status)
        _check_queues(status, seconds_since_registration, has_all_systems=system_names is None)
    except ServiceError as error:
        status.add_problem("redis", str(error))
    return status


def _get_staleness_threshold() -> timedelta:
    return get_settings().lease_duration * _STALENESS_LEASE_COUNT


def _check_heartbeat(db: Connection, status: ServiceStatus, now: datetime) -> None:
    status.last_tick = heartbeats.get_last_heartbeat(db)
    if status.last_tick is None or now - status.last_tick > get_settings().lease_duration:
        elapsed_text = f"for {format_duration(now - status.last_tick)}" if status.last_tick else "yet"
        status.add_problem(
            "beat", f"There has been no tick {elapsed_text}: beat or the dispatch worker is not running."
        )


def _check_task_failures(db: Connection, status: ServiceStatus, now: datetime) -> None:
    for series in task_failures.list_failing_tasks(db):
        status.add_problem(
            "tasks",
            f"{series.failure_count:,} failures in {format_duration(now - series.first_at)}: {series.name}. "
            f"{series.error}",
        )


def _check_outbox(db: Connection, status: ServiceStatus, now: datetime) -> None:
    emails = outbox.list_unsent_emails(db)
    waiting = [email for email in emails if email.state != "refused"]
    status.unsent_mail, status.refused_mail = len(waiting), len(emails) - len(waiting)
    if waiting and (age := now - waiting[0].created_at) > _get_staleness_threshold():
        status.add_problem(
            "mail",
            f"An email has waited {format_duration(age)}. {waiting[0].error or 'No worker has tried to send it.'}",
        )
    for email in emails:
        if email.state == "refused":
            add_message = (
                status.add_problem if now - email.available_at < _REFUSED_EMAIL_ALERT_WINDOW else status.add_warning
            )
            add_message("mail", f"The email of run {email.run_id} to {email.recipient} was refused. {email.error}")


def _check_system(db: Connection, status: ServiceStatus, system_status: SystemStatus, now: datetime) -> float:
    """Fill in `system_status` and add its problems to `status`. Return the seconds since the system's registration."""
    name = system_status.name
    try:
        registered = systems.get_system(db, name)
    except LookbackError:
        status.add_problem("intake", f"{name}: its stored system file is no longer valid. Register it again.")
        return 0
    totals = arrivals.get_totals(db, registered.id)
    system_status.last_record = totals.last_at
    system_status.messages = int(totals.messages)
    system_status.dropped_as_erased = int(totals.erased)
    system_status.holds = len(holds.list_active_holds(db, registered.id))
    system_status.rejects, recent_reject_count = rejects.count_rejects(db, registered.id)
    if recent_reject_count > _MAX_REJECT_RATE * int(totals.recent):
        status.add_problem(
            "intake",
            f"{name}: {recent_reject_count:,} of {totals.recent:,} recent messages were rejected. "
            "See: lookback rejects",
        )
    _check_stored_decisions(db, status, system_status, registered, int(totals.recent), now)
    late = arrivals.count_late_arrivals(db, registered.id)
    system_status.late = {period: new for period, (new, _) in late.items() if new}
    system_status.amended = {period: amended for period, (_, amended) in late.items() if amended}
    for period, (new, amended) in late.items():
        status.add_warning(
            "runs",
            f"{name}: decisions that were added or amended after the run for {period}: {new + amended:,}. "
            f"To revise it: lookback run {name} --period {period} --send",
        )

    unfinished, failed = runs.list_unfinished_runs(db, registered.id), runs.list_failed_runs(db, registered.id)
    system_status.active_runs = [
        ActiveRun(run.id, run.period, RunProgress.from_run(run))
        for run in unfinished
        if run.state == "running" and run.available_at > now
    ]
    system_status.running = len(system_status.active_runs)
    system_status.due = (
        len(unfinished) - system_status.running + len(scheduler.find_due_periods_without_run(db, registered, now))
    )
    system_status.failed = len(failed)
    for run in failed:
        add_message = status.add_problem if run.send else status.add_warning
        add_message(
            "runs", f"{name}: run {run.id} for {run.period} failed. {run.error} To retry: lookback retry {run.id}"
        )
    if unfinished and not runs.count_running(db):
        age = now - max(unfinished[0].created_at, runs.get_last_finish_time(db) or unfinished[0].created_at)
        if age > _get_staleness_threshold():
            reason = unfinished[0].error or "No audit worker has claimed it."
            status.add_problem("runs", f"{name}: run {unfinished[0].id} has waited {format_duration(age)}. {reason}")
    return (now - registered.registered_at).total_seconds()


def _check_stored_decisions(
    db: Connection,
    status: ServiceStatus,
    system_status: SystemStatus,
    registered: RegisteredSystem,
    recent_message_count: int,
    now: datetime,
) -> None:
    """Report the messages that were stored, but that no report will count as the decisions that they are."""
    name = system_status.name
    system_status.intake = intake_status.count_intake(db, registered.id)
    system_status.misdated = misdated.count_misdated_decisions(db, registered.id, now)
    if system_status.misdated:
        recent_count = intake_status.count_recent_misdated_decisions(db, registered.id, now)
        (status.add_problem if recent_count > _MAX_REJECT_RATE * recent_message_count else status.add_warning)(
            "intake",
            f"{name}: decisions that are dated in the future or before 1971, and so are in no report: "
            f"{system_status.misdated:,}. Check the sender's clock and log.time_format.",
        )
    if system_status.intake["decisions"]["amendments"] and intake_status.has_reused_ids(db, registered, now):
        status.add_problem(
            "intake",
            f"{name}: ids are reused for different decisions, of which a report counts one. Add a field to log.id, "
            "which may be a list, and register the system file again.",
        )


def _check_durability(status: ServiceStatus) -> None:
    add_message = status.add_warning if get_settings().allow_redis_data_loss else status.add_problem
    try:
        for risk in redis_queue.find_durability_risks():
            add_message("redis", risk)
    except redis_queue.RedisCommandError as error:
        status.add_warning("redis", str(error))


def _check_queues(
    status: ServiceStatus, seconds_since_registration: dict[str, float], *, has_all_systems: bool
) -> None:
    try:
        unmatched_lengths = redis_queue.get_queue_lengths() if has_all_systems else {}
    except redis_queue.RedisCommandError as error:
        unmatched_lengths = {}
        status.add_warning("redis", f"The queues of unregistered systems were not checked. {error}")
    for system in status.systems:
        system.backlog, system.backlog_seconds = 0, 0
        for kind in KINDS:
            queue = redis_queue.RecordQueue(system.name, kind)
            unmatched_lengths.pop(queue.key, None)
            try:
                backlog = queue.get_backlog()
            except redis_queue.RedisDownError:
                raise
            except ServiceError as error:
                status.add_problem("intake", str(error))
                continue
            if groups := queue.list_lagging_groups():
                status.add_warning(
                    "intake",
                    f"{queue.key} retains ingested entries until its other consumer groups acknowledge them: "
                    f"{', '.join(groups)}.",
                )
            age_seconds = (
                seconds_since_registration.get(system.name, 0) if backlog.age_seconds is None else backlog.age_seconds
            )
            system.backlog += backlog.message_count
            system.backlog_seconds = max(system.backlog_seconds, round(age_seconds))
        if (age := timedelta(seconds=system.backlog_seconds)) > _get_staleness_threshold():
            status.add_problem(
                "intake",
                f"{system.name}: {format_count(system.backlog, 'message')} waited up to {format_duration(age)}.",
            )
    if not any(problem.part == "postgres" for problem in status.problems):
        status.unregistered = {key: length for key, length in unmatched_lengths.items() if length}
    for key, length in status.unregistered.items():
        status.add_warning(
            "intake", f"{key} holds {format_count(length, 'message')}, but belongs to no registered system."
        )


def format_duration(duration: timedelta) -> str:
    for unit in ("days", "hours", "minutes"):
        if (count := duration // timedelta(**{unit: 1})) >= 2:
            return f"{count} {unit}"
    return f"{duration.seconds} seconds"
