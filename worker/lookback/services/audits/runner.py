"""Execution of a run: snapshot its inputs, audit them, store the report and enqueue its emails."""

import gc
import logging
from datetime import timedelta
from functools import partial

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from lookback.database import arrivals, blobs, checksums, engine, events, misdated, record_writer, runs, slices, systems
from lookback.database.leases import MAX_ATTEMPTS
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.errors import InputError
from lookback.period import Period
from lookback.rendering.document import render_report
from lookback.results import Result
from lookback.results.diff import compare_results
from lookback.results.manifest import InputSummary, LateArrivals, Manifest, ReplacedRun
from lookback.services import leases
from lookback.services.audits.run_coordinator import LeaseLostError, RunCoordinator, SliceFailedError
from lookback.services.audits.run_inputs import RunInputs
from lookback.services.audits.slice_execution import describe_slice_failure
from lookback.services.audits.small_runs import SmallRunExecutor
from lookback.services.audits.stored_summaries import SummaryStore
from lookback.services.audits.worker_hooks import NO_HOOKS, WorkerHooks
from lookback.services.error_isolation import OUTAGE_ERRORS
from lookback.services.ingestion import ingest
from lookback.services.notifications import differencing, enqueue, late_changes
from lookback.services.privacy import retention
from lookback.services.reviews import indexing, responses
from lookback.settings import get_settings

logger = logging.getLogger(__name__)

HISTORY_PERIOD_COUNT = 11  # earlier periods in a report's trends
_WORKER_LOST_MESSAGE = "The worker was killed or stopped responding. Check whether it ran out of memory."


def execute_next_run(hooks: WorkerHooks = NO_HOOKS, run_id: int | None = None) -> bool:
    """Claim and execute the run `run_id`, by default the oldest. Return False if there is none to claim."""
    with engine.begin_transaction() as db:
        if (run := runs.claim_run(db, run_id)) is None:
            return False
        if run.tries > MAX_ATTEMPTS:
            runs.decrement_tries(db, run)
            failed_slice = slices.find_failed_slice(db, run.id)
            _mark_run_failed(db, run, describe_slice_failure(failed_slice) if failed_slice else _WORKER_LOST_MESSAGE)
            return True
    _execute_claimed_run(run, hooks)
    # Audit contexts are reference cycles. Those that spilled nothing also hold memory and personal data.
    gc.collect()
    return True


def _execute_claimed_run(run: Run, hooks: WorkerHooks) -> None:
    log_fields = {"run": run.id, "system": run.name, "period": run.period, "try": run.tries}
    logger.info("run started", extra=log_fields)
    coordinator = RunCoordinator(run, hooks, SmallRunExecutor(partial(execute_next_run, hooks)).execute_small_runs)
    try:
        with leases.renew_in_background(partial(runs.renew_lease, run=run)) as renewal_failed:
            is_finished = _execute_run(run, coordinator)
    except LeaseLostError:
        is_finished = False
    except Exception as error:
        logger.error(
            "run rescheduled" if isinstance(error, OUTAGE_ERRORS) else "run failed", extra=log_fields, exc_info=True
        )
        leases.retry_until_committed(partial(_handle_run_error, run=run, error=error))
        return
    if not is_finished and renewal_failed.is_set():  # the lease was lost to a Postgres outage
        leases.retry_until_committed(partial(runs.decrement_tries, run=run))
    logger.info("run done" if is_finished else "run lease lost", extra=log_fields)


def _handle_run_error(db: Connection, run: Run, error: Exception) -> None:
    error_message = leases.describe_error(error)
    retry_delay = get_settings().lease_duration / 4
    if isinstance(error, OUTAGE_ERRORS):
        runs.decrement_tries(db, run)
        runs.reschedule_run(db, run, retry_delay, error_message)
    elif run.tries >= MAX_ATTEMPTS or isinstance(error, InputError | SliceFailedError):  # a retry would fail too
        _mark_run_failed(db, run, error_message)
    else:
        runs.reschedule_run(db, run, min(retry_delay * 3 ** (run.tries - 1), timedelta(hours=1)), error_message)


def _mark_run_failed(db: Connection, run: Run, error_message: str) -> None:
    if runs.finish_run(db, run, "failed", error=error_message):
        enqueue.enqueue_failure_email(db, run)
        events.record_event(db, run.system_id, "give up", actor=events.SERVICE_ACTOR, run=run.id, period=run.period)
        logger.error("run failed permanently", extra={"run": run.id, "system": run.name, "period": run.period})


def _execute_run(claimed_run: Run, coordinator: RunCoordinator) -> bool:
    """Return False if the lease was lost to another worker."""
    if (run := claimed_run if claimed_run.last_batch is not None else _snapshot_inputs(claimed_run)) is None:
        return False
    with engine.begin_transaction() as db:
        inputs = RunInputs.from_run(db, run, compute_checksums=True, coordinator=coordinator)
        registered_at = systems.get_system(db, run.name).registered_at
    coordinator.report_step(f"Reading {run.period}")
    context = inputs.build_context()
    if run.scheduled and not (context.counts.received or context.repeated.total) and run.ends_at <= registered_at:
        with engine.begin_transaction() as db:
            return runs.finish_run(db, run, "skipped", error=None)
    inputs.check_median_cutoff(context)
    summary_store = SummaryStore(inputs)
    result = inputs.run_audit(context, coordinator.report_step, summary_store.summaries)
    inputs.check_schema_drift(summary_store.find_field_statistics)
    with engine.begin_transaction() as db:
        result.manifest = _build_provenance(db, inputs, result.manifest)
        if run.replaces:
            result.manifest.replaces = _describe_replaced_run(db, run.replaces, result)
        result.findings = responses.attach_reviews(db, run, result)
    coordinator.report_step("Writing the report")
    return _publish_report(inputs, result, summary_store)


def _snapshot_inputs(run: Run) -> Run | None:
    """Fix the run's inputs once, so that every attempt reads the same records. Return None if the lease was lost."""
    ingest.drain_queue(run.name)
    period = Period.parse(run.period)
    earlier_periods = [period.get_previous()]
    while len(earlier_periods) < HISTORY_PERIOD_COUNT and earlier_periods[-1].start.year >= 1900:
        earlier_periods.append(earlier_periods[-1].get_previous())
    with engine.begin_transaction() as db:  # separate, because it may read records and the watermark blocks ingestion
        labels = [earlier.label for earlier in earlier_periods]
        latest_run_ids = runs.list_latest_run_ids(db, run.system_id, labels, run.filter)
        history_run_ids = differencing.select_history_runs(db, run.system_id, latest_run_ids)
    with engine.begin_transaction() as db:
        last_batch = record_writer.allocate_batch_watermark(db, run.system_id)
        system = systems.get_system(db, run.name).system
    late_changes.defer_isolated_changes(Snapshot(run.system_id, last_batch), system, period)
    with engine.begin_transaction() as db:
        record_writer.lock_ingestion(db, run.system_id)  # a registration then either precedes this or resets the run
        registered = systems.get_system(db, run.name)
        retention.check_period_not_expired(db, registered, period)
        starts_at, ends_at = period.get_bounds(registered.system.timezone)
        return runs.update_claimed_run(
            db,
            run,
            version_id=registered.version_id,
            last_batch=last_batch,
            starts_at=starts_at,
            ends_at=ends_at,
            earlier_runs=history_run_ids,
            replaces=next(iter(runs.list_latest_run_ids(db, run.system_id, [run.period], run.filter)), None),
        )


def _build_provenance(db: Connection, inputs: RunInputs, manifest: Manifest) -> Manifest:
    run = inputs.run
    period = Period.parse(run.period)
    previous_last_batch = runs.get_scheduled_last_batch(db, run.system_id, period.get_previous().label)
    late_counts = arrivals.count_late_arrivals(
        db, run.system_id, batch_range=(previous_last_batch, run.last_batch), max_period_end=run.starts_at
    )
    bounds = [(checksum.start, checksum.end) for checksum in inputs.log.input_checksums.values()]
    return replace(
        manifest,
        run=run.id,
        revision=run.revision,
        replaces=None,
        last_batch=run.last_batch,
        earlier_runs=run.earlier_runs,
        input_digest=checksums.compute_digest(inputs.log.input_checksums),
        inputs={
            label: msgspec.convert(checksum.to_summary(), dict[str, InputSummary])
            for label, checksum in sorted(inputs.log.input_checksums.items())
        },
        late=[
            LateArrivals(label, counts.new + counts.amended)
            for label, counts in late_counts.items()
            if Period.parse(label).cadence == period.cadence
        ],
        deferred=late_changes.count_deferred_records(db, inputs.log.snapshot, bounds) or None,
        unused_fields=inputs.log.field_statistics[run.period].multiplicity.find_unused_fields() or None,
        erasures=events.count_events(db, run.system_id, "erase"),
        undated=inputs.log.snapshot.count_undated_rejects(db),
        undated_new=inputs.log.snapshot.count_undated_rejects(db, previous_last_batch),
        misdated=misdated.count_misdated_decisions(
            db, run.system_id, engine.get_current_time(db), last_batch=run.last_batch
        )
        or None,
    )


def _describe_replaced_run(db: Connection, run_id: int, result: Result) -> ReplacedRun:
    replaced_result = runs.load_result(db, run_id)
    reasons = compare_results(replaced_result, result).reasons or ["The inputs and the measures are the same."]
    assert replaced_result.manifest.revision is not None
    return ReplacedRun(run_id, replaced_result.manifest.revision, reasons)


def _publish_report(inputs: RunInputs, result: Result, summary_store: SummaryStore) -> bool:
    """Store the report, its findings and its emails in one transaction. Without the lease, only return False."""
    run = inputs.run
    documents = render_report(result, inputs.bundle.files)
    report = differencing.Report(run, result, inputs.log.input_checksums)
    if run.send:
        with engine.begin_transaction() as db:
            report.is_disclosive_to_email(db)  # reads the records before the lock is taken
    with engine.begin_transaction() as db:
        systems.lock_system(db, run.system_id)  # before the run's row, which is the order in which erasure locks them
        hashes = blobs.write_blobs(db, documents.get_files_by_name())
        run_columns = {
            "documents": hashes,
            "inputs": checksums.serialize_checksums(inputs.log.input_checksums),
            "findings": result.open_finding_count,
        }
        if not runs.finish_run(db, run, "done", error=None, **run_columns):
            db.rollback()
            return False
        indexing.index_run(db, run, result)
        summary_store.store_changed(db)
        if run.send:
            enqueue.enqueue_report_email(db, report, hashes["report.pdf"], enqueue.get_recipients(db, run.name))
    return True
