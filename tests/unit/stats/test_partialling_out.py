"""The cross-fitted gap on group-blind and on harmful rules, and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from statsmodels.regression.linear_model import OLS

from lookback.stats.cross_fitting import EncodedFactors, get_split_count, predict_out_of_fold
from lookback.stats.partialling_out import (
    AdjustedGap,
    estimate_adjusted_gap,
    mark_comparable_members,
    standardize_odds_ratio,
)
from tests.support.adjusted import GROUP_BLIND_RULES, HARMFUL_RULES, compute_linear_price, generate_applicants
from tests.support.common import get_public_data


def estimate_gap(factors, member_mask, values, subject_codes=None, split_count=1):
    is_binary, values = values.dtype == bool, values.astype(float)
    subject_codes = np.arange(len(values)) if subject_codes is None else subject_codes
    hashes = np.random.default_rng(0).random((split_count, len(values)))[:, subject_codes]
    encoded = EncodedFactors.from_frame(factors)
    predictions = predict_out_of_fold(encoded, values, hashes, is_binary=is_binary)
    propensities = predict_out_of_fold(encoded, member_mask.astype(float), hashes, is_binary=True)
    codes = subject_codes, encoded.category_codes.T
    return estimate_adjusted_gap(values, predictions, member_mask, propensities, *codes, is_binary=is_binary)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("decide", GROUP_BLIND_RULES)
def test_group_blind_rule_has_no_gap(decide, seed):
    rng = np.random.default_rng(seed)
    factors, member_mask = generate_applicants(rng, 3000)
    approved = decide(rng, factors, member_mask)
    assert approved[member_mask].mean() < approved[~member_mask].mean() - 0.15
    gap = estimate_gap(factors, member_mask, approved)
    assert gap.p > 0.01
    assert gap.difference == approx(0, abs=0.02)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("decide", HARMFUL_RULES)
def test_planted_harm_is_significant_and_past_limit(decide, seed):
    rng = np.random.default_rng(seed)
    factors, member_mask = generate_applicants(rng, 3000)
    approved = decide(rng, factors, member_mask)
    gap = estimate_gap(factors, member_mask, approved)
    sizes = member_mask.sum(), (~member_mask).sum()
    assert gap.p < 1e-4
    assert standardize_odds_ratio(gap, approved[member_mask].mean(), *sizes, 0.95)["value"] < 0.8


def test_exact_linear_price_has_zero_gap():
    factors, member_mask = generate_applicants(np.random.default_rng(1), 3000)
    gap = estimate_gap(factors, member_mask, compute_linear_price(factors))
    assert gap.difference == approx(0, abs=1e-5)
    assert gap.p > 0.9
    assert gap.get_margin(0.999) / gap.spread < 0.2


def test_planted_surcharge_is_recovered_despite_nulls():
    rng = np.random.default_rng(1)
    factors, member_mask = generate_applicants(rng, 3000)
    factors.loc[rng.random(3000) < 0.1 + 0.3 * member_mask, "debt"] = np.nan
    factors["region"] = pd.Categorical(np.where(rng.random(3000) < 0.1 + 0.3 * member_mask, None, "north"))
    factors["unused"] = np.nan
    price = compute_linear_price(factors.iloc[:, :5].fillna(-3)) + factors.region.isna().to_numpy()
    gap = estimate_gap(factors, member_mask, price + 0.25 * member_mask + rng.normal(0, 0.3, 3000))
    assert gap.difference == approx(0.25, abs=0.04)
    assert gap.spread == approx(0.3, rel=0.1)


@pytest.mark.parametrize("is_binary", [True, False])
def test_factor_with_many_categories_explains_gap(is_binary):
    rng = np.random.default_rng(1)
    area_codes, area_effects = rng.integers(500, size=4000), rng.normal(size=500)
    member_mask = rng.random(4000) < expit(area_effects[area_codes])
    values = rng.logistic(size=4000) - 1.5 * area_effects[area_codes]
    factors = pd.DataFrame({"area": pd.Categorical(area_codes)})
    assert values[member_mask].mean() < values[~member_mask].mean() - 1
    assert estimate_gap(factors, member_mask, values > 0 if is_binary else values).p > 0.01


def test_category_absent_from_other_folds_has_no_prediction():
    factors = EncodedFactors.from_frame(pd.DataFrame({"area": pd.Categorical(["a"] * 29 + ["b"])}))
    predictions = predict_out_of_fold(factors, np.full(30, 7.0), np.arange(30)[None] / 30, is_binary=False)
    np.testing.assert_array_equal(predictions, [7] * 29 + [np.nan])


def test_factors_that_determine_group_give_no_estimate():
    rng = np.random.default_rng(1)
    factors, _ = generate_applicants(rng, 1000)
    assert estimate_gap(factors, factors.debt.to_numpy() > 0, factors.debt.to_numpy() > 0.02) is None


def test_members_without_counterparts_are_not_comparable():
    member_mask, propensities = np.array([1, 1, 1, 0, 0, 0], bool), np.array([0.5, 0.99, np.nan, 0.5, 0.1, 0.1])
    assert mark_comparable_members(member_mask, propensities).tolist() == [True] + [False] * 5


def test_standard_error_matches_clustered_ols():
    rng = np.random.default_rng(1)
    subject_codes = np.repeat(np.arange(500), 4)
    member_mask = subject_codes % 2 == 0
    values = rng.normal(size=500)[subject_codes] + rng.normal(size=2000) + 0.3 * member_mask
    gap = estimate_adjusted_gap(values, np.zeros(2000), member_mask, np.full(2000, 0.5), subject_codes, is_binary=False)
    options = {"groups": subject_codes, "use_correction": False}
    expected = OLS(values, member_mask - 0.5).fit(cov_type="cluster", cov_kwds=options)
    assert (gap.difference, gap.standard_error) == approx((expected.params[0], expected.bse[0]))


def test_small_uniform_group_is_not_significant():
    """0 hired of 15, at a rate of 5%, has probability 0.46."""
    rows = np.arange(2015)
    member_mask, hired = rows < 15, (rows >= 1915).astype(float)
    gap = estimate_adjusted_gap(hired, np.full(2015, 0.05), member_mask, np.full(2015, 15 / 2015), rows, is_binary=True)
    assert gap.p > 0.3


def test_standardised_odds_ratio_compares_rate_with_rate_without_gap():
    fields = standardize_odds_ratio(AdjustedGap(-0.2, 0.2 / 1.959964, 1e9), 0.6, 100, 300, 0.95)
    assert fields["value"] == approx((0.6 / 0.4) / (0.8 / 0.2))
    assert fields["high"] == approx(1)


def test_boston_gap_matches_published_marginal_effects():
    """The logit's marginal effect is 6.0 points over everyone and 8.4 over the group."""
    records = pd.read_csv(get_public_data("boston") / "decisions.csv")
    member_mask, approved = (records.afam == "yes").to_numpy(), (records.deny == "no").to_numpy()
    factors = records.drop(columns=["afam", "deny"])
    gap, repeated = (estimate_gap(factors, member_mask, approved, None, get_split_count(2380)) for _ in range(2))
    assert -0.084 < gap.difference < -0.06
    assert gap.p < 0.01
    assert repeated == gap
