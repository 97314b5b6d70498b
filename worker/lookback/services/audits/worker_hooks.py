"""What a run or a slice can ask of the worker that executes it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerHooks:
    request_workers: Callable[[int], object] = lambda count: None  # wakes up to `count` idle workers
    reset_timeout: Callable[[], object] = lambda: None  # called whenever the work advances


NO_HOOKS = WorkerHooks()
