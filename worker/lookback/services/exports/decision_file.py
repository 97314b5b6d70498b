"""Writes the per-decision file. It contains ids, so it is written only on request and is never emailed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lookback.analysis import AuditContext
from lookback.formatting import escape_spreadsheet_formula
from lookback.services.exports.decision_table import iter_decision_tables
from lookback.services.file_output import replace_private_file

# Ids that a spreadsheet would alter: long numbers, leading zeros and scientific notation.
_SPREADSHEET_UNSAFE_ID_PATTERN = r"\d{12,}|0\d+|\d+[eE]\d+"


def write_decisions(context: AuditContext, path: Path, batch_rows: int | None = None) -> None:
    """Write a row for each decision of `context` to `path`, atomically and with mode 0600."""
    tables = iter_decision_tables(context, batch_rows)
    with replace_private_file(path) as temporary_path:
        if path.suffix.lower() == ".csv":
            _write_csv(tables, temporary_path, has_text_ids=_has_spreadsheet_unsafe_id(context))
        else:
            _write_parquet(tables, temporary_path)


def _write_parquet(tables: Iterator[pd.DataFrame], path: Path) -> None:
    row_groups = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    row_group = next(row_groups)
    with pq.ParquetWriter(path, row_group.schema) as writer:
        writer.write_table(row_group)
        for row_group in row_groups:
            writer.write_table(row_group)


def _write_csv(tables: Iterable[pd.DataFrame], path: Path, *, has_text_ids: bool) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        for index, table in enumerate(tables):
            escaped_table = _escape_for_spreadsheets(table)
            if has_text_ids:  # a separate column, because programs join on the unchanged `id`
                escaped_table.insert(1, "id_as_text", "'" + table["id"])
            escaped_table.to_csv(file, header=index == 0, index=False, float_format="%.10g")


def _has_spreadsheet_unsafe_id(context: AuditContext) -> bool:
    return bool(context.system.log.id) and any(
        shard.decisions.log["id"].str.fullmatch(_SPREADSHEET_UNSAFE_ID_PATTERN).any() for shard in context.iter_shards()
    )


def _escape_for_spreadsheets(table: pd.DataFrame) -> pd.DataFrame:
    text_columns = {
        name: column.map(escape_spreadsheet_formula, na_action="ignore")
        for name, column in table.select_dtypes("str").items()
    }
    return table.assign(**text_columns)
