"""Replay, overrides, unregistered versions and the completeness of the log."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from tests.support.common import run_checks, write_system_file
from tests.support.drift import DECISION_SYSTEM, make_results
from tests.support.linear_audits import AMOUNT_SYSTEM, NO_SCORE_SYSTEM, find_overall, run_linear_audit
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import MODEL, NUMBERS, SYSTEM, WEIGHTS, WITH_REGION, build_linear_model, make_applicants

APPLICANTS = make_applicants(3000)
TWO_VERSIONS = '[models.v1]\nfile = "v1.onnx"\n[models.v2]\nfile = "v2.onnx"\n'

run_audit = partial(run_linear_audit, ["coverage"])


def measure_replay(directory, log, text=SYSTEM + MODEL, **models):
    return run_audit(directory, log, text, **models).find_measure(metric="replay_agreement")


@pytest.mark.parametrize(
    "format_scores",
    [
        lambda scores: scores,
        lambda scores: scores.astype("float32").round(3),
        lambda scores: scores.round(2),
        lambda scores: np.floor(scores * 1000) / 1000,
        lambda scores: scores.map("{:.3g}".format),
    ],
    ids=["unrounded", "float32", "decimals", "truncated", "significant digits"],
)
def test_scores_match_within_their_logged_precision(tmp_path, format_scores):
    log = APPLICANTS.assign(p=format_scores(APPLICANTS["p"]))
    replay = measure_replay(tmp_path, log)
    assert (replay.count, replay.status) == (3000, "pass")
    assert measure_replay(tmp_path, log, v1=build_linear_model(WEIGHTS * 1.03)).status == "fail"


@pytest.mark.parametrize("decimals", [0, 1])
def test_rounded_inputs_match_only_for_the_deciding_model(tmp_path, decimals):
    log = APPLICANTS.round({"income": decimals, "debt": decimals})
    replay = measure_replay(tmp_path, log)
    assert (replay.count, replay.status) == (3000, "pass")
    assert replay.detail.by_rounding > 2500
    assert "rounding of those inputs" in replay.reason
    assert measure_replay(tmp_path, log, v1=build_linear_model(WEIGHTS * 1.1)).status == "fail"


def test_rounded_inputs_distinguish_forests_that_differ_only_in_their_seed(tmp_path):
    training, matrix = make_applicants(2000, 1), APPLICANTS[NUMBERS].to_numpy("float32")
    deciding_forest, other_forest = (
        RandomForestClassifier(30, min_samples_leaf=5, random_state=seed).fit(
            training[NUMBERS].to_numpy("float32"), training["repaid"]
        )
        for seed in range(2)
    )
    log = APPLICANTS.assign(p=deciding_forest.predict_proba(matrix)[:, 1]).round({"income": 1, "debt": 1})
    for forest, status in ((deciding_forest, "pass"), (other_forest, "fail")):
        assert measure_replay(tmp_path, log, v1=to_onnx(forest, matrix[:1])).status == status


def test_counts_and_integers_are_not_treated_as_rounded(tmp_path):
    log = APPLICANTS.assign(income=(APPLICANTS.index % 4).astype(float), debt=APPLICANTS["debt"] / 17 / np.pi)
    log["p"] = expit(log[NUMBERS] @ WEIGHTS + 0.005)  # equivalent to adding 0.25 to every age
    assert measure_replay(tmp_path, log).count == 0


def test_failed_replay_makes_no_redundant_endpoint_calls(tmp_path, server):  # noqa: F811
    server.format_prediction = lambda probability: 1 - probability
    assert "score_class" in measure_replay(tmp_path, APPLICANTS, SYSTEM + server.table).reason
    # One probe, then three batches: once as logged, and twice in each of the two attempts that any mismatch gets.
    assert len(server.requests) == 1 + 3 * (1 + 2 * 2)


def test_hint_names_a_misspelt_one_hot_category(tmp_path):
    text = WITH_REGION + MODEL + 'encode.region = { one_hot = ["Nort", "South"] }'
    log = APPLICANTS.assign(p=expit(APPLICANTS[NUMBERS] @ WEIGHTS + (APPLICANTS["region"] == "North")))
    replay = measure_replay(tmp_path, log, text, v1=build_linear_model([*WEIGHTS, 1, 0]))
    assert replay.status == "fail"
    assert "never has 'Nort'" in replay.reason


@pytest.mark.parametrize(
    ("scores", "model", "hint"),
    [
        (APPLICANTS["p"], build_linear_model(-WEIGHTS), "score_class"),
        (APPLICANTS["p"], build_linear_model(sigmoid=False), "activation"),
        ((600 + 20 * APPLICANTS[NUMBERS] @ WEIGHTS).round(1), build_linear_model(), "another scale"),
    ],
)
def test_hint_names_a_misdeclared_output(tmp_path, scores, model, hint):
    replay = measure_replay(tmp_path, APPLICANTS.assign(p=scores), v1=model)
    assert replay.status == "fail"
    assert hint in replay.reason


@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"debt": APPLICANTS["debt"].map("{}%".format)}, ["encode.debt = { scale = 0.01 }"]),
        ({"income": APPLICANTS["income"] * 1000}, ["encode.income = { scale = 1000 }"]),
        (
            {name: APPLICANTS[name].map("{}%".format) for name in ("income", "debt")},
            ["encode.income = { scale = 0.01 }", "encode.debt = { scale = 0.01 }"],
        ),
    ],
    ids=["percentage", "thousands", "two percentages"],
)
@pytest.mark.parametrize(
    "text", [SYSTEM + MODEL, NO_SCORE_SYSTEM + MODEL + 'favourable = "> 0.5"\n'], ids=["p", "no p"]
)
def test_hint_names_features_in_another_unit_and_the_keys_that_correct_them(tmp_path, text, changes, settings):
    log = APPLICANTS.assign(**changes)
    replay = measure_replay(tmp_path, log, text)
    assert replay.status == "fail"
    assert re.findall(r"encode\.\w+ = \{.*?\}", replay.reason) == settings
    assert measure_replay(tmp_path, log, text + "\n".join(settings)).value == 1


def test_another_model_gets_no_hint(tmp_path):
    replay = measure_replay(tmp_path, APPLICANTS, v1=build_linear_model(WEIGHTS * [1, 0.5, 2]))
    assert (replay.status, replay.detail.hint) == ("fail", None)


def test_model_that_scores_no_row_names_the_rejected_feature(tmp_path):
    replay = measure_replay(tmp_path, APPLICANTS, WITH_REGION + MODEL, v1=build_linear_model([*WEIGHTS, 1]))
    assert replay.status == "not_assessed"
    assert "because of region" in replay.reason


@pytest.mark.parametrize("seed", range(3))
def test_retrained_model_fails_replay_and_none_of_its_measures_pass(tmp_path, seed):
    training = make_applicants(20_000, seed + 1)
    matrix = training[NUMBERS].to_numpy("float32")
    retrained = to_onnx(LogisticRegression().fit(matrix, training["repaid"]), matrix[:1])
    result = run_linear_audit(["stress", "coverage"], tmp_path, APPLICANTS.round({"p": 2}), v1=retrained)
    assert [finding.id for finding in result.findings] == ["coverage:replay of v1"]
    assert result.find_measure(metric="flip_rate", scenario="main").high < 0.05
    assert not result.select(model="v1", status="pass")


def test_decisions_are_replayed_without_a_logged_score(tmp_path):
    text = NO_SCORE_SYSTEM + MODEL
    assert measure_replay(tmp_path, APPLICANTS, text).status == "not_assessed"
    for cutoff, status in (("> 0.5", "pass"), ("> 0.7", "fail")):
        replay = measure_replay(tmp_path, APPLICANTS, text + f'favourable = "{cutoff}"')
        assert (replay.detail.on, replay.status) == ("decision", status)
        assert ("overridden or made by another model" in replay.reason) == (status == "fail")


def test_amounts_are_replayed_without_a_logged_score(tmp_path):
    log = APPLICANTS.assign(p=(APPLICANTS[NUMBERS] @ [30, 7, 2]).round(2))
    replay = measure_replay(tmp_path, log, AMOUNT_SYSTEM + MODEL, v1=build_linear_model([30, 7, 2], sigmoid=False))
    assert (replay.detail.on, replay.count) == ("amount", 3000)


def test_overrides_are_counted_and_do_not_affect_replay(tmp_path):
    adverse_mask = (APPLICANTS["sex"] == "female") & APPLICANTS["p"].between(0.5, 0.6)
    favourable_mask = APPLICANTS["p"].between(0.48, 0.5)
    decisions = np.select([adverse_mask, favourable_mask], ["no", "yes"], APPLICANTS["result"])
    result = run_audit(tmp_path, APPLICANTS.assign(result=decisions))
    assert find_overall(result, "override_rate").count == adverse_mask.sum() + favourable_mask.sum()
    assert [m.count for m in result.select(metric="adverse_override_rate")] == [adverse_mask.sum()]
    assert result.find_measure(metric="replay_agreement").status == "pass"


@pytest.mark.parametrize(
    "version_keys", ['[log]\nmodel_version = "model"', 'from = 2026-11-15\n[log]\ntime = "at"'], ids=["name", "date"]
)
def test_each_decision_is_replayed_with_its_own_version_and_cutoff(tmp_path, version_keys):
    v2_mask = APPLICANTS.index >= 1000
    scores = np.where(v2_mask, 1 - APPLICANTS["p"], APPLICANTS["p"])
    log = APPLICANTS.assign(
        p=scores,
        result=np.where(scores > np.where(v2_mask, 0.7, 0.5), "yes", "no"),
        model=np.where(v2_mask, "V2", "v1"),
        at=np.where(v2_mask, "2026-11-15", "2026-11-14"),
    )
    text = SYSTEM + TWO_VERSIONS + f'favourable = "> 0.7"\n{version_keys}'
    result = run_audit(tmp_path, log, text, v2=build_linear_model(-WEIGHTS))
    assert {m.model: m.count for m in result.select(metric="replay_agreement")} == {"v1": 1000, "v2": 2000}
    assert find_overall(result, "override_rate").count == 0
    assert result.find_measure(metric="unregistered_version_rate").status == "pass"


def test_unregistered_version_is_a_finding_that_omits_rare_names(tmp_path):
    log = APPLICANTS.assign(model=["hotfix"] * 12 + ["jane.doe"] + [None] * 7 + ["v1"] * 2980)
    result = run_linear_audit(
        ["versions", "coverage"], tmp_path, log, SYSTEM + MODEL + '[log]\nmodel_version = "model"'
    )
    (finding,) = result.findings
    assert finding.people == 13
    assert "hotfix" in finding.sentence
    assert b"jane.doe" not in result.to_json()
    v1_rate = result.find_measure(metric="logged_favourable_rate", scenario="v1")
    assert v1_rate.count == (APPLICANTS["result"][20:] == "yes").sum()


def test_unusable_values_are_counted_and_make_replay_inconclusive(tmp_path):
    log = APPLICANTS.assign(
        income=["lots"] * 200 + [None] * 400 + APPLICANTS["income"][600:].astype(str).tolist(),
        sex=APPLICANTS["sex"].mask(APPLICANTS.index < 30),
        repaid=APPLICANTS["repaid"].mask(APPLICANTS.index < 1000),
    )
    result = run_audit(tmp_path, log)
    expected = {"unreadable_rate": 200, "unscorable_rate": 600, "unknown_rate": 30, "labelled_rate": 2000}
    assert {metric: result.find_measure(metric=metric).count for metric in expected} == expected
    replay = result.find_measure(metric="replay_agreement")
    assert (replay.value, replay.n, replay.status) == (1, 2400, "inconclusive")


def test_unknown_rate_includes_excluded_subjects(tmp_path):
    result = run_audit(tmp_path, APPLICANTS.assign(sex=APPLICANTS["sex"].mask(APPLICANTS.index < 4)))
    unknown = result.find_measure(metric="unknown_rate")
    assert (unknown.count, unknown.n, result.counts.suppressed) == (4, 3000, 4)


@pytest.mark.parametrize(("size", "expected"), [(50_000, None), (50_001, 50_000)])
def test_manifest_lists_the_sample_that_was_searched_for_special_codes(tmp_path, size, expected):
    system = write_system_file(tmp_path, f'{DECISION_SYSTEM}features.x.type = "number"')
    result = run_checks([], system, pd.DataFrame({"x": np.arange(size), "result": make_results(size, 0.5)}))
    assert result.manifest.samples.get("special_codes_in_features") == expected
