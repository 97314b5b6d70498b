"""The Celery app factory and the tasks. Tasks take no arguments: pending work is stored in Postgres and Redis."""

import logging
import signal
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

from celery import Celery, beat, signals
from kombu import Queue
from kombu.exceptions import OperationalError
from redis import RedisError, ResponseError

from lookback import logs
from lookback.errors import LookbackError
from lookback.services.process_settings import configure_process, skip_garbage_collection
from lookback.settings import Settings, install_settings

logger = logging.getLogger(__name__)

# Task names are stored in brokers, and must not change.
INGEST_TASK = "lookback.ingest"
SCHEDULE_TASK = "lookback.tick"
DELIVER_TASK = "lookback.deliver"
AUDIT_TASK = "lookback.audit"
EXPIRE_TASK = "lookback.expire"
REMIND_TASK = "lookback.remind"

# Per queue, so that the broker does not fill up while workers are down. Task expiry is unsuitable: Celery compares the
# sender's clock with the worker's, so a worker whose clock is ahead would discard every task.
_MAX_QUEUED_TASKS = 16
AUDIT_TIMEOUT_SECONDS = 6 * 3600  # without progress; the process is then killed, which counts as a failed attempt


@dataclass(frozen=True)
class _TaskDefinition:
    function: Callable[[Celery], None]
    queue: str
    interval_seconds: float | None = None  # None if beat does not send the task


def _ingest_batches(app: Celery) -> None:
    from lookback.services.ingestion.ingest import ingest_batches

    if ingest_batches(on_backlog=lambda: enqueue_task(app, INGEST_TASK)):
        enqueue_task(app, INGEST_TASK)


def _schedule_runs(app: Celery) -> None:
    from lookback.services.audits.scheduler import schedule_due_runs

    if claimable_count := schedule_due_runs():
        enqueue_task(app, AUDIT_TASK, claimable_count)


def _deliver_emails(app: Celery) -> None:
    from lookback.services.notifications.delivery import deliver_next_email

    while deliver_next_email():
        pass


def _execute_run_or_slice(app: Celery) -> None:
    """A run goes first, so that the slices of a large one do not starve the others."""
    from lookback.services.audits.runner import execute_next_run
    from lookback.services.audits.slice_execution import execute_next_slice
    from lookback.services.audits.worker_hooks import WorkerHooks

    # Unlike Celery's time limit, an alarm can be reset. It also ends a process that hangs while it holds the GIL.
    hooks = WorkerHooks(partial(enqueue_task, app, AUDIT_TASK), partial(signal.alarm, AUDIT_TIMEOUT_SECONDS))
    hooks.reset_timeout()
    try:
        if execute_next_run(hooks) or execute_next_slice(hooks):
            enqueue_task(app, AUDIT_TASK)
    finally:
        signal.alarm(0)


def _expire_records(app: Celery) -> None:
    from lookback.services.privacy.retention import delete_expired_records

    delete_expired_records()


def _enqueue_reminders(app: Celery) -> None:
    from lookback.services.reviews.reminders import enqueue_reminders

    enqueue_reminders()


_TASKS = {
    INGEST_TASK: _TaskDefinition(_ingest_batches, "ingest", interval_seconds=1),
    SCHEDULE_TASK: _TaskDefinition(_schedule_runs, "schedule", interval_seconds=1),
    DELIVER_TASK: _TaskDefinition(_deliver_emails, "mail", interval_seconds=1),
    AUDIT_TASK: _TaskDefinition(_execute_run_or_slice, "audit"),
    EXPIRE_TASK: _TaskDefinition(_expire_records, "audit", interval_seconds=300),
    REMIND_TASK: _TaskDefinition(_enqueue_reminders, "schedule", interval_seconds=60),
}
_MODULE_BY_QUEUE = {
    "ingest": "lookback.services.ingestion.ingest",
    "schedule": "lookback.services.audits.scheduler",
    "mail": "lookback.services.notifications.delivery",
}


def create_app(settings: Settings) -> Celery:
    """Return a Celery app whose tasks run with `settings`. Raise `InputError` if no broker URL is set."""
    broker_url = settings.require_broker_url()
    app = Celery("lookback", broker=broker_url)
    app.conf.update(
        task_queues=[Queue(name) for name in dict.fromkeys(task.queue for task in _TASKS.values())],
        task_default_queue="ingest",
        task_routes={name: {"queue": task.queue} for name, task in _TASKS.items()},
        task_ignore_result=True,
        accept_content=["json"],
        worker_prefetch_multiplier=1,
        worker_max_memory_per_child=1_000_000,  # KiB; replaces a process after a large audit
        worker_proc_alive_timeout=60,
        # By default, Celery accepts any certificate.
        broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if broker_url.startswith("rediss:") else False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # otherwise a worker exits when a failover demotes its Redis
        broker_transport_options={
            "global_keyprefix": "lookback-celery:",
            "socket_timeout": 30,
            # Lost tasks are harmless. With emulation, a worker exits if Redis fails between delivery and ack.
            "ack_emulation": False,
        },
        beat_scheduler="lookback.tasks:Ticker",
        beat_schedule={
            name: {"task": name, "schedule": task.interval_seconds}
            for name, task in _TASKS.items()
            if task.interval_seconds
        },
    )
    for name, task in _TASKS.items():
        _register_task(app, settings, name, task)
    signals.setup_logging.connect(partial(_configure_json_logging, settings), weak=False)
    signals.worker_init.connect(_disable_unused_broadcasts)
    signals.worker_init.connect(_prepare_worker)
    signals.worker_ready.connect(partial(_log_durability_risks, settings), weak=False)
    return app


@cache
def _get_default_app() -> Celery:
    return create_app(Settings.from_environment())


def __getattr__(name: str) -> Celery:
    """Create `app` on first access, which is when `celery -A lookback.tasks` starts, instead of at import."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _get_default_app()


def enqueue_task(app: Celery, task_name: str, count: int = 1) -> bool:
    """Send up to `count` tasks. Return False if the broker is down or out of memory.

    There is no retry, because a lost task only delays its work until beat's next tick.
    """
    try:
        with app.producer_or_acquire() as producer:  # replaces its connection after an error, as a failover requires
            producer.connection.ensure_connection(max_retries=0)
            queued_count = producer.channel.queue_declare(_TASKS[task_name].queue).message_count
            for _ in range(min(count, _MAX_QUEUED_TASKS - queued_count)):
                app.send_task(task_name, producer=producer, retry=False)
    except (OperationalError, RedisError, OSError):
        logger.warning("task not enqueued", extra={"task": task_name}, exc_info=True)
        return False
    return True


class Ticker(beat.Scheduler):  # type: ignore[misc]
    """A stateless beat scheduler. Several can run at once, because due periods are computed from Postgres."""

    producer = None  # `enqueue_task` acquires its own, and does not block while the broker is down

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        if not enqueue_task(self.app, entry.task) and entry.task == INGEST_TASK:
            # If the broker is the queue's Redis and is at maxmemory, it rejects the task that would drain it.
            self.app.tasks[INGEST_TASK]()


def _register_task(app: Celery, settings: Settings, name: str, task: _TaskDefinition) -> None:
    def run_task() -> None:
        with install_settings(settings):
            try:
                task.function(app)
            except Exception as error:
                from lookback.services.error_isolation import report_failure

                report_failure(error, "task failed", task=name)

    app.task(name=name, shared=False)(run_task)


def _configure_json_logging(settings: Settings, **_: Any) -> None:
    """Handle `setup_logging`, which also disables Celery's own log handlers. Those print exception messages."""
    logs.configure_logging(application_level=settings.log_level or logging.INFO, library_level=logging.WARNING)


def _disable_unused_broadcasts(sender: Any, **_: Any) -> None:
    """Handle `worker_init`. No task needs Celery's broadcasts, and a worker exits if Redis rejects one from mingle."""
    sender.options.update(without_mingle=True, without_gossip=True)
    if not _can_subscribe(sender.app):
        logger.warning("remote control disabled", extra={"problem": "The broker's Redis user may not use channels."})
        sender.options.update(without_heartbeat=True)
        sender.app.conf.worker_enable_remote_control = False


def _prepare_worker(sender: Any, **_: Any) -> None:
    """Handle `worker_init`, which precedes the first fork. The children share the modules of the worker's queues."""
    configure_process()
    queues = sender.app.amqp.queues.consume_from
    with skip_garbage_collection():  # a child's collections would copy the pages of these objects
        for queue in _MODULE_BY_QUEUE.keys() & queues:
            import_module(_MODULE_BY_QUEUE[queue])
        if _TASKS[AUDIT_TASK].queue in queues:
            from lookback.services.audits.warm_up import load_audit_dependencies

            load_audit_dependencies()
            signals.worker_process_init.connect(_match_fonts)


def _match_fonts(**_: Any) -> None:
    """Handle `worker_process_init`, in each child of an audit worker."""
    from lookback.rendering.warm_up import match_fonts

    match_fonts()


def _can_subscribe(app: Celery) -> bool:
    """Wait for the broker, and return whether its user may subscribe to channels. By default, an ACL user may not."""
    with app.connection_for_read() as connection:
        if connection.transport.driver_type != "redis":
            return True
        connection.ensure_connection(lambda error, interval: logger.warning("broker not reachable", exc_info=error))
        with connection.default_channel.client.pubsub() as subscription:
            try:
                subscription.psubscribe("permission-check")
                subscription.get_message(timeout=10)
            except ResponseError:
                return False
    return True


def _log_durability_risks(settings: Settings, **_: Any) -> None:
    from lookback.redis_queue import find_durability_risks

    logger.info("worker ready")
    try:
        with install_settings(settings):
            for risk in find_durability_risks():
                logger.warning("Redis can lose records", extra={"problem": risk})
    except LookbackError as error:
        logger.warning("Redis not checked", extra={"problem": str(error)})
