"""The examiner's regressions against published figures, statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.formula.api import ols

from lookback.stats.regression import Term, build_design, fit_logit, fit_ols
from tests.support.adjusted import compute_linear_price, decide_by_linear_rule, generate_applicants
from tests.support.common import get_public_data


def build_row_design(factors, member_mask):
    return build_design(factors, np.asarray(member_mask), np.arange(len(factors)), 10)


def fit_boston(transform_loan_to_value):
    records = pd.read_csv(get_public_data("boston") / "decisions.csv")
    factors = records[["pirat", "hirat", "chist", "mhist", "phist", "insurance", "selfemp"]]
    design = build_row_design(factors.assign(lvrat=transform_loan_to_value(records.lvrat)), records.afam == "yes")
    return fit_logit(design, (records.deny == "yes").to_numpy(float))


def test_boston_logit_matches_stock_and_watson():
    fit = fit_boston(lambda ratios: np.select([ratios < 0.8, ratios <= 0.95], ["low", "medium"], "high"))
    assert fit.method == "logit"
    assert (fit.coefficients[-1], fit.standard_errors[-1]) == approx((0.6884, 0.1774), abs=5e-5)
    assert fit.log_likelihood == approx(-635.637, abs=5e-4)
    assert (fit.group_marginal_effect, fit.overall_marginal_effect) == approx((0.0838, 0.0602), abs=5e-5)


def test_boston_logit_with_numeric_loan_to_value():
    fit = fit_boston(lambda ratios: ratios)
    assert (fit.coefficients[-1], fit.standard_errors[-1]) == approx((0.7256, 0.1750), abs=5e-5)


def test_firth_adds_half_to_each_cell_of_separated_table():
    member_mask = np.arange(60) < 20
    approved = np.arange(60) >= 30
    fit = fit_logit(build_row_design(pd.DataFrame(index=range(60)), member_mask), approved.astype(float))
    assert fit.method == "firth"
    assert np.exp(fit.coefficients[-1]) == approx((0.5 / 20.5) / (30.5 / 10.5), rel=1e-3)


def test_rule_without_noise_has_finite_insignificant_coefficient():
    factors, member_mask = generate_applicants(np.random.default_rng(1), 2000)
    approved = decide_by_linear_rule(None, factors, member_mask)
    fit = fit_logit(build_row_design(factors, member_mask), approved.astype(float))
    assert fit.method == "firth"
    assert fit.p_values[-1] > 0.05
    assert fit.group_marginal_effect == approx(0, abs=0.005)


@pytest.mark.parametrize("rows_per_subject", [1, 4])
def test_ols_matches_statsmodels_formula(rows_per_subject):
    rng = np.random.default_rng(1)
    factors, member_mask = generate_applicants(rng, 600)
    factors = factors[["income"]].assign(kind=rng.choice(["a", "b", "c"], 600, p=[0.6, 0.3, 0.1]))
    price = 2 * factors.income.to_numpy() + 0.5 * member_mask + rng.normal(size=600)
    subject_codes = np.arange(600) // rows_per_subject
    fit = fit_ols(build_design(factors, member_mask, subject_codes, 10), price)
    model = ols("price ~ income + kind + member", factors.assign(price=price, member=member_mask.astype(float)))
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": subject_codes})
    names = ["income", "kind[T.b]", "kind[T.c]", "member"]
    assert fit.coefficients == approx(expected.params[names].to_numpy())
    assert fit.standard_errors == approx(expected.bse[names].to_numpy())
    assert fit.r_squared == approx(expected.rsquared)


def test_exact_price_has_zero_coefficient_and_no_p_value():
    factors, member_mask = generate_applicants(np.random.default_rng(1), 500)
    fit = fit_ols(build_row_design(factors, member_mask), compute_linear_price(factors))
    assert fit.coefficients[-1] == 0
    assert np.isnan(fit.p_values[-1])


def test_no_term_isolates_fewer_than_ten_subjects():
    rows = np.arange(200)
    factors = pd.DataFrame(
        {
            "one_small": ["a"] * 150 + ["b"] * 41 + ["secret"] * 9,
            "two_small": ["x"] * 6 + ["y"] * 6 + ["z"] * 188,
            "flag": (rows % 50 == 0).astype(float),
            "few_nulls": np.where(rows < 3, np.nan, rows % 7),
            "one_subject": np.where((rows >= 100) & (rows < 120), "repeat", "other"),
        }
    )
    subject_codes = np.where(factors.one_subject == "repeat", 100, rows)
    assert build_design(factors, rows % 2 == 0, subject_codes, 10).terms == [
        Term("category", "one_small", "b", "a"),
        Term("other_categories", "two_small", None, "z"),
        Term("number", "few_nulls"),
    ]


def test_collinear_factor_is_dropped_and_collinear_group_has_no_design():
    factors, member_mask = generate_applicants(np.random.default_rng(1), 200)
    design = build_row_design(factors.assign(total=factors.income + factors.debt), member_mask)
    assert [term.factor for term in design.terms] == list(factors)
    assert build_row_design(factors.assign(title=np.where(member_mask, "Ms", "Mr")), member_mask) is None
