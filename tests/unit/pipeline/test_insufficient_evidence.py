"""Insufficient input affects the measures that depend on it, in every check, and no others."""

import numpy as np
import pytest

import lookback
from tests.support.common import copy_example, run_checks, write_system_file
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import MODEL, SYSTEM, build_linear_model, make_applicants, write_system

SCENARIO = "[scenarios.worse]\ndebt = { factor = 1.2 }\n"
OUTCOME_METRIC_PARTS = ("accuracy", "auc", "calibration", "positive_rate", "negative_rate", "precision", "equalised")


def select_outcome_measures(result):
    return [
        m
        for m in result.measures
        if any(word in m.metric for word in OUTCOME_METRIC_PARTS)
        and m.metric not in ("estimated_accuracy", "joint_auc")
    ]


def test_no_check_uses_a_biased_early_sample_of_outcomes(tmp_path):
    log = make_applicants(3000)
    labelled_mask = (log["repaid"] == 0) | (np.random.default_rng(1).random(len(log)) < 0.5)
    text = SYSTEM + SCENARIO + MODEL + '[models.v2]\nfile = "v1.onnx"\nchallenger = true'
    result = lookback.audit(
        write_system(tmp_path, text, v1=build_linear_model()), log.assign(repaid=log["repaid"].where(labelled_mask))
    )
    assert {m.check for m in select_outcome_measures(result)} == {"fairness", "performance", "drift", "stress"}
    assert {(m.status, m.value) for m in select_outcome_measures(result)} == {("not_assessed", None)}
    assert (
        result.find_measure(metric="outcome_coverage", group={"sex": "male"}).count
        == labelled_mask[log["sex"] == "male"].sum()
    )


@pytest.mark.parametrize(("period", "mature"), [("2014-03", True), ("2014-04", False), ("2014-Q4", False)])
def test_compas_lists_only_reoffenders_after_march_2014(tmp_path, period, mature):
    result = run_checks(["fairness", "performance"], *copy_example("compas", tmp_path), period=period)
    for metric in ("accuracy", "false_positive_rate", "false_negative_rate"):
        assert any(m.value is not None for m in result.select(metric=metric)) == mature
    assert mature or all("outcome.delay" in m.reason for m in select_outcome_measures(result))


def test_declared_delay_turns_off_censoring_detection(tmp_path):
    text = SYSTEM.replace("[protected]", 'delay = "1d"\n[protected]')
    log = make_applicants().assign(repaid=0)
    accuracy = run_checks(["performance"], write_system_file(tmp_path, text), log).find_measure(metric="accuracy")
    assert accuracy.count == (log["result"] == "no").sum()


@pytest.mark.parametrize("max_calls", [1, 2, 4, 9])
def test_exhausted_call_budget_affects_only_model_measures(server, tmp_path, max_calls):  # noqa: F811
    log = make_applicants(1200).assign(at=["2026-10-10", "2026-11-10"] * 600)
    text = SYSTEM.replace("[protected]", 'delay = "20d"\n[protected]') + '[log]\ntime = "at"\n' + SCENARIO
    without_model = lookback.audit(write_system_file(tmp_path, text), log, period="2026-11")
    with_model = lookback.audit(
        write_system_file(tmp_path, f"{text}{server.table}max_calls = {max_calls}"), log, period="2026-11"
    )
    assert not with_model.manifest.crashed
    values = {m.key: m.value for m in with_model.measures}
    assert len(values) == len(with_model.measures)
    assert [m.key for m in without_model.measures if m.value is not None and values.get(m.key) != m.value] == []
    assert any("max_calls" in m.reason for m in with_model.select(status="not_assessed"))
    # The first call validates the endpoint, and the second goes to replay.
    assert with_model.find_measure(metric="replay_agreement").status == ("pass" if max_calls > 1 else "not_assessed")
