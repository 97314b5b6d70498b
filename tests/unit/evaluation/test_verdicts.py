"""Tests of evaluating a measure against its limit, with synthetic values at each boundary."""

import pytest

from lookback.config.bundle import parse_system
from lookback.evaluation.verdicts import discount_rejected, evaluate_measure, require_declared_codes, require_replay
from lookback.results import Detail, Estimate, Measure
from lookback.results.details.coverage import UndeclaredCodeDetail, UndeclaredFieldCodes
from lookback.results.metrics import MetricDefinition

SYSTEM = parse_system('name = "a"\ndecision = { field = "ok", favourable = [1] }')
INTERSECTION = {"sex": "f", "age": "old"}
STANDS_OUT = Detail(stands_out=True)


def evaluate_estimate(direction, value, low, high, overrides=None, **fields):
    registry = {("c", "m"): MetricDefinition(label="M", direction=direction, **{"limit": 0.5} | (overrides or {}))}
    return evaluate_measure(Measure("c", "m", value=value, low=low, high=high, **fields), registry, SYSTEM)


@pytest.mark.parametrize(
    ("direction", "estimate", "fields", "status"),
    [
        ("lower_is_better", (0.6, 0.4, 0.8), {"p": 0.01}, "fail"),
        ("lower_is_better", (0.6, 0.4, 0.8), {"p": 0.01, "confidence": 0.999}, "inconclusive"),
        ("lower_is_better", (0.6, 0.4, 0.8), {}, "inconclusive"),  # no p-value, so the interval decides
        ("lower_is_better", (0.6, 0.55, 0.8), {}, "fail"),
        ("lower_is_better", (0.6, 0.4, 0.8), {"p": 0.01, "group": INTERSECTION}, "inconclusive"),
        ("lower_is_better", (0.6, 0.55, 0.8), {"p": 0.01, "group": INTERSECTION}, "fail"),
        ("lower_is_better", (0.6, 0.4, 0.8), {"p": 0.01, "segment": {"branch": "North"}}, "inconclusive"),
        ("lower_is_better", (0.6, 0.4, 0.8), {"p": 0.01, "group": INTERSECTION, "detail": STANDS_OUT}, "fail"),
        ("lower_is_better", (0.4, 0.3, 0.6), {"p": 0.0}, "inconclusive"),
        ("lower_is_better", (0.4, 0.3, 0.5), {"p": 0.0}, "pass"),
        ("lower_is_better", (0.4, 0.3, 0.5), {"usable": 0.9}, "pass"),
        ("lower_is_better", (0.4, 0.3, 0.5), {"usable": 0.89}, "inconclusive"),
        ("lower_is_better", (0.6, 0.55, 0.8), {"usable": 0.1}, "fail"),
        ("lower_is_better", (0.1, None, None), {}, "inconclusive"),
        ("lower_is_better", (0.1, 0, 0.2), {"withheld": True}, "inconclusive"),
        ("lower_is_better", (0.1, 0, 0.2), {"missing": "more"}, "not_assessed"),
        ("lower_is_better", (0.9, 0.8, 1), {"descriptive": True}, None),
        ("lower_is_better", (0.9, 0.8, 1), {"gap": Estimate(0.1, 0, 0.2)}, "pass"),
        ("lower_is_better", (0.1, 0, 0.2), {"gap": Estimate(None)}, "inconclusive"),
        ("higher_is_better", (0.4, 0.3, 0.6), {"p": 0.01}, "fail"),
        ("higher_is_better", (0.4, 0.3, 0.6), {}, "inconclusive"),
        ("higher_is_better", (0.6, 0.4, 0.8), {"p": 0.01}, "inconclusive"),
        ("higher_is_better", (0.6, 0.5, 0.8), {"p": 0.01}, "pass"),
        ("higher_is_better", (0.5 - 1e-11, 0.4, 0.6), {"p": 0.0}, "inconclusive"),
        ("two_sided", (-0.6, -0.7, -0.55), {}, "fail"),
        ("two_sided", (0.6, 0.55, 0.7), {}, "fail"),
        ("two_sided", (-0.6, -0.9, 0.6), {}, "inconclusive"),
        ("two_sided", (0.0, -0.6, 0.1), {"p": 1.0}, "inconclusive"),
        ("two_sided", (0.0, -0.1, 0.6), {"p": 1.0}, "inconclusive"),
        ("two_sided", (0.0, -0.5, 0.5), {"p": 1.0}, "pass"),
        # Ratios with a zero denominator, including 0 / 0.
        ("lower_is_better", (float("inf"), 3, float("inf")), {"p": 0.001}, "fail"),
        ("lower_is_better", (float("inf"), 0.2, float("inf")), {"p": 0.5, "n": 10}, "inconclusive"),
        ("lower_is_better", (float("inf"), 0.2, float("inf")), {"p": 0.001, "group": INTERSECTION}, "inconclusive"),
        ("higher_is_better", (float("inf"), 3, float("inf")), {"p": 0.001}, "pass"),
        ("higher_is_better", (float("nan"), 0, float("inf")), {"p": 1.0}, "inconclusive"),
    ],
)
def test_status_at_limit_boundaries(direction, estimate, fields, status):
    assert evaluate_estimate(direction, *estimate, **fields).status == status


def test_only_the_evaluated_scenario_gets_a_status():
    statuses = [
        evaluate_estimate("lower_is_better", 0.9, 0.8, 1, {"evaluated_scenario": "main"}, scenario=name).status
        for name in ("main", "high")
    ]
    assert statuses == ["fail", None]


def test_required_sample_size_grows_with_square_of_interval_width():
    assert (
        "About 400 such records, against 100 here" in evaluate_estimate("lower_is_better", 0.4, 0.2, 0.6, n=100).reason
    )


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, "pass"),
        ({"model": "passed"}, "pass"),
        ({"model": "failed"}, "inconclusive"),
        ({"model": "never replayed"}, "inconclusive"),
        ({"model": "passed", "detail": Detail(models=["passed", "failed"])}, "inconclusive"),
        ({"detail": Detail(models=["failed"])}, "inconclusive"),
        ({"detail": Detail(models=["passed", "challenger"])}, "pass"),
    ],
)
def test_pass_is_downgraded_when_a_model_failed_replay(fields, status):
    replays = [
        Measure("coverage", "replay_agreement", model=name, status=initial_status)
        for name, initial_status in (("passed", "pass"), ("failed", "inconclusive"))
    ]
    measures = [Measure("c", "m", status=initial_status, **fields) for initial_status in ("pass", "fail")]
    assert [m.status for m in require_replay([*measures, *replays])[:2]] == [status, "fail"]


@pytest.mark.parametrize(
    ("value", "range_end", "status"),
    [(0.8, 0.6, "fail"), (0.8, 0.4, "inconclusive"), (0.2, 0.4, "pass"), (0.2, 0.6, "inconclusive")],
)
def test_verdict_needs_both_ends_of_an_estimated_range_on_one_side(value, range_end, status):
    detail = Detail(range_end=range_end)
    assert evaluate_estimate("lower_is_better", value, value - 0.1, value + 0.1, detail=detail).status == status


@pytest.mark.parametrize(("usable", "expected"), [(None, 0.8), (0.5, 0.4)])
def test_rejected_decisions_count_as_unusable(usable, expected):
    assert discount_rejected(Measure("c", "m", usable=usable), 0.8).usable == expected


def test_drift_of_a_feature_with_undeclared_codes_cannot_pass():
    detail = UndeclaredCodeDetail([UndeclaredFieldCodes("features.debt.missing", ["-9"])], 1)
    codes = Measure("coverage", "undeclared_code_rate", feature="debt", status="fail", detail=detail)
    drifts = [
        Measure("drift", "ks", feature=feature, status=status)
        for feature, status in (("debt", "pass"), ("debt", "fail"), ("income", "pass"))
    ]
    assert [m.status for m in require_declared_codes([codes, *drifts])[1:]] == ["not_assessed", "fail", "pass"]
