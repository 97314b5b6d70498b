"""Every format and dialect produces the same decisions, or an error that names the cause."""

import gzip
import json
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from lookback.errors import InputError
from lookback.records.readers import json_text, source
from lookback.services.audits.file_input import read_decision_log
from tests.support.record_files import (
    BODY,
    CSV,
    HEADER,
    JSON_LINES,
    TEXTS,
    build_typed_frame,
)
from tests.support.records import (
    NAMES,
    RECORDS,
    ROWS,
    assert_matches_sample,
    make_system,
    read_from_file,
    select_period,
    write_file,
)


@pytest.mark.parametrize("name", TEXTS)
def test_text_variant_matches_sample(tmp_path, name):
    assert_matches_sample(read_from_file(write_file(tmp_path, TEXTS[name], "export.txt")))


@pytest.mark.parametrize("name", ["plain", "line breaks in a cell", "JSON Lines", "indented array"])
@pytest.mark.parametrize("block_size", [150, 163, 201])
def test_result_is_independent_of_block_size(tmp_path, monkeypatch, name, block_size):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", block_size)
    monkeypatch.setattr(json_text, "MAX_RECORD_BYTES", 300)
    assert_matches_sample(read_from_file(write_file(tmp_path, TEXTS[name])))


@pytest.mark.parametrize("text", [CSV, JSON_LINES])
def test_gzip_file_is_read_unless_truncated(tmp_path, text):
    compressed = gzip.compress(text.encode())
    assert_matches_sample(read_from_file(write_file(tmp_path, compressed, "log.gz")))
    with pytest.raises(InputError, match="truncated"):
        read_from_file(write_file(tmp_path, compressed[:-20], "log.gz"))


@pytest.mark.parametrize("text", [CSV, JSON_LINES])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "cp037"])
def test_non_utf8_file_requires_encoding_option(tmp_path, text, encoding):
    path = write_file(tmp_path, text.encode(encoding))
    with pytest.raises(InputError, match=r"log\.encoding"):
        read_from_file(path)
    assert_matches_sample(read_from_file(path, make_system(f'encoding = "{encoding}"')))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(RECORDS)[:-1], "array is not closed"),
        (json.dumps(RECORDS, indent=1).replace('"08"', "08"), "line 13"),
        (CSV.replace("Zürich", "x" * (1 << 20)), "more than 1 MB"),
        (JSON_LINES.replace("Zürich", "x" * (1 << 20)), "more than 1 MB"),
        ('[{"a":' + "[" * 100_000, "nested too deeply"),
        (json.dumps({"count": 4, "records": RECORDS}), "in the array 'records', export that array alone"),
        (json.dumps({"data": {"items": RECORDS}}, indent=1), "in the array 'items'"),
        (json.dumps({"records": RECORDS * 2000}), "in the array 'records'"),
        (json.dumps({"records": RECORDS * 9000}, indent=1), "in the array 'records'"),
        (pd.DataFrame(RECORDS).to_string(index=False), "is fixed-width text"),
        ("".join("".join(f"{cell!s:22}" for cell in row) + "\n" for row in [NAMES, *ROWS]), "is fixed-width text"),
        ("0072026-11-01A004765\n0082026-11-13D210608\n", "Fixed-width text cannot be read"),
        (json.dumps([NAMES, *ROWS]), "5 of 5 records are not a JSON object"),
        (BODY.splitlines()[0], "has no field"),
        (HEADER, "no records"),
        (f'"Loans\n{HEADER}\n1,2\n', "quote opens on line 1"),
        ("\n" * 200 + CSV, "no header in its first 100 lines"),
        (CSV.replace("\n", ",x" * 20_000 + "\n"), "more than 16,384 columns"),
        ("", "no records"),
        (b"PK\x03\x04 not a workbook", "as a workbook"),
        (b"PAR1\x15 not Parquet", "corrupt"),
        (CSV.replace("12345678901234567891", "1.23457E+19"), "lost its last digits"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_invalid_file_raises_specific_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_from_file(write_file(tmp_path, text))


def test_single_json_record_may_contain_array(tmp_path):
    notes = {"notes": [{"by": "x"}]}
    log = write_file(tmp_path, json.dumps(RECORDS[0] | notes))
    outcomes_path = write_file(
        tmp_path, json.dumps({"application_no": "007", "repaid": False, "closed_at": "2027-01-01"} | notes), "b"
    )
    assert select_period(read_decision_log(make_system(), log, outcomes_path, {})).get_column("outcome").tolist() == [0]


def test_parquet_file_matches_sample(tmp_path):
    table = pa.Table.from_pandas(build_typed_frame().assign(loan_amount=[Decimal(f"{row[3]}.00") for row in ROWS]))
    table = table.append_column("person", pa.StructArray.from_arrays([table["age"].combine_chunks()], ["age"]))
    parquet.write_table(table.drop_columns("age").append_column("tags", [[[1], [], None, [2]]]), tmp_path / "log")
    nested = make_system(edit=lambda text: text.replace("{ bins", '{ field = "person.age", bins'))
    assert_matches_sample(read_from_file(tmp_path / "log", nested))


@pytest.mark.parametrize(
    ("name", "text"), [("log.csv", f"{CSV}# 10,2026-11-02\n"), ("log.jsonl", f"// a\n{JSON_LINES}")]
)
def test_comment_line_among_records_is_counted_as_reject(tmp_path, name, text):
    counts = read_from_file(write_file(tmp_path, text, name)).counts
    assert (counts.audited, counts.rejected_because) == (3, {"not a JSON object or a whole row": 1})
