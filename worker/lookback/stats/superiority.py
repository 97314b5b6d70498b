"""Compares two distributions by rank, so that skew and outliers do not hide a shift."""

from typing import Any

import numpy as np
from scipy import special

from lookback.stats.distribution import Distribution, ScoresByOutcome
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.ranking import estimate_auc

_PROBABILITY_CLIP = 1e-9


def estimate_rank_gap(
    group: Distribution, reference: Distribution, confidence: float, design_effect: float
) -> dict[str, Any]:
    """Return the fields of a `Measure` for the probability of superiority of `group`, as its normal equivalent.

    That is the difference in means, in standard deviations, of two normal distributions with the same probability.
    There are no fields if the effective size of either side is below 2.
    """
    fields = estimate_auc(ScoresByOutcome(group, reference), confidence, design_effect)
    if "value" not in fields:
        return {}
    probabilities = np.clip(
        [fields[name] for name in ("value", "low", "high")], _PROBABILITY_CLIP, 1 - _PROBABILITY_CLIP
    )
    value, low, high = (np.sqrt(2) * special.ndtri(probabilities)).tolist()
    # The Mann-Whitney test rejects too often if the spreads differ, so the interval must exclude 0 as well.
    standard_error = (value - low if value > 0 else high - value) / get_critical_value(confidence)
    p_value = max(fields["p"], 2 * special.ndtr(-abs(value) / standard_error))
    return {
        "value": value,
        "low": low,
        "high": high,
        "p": p_value,
        "confidence": confidence,
        "grid_steps": fields["grid_steps"],
    }
