"""Carries exclusions over from the reports that a reader could subtract from this one.

A quarter less its months would be exactly the subjects whom the months exclude, so the quarter excludes them too. The
same holds for filtered runs that add up to the whole.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.subjects import get_subject_keys
from lookback.disclosure.exclusion import exclude_isolated_subjects
from lookback.disclosure.filtering import exclude_rows, find_excluded_decisions, get_keys, mark_absent_groups, mark_keys
from lookback.disclosure.masking import MASKED_GROUP, mask_groups
from lookback.disclosure.plan import plan_suppression
from lookback.disclosure.subperiods import Subreport, list_pooled_rows, mark_period, select_pooled_keys_to_mask
from lookback.period import ONE_DAY, Cadence, Period
from lookback.records.decisions import Decisions
from lookback.results import MIN_CELL_SIZE
from lookback.stats.hashing import Keys


@dataclass
class _Exclusions:
    """Sets of decision keys."""

    excluded: set[int] = field(default_factory=set)
    by_cause: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # whose group was undersized
    masked: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by the masked attribute


def exclude_and_plan(context: AuditContext, cadences: Collection[Cadence]) -> tuple[AuditContext, list[Subreport]]:
    """Return `context` without the subjects that it or a related report excludes, with its `suppressed_groups` set.

    `cadences` are those of the periods that have reports of their own. The list has those within `context`.
    """
    exclusions, subreports = _Exclusions(), list[Subreport]()
    pools: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for related in _iter_related_contexts(context, cadences):
        if not related.decision_count:
            continue
        prepared, nested_subreports = exclude_and_plan(related, cadences)
        excluded_keys = _collect_exclusions(related, prepared, exclusions)
        if related.period and not context.where and prepared.decision_count:
            subreports += [
                *nested_subreports,
                Subreport(prepared, _list_published_groups(prepared), excluded_keys),
            ]
            for attribute in context.system.protected:
                pools[attribute].append(list_pooled_rows(prepared, attribute))
    for attribute, attribute_pools in pools.items():
        exclusions.masked[attribute].update(select_pooled_keys_to_mask(context, attribute, attribute_pools))
    if exclusions.excluded:
        _restore_large_groups(context, exclusions)
    if exclusions.excluded:
        context = exclude_rows(context, partial(mark_keys, keys=_to_key_array(exclusions.excluded)))
    context = mask_groups(context, {name: _to_key_array(keys) for name, keys in exclusions.masked.items() if keys})
    context = exclude_isolated_subjects(context)
    context.suppressed_groups = plan_suppression(context, subreports)
    context.subperiods = [report.context for report in subreports]
    return context, subreports


def _list_published_groups(context: AuditContext) -> frozenset[GroupKey]:
    groups = (group for margin in get_contingency_table(context).margins for group in margin.groups)
    return frozenset(map(to_group_key, groups)) - context.suppressed_groups


def _iter_related_contexts(context: AuditContext, cadences: Collection[Cadence]) -> Iterator[AuditContext]:
    """Yield the unfiltered period for a filtered context, and otherwise the periods of `cadences` within it."""
    if not (context.decision_count and context.system.protected):
        return
    if load_whole := context.shards[0].decisions.load_whole:
        yield replace(context, partitions=load_whole(), where={})
        return
    for period in _partition_period(context.period, cadences) if context.period and cadences else ():
        partitions = context.map_decisions(partial(_select_period, period=period))
        yield replace(context, partitions=partitions, period=period)


def _partition_period(period: Period, cadences: Collection[Cadence]) -> Iterator[Period]:
    """Yield disjoint periods within `period`, each of the longest of `cadences` that fits. Some days may be in none."""
    day = period.start
    while day < period.end:
        candidates = (Period.from_date(day, cadence) for cadence in cadences if cadence != period.cadence)
        subperiods = [candidate for candidate in candidates if candidate.start == day and candidate.end <= period.end]
        if subperiod := max(subperiods, key=lambda candidate: candidate.end, default=None):
            yield subperiod
        day = subperiod.end if subperiod else day + ONE_DAY


def _select_period(shard: Shard, period: Period) -> Decisions:
    return shard.decisions.select_rows(mark_period(shard, period))


def _collect_exclusions(related: AuditContext, prepared: AuditContext, exclusions: _Exclusions) -> frozenset[int]:
    """Add to `exclusions` what `prepared` excludes of `related` and what it masks. Return the excluded keys."""
    if prepared is related:
        return frozenset()
    excluded = find_excluded_decisions(related, prepared)
    exclusions.excluded.update(get_keys(excluded).tolist())
    for attribute in related.system.protected:
        undersized_keys = get_keys(excluded)[mark_absent_groups(excluded, attribute, prepared)]
        exclusions.by_cause[attribute].update(undersized_keys.tolist())
        for shard in prepared.iter_shards():
            masked_keys = get_keys(shard.decisions)[np.asarray(shard.decisions.groups[attribute] == MASKED_GROUP)]
            exclusions.masked[attribute].update(masked_keys.tolist())
    return frozenset(get_keys(excluded).tolist())


def _restore_large_groups(context: AuditContext, exclusions: _Exclusions) -> None:
    """Remove from `exclusions.excluded` each group that has at least MIN_CELL_SIZE excluded subjects in `context`.

    The difference between the reports would divide such a group by the other attributes, so those are masked where a
    part would be undersized.
    """
    keys = _to_key_array(exclusions.excluded)
    decisions = Decisions.concat(
        [shard.decisions.select_rows(mark_keys(shard, keys)) for shard in context.iter_shards()]
    )
    groups = decisions.groups.set_axis(get_keys(decisions))
    subjects = pd.Series(get_subject_keys(decisions), groups.index)
    for attribute, cause_keys in exclusions.by_cause.items():
        candidates = groups.loc[groups.index.isin(_to_key_array(cause_keys & exclusions.excluded))]
        for _, members in candidates.groupby(attribute, observed=True):
            if subjects[members.index].nunique() >= MIN_CELL_SIZE:
                exclusions.excluded.difference_update(members.index.tolist())
                masked_keys = _select_keys_to_mask(members, subjects[members.index])
                for other_attribute in groups.columns.drop(attribute):
                    exclusions.masked[other_attribute].update(masked_keys)


def _select_keys_to_mask(groups: pd.DataFrame, subjects: pd.Series) -> list[int]:
    """Return the keys of the undersized cells of `groups`, and of the next smallest until they are enough together."""
    cells = [cell for _, cell in subjects.groupby([column for _, column in groups.items()], observed=True)]
    keys: list[int] = []
    for cell in sorted(cells, key=pd.Series.nunique):
        if cell.nunique() < MIN_CELL_SIZE or 0 < subjects[subjects.index.isin(keys)].nunique() < MIN_CELL_SIZE:
            keys += cell.index.tolist()
    return keys


def _to_key_array(keys: set[int]) -> Keys:
    return np.array(sorted(keys), np.uint64)
