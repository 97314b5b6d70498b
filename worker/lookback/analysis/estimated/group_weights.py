"""How to sum by group, for recorded and estimated attributes alike."""

import numpy as np

from lookback.analysis.context import Shard
from lookback.analysis.estimated.membership import get_estimated_groups, get_memberships
from lookback.analysis.membership import get_protected_groups
from lookback.config import System
from lookback.results import Group
from lookback.stats.arrays import FloatArray


def get_group_weights(shard: Shard, group: Group) -> FloatArray:
    """Return each row's membership `h` of `group`, without its `log.weight` `w`. `shard` may be a sample.

    The group's mean of any `y`, on any subset of the rows, is `sum(h * w * y) / sum(h * w)`. For a recorded group `h`
    is 1 or 0. For an estimated one it may be negative or above 1, and only its sums mean anything: it must not be
    thresholded, fitted to as a class, or written out. Raise `ValueError` for a group that has no figures.
    """
    if sum(attribute in shard.system.estimated for attribute in group) > 1:
        raise ValueError(f"group must have at most one estimated attribute, got {list(group)}.")
    weights = np.ones(len(shard))
    for attribute, name in group.items():
        if attribute not in shard.system.estimated:
            weights *= np.asarray(get_protected_groups(shard)[attribute] == name)
        elif name in (names := get_estimated_groups(shard.context, attribute).names):
            weights *= get_memberships(shard, attribute, "corrected")[names.index(name)]
        else:
            raise ValueError(f"group[{attribute!r}] must be one of the comparable groups {names}, got {name!r}.")
    return weights


def is_estimated_group(system: System, group: Group | None) -> bool:
    return any(attribute in system.estimated for attribute in group or ())


def describe_missing_record(attribute: str, reason: str = "this measure needs each person's own group") -> str:
    """Return the `missing` text of a measure that an estimated `attribute` cannot give."""
    return f"recorded {attribute} in place of estimated groups, where the law allows: {reason}"
