"""The responses and sign-offs in an examiner's pack."""

from collections.abc import Iterator
from dataclasses import asdict

from sqlalchemy import Connection

from lookback.database import findings, responses, sign_offs
from lookback.rendering.csv_export import encode_csv
from lookback.services.exports.pack_scope import PackedRun, PackScope
from lookback.services.reviews.findings import Response
from lookback.services.reviews.identity import compute_finding_id
from lookback.services.reviews.sign_offs import SignOff, find_signed_pdf

_RESPONSE_COLUMNS = ["finding", "key", "status", "id", "in_force", "state", "owner", "due", "note", "actor", "at"]
_SIGN_OFF_COLUMNS = ["period", "run", "role", "actor", "at", "report_digest", "note", "signed_digest", "certificate"]


def build_responses_csv(db: Connection, scope: PackScope) -> bytes:
    """Return every response, whatever its date, to the findings of the pack's runs, with each finding's status."""
    finding_ids = {
        compute_finding_id(run.name, run.filter, entry) for run, result, _ in scope.runs for entry in result.findings
    }
    findings_by_id, rows = findings.get_findings_by_id(db, finding_ids), []
    for response in map(Response.from_row, responses.list_responses(db, finding_ids)):
        finding = findings_by_id[response.finding]
        is_in_force = finding.response_id == response.id and finding.closed_run_id is None
        rows.append(asdict(response) | {"key": finding.key, "status": finding.status, "in_force": is_in_force})
    return encode_csv(_RESPONSE_COLUMNS, rows)


def build_sign_offs_csv(db: Connection, scope: PackScope) -> bytes:
    periods = {packed.run.id: packed.run.period for packed in scope.runs}
    rows = (
        asdict(SignOff.from_row(row)) | {"period": periods[row.run_id]} for row in sign_offs.list_sign_offs(db, periods)
    )
    return encode_csv(_SIGN_OFF_COLUMNS, rows)


def iter_signed_pdfs(db: Connection, scope: PackScope) -> Iterator[tuple[PackedRun, bytes]]:
    for packed in scope.runs:
        if pdf := find_signed_pdf(db, sign_offs.list_sign_offs(db, [packed.run.id])):
            yield packed, pdf
