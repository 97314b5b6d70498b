"""Compares between groups how often a favourable score is overridden, and how often an unfavourable one is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_variable_design_effect
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.membership import get_membership
from lookback.analysis.scoring.classes import find_argmax_model
from lookback.analysis.scoring.overrides import can_detect_overrides, find_argmax_band, get_implied_decisions
from lookback.analysis.scoring.scores import get_active_models
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import build_measure, mark_comparable_groups
from lookback.checks.fairness.process.ratios import EventRates, compare_event_rates
from lookback.results import MIN_CELL_SIZE, Group
from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate


class Direction(NamedTuple):
    implied_decision: int
    rate_metric: str
    ratio_metric: str

    @property
    def sign(self) -> int:
        """1 if such an override favours its subject, else -1."""
        return 1 - 2 * self.implied_decision


_DIRECTIONS = (
    Direction(1, "overridden_approval_rate", "adverse_override_ratio"),
    Direction(0, "overridden_refusal_rate", "favourable_override_ratio"),
)


class _OverrideCounts(NamedTuple):
    overrides: list[WeightedCounts]  # by implied decision, then by cell
    decisions: list[WeightedCounts]
    subjects: IntArray  # by cell, then by implied decision


def list_override_directions(context: AuditContext) -> list[Direction]:
    """Return the directions that have at least MIN_CELL_SIZE overrides."""
    if not can_detect_overrides(context):
        return []
    totals = [counts.rows.sum() for counts in _count_overrides(context).overrides]
    return [direction for direction in _DIRECTIONS if totals[direction.implied_decision] >= MIN_CELL_SIZE]


def compare_overrides(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the rates and ratios of each of `list_override_directions`."""
    yield from _report_ambiguous_scores(context)
    if not (directions := list_override_directions(context)):
        return
    rates = [rate for direction in directions for rate in _measure_rates(context, direction)]
    rates_by_group: dict[GroupKey, tuple[RawMeasure, ...]] = {}
    for rate in rates:
        rates_by_group[to_group_key(rate.group)] = (*rates_by_group.get(to_group_key(rate.group), ()), rate)
    for rate in rates:
        # A group's favourable rate and its rate in one direction determine its rate in the other.
        rate.derived_from = tuple(other for other in rates_by_group[to_group_key(rate.group)] if other is not rate)
        yield rate

    margins, usable_proportions = get_contingency_table(context).single_margins, _compute_usable_proportions(context)
    for direction in directions:
        tables = [_tabulate_rates(margin, direction) for margin in margins]
        is_adverse = direction.implied_decision == 1
        for ratio in compare_event_rates(context, direction.ratio_metric, tables, is_adverse=is_adverse):
            group_key, reference_key = to_group_key(ratio.group), to_group_key(ratio.reference)
            if not ratio.significant:  # as for other metrics, a possible finding is not suppressed as a complement
                ratio.derived_from = rates_by_group[group_key] + rates_by_group[reference_key]
            ratio.population = "adverse"
            ratio.usable = min(ratio.usable or 1, usable_proportions[group_key], usable_proportions[reference_key])
            yield ratio


def _report_ambiguous_scores(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield an unassessed ratio if overrides may be hidden among the scores that `find_argmax_band` leaves out."""
    if not (can_detect_overrides(context) and (band := find_argmax_band(context))):
        return
    if not any(find_argmax_model(context, model) for model in get_active_models(context)):
        missing = (
            f"the model's file, under [models]: at scores from {band.low:.2f} to {band.high:.2f}, a decision that "
            "departs from the cut-off may be an override, or the most probable of several classes"
        )
        yield build_measure("favourable_override_ratio", missing=missing)


def _measure_rates(context: AuditContext, direction: Direction) -> list[RawMeasure]:
    """Return the overall rate, and that of each group that has such scores."""
    counts, side = _count_overrides(context), direction.implied_decision
    overall_rate = WeightedRate(counts.overrides[side].sum_first_axis(), counts.decisions[side].sum_first_axis())
    rows: list[tuple[Group | None, WeightedRate, FloatArray]] = [
        (None, overall_rate, counts.subjects.sum(axis=0, dtype=float))
    ]
    for margin in get_contingency_table(context).single_margins:
        rates, subjects = (
            margin.compute_rate(counts.overrides[side], counts.decisions[side]),
            margin.sum_cells(counts.subjects),
        )
        rows += [(group, rates.select_groups(index), subjects[index]) for index, group in enumerate(margin.groups)]
    design_effect = compute_variable_design_effect(context, _mark_overrides)
    return [
        build_measure(
            direction.rate_metric,
            group,
            **estimate_weighted_proportion(rate, design_effect=design_effect),
            population="adverse",
            subject_count=int(_count_smaller_side(subjects)),
            omit_if_suppressed=True,
        )
        for group, rate, subjects in rows
        if rate.n
    ]


def _count_smaller_side(subject_counts: FloatArray) -> FloatArray:
    """Return the lower non-zero count on the last axis. Either direction's rate discloses the other's subjects too."""
    return np.asarray(np.where(subject_counts.all(axis=-1), subject_counts.min(axis=-1), subject_counts.max(axis=-1)))


def _tabulate_rates(margin: Margin, direction: Direction) -> EventRates:
    (attribute,), side = margin.attributes, direction.implied_decision
    overrides, decisions, subjects = _count_overrides(margin.context)
    rate = margin.compute_rate(overrides[side], decisions[side])
    return EventRates(
        attribute,
        [group[attribute] for group in margin.groups],
        rate,
        mark_comparable_groups(margin, _count_smaller_side(margin.sum_cells(subjects))) & (rate.n > 0),
        compute_variable_design_effect(margin.context, _mark_overrides),
    )


def _compute_usable_proportions(context: AuditContext) -> dict[GroupKey, float]:
    """Return the proportion of each group's decisions that have a score that implies a decision."""
    scored_counts = WeightedCounts.stack(_count_overrides(context).decisions).sum_first_axis()
    return {
        to_group_key(group): float(proportion)
        for margin in get_contingency_table(context).single_margins
        for group, proportion in zip(
            margin.groups, margin.sum_counts(scored_counts).weights / margin.weighted_counts.weights, strict=True
        )
    }


def _mark_overrides(shard: Shard) -> FloatArray:
    return np.abs(get_main_target(shard).values - get_implied_decisions(shard))


@statistic
def _count_overrides(shard: Shard) -> _OverrideCounts:
    membership, implied, target = get_membership(shard), get_implied_decisions(shard), get_main_target(shard)
    side_masks = [target.eligible & (implied == side) for side in (0, 1)]
    override_masks = [side_masks[0] & target.favourable, side_masks[1] & target.adverse]
    return _OverrideCounts(
        list(map(membership.count_weighted, override_masks)),
        list(map(membership.count_weighted, side_masks)),
        np.column_stack([membership.count_subjects(mask) for mask in side_masks]),
    )
