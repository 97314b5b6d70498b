"""Compares the favourable rates of estimated groups within each large segment, with the whole log's memberships."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from lookback.analysis import AuditContext, RawMeasure, cache_per_audit
from lookback.analysis.estimated.margins import EstimatedMargin, list_single_estimated_margins
from lookback.analysis.estimated.membership import Estimator
from lookback.analysis.reference_group import mark_reference_candidates
from lookback.analysis.segments import MIN_SEGMENT_GROUP_SIZE, select_segments
from lookback.checks.fairness.contrasts import RATIO_METRICS
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast
from lookback.checks.fairness.estimated.rates import MAIN_DECISIONS, compare_with_references
from lookback.results.details.fairness import RateComparisonDetail
from lookback.stats.arrays import BoolArray
from lookback.stats.group_means import GroupMeans
from lookback.stats.merging import merge_statistics
from lookback.stats.multiple_testing import get_critical_value


@dataclass(frozen=True, kw_only=True)
class SegmentContrast(EstimatedContrast):
    field: str
    value: str
    segment_index: int

    @cached_property
    def comparable_mask(self) -> BoolArray:
        return self.corrected_means.effective_sizes >= MIN_SEGMENT_GROUP_SIZE

    @cached_property
    def outside_means(self) -> GroupMeans:
        """The means of all decisions that are not in the segment."""
        blocks = self.margin.sum_by_segment(self.variable, self.estimator, self.field)
        others = merge_statistics([block for index, block in enumerate(blocks) if index != self.segment_index])
        return self.margin.build_means([others], self.variable, self.estimator)

    def _estimate_means(self, estimator: Estimator) -> GroupMeans:
        blocks = self.margin.sum_by_segment(self.variable, estimator, self.field)
        return self.margin.build_means([blocks[self.segment_index]], self.variable, estimator)


def list_segment_contrasts(context: AuditContext) -> list[SegmentContrast]:
    """Return a contrast for each estimated attribute and each large segment that does not hold every decision."""
    return [
        SegmentContrast(margin, MAIN_DECISIONS, field=field, value=value, segment_index=index)
        for margin in list_single_estimated_margins(context)
        for field, values in select_segments(context).items()
        for index, value in enumerate(values)
        if _count_nonempty_segments(context, margin, field) > 1
    ]


def compare_estimated_segment(contrast: SegmentContrast, confidence: float) -> Iterator[list[RawMeasure]]:
    """Yield both ratios for each large group. The reference is the one with the highest lower bound on its rate."""
    estimated, rates = contrast.margin.estimated, contrast.corrected_means.compute_intervals()
    spec = contrast.margin.context.system.estimated[estimated.attribute]
    candidate_mask = contrast.comparable_mask & mark_reference_candidates(spec, estimated.names) & (rates.value > 0)
    if not candidate_mask.any():
        return
    reference_index = int(np.where(candidate_mask, rates.low, -1).argmax())
    measures = list(replace(contrast, reference_index=reference_index, confidence=confidence).measure(_measure_ratios))
    for start in range(0, len(measures), len(RATIO_METRICS)):
        yield measures[start : start + len(RATIO_METRICS)]


@cache_per_audit
def _count_nonempty_segments(context: AuditContext, margin: EstimatedMargin, field: str) -> int:
    return sum(block.row_count > 0 for block in margin.sum_by_segment(MAIN_DECISIONS, "corrected", field))


def _measure_ratios(contrast: SegmentContrast) -> Iterator[RawMeasure]:
    for measure in compare_with_references(contrast):
        if measure.metric in RATIO_METRICS and measure.p is not None:
            measure.segment = {contrast.field: contrast.value}
            measure.omit_if_suppressed = measure.metric == "adverse_ratio"
            stands_out = measure.significant and _is_worse_than_outside(contrast, measure)
            measure.detail = structs.replace(measure.get_detail(RateComparisonDetail), stands_out=stands_out)
            yield measure


def _is_worse_than_outside(contrast: SegmentContrast, measure: RawMeasure) -> bool:
    """Return whether the logarithm of the ratio is significantly worse than in all other decisions."""
    index, is_adverse = contrast.margin.groups.index(measure.group or {}), measure.metric == "adverse_ratio"
    (inside, inside_variances), (outside, outside_variances) = (
        (means.transform(-1, 1) if is_adverse else means).estimate_log_ratios(contrast.reference_indices)
        for means in (contrast.means, contrast.outside_means)
    )
    excess = (inside - outside)[index] * (1 if is_adverse else -1)
    standard_error = np.sqrt((inside_variances + outside_variances)[index])
    return bool(excess > get_critical_value(contrast.confidence) * standard_error)
