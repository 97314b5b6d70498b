"""The disclosure stage protects the output of a check that does nothing to protect it."""

import pandas as pd
import pytest

from lookback.analysis import RawMeasure, RawSeries
from lookback.disclosure import apply_disclosure, prepare_context
from lookback.results.details.performance import CalibrationDetail
from lookback.results.series import SliceSearchData
from tests.support.contexts import build_context

VALUE_FIELDS = {"value": 0.5, "low": 0.1, "high": 0.9, "count": 2, "p": 0.5, "reason": "text", "usable": 0.5}


@pytest.fixture
def disclose(tmp_path):
    # Five people each have a null sex and a rare one: ten together, so they stay in the totals.
    log = pd.DataFrame({"sex": ["f"] * 60 + ["m"] * 50 + ["n"] * 40 + [None] * 5 + ["x"] * 5, "score": 0.5})
    context = prepare_context(build_context(tmp_path, log.assign(approved=log.index % 2)))
    return lambda *items: list(apply_disclosure(context, items))


def make_measure(sex=None, **fields):
    detail = CalibrationDetail(predicted=0.1, observed=0.2)
    return RawMeasure("test", "rate", sex and {"sex": sex}, detail=detail, **VALUE_FIELDS, **fields)


def test_measure_of_undersized_group_keeps_only_its_key_and_size(disclose):
    (measure,) = disclose(make_measure("unknown", n=5))
    assert (measure.group, measure.n, measure.withheld) == ({"sex": "unknown"}, 5, True)
    assert {getattr(measure, name) for name in VALUE_FIELDS} == {None}
    assert not measure.find_detail(CalibrationDetail)


@pytest.mark.parametrize(
    "fields",
    [{"reference": {"sex": "unknown"}}, {"n": 9}, {"n": 60, "subject_count": 9}],
    ids=["reference", "n", "subjects"],
)
def test_measure_of_large_group_is_suppressed_if_it_rests_on_too_few(disclose, fields):
    suppressed, published = disclose(make_measure("f", **fields), make_measure("m", n=50))
    assert (suppressed.value, published.value) == (None, 0.5)


@pytest.mark.parametrize("population", ["adverse", "labelled"])
def test_size_of_a_population_selected_by_outcome_is_suppressed_too(disclose, population):
    (measure,) = disclose(make_measure("f", n=3, population=population))
    assert (measure.n, measure.withheld) == (None, True)


@pytest.mark.parametrize(("smallest_size", "expected"), [(3, ["f"]), (0, ["f", "m"]), (10, ["f", "m", "n"])])
def test_complement_is_suppressed_where_the_total_would_disclose_a_part(disclose, smallest_size, expected):
    parts = [make_measure(sex, n=size) for sex, size in (("f", 30), ("m", 20), ("n", smallest_size))]
    total, *groups = disclose(make_measure(n=50 + smallest_size), *parts)
    assert total.value == 0.5
    assert [measure.group["sex"] for measure in groups if not measure.withheld] == expected


def test_item_that_would_disclose_by_existing_is_left_out(disclose):
    data = SliceSearchData(searched=1, held_out=1, tried=1)
    series = [RawSeries("test", "slices", data, subject_count=count) for count in (9, 10)]
    assert len(disclose(make_measure(n=9, omit_if_suppressed=True), *series)) == 1


def test_measure_is_suppressed_with_the_one_that_it_is_derived_from(disclose):
    source = make_measure("f", n=9)
    assert [m.withheld for m in disclose(source, make_measure("m", n=50, derived_from=(source,)))] == [True, True]
