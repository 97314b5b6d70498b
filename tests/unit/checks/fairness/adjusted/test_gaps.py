"""Gaps between people who are alike in the `explained_by` factors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from lookback.results import Result
from tests.support.adjusted import (
    FACTOR_NAMES,
    GROUP_BLIND_RULES,
    HARMFUL_RULES,
    compute_linear_price,
    decide_by_knockouts,
    decide_with_halved_odds,
    generate_applicants,
)
from tests.support.common import copy_example, run_checks
from tests.support.fairness import make_group_log, run_fairness_checks

WOMEN, MEN = {"sex": "female"}, {"sex": "male"}
PRICE_SYSTEM = 'name = "p"\n[amount]\nfield = "price"\nfavourable = "lower"\n'
PRODUCT_TABLES = '[protected]\nsex = {}\n[fairness]\nexplained_by = ["product"]\n'
UNDECLARED_FACTOR_TABLES = f"[protected]\nsex = {{}}\n[fairness]\nexplained_by = {FACTOR_NAMES}\n"
FACTOR_TABLES = UNDECLARED_FACTOR_TABLES + "".join(f'[features.{name}]\ntype = "number"\n' for name in FACTOR_NAMES)


def make_product_log(counts):
    return make_group_log(counts, ("sex", "product"))


def make_applicant_log(decide, row_count=3000):
    rng = np.random.default_rng(1)
    factors, member_mask = generate_applicants(rng, row_count)
    return factors.assign(
        sex=np.where(member_mask, "female", "male"),
        ok=decide(rng, factors, member_mask).astype(int),
        price=compute_linear_price(factors),
    )


def find_odds_ratio(result, group=WOMEN):
    return result.find_measure(metric="standardised_odds_ratio", group=group)


@pytest.mark.parametrize(("cards", "mortgages"), [((5600, 8000), (600, 2000)), ((7600, 9500), (200, 500))])
def test_gap_in_every_product_fails_against_women(tmp_path, cards, mortgages):
    men = {("male", "card"): (2700, 3000), ("male", "mortgage"): (3500, 7000)}
    log = make_product_log({("female", "card"): cards, ("female", "mortgage"): mortgages} | men)
    result = run_fairness_checks(tmp_path, log, PRODUCT_TABLES)

    difference = -smf.ols("ok ~ sex + product", log).fit().params["sex[T.male]"]
    rate = (cards[0] + mortgages[0]) / 10_000
    ratio = find_odds_ratio(result)
    assert (ratio.status, ratio.reference) == ("fail", MEN)
    assert ratio.value == approx(rate / (1 - rate) / ((rate - difference) / (1 - rate + difference)))
    assert result.find_measure(metric="adjusted_rate_difference").value == approx(difference)
    finding = result.findings[0]
    assert finding.sentence.startswith("Among people alike in product, women had")
    assert f"{rate:.0%} against 62%" in finding.sentence
    assert finding.people == round(-difference * 10_000)


def test_equal_rates_in_every_product_pass(tmp_path):
    women = {("female", "card"): (7200, 8000), ("female", "mortgage"): (1000, 2000)}
    log = make_product_log(women | {("male", "card"): (2700, 3000), ("male", "mortgage"): (3500, 7000)})
    (ratio,) = run_fairness_checks(tmp_path, log, PRODUCT_TABLES).select(metric="standardised_odds_ratio")
    assert (ratio.value, ratio.status) == (approx(1), "pass")


def test_declared_reference_that_fares_worse_fails(tmp_path):
    women = {("female", "card"): (2700, 3000), ("female", "mortgage"): (3500, 7000)}
    log = make_product_log(women | {("male", "card"): (5600, 8000), ("male", "mortgage"): (600, 2000)})
    result = run_fairness_checks(tmp_path, log, PRODUCT_TABLES.replace("{}", '{ reference = "male" }'))
    statuses = [(m.group, m.reference, m.status) for m in result.select(metric="standardised_odds_ratio")]
    assert statuses == [(WOMEN, MEN, "pass"), (MEN, WOMEN, "fail")]


@pytest.mark.parametrize("decide", GROUP_BLIND_RULES + HARMFUL_RULES)
def test_only_harmful_rules_fail_on_numeric_factors(tmp_path, decide):
    result = run_fairness_checks(tmp_path, make_applicant_log(decide, 5000), FACTOR_TABLES)
    assert find_odds_ratio(result).status == ("fail" if decide in HARMFUL_RULES else "pass")
    assert result.find_measure(metric="adjusted_odds_ratio").status is None


def test_logit_that_accuses_knockout_rules_is_marked_as_misfit(tmp_path):
    result = run_fairness_checks(tmp_path, make_applicant_log(decide_by_knockouts, 20_000), FACTOR_TABLES)
    assert result.find_measure(metric="adjusted_odds_ratio").p < 0.01
    assert find_odds_ratio(result).detail.adjustment.regression.disagrees
    odds_ratio = find_odds_ratio(result).value
    assert odds_ratio == approx(1, abs=0.02)  # the rules do not read the group
    assert f"were {odds_ratio:.2f} times those of men" in result.findings[0].sentence


@pytest.mark.parametrize("tables", [FACTOR_TABLES, UNDECLARED_FACTOR_TABLES], ids=["features", "other_fields"])
@pytest.mark.parametrize(("surcharge", "expected"), [(0, "pass"), (0.1, "fail")])
def test_price_on_numeric_factors_fails_only_with_surcharge(tmp_path, tables, surcharge, expected):
    log = make_applicant_log(decide_by_knockouts)
    log["price"] += surcharge * (log["sex"] == "female")
    result = run_fairness_checks(tmp_path, log, tables, PRICE_SYSTEM)
    gap = result.find_measure(metric="adjusted_mean_difference", group=WOMEN)
    assert (gap.status, gap.detail.difference) == (expected, approx(surcharge, abs=0.005))
    assert gap.detail.adjustment.regression.group_marginal_effect == approx(surcharge)
    assert "Among people alike" in result.findings[0].sentence
    assert Result.from_json(result.to_json()).measures == result.measures


@pytest.mark.parametrize("factor", ["number", "category"])
def test_factors_that_determine_group_are_inconclusive(tmp_path, factor):
    rng = np.random.default_rng(1)
    heights = rng.normal(size=4000)
    log = pd.DataFrame({"sex": np.where(heights + rng.normal(0, 0.02, 4000) < 0, "female", "male")})
    log = log.assign(product=heights if factor == "number" else heights > 0, ok=(heights > 0.01).astype(int))
    result = run_fairness_checks(tmp_path, log, PRODUCT_TABLES + f'[features.product]\ntype = "{factor}"')
    ratio = find_odds_ratio(result)
    assert (ratio.status, ratio.value) == ("inconclusive", None)
    assert "all but determine" in ratio.reason


def test_group_with_few_comparable_records_cannot_pass(tmp_path):
    counts = {("female", "card"): (3500, 5000), ("male", "card"): (3500, 5000), ("female", "other"): (2000, 5000)}
    ratio = find_odds_ratio(run_fairness_checks(tmp_path, make_product_log(counts), PRODUCT_TABLES))
    assert (ratio.status, ratio.detail.adjustment.overlap) == ("inconclusive", 0.5)


def test_overlap_does_not_count_fewer_than_ten_subjects(tmp_path):
    counts = {("female", "card"): (50, 100), ("male", "card"): (70, 100), ("female", "secret"): (3, 3)}
    result = run_fairness_checks(tmp_path, make_product_log(counts), PRODUCT_TABLES)
    measures = result.select(metric=["standardised_odds_ratio", "adjusted_odds_ratio"])
    assert [(m.n, m.usable) for m in measures] == [(103, 1)] * 2
    assert find_odds_ratio(result).detail.adjustment.overlap is None
    assert b"secret" not in result.to_json()


def test_sample_keeps_small_group_whole(tmp_path):
    log = make_applicant_log(decide_by_knockouts, 6000)
    log.loc[:199, "sex"] = "other"
    result = run_fairness_checks(tmp_path, log, FACTOR_TABLES + "[samples]\nadjusted = 2200")
    assert find_odds_ratio(result, {"sex": "other"}).n == 200
    assert find_odds_ratio(result).n == approx(1000, abs=70)
    assert find_odds_ratio(result).detail.adjustment.sample_size == approx(2000, abs=120)


@pytest.mark.parametrize("factor", ["number", "category"])
def test_interval_is_clustered_by_subject(tmp_path, factor):
    rng = np.random.default_rng(1)
    customers, products = np.repeat(np.arange(400), 8), rng.integers(2, size=3200)
    log = pd.DataFrame({"customer": customers, "sex": np.where(customers % 2, "female", "male"), "product": products})
    log["price"] = 5 * products + rng.normal(size=400)[customers] + rng.normal(0, 0.3, 3200)
    tables = PRODUCT_TABLES + f'[log]\nsubject = "customer"\n[features.product]\ntype = "{factor}"'
    gap = run_fairness_checks(tmp_path, log, tables, PRICE_SYSTEM).find_measure(metric="adjusted_mean_difference")
    fit = smf.ols("price ~ sex + product", log).fit(cov_type="cluster", cov_kwds={"groups": customers})
    low, high = fit.conf_int(1 - gap.confidence).loc["sex[T.male]"]
    assert gap.high - gap.low == approx((high - low) / fit.scale**0.5, rel=0.05)


def test_repeated_profiles_have_the_interval_of_one_decision_each(tmp_path):
    log = make_applicant_log(decide_with_halved_odds, 1300)
    once, repeated = (
        run_fairness_checks(tmp_path, pd.concat([log] * count), FACTOR_TABLES).find_measure(
            metric="adjusted_rate_difference"
        )
        for count in (1, 4)
    )
    assert repeated.high - repeated.low == approx(once.high - once.low, rel=0.15)


def test_without_factors_nothing_is_adjusted(tmp_path):
    result = run_fairness_checks(tmp_path, make_group_log({"a": (40, 100), "b": (80, 100)}))
    assert not result.select(metric=["standardised_odds_ratio", "adjusted_odds_ratio"])
    assert "alike" not in result.findings[0].sentence


def test_berkeley_finding_gives_raw_and_adjusted_gap(tmp_path):
    result = run_checks(["fairness"], *copy_example("berkeley", tmp_path))
    ratio = result.find_measure(metric="adjusted_odds_ratio", group={"gender": "Female"})
    assert (ratio.value, ratio.detail.method) == (approx(1.1053, abs=1e-3), "mantel_haenszel")
    assert ratio.p == approx(0.2169, abs=2e-4)  # z = 1.235
    assert find_odds_ratio(result, {"gender": "Female"}).status == "pass"
    assert "0.68" in result.findings[0].sentence
    expected_clause = f"{find_odds_ratio(result, {'gender': 'Female'}).value:.2f} times those of men"
    assert f"{expected_clause}, a gap that is not statistically significant" in result.findings[0].sentence


def test_boston_gap_remains_on_all_twelve_factors(tmp_path):
    system, log = copy_example("boston", tmp_path)
    result = run_checks(["fairness"], system, log)
    records = pd.read_csv(log, dtype={"chist": str, "mhist": str})
    terms = " + ".join(records.columns.drop("deny"))
    expected = smf.logit(f"approved ~ {terms}", records.assign(approved=(records.deny == "no") * 1)).fit(disp=False)
    logit_ratio, ratio = result.find_measure(metric="adjusted_odds_ratio"), find_odds_ratio(result, {"race": "Black"})
    assert (logit_ratio.detail.method, logit_ratio.n) == ("logit", 339)
    assert logit_ratio.value == approx(np.exp(expected.params["afam[T.yes]"]), rel=1e-5)
    assert (logit_ratio.value, logit_ratio.p) == (approx(0.5, abs=0.03), approx(0.0002, abs=5e-5))
    assert ratio.status == "fail"
    assert not ratio.detail.adjustment.regression.disagrees
