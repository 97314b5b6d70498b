"""Export of a run's inputs to a directory from which `lookback audit` recomputes its measures, with no server."""

import shlex
from datetime import datetime
from pathlib import Path, PurePath
from typing import Any

from lookback.config import Bundle, System
from lookback.database import blobs, checksums, engine, events, runs
from lookback.database.tables import TABLE_BY_KIND
from lookback.errors import InputError
from lookback.period import Period
from lookback.records.parsing.messages import join_json_lines
from lookback.results import Result
from lookback.services.audits.run_inputs import RunInputs
from lookback.services.audits.verification import verify_records
from lookback.services.exports.minimization import minimize_records, minimize_reference
from lookback.services.file_output import write_files
from lookback.services.systems.bundles import rename_bundle_files
from lookback.settings import get_settings

_README_TEMPLATE = """\
The inputs of run {run.id}: {run.name}, {run.period}, revision {run.revision}.
This directory contains personal data.
{fields}

The periods, and why each is here:
{periods}

To recompute the figures, install Lookback with the libraries below, and run in this directory:

    {command}
    lookback diff original/results.json recomputed/results.json

{state}

{libraries}
"""


def export_run(run_id: int, output_directory: Path, *, whole_records: bool = False) -> dict[str, Any]:
    """Write the export, with undeclared fields only if `whole_records`. Return the summary that `--json` prints."""
    _validate_output_directory(output_directory)
    event_detail = {"whole_records": True} if whole_records else {}
    with engine.begin_transaction() as db:
        run = runs.get_completed_run(db, run_id)
        inputs, result = RunInputs.from_run(db, run), runs.load_result(db, run_id)
        documents = blobs.read_blobs(db, run.documents)
        events.record_event(db, run.system_id, "export", actor=get_settings().actor, run=run_id, **event_detail)
    create_output_directory(output_directory)
    bundle = inputs.bundle if whole_records else minimize_reference(inputs.bundle, run.filter)
    system, system_filename = bundle.system, write_bundle(bundle, output_directory / "system")
    write_files(output_directory / "original", documents)

    command = ["lookback", "audit", f"system/{system_filename}", "records.jsonl"]
    with engine.begin_transaction() as db:
        intervals = _merge_intervals(checksums.deserialize_checksums(run.inputs))
        for kind, table in TABLE_BY_KIND.items():
            chunks = (chunk for bounds in intervals for chunk in inputs.log.snapshot.iter_bodies(db, table, *bounds))
            exported_chunks = chunks if whole_records else minimize_records(chunks, system, kind, run.filter)
            try:
                with (output_directory / f"{table}.jsonl").open("wb") as file:
                    file.writelines(map(join_json_lines, exported_chunks))
            except OSError as error:
                raise InputError(f"Cannot write to {output_directory}: {error.strerror}.") from None
        items = verify_records(db, run, result)
    if system.outcome and (output_directory / "outcomes.jsonl").stat().st_size:
        command += ["--outcomes", "outcomes.jsonl"]
    command += ["--period", run.period, "--as-of", str(run.as_of), "--out", "recomputed"]
    command += [f"--where={field}={value}" for field, value in run.filter.items()]

    changes = [item.says for item in items if item.state != "same"]
    if inputs.bundle.digest != result.manifest.system_hash:
        changes.append("The stored system file or its reference data changed since the run: see lookback verify.")
    fields = _describe_fields(system, whole_records=whole_records)
    periods = [f"{label}: {_describe_period_purpose(Period.parse(label), result)}." for label in sorted(run.inputs)]
    readme = _README_TEMPLATE.format(
        run=run,
        fields=fields,
        periods="\n".join(f"- {sentence}" for sentence in periods),
        command=shlex.join(command),
        state="\n".join(changes or [items[0].says]),
        libraries="\n".join(f"{name}=={version}" for name, version in result.manifest.libraries.items()),
    )
    write_files(output_directory, {"README.txt": readme.encode()})
    return {
        "run": run_id,
        "folder": str(output_directory),
        "command": shlex.join(command),
        "changes": changes,
        "fields": fields,
        "periods": periods,
    }


def create_output_directory(output_directory: Path) -> None:
    """Create `output_directory`, or accept an empty one, and give it mode 0700."""
    _validate_output_directory(output_directory)
    write_files(output_directory, {})
    output_directory.chmod(0o700)


def write_bundle(bundle: Bundle, output_directory: Path) -> str:
    """Write a system file and the files that it references, and return the system file's name."""
    # Flatten the paths, so that none can point outside `output_directory`.
    path_mapping = {
        path: path if _is_plain_filename(path) else f"{number}-{PurePath(path).name}"
        for number, path in enumerate(bundle.files, 1)
    }
    renamed = rename_bundle_files(bundle, path_mapping)
    system_filename = _make_unique_filename(f"{bundle.system.name}.toml", path_mapping)
    write_files(output_directory, {**renamed.files, system_filename: renamed.text.encode()})
    return system_filename


def _validate_output_directory(output_directory: Path) -> None:
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"--out must be a new or empty directory, got {output_directory}.")


def _describe_fields(system: System, *, whole_records: bool) -> str:
    if whole_records:
        return "The records are whole: they include fields that the system file does not declare and no audit reads."
    has_lookups = any(attribute.estimate for attribute in system.estimated.values())
    lookup_note = " Names and areas are replaced by their rows in the census tables." if has_lookups else ""
    reference_note = " and the reference data" if system.reference else ""
    return f"The records{reference_note} have only the fields that the audit reads.{lookup_note}"


def _describe_period_purpose(period: Period, result: Result) -> str:
    """Return why the run that produced `result` read `period`."""
    audited = Period.parse(result.period.label)
    if period == audited:
        filter_note = ", with the records outside the filter, which decide whom the report leaves out"
        return f"the audited period{filter_note if result.period.where else ''}"
    if period.start <= audited.start and audited.end <= period.end:
        return "the months that were pooled, because the audited one left a ratio unsettled"
    purposes = []
    if period == audited.get_previous():
        purposes.append("the previous period, which drift is measured against")
    if any(measure.cohort == period.title for measure in result.measures):
        purposes.append("the latest decisions whose outcomes are known, for accuracy and error rates")
    return "; also ".join(purposes) or "an earlier period, read to check for seasonal drift or for missing outcomes"


def _merge_intervals(input_checksums: checksums.InputChecksums) -> list[tuple[datetime, datetime]]:
    """Return the union of the time intervals that the run read, as sorted disjoint intervals."""
    intervals: list[tuple[datetime, datetime]] = []
    for start, end in sorted((checksum.start, checksum.end) for checksum in input_checksums.values()):
        if intervals and start <= intervals[-1][1]:
            intervals[-1] = intervals[-1][0], max(end, intervals[-1][1])
        else:
            intervals.append((start, end))
    return intervals


def _is_plain_filename(filename: str) -> bool:
    """Return whether `filename` has no directory and cannot collide with a flattened "NUMBER-name"."""
    return PurePath(filename).name == filename and not filename.partition("-")[0].isdecimal()


def _make_unique_filename(filename: str, path_mapping: dict[str, str]) -> str:
    return f"0-{filename}" if filename in path_mapping.values() else filename
