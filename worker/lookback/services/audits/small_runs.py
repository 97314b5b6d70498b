"""Lets the worker that holds a large run execute, between its steps, the small runs that no other worker takes."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from lookback.database import engine, runs
from lookback.database.record_reader import Snapshot
from lookback.settings import get_settings

_MIN_WAIT = timedelta(seconds=2)  # an idle worker claims a run sooner, after beat's next tick
_POLL_SECONDS = 0.5
_MIN_SIZE_RATIO = 10  # of the large run's rows to those of a small run that has several slices
_MAX_BATCH_NUMBER = 2**63 - 1


class SmallRunExecutor:
    """Small runs get about half of the worker's time at most, so neither they nor the large run starve."""

    def __init__(self, execute_run: Callable[[int], object]) -> None:
        self._execute_run = execute_run
        self._large_run_ids: set[int] = set()
        self._thread_id = threading.get_ident()
        self._resumed_at = time.monotonic()
        self._credit_seconds = 0.0  # negative while the large run is owed time

    def execute_small_runs(self, large_row_count: int) -> None:
        paused_at = time.monotonic()
        if threading.get_ident() != self._thread_id or paused_at - self._resumed_at < _POLL_SECONDS:
            return
        deadline = paused_at + self._credit_seconds + (paused_at - self._resumed_at)
        max_row_count = max(get_settings().shard_rows, large_row_count // _MIN_SIZE_RATIO)
        with suppress(engine.PostgresDownError):
            while time.monotonic() < deadline and (run_id := self._find_small_run(max_row_count)):
                self._execute_run(run_id)
        self._resumed_at = time.monotonic()
        self._credit_seconds = min(deadline - self._resumed_at, 0)

    def _find_small_run(self, max_row_count: int) -> int | None:
        with engine.begin_transaction() as db:
            for run in runs.list_unclaimed_runs(db, _MIN_WAIT):
                if run.id not in self._large_run_ids:
                    snapshot = Snapshot(run.system_id, _MAX_BATCH_NUMBER)
                    if not snapshot.has_more_records(db, run.starts_at, run.ends_at, max_row_count):
                        return int(run.id)
                    self._large_run_ids.add(run.id)
        return None
