"""One-hot sets and derived features, declared or inferred, in stress tests, swaps, SHAP values and plans."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor

import lookback
from tests.support.common import run_checks
from tests.support.logistic_audits import (
    apply_plans,
    build_log,
    compute_scores,
    load_decision_table,
    write_logistic_system,
)

SIZE = 600
HOME_WEIGHTS = {"debt": -0.05, "home_rent": 0.2, "home_mortgage": 1.5, "home_own": 2.0}
HOME_MEMBERS = list(HOME_WEIGHTS)[1:]
LOAN_WEIGHTS = {"income": 0.02, "loan": 0.001, "burden": -2.0}
LOAN_FEATURES = """[features]
income = { type = "number" }
loan = { type = "number", recourse = "down", error = 0.1 }
burden = { type = "number" }
"""


def format_features(**keys_by_name):
    return "[features]\n" + "".join(f"{name} = {{ {keys} }}\n" for name, keys in keys_by_name.items())


def make_home_log(dtype=int):
    rng = np.random.default_rng(0)
    dummies = pd.get_dummies(rng.choice(["rent", "mortgage", "own"], SIZE), "home", dtype=dtype)
    return build_log(HOME_WEIGHTS, debt=rng.uniform(0, 90, SIZE).round(1), **dummies)


def make_loan_log(compute_burden=lambda loan, income: (loan / income).round(4)):
    rng = np.random.default_rng(0)
    income, loan = rng.integers(20, 90, SIZE).astype(float), rng.uniform(2, 60, SIZE).round(1)
    return build_log(LOAN_WEIGHTS, income=income, loan=loan, burden=compute_burden(loan, income))


def list_links(directory, log, tables=None):
    """Return the inferred or declared links among the columns of `log`."""
    weights = {name: 0.001 for name in log if name not in ("p", "id")}
    tables = tables or format_features(**dict.fromkeys(weights, 'type = "number"'))
    result = run_checks(["coverage"], write_logistic_system(directory, weights, tables), build_log(weights, **log))
    links = [measure for measure in result.measures if measure.metric == "link_agreement"]
    return {link.feature: link.detail.members or link.detail.expression for link in links}


@pytest.mark.parametrize(
    ("dtype", "keys"),
    [(int, 'type = "integer"'), (int, 'type = "integer", one_hot = "home"'), (bool, 'type = "category"')],
)
def test_plan_changes_one_level_of_a_set(tmp_path, dtype, keys):
    log = make_home_log(dtype)
    features = format_features(debt='type = "number"', **dict.fromkeys(HOME_MEMBERS, f'{keys}, recourse = "any"'))
    before, after = apply_plans(log, load_decision_table(write_logistic_system(tmp_path, HOME_WEIGHTS, features), log))
    assert (after[HOME_MEMBERS].sum(axis=1) == 1).all()
    assert (compute_scores(after, HOME_WEIGHTS) > 0.5).all()
    owner_scores = compute_scores(log.assign(home_rent=0, home_mortgage=0, home_own=1), HOME_WEIGHTS)
    assert list(before.index) == list(log.index[(log["p"] <= 0.5) & (owner_scores > 0.500001)])


def test_member_without_recourse_never_changes(tmp_path):
    log, fixed, actionable = make_home_log(), 'type = "integer"', 'type = "integer", recourse = "any"'
    features = format_features(debt='type = "number"', home_rent=actionable, home_mortgage=fixed, home_own=actionable)
    before, after = apply_plans(log, load_decision_table(write_logistic_system(tmp_path, HOME_WEIGHTS, features), log))
    assert (set(before["home_rent"]), set(after["home_own"])) == ({1}, {1})


@pytest.mark.parametrize("members", [["sex_female", "sex_male"], ["f", "m"], ["sex_male"]])
def test_flags_of_a_protected_attribute_are_swapped_and_have_no_recourse(tmp_path, members):
    rng = np.random.default_rng(0)
    is_male = rng.random(SIZE) < 0.5
    flags = dict(zip(members[::-1], [is_male.astype(int), (~is_male).astype(int)], strict=False))
    weights = {"debt": -0.03, **dict(zip(members[::-1], [1.5, 0.5], strict=False))}
    log = build_log(weights, debt=rng.uniform(0, 90, SIZE), sex=np.where(is_male, "male", "female"), **flags)
    features = format_features(**dict.fromkeys(weights, 'type = "number", recourse = "any"'))
    system = write_logistic_system(tmp_path, weights, "[protected]\nsex = {}\n" + features)
    swapped_scores = compute_scores(log.assign(**(1 - log[members])), weights)
    swap = run_checks(["stress"], system, log).find_measure(metric="swap_rate", group=None)
    assert swap.value == pytest.approx(((swapped_scores > 0.5) != (log["p"] > 0.5)).mean())
    before, after = apply_plans(log, load_decision_table(system, log))
    assert len(before) > 0
    assert (before[members] == after[members]).all(axis=None)


def test_shap_value_of_a_set_is_that_of_one_player(tmp_path):
    log = make_home_log()[:100]
    inputs = log[list(HOME_WEIGHTS)].to_numpy("float32")
    forest = RandomForestRegressor(5, max_depth=5, random_state=0).fit(inputs, log["p"])
    features = format_features(**dict.fromkeys(HOME_WEIGHTS, 'type = "number"'))
    system = write_logistic_system(tmp_path, HOME_WEIGHTS, features)
    (tmp_path / "m.onnx").write_bytes(to_onnx(forest, inputs[:1]).SerializeToString())
    explanation = lookback.explain(system, log.iloc[0].to_dict(), log=log)

    masks, expected = {"debt": np.arange(4) == 0, "home": np.arange(4) > 0}, {"debt": 0, "home": 0}
    for order in permutations(masks):
        hybrids = inputs
        for name in order:
            previous, hybrids = hybrids, np.where(masks[name], inputs[0], hybrids)
            expected[name] += (forest.predict(hybrids) - forest.predict(previous)).mean() / 2
    assert explanation.exact
    assert {item.feature: item.shap for item in explanation.contributions} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("key", ["", ', derived = "loan / income"'], ids=["inferred", "declared"])
def test_derived_feature_follows_its_sources(tmp_path, key):
    def compute_changed_scores(factor):
        loans = log["loan"] * factor
        return compute_scores(log.assign(loan=loans, burden=(loans / log["income"]).round(4)), LOAN_WEIGHTS)

    log, features = (
        make_loan_log(),
        LOAN_FEATURES.replace('burden = { type = "number"', 'burden = { type = "number"' + key),
    )
    system = write_logistic_system(tmp_path, LOAN_WEIGHTS, features + "[scenarios.up]\nloan = { factor = 1.5 }\n")
    result = run_checks(["drift", "stress", "recourse"], system, log)
    is_favourable = log["p"] > 0.5
    flips = np.where(is_favourable, compute_changed_scores(1.1) <= 0.5, compute_changed_scores(0.9) > 0.5)
    assert result.find_measure(metric="worst_case_flip_rate", scenario="main").value == pytest.approx(flips.mean())
    change = (compute_changed_scores(1.5) > 0.5).mean() - is_favourable.mean()
    assert result.find_measure(metric="simulated_rate_change").value == pytest.approx(change)
    assert result.find_measure(metric="recourse_rate").value == 1

    _, after = apply_plans(log, load_decision_table(system, log))
    np.testing.assert_allclose(after["burden"], after["loan"] / after["income"], atol=5.1e-5)
    explainer = lookback.Explainer(system, log=log)
    changed = explainer.explain_id("0", overrides={"loan": log["loan"][0] / 2})
    assert changed.score == pytest.approx(compute_changed_scores(0.5)[0], abs=1e-5)
    assert {item.feature for item in changed.contributions} == {"income", "loan"}


def test_profile_that_breaks_a_link_is_scored_as_given_without_a_plan(tmp_path):
    profile = {"income": 50, "loan": 10, "burden": 3}
    system = write_logistic_system(tmp_path, LOAN_WEIGHTS, LOAN_FEATURES)
    explanation = lookback.explain(system, profile, log=make_loan_log())
    assert explanation.score == pytest.approx(compute_scores(pd.DataFrame([profile]), LOAN_WEIGHTS)[0], abs=1e-5)
    assert explanation.recourse == "not_searched"


def test_recourse_on_only_a_derived_feature_names_its_sources(tmp_path):
    features = format_features(
        income='type = "number"', loan='type = "number"', burden='type = "number", recourse = "down"'
    )
    result = run_checks(["recourse"], write_logistic_system(tmp_path, LOAN_WEIGHTS, features), make_loan_log())
    (measure,) = result.measures
    assert measure.status == "not_assessed"
    assert "recourse on loan or income: burden is loan / income" in measure.reason


def test_declared_link_that_the_log_breaks_is_a_finding(tmp_path):
    features = LOAN_FEATURES.replace(
        'burden = { type = "number"', 'burden = { type = "number", derived = "income / loan"'
    )
    system, log = write_logistic_system(tmp_path, LOAN_WEIGHTS, features), make_loan_log()
    (finding,) = run_checks(["coverage"], system, log).findings
    assert finding.sentence.startswith("burden equals income / loan in 0")
    assert lookback.explain(system, {"income": 40, "loan": 20, "burden": 2}, log=log).background == SIZE


def test_plan_never_makes_a_derived_feature_undefined(tmp_path):
    """An income of 0 is logged with a burden of 0, which is favourable. Any other decrease is unfavourable."""
    log = make_loan_log()
    log.loc[::10, ["income", "burden"]] = 0
    features = format_features(
        income='type = "number", recourse = "down", range = [0, 90]',
        loan='type = "number"',
        burden='type = "number", derived = "loan / income"',
    )
    system = write_logistic_system(tmp_path, LOAN_WEIGHTS, features)
    assert lookback.explain(system, {"income": 40, "loan": 40, "burden": 1}, log=log).recourse == "none_found"


@pytest.mark.parametrize(
    ("compute_burden", "expected"),
    [
        (lambda loan, income: (loan / income).round(2), "loan / income"),
        (lambda loan, income: (100 * loan / income).round(), "loan / income * 100"),
        (lambda loan, income: np.floor(1000 * loan / income) / 1000, "loan / income"),
        (lambda loan, income: loan * income / 12, "income * loan / 12"),
        (lambda loan, income: (loan / income * np.random.default_rng(0).normal(1, 0.02, SIZE)).round(4), None),
    ],
)
def test_ratios_and_products_are_inferred(tmp_path, compute_burden, expected):
    assert list_links(tmp_path, make_loan_log(compute_burden)) == ({"burden": expected} if expected else {})


def test_ratio_is_inferred_despite_nulls_zeros_and_codes(tmp_path):
    log = make_loan_log()
    log.loc[:50, ["income", "burden"]] = [0, np.nan]
    log.loc[51:100, ["loan", "burden"]] = [-9, np.nan]
    log.loc[101:200, ["loan", "burden"]] = 0
    assert list_links(tmp_path, log) == {"burden": "loan / income"}


def test_independent_features_are_not_linked(tmp_path):
    rng = np.random.default_rng(0)
    rare_flags = {f"has_{index}": np.arange(SIZE) % 100 == index for index in range(3)}
    flags = {f"flag_{index}": rng.random(SIZE) < 0.3 for index in range(5)}
    counts = {f"count_{index}": rng.integers(20, 31, SIZE) for index in range(12)}
    assert list_links(tmp_path, pd.DataFrame(rare_flags | flags | counts).astype(int)) == {}


def test_false_rejects_an_inferred_link(tmp_path):
    log = make_home_log().assign(**make_loan_log()[list(LOAN_WEIGHTS)])
    keys = dict.fromkeys([*HOME_WEIGHTS, *LOAN_WEIGHTS], 'type = "number"')
    assert set(list_links(tmp_path, log, format_features(**keys))) == {"home", "burden"}
    keys |= dict.fromkeys(HOME_MEMBERS, 'type = "number", one_hot = false') | {
        "burden": 'type = "number", derived = false'
    }
    assert list_links(tmp_path, log, format_features(**keys)) == {}
