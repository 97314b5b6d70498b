"""Execution of one leased slice, by the worker that holds its run or by any other."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from lookback.database import engine, runs, slice_rows, slices, systems
from lookback.database.leases import MAX_ATTEMPTS
from lookback.database.slices import Slice
from lookback.errors import InputError
from lookback.services import leases
from lookback.services.audits.code_version import get_code_version
from lookback.services.audits.slice_reader import SliceOutput, SliceReader
from lookback.services.audits.worker_hooks import NO_HOOKS, WorkerHooks
from lookback.services.error_isolation import OUTAGE_ERRORS
from lookback.settings import get_settings

logger = logging.getLogger(__name__)


def execute_next_slice(hooks: WorkerHooks = NO_HOOKS) -> bool:
    """Claim and execute one slice of any run. Return False if no slice is claimable."""
    with engine.begin_transaction() as db:
        if (row_slice := slices.claim_slice(db, get_code_version())) is None:
            return False
        run = runs.get_run(db, row_slice.run_id)  # it cannot be reset while the slice's row is locked
    hooks.request_workers(1)  # the broker's queue is too short to wake every worker of a large cluster at once
    execute_slice(row_slice, partial(_load_reader, run, row_slice))
    return True


def execute_slice(row_slice: Slice, load_reader: Callable[[], SliceReader]) -> SliceOutput | None:
    """Read a claimed slice, and store and return its output. Return None if it failed or its lease was lost."""
    log_fields = {
        "run": row_slice.run_id,
        "period": row_slice.period,
        "slice": row_slice.number,
        "try": row_slice.tries,
    }
    try:
        with leases.renew_in_background(partial(slices.renew_lease, row_slice=row_slice)):
            output = _read_slice(row_slice, load_reader())
            data = output.to_bytes()
            with engine.begin_transaction() as db:
                is_stored = slices.finish_slice(db, row_slice, data)
    except Exception as error:
        logger.warning("slice not read", extra=log_fields, exc_info=True)
        leases.retry_until_committed(partial(_handle_slice_error, row_slice=row_slice, error=error))
        return None
    logger.info("slice done" if is_stored else "slice lease lost", extra=log_fields)
    return output if is_stored else None


def describe_slice_failure(row_slice: Slice) -> str:
    """Return the error of the run that a failed slice ends."""
    if row_slice.state == "failed":
        return str(row_slice.error)
    subject = f"Slice {row_slice.number} of {row_slice.period}"
    if row_slice.state == "waiting":
        return f"{subject} failed {MAX_ATTEMPTS} times. {row_slice.error}"
    return (
        f"{subject} failed {MAX_ATTEMPTS} times: its worker was killed or stopped responding. "
        "If it ran out of memory, lower LOOKBACK_SHARD_ROWS."
    )


def _load_reader(run: runs.Run, row_slice: Slice) -> SliceReader:
    with engine.begin_transaction() as db:
        bundle, key = systems.load_bundle(db, run.version_id, models_only=True), systems.get_system(db, run.name).key
    scoring_bundle = bundle if row_slice.period == run.period else None
    return SliceReader(bundle.system, row_slice.starts_at, row_slice.ends_at, run.filter, key, scoring_bundle)


def _read_slice(row_slice: Slice, reader: SliceReader) -> SliceOutput:
    # The executor exits first, so no fetch is pending when the transaction ends.
    with (
        engine.begin_transaction() as db,
        closing(slice_rows.iter_slice_bodies(db, row_slice)) as batches,
        ThreadPoolExecutor(1) as executor,
    ):
        return reader.read_slice(slice_rows.get_table(row_slice), _iter_prefetched(batches, executor))


def _iter_prefetched(batches: Iterator[list[bytes]], executor: Executor) -> Iterator[list[bytes]]:
    """Yield `batches`, fetching the next one on `executor` while the caller parses the current one."""
    next_batch = executor.submit(next, batches, None)
    while (batch := next_batch.result()) is not None:
        next_batch = executor.submit(next, batches, None)
        yield batch


def _handle_slice_error(db: Connection, row_slice: Slice, error: Exception) -> None:
    if isinstance(error, slice_rows.StaleSliceError):
        slices.update_claimed_slice(db, row_slice, state="stale")
    elif isinstance(error, OUTAGE_ERRORS):
        slices.reschedule_slice(db, row_slice, get_settings().lease_duration / 4, tries=row_slice.tries - 1)
    elif isinstance(error, InputError):  # a retry would reject the same input
        slices.update_claimed_slice(db, row_slice, state="failed", error=leases.describe_error(error))
    else:
        slices.reschedule_slice(db, row_slice, timedelta(0), error=leases.describe_error(error))
