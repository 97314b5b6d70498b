"""A reference file that validation has read gives the same decisions as one that is read again."""

import pytest

from lookback.config.bundle import Bundle, parse_system
from lookback.records.decision_log import read_reference_decisions
from lookback.records.validation.file_schema import check_reference, read_reference

SYSTEM_TEXT = """
name = "loans"
reference = "reference.csv"
log = { id = "id", time = "time" }
decision = { field = "result", favourable = ["approved"] }
features = { income = { type = "number" } }
protected = { age = { bins = [25] } }
"""
REFERENCE = b"time,income,age,region\n2026-01-01,10,30,north\n2026-01-01,20,1990-01-01,south\n2026-01-01,30,20,north\n"


@pytest.mark.parametrize(("where", "expected_incomes"), [({}, [10, 20, 30]), ({"region": "north"}, [10, 30])])
def test_validated_reference_is_read_once_with_the_same_result(where, expected_incomes):
    files = {"reference.csv": REFERENCE}
    bundle = Bundle(parse_system(SYSTEM_TEXT), SYSTEM_TEXT, files)

    def read_decisions():
        batches = read_reference(bundle, "reference.csv", where)
        (decisions,), _ = read_reference_decisions(bundle.system, batches, where)
        return decisions

    expected = read_decisions()
    check_reference(bundle)
    files.clear()
    decisions = read_decisions()
    assert sorted(decisions.features["income"]) == expected_incomes
    assert decisions.groups.equals(expected.groups)
    assert not bundle.validated_batches
