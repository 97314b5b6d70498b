"""The favourable rate of each estimated group, and its ratios and differences to that of its reference group."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.estimated.margins import EstimatedMargin, Variable, list_estimated_margins
from lookback.analysis.reference_group import MIN_REFERENCE_GROUP_SIZE
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import compute_corrected_confidence, round_z_score
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast, compare_extreme_groups, measure_widest_gap
from lookback.results.details.fairness import RateComparisonDetail
from lookback.stats.arrays import FloatArray
from lookback.stats.multiple_testing import GROUP_DECISIONS_ALPHA, INTERSECTIONS_ALPHA


def _get_main_decisions(shard: Shard) -> FloatArray:
    return get_main_target(shard).values


MAIN_DECISIONS = Variable(_get_main_decisions)


def compare_estimated_rates(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the rates and comparisons of the main target in every estimated margin."""
    for margin in list_estimated_margins(context):
        contrast = build_rate_contrast(
            margin, MAIN_DECISIONS, INTERSECTIONS_ALPHA if margin.recorded else GROUP_DECISIONS_ALPHA
        )
        yield from contrast.measure(measure_rates)
        if not margin.recorded:
            yield from contrast.measure(_measure_demographic_parity)


def build_rate_contrast(margin: EstimatedMargin, decisions: Variable, alpha: float) -> EstimatedContrast:
    contrast = EstimatedContrast(margin, decisions, compute_corrected_confidence(margin, alpha)).select_references()
    if contrast.better_index is not None and not contrast.means.values[contrast.reference_index]:
        return replace(contrast, reference_index=contrast.better_index, better_index=None)  # a ratio to 0 is undefined
    return contrast


def measure_rates(contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    """Yield each group's favourable rate, then its comparisons with its reference."""
    intervals = contrast.means.compute_intervals()
    for index in range(len(contrast.margin.groups)):
        yield contrast.build_group_measure("favourable_rate", index, **intervals.get_fields(index))
    if not (reason := _find_undefined_ratio_reason(contrast)):
        yield from compare_with_references(contrast)
    elif not contrast.margin.recorded:
        yield from (contrast.build_group_measure("impact_ratio", i, reason=reason) for i in contrast.list_indices())


def _find_undefined_ratio_reason(contrast: EstimatedContrast) -> str | None:
    if contrast.reference_index is None:
        return f"No estimated group has the effective size of {MIN_REFERENCE_GROUP_SIZE} that a comparison needs."
    if not contrast.corrected_means.values[contrast.reference_index]:
        return "The estimated reference group has a favourable rate of 0, so the ratio is undefined."
    return "There is no second estimated group to compare." if len(contrast.margin.groups) < 2 else None


def compare_with_references(contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    means, arguments = contrast.means, (contrast.reference_indices, contrast.confidence)
    estimates = {
        "impact_ratio": means.estimate_ratios(*arguments),
        "adverse_ratio": means.transform(-1, 1).estimate_ratios(*arguments),
        "rate_difference": means.estimate_differences(*arguments),
        "odds_ratio": means.estimate_odds_ratios(*arguments),
    }
    z_scores = means.compute_z_scores(contrast.reference_indices)
    for index in contrast.list_indices():
        if not contrast.comparable_mask[index]:
            yield contrast.build_group_measure("impact_ratio", index)
        elif not contrast.is_compared(index):
            group = contrast.margin.groups[index]
            yield contrast.build_group_measure("impact_ratio", index, reference=group, value=1, descriptive=True)
        else:
            shortfall = -estimates["rate_difference"].value[index] * contrast.get_row_count(index)
            detail = RateComparisonDetail(
                **contrast.get_reference_fields(index),
                shortfall=max(round(shortfall), 0),
                z=round_z_score(z_scores[index]),
            )
            for metric, intervals in estimates.items():
                fields = intervals.get_fields(index) | contrast.get_comparison_fields(index)
                yield contrast.build_group_measure(metric, index, **fields, detail=detail)


def _measure_demographic_parity(contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    if extremes := compare_extreme_groups(contrast):
        pair, lowest, _ = extremes
        (difference,) = measure_widest_gap(contrast, "demographic_parity_difference")
        ratios = pair.means.estimate_ratios(pair.reference_indices, pair.confidence)
        yield difference
        yield structs.replace(difference, metric="demographic_parity_ratio", **ratios.get_fields(lowest))
