"""Subjects whom subtraction between tables would isolate are left out of every measure."""

import pandas as pd
import pytest

from lookback import pipeline
from tests.support.contexts import build_context


def count_suppressed(directory, cell_sizes, repeats=1):
    rows = [(sex, race) for (sex, race), size in cell_sizes.items() for _ in range(size)]
    log = pd.DataFrame(rows, columns=["sex", "race"]).assign(subject=range(1, len(rows) + 1), score=0.5)
    log = pd.concat([log.assign(approved=log.index % 2)] * repeats, ignore_index=True)
    counts = pipeline.run_audit(build_context(directory, log, ("sex", "race"), shard_rows=70), []).counts
    assert counts.audited == len(log)
    return counts.suppressed


LARGE_CELLS = {(sex, race): 50 for sex in "fm" for race in "ab"}


@pytest.mark.parametrize(
    ("small_cells", "expected"),
    [
        ({}, 0),
        ({("f", "c"): 9}, 9),
        ({("f", "c"): 10}, 0),
        ({("f", "c"): 4, ("m", "d"): 5}, 9),
        ({("f", "c"): 5, ("m", "d"): 5}, 0),  # ten together, pooled as rare values
        ({("f", "c"): 5, ("m", None): 5}, 0),  # ten together, in two undersized groups
        ({("x", "c"): 3, ("f", "c"): 8}, 11),  # without sex x, race c has only eight
    ],
)
def test_isolated_groups_are_excluded_until_stable(tmp_path, small_cells, expected):
    assert count_suppressed(tmp_path, LARGE_CELLS | small_cells) == expected


def test_exclusion_counts_subjects_and_not_decisions(tmp_path):
    assert count_suppressed(tmp_path, LARGE_CELLS | {("f", "c"): 3}, repeats=5) == 15


@pytest.mark.parametrize(("exception_counts", "expected"), [((0, 0), 0), ((3, 0), 3), ((4, 5), 9), ((5, 5), 0)])
def test_exceptions_between_two_nearly_equal_attributes_are_excluded(tmp_path, exception_counts, expected):
    """Sex f less race a is the cell (f, b) less the cell (m, a)."""
    exceptions = dict(zip([("f", "b"), ("m", "a")], exception_counts, strict=True))
    assert count_suppressed(tmp_path, {("f", "a"): 50, ("m", "b"): 50} | exceptions) == expected


def test_cells_that_two_groups_of_each_attribute_isolate_are_excluded(tmp_path):
    # Sexes f and m less races a and b are the two small cells. No single pair of groups isolates any.
    large_cells = dict.fromkeys([("f", "a"), ("m", "b"), ("x", "c")], 50)
    assert count_suppressed(tmp_path, large_cells | {("m", "a"): 20, ("m", "c"): 2, ("f", "c"): 2}) == 4
