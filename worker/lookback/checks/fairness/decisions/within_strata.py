"""Compares groups within strata: the requisitions or queries in which people compete.

The permutation test needs exchangeable rows, so under `log.weight` it uses a self-weighting sample.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from lookback.analysis import RawMeasure
from lookback.analysis.clustering import compute_target_design_effect
from lookback.analysis.competition import (
    GroupComparisons,
    StratumTable,
    TableScope,
    build_segmented_margin,
    get_target_table,
)
from lookback.analysis.context import to_group_key
from lookback.analysis.contingency import Margin
from lookback.analysis.targets import TargetKey
from lookback.checks.fairness.contrasts import RateContrast, round_z_score
from lookback.checks.fairness.decisions.selection_rates import build_selection_contrast, compare_with_references
from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.fairness import RateComparisonDetail, StratumKind
from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.comparisons import estimate_rate_ratio
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

SMALL_SAMPLE_REASON = "The self-weighting sample has too few people of these groups. Trim the largest weights."

_MIN_OVERLAP = 0.5  # of either side, in strata that have both; with less, the overall ratio is evaluated
_REVERSAL_Z_SCORE = 2


@dataclass(frozen=True)
class StratifiedTarget:
    """A target in the groups of `margin`. With `segment_field`, indices are those of `build_segmented_margin`."""

    margin: Margin
    key: TargetKey
    segment_field: str | None = None

    @property
    def stratum_kind(self) -> StratumKind | None:
        if self.key.kind == "top":
            return "queries"
        return "requisitions" if self.margin.context.system.log.requisition else None

    def get_table(self, *, is_thinned: bool) -> StratumTable:
        return get_target_table(self.margin.context, self.key, TableScope(is_thinned, self.segment_field))

    def adjust_ratios(
        self,
        measures: Iterable[tuple[int, RawMeasure]],
        row_counts: FloatArray,
        reference_indices: IntArray,
        confidence: float,
        comparisons: GroupComparisons | None = None,
    ) -> None:
        """Add the fixed-places shortfall to the ratios among `measures`, each of which comes with its group's index.

        If the system declares strata, each ratio gets that within them as its `gap`, and their test as its `p` and `z`.
        `comparisons` are those of `reference_indices`, if they are already computed.
        """
        context = self.margin.context
        margin = build_segmented_margin(self.margin, self.segment_field) if self.segment_field else self.margin
        table = self.get_table(is_thinned=context.is_weighted)
        overlap = comparisons = comparisons or table.compare_groups(margin, reference_indices)
        excess_counts = comparisons.within.excess
        if context.is_weighted:
            overlap = self.get_table(is_thinned=False).compare_groups(margin, reference_indices)
            excess_counts = excess_counts * row_counts / np.maximum(table.sum_by_group(margin)[0], 1)
        min_sizes = _MIN_OVERLAP * row_counts
        overlap_mask = (overlap.within.sizes >= min_sizes) | (
            overlap.within.reference_sizes >= min_sizes[reference_indices]
        )
        overlap_mask &= overlap.subject_counts >= MIN_CELL_SIZE

        within, design_effect = comparisons.within, compute_target_design_effect(context, self.key)
        z_scores, p_values = within.run_test(design_effect, is_binary=True)
        group, reference = (side.apply_design_effect(design_effect) for side in (within.group, within.reference))
        ratios_by_metric = {
            "impact_ratio": estimate_rate_ratio(group, reference, confidence),
            "adverse_ratio": estimate_rate_ratio(group.get_complement(), reference.get_complement(), confidence),
        }
        for index, measure in measures:
            detail = measure.find_detail(RateComparisonDetail)
            if not (detail and overlap_mask[index] and measure.metric in ratios_by_metric):
                continue
            if comparisons.subject_counts[index] < MIN_CELL_SIZE:
                measure.gap, measure.p, measure.reason = Estimate(None), None, SMALL_SAMPLE_REASON
                continue
            shortfall = round(-excess_counts[index], 4) + 0  # adding 0 turns -0.0 into 0.0
            measure.detail = detail = structs.replace(detail, fixed_places_shortfall=shortfall)
            if self.stratum_kind:
                measure.gap = Estimate(**ratios_by_metric[measure.metric].get_fields(index))
                measure.p, detail.z = float(f"{p_values[index]:.9g}"), round_z_score(z_scores[index])
                detail.stratum_kind, detail.stratum_count = self.stratum_kind, int(within.stratum_counts[index])


def compare_in_strata(contrast: RateContrast, key: TargetKey) -> list[RawMeasure]:
    """Return `compare_with_references`, after `StratifiedTarget.adjust_ratios`."""
    margin, target = contrast.margin, StratifiedTarget(contrast.margin, key)
    is_weighted = margin.context.is_weighted
    if contrast.reference_index is None or (is_weighted and not target.stratum_kind):
        return list(compare_with_references(contrast))
    contrast, comparisons = select_stratified_references(contrast, target.get_table(is_thinned=is_weighted))
    measures = list(compare_with_references(contrast))
    index_by_group = {to_group_key(group): index for index, group in enumerate(margin.groups)}
    indexed_measures = [(index_by_group[to_group_key(measure.group)], measure) for measure in measures]
    target.adjust_ratios(
        indexed_measures, contrast.rate.n, contrast.reference_indices, contrast.confidence, comparisons
    )
    return measures


def select_stratified_references(contrast: RateContrast, table: StratumTable) -> tuple[RateContrast, GroupComparisons]:
    """Return `contrast`, which must have a reference, and its comparisons within the strata of `table`.

    Its references stay unless a group clearly fares better within strata, where an overall rate would mask a gap.
    """
    margin, design_effect, row_counts = contrast.margin, contrast.design_effect or 1, contrast.rate.n
    comparisons = table.compare_groups(margin, contrast.reference_indices)
    z_scores, _ = comparisons.within.run_test(design_effect, is_binary=False)
    if table.stratum_count > 1 and (z_scores > _REVERSAL_Z_SCORE).any():
        totals = table.compute_standardized_means(margin) * row_counts
        rate = WeightedRate(WeightedCounts(totals[np.newaxis]), WeightedCounts(row_counts[np.newaxis]))
        standardized = build_selection_contrast(margin, rate, contrast.confidence, design_effect)
        contrast = replace(standardized, rate=contrast.rate)
        comparisons = table.compare_groups(margin, contrast.reference_indices)
    return contrast, comparisons
