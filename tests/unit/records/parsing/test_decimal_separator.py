"""Resolution of ambiguous numbers such as 1,234 and 1.234 in files."""

import json

import pytest

from lookback.errors import InputError
from lookback.records.readers import source
from tests.support.record_files import (
    ENGLISH,
    make_rows_with_numbers,
)
from tests.support.records import (
    NAMES,
    assert_matches_sample,
    format_csv,
    make_system,
    read_from_file,
    write_file,
)


@pytest.mark.parametrize(("separator", "decimal"), [(".", ","), (",", ".")])
def test_undetermined_separator_requires_decimal_option(tmp_path, separator, decimal):
    rows = make_rows_with_numbers([f"4{separator}765", 1, 2, 3], [1, 2, 3, 4])
    path = write_file(tmp_path, format_csv(rows, delimiter=";"))
    with pytest.raises(InputError, match=rf"'4\{separator}765'.*log\.decimal"):
        read_from_file(path)
    assert read_from_file(path, make_system(f'decimal = "{decimal}"')).features["loan_amount"][0] == 4765
    assert read_from_file(path, make_system(f'decimal = "{separator}"')).features["loan_amount"][0] == 4.765


def test_ambiguous_number_uses_separator_of_its_column(tmp_path):
    path = write_file(
        tmp_path, format_csv(make_rows_with_numbers(["4,765", "0,125", "1", "2"], [1, 2, 3, 4]), delimiter=";")
    )
    assert read_from_file(path).features["loan_amount"].tolist() == [4.765, 0.125, 1]


def test_comma_delimited_file_defaults_to_decimal_point(tmp_path):
    path = write_file(tmp_path, format_csv(make_rows_with_numbers(["4.765", 1, 2, 3], [1, 2, 3, 4])))
    assert read_from_file(path).features["loan_amount"][0] == 4.765


@pytest.mark.parametrize("debt", [1, 0.5])
def test_separator_contradicted_in_later_block_raises(tmp_path, monkeypatch, debt):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 100)
    path = write_file(tmp_path, format_csv(make_rows_with_numbers(["4.765", 1, 2, "1.200,50"], [debt, 2, 3, 4])))
    with pytest.raises(InputError, match=r"log\.decimal"):
        read_from_file(path)


def test_thousands_separator_in_json_requires_decimal_option(tmp_path):
    path = write_file(tmp_path, json.dumps([dict(zip(NAMES, row, strict=True)) for row in ENGLISH[1:]]))
    with pytest.raises(InputError, match=r"log\.decimal"):
        read_from_file(path)
    assert_matches_sample(read_from_file(path, make_system('decimal = "."')))
