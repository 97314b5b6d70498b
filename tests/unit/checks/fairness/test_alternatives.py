import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from threadpoolctl import threadpool_limits

from lookback.checks.fairness.alternatives.estimates import Loss, RatioChange
from lookback.checks.fairness.alternatives.selection import Evaluation, Objective
from lookback.checks.fairness.alternatives.splits import Split
from lookback.errors import InputError
from lookback.results.series import AlternativeSearchData
from lookback.settings import Settings, install_settings
from tests.support.alternatives import (
    FEATURES,
    FEMALE,
    MODEL_TABLE,
    OUTCOME_TABLE,
    PROXY_WEIGHTS,
    SYSTEM,
    TRUE_WEIGHTS,
    build_adult_system,
    find_alternative,
    get_search,
    make_log,
    run_search,
    run_search_without_better_model,
    search_adult,
)
from tests.support.common import run_checks
from tests.support.estimated_groups import SUPPLIED_TABLE, draw_supplied
from tests.support.loans import write_loan_system
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import build_linear_model


def list_changes(measure):
    return [(change.action, change.feature) for change in measure.detail.changes]


def compute_ratio(log, approved_mask, weights=1):
    weights = pd.Series(weights, log.index)
    rates = (approved_mask * weights).groupby(log["sex"]).sum() / weights.groupby(log["sex"]).sum()
    return rates["female"] / rates["male"]


def test_adult_ratio_rises_within_each_tolerance(tmp_path):
    adult_system = build_adult_system(seed=1)
    for tolerance, min_ratio in ((0.003, 0.42), (0.01, 0.5)):
        measure = find_alternative(search_adult(tmp_path, adult_system, tolerance))
        assert measure.group == {"sex": "Female"}
        assert measure.detail.baseline_ratio <= 0.34
        assert measure.value >= min_ratio
        assert measure.detail.accuracy_change > -tolerance


def test_planted_proxy_is_dropped_and_its_figures_match_the_whole_log(tmp_path):
    log = make_log(PROXY_WEIGHTS, 20_000, income_gap=0.5)
    result = run_search(tmp_path, log)
    measure, search = find_alternative(result), get_search(result)
    assert list_changes(measure) == [("drop", "proxy")]

    approved_mask, margins = log["p"] > 0.5, log[FEATURES] @ TRUE_WEIGHTS
    new_mask = margins > margins.quantile(1 - approved_mask.mean())
    assert measure.low < compute_ratio(log, new_mask) < measure.high
    assert measure.detail.baseline_ratio == approx(compute_ratio(log, approved_mask), abs=0.03)
    expected_change = (new_mask == log["repaid"]).mean() - (approved_mask == log["repaid"]).mean()
    assert measure.detail.accuracy_change_low < expected_change < measure.detail.accuracy_change_high
    assert search.fit_count + search.selection_count + search.confirmation_count == len(log)
    assert measure.n == search.confirmation_count

    women, men = search.confirmation.swaps
    swapped_in_rate = (new_mask & ~approved_mask & (log["sex"] == "female")).mean()
    assert women.swapped_in == approx(swapped_in_rate * search.confirmation_count, rel=0.1)
    assert women.swapped_in + men.swapped_in == approx(women.swapped_out + men.swapped_out, abs=20)


def test_no_alternative_is_claimed_where_no_better_model_exists(tmp_path):
    results = [run_search_without_better_model(tmp_path, seed, 900) for seed in range(20)]
    assert all(get_search(result).candidate_count for result in results)
    assert sum(bool(find_alternative(result)) for result in results) <= 1


@pytest.mark.parametrize(
    ("tolerance", "gain", "expected"), [(0.05, 0.3, None), (0.03, 0.3, "loss"), (0.05, 0.1, "gain")]
)
def test_candidate_is_rejected_if_it_loses_too_much_or_gains_less_than_a_lottery(tolerance, gain, expected):
    """The model is always right at a rate of 50%, so a lottery that loses 4 points closes 8% of the gap: 0.04."""
    decisions = np.arange(1000) % 2 == 0
    split = Split(None, None, np.empty((1000, 0)), np.ones(1000), decisions, decisions.astype(float), None)
    objective = Objective(None, [], has_outcomes=True, tolerance=tolerance, confidence=0.95)
    ratio = RatioChange(baseline=0.5, value=0.5 + gain, value_error=0.04, gain_error=0.04)
    evaluation = Evaluation(None, split, objective, ~decisions, ratio, Loss(0.04, 0.001))
    assert evaluation.find_rejection() == expected


def test_no_search_without_a_finding(tmp_path):
    result = run_search(tmp_path, make_log(TRUE_WEIGHTS), TRUE_WEIGHTS)
    assert result.find_measure(metric="impact_ratio", status="pass")
    assert not result.series
    assert not result.select(metric=["alternatives", "alternative_impact_ratio"])


@pytest.mark.parametrize(
    ("size", "text", "expected"),
    [
        (3000, SYSTEM, "the model that made these decisions"),
        (70, SYSTEM + MODEL_TABLE, "a longer period"),
        (3000, SYSTEM + MODEL_TABLE + "[samples]\nalternatives = 40\n", "a higher samples.alternatives"),
    ],
)
def test_missing_input_is_named(tmp_path, size, text, expected):
    result = run_search(tmp_path, make_log(PROXY_WEIGHTS, size, proxy_gap=5), text=text)
    assert expected in result.find_measure(metric="alternative_impact_ratio", status="not_assessed").reason


def test_agreement_is_reported_without_outcomes_for_refusals(tmp_path):
    log = make_log(PROXY_WEIGHTS)
    log["repaid"] = log["repaid"].where(log["p"] > 0.5)
    result = run_search(tmp_path, log, text=SYSTEM + MODEL_TABLE + "[alternatives]\nmin_agreement = 0.9\n")
    detail = find_alternative(result).detail
    assert get_search(result).basis == "agreement"
    assert detail.accuracy_change is None
    assert 0.9 <= detail.agreement < 1
    assert "proxy" in {name for change in detail.changes for name in (change.feature, *change.features)}


def test_no_candidate_reads_a_protected_input(tmp_path):
    log = make_log(PROXY_WEIGHTS).assign(proxy=lambda log: np.where(log["sex"] == "male", 1, 0))
    log["p"] = expit(log[FEATURES] @ PROXY_WEIGHTS)
    search = get_search(run_search(tmp_path, log))
    assert search.blinded_features == ["proxy"]
    assert search.confirmation.rejection is None
    assert (search.confirmation.candidate.kind, search.confirmation.candidate.changes) == ("drop", [])
    # The other inputs are independent of sex, so only a candidate that reads it can be far from parity.
    assert all(0.85 < candidate.impact_ratio < 1.15 for candidate in search.candidates)


def test_candidate_that_harms_another_group_is_not_confirmed(tmp_path):
    log = make_log(PROXY_WEIGHTS, 12_000)
    # Members of "b" have low incomes, which their high values of `proxy` make up for.
    log["race"] = np.where((log["proxy"] > 1) & (log["income"] < 0), "b", "a")
    text = SYSTEM.replace("sex = {}", "sex = {}\nrace = { reference = 'a' }") + MODEL_TABLE
    assert list_changes(find_alternative(run_search(tmp_path, log))) == [("drop", "proxy")]
    measure = run_search(tmp_path, log, text=text).find_measure(metric="alternative_impact_ratio", group=FEMALE)
    assert measure is None or list_changes(measure) != [("drop", "proxy")]


def test_better_challenger_is_found(tmp_path):
    # The challenger reads an input that the model in use does not have.
    log = make_log([0, 0, 1])
    tables = f"{MODEL_TABLE}features = ['debt', 'proxy']\n[models.v2]\nfile = 'v2.onnx'\nchallenger = true\n"
    text = SYSTEM + tables
    search = get_search(run_search(tmp_path, log, [0, 1], text, v2=build_linear_model(TRUE_WEIGHTS)))
    (replacement,) = [c for c in search.candidates if c.kind == "blend" and c.changes[0].value == 1]
    assert replacement.changes[0].model == "v2"
    assert replacement.impact_ratio == approx(1, abs=0.1)
    assert replacement.loss < -0.15
    assert search.confirmation.candidate.kind == "blend"


def test_lower_scores_may_be_favourable(tmp_path):
    weights = np.negative(PROXY_WEIGHTS)
    result = run_search(tmp_path, make_log(weights), weights, SYSTEM.replace("> 0.5", "< 0.5") + MODEL_TABLE)
    assert list_changes(find_alternative(result)) == [("drop", "proxy")]
    assert find_alternative(result).detail.accuracy_change > 0.03


def test_sampling_weights_are_applied(tmp_path):
    log = make_log(PROXY_WEIGHTS, 10_000).assign(w=lambda log: np.where(log["p"] > 0.5, 1, 5))
    text = SYSTEM.replace("[log]\n", '[log]\nweight = "w"\n') + MODEL_TABLE
    measure = find_alternative(run_search(tmp_path, log, text=text))
    assert measure.detail.baseline_ratio == approx(compute_ratio(log, log["p"] > 0.5, log["w"]), abs=0.03)


def test_each_subject_is_in_one_split_once(tmp_path):
    log = make_log(PROXY_WEIGHTS, 1000)
    log = pd.concat([log.assign(person=log["id"], id=log["id"] + 1000 * copy) for copy in range(3)])
    search = get_search(
        run_search(tmp_path, log, text=SYSTEM.replace("[log]\n", '[log]\nsubject = "person"\n') + MODEL_TABLE)
    )
    assert search.fit_count + search.selection_count + search.confirmation_count == 1000


def test_small_swap_counts_are_withheld_and_the_others_rounded(tmp_path):
    women, men = get_search(run_search(tmp_path, make_log(PROXY_WEIGHTS, 1500, proxy_gap=4))).confirmation.swaps
    assert (women.swapped_out, men.swapped_in) == (None, None)
    assert (women.swapped_in % 10, men.swapped_out % 10) == (0, 0)


def test_result_is_independent_of_shards_record_order_and_threads(tmp_path):
    log, results = make_log(PROXY_WEIGHTS, 4000, income_gap=0.5), []
    for shard_rows, thread_count in ((4000, 1), (1500, 2)):
        settings = Settings.from_environment({"LOOKBACK_SHARD_ROWS": str(shard_rows)})
        with install_settings(settings), threadpool_limits(thread_count):
            shuffled_log = log.sample(frac=1, random_state=shard_rows)
            results.append(
                run_search(tmp_path, shuffled_log, text=SYSTEM + MODEL_TABLE + "[samples]\nalternatives = 2000\n")
            )
    assert {c.kind for c in get_search(results[0]).candidates} == {"drop", "cap", "reweight", "refit"}
    assert (results[0].series, results[0].measures) == (results[1].series, results[1].measures)


def test_trees_with_categories_and_nulls_are_searched_without_outcomes(tmp_path):
    system, log = write_loan_system(tmp_path, "lightgbm", size=1500)
    log["debt"] = log["debt"].mask(log.index % 20 == 0)
    searches = [
        s.data for s in run_checks(["fairness"], system, log).series if isinstance(s.data, AlternativeSearchData)
    ]
    assert searches[0].blinded_features == ["age", "region"]
    assert "refit" in {candidate.kind for candidate in searches[0].candidates}
    changes = [change for search in searches for candidate in search.candidates for change in candidate.changes]
    assert {"age", "region"}.isdisjoint(name for change in changes for name in (change.feature, *change.features))


@pytest.mark.parametrize(("max_calls", "is_searched"), [(2000, True), (100, False)])
def test_search_uses_at_most_a_tenth_of_the_call_budget(tmp_path, server, max_calls, is_searched):  # noqa: F811
    server.predict = lambda rows: (200, {"predictions": expit(rows[FEATURES] @ PROXY_WEIGHTS).tolist()})
    log, text = make_log(PROXY_WEIGHTS, 3000), f"{SYSTEM}{server.table}batch = 200\nmax_calls = {max_calls}\n"
    run_search(tmp_path, log, text=text.replace(OUTCOME_TABLE, "") + "[policy]\nimpact_ratio = 0\nadverse_ratio = 99\n")
    other_call_count = len(server.requests)
    measure = run_search(tmp_path, log, text=text).find_measure(metric="alternative_impact_ratio")
    assert len(server.requests) - 2 * other_call_count <= max_calls / 10
    if is_searched:
        assert list_changes(measure) == [("drop", "proxy")]
        assert not measure.detail.recomputable
    else:
        assert "models.v1.max_calls" in measure.reason


def test_tolerance_must_be_a_proportion(tmp_path):
    with pytest.raises(InputError, match=r"alternatives\.tolerance"):
        run_search(tmp_path, make_log(PROXY_WEIGHTS, 100), text=SYSTEM + "[alternatives]\ntolerance = 1\n")


def test_control_is_supported_by_a_search_and_otherwise_needs_an_attestation(tmp_path):
    text = 'frameworks = ["nydfs-circular-letter-7"]\n' + SYSTEM + MODEL_TABLE
    searched, unsearched = (
        next(
            c
            for c in run_search(tmp_path, make_log(weights), weights, text, ("fairness", "coverage")).controls
            if c.id == "Step 3"
        )
        for weights in (PROXY_WEIGHTS, TRUE_WEIGHTS)
    )
    assert (searched.status, unsearched.status) == ("supported", "needs_attestation")
    assert searched.evidence[0].startswith("Adverse impact ratio of an alternative model, women")


def test_proxy_for_an_estimated_group_is_dropped(tmp_path):
    rng = np.random.default_rng(0)
    people = draw_supplied(rng, 12_000, concentration=0.2)
    log = make_log(PROXY_WEIGHTS, len(people), proxy_gap=0).join(people)
    log["proxy"] += 1 - 2 * log["is_a"]
    log = log.assign(p=expit(log[FEATURES] @ PROXY_WEIGHTS), sex=np.where(log["is_a"], "female", "male"))
    text = SYSTEM.replace("[protected]\nsex = {}\n", SUPPLIED_TABLE) + MODEL_TABLE
    result = run_search(tmp_path, log.drop(columns=["sex", "is_a"]), text=text)
    measure = find_alternative(result)
    assert (measure.group, list_changes(measure)) == ({"g": "a"}, [("drop", "proxy")])
    assert measure.detail.baseline_ratio == approx(compute_ratio(log, log["p"] > 0.5), abs=0.05)
    assert measure.low < 1 < measure.high
    assert "refit" in {candidate.kind for candidate in get_search(result).candidates}


def test_scorecard_is_not_refitted(tmp_path):
    (tmp_path / "card.csv").write_text(
        "variable,bin,points\nincome,<0,0\n,0+,20\ndebt,<0,15\n,0+,0\nproxy,<0,0\n,0+,12\n"
    )
    log = make_log(PROXY_WEIGHTS)
    log["p"] = 20 * (log["income"] >= 0) + 15 * (log["debt"] < 0) + 12 * (log["proxy"] >= 0)
    text = SYSTEM.replace("> 0.5", "> 25") + MODEL_TABLE.replace("v1.onnx", "card.csv")

    kinds = {candidate.kind for candidate in get_search(run_search(tmp_path, log, text=text)).candidates}

    assert "drop" in kinds
    assert "refit" not in kinds
