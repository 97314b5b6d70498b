"""Paired estimates of how a candidate's decisions differ from those of the model in use."""

from typing import NamedTuple

import numpy as np

from lookback.checks.fairness.alternatives.splits import Split
from lookback.results import Group
from lookback.stats.arrays import BoolArray, FloatArray


class Comparison(NamedTuple):
    group: Group
    reference: Group


class RatioChange(NamedTuple):
    baseline: float
    value: float
    value_error: float  # the standard error of `value`
    gain_error: float  # the standard error of `value` - `baseline`

    @property
    def gain(self) -> float:
        """The decrease in disparity. A ratio above 1 is a disparity against the reference."""
        return _to_parity(self.value) - _to_parity(self.baseline)


class Loss(NamedTuple):
    value: float
    error: float  # the standard error


def estimate_ratio_change(split: Split, comparison: Comparison, decisions: BoolArray) -> RatioChange:
    """Compare the impact ratio under `decisions` with the model's. It is NaN if the reference's rate is 0."""
    weights = [split.get_group_weights(group) for group in comparison]
    baseline, baseline_influence = _estimate_ratio(split.decisions, *weights)
    value, influence = _estimate_ratio(decisions, *weights)
    return RatioChange(baseline, value, _compute_norm(influence), _compute_norm(influence - baseline_influence))


def compute_ratio(split: Split, comparison: Comparison, decisions: BoolArray) -> float:
    rate, reference_rate = (_compute_rate(decisions, split.get_group_weights(group)) for group in comparison)
    return rate / reference_rate if reference_rate > 0 else np.nan


def estimate_loss(split: Split, decisions: BoolArray, labels: FloatArray) -> Loss:
    """Return how much less often `decisions` equal `labels` than the model's do. `labels` may be probabilities."""
    losses = (split.decisions.astype(float) - decisions) * (2 * labels - 1)
    value = float((split.weights * losses).mean())
    return Loss(value, _compute_norm(split.weights * (losses - value)) / len(split))


def compute_lottery_gain(split: Split, baseline_ratio: float, loss: float) -> float:
    """Return the gain from deciding at random for as many subjects as would cost `loss`.

    Any model gets closer to parity as it gets less accurate, so only a larger gain makes a candidate better.
    """
    if loss <= 0:
        return 0
    rate = split.favourable_weight / len(split)
    full_loss = float((split.weights * (split.decisions - rate) * (2 * split.labels - 1)).mean())
    return (1 - baseline_ratio) * loss / max(full_loss, loss)


def _compute_rate(decisions: BoolArray, weights: FloatArray) -> float:
    total = weights.sum()
    return float((weights * decisions).sum() / total) if total > 0 else np.nan


def _estimate_ratio(
    decisions: BoolArray, weights: FloatArray, reference_weights: FloatArray
) -> tuple[float, FloatArray]:
    """Return the ratio of two groups' rates, and each row's influence on it."""
    rate, reference_rate = _compute_rate(decisions, weights), _compute_rate(decisions, reference_weights)
    if np.isnan(rate) or not reference_rate > 0:
        return np.nan, np.full(len(decisions), np.nan)
    ratio = rate / reference_rate
    reference_influence = reference_weights * (decisions - reference_rate) / reference_weights.sum()
    return ratio, (weights * (decisions - rate) / weights.sum() - ratio * reference_influence) / reference_rate


def _compute_norm(values: FloatArray) -> float:
    # `np.linalg.norm` calls BLAS, whose sums depend on the number of threads.
    return float(np.sqrt(np.square(values).sum()))


def _to_parity(ratio: float) -> float:
    return 1 / ratio if ratio > 1 else ratio
