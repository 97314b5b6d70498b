"""Protects what the reports on shorter periods hide from the report on a period that spans them.

A quarter's group less the months that publish it is that group in the other months, which may be a few subjects.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard, statistic
from lookback.analysis.categories import CategoricalColumn, find_rare_categories
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.membership import get_membership
from lookback.analysis.subjects import get_subject_keys
from lookback.disclosure.filtering import get_keys, mark_keys
from lookback.disclosure.margins import ProtectedTable, RemainderTable, is_finest
from lookback.disclosure.published_sums import PublishedSums
from lookback.period import Period
from lookback.records.reconciliation import match_period
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray

_MAX_TABLE_SIZE = 2_000  # beyond it, a table has one set for each group, whatever the subperiod


class Subreport(NamedTuple):
    """What the report on a subperiod publishes."""

    context: AuditContext
    published_groups: frozenset[GroupKey]
    excluded_keys: frozenset[int] = frozenset()

    @property
    def period(self) -> Period:
        assert self.context.period is not None
        return self.context.period


def mark_period(shard: Shard, period: Period) -> BoolArray:
    return match_period(shard.decisions.log["time"], period.get_bounds(shard.system.timezone))


def list_pooled_rows(context: AuditContext, attribute: str) -> pd.DataFrame:
    """Return the `key`, `subject` and `group` of each decision in an undersized group of `attribute`."""
    rare_groups = find_rare_categories(context, CategoricalColumn("groups", attribute))

    def select_rows(shard: Shard) -> pd.DataFrame:
        decisions = shard.decisions.select_rows(shard.decisions.groups[attribute].isin(rare_groups).to_numpy())
        groups = decisions.groups[attribute].to_numpy(object)
        return pd.DataFrame({"key": get_keys(decisions), "subject": get_subject_keys(decisions), "group": groups})

    return pd.concat(context.map_shards(select_rows))


def select_pooled_keys_to_mask(context: AuditContext, attribute: str, pools: Sequence[pd.DataFrame]) -> list[int]:
    """Return the keys in `pools`, each the `list_pooled_rows` of a subperiod, that cannot count in their own group.

    The sum of each pool is published. Groups are admitted by size, and those that `context` pools too count as one.
    """
    rows = pd.concat(pools, keys=range(len(pools)), names=["pool", None]).reset_index("pool")
    if rows.empty:
        return []
    rare_groups = find_rare_categories(context, CategoricalColumn("groups", attribute))
    rows["group"] = pd.factorize(rows["group"].mask(rows["group"].isin(rare_groups)), sort=True)[0]
    sizes = rows.groupby(["pool", "group"])["subject"].nunique()
    pool_codes, group_codes = (sizes.index.get_level_values(name).to_numpy() for name in ("pool", "group"))
    sums = PublishedSums(sizes.to_numpy(float), (pool_codes == code for code in np.unique(pool_codes)))
    masked_codes = []
    for code, size in rows.groupby("group")["subject"].nunique().sort_values(ascending=False, kind="stable").items():
        if size < MIN_CELL_SIZE or sums.may_disclose(group_codes == code):
            masked_codes.append(code)
        else:
            sums.add(group_codes == code)
    return list(rows["key"][rows["group"].isin(masked_codes)].tolist())


def iter_remainder_tables(context: AuditContext, subreports: Sequence[Subreport]) -> Iterator[ProtectedTable]:
    """Yield, for each finest intersection, the table of its groups in the subperiods that do not publish them."""
    margins = get_contingency_table(context).margins
    if not subreports or len(context.system.protected) < 2:
        return
    periods = tuple(leaf.period for leaf in list_leaves(subreports))
    excluded_keys = frozenset().union(*(report.excluded_keys for report in subreports))
    sizes_by_cell = _count_subjects_by_subperiod(context, periods, excluded_keys)
    for margin in filter(lambda margin: is_finest(margin, margins), margins):
        if table := build_remainder_table(margin, margin.sum_cells(sizes_by_cell), subreports):
            yield table


def list_leaves(subreports: Sequence[Subreport]) -> list[Subreport]:
    """Return those of `subreports` that contain no other."""
    return [
        report
        for report in subreports
        if not any(other is not report and _contains(report.period, other.period) for other in subreports)
    ]


def build_remainder_table(margin: Margin, sizes: FloatArray, subreports: Sequence[Subreport]) -> ProtectedTable | None:
    """Return the table of the groups in the subperiods that do not publish them, or None if none is undersized.

    `sizes` has a row for each group, with a column for each of `list_leaves` and a last one for the rest.
    """
    leaves, margins = list_leaves(subreports), get_contingency_table(margin.context).margins
    published_masks = [*(_mark_published(margin, leaf) for leaf in leaves), np.zeros(len(sizes), bool)]
    sizes = np.where(np.transpose(published_masks), 0, sizes)
    group_indices, leaf_indices = np.nonzero(sizes)
    if not (sizes[group_indices, leaf_indices] < MIN_CELL_SIZE).any():
        return None
    if len(group_indices) > _MAX_TABLE_SIZE:
        return RemainderTable(margin, np.arange(len(sizes)), sizes.sum(axis=1))
    table = RemainderTable(margin, group_indices, sizes[sizes > 0])
    for report in subreports:
        period_mask = np.array([*(_contains(report.period, leaf.period) for leaf in leaves), False])[leaf_indices]
        table.sums.add(period_mask)
        for coarse in filter(lambda coarse: table.attributes.issuperset(coarse.attributes), margins):
            for index in np.flatnonzero(_mark_published(coarse, report)).tolist():
                table.sums.add(period_mask & table.mark_group(coarse, index))
    return table


def _contains(outer: Period, inner: Period) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _mark_published(margin: Margin, report: Subreport) -> BoolArray:
    return np.array([to_group_key(group) in report.published_groups for group in margin.groups], bool)


@statistic
def _count_subjects_by_subperiod(shard: Shard, periods: tuple[Period, ...], excluded_keys: frozenset[int]) -> IntArray:
    """Return a row for each cell, with a column for each of `periods` and a last one for what no subreport counts."""
    membership, included_mask = get_membership(shard), ~mark_keys(shard, np.fromiter(excluded_keys, np.uint64))
    masks = [mark_period(shard, period) & included_mask for period in periods]
    return np.column_stack([membership.count_subjects(mask) for mask in (*masks, ~np.any(masks, axis=0))])
