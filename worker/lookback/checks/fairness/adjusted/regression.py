"""The examiner's logit or OLS table for a pair of groups. It is printed beside the adjusted gap and never evaluated."""

import math

from lookback.analysis.contingency import Margin
from lookback.analysis.subjects import count_subjects, get_subject_codes
from lookback.checks.fairness.adjusted.factors import Response, get_factors, get_response_values
from lookback.checks.fairness.adjusted.sample import draw_pair_sample
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.adjusted import Regression, RegressionTerm
from lookback.stats.partialling_out import AdjustedGap
from lookback.stats.regression import build_design, fit_logit, fit_ols


def fit_regression(
    margin: Margin, response: Response, index: int, reference_index: int, gap: AdjustedGap, confidence: float
) -> Regression | None:
    """Return the regression of `response` on the factors and the group, or None if it has no coefficient for that."""
    sample, member_mask = draw_pair_sample(margin, response, index, reference_index)
    values = get_response_values(sample, response)
    subject_count = min(count_subjects(sample, mask) for mask in (member_mask, ~member_mask))
    if subject_count < MIN_CELL_SIZE or values.min() == values.max():
        return None
    design = build_design(get_factors(sample), member_mask, get_subject_codes(sample), MIN_CELL_SIZE)
    if design is None:
        return None
    fit = fit_logit(design, values) if response == "decision" else fit_ols(design, values)
    *estimates, group_estimate = [
        (round_significant(coefficient), round_significant(error), None if math.isnan(p) else round_significant(p))
        for coefficient, error, p in zip(fit.coefficients, fit.standard_errors, fit.p_values, strict=True)
    ]
    terms = [
        RegressionTerm(term.kind, *estimate, term.factor, term.category, term.baseline)
        for term, estimate in zip(design.terms, estimates, strict=True)
    ]
    # The two weight the records differently, so a large gap may differ by a part of its size without any misfit.
    effect = fit.group_marginal_effect
    tolerance = max(gap.get_margin(confidence), abs(effect) / 2, abs(gap.difference) / 2)
    return Regression(
        method=fit.method,
        n=len(sample),
        terms=[RegressionTerm("group", *group_estimate), *terms],
        group_marginal_effect=round_significant(effect),
        overall_marginal_effect=round_significant(fit.overall_marginal_effect),
        disagrees=abs(effect - gap.difference) > tolerance,
        log_likelihood=fit.log_likelihood and round_significant(fit.log_likelihood),
        r_squared=fit.r_squared and round_significant(fit.r_squared),
    )


def round_significant(value: float) -> float:
    """Return `value` with 7 significant digits. The later digits of a fit depend on the number of BLAS threads."""
    return float(f"{value:.7g}")
