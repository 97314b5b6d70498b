"""Counterfactuals, rescored by the original estimator and checked against the system file's constraints."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import lookback
from lookback.analysis.explanations.explainers import get_active_explainers
from lookback.analysis.explanations.sampled_explanations import find_sample_counterfactuals
from lookback.explainability.recourse.alternatives import find_alternatives
from tests.support.common import copy_example
from tests.support.loans import build_context, fit_model, make_applicants, predict_probability, write_loan_system

KINDS = ["logistic", "forest", "lightgbm"]
CUTOFFS = ["> 0.5", ">= 0.7", "> 0.25", "< 0.3"]
RANGES = {"income": (10, 70), "debt": (2, 60), "term": (6, 60)}


@pytest.fixture(scope="module")
def explainers(tmp_path_factory):
    def build_explainer(kind, cutoff):
        # With "<", the score is the probability of class 0, so the same applicants are favourable.
        options = "score_class = 0\n" if cutoff.startswith("<") else ""
        system, _ = write_loan_system(
            tmp_path_factory.mktemp(kind), kind, 1, edit=lambda text: text.replace("> 0.5", cutoff) + options
        )
        return lookback.Explainer(system)

    return {(kind, cutoff): build_explainer(kind, cutoff) for kind in KINDS for cutoff in CUTOFFS}


def is_favourable(kind, cutoff, profile):
    operator, threshold = cutoff.split()
    (probability,) = predict_probability(kind, pd.DataFrame([profile]))
    margin = float(threshold) - (1 - probability) if operator == "<" else probability - float(threshold)
    return margin >= -2e-6 if operator == ">=" else margin > 2e-7


profiles = st.fixed_dictionaries(
    {
        "income": st.floats(1, 80).map(lambda value: round(value, 3)),
        "debt": st.floats(0, 90).map(lambda value: round(value, 3)),
        "term": st.integers(1, 80),
        "age": st.integers(18, 60),
        "home": st.sampled_from(["family", "own", "rent"]),
        "region": st.sampled_from(["east", "north", "south", "west"]),
    }
)


@pytest.mark.parametrize("cutoff", CUTOFFS)
@settings(max_examples=20)
@given(profile=profiles, kind=st.sampled_from(KINDS))
def test_counterfactuals_are_favourable_minimal_and_satisfy_constraints(explainers, cutoff, kind, profile):
    explanation = explainers[kind, cutoff].explain(profile, alternatives=profile["term"] % 3 == 0)
    assert explanation.favourable == is_favourable(kind, cutoff, profile)
    assert (explanation.recourse == "found") == bool(explanation.plans)
    for counterfactual in explanation.plans:
        changed_profile = profile | {change.feature: change.after for change in counterfactual.changes}
        assert is_favourable(kind, cutoff, changed_profile)
        assert (changed_profile["age"], changed_profile["region"]) == (profile["age"], profile["region"])
        assert changed_profile["income"] >= profile["income"]
        assert changed_profile["debt"] <= profile["debt"]
        assert isinstance(changed_profile["term"], int)
        for change in counterfactual.changes:
            assert change.before == profile[change.feature] != change.after
            if change.feature == "home":
                assert change.after in ("own", "rent")
            else:
                assert RANGES[change.feature][0] <= change.after <= RANGES[change.feature][1]
            assert not is_favourable(kind, cutoff, changed_profile | {change.feature: change.before}), (
                "every change must be necessary"
            )


def test_linear_model_costs_are_near_linear_programming_optimum(tmp_path):
    system, log = write_loan_system(
        tmp_path, size=150, edit=lambda text: text.replace(', recourse = ["own", "rent"]', "")
    )
    sample, counterfactuals = find_sample_counterfactuals(build_context(system, log), "v1")
    model = fit_model("logistic")[0]
    coefficients = model[-1].coef_[0, :3] / model[0].transformers_[0][1].scale_[:3]
    standard_deviations = make_applicants(60, 1)[list(RANGES)].std(ddof=0).to_numpy()
    cost_ratios = []
    for (income, debt, term, *_), score, cost in zip(sample.cases, sample.scores, counterfactuals.costs, strict=True):
        bounds = [(0, max(70 - income, 0)), (0, max(debt - 2, 0)), (0, term - 6)]
        optimum = linprog(
            1 / standard_deviations, [-np.abs(coefficients)], [np.log(score / (1 - score))], bounds=bounds
        )
        assert optimum.success == (not np.isnan(cost))
        cost_ratios += [cost / optimum.fun] if optimum.success else []
    assert min(cost_ratios) >= 1 - 1e-4
    assert np.median(cost_ratios) < 1.02
    assert np.quantile(cost_ratios, 0.9) < 1.15


def test_insurance_row_935_has_no_counterfactual_because_age_is_immutable(tmp_path):
    system, log = copy_example("insurance", tmp_path)
    explanation = lookback.Explainer(system, log=log).explain_id(935, alternatives=True)
    assert explanation.score == pytest.approx(0.8372, abs=1e-4)
    assert (explanation.recourse, explanation.plans, explanation.reasons[0].feature) == ("none_found", [], "age")
    assert explanation.movable == ["Body mass index", "Smoker"]


def test_counterfactual_is_independent_of_batch(tmp_path):
    context = build_context(*write_loan_system(tmp_path, "forest", cutoff=0.8))
    sample, counterfactuals = find_sample_counterfactuals(context, "v1")
    subset_counterfactuals = get_active_explainers(context)["v1"].counterfactual_search.find_cheapest(
        sample.cases[::-7], sample.scores[::-7]
    )
    np.testing.assert_array_equal(subset_counterfactuals.rows, counterfactuals.rows[::-7])


def test_validate_proposals_discards_constraint_violations(tmp_path):
    search = get_active_explainers(build_context(*write_loan_system(tmp_path)))["v1"].counterfactual_search
    case = np.array([40, 25, 30, 35, 2, 0], float)
    valid_proposal = np.array([70, 2, 6, 35, 1, 0], float)
    violations = {
        "immutable feature": (3, 70),
        "out of range": (0, 71),
        "non-integer": (2, 6.5),
        "unlisted category": (4, 0),
        "wrong direction": (1, 26),
    }
    proposals = np.tile(valid_proposal, (len(violations) + 2, 1))
    for proposal, (column, value) in zip(proposals, violations.values(), strict=False):
        proposal[column] = value
    proposals[-2] = [41, *case[1:]]  # satisfies the constraints, but is still unfavourable
    counterfactuals = search.validate_proposals(np.tile(case, (len(proposals), 1)), proposals)
    assert counterfactuals.found_mask.tolist() == [False] * 6 + [True]


def test_dice_alternatives_are_distinct_deterministic_and_silent(explainers, capsys):
    profile = {"income": 40, "debt": 25, "term": 30, "age": 40, "home": "rent", "region": "east"}
    explanation, repeated_explanation = (
        explainers["forest", ">= 0.7"].explain(profile, alternatives=True) for _ in range(2)
    )
    assert explanation == repeated_explanation
    assert (
        len({frozenset(change.feature for change in counterfactual.changes) for counterfactual in explanation.plans})
        == len(explanation.plans)
        > 1
    )
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("dice_succeeds", [True, False])
def test_dice_is_silent_and_preserves_other_output(tmp_path, capsys, monkeypatch, dice_succeeds):
    search = get_active_explainers(build_context(*write_loan_system(tmp_path)))["v1"].counterfactual_search
    score_rows, calls = search.scorer.score_rows, []

    def print_and_score(rows):
        calls.append(print("unrelated output"))
        return score_rows(rows) if dice_succeeds else np.zeros(len(rows))

    monkeypatch.setattr(search.scorer, "score_rows", print_and_score)
    case = np.array([40, 25, 30, 35, 2, 0], float)
    assert find_alternatives(search, case, case).found_mask.any() == dice_succeeds
    assert calls
    assert capsys.readouterr() == ("unrelated output\n" * len(calls), "")


def test_concurrent_dice_calls_are_silent_and_equal(tmp_path, capsys):
    search = get_active_explainers(build_context(*write_loan_system(tmp_path)))["v1"].counterfactual_search
    case = np.array([40, 25, 30, 35, 2, 0], float)
    with ThreadPoolExecutor(3) as pool:
        batches = list(pool.map(lambda _: find_alternatives(search, case, case), range(3)))
    assert batches[0].found_mask.any()
    for batch in batches[1:]:
        np.testing.assert_array_equal(batch.rows, batches[0].rows)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("subject_count", "is_candidate"), [(1, False), (30, True)])
def test_category_of_single_repeat_subject_is_not_a_candidate(tmp_path, subject_count, is_candidate):
    def add_subject_field(text):
        text = text.replace('reference = "reference.csv"', "").replace('["own", "rent"]', '"any"')
        return text.replace('id = "id"', 'id = "id"\nsubject = "customer"')

    system, log = write_loan_system(tmp_path, edit=add_subject_field)
    log = log.assign(
        home=["own"] * 30 + ["rent"] * 170, customer=[*(index % subject_count for index in range(30)), *range(30, 200)]
    )
    explainer = get_active_explainers(build_context(system, log))["v1"]
    (home,) = (feature for feature in explainer.counterfactual_search.actionable_features if feature.category_codes)
    assert (explainer.scorer.get_category_code("home", "own") in home.category_codes) == is_candidate
