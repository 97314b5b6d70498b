"""References to rows of the packaged tables, which replace names and areas in an export.

A reference is `TABLE:ROW`. A field that is looked up in several tables has one for each, separated by semicolons.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lookback.records.estimation.tables import Indices


def format_row_references(indices_by_table: Mapping[str, Indices]) -> list[str]:
    columns = ([f"{table}:{index}" for index in indices.tolist()] for table, indices in indices_by_table.items())
    return list(map(";".join, zip(*columns, strict=True)))


def resolve_row_references(texts: pa.Array, table_name: str, row_count: int, indices: Indices) -> Indices:
    """Return `indices`, with the referenced row for each of `texts` that refers to `table_name`."""
    if not pc.match_substring(texts, ":").true_count:
        return indices
    matches = pc.extract_regex(texts, rf"(?:^|;){table_name}:(?P<row>-[12]|\d{{1,9}})(?:;|$)")
    rows = pc.struct_field(matches, "row").cast(pa.int32()).fill_null(row_count).to_numpy()
    return np.where(rows < row_count, rows, indices)
