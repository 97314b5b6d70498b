"""Reading of xlsx workbooks."""

import pytest

from lookback.errors import InputError
from tests.support.record_files import (
    CELLS,
    GERMAN,
    build_workbook,
    make_rows_with_numbers,
)
from tests.support.records import (
    NAMES,
    assert_matches_sample,
    make_system,
    read_from_file,
    write_file,
)

WORKBOOKS = {
    "plain": {"Log": CELLS},
    "notes first": {"Notes": [["result"], ["what was decided"]], "Empty": [], "Log": CELLS},
    "offset, with a title and a total": {"Log": [[], [None, "Loans"], *([None, *r] for r in CELLS), [None, "Total"]]},
    "numbers as German text": {"Log": GERMAN},
    "text beside numbers": {
        "Log": make_rows_with_numbers(["4.765", 210608, 950, 1.234], ["-1.139,47", 0.5, "#N/A", 1.234])
    },
}


@pytest.mark.parametrize("name", WORKBOOKS)
def test_workbook_variant_matches_sample(tmp_path, name):
    assert_matches_sample(read_from_file(write_file(tmp_path, build_workbook(**WORKBOOKS[name]), "log.XLSX")))


def test_zero_padded_format_preserves_leading_zeros(tmp_path):
    rows = [[None, key, *row[1:5], 1067, *row[6:]] for key, row in zip([7, 80, 12345], CELLS[1:4], strict=True)]
    formats = [(f"{column}{row}", "0000") for column in "BE" for row in (3, 4, 5)] + [("G3", "00000")]
    decisions = read_from_file(write_file(tmp_path, build_workbook(formats, Log=[[], [None, *NAMES], *rows])))
    assert decisions.log["id"].tolist() == ["0007", "0080", "12345"]
    assert decisions.features["region"][0] == "01067"
    assert decisions.features["loan_amount"].tolist() == [4765, 210608, 950]


def test_date_cells_ignore_time_format(tmp_path):
    assert_matches_sample(
        read_from_file(write_file(tmp_path, build_workbook(Log=CELLS)), make_system('time_format = "%d.%m.%Y"'))
    )


def test_error_cell_is_unreadable(tmp_path):
    path = write_file(tmp_path, build_workbook(Log=make_rows_with_numbers(["#DIV/0!", 1, 2, 3], [1, 2, 3, 4])))
    assert read_from_file(path).unreadable["loan_amount"].tolist() == [True, False, False]


def test_several_matching_sheets_require_sheet_option(tmp_path):
    path = write_file(tmp_path, build_workbook(Early=CELLS[:3], Late=[NAMES, *CELLS[3:]]))
    with pytest.raises(InputError, match=r'log\.sheet.*"Early", "Late"'):
        read_from_file(path)
    assert_matches_sample(read_from_file(path, make_system('sheet = ["Early", "late"]')))
