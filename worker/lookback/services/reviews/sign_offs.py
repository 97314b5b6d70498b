"""Sign-off of a report by a reviewer, and optionally by an approver who is someone else."""

import unicodedata
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row

from lookback.database import blobs, engine, events, runs, sign_offs, systems
from lookback.database.runs import Run
from lookback.errors import ConflictError, NotFoundError
from lookback.services.reviews.validation import check_note_omits_records, normalize_name, normalize_note
from lookback.settings import get_settings

SIGNED_PDF_FILENAME = "report-signed.pdf"

SignOffRole = Literal["reviewer", "approver"]


@dataclass(frozen=True)
class SignOff:
    """The field names are keys in the output of `lookback sign-off --json`."""

    id: int
    run: int
    role: SignOffRole
    actor: str
    at: datetime
    report_digest: str  # the SHA-256 of report.pdf
    note: str | None
    signed_digest: str | None  # that of the signed copy, if a certificate was configured
    certificate: str | None  # its subject

    @classmethod
    def from_row(cls, row: Row[Any]) -> "SignOff":
        columns = row._asdict()
        return cls(run=columns.pop("run_id"), **columns)


def record_sign_off(run_id: int, *, actor: str, note: str | None = None, expected_digest: str | None = None) -> SignOff:
    """Record the report's next sign-off. If a certificate is configured, a signed copy is stored with it.

    `expected_digest` is the SHA-256 of the PDF that `actor` read: the report or its signed copy.
    """
    actor, note = normalize_name("actor", actor), normalize_note(note) if note and note.strip() else None
    with engine.begin_transaction() as db:
        run = get_reported_run(db, run_id)
        check_note_omits_records(db, run, note or "")
        systems.lock_system(db, run.system_id)
        digest, earlier = run.documents["report.pdf"], sign_offs.list_sign_offs(db, [run_id])
        if expected_digest is not None and expected_digest.lower() not in {digest, *(r.signed_digest for r in earlier)}:
            raise ConflictError(f"The report that was read is not that of run {run_id}, whose SHA-256 is {digest}.")
        _check_can_sign_off(db, run, actor, earlier)
        role, now = "approver" if earlier else "reviewer", engine.get_current_time(db)
        pdf, signature_columns = blobs.read_blob(db, digest), {}  # raises if the stored report was edited
        if credentials := get_settings().signing_credentials:
            from lookback.services.reviews.signing import append_signature

            signed = append_signature(find_signed_pdf(db, earlier) or pdf, credentials, actor=actor, role=role, now=now)
            signature_columns = blobs.write_blobs(db, {"signed_digest": signed.pdf})
            signature_columns["certificate"] = signed.certificate_subject
        row = sign_offs.add_sign_off(
            db, run_id=run_id, role=role, actor=actor, at=now, report_digest=digest, note=note, **signature_columns
        )
        events.record_event(db, run.system_id, "sign off", actor=actor, run=run_id, role=role, digest=digest)
    return SignOff.from_row(row)


def list_sign_offs(run_id: int) -> list[SignOff]:
    with engine.begin_transaction() as db:
        get_reported_run(db, run_id)
        return list(map(SignOff.from_row, sign_offs.list_sign_offs(db, [run_id])))


def get_signed_pdf(run_id: int) -> bytes:
    """Return the copy of the report that has all its signatures."""
    with engine.begin_transaction() as db:
        get_reported_run(db, run_id)
        if (pdf := find_signed_pdf(db, sign_offs.list_sign_offs(db, [run_id]))) is None:
            raise NotFoundError(
                f"Run {run_id} has no signed copy. One is made by a sign-off with LOOKBACK_SIGNING_CERTIFICATE set."
            )
    return pdf


def get_reported_run(db: Connection, run_id: int) -> Run:
    if (run := runs.find_run(db, run_id)) is None:
        raise NotFoundError(f"Run {run_id} does not exist. See: lookback runs")
    if run.state != "done":
        raise ConflictError(f"Run {run_id} has no report: its state is {run.state}.")
    return run


def find_signed_pdf(db: Connection, rows: list[Row[Any]]) -> bytes | None:
    digests = [row.signed_digest for row in rows if row.signed_digest]
    return blobs.read_blob(db, digests[-1]) if digests else None


def _check_can_sign_off(db: Connection, run: Run, actor: str, earlier: list[Row[Any]]) -> None:
    [latest_run_id] = runs.list_latest_run_ids(db, run.system_id, [run.period], run.filter)
    if latest_run_id != run.id:
        raise ConflictError(f"Run {run.id} is superseded by run {latest_run_id}. Sign off that revision.")
    if len(earlier) > 1:
        raise ConflictError(f"Run {run.id} is already signed off by {earlier[0].actor} and {earlier[1].actor}.")
    if earlier and _normalize_actor(earlier[0].actor) == _normalize_actor(actor):
        raise ConflictError(
            f"Run {run.id} is already signed off by {earlier[0].actor}. The approver must be someone else."
        )


def _normalize_actor(actor: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", actor).casefold()))
