"""Reads and validates the files or the data frame of an audit."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from lookback import formatting, pipeline
from lookback.config import System
from lookback.errors import InputError
from lookback.records import readers
from lookback.records.batch import Batch, Fields
from lookback.records.decision_log import DecisionLog
from lookback.records.estimation.private_fields import check_private_fields
from lookback.records.kinds import Kind
from lookback.records.multiplicity_detection import check_unused_multiplicity_fields
from lookback.records.readers import dataframe
from lookback.records.readers.projection import Projection
from lookback.records.validation import file_schema
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.records.validation.funnel_values import check_ranks, check_stage_values
from lookback.records.validation.label_values import check_label_values
from lookback.records.validation.orphan_outcomes import check_orphan_outcomes

RecordSource: TypeAlias = pd.DataFrame | str | PathLike[str] | Sequence[str | PathLike[str]]


def read_decision_log(
    system: System,
    records: RecordSource,
    outcomes: RecordSource | None,
    where: Mapping[str, str],
    progress: pipeline.ProgressCallback = lambda step: None,
    shard_rows: int | None = None,
) -> DecisionLog:
    """Read each file once, validating its batches against the system file."""
    check_private_fields(system, where)
    statistics = FieldStatistics(system)

    def iter_fields(
        record_source: RecordSource | None, kind: Kind, extra_fields: Collection[str] = ()
    ) -> Iterator[Fields]:
        record_count = 0
        for source, batches in iter_sources(record_source, system, Projection(system, kind, extra_fields)):
            for batch in file_schema.validate_batches(source, batches, system, kind, extra_fields, totals=statistics):
                record_count += len(batch)
                progress(f"Read {record_count:,} {kind}")
                yield batch
        if not record_count and (paths := list_paths(record_source)) and kind == "decisions":
            raise InputError(f"{formatting.format_list(paths)}: there are no records to audit.")

    log = DecisionLog.from_batches(
        system, iter_fields(records, "decisions", where), iter_fields(outcomes, "outcomes"), where, shard_rows
    )
    check_label_values(statistics, where)
    check_stage_values(system, log.partitions, log.label_mapping)
    check_ranks(system, log.partitions)
    check_unused_multiplicity_fields(statistics.multiplicity)
    if where and not any(map(len, log.partitions)):
        raise InputError(f"No record has {formatting.format_list(map('='.join, where.items()))}.")
    check_orphan_outcomes(log, formatting.format_list(list_paths(outcomes)) or "The outcomes")
    return log


def hash_files(paths: Iterable[Path]) -> dict[str, str]:
    """Return the name of each file by its SHA-256. Pipes are skipped, since they can be read only once."""
    name_by_digest = {}
    for path in filter(Path.is_file, paths):
        with path.open("rb") as stream:
            name_by_digest[hashlib.file_digest(stream, "sha256").hexdigest()] = path.name
    return name_by_digest


def list_paths(records: RecordSource | None) -> list[Path]:
    if records is None or isinstance(records, pd.DataFrame):
        return []
    return [Path(path) for path in ([records] if isinstance(records, str | PathLike) else records)]


def iter_sources(
    records: RecordSource | None, system: System, projection: Projection | None = None
) -> Iterator[tuple[str, Iterable[Batch]]]:
    if isinstance(records, pd.DataFrame):
        yield "The frame", dataframe.read_dataframe(records, system)
    for path in list_paths(records):
        yield str(path), readers.read_path(path, system, projection)
