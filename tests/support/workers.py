"""Celery workers for tests that need no `lookback serve`."""

import sys

from lookback.local.processes import Process


def start_single_worker(log_path, *arguments, **options):
    """Start a worker with one child process. `arguments` are Celery's, and `options` those of `Process`."""
    command = [sys.executable, "-m", "celery", "--quiet", "-A", "lookback.tasks", "worker", "--concurrency=1"]
    command += [f"--hostname={log_path.parent.name}-{log_path.stem}@%h", *arguments]
    return Process("worker", command, log_path, stop_timeout=0, **options)
