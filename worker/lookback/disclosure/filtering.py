"""Removes rows from a context, and finds the rows that were removed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lookback.analysis import AuditContext, Shard
from lookback.analysis.categories import CategoricalColumn, count_by_category
from lookback.records.decisions import Decisions
from lookback.stats.arrays import BoolArray
from lookback.stats.hashing import Keys


def exclude_rows(context: AuditContext, mark_rows: Callable[[Shard], BoolArray]) -> AuditContext:
    """Return `context` without the rows that `mark_rows` marks, and without the decision values that only they have."""
    filtered = context.transform_decisions(lambda shard: _exclude_shard_rows(shard, mark_rows(shard)))
    decision_counts = count_by_category(filtered, CategoricalColumn("log", "decision"))["decisions"]
    if (unused_values := decision_counts.index[decision_counts == 0]).empty:
        return filtered

    def remove_unused_values(shard: Shard) -> Decisions:
        log = shard.decisions.log
        values = log["decision"].array
        remaining_values = values.set_categories(values.categories.difference(unused_values, sort=False))
        return replace(shard.decisions, log=log.assign(decision=remaining_values))

    return filtered.transform_decisions(remove_unused_values)


def _exclude_shard_rows(shard: Shard, row_mask: BoolArray) -> Decisions:
    return shard.decisions.select_rows(~row_mask) if row_mask.any() else shard.decisions


def get_keys(decisions: Decisions) -> Keys:
    keys: Keys = decisions.log["key"].to_numpy()
    return keys


def mark_keys(shard: Shard, keys: Keys) -> BoolArray:
    """Return the mask of the rows whose key is in `keys`."""
    return np.asarray(shard.decisions.log["key"].isin(keys))


def find_excluded_decisions(source: AuditContext, filtered: AuditContext) -> Decisions:
    """Return the decisions of `source` that `filtered`, which was derived from it, lacks."""
    parts = [
        shard.decisions.select_rows(~mark_keys(shard, get_keys(filtered_shard.decisions)))
        for shard, filtered_shard in zip(source.iter_shards(), filtered.shards, strict=True)
        if len(shard) > len(filtered_shard)
    ]
    return Decisions.concat(parts) if parts else source.create_empty_shard().decisions


def mark_absent_groups(decisions: Decisions, attribute: str, context: AuditContext) -> BoolArray:
    """Return the mask of the `decisions` whose group of `attribute` has no decision in `context`."""
    counts = count_by_category(context, CategoricalColumn("groups", attribute))["decisions"]
    return np.asarray(~decisions.groups[attribute].isin(counts.index[counts > 0]))
