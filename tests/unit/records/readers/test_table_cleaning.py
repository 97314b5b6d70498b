"""Duplicate columns and units rows."""

import pytest

from lookback.config.bundle import parse_system
from lookback.errors import InputError
from tests.support.record_files import (
    BODY,
    HEADER,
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


def test_differing_duplicate_columns_require_suffix(tmp_path):
    path = write_file(tmp_path, format_csv([["age", *NAMES], *([3, *row] for row in ROWS)]))
    with pytest.raises(InputError, match='"age#1" or "age#2"'):
        read_from_file(path)
    second, first = (
        make_system(edit=lambda t, n=n: t.replace("{ bins", f'{{ field = "age#{n}", bins')) for n in (2, 1)
    )
    assert_matches_sample(read_from_file(path, second))
    assert set(read_from_file(path, first).groups["age"]) == {"<25"}


def test_undeclared_decision_in_first_row_is_not_a_units_row(tmp_path):
    system = parse_system('name = "a"\n[decision]\nfield = "ok"\nfavourable = 1\nunfavourable = 0')
    counts = read_from_file(write_file(tmp_path, "group,ok\n,maybe\nb,1\nb,0\nb,1\n"), system).counts
    assert (counts.audited, counts.rejected) == (3, 1)


@pytest.mark.parametrize("first", [",,approved,?,?,,?,", "A,2026-11-02,maybe,?,?,,?,", "A,,maybe,?,3,,?,"])
def test_first_record_with_text_in_numeric_fields_is_counted(tmp_path, first):
    assert read_from_file(write_file(tmp_path, f"{HEADER}\n{first}\n{BODY}")).counts.received == 5
