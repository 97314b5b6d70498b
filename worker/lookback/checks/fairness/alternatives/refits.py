"""Candidates from Fairlearn's reductions: boosted trees on top of the model, fitted under a parity constraint."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from lookback.analysis import Shard
from lookback.analysis.estimated.group_weights import get_group_weights
from lookback.analysis.sampling import hash_rows
from lookback.checks.fairness.alternatives.candidates import Candidate
from lookback.checks.fairness.alternatives.estimates import Comparison
from lookback.checks.fairness.alternatives.screening import OutcomeModel, find_threshold
from lookback.checks.fairness.alternatives.splits import Split
from lookback.results import Group
from lookback.results.alternatives import ModelChange
from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.cross_fitting import REPRODUCIBLE_BOOSTING

_MIN_ROWS = 250
# Each is the difference between the two groups' costs of a refusal, where a wrong decision costs 1.
_GRID_STRENGTHS = (0.4, 1.0)
# These fill the frontier between the grid points without training.
_CORRECTION_SCALES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_GROUP, _REFERENCE, _OTHER = range(3)
_MAX_NAMED_FEATURES = 3
_TREE_COUNT = 25
_BOOSTING_PARAMETERS = REPRODUCIBLE_BOOSTING | {
    "objective": "binary",
    "learning_rate": 0.2,
    "num_leaves": 8,
    "max_bin": 63,
    "min_data_in_leaf": 40,
    "lambda_l2": 5.0,
}


@dataclass
class _CorrectionTrees:
    """The estimator for `GridSearch`. The last two columns of its inputs are a row's weight and initial log-odds."""

    categorical_indices: list[int]
    booster: Any = None
    corrections_by_split: dict[Split, FloatArray] = field(default_factory=dict)

    def fit(self, inputs: FloatArray, labels: Any, sample_weight: Any) -> Self:
        import lightgbm

        dataset = lightgbm.Dataset(
            np.ascontiguousarray(inputs[:, :-2]),
            np.asarray(labels),
            weight=np.asarray(sample_weight) * inputs[:, -2],
            init_score=inputs[:, -1].copy(),
            categorical_feature=self.categorical_indices,
        )
        self.booster = lightgbm.train(_BOOSTING_PARAMETERS, dataset, _TREE_COUNT)
        return self

    def predict(self, inputs: FloatArray) -> IntArray:
        return (inputs[:, -1] + self.predict_corrections(inputs[:, :-2]) > 0).astype(np.intp)

    def predict_corrections(self, features: FloatArray) -> FloatArray:
        return np.asarray(self.booster.predict(np.ascontiguousarray(features), raw_score=True, num_threads=1))


def list_refits(
    split: Split, comparison: Comparison, columns: Sequence[int], outcome_model: OutcomeModel
) -> Iterator[Candidate]:
    """Yield the models that `GridSearch` fits on `columns` of `split`, each with several scales of its trees.

    A scorecard has none: with trees on top, it would not be a table of points.
    """
    if len(split) < _MIN_ROWS or not columns or split.model.explainer.reason_candidates.scorecard:
        return
    from fairlearn.reductions import DemographicParity, GridSearch

    group_codes = _draw_group_codes(split.sample, comparison)
    proportion, reference_proportion = np.bincount(group_codes, minlength=_OTHER)[:_OTHER] / len(split)
    if not (proportion and reference_proportion):
        return
    multipliers = np.array(_GRID_STRENGTHS) * proportion * reference_proportion / (proportion + reference_proportion)
    index = pd.MultiIndex.from_product([["+", "-"], ["all"], np.unique(group_codes)])
    grid = pd.DataFrame(0.0, index, range(len(multipliers)))
    grid.loc["-", "all", _GROUP] = grid.loc["+", "all", _REFERENCE] = multipliers

    # Each row occurs with both labels, weighted by their probabilities, so that the trees fit no noise in outcomes.
    # The log-odds are centered on the cut-off, since the reduction classifies at 0.
    log_odds = outcome_model.compute_log_odds(split)
    log_odds = log_odds - find_threshold(split, log_odds)
    features = split.rows[:, columns]
    inputs = np.vstack(
        [np.column_stack([features, split.weights * expit(sign * log_odds), log_odds]) for sign in (-1, 1)]
    )
    scorer = split.model.scorer
    estimator = _CorrectionTrees(np.flatnonzero(~scorer.numeric_mask[list(columns)]).tolist())
    search = GridSearch(estimator, DemographicParity(), grid=grid)
    # Fairlearn 0.15 enlarges a Series by assignment, which pandas deprecates.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        search.fit(inputs, np.repeat([0, 1], len(split)), sensitive_features=np.tile(group_codes, 2))

    for trees, multiplier in zip(search.predictors_, multipliers, strict=True):
        gains = trees.booster.feature_importance("gain")
        indices = [index for index in np.argsort(-gains, kind="stable") if gains[index] > 0.1 * gains.sum()]
        names = [scorer.feature_names[columns[index]] for index in indices[:_MAX_NAMED_FEATURES]]
        for scale in _CORRECTION_SCALES if gains.any() else ():
            change = ModelChange("refit", float(f"{multiplier * scale:.2g}"), features=names)
            yield Candidate("refit", [change], partial(_compute_margins, outcome_model, trees, columns, scale))


def _compute_margins(
    outcome_model: OutcomeModel, trees: _CorrectionTrees, columns: Sequence[int], scale: float, split: Split
) -> FloatArray:
    if split not in trees.corrections_by_split:
        trees.corrections_by_split[split] = trees.predict_corrections(split.rows[:, columns])
    return outcome_model.compute_log_odds(split) + scale * trees.corrections_by_split[split]


def _draw_group_codes(sample: Shard, comparison: Comparison) -> IntArray:
    """Return the sensitive feature of the reduction: the group, the reference or neither.

    Fairlearn takes one group for each row. Drawing an estimated one from its probabilities gives the same expected
    constraint as weighting by them.
    """
    bounds = np.cumsum([_get_probabilities(sample, group) for group in comparison], axis=0)
    return np.asarray((hash_rows(sample, "alternatives-groups") >= bounds).sum(axis=0))


def _get_probabilities(sample: Shard, group: Group) -> FloatArray:
    estimates = sample.decisions.estimates
    probabilities = get_group_weights(sample, {key: name for key, name in group.items() if key not in estimates})
    for attribute in group.keys() & estimates.keys():
        probabilities *= estimates[attribute].probabilities[:, estimates[attribute].group_names.index(group[attribute])]
    return probabilities
