"""Parquet files are read in batches, and without the columns that an audit ignores."""

import gzip

import pyarrow as pa
import pytest
from pyarrow import parquet

from lookback.config.bundle import parse_system
from lookback.records import readers
from lookback.records.readers.projection import Projection

SYSTEM = parse_system("""
name = "loans"
log = { id = "id", aliases = { income = ["salary"] } }
decision = { field = "result", favourable = ["approved"] }
features = { income = { type = "number" }, age = { type = "number", field = "applicant.age" } }
protected = { sex = {} }
""")


def write_log(path, ids, row_group_size=None):
    row_count = len(ids)
    columns = {
        "ID": ids,
        "note": list(map(str, range(row_count))),
        "result": pa.array(["approved"] * row_count).dictionary_encode(),
        "salary": [1.5] * row_count,
        "applicant": [{"age": 30, "name": "Ada"}] * row_count,
        "region": ["north"] * row_count,
        "sample_weight": [2.5] * row_count,
    }
    parquet.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


def read_projected_tables(path):
    return list(readers.read_path(path, SYSTEM, Projection(SYSTEM, "decisions", ["region"])))


def test_projection_reads_declared_filter_and_weight_columns_and_keeps_every_name(tmp_path):
    (table,) = read_projected_tables(write_log(tmp_path / "log.parquet", [7]))
    assert table.to_pylist() == [
        {
            "ID": 7,
            "result": "approved",
            "salary": 1.5,
            "applicant.age": 30,
            "region": "north",
            "sample_weight": 2.5,
            "note": None,
            "applicant.name": None,
        }
    ]


@pytest.mark.parametrize("row_group_size", [None, 700])
def test_record_without_an_id_is_read_whole_and_no_row_is_repeated(tmp_path, row_group_size):
    ids = [*range(55_000), None, *range(55_001, 60_000)]
    tables = read_projected_tables(write_log(tmp_path / "log.parquet", ids, row_group_size))
    assert len(tables) <= 3
    assert [value for table in tables for value in table["ID"].to_pylist()] == ids
    assert tables[0]["note"].null_count == len(tables[0])
    assert pa.concat_tables(tables)["note"][55_000].as_py() == "55000"


def test_gzipped_file_is_read(tmp_path):
    path = write_log(tmp_path / "log.parquet", [1, 2, 3])
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert read_projected_tables(path)[0]["ID"].to_pylist() == [1, 2, 3]
