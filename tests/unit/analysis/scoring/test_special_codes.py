"""Declared and undeclared special codes, from the log to the model, the stress tests and the plans."""

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper
from scipy.special import logit

import lookback
from tests.support.common import run_checks, write_system_file
from tests.support.logistic_audits import (
    apply_plans,
    build_log,
    compute_scores,
    load_decision_table,
    write_logistic_system,
)
from tests.support.onnx_models import build_graph

SIZE = 600
WEIGHTS = {"months": 0.05, "inquiries": -0.6}
FEATURES = """[features]
months = { type = "integer", recourse = "any", error = 0.1, missing = [-9, 999] }
inquiries = { type = "integer", recourse = "down", missing = [-8] }
"""
UNDECLARED_FEATURES = FEATURES.replace(", missing = [-9, 999]", "").replace(", missing = [-8]", "")
SCORE_SYSTEM = 'name = "t"\n[protected]\nsex = {}\n[score]\nfield = "score"\nfavourable = ">= 680"\n'


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    months = np.where(rng.random(SIZE) < 0.3, rng.choice([-9, -9, 999], SIZE), rng.integers(0, 80, SIZE))
    return build_log(WEIGHTS, months=months, inquiries=np.where(rng.random(SIZE) < 0.1, -8, rng.integers(0, 8, SIZE)))


@pytest.fixture
def score_log():
    rng = np.random.default_rng(0)
    sex = rng.choice(["female", "male"], 1000)
    scores = rng.normal(np.where(sex == "male", 700, 660), 55).round()
    return pd.DataFrame({"sex": sex, "score": np.where(rng.random(1000) < 0.1, 8888, scores)})


def write_imputing_system(directory, tables):
    """Write a model with WEIGHTS that replaces a null by 3."""
    system = write_logistic_system(directory, WEIGHTS, tables)
    nodes = [
        helper.make_node("IsNaN", ["input"], ["is_null"]),
        helper.make_node("Where", ["is_null", "fill", "input"], ["filled"]),
        helper.make_node("MatMul", ["filled", "weight"], ["logit"]),
        helper.make_node("Sigmoid", ["logit"], ["output"]),
    ]
    weight = np.array(list(WEIGHTS.values()), "float32")[:, None]
    model = build_graph(nodes, {"input": (TensorProto.FLOAT, ["batch", 2])}, fill=np.float32([3]), weight=weight)
    (directory / "m.onnx").write_bytes(model.SerializeToString())
    return system


@pytest.mark.parametrize("null_features", [[], ["months"], ["months", "inquiries"]])
def test_replay_determines_which_codes_the_model_receives(tmp_path, log, null_features):
    inputs = log.assign(**{name: log[name].replace([-9, -8, 999], 3) for name in null_features})
    log["p"] = compute_scores(inputs, WEIGHTS).round(7)
    system = write_imputing_system(tmp_path, FEATURES)
    assert run_checks(["coverage"], system, log).find_measure(metric="replay_agreement").value == 1
    index = log.index[(log["months"] == -9) & (log["inquiries"] == -8)][0]
    explainer = lookback.Explainer(system, log=log)
    assert explainer.explain_id(str(index)).logged.reproduced
    assert explainer.explain({"months": "-9.0", "inquiries": -8}).score == pytest.approx(log["p"][index], abs=1e-5)


def test_missing_as_overrides_the_inferred_form(tmp_path, log):
    system = write_imputing_system(tmp_path, 'missing_as = "null"\n' + FEATURES)
    explanation = lookback.explain(system, {"months": -9, "inquiries": 0}, log=log)
    assert explanation.score == pytest.approx(compute_scores({"months": np.int64(3)}, {"months": 0.05}), abs=1e-5)


@pytest.mark.parametrize("features", [FEATURES, UNDECLARED_FEATURES], ids=["declared", "undeclared"])
def test_codes_are_neither_perturbed_nor_part_of_a_plan(tmp_path, log, features):
    table = load_decision_table(write_logistic_system(tmp_path, WEIGHTS, features, cutoff=0.385), log)
    margins, is_quantity = log[list(WEIGHTS)] @ pd.Series(WEIGHTS) - logit(0.385), log["months"].between(0, 80)
    slack = np.where(is_quantity, 0.1 * WEIGHTS["months"] * log["months"], 0) - margins.abs()
    is_clear = slack.abs() > 1e-4
    assert (table["flips"] == (slack > 0))[is_clear].all()

    before, after = apply_plans(log, table)
    assert (before["months"] == -9).any()
    assert (compute_scores(after, WEIGHTS) > 0.385).all()
    for name in WEIGHTS:
        changed_mask = before[name] != after[name]
        assert before[name][changed_mask].between(0, 80).all()
        assert after[name][changed_mask].between(0, 80).all()


def test_plan_skips_a_code_inside_the_range(tmp_path, log):
    """With one inquiry, 13 is the fewest months that are favourable."""
    features = FEATURES.replace("[-9, 999]", "[-9, 13, 999]").replace('recourse = "down", ', "")
    system = write_logistic_system(tmp_path, WEIGHTS, features, cutoff=0.505)
    (plan,) = lookback.explain(system, {"months": 10, "inquiries": 1}, log=log).plans
    assert [change.after for change in plan.changes] == [14]


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_undeclared_codes_form_one_finding_and_leave_drift_unassessed(tmp_path, log):
    system = write_logistic_system(tmp_path, WEIGHTS, UNDECLARED_FEATURES)
    system.write_text('reference = "reference.csv"\n' + system.read_text())
    log.to_csv(tmp_path / "reference.csv", index=False)
    result = lookback.audit(system, log, out=tmp_path / "report")
    (finding,) = result.findings
    assert "features.months.missing = [-9, 999]; features.inquiries.missing = [-8]" in finding.next_step
    measure = result.find_measure(metric="undeclared_code_rate", feature="months")
    assert measure.count == log["months"].isin([-9, 999]).sum()
    for metric in ("ks", "rare_value_ratio"):
        assert result.find_measure(metric=metric, feature="months").status == "not_assessed"
    assert result.find_measure(metric="ks", feature="months").detail.bin is None
    for case in result.cases:
        values = {item.feature: item.value for item in case.data.contributions}
        assert values["months"] == -9 or 0 <= values["months"] < 80
    assert result.cases


@pytest.mark.parametrize(("key", "is_named"), [("", True), ("missing = [8888]", False)])
def test_score_code_is_never_favourable(tmp_path, score_log, key, is_named):
    result = run_checks(["coverage", "fairness"], write_system_file(tmp_path, SCORE_SYSTEM + key), score_log)
    scored = score_log[score_log["score"] != 8888]
    rates = (scored["score"] >= 680).groupby(scored["sex"]).mean()
    ratio = result.find_measure(metric="impact_ratio", group={"sex": "female"}, target=None)
    assert ratio.value == pytest.approx(rates["female"] / rates["male"])
    assert result.counts.audited == len(scored)
    assert any("score.missing = [8888]" in finding.next_step for finding in result.findings) == is_named


def test_not_missing_keeps_a_value_that_looks_like_a_code(tmp_path, score_log):
    result = run_checks(["coverage"], write_system_file(tmp_path, SCORE_SYSTEM + "not_missing = [8888]"), score_log)
    assert (result.counts.audited, result.findings) == (len(score_log), [])


@pytest.mark.parametrize("key", ["", ", missing = [-9, 999]"], ids=["undeclared", "declared"])
def test_codes_hold_in_an_attribute_that_reads_the_same_field(tmp_path, log, key):
    tables = (
        f'[protected]\nband = {{ field = "months", bins = [40] }}\n[features]\nmonths = {{ type = "integer"{key} }}\n'
    )
    system = write_system_file(tmp_path, f'name = "t"\n[score]\nfield = "p"\nfavourable = "> 0.5"\n{tables}')
    unknown = run_checks(["coverage"], system, log).find_measure(metric="unknown_rate")
    assert unknown.count == log["months"].isin([-9, 999]).sum()


def test_undeclared_codes_in_a_factor_give_the_result_of_declared_ones(tmp_path, log):
    log["sex"] = np.random.default_rng(1).choice(["female", "male"], SIZE)
    tables = '[protected]\nsex = {}\n[fairness]\nexplained_by = ["months"]\n'
    declared, undeclared = (
        run_checks(["fairness"], write_logistic_system(tmp_path, WEIGHTS, tables + features), log)
        for features in (FEATURES, UNDECLARED_FEATURES)
    )
    adjusted = [measure for measure in declared.measures if measure.metric.startswith("adjusted")]
    assert any(measure.value is not None for measure in adjusted)
    assert adjusted == [measure for measure in undeclared.measures if measure.metric.startswith("adjusted")]


def test_undeclared_codes_are_not_binned_in_proxies_or_slices(tmp_path, log):
    rng = np.random.default_rng(1)
    log = pd.concat([log] * 4, ignore_index=True).assign(id=range(4 * SIZE), noise=rng.random(4 * SIZE))
    code_mask = log["months"].isin([-9, 999])
    log["sex"] = np.where(code_mask ^ (rng.random(len(log)) < 0.2), "female", "male")
    log["repaid"] = (log["p"] > 0.5) ^ (code_mask & (rng.random(len(log)) < 0.6))
    tables = 'noise = { type = "number" }\n[protected]\nsex = {}\n[outcome]\nfield = "repaid"\nfavourable = [true]\n'
    declared, undeclared = (
        run_checks(["fairness", "performance"], write_logistic_system(tmp_path, WEIGHTS, features + tables), log)
        for features in (FEATURES, UNDECLARED_FEATURES)
    )
    for metric in ("proxy_strength", "slice_accuracy"):
        expected = [measure for measure in declared.measures if measure.metric == metric]
        assert any(measure.feature == "months" for measure in expected)
        assert expected == [measure for measure in undeclared.measures if measure.metric == metric]


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_mix_of_score_codes_is_monitored(tmp_path, score_log):
    score_log["approved"] = score_log["score"].between(680, 900)
    score_log.to_csv(tmp_path / "reference.csv", index=False)
    tables = 'missing = [8888, 9999]\n[decision]\nfield = "approved"\nfavourable = [true]\n'
    system = write_system_file(tmp_path, 'reference = "reference.csv"\n' + SCORE_SYSTEM + tables)
    result = lookback.audit(system, score_log.replace(8888, 9999), out=tmp_path / "report")
    change = result.find_measure(metric="missing_code_change", feature="score")
    assert (abs(change.value), change.status) == (pytest.approx((score_log["score"] == 8888).mean()), "fail")
