"""Verification of a report: compare it and its inputs with the database, and recompute its measures."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy import Connection

from lookback import formatting
from lookback.config import System
from lookback.config.bundle import parse_system
from lookback.database import blobs, checksums, engine, runs, sign_offs, systems
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.database.tables import TABLE_BY_KIND
from lookback.errors import InputError
from lookback.records.record_keys import is_id_extended
from lookback.results import Result
from lookback.results.diff import ResultComparison, compare_results, describe_library_changes
from lookback.services.audits.run_inputs import RunInputs

VerificationState = Literal["same", "explained", "differs"]


@dataclass(frozen=True)
class VerificationItem:
    """The result of one comparison. The field names are keys in the output of `lookback verify --json`."""

    about: Literal["report", "sign-off", "system", "records", "libraries", "figures"]
    state: VerificationState
    says: str


@dataclass(frozen=True)
class Verification:
    run: int
    system: str
    period: str
    revision: int
    state: VerificationState  # the most severe state in `points`
    points: list[VerificationItem]
    comparison: ResultComparison | None


def verify_report(path: Path, run_id: int | None = None) -> Verification:
    try:
        pdf = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    digest = hashlib.sha256(pdf).hexdigest()
    with engine.begin_transaction() as db:
        run_id = run_id or sign_offs.find_signed_run_id(db, digest)
        run = (
            runs.get_completed_run(db, run_id)
            if run_id
            else runs.find_run_by_pdf_digest(db, digest) or _find_run_from_attachment(db, pdf)
        )
        if run is None:
            raise InputError(
                f"{path} is not a stored report, and identifies no run. It was edited, or generated elsewhere or by "
                "lookback audit. To check it against the run printed in it, add --run NUMBER."
            )
        items = list(_verify_file(db, run, pdf, digest))
    comparison = None
    try:
        with engine.begin_transaction() as db:
            stored_result, inputs = runs.load_result(db, run.id), RunInputs.from_run(db, run, compute_checksums=True)
            blobs.read_blob(db, run.documents["report.pdf"])
            items.append(_verify_system(db, inputs, stored_result))
        try:
            recomputed_result = inputs.run_audit(inputs.build_context())
        except (blobs.CorruptBlobError, InputError):  # edited records can be the cause
            items += _verify_read_records(inputs, stored_result)
            raise
        items += _verify_read_records(inputs, stored_result)
        comparison = compare_results(stored_result, recomputed_result)
        items += _verify_measures(inputs, stored_result, recomputed_result, comparison, items)
    except (blobs.CorruptBlobError, InputError) as error:
        items.append(VerificationItem("figures", "differs", f"The measures cannot be recomputed. {error}"))
    state = max((item.state for item in items), key=("same", "explained", "differs").index)
    return Verification(run.id, run.name, run.period, run.revision, state, items, comparison)


def _verify_file(db: Connection, run: Run, pdf: bytes, digest: str) -> Iterator[VerificationItem]:
    """Compare `pdf` with the stored report and its signed copies, and the stored report with its sign-offs."""
    report_digest, sign_off_rows = run.documents["report.pdf"], sign_offs.list_sign_offs(db, [run.id])
    if digest == report_digest:
        yield VerificationItem("report", "same", "The file is the stored report, byte for byte.")
    elif any(row.signed_digest == digest for row in sign_off_rows) and _starts_with_revision(pdf, report_digest):
        yield VerificationItem("report", "same", "The file is the stored signed copy of the report, byte for byte.")
    else:
        yield VerificationItem("report", "differs", "The file is not the stored report: it was edited or saved again.")
    for row in sign_off_rows:
        text = f"Signed off by {row.actor} as {row.role} at {row.at:%F %R %Z}"
        if row.report_digest == report_digest:
            yield VerificationItem("sign-off", "same", f"{text}.")
        else:
            yield VerificationItem("sign-off", "differs", f"{text}, but the stored report was replaced since.")


def _starts_with_revision(pdf: bytes, digest: str) -> bool:
    """Return whether `pdf` is a PDF with the SHA-256 `digest`, followed by incremental updates."""
    return any(hashlib.sha256(pdf[: match.end()]).hexdigest() == digest for match in re.finditer(b"%%EOF\n", pdf))


def _find_run_from_attachment(db: Connection, pdf: bytes) -> Run | None:
    """Return the completed run that the PDF's attached results.json identifies, or None."""
    from pypdf import PdfReader

    try:
        attached_result = Result.from_json(PdfReader(io.BytesIO(pdf)).attachments["results.json"][0])
        name, run_id = attached_result.system.name, attached_result.manifest.run
    except Exception:  # pypdf raises many exception types for a malformed PDF
        return None
    run = runs.find_run(db, run_id) if run_id else None
    return run if run and run.state == "done" and run.name == name else None


def _verify_system(db: Connection, inputs: RunInputs, stored_result: Result) -> VerificationItem:
    version = systems.get_version(db, inputs.run.version_id)
    if inputs.bundle.digest == stored_result.manifest.system_hash:
        return VerificationItem(
            "system", "same", "The system file, models and reference data are those that the run used."
        )
    if inputs.bundle.digest == version.stored_digest != version.digest:
        return VerificationItem(
            "system", "explained", "Rows of the reference data were erased on request since the run."
        )
    return VerificationItem("system", "differs", "The stored system file was edited since the run.")


def _verify_read_records(inputs: RunInputs, stored_result: Result) -> list[VerificationItem]:
    with engine.begin_transaction() as db:
        return verify_records(db, inputs.run, stored_result, inputs.log.input_checksums.values())


def verify_records(
    db: Connection, run: Run, stored_result: Result, current_checksums: Iterable[checksums.InputChecksum] = ()
) -> list[VerificationItem]:
    """Check that the hash of the stored rows plus that of the erased rows equals the run's input checksum.

    `current_checksums` are of intervals that the caller has just read. Only the other intervals are read here.
    """
    input_checksums = checksums.deserialize_checksums(run.inputs)
    erased_checksums = checksums.deserialize_checksums(run.erased)
    registered = systems.get_system(db, run.name)
    if checksums.compute_digest(input_checksums) != stored_result.manifest.input_digest:
        return [
            VerificationItem("records", "differs", "The run's list of inputs does not have the digest in its report.")
        ]
    items = []
    snapshot, expired_before = Snapshot(run.system_id, run.last_batch), registered.expired_before
    checksum_by_bounds = {(checksum.start, checksum.end): checksum for checksum in current_checksums}
    for label, checksum in sorted(input_checksums.items()):
        bounds = checksum.start, checksum.end
        for table in TABLE_BY_KIND.values():
            if bounds in checksum_by_bounds:
                stored_hash = checksum_by_bounds[bounds][table]
            else:
                stored_hash = checksums.MultisetHash.from_chunks(
                    registered.key, snapshot.iter_bodies(db, table, *bounds)
                )
            erased_hash = erased_checksums[label][table] if label in erased_checksums else checksums.MultisetHash()
            missing_count = checksum[table].count - stored_hash.count - erased_hash.count
            scope = f"of the {checksum[table].count:,} {table} of {label}"
            if erased_hash.count:
                items.append(
                    VerificationItem(
                        "records", "explained", f"Erased on request since the run: {erased_hash.count:,} {scope}."
                    )
                )
            if stored_hash + erased_hash == checksum[table]:
                continue
            if missing_count > 0 and expired_before and checksum.start < expired_before:
                message = f"Deleted at the end of retention: {missing_count:,} {scope}. The rest cannot be checked."
                items.append(VerificationItem("records", "explained", message))
            elif missing_count > 0 and _has_extended_id(db, run, registered.system):
                message = f"Read as other decisions since log.id gained a field: {missing_count:,} {scope}."
                items.append(VerificationItem("records", "explained", f"{message} The rest cannot be checked."))
            elif missing_count > 0:
                items.append(
                    VerificationItem(
                        "records", "differs", f"Deleted or moved, with no erasure: {missing_count:,} {scope}."
                    )
                )
            else:
                message = (
                    f"Added to the {table} of {label}: {-missing_count:,}."
                    if missing_count
                    else f"Edited: at least one {scope}."
                )
                items.append(VerificationItem("records", "differs", message))
    counts_text = " and ".join(
        f"{input_checksums[run.period][table].count:,} {table}" for table in TABLE_BY_KIND.values()
    )
    other_periods_text = ", as are those of the other periods that the run read" if len(input_checksums) > 1 else ""
    return items or [
        VerificationItem("records", "same", f"The {counts_text} of {run.period} are unchanged{other_periods_text}.")
    ]


def _has_extended_id(db: Connection, run: Run, system: System) -> bool:
    return is_id_extended(system, parse_system(systems.get_version(db, run.version_id).text))


def _verify_measures(
    inputs: RunInputs,
    stored_result: Result,
    recomputed_result: Result,
    comparison: ResultComparison,
    previous_items: list[VerificationItem],
) -> Iterator[VerificationItem]:
    cause_states = [
        item.state for item in previous_items if item.about in ("system", "records") and item.state != "same"
    ]
    if library_changes := describe_library_changes(stored_result, recomputed_result):
        cause_states.append("explained")
        yield VerificationItem(
            "libraries", "explained", f"Other versions are installed now: {formatting.format_list(library_changes)}."
        )
    if comparison.is_match:
        yield VerificationItem(
            "figures", "same", f"The counts and all {len(stored_result.measures):,} measures recompute to the same."
        )
        return
    message = _describe_differences(stored_result, comparison)
    endpoints = {name for name, spec in inputs.bundle.system.models.items() if spec.url}
    if not comparison.counts and all(endpoints.intersection(change.measure.models) for change in comparison.measures):
        cause_states.append("explained")
        message += " All of them come from calling an endpoint, which may answer differently today."
    yield VerificationItem(
        "figures", "explained" if cause_states and "differs" not in cause_states else "differs", message
    )


def _describe_differences(stored_result: Result, comparison: ResultComparison) -> str:
    stored_changes = [change for change in comparison.measures if change.before]
    verdict_count = sum(change.verdict_changed for change in stored_changes if change.before and change.before.status)
    measures_text = formatting.format_count(len(stored_result.measures), "measure")
    message = (
        f"{len(stored_changes):,} of the report's {measures_text} and "
        f"{formatting.format_count(len(comparison.counts), 'count')} differ; verdicts that change: {verdict_count:,}."
    )
    added_count = len(comparison.measures) - len(stored_changes)
    return f"{message} Measures that the report does not have: {added_count:,}." if added_count else message
