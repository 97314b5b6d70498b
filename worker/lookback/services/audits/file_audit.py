"""Audits of files or of a data frame, with no server."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from os import PathLike
from pathlib import Path

from lookback import pipeline, spill
from lookback.analysis import AuditContext
from lookback.config import Bundle
from lookback.errors import InputError
from lookback.period import Period
from lookback.records.decision_log import DecisionLog
from lookback.records.plausible_times import get_plausible_range
from lookback.records.reconciliation import match_period
from lookback.records.validation.cutoff_direction import check_cutoff_direction
from lookback.records.validation.median_cutoff import check_median_cutoff
from lookback.records.validation.period_resolution import check_period_resolution
from lookback.rendering import render_process
from lookback.results import Manifest, Result
from lookback.services.audits.file_input import RecordSource, hash_files, list_paths, read_decision_log
from lookback.services.exports.private_files import PrivateFiles
from lookback.services.file_output import write_files
from lookback.settings import install_settings


@spill.release_unused_arrays()
@install_settings()
def audit(
    system: str | PathLike[str],
    records: RecordSource,
    *,
    outcomes: RecordSource | None = None,
    period: str | None = None,
    where: Mapping[str, str] | None = None,
    as_of: date | None = None,
    out: str | PathLike[str] | None = None,
    decisions: str | PathLike[str] | None = None,
    file_review: str | PathLike[str] | None = None,
    allow_empty: bool = True,
    progress: pipeline.ProgressCallback = lambda step: None,
    render_files: render_process.ReportRenderer = render_process.render_files,
) -> Result:
    """Audit `records` as the system file `system` describes them, and return the result.

    Write the report's files to the directory `out`, the per-decision file to `decisions` and the matched pairs to
    `file_review`, if they are given.
    For a period with no decisions, return an empty result if `allow_empty`, and otherwise raise `InputError`.
    """
    bundle = Bundle.load(Path(system))
    if out is not None and Path(out).is_file():
        raise InputError(f"The output path {out} is a file. Give a directory for the report.")
    private_files = PrivateFiles(*(None if path is None else Path(path) for path in (decisions, file_review)))
    progress("Reading the records")
    context, log = load_audit_context(bundle, records, outcomes, period, where or {}, as_of, progress)
    if not (allow_empty or context.counts.received or context.repeated.total):
        span = log.get_time_span()
        raise InputError(
            f"No decision is in {period or 'the log'}." + (f" The records are of {span.label}." if span else "")
        )
    result = pipeline.run_audit(context, progress=progress)
    _count_records_outside_period(result.manifest, log, context.period)
    result.manifest.record_files = hash_files([*list_paths(records), *list_paths(outcomes)]) or None
    if out is not None:
        progress("Typesetting the report")
        write_files(Path(out), render_files(result, bundle.files))
    private_files.write(context, progress)
    return result


def _count_records_outside_period(manifest: Manifest, log: DecisionLog, period: Period | None) -> None:
    plausible_range = get_plausible_range(datetime.now(UTC))
    bounds = period.get_bounds(log.system.timezone) if period else None
    manifest.undated = log.undated_count
    manifest.misdated = log.count_decisions(lambda t: t.notna().to_numpy() & ~match_period(t, plausible_range)) or None
    manifest.other_periods = (
        log.count_decisions(lambda times: match_period(times, plausible_range) & ~match_period(times, bounds)) or None
    )


def load_audit_context(
    bundle: Bundle,
    records: RecordSource,
    outcomes: RecordSource | None,
    period: str | None,
    where: Mapping[str, str],
    as_of: date | None,
    progress: pipeline.ProgressCallback = lambda step: None,
) -> tuple[AuditContext, DecisionLog]:
    system = bundle.system
    if period and not system.log.time:
        raise InputError(
            "A period requires log.time in the system file: the field that says when each decision was made."
        )
    if outcomes is not None and not (system.log.id and system.outcome):
        raise InputError("Separate outcomes require log.id and an [outcome] table in the system file.")
    audit_period = Period.parse(period) if period else None
    if audit_period:
        check_period_resolution(system, audit_period)
    for path in (*list_paths(records), *list_paths(outcomes)):
        if not path.exists():
            raise InputError(f"Cannot read {path}: No such file or directory.")
    models = pipeline.validate_bundle(bundle)
    log = read_decision_log(system, records, outcomes, where, progress)
    audit_period, load_decisions = audit_period or log.get_time_span(), lru_cache(maxsize=1)(log.load_partitions)
    check_cutoff_direction(system, load_decisions(audit_period))
    check_median_cutoff(system, load_decisions(audit_period))
    return pipeline.build_audit_context(bundle, load_decisions, audit_period, as_of, where, models), log
