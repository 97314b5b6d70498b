"""Explanations of a remote model, which exposes only scores and has a call budget."""

# ruff: noqa: F811 (fixture parameters shadow the imported `server` fixture)

import pytest
from scipy.special import expit

import lookback
from tests.support.common import run_checks, write_system_file
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import NUMBERS, SYSTEM, WEIGHTS, make_applicants

APPLICANTS = make_applicants()


@pytest.fixture
def write_endpoint_system(server, tmp_path):
    system_text = SYSTEM.replace('debt = { type = "number"', 'debt = { recourse = "any", type = "number"')
    return lambda options="": write_system_file(tmp_path, system_text + server.table + options)


def test_endpoint_is_explained_on_reduced_sample(write_endpoint_system):
    result = run_checks(["explanation", "recourse"], write_endpoint_system(), APPLICANTS)
    series_data = result.series[0].data
    assert (series_data.method, series_data.sampled) == ("additive", True)
    assert 10 <= result.find_measure(metric="recourse_rate").n < 50
    assert {measure.detail.recomputable for measure in result.measures if not measure.withheld} == {False}


def test_exhausted_call_budget_marks_checks_not_assessed(write_endpoint_system):
    result = run_checks(["explanation", "recourse"], write_endpoint_system("max_calls = 3"), APPLICANTS)
    assert [measure.reason for measure in result.measures] == ["Supply a larger max_calls for the model v1."] * 2
    with pytest.raises(lookback.InputError, match="max_calls"):
        lookback.Explainer(write_endpoint_system("max_calls = 3"), log=APPLICANTS)


def test_explainer_resets_call_budget_for_each_explanation(write_endpoint_system):
    explainer = lookback.Explainer(write_endpoint_system("max_calls = 30"), log=APPLICANTS)
    for profile in APPLICANTS[:40].to_dict("records"):
        expected = expit(sum(profile[name] * weight for name, weight in zip(NUMBERS, WEIGHTS, strict=True)))
        assert explainer.explain(profile).score == pytest.approx(expected)
