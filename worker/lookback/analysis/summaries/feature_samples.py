"""Samples of a period's features alone. A summary can hold them, since they have no id, time, group or decision."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import pandas as pd

from lookback.analysis.context import AuditContext, cache_statistic
from lookback.analysis.sampling import draw_uniform_sample
from lookback.stats.arrays import BoolArray


class FeatureSample(NamedTuple):
    """Frames as in `Decisions`. The first rows of a sample are the sample of that size."""

    features: pd.DataFrame
    missing_codes: pd.DataFrame


@cache_statistic
def draw_feature_sample(
    context: AuditContext, purpose: str, size: int, select: Callable[..., BoolArray], *args: Hashable
) -> FeatureSample:
    """Draw `size` of the rows that the named function `select(shard, *args)` marks, or all if there are fewer."""
    decisions = draw_uniform_sample(context, purpose, size, lambda shard: select(shard, *args)).decisions
    return FeatureSample(decisions.features, decisions.missing_codes)
