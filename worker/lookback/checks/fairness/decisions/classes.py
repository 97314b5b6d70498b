"""Compares each class of a decision field with more than two values between groups."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin, count_decisions_by_cell, get_contingency_table
from lookback.analysis.targets import TargetKey, list_decision_classes, list_targets
from lookback.checks.fairness.contrasts import build_measure, compute_corrected_confidence
from lookback.checks.fairness.decisions.target_rates import (
    compare_target,
    count_target_by_cell,
    get_target_alpha,
    measure_target,
)
from lookback.config.values import normalize_category
from lookback.stats.multiple_testing import GROUP_DECISIONS_ALPHA
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_MAX_DECISION_CLASSES = 12  # of an unordered field, the most frequent
_INTERMEDIATE_CLASS_PATTERN = re.compile(
    r"(?<!p)refer|review|manual|(?<!un)condition|counter|partial|pending|wait", re.IGNORECASE
)


def compare_decision_classes(context: AuditContext) -> Iterator[RawMeasure]:
    if not (decision := context.system.decision):
        return
    counts_by_class = select_frequent_classes(context)
    if len(list_targets(context, "class")) > _MAX_DECISION_CLASSES:
        missing = f"decision.order: without it, only the {_MAX_DECISION_CLASSES} most frequent decisions are compared"
        yield build_measure("adverse_ratio", scenario="other_classes", missing=missing)
    yield from _measure_class_proportions(context, counts_by_class)
    yield from _compare_cuts(context) if decision.order else _compare_unordered_classes(context, counts_by_class)


def select_frequent_classes(context: AuditContext) -> dict[str, WeightedCounts]:
    """Return the counts by cell of the most frequent classes, in descending order of frequency."""
    counts_by_class = {
        name: count_target_by_cell(context, TargetKey("class", name))[0] for name in list_decision_classes(context)
    }
    names = sorted(counts_by_class, key=lambda name: -counts_by_class[name].rows.sum())
    return {name: counts_by_class[name] for name in names[:_MAX_DECISION_CLASSES]}


def _measure_class_proportions(
    context: AuditContext, counts_by_class: dict[str, WeightedCounts]
) -> Iterator[RawMeasure]:
    design_effect = compute_design_effect(context)
    for margin in get_contingency_table(context).single_margins:
        counts = {name: margin.sum_counts(by_cell) for name, by_cell in counts_by_class.items()}
        for index, name in product(np.flatnonzero(margin.publishable_mask), counts):
            rate = WeightedRate(counts[name][index], margin.weighted_counts[index])
            fields = estimate_weighted_proportion(rate, design_effect=design_effect)
            yield build_measure("decision_share", margin.groups[index], scenario=name, **fields)


def assign_cut_alphas(context: AuditContext) -> dict[TargetKey, float]:
    """Return the alpha of each cut of `decision.order` that has decisions on both sides."""
    favourable_counts, eligible_counts = count_decisions_by_cell(context)
    counts_by_cut = {key: count_target_by_cell(context, key)[0].rows for key in list_targets(context, "cut")}
    cuts = [key for key, counts in counts_by_cut.items() if 0 < counts.sum() < eligible_counts.rows.sum()]
    # The cut that equals the main target repeats its tests, so it takes their level and none of this family's alpha.
    other_cuts = [key for key in cuts if not np.array_equal(counts_by_cut[key], favourable_counts.rows)]
    alpha = get_target_alpha(context.system)
    return {key: alpha / len(other_cuts) if key in other_cuts else GROUP_DECISIONS_ALPHA for key in cuts}


def split_compared_classes(context: AuditContext) -> tuple[list[str], list[str]]:
    """Return the favourable classes of an unordered decision, best first, and the unfavourable ones.

    The best class is the first in `decision.favourable` that is not named like an intermediate one, such as "refer".
    A class that is alone on its side is the main target, and is omitted.
    """
    decision, counts_by_class = context.system.decision, select_frequent_classes(context)
    assert decision is not None
    favourable, unfavourable = (
        _select_sibling_classes(values, counts_by_class) for values in (decision.favourable, decision.unfavourable)
    )
    return sorted(favourable, key=lambda name: bool(_INTERMEDIATE_CLASS_PATTERN.search(name))), unfavourable


def _compare_cuts(context: AuditContext) -> Iterator[RawMeasure]:
    for key, alpha in assign_cut_alphas(context).items():
        yield from measure_target(context, key, alpha)


def _compare_unordered_classes(
    context: AuditContext, counts_by_class: dict[str, WeightedCounts]
) -> Iterator[RawMeasure]:
    """Yield one ratio for each class and group. Less of the best class is a harm, and more of any other could be."""
    favourable, unfavourable = split_compared_classes(context)
    classes = [*favourable, *unfavourable]
    for margin, name in product(get_contingency_table(context).single_margins, classes):
        class_rate = WeightedRate(margin.sum_counts(counts_by_class[name]), margin.weighted_counts)
        is_best = name in favourable[:1]
        metric, rate = ("impact_ratio", class_rate) if is_best else ("adverse_ratio", class_rate.get_complement())
        confidence = compute_corrected_confidence(margin, get_target_alpha(context.system) / len(classes))
        for measure in compare_target(margin, TargetKey("class", name), rate, confidence):
            if measure.metric == metric:
                measure.descriptive |= name in favourable[1:] and _is_excess_from_refusals(margin, class_rate, measure)
                yield measure


def _select_sibling_classes(declared_values: list[str], counts_by_class: dict[str, WeightedCounts]) -> list[str]:
    """Return the classes among `declared_values`, in that order, if at least two of them have decisions."""
    name_by_key = {normalize_category(name): name for name, counts in counts_by_class.items() if counts.rows.any()}
    names = [name_by_key[key] for key in dict.fromkeys(map(normalize_category, declared_values)) if key in name_by_key]
    return names if len(names) > 1 else []


def _is_excess_from_refusals(margin: Margin, class_rate: WeightedRate, measure: RawMeasure) -> bool:
    """Return whether the group has more of a favourable class mostly in place of unfavourable ones: an advantage."""
    index, reference_index = (margin.groups.index(group or {}) for group in (measure.group, measure.reference))
    favourable_counts = margin.compute_rate(*count_decisions_by_cell(margin.context)).k
    class_excess, favourable_excess = (
        counts[index] / class_rate.n[index] - counts[reference_index] / class_rate.n[reference_index]
        for counts in (class_rate.k, favourable_counts)
    )
    return bool(measure.significant and 0 < class_excess < 2 * favourable_excess)
