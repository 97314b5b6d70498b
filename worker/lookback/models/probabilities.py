"""Conversion of scores to probabilities."""

import numpy as np
from numpy.typing import NDArray

from lookback.config.values import SCORE_TOLERANCE

_MAX_OUT_OF_RANGE_RATE = 0.01  # allows for sentinel values, such as -1 or 999 for "not scored"


def is_probability_scale(scores: NDArray[np.float64], counts: NDArray[np.int64] | None = None) -> bool:
    """Return whether `scores`, each repeated `counts` times, are probabilities and not points, margins or flags."""
    scored_mask = ~np.isnan(scores)
    counts = np.ones(len(scores), np.int64) if counts is None else counts
    out_of_range_count = counts[scored_mask & ~_is_in_range(scores)].sum()
    has_fractions = ((scores > 0) & (scores < 1)).any()
    return bool(has_fractions and out_of_range_count <= _MAX_OUT_OF_RANGE_RATE * counts[scored_mask].sum())


def to_favourable_probability(scores: NDArray[np.float64], sign: int) -> NDArray[np.float64]:
    """Return the probability of the favourable outcome for each score, or NaN if it is out of range.

    `sign` is 1 if higher scores are favourable, and -1 if lower ones are.
    """
    probabilities = np.where(_is_in_range(scores), scores.clip(0, 1), np.nan)
    return probabilities if sign > 0 else 1 - probabilities


def _is_in_range(scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (scores >= -SCORE_TOLERANCE) & (scores <= 1 + SCORE_TOLERANCE)
