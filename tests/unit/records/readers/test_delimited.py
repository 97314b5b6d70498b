"""Headers, quotes and row widths in delimited text."""

import pytest

from lookback.errors import InputError
from tests.support.record_files import (
    BODY,
    CSV,
)
from tests.support.records import (
    NAMES,
    ROWS,
    assert_matches_sample,
    format_csv,
    make_system,
    read_from_file,
    write_file,
)


def test_headerless_file_requires_columns_option(tmp_path):
    with pytest.raises(InputError, match=r"log\.columns"):
        read_from_file(write_file(tmp_path, BODY))
    for text in (BODY, CSV, f"|1x3 title\n{BODY}"):
        assert_matches_sample(read_from_file(write_file(tmp_path, text), make_system(f"columns = {NAMES}")))


@pytest.mark.parametrize("cell", ["Zürich", "None"])
def test_unclosed_quote_raises_with_line_number(tmp_path, cell):
    with pytest.raises(InputError, match=f"quote opens on line {2 if cell == 'Zürich' else 5}"):
        read_from_file(write_file(tmp_path, CSV.replace(cell, f'"{cell}')))


def test_short_row_is_rejected_unless_file_omits_trailing_cells(tmp_path):
    short_rows = [f"{n},2026-11-02,approved,1,NA,30,True\n" for n in (10, 11)]
    for text in (CSV + "".join(short_rows), format_csv([NAMES, *ROWS[:2]]) + short_rows[0]):
        assert read_from_file(write_file(tmp_path, text)).counts.rejected == text.count("2026-11-02")


def test_short_first_rows_of_headerless_file_are_records(tmp_path):
    text = format_csv(ROWS[::-1]).replace(",\n", "\n")
    assert_matches_sample(read_from_file(write_file(tmp_path, text), make_system(f"columns = {NAMES}")))


def test_rows_with_wrong_cell_count_are_rejected(tmp_path):
    counts = read_from_file(write_file(tmp_path, CSV + "10,2026-11-02\n11,2026-11-02,approved,1,2,5,NA,30,\n")).counts
    assert (counts.received, counts.rejected_because) == (6, {"not a JSON object or a whole row": 2})


def test_space_delimited_file_may_have_empty_cells(tmp_path):
    rows = [[name, "note", *rest] for name, *rest in [NAMES]] + [[key, "", *rest] for key, *rest in ROWS]
    assert_matches_sample(read_from_file(write_file(tmp_path, format_csv(rows, delimiter=" "))))
