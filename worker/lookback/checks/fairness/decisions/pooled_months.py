"""Repeats a month's inconclusive ratios on the twelve months that end with it.

The pooled counts are sums of the counts that each month's own report publishes, so no difference between pooled and
monthly measures discloses anything new. One earlier month is in memory at a time.
"""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, CheckOutput, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.periods import open_period_summary
from lookback.analysis.context import to_group_key
from lookback.analysis.contingency import Margin, count_decisions_by_cell, get_contingency_table
from lookback.analysis.estimated.group_weights import is_estimated_group
from lookback.analysis.subjects import get_subject_keys
from lookback.analysis.targets import get_main_target, list_targets
from lookback.checks.fairness.contrasts import RATIO_METRICS, compute_corrected_confidence
from lookback.checks.fairness.decisions.selection_rates import build_selection_contrast, compare_with_references
from lookback.checks.fairness.decisions.target_rates import assign_target, count_target_by_cell
from lookback.config.values import normalize_category
from lookback.period import Period
from lookback.results import Measure
from lookback.stats.merging import merge_statistics
from lookback.stats.multiple_testing import POOLED_MONTHS_ALPHA
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_POOLED_SCENARIO = "trailing_12_months"
_MONTH_COUNT = 12
_MAX_MONTH_SIZE_TO_POOL = 50_000  # bounds the time that reading the earlier months adds to an audit
_MIN_MONTH_SIZE_TO_COLLECT = 20_000  # a collection takes longer than reading a smaller month
_SUBJECT_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class _SubjectSample:
    """The counts of the subjects with the lowest keys. A subject in a merged sample has all of its decisions."""

    counts: pd.DataFrame  # `favourable` and `eligible` decisions, indexed by the sorted subject keys

    @classmethod
    def from_counts(cls, counts: pd.DataFrame) -> Self:
        return cls(counts.groupby(level=0).sum().head(_SUBJECT_SAMPLE_SIZE))

    def merge(self, other: Self) -> Self:
        return self.from_counts(pd.concat([self.counts, other.counts]))

    def compute_design_effect(self) -> float:
        """Return the cluster-robust variance of the favourable rate, divided by that of independent decisions."""
        favourable_counts, sizes = self.counts[["favourable", "eligible"]].to_numpy(float).T
        rate, kish_bound = favourable_counts.sum() / sizes.sum(), sizes @ sizes / sizes.sum()
        if rate in (0, 1) or len(sizes) == 1:
            return float(kish_bound)
        residuals = (favourable_counts - rate * sizes) / (1 - sizes / sizes.sum())
        return float(min(residuals @ residuals / (sizes.sum() * rate * (1 - rate)), kish_bound))


class _MonthSummary(NamedTuple):
    month: Period
    counts_by_group: dict[tuple[str, str], WeightedCounts]  # by (attribute, normalized category): see `_count_targets`
    known_counts: dict[str, float]  # the decisions on which each attribute is known
    weight_unit: float
    decision_count: int
    design_effect: float


def compute_follow_up(context: AuditContext, inconclusive: Sequence[Measure]) -> CheckOutput:
    """Yield the pooled ratio for each single attribute's ratio in `inconclusive`, if the log has earlier months."""
    cuts = list_targets(context, "cut")
    pooled_keys = {
        measure.key
        for measure in inconclusive
        if measure.metric in RATIO_METRICS and not measure.is_subgroup
        if measure.target in (None, *(cut.name for cut in cuts))
        if to_group_key(measure.group) not in context.suppressed_groups
        if not is_estimated_group(context.system, measure.group)
    }
    month = context.period
    if not (pooled_keys and month and month.cadence == "month" and context.decision_count <= _MAX_MONTH_SIZE_TO_POOL):
        return
    summaries, design_effect = _summarize_months(context, month)
    if len(summaries) < 2:
        return
    for margin in get_contingency_table(context).single_margins:
        known_count = sum(summary.known_counts.get(margin.attributes[0], 0) for summary in summaries)
        # The main target is one of the cuts, if there are any.
        confidence = compute_corrected_confidence(margin, POOLED_MONTHS_ALPHA / max(len(cuts), 1))
        for cut, rate in zip([None, *cuts], _pool_rates(margin, summaries), strict=True):
            measures = compare_with_references(build_selection_contrast(margin, rate, confidence, design_effect))
            for measure in assign_target(context.system, cut, measures) if cut else measures:
                if measure.key in pooled_keys:
                    measure.scenario, measure.cohort = _POOLED_SCENARIO, f"{summaries[-1].month.title} to {month.title}"
                    measure.usable = round(known_count / sum(summary.decision_count for summary in summaries), 12)
                    yield measure


def summarize_pooled_month(side: AuditContext) -> None:
    """Compute the statistics that later months pool, unless this one is so large that they are unlikely to."""
    if side.period and side.period.cadence == "month" and side.decision_count <= 2 * _MAX_MONTH_SIZE_TO_POOL:
        _summarize_month(side, side.period)
        _sample_subjects(side)


def _summarize_months(context: AuditContext, month: Period) -> tuple[list[_MonthSummary], float]:
    """Return a summary of each month that has decisions, latest first, and the design effect of their union."""
    summaries, sample = [_summarize_month(context, month)], _sample_subjects(context)
    for _ in range(_MONTH_COUNT - 1):
        month = month.get_previous()
        if context.load_period is None:
            break
        load_month = cache(partial(context.load_period, month))  # `get_period_context` would keep every month's rows
        if (month_context := open_period_summary(context, month, load_month)).decision_count:
            summaries.append(_summarize_month(month_context, month))
            sample = merge_statistics([sample, _sample_subjects(month_context)])
            is_loaded = bool(load_month.cache_info().currsize)
            del month_context, load_month
            if is_loaded and summaries[-1].decision_count >= _MIN_MONTH_SIZE_TO_COLLECT:
                gc.collect()  # a context and its shards refer to each other, so only the cycle collector frees them
    design_effect = max(summary.design_effect for summary in summaries)
    return summaries, max(design_effect, sample.compute_design_effect() if sample else 1)


def _summarize_month(context: AuditContext, month: Period) -> _MonthSummary:
    counts_by_group: dict[tuple[str, str], WeightedCounts] = {}
    known_counts = {}
    for margin in get_contingency_table(context).single_margins:
        counts = WeightedCounts.stack(list(map(margin.sum_counts, _count_targets(context))))
        (attribute,) = margin.attributes
        known_counts[attribute] = margin.known_proportion * context.decision_count
        for index in np.flatnonzero(margin.publishable_mask):
            counts_by_group[attribute, normalize_category(margin.groups[index][attribute])] = counts[:, index]
    weight_unit = context.create_empty_shard().decisions.weight_unit
    return _MonthSummary(
        month, counts_by_group, known_counts, weight_unit, context.decision_count, compute_design_effect(context)
    )


def _count_targets(context: AuditContext) -> list[WeightedCounts]:
    """Return the counts by cell of the eligible decisions, of the favourable ones, and of those above each cut."""
    favourable_counts, eligible_counts = count_decisions_by_cell(context)
    cut_counts = [count_target_by_cell(context, cut)[0] for cut in list_targets(context, "cut")]
    return [eligible_counts, favourable_counts, *cut_counts]


@statistic
def _sample_subjects(shard: Shard) -> _SubjectSample | None:
    """Return the sample that shows how often a subject recurs between months. None without `log.subject`."""
    if not shard.system.log.subject:
        return None
    target = get_main_target(shard)
    counts = pd.DataFrame({"favourable": target.favourable, "eligible": target.eligible}, dtype=int)
    return _SubjectSample.from_counts(counts.set_index(get_subject_keys(shard.decisions)))


def _pool_rates(margin: Margin, summaries: Sequence[_MonthSummary]) -> list[WeightedRate]:
    """Return each target's rate in each group of the audited month's `margin`, over the months that publish it."""
    (attribute,) = margin.attributes
    keys = [(attribute, normalize_category(group[attribute])) for group in margin.groups]
    column_count = len(_count_targets(margin.context))
    no_counts = WeightedCounts(np.zeros((1, column_count)))
    monthly_counts = [
        WeightedCounts.stack([summary.counts_by_group.get(key, no_counts) for key in keys]).scale_weights(
            summary.weight_unit / summaries[0].weight_unit
        )
        for summary in summaries
    ]
    counts = WeightedCounts.stack(monthly_counts).sum_first_axis()
    return [WeightedRate(counts[:, column], counts[:, 0]) for column in range(1, column_count)]
