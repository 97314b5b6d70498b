"""Replaces the group of some rows with a placeholder, so that they count in totals and in no published group."""

from collections.abc import Mapping
from dataclasses import replace

from lookback.analysis import AuditContext, Shard
from lookback.disclosure.filtering import mark_keys
from lookback.records.decisions import Decisions
from lookback.results import Group
from lookback.stats.hashing import Keys

MASKED_GROUP = "(masked)"


def is_masked(group: Group | None) -> bool:
    return MASKED_GROUP in (group or {}).values()


def mask_groups(context: AuditContext, keys_by_attribute: Mapping[str, Keys]) -> AuditContext:
    """Return `context` with MASKED_GROUP as the group of each attribute in the rows with its keys."""

    def mask_shard(shard: Shard) -> Decisions:
        groups = shard.decisions.groups.copy()
        for attribute, keys in keys_by_attribute.items():
            column = groups[attribute].cat.set_categories(
                groups[attribute].cat.categories.union([MASKED_GROUP], sort=False)
            )
            groups[attribute] = column.mask(mark_keys(shard, keys), MASKED_GROUP)
        return replace(shard.decisions, groups=groups)

    return context.transform_decisions(mask_shard) if keys_by_attribute else context
