"""The area under the ROC curve, its correction for range restriction, and the difference of two."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from lookback.stats.distribution import Distribution, ScoresByOutcome, count_grid_steps
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.two_sample import estimate_ks_distance
from lookback.stats.weights import MIN_LINEARIZED_SIZE

_AUC_CLIP = 1e-12


def estimate_auc(scores: ScoresByOutcome, confidence: float = 0.95, design_effect: float = 1) -> dict[str, Any]:
    """Return the fields of a `Measure` for the AUC, with the Mann-Whitney test against 0.5.

    The interval is DeLong's, on the log-odds scale, with a t quantile because a rare outcome gives few placements to
    estimate the variance from. Ties make the test conservative.
    """
    positives, negatives = scores.positives.align_with(scores.negatives)
    weight_effects = np.array([side.total.weight_effect for side in (positives, negatives)])
    effective_sizes = np.array([positives.size, negatives.size]) / weight_effects
    if (smaller_size := float(effective_sizes.min())) < 2:
        return {"n": scores.size}
    auc, positive_variance = _summarize_placements(positives, negatives)
    _, negative_variance = _summarize_placements(negatives, positives)
    standard_error = (design_effect * (positive_variance + negative_variance)) ** 0.5
    null_error = (design_effect * (effective_sizes.sum() + 1) / (12 * effective_sizes.prod())) ** 0.5
    if standard_error > 0:
        critical_value = stats.t.isf((1 - confidence) / 2, max(smaller_size / design_effect - 1, 1))
        margin = critical_value * standard_error / (auc * (1 - auc))
        low, high = special.expit(special.logit(auc) + np.array([-margin, margin]))
    else:
        # With all scores tied or perfectly separated, bound the probability of an exception that was not observed.
        exception_probability = 1 - ((1 - confidence) / 2) ** (design_effect / smaller_size)
        low, high = auc * (1 - exception_probability), auc + (1 - auc) * exception_probability
    return {
        "value": auc,
        "low": low,
        "high": high,
        "n": scores.size,
        "p": 2 * special.ndtr(-abs(auc - 0.5) / null_error),
        "confidence": confidence,
        "grid_steps": count_grid_steps(*scores),
    }


def estimate_gini(scores: ScoresByOutcome, confidence: float = 0.95, design_effect: float = 1) -> dict[str, Any]:
    """Return the fields of a `Measure` for the Gini coefficient (the accuracy ratio), which is 2 AUC - 1."""
    fields = estimate_auc(scores, confidence, design_effect)
    bounds: dict[str, Any] = {name: 2 * fields[name] - 1 for name in ("value", "low", "high") if name in fields}
    return {"n": scores.size, "grid_steps": fields.get("grid_steps"), **bounds}


def estimate_separation(scores: ScoresByOutcome, confidence: float = 0.95, design_effect: float = 1) -> dict[str, Any]:
    """Return the fields of a `Measure` for the Kolmogorov-Smirnov distance between the scores of the two outcomes."""
    fields = estimate_ks_distance(scores.positives, scores.negatives, confidence, design_effect)
    return {"n": scores.size} | {name: fields[name] for name in ("value", "low", "high", "grid_steps")}


def scale_auc(fields: dict[str, Any], factor: float) -> dict[str, Any]:
    """Return `fields` of `estimate_auc` for scores with `factor` times the spread, and the same slope on the outcome.

    The probit of an AUC is about proportional to the spread of the scores, as in Thorndike's range correction.
    """
    if factor == 1:
        return fields
    names = ("value", "low", "high")
    probits = special.ndtri(np.clip([fields[name] for name in names], _AUC_CLIP, 1 - _AUC_CLIP))
    return fields | dict(zip(names, special.ndtr(factor * probits).tolist(), strict=True))


def estimate_auc_change(current: dict[str, Any], previous: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Measure` for `current` minus `previous`, two independent results of `estimate_auc`.

    The interval combines theirs by Zou and Donner's method (MOVER). The test is significant if that excludes 0.
    """
    change, confidence = current["value"] - previous["value"], current["confidence"]
    lower_margin = np.hypot(current["value"] - current["low"], previous["high"] - previous["value"])
    upper_margin = np.hypot(current["high"] - current["value"], previous["value"] - previous["low"])
    standard_error = (upper_margin if change < 0 else lower_margin) / get_critical_value(confidence)
    return {
        "value": change,
        "low": change - lower_margin,
        "high": change + upper_margin,
        "n": current["n"],
        "p": 2 * special.ndtr(-abs(change) / standard_error),
        "confidence": confidence,
        "grid_steps": min(filter(None, (current["grid_steps"], previous["grid_steps"])), default=None),
    }


def compute_normal_scores(distribution: Distribution) -> NDArray[np.float64]:
    """Return the standard normal quantile of the mid-rank of each distinct value."""
    weights = distribution.weights
    return np.asarray(special.ndtri((weights.cumsum() - weights / 2) / weights.sum()))


def compute_mean_difference(values: NDArray[np.float64], counts: NDArray[Any]) -> float:
    """Return Gini's mean absolute difference of the ascending `values`, each repeated `counts` times."""
    proportions = counts.cumsum()[:-1] / counts.sum()
    return float(2 * np.sum(np.diff(values) * proportions * (1 - proportions)))


def _summarize_placements(scores: Distribution, reference: Distribution) -> tuple[float, float]:
    """Return the mean and its variance for the proportion of `reference` below each score. A tie counts as half."""
    ranks = reference.sum_weights_below(scores.values, "left") + reference.sum_weights_below(scores.values, "right")
    placements = ranks / (2 * reference.total.weights)
    if placements[0] == placements[-1]:  # they ascend, so they are all equal, which a rounded mean would hide
        return float(placements[0]), 0.0
    mean = np.average(placements, weights=scores.weights)
    squares, effective_size = (placements - mean) ** 2, scores.size / scores.total.weight_effect
    variance = np.average(squares, weights=scores.weights)
    if scores.weight_sums is not None:
        # By linearization, since Kish's size alone requires weights that are unrelated to the scores.
        linearized = np.average(squares, weights=scores.weighted_counts.squared_weights)
        variance = linearized if effective_size >= MIN_LINEARIZED_SIZE else max(variance, linearized)
    return float(mean), float(variance / (effective_size - 1))
