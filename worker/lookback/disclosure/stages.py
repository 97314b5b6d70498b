"""Decides which groups are published at each stage of a funnel.

Those who pass a stage are the population of the next, and their final results follow from the end-to-end rate. So a
group's stage is suppressed if it has too few subjects, or if too few go on from it. Later stages are then suppressed
too, since each one's size is the result of the one before. A suppressed comparison that fails keeps its verdict.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.funnel import get_funnel_context
from lookback.analysis.membership import get_membership
from lookback.analysis.targets import get_main_target, get_stage_labels, get_stage_target
from lookback.disclosure.significance import may_be_finding, suppress_estimates
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray


def suppress_stages(context: AuditContext, measures: list[RawMeasure]) -> list[RawMeasure]:
    """Set `withheld` on the fairness measures of stages, and return the other `measures`."""
    by_stage: dict[str | None, list[RawMeasure]] = {stage.name: [] for stage in context.system.decided_stages}
    other_measures: list[RawMeasure] = []
    for measure in measures:
        (by_stage.get(measure.target, other_measures) if measure.check == "fairness" else other_measures).append(
            measure
        )
    if len(other_measures) == len(measures):
        return measures
    funnel, suppressed = get_funnel_context(context), set(context.suppressed_groups)
    for stage_measures, sizes in zip(by_stage.values(), _count_subjects_by_stage(funnel), strict=True):
        significant = {key for m in stage_measures if may_be_finding(context, m) for key in _list_cited_groups(m)}
        references = {to_group_key(m.reference) for m in stage_measures}
        if stage_measures:
            suppressed = _select_suppressed_groups(funnel, sizes, suppressed, significant, references)
        for measure in stage_measures:
            if not suppressed.isdisjoint(_list_cited_groups(measure)):
                suppress_estimates(context, measure)
            if measure.withheld:
                measure.n = None
    return other_measures


def _list_cited_groups(measure: RawMeasure) -> list[GroupKey]:
    """Return the keys of the measure's group and reference. That of everyone is empty."""
    return [to_group_key(measure.group), to_group_key(measure.reference or measure.group)]


@statistic
def _count_subjects_by_stage(shard: Shard) -> list[IntArray]:
    """Return two columns by cell for each stage: the subjects that it decided on, and those who finished later."""
    membership, sizes = get_membership(shard), []
    for stage in shard.system.decided_stages:
        masks = (get_stage_target(shard, stage.name).eligible, ~np.isnan(get_later_results(shard, stage.name)))
        sizes.append(np.column_stack(list(map(membership.count_subjects, masks))))
    return sizes


def get_later_results(shard: Shard, stage: str) -> FloatArray:
    """Return the end-to-end decision of each row that reached a stage after `stage`, and NaN for the others."""
    names, later_mask = [item.name for item in shard.system.decided_stages], np.zeros(len(shard), bool)
    for name in names[names.index(stage) + 1 :]:
        later_mask |= ~np.isnan(get_stage_labels(shard, name))
    return np.where(later_mask, get_main_target(shard).values, np.nan)


def _select_suppressed_groups(
    context: AuditContext,
    sizes: IntArray,
    earlier_suppressed: set[GroupKey],
    significant: set[GroupKey],
    references: set[GroupKey],
) -> set[GroupKey]:
    """Return the groups to suppress at a stage. The `significant` ones are the last to be chosen to protect others."""
    margins = get_contingency_table(context).single_margins
    group_sizes = {(): sizes.sum(axis=0)} | {
        to_group_key(group): row
        for margin in margins
        for group, row in zip(margin.groups, margin.sum_cells(sizes), strict=True)
    }
    suppressed = {
        key
        for key, row in group_sizes.items()
        if row[0] < MIN_CELL_SIZE or key in earlier_suppressed or _is_undersized(row)
    }
    # Each round suppresses the total, or else the smallest group, of two partitions whose difference is undersized.
    while candidates := _find_isolating_groups(margins, sizes, suppressed):
        suppressed.add(
            min(
                candidates, key=lambda key: (key in significant, bool(key), key in references, group_sizes[key][0], key)
            )
        )
    return suppressed


def _is_undersized(sizes: IntArray) -> bool:
    return bool(((sizes > 0) & (sizes < MIN_CELL_SIZE)).any())


def _find_isolating_groups(margins: Sequence[Margin], sizes: IntArray, suppressed: set[GroupKey]) -> set[GroupKey]:
    """Return the published groups of each two partitions whose sums differ by too few subjects.

    A partition is an attribute or the total. Its published groups add up to everyone who is in none of its suppressed
    ones, so two such sums differ by those who are suppressed in exactly one of the two partitions.
    """
    partitions: list[tuple[set[GroupKey], BoolArray]] = []
    if () not in suppressed:
        partitions.append(({()}, np.ones(len(sizes), bool)))
    for margin in margins:
        keys = list(map(to_group_key, margin.groups))
        if published_keys := set(keys) - suppressed:
            partitions.append((published_keys, np.array([key in published_keys for key in keys])[margin.group_codes]))
    return {
        key
        for (keys, cell_mask), (other_keys, other_cell_mask) in combinations(partitions, 2)
        if _is_undersized(sizes[cell_mask != other_cell_mask].sum(axis=0))
        for key in keys | other_keys
    }
