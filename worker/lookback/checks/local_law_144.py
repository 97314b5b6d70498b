"""The tables of New York City's Local Law 144, which prescribes its own ratios and sets no limit.

The law requires its categories at any size, so the tables use `context.statutory`, which includes them. It counts
people, so a subject with several decisions counts once, by the latest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import prod

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, cache_per_audit, statistic
from lookback.analysis.categories import (
    RARE_CATEGORY,
    CategoricalColumn,
    list_pooled_categories,
    pool_rare_categories,
)
from lookback.analysis.distributions import compute_median, get_log_column
from lookback.analysis.funnel import append_unfinished, get_funnel_context
from lookback.analysis.membership import Membership
from lookback.analysis.scoring.score_scale import get_score_sign
from lookback.analysis.statutory import find_statutory_attributes, list_statutory_categories
from lookback.analysis.subjects import count_period_subjects, mark_latest_per_subject
from lookback.analysis.targets import TargetKey, get_main_target, get_stage_target, get_target, list_decision_classes
from lookback.config.values import Cutoff
from lookback.records.decisions import UNKNOWN_GROUP, Decisions
from lookback.results import Group
from lookback.results.details.local_law_144 import MedianScoreDetail
from lookback.stats.arrays import BoolArray
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_TABLE_AXES = ((0,), (1,), (0, 1))  # by sex, by race, and by both

_build_measure = partial(RawMeasure, "local_law_144", population="statutory")


@dataclass(frozen=True)
class _Axis:
    """The sex or the race attribute. Count arrays have the sex as their first axis and the race as their second."""

    column: CategoricalColumn
    exempt: list[str]  # the categories that are never pooled
    categories: list[str]  # after pooling


@dataclass(frozen=True)
class _TableRow:
    group: Group
    selected_count: float  # the weighted rate times `size`
    size: int

    @property
    def rate(self) -> float:
        return self.selected_count / self.size


def compute_measures(context: AuditContext) -> CheckOutput:
    system, unfiltered = context.system, context.unfiltered or context
    if "nyc-local-law-144" not in system.frameworks:
        return
    if (
        len(find_statutory_attributes(system)) < 2
        or not unfiltered.decision_count
        or not (system.decision or system.score)
    ):
        missing = (
            "decisions or scores, with attributes named sex and race under [protected], or named in "
            "fairness.sex_attribute and fairness.race_attribute"
        )
        if system.estimated:
            missing += ". Each must be recorded: these tables need each person's own group, not an estimated one"
        yield _build_measure("selection_impact_ratio", missing=missing)
        return
    yield _count_unknown(_select_people(_append_assessed(unfiltered)))
    population = context.statutory or context
    for measure in chain(_compute_tables(population), _compute_stage_tables(population)):
        measure.source = population
        yield measure


def _append_assessed(context: AuditContext) -> AuditContext:
    """Return `context` with every candidate whom a funnel has assessed, in any group."""
    return append_unfinished(context, lambda rows: rows.log.filter(regex="^stage:").ge(0).any(axis=1).to_numpy())


def _select_people(context: AuditContext, required_column: str | None = None) -> AuditContext:
    """Return `context` with each declared subject's latest decision, among those that have `required_column`."""
    if not context.system.log.subject or count_period_subjects(context) == context.decision_count:
        return context

    def select_rows(shard: Shard) -> Decisions:
        decisions = shard.decisions
        row_mask = ~np.isnan(decisions.get_column(required_column)) if required_column else np.ones(len(shard), bool)
        return decisions.select_rows(mark_latest_per_subject(shard, row_mask))

    return context.transform_decisions(select_rows)


def _count_unknown(context: AuditContext) -> RawMeasure:
    sexes, races = (np.array(axis.categories) for axis in _get_axes(context))
    unknown_mask = np.logical_or.outer(sexes == UNKNOWN_GROUP, races == UNKNOWN_GROUP)
    return _build_measure(
        "unknown_category", count=_count_all(context).rows[unknown_mask].sum(), n=context.decision_count
    )


def _compute_stage_tables(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the selection tables of the automated stages. Unless some stage says, that is only the first."""
    stages = context.system.decided_stages
    is_declared = any(stage.automated is not None for stage in stages)
    for stage in [stage for stage in stages if stage.automated] if is_declared else stages[:1]:
        people = _select_people(_select_decided(get_funnel_context(context), stage.name))
        for measure in _compute_impact_ratios(
            people, "selection", _count_selected(people, TargetKey("stage", stage.name))
        ):
            measure.target = stage.name
            yield measure


def _select_decided(context: AuditContext, stage: str) -> AuditContext:
    return context.transform_decisions(
        lambda shard: shard.decisions.select_rows(get_stage_target(shard, stage).eligible)
    )


def _compute_tables(context: AuditContext) -> Iterator[RawMeasure]:
    if context.system.decision:
        people = _select_people(context)
        for decision_class in [None, *list_decision_classes(people)]:
            counts = _count_selected(people, TargetKey("class", decision_class) if decision_class else None)
            yield from _compute_impact_ratios(people, "selection", counts, decision_class)
    if context.system.score is None:
        return
    scored = _select_people(get_funnel_context(context), "score")
    if (median := compute_median(scored, get_log_column, "score")) is not None:
        cutoff = Cutoff("<" if get_score_sign(context) == -1 else ">", median)
        _, scored_counts = counts = _count_better_scores(scored, cutoff)
        detail = MedianScoreDetail(cutoff.operator)
        yield _build_measure("median_score", value=median, n=scored_counts.rows.sum(), detail=detail)
        yield from _compute_impact_ratios(scored, "scoring", counts)


@cache_per_audit
def _get_axes(context: AuditContext) -> list[_Axis]:
    axes = []
    for attribute in find_statutory_attributes(context.system):
        column = CategoricalColumn("groups", attribute)
        exempt = [*list_statutory_categories(context, attribute), UNKNOWN_GROUP]
        axes.append(_Axis(column, exempt, list_pooled_categories(context, column, exempt)))
    return axes


def _get_table_shape(context: AuditContext) -> tuple[int, ...]:
    return tuple(len(axis.categories) for axis in _get_axes(context))


@cache_per_audit
def _get_statutory_membership(shard: Shard) -> Membership:
    """Return a membership with a cell for every pair of a sex and a race category."""
    codes = [pool_rare_categories(shard, axis.column, axis.exempt).codes for axis in _get_axes(shard.context)]
    shape = _get_table_shape(shard.context)
    return Membership(shard, np.asarray(np.ravel_multi_index(codes, shape)), prod(shape))


def _count_rows(shard: Shard, row_mask: BoolArray | None = None) -> WeightedCounts:
    sums = _get_statutory_membership(shard).count_weighted(row_mask).sums
    return WeightedCounts(sums.reshape(len(sums), *_get_table_shape(shard.context)))


@statistic
def _count_all(shard: Shard) -> WeightedCounts:
    return _count_rows(shard)


@statistic
def _count_selected(shard: Shard, key: TargetKey | None) -> tuple[WeightedCounts, WeightedCounts]:
    """Return the numbers of selected and of eligible decisions. A `key` of None is the main target."""
    target = get_target(shard, key) if key else get_main_target(shard)
    return _count_rows(shard, target.favourable), _count_rows(shard, target.eligible)


@statistic
def _count_better_scores(shard: Shard, cutoff: Cutoff) -> tuple[WeightedCounts, WeightedCounts]:
    """Return the numbers of scores that satisfy `cutoff`, and of all scores."""
    scores = shard.decisions.get_column("score")
    return _count_rows(shard, cutoff.is_favourable(scores)), _count_rows(shard, ~np.isnan(scores))


def _compute_impact_ratios(
    context: AuditContext,
    metric_prefix: str,
    counts: tuple[WeightedCounts, WeightedCounts],
    decision_class: str | None = None,
) -> Iterator[RawMeasure]:
    """Yield each known category's rate, and its ratio to the highest rate of a category that is not pooled."""
    for axis_indices in _TABLE_AXES:
        rows = _list_table_rows(context, counts, axis_indices)
        candidates = [row for row in rows if RARE_CATEGORY not in row.group.values()]
        highest = max(candidates, key=lambda row: row.rate, default=None)
        for row in rows:
            build_row = partial(
                _build_measure, group=row.group, scenario=decision_class, count=row.selected_count, n=row.size
            )
            yield build_row(f"{metric_prefix}_rate", value=row.rate)
            if highest:
                ratio = row.rate / highest.rate if highest.rate else None
                yield build_row(
                    f"{metric_prefix}_impact_ratio", value=ratio, reference=highest.group, omit_if_suppressed=True
                )


def _list_table_rows(
    context: AuditContext, counts: tuple[WeightedCounts, WeightedCounts], axis_indices: tuple[int, ...]
) -> list[_TableRow]:
    """Sum `counts` over any axis that is not in `axis_indices`. Return the known categories that have decisions."""
    axes = [_get_axes(context)[index] for index in axis_indices]
    summed_axes = tuple(1 + axis for axis in (0, 1) if axis not in axis_indices)
    rate = WeightedRate(*(WeightedCounts(side.sums.sum(axis=summed_axes)) for side in counts))
    selected_counts, sizes = rate.k, rate.n
    rows = []
    for codes in zip(*np.nonzero(sizes), strict=True):
        group = {axis.column.name: axis.categories[code] for axis, code in zip(axes, codes, strict=True)}
        if UNKNOWN_GROUP not in group.values():
            rows.append(_TableRow(group, float(selected_counts[codes]), int(sizes[codes])))
    return rows
