"""Compares the favourable rates of a named target between groups."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_target_design_effect
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.membership import get_membership
from lookback.analysis.targets import TargetKey, get_target, list_cuts
from lookback.checks.fairness.contrasts import (
    RATIO_METRICS,
    build_measure,
    compute_corrected_confidence,
)
from lookback.checks.fairness.decisions.selection_rates import (
    build_selection_contrast,
    compare_with_references,
    measure_favourable_rates,
)
from lookback.checks.fairness.decisions.within_strata import compare_in_strata
from lookback.config import System
from lookback.config.classes import has_outcome_classes
from lookback.results.details.fairness import RateComparisonDetail
from lookback.stats.multiple_testing import DECISION_CLASSES_ALPHA, MAX_TARGET_FAMILIES
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate


@statistic
def count_target_by_cell(shard: Shard, key: TargetKey) -> tuple[WeightedCounts, WeightedCounts]:
    """Return the number of favourable and of eligible decisions in each cell."""
    membership, target = get_membership(shard), get_target(shard, key)
    return membership.count_weighted(target.favourable), membership.count_weighted(target.eligible)


def get_target_alpha(system: System) -> float:
    """Return the alpha of the stages or the classes, and that of the ranking. They share it if a system has both."""
    recall_fraction = has_outcome_classes(system) / MAX_TARGET_FAMILIES
    family_count = 2 if system.ranking and not system.is_decided_by_rank else 1
    return DECISION_CLASSES_ALPHA * (1 - recall_fraction) / family_count


def measure_total_rate(context: AuditContext, key: TargetKey) -> Iterator[RawMeasure]:
    rate = WeightedRate(*(counts.sum_first_axis() for counts in count_target_by_cell(context, key)))
    if rate.n:
        fields = estimate_weighted_proportion(rate, design_effect=compute_target_design_effect(context, key))
        yield build_measure("favourable_rate", target=key.name, **fields)


def measure_target(context: AuditContext, key: TargetKey, alpha: float) -> Iterator[RawMeasure]:
    """Yield each group's rate and, if the target has decisions on both sides, its impact and adverse ratio."""
    favourable_counts, eligible_counts = count_target_by_cell(context, key)
    if not eligible_counts.rows.any():
        return
    for margin in get_contingency_table(context).single_margins:
        rate = margin.compute_rate(favourable_counts, eligible_counts)
        yield from (structs.replace(measure, target=key.name) for measure in measure_favourable_rates(margin, rate))
        if 0 < favourable_counts.rows.sum() < eligible_counts.rows.sum():
            ratios = compare_target(margin, key, rate, compute_corrected_confidence(margin, alpha))
            yield from (ratio for ratio in ratios if ratio.metric in RATIO_METRICS)


def compare_target(margin: Margin, key: TargetKey, rate: WeightedRate, confidence: float) -> Iterator[RawMeasure]:
    """Return `compare_with_references` for `rate`, as measures of the target."""
    context = margin.context
    contrast = build_selection_contrast(margin, rate, confidence, compute_target_design_effect(context, key))
    is_competitive = key.kind not in ("cut", "class")
    measures = compare_in_strata(contrast, key) if is_competitive else compare_with_references(contrast)
    return assign_target(context.system, key, measures)


def assign_target(system: System, key: TargetKey, measures: Iterable[RawMeasure]) -> Iterator[RawMeasure]:
    """Yield `measures`, marked as those of the target."""
    for measure in measures:
        measure.target = key.name
        if detail := measure.find_detail(RateComparisonDetail):
            detail.target_kind = key.kind
            detail.is_best_class = key.name in list_cuts(system)[-1:]
        yield measure
