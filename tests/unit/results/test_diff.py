"""Tests of comparing two results."""

from datetime import date

import pytest

from lookback.results import Counts
from lookback.results.diff import compare_results
from lookback.results.manifest import InputSummary
from tests.support.reports import make_impact_ratio, make_result


def make_stored_result(decision_count=100, record_count=100, outcome_count=50, erasure_count=0):
    result = make_result(counts=Counts(decision_count, decision_count))
    row_counts = {"records": record_count, "outcomes": outcome_count}
    result.manifest.inputs = {
        "2026-11": {table: InputSummary(count, str(count)) for table, count in row_counts.items()}
    }
    result.manifest.erasures = erasure_count
    return result


@pytest.mark.parametrize(("difference", "is_match"), [(1e-11, True), (1e-6, False)])
def test_float_comparison_tolerates_only_rounding_error(difference, is_match):
    before, after = (make_result(measures=[make_impact_ratio("pass", 0.9 + offset)]) for offset in (0, difference))
    assert compare_results(before, after).is_match == is_match


def test_status_changes_are_listed_first():
    before = make_result(measures=[make_impact_ratio("pass", 0.9, race="A"), make_impact_ratio("pass", 0.9, race="B")])
    after = make_result(measures=[make_impact_ratio("pass", 1.0, race="A"), make_impact_ratio("fail", 0.5, race="B")])
    changes = compare_results(before, after).measures
    assert [(change.measure.group["race"], change.verdict_changed) for change in changes] == [("B", True), ("A", False)]


@pytest.mark.parametrize(
    ("changes", "reasons"),
    [
        ({}, []),
        ({"outcome_count": 52}, ["2 more outcomes arrived."]),
        (
            {"decision_count": 107, "record_count": 108},
            ["7 more decisions arrived.", "1 further version of decisions arrived."],
        ),
        (
            {"decision_count": 99, "record_count": 99, "erasure_count": 1},
            ["The period holds 1 decision fewer.", "An erasure on request was carried out in between."],
        ),
    ],
)
def test_reasons_describe_input_changes(changes, reasons):
    assert compare_results(make_stored_result(), make_stored_result(**changes)).reasons == reasons


def test_reasons_describe_as_of_and_policy_changes():
    before, after = make_result(), make_result()
    before.period.as_of, after.period.as_of = date(2026, 12, 1), date(2027, 1, 1)
    after.system.policy = {"impact_ratio": 0.9}
    assert compare_results(before, after).reasons == [
        "Outcomes are counted as of 2027-01-01, not 2026-12-01.",
        "The policy's limit on impact_ratio changed from the default to 0.9.",
    ]
