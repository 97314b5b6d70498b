"""Rank-based comparisons of amounts: the overall gap and the harmful tail."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.regression.linear_model import WLS

from tests.support.fairness import GROUP_A, PROTECTED_TABLE, run_fairness_checks

RANK_METRICS = ["amount_rank_gap", "harmful_tail_ratio"]


def audit_amounts(directory, amounts_a, amounts_b, favourable="lower", tables=PROTECTED_TABLE):
    log = pd.DataFrame({"g": ["a"] * len(amounts_a) + ["b"] * len(amounts_b), "price": [*amounts_a, *amounts_b]})
    system = f'name = "p"\n[amount]\nfield = "price"\nfavourable = "{favourable}"\n'
    return run_fairness_checks(directory, log.assign(risk=log.index % 2), tables, system)


@pytest.mark.parametrize(("sigma", "factor"), [(1.5, 0.7), (1, 0.8)])
def test_lower_skewed_amounts_fail_by_rank(tmp_path, sigma, factor):
    amounts_b = stats.lognorm.ppf((np.arange(5000) + 0.5) / 5000, sigma, scale=np.exp(8))
    amounts_a = factor * amounts_b
    result = audit_amounts(tmp_path, amounts_a, amounts_b, "higher")

    gap = result.find_measure(metric="amount_rank_gap")
    superiority = stats.mannwhitneyu(amounts_a, amounts_b).statistic / 5000**2
    assert (gap.group, gap.status) == (GROUP_A, "fail")
    assert gap.value == approx(np.sqrt(2) * stats.norm.ppf(superiority))
    assert gap.gap.value == approx(-np.log(factor) / sigma, rel=0.01)
    assert (gap.detail.median, gap.detail.reference_median) == approx(np.exp(8) * np.array([factor, 1]), rel=0.01)
    assert result.find_measure(metric="mean_difference").status != "fail"
    (finding,) = result.findings
    assert finding.id == "fairness:g"
    assert "tended to be lower" in finding.sentence


@pytest.mark.parametrize(("favourable", "sign"), [("lower", 1), ("higher", -1)])
def test_large_harm_to_few_subjects_fails_in_the_tail(tmp_path, favourable, sign):
    amounts = np.random.default_rng(0).normal(30, 3, (2, 5000))
    amounts[0, :150] += 12 * sign
    result = audit_amounts(tmp_path, *amounts, favourable)

    ratio = result.find_measure(metric="harmful_tail_ratio")
    counts = (sign * amounts > np.quantile(sign * amounts, 0.975)).sum(axis=1)
    assert (ratio.group, ratio.value) == (GROUP_A, approx(counts[0] / max(counts[1], 50)))
    assert [cause.metric for finding in result.findings for cause in finding.causes] == ["harmful_tail_ratio"]
    assert result.findings[0].people == counts[0] - max(counts[1], 50)


def test_tail_includes_a_rare_tier_of_tied_amounts(tmp_path):
    result = audit_amounts(tmp_path, [20] * 120 + [10] * 1880, [20] * 30 + [10] * 1970)
    ratio = result.find_measure(metric="harmful_tail_ratio")
    assert (ratio.value, ratio.status) == (approx(4), "fail")
    assert ratio.p == approx(stats.chi2_contingency([[120, 1880], [30, 1970]], correction=False).pvalue)


@pytest.mark.parametrize("kind", ["heavy_tail", "tiers", "constant"])
def test_equal_amounts_pass(tmp_path, kind):
    rng = np.random.default_rng(2)
    amounts = {
        "heavy_tail": rng.pareto(0.8, (2, 8000)),
        "tiers": rng.choice([5, 10, 500], (2, 8000), p=[0.07, 0.9, 0.03]),
        "constant": np.ones((2, 8000)),
    }[kind]
    result = audit_amounts(tmp_path, *amounts)
    assert {m.status for m in result.select(metric=RANK_METRICS)} == {"pass"}
    assert not result.findings


def test_tail_counts_under_ten_are_not_disclosed(tmp_path):
    def measure_tail(count_a, count_b):
        amounts = ([20] * count + [10] * (600 - count) for count in (count_a, count_b))
        ratios = audit_amounts(tmp_path, *amounts).select(metric="harmful_tail_ratio")
        return [(m.value, m.low, m.high, m.p, m.count, m.detail.reference_rate) for m in ratios]

    assert measure_tail(9, 2) == []
    assert measure_tail(40, 1) == measure_tail(40, 8) != []


def test_median_is_no_subject_s_amount(tmp_path):
    amounts_a = 100 * 2 ** np.arange(11)
    gap = audit_amounts(tmp_path, amounts_a, np.arange(41)).find_measure(metric="amount_rank_gap")
    assert np.abs(gap.detail.median / amounts_a - 1).min() > 0.05


def test_declared_reference_that_fares_worst_fails(tmp_path):
    amounts = np.random.default_rng(0).lognormal(8, 2, 2000)
    result = audit_amounts(tmp_path, amounts * 2, amounts, tables='[protected]\ng = { reference = "a" }\n')
    assert result.find_measure(metric="amount_rank_gap", group=GROUP_A).status == "fail"


def test_sentences_give_the_adjusted_gap(tmp_path):
    amounts = np.random.default_rng(0).normal(30, 3, 1000)
    tables = PROTECTED_TABLE + '[fairness]\nexplained_by = ["risk"]'
    measures = audit_amounts(tmp_path, amounts + 2, amounts, tables=tables).select(metric=RANK_METRICS)
    assert ["Among people alike in risk" in m.reason for m in measures] == [True, True]


def test_weights_give_the_estimates_of_repeated_rows(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"g": ["a", "b"] * 2000, "price": rng.normal(30, 3, 4000) + np.tile([0.5, 0], 2000)})
    log["w"] = 1 + (log["price"] > 30) * (log["g"] == "a")
    system = 'name = "p"\n[amount]\nfield = "price"\nfavourable = "lower"\n'
    weighted = run_fairness_checks(tmp_path, log, system=system + '[log]\nweight = "w"\n')
    repeated = run_fairness_checks(tmp_path, log.loc[log.index.repeat(log["w"]), ["g", "price"]], system=system)
    for metric in RANK_METRICS:
        assert weighted.find_measure(metric=metric).value == approx(repeated.find_measure(metric=metric).value)


@pytest.mark.parametrize("tail_weight", [1 / 8, 20])
def test_interval_has_the_sandwich_error_if_weights_depend_on_the_amount(tmp_path, tail_weight):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"g": ["a", "b"] * 4000, "price": rng.normal(30, 3, 8000)})
    log["w"] = np.where((log["price"] - 30).abs() > 5, tail_weight, 1)
    log = log[rng.random(len(log)) * log["w"] < log["w"].min()]
    system = 'name = "p"\n[amount]\nfield = "price"\nfavourable = "lower"\n[log]\nweight = "w"\n'

    gap = run_fairness_checks(tmp_path, log, system=system).find_measure(metric="amount_rank_gap")

    ranks = stats.norm.cdf(log["price"], 30, 3)
    fit = WLS(ranks, np.column_stack([np.ones(len(log)), log["g"] == "a"]), log["w"]).fit(cov_type="HC0")
    low, high = stats.norm.cdf(np.array([gap.low, gap.high]) / np.sqrt(2))
    assert high - low == approx(2 * stats.norm.isf((1 - gap.confidence) / 2) * fit.bse[1], rel=0.05)


@pytest.mark.parametrize("incomplete_group", ["a", "b"])
def test_amounts_that_one_side_often_lacks_cannot_pass(tmp_path, incomplete_group):
    """Group b has the lower amounts by a trifle, so it is the reference. 95% of all records have an amount."""
    amounts = np.tile(stats.norm.ppf((np.arange(1000) + 0.5) / 1000, 30, 3), 38)
    sides = [*amounts[:2000], *[np.nan] * 2000], amounts[2000:]
    amounts_a, amounts_b = sides if incomplete_group == "a" else sides[::-1]
    tables = '[protected]\ng = { reference = "b" }\n[fairness]\nexplained_by = ["risk"]\n'
    result = audit_amounts(tmp_path, np.add(amounts_a, 0.01), amounts_b, tables=tables)
    measures = result.select(metric=["mean_difference", "adjusted_mean_difference", *RANK_METRICS], group=GROUP_A)
    assert [(m.status, m.usable) for m in measures] == [("inconclusive", 0.5)] * 4


def test_repeated_amounts_of_a_subject_add_no_precision(tmp_path):
    prices = np.random.default_rng(0).normal([30.5, 30], 3, (1500, 2)).ravel()
    log = pd.DataFrame({"g": ["a", "b"] * 1500, "price": prices, "who": range(3000)})
    system = 'name = "p"\n[amount]\nfield = "price"\nfavourable = "lower"\n[log]\nsubject = "who"\n'
    once, repeated = (run_fairness_checks(tmp_path, pd.concat([log] * count), system=system) for count in (1, 4))
    for metric in RANK_METRICS:
        measure, expected = (result.find_measure(metric=metric) for result in (repeated, once))
        assert (measure.low, measure.high) == approx((expected.low, expected.high), rel=0.01)
