"""The examiner's pack: the export of every run in a range of periods, with findings, reviews and system versions."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from lookback.database import engine, events, systems
from lookback.formatting import format_segment_phrase
from lookback.period import Period
from lookback.rendering.csv_export import encode_csv
from lookback.rendering.environment import render_template
from lookback.services.exports.minimization import minimize_reference
from lookback.services.exports.pack_scope import PackScope
from lookback.services.exports.run_export import create_output_directory, export_run, write_bundle
from lookback.services.file_output import write_files
from lookback.services.reviews import pack_files
from lookback.services.reviews.identity import compute_finding_id
from lookback.services.reviews.sign_offs import SIGNED_PDF_FILENAME
from lookback.settings import get_settings

INDEX_FILENAME, CHECKSUMS_FILENAME = "index.html", "SHA256SUMS"


class PackFile(NamedTuple):
    name: str
    description: str  # for the index
    build_content: Callable[[Connection, PackScope], bytes]


def _build_findings_csv(_: Connection, scope: PackScope) -> bytes:
    run_columns = ["period", "where", "run", "revision", "superseded_by"]
    finding_columns = ["id", "check", "trend", "sentence", "next_step", "people"]
    rows = []
    for run, result, superseded_by in scope.runs:
        run_values = run.period, format_segment_phrase(run.filter), run.id, run.revision, superseded_by
        for finding in result.findings:
            finding_values = {name: getattr(finding, name) for name in finding_columns}
            finding_values["finding"] = compute_finding_id(run.name, run.filter, finding)
            rows.append(dict(zip(run_columns, run_values, strict=True)) | finding_values)
    return encode_csv([*run_columns, *finding_columns, "finding"], rows)


# The files at the top of the pack. Each is written, listed in the index and hashed.
PACK_FILES = (
    PackFile(
        "findings.csv", "The findings of every report, with ids that are stable across periods.", _build_findings_csv
    ),
    PackFile(
        "responses.csv",
        "Every response to those findings up to the export, with each finding's status.",
        pack_files.build_responses_csv,
    ),
    PackFile(
        "sign-offs.csv",
        "Who signed off each report and when, with the report's hash. A digitally signed copy is beside its report.",
        pack_files.build_sign_offs_csv,
    ),
)


def export_pack(
    system_name: str,
    first_period: str,
    last_period: str,
    output_directory: Path,
    *,
    whole_records: bool = False,
    progress: Callable[[str], None] = lambda step: None,
) -> dict[str, Any]:
    """Write the pack, and return the summary that `--json` prints. A failure leaves `output_directory` empty."""
    with engine.begin_transaction() as db:
        scope = PackScope.from_range(db, system_name, Period.parse(first_period), Period.parse(last_period))
    create_output_directory(output_directory)
    try:
        exports = []
        for packed in scope.runs:
            progress(f"Exporting run {packed.run.id}, of {packed.run.period}")
            exports.append(export_run(packed.run.id, output_directory / packed.directory, whole_records=whole_records))
        digest = _write_top_level_files(scope, exports, output_directory, whole_records=whole_records)
    except BaseException:
        for path in output_directory.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise
    return {
        "system": system_name,
        "folder": str(output_directory),
        "index": str(output_directory / INDEX_FILENAME),
        "digest": digest,
        "runs": [
            {"period": run.period, "revision": run.revision, "superseded_by": superseded_by, **export}
            for (run, _, superseded_by), export in zip(scope.runs, exports, strict=True)
        ],
        "missing": [period._asdict() for period in scope.missing_periods],
    }


def _write_top_level_files(
    scope: PackScope, exports: list[dict[str, Any]], output_directory: Path, *, whole_records: bool
) -> str:
    """Write everything but the runs, and return the digest of the checksum file, which the event log also gets."""
    with engine.begin_transaction() as db:
        write_files(output_directory, {file.name: file.build_content(db, scope) for file in PACK_FILES})
        for packed, pdf in pack_files.iter_signed_pdfs(db, scope):
            write_files(output_directory / packed.directory / "original", {SIGNED_PDF_FILENAME: pdf})
        version_paths = {}
        for number, version in scope.versions.items():
            directory, bundle = f"versions/{number}", systems.load_bundle(db, version.id)
            filename = write_bundle(
                bundle if whole_records else minimize_reference(bundle), output_directory / directory
            )
            version_paths[number] = f"{directory}/{filename}"
        actor, now = get_settings().actor, engine.get_current_time(db)
        index = render_template(
            "pack_index.html",
            scope,
            exports=exports,
            files=PACK_FILES,
            version_paths=version_paths,
            actor=actor,
            now=now,
        )
        write_files(output_directory, {INDEX_FILENAME: index.encode()})
    checksums = _list_checksums(output_directory)
    write_files(output_directory, {CHECKSUMS_FILENAME: checksums})
    digest = hashlib.sha256(checksums).hexdigest()
    with engine.begin_transaction() as db:
        events.record_event(db, scope.registered.id, "pack", actor=actor, period=scope.span.label, digest=digest)
    return digest


def _list_checksums(directory: Path) -> bytes:
    """Return a line for each file under `directory`, in the format of sha256sum."""
    lines = []
    for path in sorted(filter(Path.is_file, directory.rglob("*"))):
        with path.open("rb") as file:
            lines.append(
                f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(directory).as_posix()}\n"
            )
    return "".join(lines).encode()
