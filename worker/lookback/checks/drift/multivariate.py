"""Joint drift: the held-out AUC of a classifier that separates the period's records from the reference's."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.cohorts.booked import is_booked_reference, select_booked
from lookback.analysis.cohorts.periods import load_reference
from lookback.analysis.self_weighting import count_self_weighting_rows, mark_self_weighting_rows
from lookback.analysis.summaries.feature_samples import draw_feature_sample
from lookback.results.details.drift import JointDriftDetail
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.cross_fitting import REPRODUCIBLE_BOOSTING
from lookback.stats.distribution import ScoresByOutcome
from lookback.stats.ranking import estimate_auc

_REFERENCE_PURPOSE = "joint drift reference"
_MIN_SIDE_SIZE = 100
_MAX_CATEGORIES = 30
_TREE_COUNT = 30
_BOOSTING_PARAMETERS = REPRODUCIBLE_BOOSTING | {
    "objective": "binary",
    "learning_rate": 0.25,
    "num_leaves": 16,
    "max_bin": 32,
    "min_data_per_group": 20,
    "enable_bundle": False,
}


def measure_joint_drift(context: AuditContext, confidence: float) -> CheckOutput:
    if len(_list_joint_features(context)) >= 2:
        yield estimate_joint_drift(context, confidence)


def estimate_joint_drift(
    context: AuditContext, confidence: float, equalized_features: Collection[str] = ()
) -> RawMeasure:
    """Each of `equalized_features` is replaced by its rank within its side, which leaves only its dependence."""
    reference, names = load_reference(context), _list_joint_features(context)
    assert reference is not None
    current = select_booked(context) if is_booked_reference(context, reference) else context
    # Separate purposes keep the two samples independent where both sides have the same keys.
    sides = {"joint drift": current, _REFERENCE_PURPOSE: reference.context}
    side_size = min(context.system.samples.joint_drift // 2, *map(count_self_weighting_rows, sides.values()))
    if side_size < _MIN_SIDE_SIZE:
        unit = ", counted in units of the largest weight" if context.system.log.weight else ""
        return RawMeasure("drift", "joint_auc", missing=f"at least {_MIN_SIDE_SIZE} records on each side{unit}")
    samples = [_draw_features(side, purpose)[names].head(side_size) for purpose, side in sides.items()]
    features = pd.concat(samples, ignore_index=True)
    categorical_mask = np.array([not context.system.features[name].is_numeric for name in names])
    inputs = np.column_stack(list(map(_encode_column, (features[name] for name in names), categorical_mask)))
    for index in (index for index, name in enumerate(names) if name in equalized_features):
        tie_breakers = context.create_rng(f"joint drift ties {names[index]}").random((2, side_size))
        inputs[:, index] = np.lexsort((tie_breakers, inputs[:, index].reshape(2, -1))).argsort().ravel()
        categorical_mask[index] = False
    labels = np.arange(2 * side_size) < side_size
    test_mask = np.tile(np.arange(side_size) % 2 == 1, 2)
    scores = _fit_and_score(inputs[~test_mask], labels[~test_mask], categorical_mask, inputs[test_mask])
    fields = estimate_auc(ScoresByOutcome.from_values(scores, labels[test_mask]), confidence)
    detail = JointDriftDetail(against=reference.name, sample=len(labels))
    return RawMeasure("drift", "joint_auc", **fields, detail=detail)


def summarize_joint_reference(side: AuditContext) -> None:
    """Compute the statistics that `estimate_joint_drift` needs of the previous period."""
    if not side.system.reference and len(side.system.features) >= 2:
        count_self_weighting_rows(side)
        _draw_features(side, _REFERENCE_PURPOSE)


def _draw_features(side: AuditContext, purpose: str) -> pd.DataFrame:
    return draw_feature_sample(side, purpose, side.system.samples.joint_drift // 2, mark_self_weighting_rows).features


def _list_joint_features(context: AuditContext) -> list[str]:
    reference = load_reference(context)
    return [name for name in reference.features if context.system.features[name].drift] if reference else []


def _encode_column(column: pd.Series, is_categorical: bool) -> NDArray[np.float32]:
    """Return `column` as numbers. A category's code is its frequency rank, capped at _MAX_CATEGORIES."""
    if not is_categorical:
        return np.asarray(column, np.float32)
    codes = pd.factorize(column)[0]
    ranks = np.argsort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"))
    return np.asarray(np.append(np.minimum(ranks, _MAX_CATEGORIES), np.nan)[codes], np.float32)


def _fit_and_score(
    train_inputs: NDArray[np.float32], labels: BoolArray, categorical_mask: BoolArray, test_inputs: NDArray[np.float32]
) -> FloatArray:
    import lightgbm

    category_columns = np.flatnonzero(categorical_mask).tolist()
    training = lightgbm.Dataset(train_inputs, labels, categorical_feature=category_columns)
    booster = lightgbm.train(_BOOSTING_PARAMETERS, training, _TREE_COUNT)
    return np.asarray(booster.predict(test_inputs, raw_score=True, num_threads=1))
