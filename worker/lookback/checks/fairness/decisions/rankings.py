"""Compares groups in rankings: selection in the top ranks, exposure and NDKL, each tested within queries."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.clustering import compute_target_design_effect, compute_variable_design_effect
from lookback.analysis.competition import StratumPartition, TableScope, get_rank_table
from lookback.analysis.contingency import Margin, count_decisions_by_cell, get_contingency_table
from lookback.analysis.targets import list_targets
from lookback.analysis.weighting import MISSING_UNWEIGHTED_LOG
from lookback.checks.fairness.contrasts import RATIO_METRICS, build_measure, compute_corrected_confidence, round_z_score
from lookback.checks.fairness.decisions.selection_rates import build_selection_contrast
from lookback.checks.fairness.decisions.target_rates import (
    get_target_alpha,
    measure_target,
    measure_total_rate,
)
from lookback.checks.fairness.decisions.within_strata import (
    SMALL_SAMPLE_REASON,
    compare_in_strata,
    select_stratified_references,
)
from lookback.results import Estimate
from lookback.results.details.rankings import ExposureDetail, NdklDetail
from lookback.stats.arrays import FloatArray
from lookback.stats.multiple_testing import GROUP_DECISIONS_ALPHA, INTERSECTIONS_ALPHA, get_bonferroni_confidence
from lookback.stats.ndkl import compute_exposure, get_permutation_count, run_ndkl_test, sum_ndkl_terms
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate


def compare_rankings(context: AuditContext) -> Iterator[RawMeasure]:
    system, cuts = context.system, list_targets(context, "top")
    if not cuts:
        return
    if not get_rank_table(context, TableScope()).stratum_count:
        yield build_measure("exposure_ratio", missing="records with the fields of ranking.query and ranking.rank")
        return
    # These tests replace those of the main target, if that is the first cut.
    alpha = (GROUP_DECISIONS_ALPHA if system.is_decided_by_rank else get_target_alpha(system)) / (len(cuts) + 1)
    for key in cuts:
        yield from measure_total_rate(context, key)
        yield from measure_target(context, key, alpha)
    design_effect = compute_variable_design_effect(context, _get_exposure)
    for margin in get_contingency_table(context).single_margins:
        yield from _compare_exposure(margin, compute_corrected_confidence(margin, alpha), design_effect)
        if not context.is_weighted:
            yield from _measure_ndkl(margin, design_effect)
    if context.is_weighted:
        yield build_measure("ndkl", missing=MISSING_UNWEIGHTED_LOG)


def adjust_ranked_rates(context: AuditContext, rates: list[RawMeasure]) -> list[RawMeasure]:
    """Return the main target's `rates`, so that none is evaluated across queries if the rank decides.

    A group can be in the longer rankings more often. Its ratios then only describe, since the first cut repeats them
    within queries, and those of intersections are replaced by ratios within queries.
    """
    if not context.system.is_decided_by_rank:
        return rates
    restated = [m for m in rates if not (m.is_subgroup and m.reference)]
    for measure in restated:
        measure.descriptive |= measure.metric in RATIO_METRICS
    key = list_targets(context, "top")[0]
    for margin in get_contingency_table(context).margins:
        if len(margin.attributes) > 1:
            rate = margin.compute_rate(*count_decisions_by_cell(context))
            confidence = compute_corrected_confidence(margin, INTERSECTIONS_ALPHA)
            contrast = build_selection_contrast(margin, rate, confidence, compute_target_design_effect(context, key))
            restated += compare_in_strata(contrast, key)
    return restated


def _get_exposure(shard: Shard) -> FloatArray:
    return compute_exposure(shard.decisions.get_column("rank"))


def _compare_exposure(margin: Margin, confidence: float, design_effect: float) -> Iterator[RawMeasure]:
    """Yield each group's ratio of mean exposures. Its `gap` is the ratio within queries."""
    is_weighted = margin.context.is_weighted
    table = get_rank_table(margin.context, TableScope(is_thinned=is_weighted)).transform_values(compute_exposure)
    sizes, totals, _ = table.sum_by_group(margin)
    rate = WeightedRate(WeightedCounts(totals[np.newaxis]), WeightedCounts(sizes[np.newaxis]))
    contrast = build_selection_contrast(margin, rate, confidence, design_effect)
    if contrast.reference_index is None:
        if is_weighted:
            yield build_measure("exposure_ratio", feature=margin.attributes[0], reason=SMALL_SAMPLE_REASON)
        return
    contrast, comparisons = select_stratified_references(contrast, table)
    within, means = comparisons.within, totals / np.maximum(sizes, 1)
    z_scores, p_values = within.run_test(design_effect, is_binary=False)
    ratios = within.estimate_mean_ratio(confidence, design_effect)
    for index, reference_index in enumerate(contrast.reference_indices.tolist()):
        if index == reference_index or not (margin.publishable_mask[index] and means[reference_index]):
            continue
        group, reference = margin.groups[index], margin.groups[reference_index]
        if not within.stratum_counts[index]:
            reason = SMALL_SAMPLE_REASON if is_weighted else "No query ranks both this group and its reference."
            yield build_measure("exposure_ratio", group, n=sizes[index], reference=reference, reason=reason)
            continue
        yield build_measure(
            "exposure_ratio",
            group,
            value=means[index] / means[reference_index],
            gap=Estimate(**ratios.get_fields(index)),
            n=sizes[index],
            reference=reference,
            p=p_values[index],
            confidence=confidence,
            usable=margin.known_proportion,
            subject_count=int(comparisons.subject_counts[index]),
            detail=ExposureDetail(
                mean=round(means[index], 6),
                reference_mean=round(means[reference_index], 6),
                z=round_z_score(z_scores[index]),
                stratum_count=int(within.stratum_counts[index]),
            ),
        )


def _measure_ndkl(margin: Margin, design_effect: float) -> Iterator[RawMeasure]:
    """Yield the mean NDKL over the queries, among the ranked rows of known and publishable groups."""
    context, (attribute,) = margin.context, margin.attributes
    table, compared_mask = get_rank_table(context, TableScope()), margin.known_mask & margin.publishable_mask

    def count_ranked_rows(partition: StratumPartition) -> FloatArray:
        ranked_mask = np.isfinite(partition.values)
        terms = (counts * ranked_mask.astype(float) for counts in (partition.row_counts, partition.subject_counts))
        return np.asarray(partition.sum_by_group(margin, *terms) * compared_mask)

    row_counts, subject_counts = table.sum_partitions(count_ranked_rows)
    if np.count_nonzero(row_counts) < 2:
        return
    permutation_count = get_permutation_count(int(row_counts.sum()))

    def sum_terms(partition: StratumPartition) -> FloatArray:
        group_codes, ranks = margin.group_codes.take(partition.cell_codes), partition.values
        element_mask = np.isfinite(ranks) & compared_mask.take(group_codes)
        rows = np.repeat(np.arange(len(ranks)), partition.row_counts * element_mask)
        rng = context.create_rng(f"ndkl {partition.index}" if partition.index else "ndkl")
        rows = rows[np.lexsort((rng.random(len(rows)), ranks[rows], partition.stratum_codes[rows]))]
        return sum_ndkl_terms(pd.factorize(partition.stratum_codes[rows])[0], group_codes[rows], permutation_count, rng)

    test = run_ndkl_test(table.sum_partitions(sum_terms), permutation_count, design_effect)
    yield build_measure(
        "ndkl",
        feature=attribute,
        value=round(test.value, 6),
        n=int(row_counts.sum()),
        p=test.p,
        confidence=get_bonferroni_confidence(0.05, len(context.system.protected)),
        subject_count=int(subject_counts.sum()),
        detail=NdklDetail(expected=round(test.expected, 6), query_count=test.query_count),
    )
