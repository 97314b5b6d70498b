"""The German credit study, as recomputed with scikit-learn."""

import re

import numpy as np
import pandas as pd
import pytest

from lookback.checks.registry import CHECKS
from lookback.rendering.environment import render_template
from lookback.rendering.pages.report import build_report_view
from tests.support.common import copy_example, get_public_data, run_checks

MODELS = ["forest", "logistic", "tree"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run_checks([check.name for check in CHECKS], *copy_example("german", tmp_path_factory.mktemp("german")))


def list_by_model(result, metric, field, **criteria):
    return [getattr(result.find_measure(metric=metric, model=model, group=None, **criteria), field) for model in MODELS]


def test_borderline_cases(result):
    assert [m.count for m in result.select(metric="borderline_share", group=None)] == [28, 66, 92]
    assert list_by_model(result, "borderline_accuracy", "count", scenario="main") == [39, 42, 36]
    expected_accuracies = list_by_model(result, "expected_borderline_accuracy", "value", scenario="main")
    assert expected_accuracies == pytest.approx([0.576, 0.644, 0.561], abs=5e-4)
    assert list_by_model(result, "borderline_gap", "value", scenario="main") == pytest.approx(
        [227 / 300 - 39 / 66, 233 / 300 - 42 / 66, 209 / 300 - 36 / 66]
    )


def test_flip_counts(result):
    forest_count, *other_counts = list_by_model(result, "worst_case_flip_rate", "count", scenario="main")
    assert forest_count >= 26
    assert other_counts == [4, 25]
    flip_counts = np.array(list_by_model(result, "flip_rate", "value", scenario="main")) * 300
    assert flip_counts == pytest.approx([4.8, 0.4, 7.1], abs=0.8)


def test_model_comparison(result):
    labels = pd.read_csv(get_public_data("german/sklearn_scores.csv"))
    assert list_by_model(result, "model_accuracy", "count") == [227, 233, 209]
    assert list_by_model(result, "model_favourable_rate", "count") == [245, labels["lr_label"].sum(), 179]
    assert (
        result.find_measure(metric="changed_rate", model="tree").count
        == (labels["rf_label"] != labels["dt_label"]).sum()
    )
    assert result.find_measure(metric="approval_spread").value == pytest.approx((245 - 179) / 300)


def test_forest_passes_replay_and_challengers_are_not_evaluated(result):
    (replay,) = result.select(metric="replay_agreement")
    assert (replay.model, replay.count, replay.status) == ("forest", 300, "pass")
    measures = [m for m in result.measures if m.check in ("stress", "versions", "coverage")]
    assert {m.status for m in measures if m.model in ("logistic", "tree")} == {None}
    # The forest reads both age and sex.
    assert {(m.metric, m.feature) for m in measures if m.status == "fail"} == {
        ("swap_rate", "age"),
        ("swap_rate", "sex"),
    }


def test_report_lists_the_four_audit_steps(result):
    html = render_template("report.html", build_report_view(result), logo_url=None, is_screen=False)
    table = html.partition("The four steps")[2].partition("</table>")[0]
    has_drift = any(m.p < 0.05 for m in result.select(metric="ks", scenario=None))
    expected = ["Triggered"] * 3 + ["Triggered" if has_drift else "Not triggered"]
    assert re.findall(r"Not triggered|Triggered", table) == expected
    assert "66 of 300" in table
    assert "16.6 pp" in table


def test_policy_sets_limits_on_the_audit_steps(tmp_path):
    policy = "\n[policy]\nborderline_share = 0\nborderline_gap = 0.10\nflip_rate = 0\nswap_rate = 1\n"
    result = run_checks(["stress", "coverage"], *copy_example("german", tmp_path, lambda text: text + policy))
    assert [m.metric for m in result.select(status="fail")] == ["borderline_share", "borderline_gap", "flip_rate"]


def test_insurance_model_that_scores_the_adverse_class_is_replayed(tmp_path):
    result = run_checks(["coverage"], *copy_example("insurance", tmp_path))
    assert result.find_measure(metric="replay_agreement").count == 268
    assert result.find_measure(metric="override_rate", group=None).count == 0


def test_tensor_model_with_declared_encoding_matches_scikit_learn(tmp_path):
    training = pd.read_csv(get_public_data("german/training.csv")).drop(columns="risk").select_dtypes("str")
    encode = "".join(f"\nencode.{name} = {{ codes = {sorted(set(values))} }}" for name, values in training.items())
    system, log = copy_example("german", tmp_path, lambda text: text.replace('"rf.onnx"', '"lr_tensor.onnx"' + encode))
    scores = pd.read_csv(get_public_data("german/sklearn_scores.csv"))["lr_p"]
    result = run_checks(["coverage"], system, pd.read_csv(log).assign(p_good=scores))
    assert result.find_measure(model="forest", metric="replay_agreement").count == 300
