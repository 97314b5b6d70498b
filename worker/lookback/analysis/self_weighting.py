"""Thins weighted decisions to a self-weighting sample, for the estimators that fit a model and take no weights.

A row is kept with a probability proportional to its weight, so the kept rows are a simple random sample of the
population. Unweighted decisions are all kept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookback.analysis.context import AuditContext, Shard, statistic
from lookback.analysis.membership import get_cells, get_membership
from lookback.analysis.sampling import hash_rows, mark_representative_rows
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.weighted_counts import WeightedCounts


@dataclass(frozen=True)
class _Maxima:
    values: FloatArray

    def merge(self, other: Self) -> Self:
        return type(self)(np.maximum(self.values, other.values))


def get_max_weights(context: AuditContext) -> FloatArray:
    """Return the largest weight in each cell."""
    return _find_max_weights(context).values if context.is_weighted else np.ones(len(get_cells(context)))


def get_max_weight(context: AuditContext) -> float:
    return float(get_max_weights(context).max(initial=0)) if context.is_weighted else 1.0


def mark_thinned_rows(shard: Shard, base_probability: float = 0) -> BoolArray:
    """Return the mask of a self-weighting sample. `base_probability` is added to that of every row."""
    if not shard.context.is_weighted:
        return np.ones(len(shard), bool)
    probabilities = base_probability + shard.decisions.get_column("weight") / get_max_weight(shard.context)
    return np.asarray(hash_rows(shard, "self-weighting") < probabilities)


def mark_self_weighting_rows(shard: Shard, min_size: int = 0) -> BoolArray:
    """Return the mask of a self-weighting sample with at most one row of each subject.

    If an outlying weight would leave fewer than about `min_size` rows, uniformly drawn ones make up the difference.
    """
    row_mask = mark_representative_rows(shard)
    if not shard.context.is_weighted:
        return row_mask
    counts, max_weight = _count_all_rows(shard.context), get_max_weight(shard.context)
    if not counts.rows:
        return row_mask
    base_probability = max(min_size - counts.weights / max_weight, 0) / counts.rows
    return row_mask & mark_thinned_rows(shard, base_probability)


@statistic
def count_self_weighting_rows(shard: Shard) -> int:
    return int(np.count_nonzero(mark_self_weighting_rows(shard)))


@statistic
def _count_all_rows(shard: Shard) -> WeightedCounts:
    return shard.count_rows(np.ones(len(shard), bool))


@statistic
def _find_max_weights(shard: Shard) -> _Maxima:
    membership = get_membership(shard)
    maxima = np.zeros(membership.cell_count)
    np.maximum.at(maxima, membership.cell_codes, shard.decisions.get_column("weight"))
    return _Maxima(maxima)
