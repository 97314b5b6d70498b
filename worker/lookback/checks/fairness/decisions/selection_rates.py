"""The favourable rate of each group, and its ratios and differences to that of its reference group."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin, count_decisions_by_cell, get_contingency_table
from lookback.analysis.reference_group import MIN_REFERENCE_GROUP_SIZE, select_better_index, select_reference_index
from lookback.checks.fairness.contrasts import (
    RateContrast,
    broadcast_rate,
    build_measure,
    compute_corrected_confidence,
    compute_group_intervals,
    compute_group_rates,
    describe_reference,
    measure_max_difference,
    round_z_score,
)
from lookback.results.details.fairness import ParityDetail, RateComparisonDetail
from lookback.stats.comparisons import (
    compute_wilson_interval,
    estimate_odds_ratio,
    estimate_rate_difference,
    estimate_rate_ratio,
    run_equal_rates_test,
)
from lookback.stats.multiple_testing import GROUP_DECISIONS_ALPHA, INTERSECTIONS_ALPHA
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.weighted_counts import WeightedRate


def compare_selection_rates(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the overall favourable rate of the main target, and the rates and comparisons in every margin."""
    favourable_counts, eligible_counts = count_decisions_by_cell(context)
    margins, design_effect = get_contingency_table(context).margins, compute_design_effect(context)
    overall_rate = WeightedRate(favourable_counts.sum_first_axis(), eligible_counts.sum_first_axis())
    yield build_measure("favourable_rate", **estimate_weighted_proportion(overall_rate, design_effect=design_effect))
    rates = compute_group_rates(margins, favourable_counts, eligible_counts - favourable_counts)
    for margin, rate in zip(margins, rates, strict=True):
        is_single = len(margin.attributes) == 1
        confidence = compute_corrected_confidence(margin, GROUP_DECISIONS_ALPHA if is_single else INTERSECTIONS_ALPHA)
        contrast = build_selection_contrast(margin, rate, confidence, design_effect)
        yield from measure_favourable_rates(margin, rate)
        if is_single:
            yield from _list_uncompared_groups(contrast)
        yield from compare_with_references(contrast)
        if is_single and not _find_undefined_ratio_reason(contrast):
            yield from _measure_demographic_parity(contrast)


def measure_favourable_rates(margin: Margin, rate: WeightedRate) -> Iterator[RawMeasure]:
    intervals, counts = compute_group_intervals(margin, rate), rate.k
    for index, group in enumerate(margin.groups):
        yield build_measure(
            "favourable_rate", group, **intervals.get_fields(index), count=counts[index], n=rate.n[index]
        )


def build_selection_contrast(
    margin: Margin, rate: WeightedRate, confidence: float, design_effect: float
) -> RateContrast:
    """Return the contrast of the favourable `rate` in `margin`, with the references selected on that rate."""
    intervals = compute_wilson_interval(rate.apply_design_effect(design_effect))
    reference_index = select_reference_index(margin, rate.n, intervals.low)
    better_index = select_better_index(margin, reference_index, rate.n, intervals.value, intervals.low)
    if reference_index is not None and better_index is not None and not rate.k[reference_index]:
        reference_index, better_index = better_index, None  # every ratio to a rate of 0 is undefined
    return RateContrast(
        margin,
        rate,
        margin.subject_counts,
        reference_index,
        confidence,
        better_index=better_index,
        design_effect=design_effect,
    )


def _find_undefined_ratio_reason(contrast: RateContrast) -> str | None:
    if contrast.reference_index is None:
        return f"No group has the {MIN_REFERENCE_GROUP_SIZE} people that a comparison needs."
    if not contrast.rate.k[contrast.reference_index]:
        return "Nobody in the reference group got a favourable decision, so the ratio is undefined."
    if len(contrast.margin.groups) < 2:
        return "There is no second group to compare."
    return None


def _list_uncompared_groups(contrast: RateContrast) -> Iterator[RawMeasure]:
    """Yield an impact ratio without a value for each group that `compare_with_references` does not cover."""
    margin, undefined_reason = contrast.margin, _find_undefined_ratio_reason(contrast)
    for index in np.flatnonzero(~margin.publishable_mask | bool(undefined_reason)):
        yield build_measure("impact_ratio", margin.groups[index], n=contrast.rate.n[index], reason=undefined_reason)


def compare_with_references(contrast: RateContrast) -> Iterator[RawMeasure]:
    """Yield four comparisons for each publishable group, or an impact ratio of 1 for one that is its own reference.

    Yield nothing if the ratios are undefined.
    """
    if _find_undefined_ratio_reason(contrast):
        return
    margin, rate, confidence = contrast.margin, contrast.rate, contrast.confidence
    reference_indices, group_rate = contrast.reference_indices, contrast.effective_rate
    reference_rate = group_rate.select_groups(reference_indices)
    z_scores, p_values = run_equal_rates_test(group_rate, reference_rate)
    adverse_ratios = estimate_rate_ratio(group_rate.get_complement(), reference_rate.get_complement(), confidence)
    estimates = {
        "impact_ratio": (estimate_rate_ratio(group_rate, reference_rate, confidence), rate.k),
        "adverse_ratio": (adverse_ratios, rate.n - rate.k),
        "rate_difference": (estimate_rate_difference(group_rate, reference_rate, confidence), rate.k),
        "odds_ratio": (estimate_odds_ratio(group_rate, reference_rate, confidence), rate.k),
    }
    reference_counts = rate.select_groups(reference_indices)
    reference_fields, shortfalls = (
        describe_reference(rate, reference_counts),
        rate.n * reference_counts.k / reference_counts.n - rate.k,
    )
    standout_mask, known_proportion = contrast.mark_standouts(p_values), margin.known_proportion
    for index in contrast.sort_reference_first(np.flatnonzero(margin.publishable_mask).tolist()):
        reference_index = reference_indices[index]
        group, reference = margin.groups[index], margin.groups[reference_index]
        if index == reference_index:
            yield build_measure(
                "impact_ratio",
                group,
                reference=group,
                value=1,
                count=rate.k[index],
                n=rate.n[index],
                descriptive=True,
            )
            continue
        detail = RateComparisonDetail(
            **reference_fields[index],
            shortfall=max(round(shortfalls[index]), 0),
            z=round_z_score(z_scores[index]),
            stands_out=bool(standout_mask[index]),
        )
        for metric, (intervals, counts) in estimates.items():
            yield build_measure(
                metric,
                group,
                **intervals.get_fields(index),
                count=counts[index],
                n=rate.n[index],
                reference=reference,
                p=p_values[index],
                confidence=confidence,
                usable=known_proportion,
                detail=detail,
            )


def _measure_demographic_parity(contrast: RateContrast) -> Iterator[RawMeasure]:
    if (difference := measure_max_difference(contrast, "demographic_parity_difference")) is None:
        return
    yield difference
    groups, rate = contrast.margin.groups, contrast.effective_rate
    lowest, highest = groups.index(difference.get_detail(ParityDetail).group), groups.index(difference.reference or {})
    ratios = estimate_rate_ratio(rate, broadcast_rate(rate, highest), contrast.confidence)
    yield replace(difference, metric="demographic_parity_ratio", **ratios.get_fields(lowest))
