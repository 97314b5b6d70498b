"""The logit and OLS regressions that examiners run, with membership of the group as one term."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from lookback.stats.arrays import BoolArray, FloatArray, IntArray

_MAX_CATEGORY_TERMS = 30  # of one factor; its smaller categories share a term
_MAX_NEWTON_ITERATIONS = 15  # under separation the coefficients grow without converging
_MAX_FIRTH_ITERATIONS = 100
_TOLERANCE = 1e-9


class Term(NamedTuple):
    kind: Literal["number", "category", "other_categories", "null"]
    factor: str
    category: str | None = None
    baseline: str | None = None  # the category that the coefficient is relative to


@dataclass(frozen=True)
class Design:
    """Linearly independent columns: the intercept, one for each of `terms`, and last the membership."""

    matrix: FloatArray  # the terms are standardized
    terms: list[Term]
    scales: FloatArray  # the standard deviation of each term, and 1 for the membership
    subject_codes: IntArray


@dataclass(frozen=True)
class RegressionFit:
    """Each array has one element for each term of the design, and a last one for the membership."""

    method: Literal["logit", "firth", "ols"]
    coefficients: FloatArray
    standard_errors: FloatArray
    # The mean change of the prediction from being a member, over the members and over all rows.
    group_marginal_effect: float
    overall_marginal_effect: float
    log_likelihood: float | None = None
    r_squared: float | None = None

    @property
    def p_values(self) -> FloatArray:
        """Wald's, and NaN for an exact fit."""
        errors = np.where(self.standard_errors > 0, self.standard_errors, np.nan)
        return np.asarray(2 * stats.norm.sf(np.abs(self.coefficients) / errors))


def build_design(
    factors: pd.DataFrame, member_mask: BoolArray, subject_codes: IntArray, min_subjects: int
) -> Design | None:
    """Return the design of a regression on `factors` and `member_mask`, or None if the factors span the membership.

    No term sets fewer than `min_subjects` subjects apart from the rest, since its coefficient would disclose them.
    """
    candidates: dict[Term, FloatArray] = {}
    for name, column in factors.items():
        if pd.api.types.is_numeric_dtype(column):
            candidates |= _encode_number(name, column.to_numpy(float))
        else:
            candidates |= _encode_category(name, column, subject_codes, min_subjects)
    columns = {
        term: values for term, values in candidates.items() if _count_minority(values, subject_codes) >= min_subjects
    }
    scales = np.array([*(values.std() for values in columns.values()), 1])
    standardized = ((values - values.mean()) / values.std() for values in columns.values())
    matrix = np.column_stack([np.ones(len(factors)), *standardized, member_mask])
    independent_mask = _mark_independent_columns(matrix)
    if not independent_mask[-1] or independent_mask.sum() >= len(matrix):
        return None
    terms = [term for term, is_independent in zip(columns, independent_mask[1:-1], strict=True) if is_independent]
    return Design(matrix[:, independent_mask], terms, scales[independent_mask[1:]], subject_codes)


def fit_logit(design: Design, values: FloatArray) -> RegressionFit:
    """Fit a logit of the binary `values` by maximum likelihood, or with Firth's correction if the data separate."""
    from statsmodels.discrete.discrete_model import Logit

    model = Logit(values, design.matrix, check_rank=False)
    parameters = _fit_maximum_likelihood(model)
    method: Literal["logit", "firth"] = "firth" if parameters is None else "logit"
    if parameters is None:
        parameters = _fit_firth(design.matrix, values)
    margins = design.matrix @ parameters
    probabilities = special.expit(margins)
    covariance = np.linalg.pinv(_compute_information(design.matrix, probabilities), hermitian=True)
    variances = np.diag(covariance)
    if _has_repeated_subjects(design):
        influences = design.matrix * (values - probabilities)[:, None] @ covariance
        clustered = [np.sum(np.bincount(design.subject_codes, column) ** 2) for column in influences.T]
        variances = np.maximum(variances, clustered)
    member_mask = design.matrix[:, -1] == 1
    reference_margins = margins - member_mask * parameters[-1]
    effects = special.expit(reference_margins + parameters[-1]) - special.expit(reference_margins)
    return RegressionFit(
        method,
        parameters[1:] / design.scales,
        np.sqrt(variances[1:]) / design.scales,
        float(effects[member_mask].mean()),
        float(effects.mean()),
        log_likelihood=_compute_log_likelihood(margins, values),
    )


def fit_ols(design: Design, values: FloatArray) -> RegressionFit:
    """Fit `values` by least squares. The standard errors are HC1, or clustered if subjects repeat."""
    from statsmodels.regression.linear_model import OLS

    model = OLS(values - values.mean(), design.matrix, hasconst=True)
    if _has_repeated_subjects(design):
        result = model.fit(cov_type="cluster", cov_kwds={"groups": design.subject_codes})
    else:
        result = model.fit(cov_type="HC1")
    # An exact rule leaves only rounding errors, whose ratios would look like test statistics.
    coefficients, errors = (
        np.where(np.abs(estimates) > _TOLERANCE * values.std(), estimates, 0)[1:] / design.scales
        for estimates in (result.params, np.sqrt(np.abs(np.diag(result.cov_params()))))
    )
    effect, r_squared = float(coefficients[-1]), float(result.rsquared) if np.ptp(values) else None
    return RegressionFit("ols", coefficients, errors, effect, effect, r_squared=r_squared)


def _encode_number(name: str, values: FloatArray) -> dict[Term, FloatArray]:
    null_mask = np.isnan(values)
    if null_mask.all():
        return {}
    filled = np.where(null_mask, np.median(values[~null_mask]), values)
    return {Term("number", name): filled, Term("null", name): null_mask.astype(float)}


def _encode_category(
    name: str, column: pd.Series, subject_codes: IntArray, min_subjects: int
) -> dict[Term, FloatArray]:
    """Return an indicator for each large category but the largest, and one for all small categories together."""
    codes, categories = pd.factorize(column, sort=True, use_na_sentinel=False)
    subject_counts = np.bincount(np.unique(subject_codes * len(categories) + codes) % len(categories))
    largest = np.argsort(-subject_counts, kind="stable")[: _MAX_CATEGORY_TERMS + 1]
    large_codes = largest[subject_counts[largest] >= min_subjects]
    if not len(large_codes):
        return {}
    baseline, *labels = (None if pd.isna(categories[code]) else str(categories[code]) for code in large_codes)
    masks = {
        Term("null" if label is None else "category", name, label, baseline): codes == code
        for label, code in zip(labels, large_codes[1:], strict=True)
    }
    masks[Term("other_categories", name, None, baseline)] = ~np.isin(codes, large_codes)
    return {term: mask.astype(float) for term, mask in masks.items()}


def _count_minority(values: FloatArray, subject_codes: IntArray) -> int:
    """Return the number of subjects with a value other than the median, which is the mode of a near-constant column."""
    median = np.partition(values, len(values) // 2)[len(values) // 2]
    return int(np.count_nonzero(np.bincount(subject_codes[values != median])))


def _mark_independent_columns(matrix: FloatArray) -> BoolArray:
    """Return the mask of the columns that are no linear combination of earlier ones."""
    gram = matrix.T @ matrix
    independent_mask = np.zeros(len(gram), bool)
    for index in range(len(gram)):
        if gram[index, index] > _TOLERANCE * len(matrix):
            independent_mask[index] = True
            gram = gram - np.outer(gram[index], gram[index]) / gram[index, index]
    return independent_mask


def _has_repeated_subjects(design: Design) -> bool:
    return bool(np.bincount(design.subject_codes).max() > 1)


def _fit_maximum_likelihood(model: Any) -> FloatArray | None:
    """Return the parameters, or None if they do not converge."""
    from statsmodels.tools.sm_exceptions import ModelWarning

    with warnings.catch_warnings(action="ignore", category=ModelWarning), np.errstate(all="ignore"):
        try:
            result = model.fit(maxiter=_MAX_NEWTON_ITERATIONS, disp=False)
        except np.linalg.LinAlgError:
            return None
    return np.asarray(result.params) if result.mle_retvals["converged"] and np.isfinite(result.params).all() else None


def _fit_firth(matrix: FloatArray, values: FloatArray) -> FloatArray:
    """Maximize the likelihood penalized by Jeffreys' prior, by Fisher scoring with step halving (Firth, 1993)."""

    def evaluate_objective(parameters: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        margins = matrix @ parameters
        probabilities = special.expit(margins)
        information = _compute_information(matrix, probabilities)
        penalty = np.linalg.slogdet(information)[1] / 2
        return _compute_log_likelihood(margins, values) + penalty, probabilities, information

    parameters = np.zeros(matrix.shape[1])
    objective, probabilities, information = evaluate_objective(parameters)
    for _ in range(_MAX_FIRTH_ITERATIONS):
        covariance = np.linalg.pinv(information, hermitian=True)
        leverages = probabilities * (1 - probabilities) * np.einsum("ij,ij->i", matrix @ covariance, matrix)
        score = matrix.T @ (values - probabilities + leverages * (0.5 - probabilities))
        step = covariance @ score
        while score @ step > _TOLERANCE and not (candidate := evaluate_objective(parameters + step))[0] > objective:
            step /= 2
        if score @ step <= _TOLERANCE:
            break
        parameters += step
        objective, probabilities, information = candidate
    return parameters


def _compute_information(matrix: FloatArray, probabilities: FloatArray) -> FloatArray:
    return np.asarray(matrix.T * (probabilities * (1 - probabilities)) @ matrix)


def _compute_log_likelihood(margins: FloatArray, values: FloatArray) -> float:
    return float(-np.logaddexp(0, np.where(values == 1, -margins, margins)).sum())
