"""The summary that a column is expected to have, as a weighted sum of its summaries in other periods.

The weights sum to 1 and may be negative. The result has the size of one sample with the same sampling variance, so
that the two-sample tests apply to it unchanged.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lookback.analysis.summaries.column_summaries import ColumnSummary
from lookback.stats.arrays import FloatArray
from lookback.stats.distribution import Distribution
from lookback.stats.ties import find_nearest


def combine_summaries(
    summaries: Sequence[ColumnSummary], weights: Sequence[float], observed: ColumnSummary, use_logarithms: bool = False
) -> ColumnSummary:
    """Return the weighted sum of `summaries`. Its numbers are among theirs and those of `observed`.

    With `use_logarithms`, a column of positive numbers is combined by factors instead of differences.
    """
    if len(summaries) == 1:
        return summaries[0]
    row_counts = np.array([summary.row_count for summary in summaries])
    size = 1 / np.sum(np.square(weights) / row_counts)
    multipliers = size * np.array(weights) / row_counts

    def combine_counts(counts: Sequence[pd.Series | dict[str, int]]) -> pd.Series:
        table = pd.DataFrame(dict(enumerate(counts)), dtype=float).fillna(0).sort_index()
        return (table * multipliers).sum(axis=1).clip(lower=0).round().astype(int)

    totals = combine_counts([{"null": s.null_count, "non-null": s.non_null_count} for s in summaries])
    code_counts = combine_counts([s.code_counts for s in summaries]).clip(upper=totals["null"]).to_dict()
    distributions = [s.values for s in (*summaries, observed) if isinstance(s.values, Distribution)]
    if not distributions:
        counts = combine_counts([s.values for s in summaries])
        return ColumnSummary(int(totals["null"] + counts.sum()), counts, code_counts)
    values = np.zeros(0)
    if all(distribution.size for distribution in distributions[:-1]):
        support = np.unique(np.concatenate([distribution.values for distribution in distributions]))
        values = _combine_quantiles(
            distributions[:-1], weights, support, totals["non-null"], use_logarithms and support[0] > 0
        )
    return ColumnSummary(int(totals.sum()), Distribution.from_values(values), code_counts)


def _combine_quantiles(
    distributions: Sequence[Distribution],
    weights: Sequence[float],
    support: FloatArray,
    size: int,
    use_logarithms: bool,
) -> FloatArray:
    """Return `size` values of `support`, evenly spaced on the weighted sum of the quantile functions.

    Each tie is first spread over one step of `support`. Otherwise whole numbers could only move by whole steps.
    """
    probabilities = (np.arange(size) + 0.5) / max(size, 1)
    step = np.diff(support).min() if len(support) > 1 else 0
    quantiles = np.zeros(size)
    for distribution, weight in zip(distributions, weights, strict=True):
        ranks, ends = probabilities * distribution.size, distribution.counts.cumsum()
        indices = np.searchsorted(ends, ranks)
        offsets = 0.5 - (ends[indices] - ranks) / distribution.counts[indices]
        values = distribution.values[indices] + step * offsets
        quantiles += weight * (np.log(np.maximum(values, support[0] / 2)) if use_logarithms else values)
    return find_nearest(np.exp(quantiles) if use_logarithms else quantiles, support)
