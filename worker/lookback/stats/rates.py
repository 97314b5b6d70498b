"""The interval and the binomial distribution of a single proportion."""

from typing import Any

import numpy as np
from scipy import special

from lookback.stats.comparisons import compute_wilson_interval
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedRate


def estimate_proportion(count: float, n: float, confidence: float = 0.95, design_effect: float = 1) -> dict[str, Any]:
    """Return the fields of a `Measure` for `count` / `n`, with Wilson's interval."""
    if n == 0:
        return {"count": 0, "n": 0}
    rate = Rate(np.array([count], float), np.array([n], float))
    interval = compute_wilson_interval(rate.apply_design_effect(design_effect), confidence)
    return {**interval.get_fields(0), "count": count, "n": n, "confidence": confidence}


def estimate_weighted_proportion(
    rate: WeightedRate, confidence: float = 0.95, design_effect: float = 1
) -> dict[str, Any]:
    """Return `estimate_proportion` of a scalar `rate`, with the design effect of its weights too."""
    return estimate_proportion(rate.k, rate.n, confidence, design_effect * rate.weight_effect)


def compute_binomial_cdf(count: Any, n: Any, probability: Any, design_effect: Any = 1) -> Any:
    """Return the probability of at most `count` events in `n` trials. The counts may be fractional."""
    count, n = count / design_effect, n / design_effect
    return np.where(count < n, special.betaincc(count + 1, n - count, probability), 1.0)[()]
