"""Measures how well the features predict each protected attribute, on the held-out half of a sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.categories import RARE_CATEGORY
from lookback.analysis.membership import get_protected_groups
from lookback.analysis.sampling import draw_stratified_sample, hash_rows, select_sample_rows
from lookback.analysis.scoring.special_codes import get_quantities
from lookback.analysis.self_weighting import count_self_weighting_rows, mark_self_weighting_rows
from lookback.analysis.subjects import count_period_subjects
from lookback.checks.fairness.contrasts import build_measure
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.stats.arrays import BoolArray, IntArray
from lookback.stats.multiple_testing import get_bonferroni_confidence, get_critical_value
from lookback.stats.native_threads import disable_native_threads
from lookback.stats.target_encoding import LevelMatrix, RankTests

_MIN_CLASS_SIZE = 20  # of the members and of the non-members, in each half
_MIN_SAMPLE_SIZE = 4 * _MIN_CLASS_SIZE
_MAX_GROUPS = 6  # the largest of each attribute
_MAX_JOINT_FEATURES = 30
_BIN_COUNT = 10
_FOLD_COUNT = 3


def measure_proxy_strength(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield, for each feature and for all together, the highest AUC with which it separates a group from the rest."""
    system = context.system
    if not system.features:
        yield build_measure("proxy_strength", missing="the model's inputs, under [features]")
        return
    if context.is_weighted and count_self_weighting_rows(context) < _MIN_SAMPLE_SIZE <= count_period_subjects(context):
        missing = f"at least {_MIN_SAMPLE_SIZE} records, counted in units of the largest weight"
        yield build_measure("proxy_strength", missing=missing)
        return
    # One row for each subject, because a subject in both halves would be memorized.
    sample = draw_stratified_sample(context, "proxies", system.samples.proxies, mark_self_weighting_rows)
    # The oversampled groups come last in the sample's own order, so the halves need an independent one.
    sample = select_sample_rows(sample, np.argsort(hash_rows(sample, "proxy halves"), kind="stable"))
    binned = pd.DataFrame({name: _discretize_column(column) for name, column in get_quantities(sample).items()})
    for attribute, labels in get_protected_groups(sample).items():
        # A feature that is the attribute itself is not a proxy. The stress check's swap test covers it.
        source_features = system.get_source_features(attribute)
        features = [name for name in system.features if name not in source_features]
        known_mask = (labels != UNKNOWN_GROUP).to_numpy()
        if features:
            yield from _measure_attribute_proxies(attribute, labels.array[known_mask], binned.loc[known_mask, features])


def _discretize_column(column: pd.Series) -> IntArray:
    """Return the code of each value's category or quantile bin, from 1, with 0 for a null."""
    if column.dtype == "category":
        return np.asarray(column.array.codes, np.intp) + 1
    values = column.to_numpy()
    null_mask = np.isnan(values)
    edges = [] if null_mask.all() else np.quantile(values[~null_mask], np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    return np.where(null_mask, 0, np.searchsorted(edges, values) + 1)


def _measure_attribute_proxies(
    attribute: str, labels: pd.Categorical, binned_features: pd.DataFrame
) -> Iterator[RawMeasure]:
    split_index = len(labels) // 2
    if not (member_masks := _select_testable_groups(labels, split_index)):
        return
    confidence = get_bonferroni_confidence(0.05, len(member_masks))
    matrix = LevelMatrix(binned_features.to_numpy())
    tests = {name: _run_holdout_test(matrix, mask, split_index) for name, mask in member_masks.items()}
    for index, feature in enumerate([*binned_features.columns, None]):
        group_name = max(tests, key=lambda name: tests[name].aucs[index])
        test = tests[group_name]
        yield build_measure(
            "proxy_strength",
            {attribute: group_name},
            feature,
            **_compute_auc_interval(test.aucs[index], member_masks[group_name][split_index:], confidence),
            p=test.p_values[index],
            unit="AUC",
        )


def _select_testable_groups(labels: pd.Categorical, split_index: int) -> dict[str, BoolArray]:
    """Return the member mask of each of the largest groups that has enough rows on both sides of `split_index`.

    Of two groups only the smaller is returned, since both have the same AUC.
    """
    sizes = labels.value_counts().drop(RARE_CATEGORY, errors="ignore")
    names = list(sizes[sizes > 0].sort_values(ascending=False, kind="stable").index)
    masks = {name: np.asarray(labels == name) for name in (names[1:] if len(names) == 2 else names[:_MAX_GROUPS])}
    return {
        name: mask
        for name, mask in masks.items()
        if all(min(half.sum(), (~half).sum()) >= _MIN_CLASS_SIZE for half in np.split(mask, [split_index]))
    }


def _run_holdout_test(matrix: LevelMatrix, member_mask: BoolArray, split_index: int) -> RankTests:
    """Fit predictors of `member_mask` on the rows before `split_index`, and test them on the rest.

    The result has one element for each feature, and a last one for all features together.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    train_rows, test_rows = np.split(np.arange(len(member_mask)), [split_index])
    folds = np.array_split(train_rows, _FOLD_COUNT)
    fold_counts = np.array([matrix.count_by_label(rows, member_mask) for rows in folds])
    train_counts = fold_counts.sum(axis=0)
    encodings = matrix.encode_levels(train_counts)
    single_tests = matrix.run_rank_tests(encodings, matrix.count_by_label(test_rows, member_mask))

    # Cross-fitting keeps the joint model from overfitting a feature with many categories, such as a postcode.
    fold_encodings = np.array([matrix.encode_levels(train_counts - counts) for counts in fold_counts])
    means, mean_squares = (
        matrix.sum_by_feature((fold_counts.sum(axis=1) * fold_encodings**power).sum(axis=0)) / split_index
        for power in (1, 2)
    )
    levels = matrix.levels[:, np.argsort(means**2 - mean_squares, kind="stable")[:_MAX_JOINT_FEATURES]]
    train_inputs = np.vstack([values[levels[rows]] for values, rows in zip(fold_encodings, folds, strict=True)])
    model = HistGradientBoostingClassifier(learning_rate=0.25, max_iter=20, max_leaf_nodes=8, early_stopping=False)
    with disable_native_threads():
        model.fit(train_inputs, member_mask[train_rows])
        test_scores = model.decision_function(encodings[levels[test_rows]])
    joint_scores, score_codes = np.unique(test_scores, return_inverse=True)
    joint_matrix = LevelMatrix(score_codes[:, None])
    joint_counts = joint_matrix.count_by_label(np.arange(len(test_rows)), member_mask[test_rows])
    return RankTests(*np.hstack([single_tests, joint_matrix.run_rank_tests(joint_scores, joint_counts)]))


def _compute_auc_interval(auc: float, member_mask: BoolArray, confidence: float) -> dict[str, Any]:
    """Return the measure fields for `auc`, with Birnbaum's distribution-free bound on its variance."""
    smaller_size = min(member_mask.sum(), (~member_mask).sum())
    half_width = get_critical_value(confidence) * np.sqrt(auc * (1 - auc) / smaller_size)
    return {
        "value": auc,
        "low": max(auc - half_width, 0),
        "high": min(auc + half_width, 1),
        "n": len(member_mask),
        "confidence": confidence,
    }
