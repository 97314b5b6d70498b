"""Whole-period distributions and medians of per-row values."""

from collections.abc import Callable, Hashable

from lookback.analysis.context import AuditContext, Shard, statistic
from lookback.stats.arrays import FloatArray
from lookback.stats.distribution import Distribution
from lookback.stats.medians import RangeCounts, count_range, find_median

# Takes a shard and the further arguments, and returns each row's value. It is a cache key, so it must be named.
ValueGetter = Callable[..., FloatArray]


def get_log_column(shard: Shard, name: str) -> FloatArray:
    return shard.decisions.get_column(name)


@statistic
def compute_distribution(shard: Shard, get_values: ValueGetter, *args: Hashable) -> Distribution:
    """Return the distribution of `get_values(shard, *args)`, without NaNs."""
    return Distribution.from_values(get_values(shard, *args), shard.weight_terms)


def compute_median(context: AuditContext, get_values: ValueGetter, *args: Hashable) -> float | None:
    """Return the exact weighted median of `get_values(shard, *args)`, or None if there are only NaNs."""
    return find_median(lambda low, high: _count_range(context, low, high, get_values, *args))


@statistic
def _count_range(shard: Shard, low: float, high: float, get_values: ValueGetter, *args: Hashable) -> RangeCounts:
    return count_range(get_values(shard, *args), shard.weight_terms, low, high)
