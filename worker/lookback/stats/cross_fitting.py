"""Out-of-fold predictions from numeric and categorical factors: a linear model, then boosted trees on its margin."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

from lookback.parallel import get_thread_count
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.native_threads import disable_native_threads

FOLD_COUNT = 3
_MAX_SPLITS = 4
_SPLIT_ROW_BUDGET = 10_000  # the rows of all splits together
_VALIDATION_PROPORTION = 0.2  # of the training rows, which decide when boosting stops
_MIN_BOOSTING_ROWS = 60
_MAX_DENSE_COLUMNS = 100
_MAX_TREES = 150
_EARLY_STOPPING_ROUNDS = 5

# The penalties only keep the fits finite. Shrinking a category's effect would leave some of it in both residuals,
# where it would count as a gap between the groups.
_LOGIT_INVERSE_PENALTY = 10.0
_RIDGE_PENALTY = 1e-4

# LightGBM's parameters for the same trees on every machine.
REPRODUCIBLE_BOOSTING = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": 0, "verbosity": -1}
_BOOSTING_PARAMETERS = REPRODUCIBLE_BOOSTING | {
    "learning_rate": 0.3,
    "num_leaves": 8,
    "min_data_in_leaf": 10,
    "lambda_l2": 1.0,
    "max_delta_step": 4.0,  # a Newton step from a confident, wrong margin is otherwise unbounded
}


@dataclass(frozen=True)
class EncodedFactors:
    """The factors of some rows, as the inputs of both stages. The encoding uses no outcome and no group."""

    linear_inputs: Any  # an array, or a sparse matrix if it is wide
    numbers: FloatArray  # one column for each numeric factor, with NaN for null
    category_codes: NDArray[np.intp]  # one column for each categorical factor; null is a category

    @classmethod
    def from_frame(cls, factors: pd.DataFrame) -> Self:
        numeric = factors.select_dtypes("number")
        numbers = numeric.to_numpy(float)
        codes = [pd.factorize(factors[name], use_na_sentinel=False)[0] for name in factors if name not in numeric]
        columns = [column for values in numbers.T for column in _expand_number(values)]
        expanded = np.column_stack(columns or [np.zeros(len(factors))])
        if expanded.shape[1] + sum(c.max() + 1 for c in codes) <= _MAX_DENSE_COLUMNS:
            inputs = np.hstack([expanded, *(c[:, None] == np.arange(c.max() + 1) for c in codes)])
        else:
            indicators = (sparse.csr_array((np.ones(len(c)), (np.arange(len(c)), c))) for c in codes)
            inputs = sparse.hstack([sparse.csr_array(expanded), *indicators], format="csr")
        return cls(inputs, numbers, np.array(codes, np.intp).reshape(-1, len(factors)).T)


def get_split_count(row_count: int) -> int:
    """Return how many splits into folds to average. On a small log the estimate varies from one split to another."""
    return min(max(_SPLIT_ROW_BUDGET // max(row_count, 1), 1), _MAX_SPLITS)


def predict_out_of_fold(
    factors: EncodedFactors, values: FloatArray, fold_hashes: FloatArray, *, is_binary: bool
) -> FloatArray:
    """Predict each of `values` from the rows of the other folds, and average over the splits.

    `fold_hashes` has one row for each split, of uniform numbers in [0, 1) that are equal for all rows of a subject.
    The prediction is NaN for a row that, in every split, has a category that no other fold has.
    """
    center, scale = (0.0, 1.0) if is_binary else (values.mean(), values.std() or 1.0)
    standardized = (values - center) / scale
    totals, counts = np.zeros(len(values)), np.zeros(len(values))
    futures = []
    # Only the trees are fitted on threads, because scikit-learn changes the process's warning filters.
    with (
        disable_native_threads(),
        ThreadPoolExecutor(FOLD_COUNT if get_thread_count() > 1 else 1) as executor,
    ):
        for hashes in fold_hashes:
            folds, remainders = np.divmod(hashes * FOLD_COUNT, 1)
            for fold in range(FOLD_COUNT):
                training_mask = folds != fold
                test_mask = ~training_mask & _mark_seen_categories(factors, training_mask)
                if not (training_mask.any() and test_mask.any()):
                    continue
                margins = _fit_linear_margins(factors.linear_inputs, standardized, training_mask, is_binary=is_binary)
                masks = training_mask, training_mask & (remainders < _VALIDATION_PROPORTION), test_mask
                future = executor.submit(_predict_fold, factors, standardized, margins, *masks, is_binary=is_binary)
                futures.append((test_mask, future))
    for test_mask, future in futures:
        totals[test_mask] += future.result()
        counts[test_mask] += 1
    return np.asarray(center + scale * totals / np.where(counts > 0, counts, np.nan))


def _expand_number(values: FloatArray) -> list[FloatArray]:
    """Return the linear model's columns for one factor: its z-scores, its normal scores and a null indicator.

    The normal scores fit a rule on the logarithm of a skewed factor, which trees only approximate.
    """
    known_mask = ~np.isnan(values)
    columns = [] if known_mask.all() else [(~known_mask).astype(float)]
    known_values = values[known_mask]
    if len(known_values) and np.ptp(known_values) > 0:
        _, codes, counts = np.unique(known_values, return_inverse=True, return_counts=True)
        mean_ranks = np.cumsum(counts) - (counts - 1) / 2  # several times faster than scipy's rankdata
        normal_scores = special.ndtri(mean_ranks / (len(known_values) + 1))[codes]
        for scores in ((known_values - known_values.mean()) / known_values.std(), normal_scores):
            columns.append(np.zeros(len(values)))
            columns[-1][known_mask] = scores
    return columns


def _mark_seen_categories(factors: EncodedFactors, training_mask: BoolArray) -> BoolArray:
    seen_mask = np.ones(len(training_mask), bool)
    for codes in factors.category_codes.T:
        seen_mask &= np.bincount(codes, training_mask)[codes] > 0
    return seen_mask


def _predict_fold(
    factors: EncodedFactors,
    values: FloatArray,
    margins: FloatArray | None,
    training_mask: BoolArray,
    validation_mask: BoolArray,
    test_mask: BoolArray,
    *,
    is_binary: bool,
) -> FloatArray:
    if margins is None:
        return np.full(test_mask.sum(), values[training_mask][0])
    test_margins, boosting_mask = margins[test_mask], training_mask & ~validation_mask
    if boosting_mask.sum() >= _MIN_BOOSTING_ROWS and validation_mask.any():
        inputs = np.column_stack([factors.category_codes, factors.numbers, margins])
        category_count = factors.category_codes.shape[1]
        booster = _fit_trees(inputs, category_count, values, boosting_mask, validation_mask, is_binary=is_binary)
        test_margins += booster.predict(inputs[test_mask], raw_score=True, num_threads=1)
    return special.expit(test_margins) if is_binary else test_margins


def _fit_linear_margins(
    inputs: Any, values: FloatArray, training_mask: BoolArray, *, is_binary: bool
) -> FloatArray | None:
    """Fit a regression on the training rows, and return its margin for every row, or None if they are all equal."""
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    if np.ptp(values[training_mask]) == 0:
        return None
    if is_binary:
        solver = "newton-cg" if sparse.issparse(inputs) else "newton-cholesky"
        model = LogisticRegression(C=_LOGIT_INVERSE_PENALTY, solver=solver, tol=1e-5)
    else:
        model = Ridge(_RIDGE_PENALTY, tol=1e-8)
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # the trees continue from any margin
        config_context(assume_finite=True, skip_parameter_validation=True),  # on a small log, it outweighs the fit
    ):
        model.fit(inputs[training_mask], values[training_mask])
    return np.asarray(inputs @ model.coef_.ravel() + model.intercept_)


def _fit_trees(
    inputs: FloatArray,
    category_count: int,
    values: FloatArray,
    boosting_mask: BoolArray,
    validation_mask: BoolArray,
    *,
    is_binary: bool,
) -> Any:
    """Boost from the margin, which is the last column of `inputs`. The first `category_count` are category codes."""
    import lightgbm

    training, validation = (
        lightgbm.Dataset(
            inputs[mask], values[mask], init_score=inputs[mask, -1], categorical_feature=list(range(category_count))
        )
        for mask in (boosting_mask, validation_mask)
    )
    return lightgbm.train(
        _BOOSTING_PARAMETERS | {"objective": "binary" if is_binary else "l2"},
        training,
        _MAX_TREES,
        valid_sets=[validation],
        callbacks=[lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False, min_delta=1e-4)],
        keep_training_booster=True,  # skips a round trip through the model's text form
    )
