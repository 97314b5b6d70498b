"""Compares error rates between groups, on the cohort whose outcomes are known."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.cohorts.outcomes import (
    MISSING_OUTCOME,
    count_outcomes,
    find_missing_error_rate_input,
    find_unobserved_decision_class,
    has_outcome_selection_bias,
    has_too_few_outcomes,
)
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.contingency import Margin, count_decisions_by_cell, get_contingency_table
from lookback.analysis.membership import get_membership
from lookback.analysis.output import compute_additive_measures
from lookback.analysis.reference_group import select_better_index, select_decision_reference
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import (
    ERROR_RATE_METRICS,
    RateContrast,
    broadcast_rate,
    build_measure,
    compute_corrected_confidence,
    compute_group_intervals,
    compute_group_rates,
    mark_comparable_groups,
    measure_max_difference,
    split_alpha,
)
from lookback.checks.fairness.estimated.error_rates import (
    compare_estimated_error_rates,
    measure_estimated_outcome_coverage,
)
from lookback.checks.fairness.outcomes.calibration import measure_group_calibration
from lookback.results import Estimate
from lookback.results.details.fairness import ErrorRateDetail
from lookback.stats.arrays import IntArray
from lookback.stats.comparisons import compute_wilson_interval, estimate_rate_difference, run_equal_rates_test
from lookback.stats.multiple_testing import GROUP_ERRORS_ALPHA
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_METRICS_REQUIRING_BOTH_CLASSES = ("true_positive_rate", *ERROR_RATE_METRICS)


class ConfusionCounts(NamedTuple):
    """Counts by cell of the decisions whose outcome is known. Positive means favourable."""

    true_positives: WeightedCounts
    false_positives: WeightedCounts
    false_negatives: WeightedCounts
    true_negatives: WeightedCounts


@statistic
def count_confusion_by_cell(shard: Shard) -> ConfusionCounts:
    membership, target, outcomes = get_membership(shard), get_main_target(shard), shard.decisions.get_column("outcome")
    # 0 to 3 in the order of ConfusionCounts, and 4 for a row without a decision or an outcome.
    codes = np.nan_to_num(3 - 2 * target.values - outcomes, nan=4)
    return ConfusionCounts(*membership.count_by_code(codes, 5)[:4])


@statistic
def _count_subjects_by_metric(shard: Shard) -> dict[str, IntArray]:
    """Return, by cell, the subjects in the denominator of each metric, and under "labelled" all with an outcome."""
    membership, outcomes = get_membership(shard), shard.decisions.get_column("outcome")
    labelled_mask, good_counts = ~np.isnan(outcomes), membership.count_subjects(outcomes == 1)
    return {
        "labelled": membership.count_subjects(labelled_mask),
        "precision": membership.count_subjects(labelled_mask & get_main_target(shard).favourable),
        "true_positive_rate": good_counts,
        "false_negative_rate": good_counts,
        "false_positive_rate": membership.count_subjects(outcomes == 0),
    }


def compare_error_rates(context: AuditContext) -> CheckOutput:
    cohort = get_mature_cohort(context)
    return cohort.label_output(compute_additive_measures(cohort.context, _compare_on_cohort))


def _compare_on_cohort(context: AuditContext) -> Iterator[RawMeasure]:
    if context.system.outcome is None or not count_outcomes(context)[None].labelled_count:
        yield from _build_unassessed_measures("outcomes for the cohort" if context.system.outcome else MISSING_OUTCOME)
        return
    table = get_contingency_table(context)
    if has_too_few_outcomes(context) or has_outcome_selection_bias(context):
        yield from _build_unassessed_measures(find_missing_error_rate_input(context))
        for margin in table.single_margins:
            yield from _measure_outcome_coverage(margin)
        yield from measure_estimated_outcome_coverage(context)
        return
    counts = count_confusion_by_cell(context)
    rates = {"precision": compute_group_rates(table.margins, counts.true_positives, counts.false_positives)}
    if unobserved_class := find_unobserved_decision_class(context):
        yield from _build_unassessed_measures(
            f"outcomes for a random sample of {unobserved_class} decisions, since few or none of them have one"
        )
    else:
        rates["true_positive_rate"] = compute_group_rates(table.margins, counts.true_positives, counts.false_negatives)
        rates["false_negative_rate"] = [rate.get_complement() for rate in rates["true_positive_rate"]]
        rates["false_positive_rate"] = compute_group_rates(table.margins, counts.false_positives, counts.true_negatives)
    for index, margin in enumerate(table.margins):
        contrasts = _build_contrasts(margin, {metric: by_margin[index] for metric, by_margin in rates.items()})
        for metric, contrast in contrasts.items():
            yield from _measure_group_rates(metric, contrast)
        if len(margin.attributes) == 1:
            yield from _measure_outcome_coverage(margin)
            if not unobserved_class:
                yield from measure_group_calibration(margin)
                yield from _measure_equalised_odds([contrasts[metric] for metric in ERROR_RATE_METRICS])
    yield from compare_estimated_error_rates(context, has_both_classes=not unobserved_class)
    yield from measure_estimated_outcome_coverage(context)


def _build_unassessed_measures(missing_input: str | None) -> list[RawMeasure]:
    return [build_measure(metric, missing=missing_input) for metric in _METRICS_REQUIRING_BOTH_CLASSES]


def _build_contrasts(margin: Margin, rates: dict[str, WeightedRate]) -> dict[str, RateContrast]:
    """Return each metric's contrast. The reference is that of the impact ratios, if it has enough outcomes."""
    subject_counts = {
        name: margin.sum_cells(by_cell) for name, by_cell in _count_subjects_by_metric(margin.context).items()
    }
    favourable_counts = margin.sum_counts(count_decisions_by_cell(margin.context)[0]).rows
    usable_mask = mark_comparable_groups(margin, subject_counts["labelled"]) & (favourable_counts > 0)
    reference_index = select_decision_reference(margin)
    if reference_index is not None and not usable_mask[reference_index]:
        reference_index = None
    confidence = compute_corrected_confidence(margin, split_alpha(margin, GROUP_ERRORS_ALPHA) / len(ERROR_RATE_METRICS))
    contrasts = {
        metric: RateContrast(margin, rate, subject_counts[metric], reference_index, confidence, "labelled")
        for metric, rate in rates.items()
    }
    return {
        metric: replace(contrast, better_index=_select_better_group(metric, contrast))
        for metric, contrast in contrasts.items()
    }


def _select_better_group(metric: str, contrast: RateContrast) -> int | None:
    """Return the group to compare a declared reference with: the one most often favoured, given the same outcome.

    That group's own two-sided gap already has the verdict, so the reverse comparison only names the harmed side. It is
    made only if that gap is significant, and no group fares significantly worse than the reference.
    """
    margin, reference_index, rate = contrast.margin, contrast.reference_index, contrast.effective_rate
    if metric not in _METRICS_REQUIRING_BOTH_CLASSES or reference_index is None:
        return None
    favoured_rate = rate.get_complement() if metric == "false_negative_rate" else rate
    intervals = compute_wilson_interval(favoured_rate)
    comparable_mask = mark_comparable_groups(margin, contrast.subject_counts)
    sizes = np.where(comparable_mask, contrast.rate.n, 0)
    if (better_index := select_better_index(margin, reference_index, sizes, intervals.value, intervals.low)) is None:
        return None
    z_scores, p_values = run_equal_rates_test(favoured_rate, broadcast_rate(favoured_rate, reference_index))
    significant_mask = comparable_mask & (p_values < 1 - contrast.confidence)
    return better_index if significant_mask[better_index] and not (z_scores[significant_mask] < 0).any() else None


def _measure_group_rates(metric: str, contrast: RateContrast) -> Iterator[RawMeasure]:
    margin, rate = contrast.margin, contrast.rate
    intervals, gap_fields = compute_group_intervals(margin, rate), _compare_with_references(contrast)
    reference_indices = None if contrast.reference_index is None else contrast.reference_indices
    # A gap fails in both directions, and a finding's sentence is that of the first of equal gaps: the harmed side's.
    for index in contrast.sort_reference_first(range(len(margin.groups))):
        group = margin.groups[index]
        reference = None if reference_indices is None else margin.groups[reference_indices[index]]
        yield build_measure(
            metric,
            group,
            **intervals.get_fields(index),
            **gap_fields.get(index, {"gap": Estimate(None)}),
            count=rate.k[index],
            n=rate.n[index],
            reference=reference,
            descriptive=group == reference,
            population=contrast.population,
            subject_count=int(contrast.subject_counts[index]),
            omit_if_suppressed=len(group) > 1,
        )


def _compare_with_references(contrast: RateContrast) -> dict[int, dict[str, Any]]:
    """Return the measure fields of each gap to a reference, by group index, where both sides are comparable."""
    margin = contrast.margin
    comparable_mask = mark_comparable_groups(margin, contrast.subject_counts)
    if contrast.reference_index is None or not comparable_mask[contrast.reference_index]:
        return {}
    reference_indices, group_rate = contrast.reference_indices, contrast.effective_rate
    reference_rate = group_rate.select_groups(reference_indices)
    gaps = estimate_rate_difference(group_rate, reference_rate, contrast.confidence)
    _, p_values = run_equal_rates_test(group_rate, reference_rate)
    coverage = _count_labelled(margin).weights / margin.weighted_counts.weights
    usable_proportions = np.minimum(np.minimum(coverage, coverage[reference_indices]), margin.known_proportion)
    reference_values, standout_mask = reference_rate.k / reference_rate.n, contrast.mark_standouts(p_values)
    return {
        index: {
            "gap": Estimate(**gaps.get_fields(index)),
            "p": p_values[index],
            "confidence": contrast.confidence,
            "usable": usable_proportions[index],
            "detail": ErrorRateDetail(round(reference_values[index], 6), stands_out=bool(standout_mask[index])),
        }
        for index in np.flatnonzero(comparable_mask).tolist()
        if index != reference_indices[index]
    }


def _measure_equalised_odds(contrasts: list[RateContrast]) -> Iterator[RawMeasure]:
    """Yield the widest of the gaps in `contrasts`, if each of them has one."""
    gaps = [measure_max_difference(contrast, "equalised_odds_difference") for contrast in contrasts]
    if all(gaps):
        yield max(filter(None, gaps), key=lambda gap: gap.value or 0)


def _measure_outcome_coverage(margin: Margin) -> Iterator[RawMeasure]:
    coverage = WeightedRate(_count_labelled(margin), margin.weighted_counts)
    intervals = compute_group_intervals(margin, coverage)
    for index, group in enumerate(margin.groups):
        yield build_measure(
            "outcome_coverage",
            group,
            **intervals.get_fields(index),
            count=coverage.k[index],
            n=coverage.n[index],
            omit_if_suppressed=True,
        )


def _count_labelled(margin: Margin) -> WeightedCounts:
    return margin.sum_counts(WeightedCounts.stack(count_confusion_by_cell(margin.context)).sum_first_axis())
