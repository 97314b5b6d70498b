"""Tests that schemas/results.schema.json accepts real results and constrains their details and series."""

import gzip
import json

import jsonschema
import pytest

from lookback.results import Measure, Series
from lookback.results.details.fairness import RateComparisonDetail
from lookback.results.series import SliceSearchData
from tests.support.common import ROOT
from tests.support.reports import make_result
from tests.support.sample_audits import RELEASED_RESULTS_PATH, run_sample_audits


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(json.loads((ROOT / "schemas" / "results.schema.json").read_text()))


def test_schema_accepts_fresh_results(validator, tmp_path):
    decision_result, amount_result = run_sample_audits(tmp_path)
    assert decision_result.cases
    for result in (decision_result, amount_result):
        assert not result.manifest.crashed
        assert list(validator.iter_errors(result.to_dict())) == []


def test_schema_accepts_released_results(validator):
    documents = [json.loads(line) for line in gzip.decompress(RELEASED_RESULTS_PATH.read_bytes()).splitlines()]
    assert [list(validator.iter_errors(document)) for document in documents] == [[], []]


@pytest.mark.parametrize(
    ("section", "field", "key"), [("measures", "detail", "shortfall"), ("series", "data", "tried")]
)
def test_schema_rejects_wrong_type_in_detail_or_series_data(validator, section, field, key):
    result = make_result()
    result.measures = [Measure("fairness", "impact_ratio", detail=RateComparisonDetail(80, 100, 12, -2.5))]
    result.series = [Series("performance", "slices", SliceSearchData(100, 100, 3))]
    document = result.to_dict()
    assert validator.is_valid(document)
    document[section][0][field][key] = "text"
    assert not validator.is_valid(document)
