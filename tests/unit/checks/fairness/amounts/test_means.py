"""Differences in mean amounts, overall and within strata."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

from tests.support.fairness import GROUP_A, PROTECTED_TABLE, make_group_log, run_fairness_checks

AMOUNT_TABLE = '[amount]\nfield = "premium"\nfavourable = "lower"\n'
AMOUNT_SYSTEM = 'name = "p"\n' + AMOUNT_TABLE
STRATIFIED_TABLES = PROTECTED_TABLE + '[fairness]\nexplained_by = ["risk"]'


def test_adjusted_difference_detects_markup_that_raw_difference_misses(tmp_path):
    rng = np.random.default_rng(1)
    groups = rng.choice(["a", "b"], 6000)
    risks = rng.random(6000) < np.where(groups == "a", 0.4, 0.5)
    premiums = 500 + 400 * risks + 30 * (groups == "a") + rng.normal(0, 40, 6000)
    log = pd.DataFrame({"g": groups, "risk": risks, "premium": premiums})
    result = run_fairness_checks(tmp_path, log, STRATIFIED_TABLES, AMOUNT_SYSTEM)

    raw, adjusted = (result.find_measure(metric=metric) for metric in ("mean_difference", "adjusted_mean_difference"))
    premiums_a, premiums_b = premiums[groups == "a"], premiums[groups == "b"]
    cohens_d = stats.ttest_ind(premiums_b, premiums_a).statistic * np.sqrt(1 / len(premiums_a) + 1 / len(premiums_b))
    assert (raw.group, raw.value, raw.status) == ({"g": "b"}, approx(cohens_d), "pass")
    assert raw.p == approx(stats.ttest_ind(premiums_b, premiums_a, equal_var=False).pvalue)
    fit = smf.ols("premium ~ g + risk", log).fit()
    assert (adjusted.group, adjusted.status) == (GROUP_A, "fail")
    assert adjusted.detail.difference == approx(-fit.params["g[T.b]"])
    assert adjusted.value == approx(-fit.params["g[T.b]"] / np.sqrt(fit.scale), rel=1e-3)
    above_median = result.find_measure(metric="above_median_rate", group=GROUP_A)
    assert above_median.count == (premiums_a > np.median(premiums)).sum()


@pytest.mark.parametrize(("markup", "expected"), [(0, "pass"), (0.1, "fail")])
def test_deterministic_tariff_fails_on_any_markup(tmp_path, markup, expected):
    log = pd.DataFrame({"g": list("aab") * 500 + list("abb") * 500, "risk": [1] * 1500 + [2] * 1500})
    log["premium"] = log["risk"] * 100.1 + markup * (log["g"] == "a")
    result = run_fairness_checks(tmp_path, log, STRATIFIED_TABLES, AMOUNT_SYSTEM)
    assert result.find_measure(metric="adjusted_mean_difference").status == expected


@pytest.mark.parametrize(("group_size", "expected"), [(30, "inconclusive"), (3000, "pass")])
def test_equal_amounts_pass_only_in_large_groups(tmp_path, group_size, expected):
    log = pd.DataFrame({"g": ["a", "b"] * group_size, "premium": 0})
    result = run_fairness_checks(tmp_path, log, system=AMOUNT_SYSTEM)
    assert result.find_measure(metric="mean_difference").status == expected


def test_suppressed_amounts_do_not_disclose_number_of_offers(tmp_path):
    log = make_group_log({"a": (3, 50), "b": (40, 50)})
    log["premium"] = log["ok"] * (100 + log.index)
    measures = run_fairness_checks(tmp_path, log, AMOUNT_TABLE + PROTECTED_TABLE).select(
        group=GROUP_A, feature="premium"
    )
    assert {m.metric for m in measures} == {"above_median_rate", "mean_difference"}
    assert {(m.withheld, m.value, m.n) for m in measures} == {(True, None, 50)}
