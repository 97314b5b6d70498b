"""Writes the summary and the findings of a completed run."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from functools import cache

import msgspec
from sqlalchemy import Connection

from lookback.database import blobs, engine, events, findings, run_summaries, runs, systems
from lookback.database.findings import FindingRow
from lookback.database.runs import Run
from lookback.period import Period
from lookback.rendering.measures import EVALUATED_STATUSES, group_by
from lookback.results import Finding, Result
from lookback.services.reviews import lifecycle
from lookback.services.reviews.findings import list_observations
from lookback.services.reviews.identity import collect_subjects, compute_finding_id
from lookback.services.reviews.lifecycle import parse_period
from lookback.services.reviews.responses import is_response_applicable
from lookback.services.reviews.summaries import build_summary_columns

logger = logging.getLogger(__name__)


def index_run(db: Connection, run: Run, result: Result) -> None:
    """Store the summary and observations of `run`, and update the findings. The caller must hold the system's lock."""
    cadence = parse_period(run.period).cadence or run_summaries.RANGE_CADENCE
    revision_ids = run_summaries.add_summary(db, run, cadence=cadence, **build_summary_columns(result))
    assessed_checks = {measure.check for measure in result.select(status=EVALUATED_STATUSES)}
    finding_ids = {
        *findings.mark_observations_superseded(db, revision_ids, run.id, assessed_checks),
        *findings.list_open_finding_ids(db, run.system_id, run.filter),
        *_add_printed_observations(db, run, result),
    }
    if not finding_ids:
        return
    cadences = systems.get_cadences(db, run.system_id)
    periods = {
        row.id: parse_period(row.period) for row in run_summaries.list_latest_periods(db, run.system_id, run.filter)
    }
    load_result = cache(lambda run_id: result if run_id == run.id else _find_result(db, run_id))
    for finding in findings.get_findings_by_id(db, finding_ids).values():
        _add_assessed_observations(db, finding.id, periods, cadences, load_result)
        _update_finding(db, finding, cadences)


def index_existing_runs() -> None:
    """Index each completed run that has no summary, in one transaction for each system."""
    with engine.begin_transaction() as db:
        system_ids = [system.id for system in systems.list_systems(db)]
    for system_id in system_ids:
        with engine.begin_transaction() as db:
            systems.lock_system(db, system_id)
            for run_id in run_summaries.list_unsummarized_run_ids(db, system_id):
                if result := _find_result(db, run_id):
                    index_run(db, runs.get_run(db, run_id), result)


def _find_result(db: Connection, run_id: int) -> Result | None:
    """Return None if the stored result is corrupt, which must block neither an upgrade nor another run."""
    try:
        return runs.load_result(db, run_id)
    except (blobs.CorruptBlobError, msgspec.DecodeError):
        logger.warning("stored result not readable", extra={"run": run_id})
        return None


def _add_printed_observations(db: Connection, run: Run, result: Result) -> list[str]:
    """Store an observation for each finding that the report prints, and return their ids."""
    entries_by_id = group_by(result.findings, lambda entry: compute_finding_id(run.name, run.filter, entry))
    existing_ids, observed_ids = findings.get_findings_by_id(db, entries_by_id).keys(), []
    for finding_id, entries in entries_by_id.items():
        status = lifecycle.get_printed_status(entries)
        if finding_id not in existing_ids:
            if status != "open":  # the report in which it failed is corrupt
                continue
            findings.add_finding(
                db,
                id=finding_id,
                system_id=run.system_id,
                filter=run.filter,
                key=entries[0].key,
                status=status,
                subjects=[],
                first_run_id=run.id,
                last_run_id=run.id,
                **_describe_entries(entries),
            )
        findings.add_observation(db, finding_id, run.id, status, entries)
        observed_ids.append(finding_id)
    return observed_ids


def _add_assessed_observations(
    db: Connection,
    finding_id: str,
    periods: dict[int, Period],
    cadences: Collection[str],
    load_result: Callable[[int], Result | None],
) -> None:
    """Assess each outstanding failure on the newest run that can close it, unless that run's report prints it.

    A report follows only the findings of the previous report of its cadence, as that was when the run started. So it
    omits those of backfills, later revisions and other cadences. `periods` is by run id, newest first.
    """
    observations = list_observations(db, finding_id)
    observed_run_ids = {observation.run_id for observation in observations}
    for failure in reversed(lifecycle.list_outstanding_failures(observations, cadences)):
        run_ids = (key for key, period in periods.items() if lifecycle.can_close(period, failure.period, cadences))
        if (run_id := next(run_ids, None)) and run_id not in observed_run_ids and (result := load_result(run_id)):
            entries = findings.load_entries(db, finding_id, failure.run_id)
            entries = [entry for entry in entries if entry.trend != "resolved"]
            findings.add_observation(db, finding_id, run_id, lifecycle.assess_entries(entries, result))
            observed_run_ids.add(run_id)


def _update_finding(db: Connection, finding: FindingRow, cadences: Collection[str]) -> None:
    state = lifecycle.derive_state(list_observations(db, finding.id), cadences)
    entries = findings.load_entries(db, finding.id, state.last_run_id)
    subjects, response_id = collect_subjects(entry for entry in entries if entry.is_open), finding.response_id
    is_reopened = finding.closed_run_id is not None and state.closed_run_id is None
    if response_id and (is_reopened or not is_response_applicable(finding, subjects)):
        events.record_event(
            db, finding.system_id, "reopen", actor=events.SERVICE_ACTOR, finding=finding.id, run=state.last_run_id
        )
        response_id = None
    findings.update_finding(
        db,
        finding.id,
        subjects=sorted(subjects if is_reopened else subjects.union(finding.subjects)),
        response_id=response_id,
        **asdict(state),
        **_describe_entries(entries),
    )


def _describe_entries(entries: Sequence[Finding]) -> dict[str, object]:
    failed_entries = [entry for entry in entries if entry.is_open]
    return {
        "sentence": " ".join(entry.sentence for entry in failed_entries),
        "next_step": failed_entries[0].next_step,
        "people": sum(entry.people or 0 for entry in failed_entries) or None,
    }
