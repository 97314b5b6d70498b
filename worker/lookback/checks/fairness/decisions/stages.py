"""Compares groups at each stage of a funnel, and end to end."""

from collections.abc import Iterator
from itertools import chain

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_target_design_effect
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.funnel import get_funnel_context
from lookback.analysis.membership import get_membership
from lookback.analysis.targets import TargetKey, get_stage_labels, list_targets
from lookback.checks.fairness.decisions.target_rates import (
    count_target_by_cell,
    get_target_alpha,
    measure_target,
    measure_total_rate,
)
from lookback.checks.fairness.process.ratios import EventRates, compare_event_rates
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.records.label_mapping import IGNORED_LABEL
from lookback.results import MIN_CELL_SIZE
from lookback.stats.multiple_testing import GROUP_DECISIONS_ALPHA
from lookback.stats.weighted_counts import WeightedCounts


def compare_stages(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the measures of each stage and of `overall`. That repeats the main target's tests, at their level."""
    stages, system = list_targets(context, "stage"), context.system
    for key in stages:
        funnel = get_funnel_context(context)
        for measure in chain(
            measure_total_rate(funnel, key),
            measure_target(funnel, key, get_target_alpha(system) / len(stages)),
            _compare_withdrawals(funnel, key, len(stages)),
        ):
            measure.source = funnel
            yield measure
    for key in list_targets(context, "overall"):
        yield from measure_total_rate(context, key)
        yield from measure_target(context, key, GROUP_DECISIONS_ALPHA)


@statistic
def _count_undecided_by_cell(shard: Shard, stage: str) -> WeightedCounts:
    return get_membership(shard).count_weighted(get_stage_labels(shard, stage) == IGNORED_LABEL)


def _compare_withdrawals(context: AuditContext, key: TargetKey, stage_count: int) -> Iterator[RawMeasure]:
    """Yield the ratios of the candidates who reached the stage and have no decision, among all who reached it."""
    undecided_counts = _count_undecided_by_cell(context, key.name)
    if undecided_counts.rows.sum() < MIN_CELL_SIZE:
        return
    reached_counts, tables = undecided_counts + count_target_by_cell(context, key)[1], []
    for margin in get_contingency_table(context).single_margins:
        (attribute,), rate = margin.attributes, margin.compute_rate(undecided_counts, reached_counts)
        names = [group[attribute] for group in margin.groups]
        compared_mask = margin.publishable_mask & (rate.n >= MIN_CELL_SIZE) & [name != UNKNOWN_GROUP for name in names]
        tables.append(EventRates(attribute, names, rate, compared_mask, compute_target_design_effect(context, key)))
    for ratio in compare_event_rates(context, "withdrawal_ratio", tables, is_adverse=True, test_count=stage_count):
        ratio.target = key.name
        yield ratio
