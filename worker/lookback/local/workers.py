"""Celery's workers and beat, as child processes."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from lookback.local.processes import Process

logger = logging.getLogger(__name__)

MIN_UPTIME_SECONDS = 30  # a process that exits sooner is not restarted
_WORKER_ARGUMENTS = ["worker", "--without-mingle", "--without-gossip", "--without-heartbeat"]
ARGUMENTS_BY_ROLE = {
    "ingest": [*_WORKER_ARGUMENTS, "--queues=ingest", "--concurrency=2"],
    # Emails are sent one at a time, so a slow SMTP server blocks at most one of the two processes.
    "dispatch": [*_WORKER_ARGUMENTS, "--queues=schedule,mail", "--concurrency=2"],
    "audit": [*_WORKER_ARGUMENTS, "--queues=audit", "--concurrency=2"],
    "beat": ["beat"],
}


def start_worker(role: str, log_path: Path | None = None, **options: Any) -> Process:
    command = [sys.executable, "-m", "celery", "--quiet", "-A", "lookback.tasks", *ARGUMENTS_BY_ROLE[role]]
    if role != "beat":
        command.append(f"--hostname={role}-{os.urandom(4).hex()}@%h")
    return Process(role, command, log_path, **options)


@contextmanager
def run_workers(log_path: Path | None = None, **options: Any) -> Iterator[list[Process]]:
    with ExitStack() as stack:
        processes = [stack.enter_context(start_worker(role, log_path, **options)) for role in ARGUMENTS_BY_ROLE]
        for process in processes:
            stack.callback(process.request_stop)  # signal all of them before waiting for any
        yield processes


def supervise_processes(processes: list[Process]) -> NoReturn:
    """Restart each process that exits. Raise `ServiceError` if one exits within `MIN_UPTIME_SECONDS`."""
    start_times = dict.fromkeys(processes, time.monotonic())
    while True:
        for process in processes:
            if process.child.poll() is not None and time.monotonic() - start_times[process] > MIN_UPTIME_SECONDS:
                logger.warning("process restarted", extra={"role": process.name, "status": process.child.returncode})
                process.kill()
                process.start()
                start_times[process] = time.monotonic()
            elif process.child.returncode is not None:
                process.check_running()
        time.sleep(0.5)
