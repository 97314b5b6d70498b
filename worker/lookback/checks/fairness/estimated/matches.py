"""Describes each estimated attribute: its method, and how many records each of its inputs matched."""

from collections.abc import Iterator

import numpy as np

from lookback.analysis import AuditContext, RawSeries, Shard, statistic
from lookback.analysis.estimated.membership import get_estimated_groups
from lookback.results.estimation import AttributeEstimation
from lookback.results.series import EstimationData


def describe_estimated_attributes(context: AuditContext) -> Iterator[RawSeries]:
    attributes = [
        AttributeEstimation(
            attribute,
            spec.method,
            get_estimated_groups(context, attribute).has_area,
            {
                key: round(count / context.decision_count, 6)
                for key, count in _count_matches(context, attribute).items()
            },
        )
        for attribute, spec in context.system.estimated.items()
    ]
    if attributes:
        yield RawSeries("fairness", "estimation", EstimationData(attributes))


@statistic
def _count_matches(shard: Shard, attribute: str) -> dict[str, int]:
    return {key: int(np.count_nonzero(mask)) for key, mask in shard.decisions.estimates[attribute].matches.items()}
