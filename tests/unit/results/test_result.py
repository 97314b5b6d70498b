"""Tests of encoding and decoding results.json."""

import gzip
import json
import re

import msgspec
import pytest

from lookback.results import Counts, Detail, HistoricalResult, Measure, Result, Series
from lookback.results.details.fairness import RateComparisonDetail
from lookback.results.series import CalibrationData, SliceSearchData
from tests.support.release import read_released_dump
from tests.support.reports import make_result
from tests.support.sample_audits import RELEASED_RESULTS_PATH

COMPARISON = RateComparisonDetail(reference_count=80, reference_n=100, shortfall=12, z=None)


def read_released_results():
    """Return each results.json that release 0.1.0 wrote: two of file audits, and two in the database dump."""
    json_prefix = b'{"format":'.hex()
    stored_hexes = re.findall(rf"'\\x({json_prefix}[0-9a-f]+)'", read_released_dump())
    assert len(stored_hexes) == 2
    return [*gzip.decompress(RELEASED_RESULTS_PATH.read_bytes()).splitlines(), *map(bytes.fromhex, stored_hexes)]


def is_empty(value):
    """Return whether a JSON value is falsy, or an object of such values."""
    return all(map(is_empty, value.values())) if isinstance(value, dict) else not value


def assert_contains(actual, expected):
    """Assert that the JSON value `actual` equals `expected`, except for additional keys with empty values."""
    if isinstance(expected, dict):
        assert all(is_empty(actual[key]) for key in actual.keys() - expected.keys())
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


@pytest.mark.parametrize("index", range(4), ids=["decision audit", "amount audit", "first run", "second run"])
def test_released_result_round_trips_without_loss(index):
    encoded = read_released_results()[index]
    assert json.loads(encoded)["manifest"]["libraries"]["lookback-audit"] == "0.1.0"
    assert_contains(Result.from_json(encoded).to_dict(), json.loads(encoded))


def test_detail_type_is_selected_by_metric_in_measures_and_history():
    measures = [
        Measure("fairness", "impact_ratio", value=0.7, detail=COMPARISON),
        Measure("fairness", "impact_ratio", withheld=True),
        Measure("volume", "unlisted_metric", detail=Detail(models=["v1"], recomputable=False)),
    ]
    result = make_result()
    result.measures, result.history = measures, [HistoricalResult("2026-10", Counts(), measures)]
    decoded = Result.from_json(result.to_json())
    assert decoded.measures == decoded.history[0].measures == measures
    assert [fields["detail"] for fields in result.to_dict()["measures"]] == [
        {"reference_count": 80, "reference_n": 100, "shortfall": 12, "z": None},
        {},
        {"models": ["v1"], "recomputable": False},
    ]


def test_series_data_type_is_selected_by_name_without_model_suffix():
    curve = CalibrationData("v1", n=[30], predicted=[0.5], observed=[0.4])
    result = make_result()
    result.series = [Series("performance", "calibration of v1", curve)]
    decoded = Result.from_json(result.to_json())
    assert decoded.find_series_data(CalibrationData) == curve
    assert decoded.find_series_data(SliceSearchData) is None


def test_unregistered_detail_type_is_rejected():
    result = make_result()
    result.measures = [Measure("volume", "unlisted_metric", detail=COMPARISON)]
    with pytest.raises(msgspec.ValidationError, match=r"unlisted_metric.*DETAIL_TYPE_BY_METRIC"):
        Result.from_json(result.to_json())


def test_unregistered_series_is_rejected():
    result = make_result()
    result.series = [Series("volume", "unlisted_series", SliceSearchData(1, 1, 1))]
    with pytest.raises(msgspec.ValidationError, match=r"DATA_TYPE_BY_SERIES.*unlisted_series"):
        Result.from_json(result.to_json())


@pytest.mark.parametrize("encoded", [b"", b"[]", b"{}", b'{"format": 1, "system": 3}'])
def test_other_json_is_rejected(encoded):
    with pytest.raises(msgspec.DecodeError):
        Result.from_json(encoded)
