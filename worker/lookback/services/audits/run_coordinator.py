"""The worker that holds a run: it plans the slices, works on them too, collects their outputs and reports progress."""

import logging
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict

from sqlalchemy import Connection

from lookback.database import engine, runs, slice_rows, slices
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.database.slices import SlicePlan
from lookback.errors import LookbackError, ServiceError
from lookback.parallel import get_thread_count
from lookback.services.audits.code_version import get_code_version
from lookback.services.audits.run_progress import RunProgress
from lookback.services.audits.slice_execution import describe_slice_failure, execute_slice
from lookback.services.audits.slice_reader import SliceOutput, SliceReader
from lookback.services.audits.worker_hooks import WorkerHooks
from lookback.settings import get_settings

logger = logging.getLogger(__name__)

_OUTPUT_POLL_SECONDS = 0.1
_CLAIM_POLL_SECONDS = 0.5


class LeaseLostError(LookbackError):
    """The run was reset, or another worker holds it."""


class SliceFailedError(ServiceError):
    """A slice has failed permanently, so another attempt of its run would fail too."""


class SlicesLostError(engine.PostgresDownError):
    """The run must plan a period's slices again. That is not its fault, so it counts as an outage."""


class RunCoordinator:
    """`yield_to_small_runs` is called between steps, with the row count of the run's largest sliced period."""

    def __init__(self, run: Run, hooks: WorkerHooks, yield_to_small_runs: Callable[[int], None]) -> None:
        self._run, self._hooks, self._yield_to_small_runs = run, hooks, yield_to_small_runs
        self._summary_by_period: dict[str, slices.SliceSummary] = {}
        self._progress = RunProgress("", 0, 0)
        self._planning_lock = threading.Lock()  # checks on several threads may load the same period

    def report_step(self, step: str) -> None:
        """Store the run's progress if it has changed. Raise `LeaseLostError` if that finds the lease lost."""
        summaries = list(self._summary_by_period.values())
        progress = RunProgress(
            step, sum(summary.done_count for summary in summaries), sum(summary.total_count for summary in summaries)
        )
        if progress != self._progress:
            self._progress = progress
            self._hooks.reset_timeout()
            with suppress(engine.PostgresDownError), engine.begin_transaction() as db:  # the checks need no database
                self._store_progress(db)
        if summaries:
            self._yield_to_small_runs(max(summary.row_count for summary in summaries))

    def iter_outputs(self, period: str, reader: SliceReader, snapshot: Snapshot) -> Generator[SliceOutput, None, None]:
        """Yield the outputs of the period's slices in order, so that the result does not depend on who read them."""
        plan = SlicePlan(self._run.id, snapshot.last_batch, period, reader.start, reader.end, get_code_version())
        with self._planning_lock:
            slice_count = self._plan_slices(plan, snapshot)
        if not slice_count:
            yield from reader.iter_outputs(snapshot)
            return
        next_step = "Joining the slices" if period == self._run.period else self._progress.step
        self._hooks.request_workers(slice_count)
        with _LocalWorkers(plan, reader) as workers:
            for number in range(1, slice_count + 1):
                while not self._poll_slice(plan, number):
                    workers.wait_for_output()
                yield (
                    workers.outputs.pop(number)
                    if number in workers.outputs
                    else self._load_output(plan, number, reader)
                )
        with engine.begin_transaction() as db:
            byte_count = slices.count_output_bytes(db, plan)
        logger.info(
            "slices read", extra={"run": plan.run_id, "period": period, "slices": slice_count, "bytes": byte_count}
        )
        self.report_step(next_step)

    def _store_progress(self, db: Connection) -> None:
        """Lock and update the run's row, or raise `LeaseLostError`."""
        if not runs.update_claimed_run(db, self._run, progress=asdict(self._progress)):
            raise LeaseLostError

    def _plan_slices(self, plan: SlicePlan, snapshot: Snapshot) -> int:
        """Return the count of the period's slices, or 0 if it needs only one. Those of an earlier attempt are kept."""
        shard_rows = get_settings().shard_rows
        with engine.begin_transaction() as db:
            slice_count = slices.summarize_slices(db, plan).total_count
            if slice_count and not slice_rows.has_stale_slices(db, plan):
                return slice_count
            if not snapshot.has_more_records(db, plan.starts_at, plan.ends_at, shard_rows):
                return 0
        with engine.begin_transaction() as db:
            self._store_progress(db)
            slices.delete_slices(db, plan.run_id, plan.period)
        with engine.begin_transaction() as db:
            slice_rows.insert_slices(db, plan, snapshot.system_id, shard_rows)
            # The run's row is locked last, so that its lease is renewed during the plan.
            self._store_progress(db)
            return slices.summarize_slices(db, plan).total_count

    def _poll_slice(self, plan: SlicePlan, number: int) -> bool:
        """Report progress, and return whether the slice `number` is done. Raise if some slice never will be."""
        with engine.connect_autocommit() as db:
            summary = slices.summarize_slices(db, plan, number)
        if summary.failed_count:
            with engine.begin_transaction() as db:
                if failed_slice := slices.find_failed_slice(db, plan.run_id):
                    raise SliceFailedError(describe_slice_failure(failed_slice))
        if summary.stale_count or not summary.total_count:
            raise self._build_lost_error()
        self._summary_by_period[plan.period] = summary
        self.report_step(f"Reading {plan.period}")
        return summary.is_slice_done

    def _load_output(self, plan: SlicePlan, number: int, reader: SliceReader) -> SliceOutput:
        with engine.begin_transaction() as db:
            data = slices.read_output(db, plan, number)
        if not data:
            raise self._build_lost_error()
        return SliceOutput.from_bytes(reader.system, data)

    def _build_lost_error(self) -> SlicesLostError:
        with engine.begin_transaction() as db:
            self._store_progress(db)  # raises if the slices were deleted because the run was reset
        return SlicesLostError("Postgres restarted or rewrote a table while the run was reading, so it reads again.")


class _LocalWorkers:
    """Threads that claim and execute the slices of `plan` until the context exits."""

    def __init__(self, plan: SlicePlan, reader: SliceReader) -> None:
        self.outputs: dict[int, SliceOutput] = {}  # a few of their outputs by number, which saves loading those
        self._plan, self._reader, self._thread_count = plan, reader, get_thread_count()
        self._stop_requested, self._slice_finished = threading.Event(), threading.Event()
        self._executor = ThreadPoolExecutor(self._thread_count)
        self._futures: list[Future[None]] = []

    def __enter__(self) -> "_LocalWorkers":
        self._futures = [
            self._executor.submit(copy_context().run, self._execute_slices) for _ in range(self._thread_count)
        ]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()
        self._executor.shutdown()

    def wait_for_output(self) -> None:
        """Wait until a thread finishes a slice, or for the poll interval. Raise the error of a thread that ended."""
        if self._slice_finished.wait(_OUTPUT_POLL_SECONDS):
            self._slice_finished.clear()
        for future in filter(Future.done, self._futures):
            future.result()

    def _execute_slices(self) -> None:
        while not self._stop_requested.is_set():
            with engine.begin_transaction() as db:
                row_slice = slices.claim_slice(db, self._plan.code_version, self._plan)
            if row_slice is None:
                self._stop_requested.wait(_CLAIM_POLL_SECONDS)
            else:
                self._keep_output(row_slice.number, execute_slice(row_slice, lambda: self._reader))
                self._slice_finished.set()

    def _keep_output(self, number: int, output: SliceOutput | None) -> None:
        if output and len(self.outputs) < self._thread_count:
            self.outputs[number] = output
