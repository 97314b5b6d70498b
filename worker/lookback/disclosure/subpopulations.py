"""Protects measures whose population is selected by decision or by outcome, such as error rates and mean prices.

A large group can have few subjects in such a population. Its suppressed measure would then follow from the group's
other measures, or from the total less the other groups, so those are suppressed too. A finding is chosen last.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import product

import numpy as np

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.output import MeasureFunction
from lookback.disclosure.margins import ProtectedTable, PublishedGroups, build_margin_table, is_finest
from lookback.disclosure.significance import list_cited_groups, may_be_finding, suppress_estimates
from lookback.disclosure.subperiods import Subreport, build_remainder_table, list_leaves
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.fairness import ParityDetail
from lookback.stats.arrays import FloatArray, IntArray

# Returns the measures of a function on a subperiod, with `withheld` set.
Recomputation = Callable[[AuditContext, MeasureFunction], Sequence[RawMeasure]]


def suppress_derivable_measures(
    context: AuditContext, measures: Sequence[RawMeasure], recompute: Recomputation
) -> None:
    """Set `withheld` on the measures from which one that has too few subjects could be derived."""
    for family in _find_families(measures):
        source = family[0].source or context
        suppressed_groups = _select_suppressed_groups(source, family, recompute)
        if not suppressed_groups:
            continue
        for measure in [*family, *_list_extreme_gaps(measures, family[0])]:
            if not suppressed_groups.isdisjoint(list_cited_groups(measure)):
                suppress_estimates(source, measure)


def _find_families(measures: Sequence[RawMeasure]) -> list[list[RawMeasure]]:
    """Return the sets of measures by group that describe one population, such as all rates of a confusion matrix."""
    selected = [m for m in measures if m.group and not m.segment]
    population_by_metric = {m.metric: m.population for m in selected if m.population in ("adverse", "labelled")}
    families: dict[Hashable, list[RawMeasure]] = defaultdict(list)
    for m in selected:
        if population := population_by_metric.get(m.metric):
            families[population, m.source, m.feature, m.model, m.scenario, m.target].append(m)
    return list(families.values())


def _list_extreme_gaps(measures: Sequence[RawMeasure], member: RawMeasure) -> list[RawMeasure]:
    """Return the measures on the population of `member` that compare an attribute's highest and lowest group."""
    return [m for m in measures if m.find_detail(ParityDetail) and m.population == member.population]


def _select_suppressed_groups(
    context: AuditContext, family: Sequence[RawMeasure], recompute: Recomputation
) -> set[GroupKey]:
    """Admit the groups of `family` in order of importance, and return those that cannot be admitted."""
    measured_attributes = {tuple(measure.group or ()) for measure in family}
    margins = [margin for margin in get_contingency_table(context).margins if margin.attributes in measured_attributes]
    protected_margins = [margin for margin in margins if len(margin.attributes) == 1 or is_finest(margin, margins)]
    tables = [*_iter_margin_tables(protected_margins, family), *_iter_cell_tables(context, family)]
    tables += _iter_subperiod_tables(context, protected_margins, family, recompute)
    if not tables:
        return set()
    published, valued = PublishedGroups(tables), [m for m in family if not m.withheld]
    valued_keys = {to_group_key(m.group) for m in valued if m.value is not None}
    reference_keys = {to_group_key(m.reference) for m in valued}
    finding_keys = {key for m in valued if may_be_finding(context, m) for key in list_cited_groups(m)}
    candidates = [
        ((key not in finding_keys, len(key), key not in reference_keys, -margin.subject_counts[index]), margin, index)
        for margin in margins
        for index, key in enumerate(map(to_group_key, margin.groups))
        if key in valued_keys or key in finding_keys
    ]
    # Where such a group is the whole population, the tables take its sum for the total, which is published.
    suppressed_keys = {
        key
        for sizes in _get_sizes_by_metric(family).values()
        for key, size in sizes.items()
        if 0 < size < MIN_CELL_SIZE
    }
    for _, margin, index in sorted(candidates, key=lambda candidate: candidate[0]):
        key = to_group_key(margin.groups[index])
        if key in suppressed_keys or published.may_disclose(margin, index):
            suppressed_keys.add(key)
        else:
            published.add(margin, index)
    return suppressed_keys


def _iter_cell_tables(context: AuditContext, family: Sequence[RawMeasure]) -> Iterator[ProtectedTable]:
    """Yield the cells of each population, which one attribute's group less another attribute's could isolate."""
    for sizes in map(np.array, dict.fromkeys(m.cell_sizes for m in family if m.cell_sizes and m.count is not None)):
        if ((sizes > 0) & (sizes < MIN_CELL_SIZE)).any():
            yield ProtectedTable(context.system.protected, np.arange(len(sizes)), sizes)


def _iter_margin_tables(margins: Sequence[Margin], family: Sequence[RawMeasure]) -> Iterator[ProtectedTable]:
    """Yield the table of a margin's groups for each rate that has an undersized group in it."""
    distinct_sizes = {frozenset(sizes.items()): sizes for sizes in _get_sizes_by_metric(family).values()}.values()
    for margin in margins:
        is_single = len(margin.attributes) == 1
        # A check may omit an empty group, and an intersection that is undersized or that the main plan suppresses.
        default_sizes = np.where(margin.publishable_mask, 0 if is_single else 1, margin.subject_counts)
        for sizes_by_group in distinct_sizes:
            pairs = zip(map(to_group_key, margin.groups), default_sizes, strict=True)
            sizes = np.array([sizes_by_group.get(key, default) for key, default in pairs], float)
            if ((sizes > 0) & (sizes < MIN_CELL_SIZE)).any():
                yield build_margin_table(margin, sizes)


def _iter_subperiod_tables(
    context: AuditContext, margins: Sequence[Margin], family: Sequence[RawMeasure], recompute: Recomputation
) -> Iterator[ProtectedTable]:
    """Yield the tables of what the reports on subperiods withhold, which `family` less the rest would give."""
    if not context.subperiods:
        return
    for compute in dict.fromkeys(m.recompute for m in family if m.recompute):
        members = [m for m in family if m.recompute is compute]
        series = {(m.metric, m.feature, m.scenario) for m in members}
        parts = {
            subperiod: [
                m for m in recompute(subperiod, compute) if m.group and (m.metric, m.feature, m.scenario) in series
            ]
            for subperiod in context.subperiods
        }
        subreports = [
            Subreport(
                subperiod, frozenset(to_group_key(m.group) for m in part if m.value is not None and not m.withheld)
            )
            for subperiod, part in parts.items()
        ]
        leaf_sizes = [_get_sizes_by_metric(parts[leaf.context]) for leaf in list_leaves(subreports)]
        for (metric, total_sizes), margin in product(_get_sizes_by_metric(members).items(), margins):
            keys = list(map(to_group_key, margin.groups))
            sizes = np.array([[leaf.get(metric, {}).get(key, np.nan) for leaf in leaf_sizes] for key in keys], float)
            sizes = _fill_sizes(sizes, np.array([total_sizes.get(key, 0) for key in keys]))
            if table := build_remainder_table(margin, sizes, subreports):
                yield table


def _fill_sizes(sizes: FloatArray, totals: IntArray) -> FloatArray:
    """Divide what each row lacks of its total among its NaNs, the omitted measures, or else add it as a column."""
    remainders, omitted_counts = np.maximum(totals - np.nansum(sizes, axis=1), 0), np.isnan(sizes).sum(axis=1)
    filled = np.where(np.isnan(sizes), (remainders / np.maximum(omitted_counts, 1))[:, None], sizes)
    return np.column_stack([filled, np.where(omitted_counts, 0, remainders)])


def _get_sizes_by_metric(family: Sequence[RawMeasure]) -> dict[str, dict[GroupKey, int]]:
    """Return the subjects in each group's population, for the metrics that have a count."""
    sizes_by_metric: dict[str, dict[GroupKey, int]] = {m.metric: {} for m in family if m.count is not None}
    for measure in family:
        size = measure.n if measure.subject_count is None else measure.subject_count
        if measure.metric in sizes_by_metric and size is not None:
            sizes_by_metric[measure.metric][to_group_key(measure.group)] = size
    return sizes_by_metric
