"""Finds the features that the search changes, and fits the outcome model that guides it. Both use the fit split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from lookback.checks.fairness.alternatives.estimates import Comparison
from lookback.checks.fairness.alternatives.splits import Split
from lookback.stats.arrays import FloatArray, IntArray

MAX_SCREENED_FEATURES = 16
MAX_CHANGED_FEATURES = 6
_BIN_COUNT = 10
_DECISION_SLOPE = 2  # log-odds for each unit of margin, where no outcomes determine it
_INVERSE_PENALTY = 0.1
_MARGIN_SCALE = 10  # the margin's column is scaled up, so that the penalty applies almost only to the effects


@dataclass(frozen=True)
class OutcomeModel:
    """The log-odds of a favourable outcome, as a linear function of the margin and of the effects of `columns`."""

    columns: Sequence[int]
    coefficients: Sequence[float]  # of the margin, then of each effect
    intercept: float

    @classmethod
    def from_outcomes(cls, split: Split, columns: Sequence[int]) -> Self:
        from sklearn.linear_model import LogisticRegression

        if len(np.unique(split.labels)) < 2:
            return cls.from_decisions(split)
        inputs = np.column_stack([split.margins * _MARGIN_SCALE, *map(split.compute_effect, columns)])
        regression = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky")
        margin_coefficient, *coefficients = regression.fit(inputs, split.labels, split.weights).coef_[0].tolist()
        return cls(columns, [margin_coefficient * _MARGIN_SCALE, *coefficients], float(regression.intercept_[0]))

    @classmethod
    def from_decisions(cls, split: Split) -> Self:
        return cls([], [_DECISION_SLOPE], -_DECISION_SLOPE * find_threshold(split, split.margins))

    def compute_log_odds(self, split: Split) -> FloatArray:
        terms = zip(self.coefficients, [split.margins, *map(split.compute_effect, self.columns)], strict=True)
        return np.asarray(self.intercept + sum(coefficient * values for coefficient, values in terms))

    def predict_probabilities(self, split: Split) -> FloatArray:
        return np.asarray(expit(self.compute_log_odds(split)))


def find_threshold(split: Split, margins: FloatArray) -> float:
    """Return the lowest of `margins` that is favourable at the rate of the model in use."""
    return float(margins[split.decide_at_same_rate(margins)].min(initial=margins.max()))


def select_associated_columns(split: Split, comparison: Comparison) -> list[int]:
    """Return up to MAX_SCREENED_FEATURES unprotected columns: those most associated with the group and the margin."""
    model, contrast = split.model, _compute_contrast(split, comparison)
    columns = [column for column in range(split.rows.shape[1]) if column not in model.protected_columns]
    if len(columns) <= MAX_SCREENED_FEATURES:
        return columns
    centered_margins = split.margins - split.margins.mean()

    def compute_association(column: int) -> float:
        codes = _bin_values(split.rows[:, column], is_numeric=model.scorer.numeric_mask[column])
        return _compute_explained_variance(codes, contrast) * _compute_explained_variance(codes, centered_margins)

    return sorted(sorted(columns, key=compute_association, reverse=True)[:MAX_SCREENED_FEATURES])


def rank_gap_drivers(split: Split, comparison: Comparison, columns: Sequence[int]) -> list[int]:
    """Return up to MAX_CHANGED_FEATURES of `columns` whose effects favour the reference, largest first."""
    contrast = _compute_contrast(split, comparison)
    gaps = {column: float((contrast * split.compute_effect(column)).sum()) for column in columns}
    return sorted((column for column in columns if gaps[column] < 0), key=gaps.__getitem__)[:MAX_CHANGED_FEATURES]


def _compute_contrast(split: Split, comparison: Comparison) -> FloatArray:
    """Return the coefficients of the rows in the group's mean less the reference's."""
    weights, reference_weights = map(split.get_group_weights, comparison)
    return np.asarray(weights / weights.sum() - reference_weights / reference_weights.sum())


def _bin_values(values: FloatArray, *, is_numeric: bool) -> IntArray:
    null_mask = np.isnan(values)
    if is_numeric and not null_mask.all():
        edges = np.quantile(values[~null_mask], np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="nearest")
        values = (np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")).astype(float)
    return np.where(null_mask, 0, values + 1).astype(np.intp)


def _compute_explained_variance(codes: IntArray, centered_values: FloatArray) -> float:
    """Return the sum of squares between the bins `codes`, less its expected value under independence."""
    counts, sums = np.bincount(codes), np.bincount(codes, centered_values)
    expected = (np.count_nonzero(counts) - 1) * np.square(centered_values).mean()
    return max(float((np.square(sums) / np.maximum(counts, 1)).sum() - expected), 0)
