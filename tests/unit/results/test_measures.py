"""Tests of `Measure`."""

import pytest

from lookback.results import Detail, Measure
from lookback.results.details.drift import DriftDetail, RateChangeDetail
from lookback.results.details.performance import CalibrationDetail


def test_detail_accessors_check_the_type():
    detail = RateChangeDetail(now=0.4, then=0.5)
    measure = Measure("drift", "favourable_rate_change", detail=detail)
    assert measure.get_detail(RateChangeDetail) is measure.find_detail(DriftDetail) is detail
    assert measure.find_detail(CalibrationDetail) is None
    with pytest.raises(TypeError, match="must be CalibrationDetail, got RateChangeDetail"):
        measure.get_detail(CalibrationDetail)


def test_subclass_can_add_keyword_fields():
    class AnnotatedMeasure(Measure, kw_only=True):
        population: str

    measure = AnnotatedMeasure("fairness", "impact_ratio", value=float("nan"), population="all")
    assert (measure.metric, measure.value, measure.population) == ("impact_ratio", None, "all")


def test_models_include_those_in_the_detail():
    assert Measure("versions", "changed_rate", model="v2", detail=Detail(models=["v1"])).models == ["v2", "v1"]
