"""Compares the favourable rates of groups within each large segment, such as one branch or one product."""

from dataclasses import dataclass
from itertools import chain
from math import comb

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.reference_group import mark_reference_candidates
from lookback.analysis.segments import (
    MAX_SEGMENTS_PER_FIELD,
    MIN_SEGMENT_GROUP_SIZE,
    get_segment_table,
    list_large_values,
    list_segment_fields,
    select_segments,
)
from lookback.analysis.targets import list_targets
from lookback.checks.fairness.contrasts import build_measure, describe_reference, round_z_score
from lookback.checks.fairness.decisions.within_strata import StratifiedTarget
from lookback.checks.fairness.estimated.segments import compare_estimated_segment, list_segment_contrasts
from lookback.results.details.fairness import RateComparisonDetail
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.comparisons import compute_wilson_interval, estimate_rate_ratio, run_equal_rates_test
from lookback.stats.multiple_testing import SEGMENTS_ALPHA, get_bonferroni_confidence, get_critical_value
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedRate

_MAX_REPORTED_COMPARISONS = 300


@dataclass(frozen=True)
class _SegmentRates:
    """The favourable rates by one field and one attribute. The first axis is the segment, and the second the group."""

    field: str
    values: list[str]
    margin: Margin
    inside: WeightedRate
    outside: WeightedRate  # of the same group, in all decisions that are not in the segment
    large_mask: BoolArray


def compare_segments(context: AuditContext) -> CheckOutput:
    """Yield the impact ratio and the adverse ratio of each large group in each large segment."""
    fields = list_segment_fields(context)
    for field in fields:
        if len(list_large_values(context, field)) > MAX_SEGMENTS_PER_FIELD:
            missing = f"a field with at most {MAX_SEGMENTS_PER_FIELD} large values: only that many were compared"
            yield build_measure("impact_ratio", segment={field: "any"}, missing=missing)
    margins = get_contingency_table(context).single_margins
    tables = [_tabulate_rates(field, margin) for field in select_segments(context) for margin in margins]
    contrasts = list_segment_contrasts(context)
    # The reference is selected from the data, so every pair of groups in a segment counts as a comparison.
    pair_count = sum(comb(count, 2) for table in tables for count in table.large_mask.sum(axis=1))
    pair_count += sum(comb(contrast.comparable_mask.sum(), 2) for contrast in contrasts)
    confidence = get_bonferroni_confidence(SEGMENTS_ALPHA, pair_count)
    comparisons = [measures for table in tables for measures in _compare_groups(table, confidence)]
    comparisons += [measures for contrast in contrasts for measures in compare_estimated_segment(contrast, confidence)]
    # A window of dates only adds to the period's own comparison if its gap is wider than that of the other dates.
    comparisons = [pair for pair in comparisons if set(pair[0].segment or ()) <= set(fields) or _is_standout(pair)]
    # In a large log, a gap within the limit that all segments share has the lowest p-values.
    comparisons.sort(key=lambda pair: (not _is_standout(pair), pair[0].p or 0))
    for measure in chain.from_iterable(comparisons[:_MAX_REPORTED_COMPARISONS]):
        measure.omit_if_suppressed |= not set(measure.segment or ()) <= set(fields)
        yield measure


def _is_standout(measures: list[RawMeasure]) -> bool:
    return any(measure.significant and measure.detail.stands_out for measure in measures)


def _tabulate_rates(field: str, margin: Margin) -> _SegmentRates:
    table = get_segment_table(margin.context)
    counts = [
        table.sum_by_segment_and_group(field, margin, c) for c in (table.favourable_counts, table.eligible_counts)
    ]
    inside = WeightedRate(*(c[:-1] for c in counts))
    outside = WeightedRate(*(c.sum_first_axis()[np.newaxis] - c[:-1] for c in counts))
    # A segment that holds every decision would only repeat the overall comparison.
    large_mask = (inside.n >= MIN_SEGMENT_GROUP_SIZE) & margin.publishable_mask & outside.n.any(axis=1, keepdims=True)
    return _SegmentRates(field, table.values_by_field[field], margin, inside, outside, large_mask)


def _select_comparisons(table: _SegmentRates, design_effect: float) -> tuple[tuple[IntArray, IntArray], ...]:
    """Return the (segment, group) indices of the compared groups, and those of their references.

    A segment's reference is its large group with the highest lower bound on the favourable rate. A segment whose
    reference has no favourable decision is skipped, because its impact ratios are undefined.
    """
    margin = table.margin
    (attribute,) = margin.attributes
    names = [group[attribute] for group in margin.groups]
    candidate_mask = table.large_mask & mark_reference_candidates(margin.context.system.protected[attribute], names)
    lower_bounds = compute_wilson_interval(table.inside.apply_design_effect(design_effect)).low
    reference_by_segment = np.where(candidate_mask, lower_bounds, -1).argmax(axis=1)
    segments, groups = np.nonzero(table.large_mask & candidate_mask.any(axis=1, keepdims=True))
    references = reference_by_segment[segments]
    mask = (groups != references) & (table.inside.k[segments, references] > 0)
    return (segments[mask], groups[mask]), (segments[mask], references[mask])


def _compare_groups(table: _SegmentRates, confidence: float) -> list[list[RawMeasure]]:
    """Return both ratios for each comparison in `table`."""
    margin, design_effect = table.margin, compute_design_effect(table.margin.context)
    if not table.large_mask.any():
        return []
    group_indices, reference_indices = _select_comparisons(table, design_effect)
    counts = [
        rate.select_groups(indices)
        for rate in (table.inside, table.outside)
        for indices in (group_indices, reference_indices)
    ]
    group, reference = counts[:2]
    favourable = [rate.apply_design_effect(design_effect) for rate in counts]
    adverse = [rate.get_complement() for rate in favourable]
    z_scores, p_values = run_equal_rates_test(favourable[0], favourable[1])
    critical_value = get_critical_value(confidence)
    estimates = {
        metric: (estimate_rate_ratio(rates[0], rates[1], confidence), sign * _compare_ratios(rates) > critical_value, k)
        for metric, rates, sign, k in (
            ("impact_ratio", favourable, -1, group.k),
            ("adverse_ratio", adverse, 1, group.n - group.k),
        )
    }
    known_proportion, reference_fields = margin.known_proportion, describe_reference(group, reference)
    shortfalls = group.n * reference.k / reference.n - group.k
    comparisons = [
        [
            build_measure(
                metric,
                margin.groups[group_index],
                segment={table.field: table.values[segment_index]},
                **ratios.get_fields(index),
                count=event_counts[index],
                n=group.n[index],
                reference=margin.groups[reference_indices[1][index]],
                p=p_values[index],
                confidence=confidence,
                usable=known_proportion,
                omit_if_suppressed=metric == "adverse_ratio",
                detail=RateComparisonDetail(
                    **reference_fields[index],
                    shortfall=max(round(shortfalls[index]), 0),
                    z=round_z_score(z_scores[index]),
                    stands_out=bool(stands_out_mask[index]),
                ),
            )
            for metric, (ratios, stands_out_mask, event_counts) in estimates.items()
        ]
        for index, (segment_index, group_index) in enumerate(zip(*group_indices, strict=True))
    ]
    if margin.context.system.is_decided_by_rank:
        _adjust_for_queries(table, comparisons, group_indices, reference_indices, confidence)
    return comparisons


def _adjust_for_queries(
    table: _SegmentRates,
    comparisons: list[list[RawMeasure]],
    group_indices: tuple[IntArray, IntArray],
    reference_indices: tuple[IntArray, IntArray],
    confidence: float,
) -> None:
    """Evaluate `comparisons` within queries, since a group may be in a segment's longer rankings more often."""
    context, row_counts = table.margin.context, table.inside.n
    indices, references = (np.ravel_multi_index(side, row_counts.shape) for side in (group_indices, reference_indices))
    target = StratifiedTarget(table.margin, list_targets(context, "top")[0], table.field)
    all_references = np.arange(row_counts.size)
    all_references[indices] = references
    measures = [(index, measure) for index, pair in zip(indices.tolist(), comparisons, strict=True) for measure in pair]
    target.adjust_ratios(measures, row_counts.ravel(), all_references, confidence)


def _compare_ratios(rates: list[Rate]) -> FloatArray:
    """Return the z statistic of log(`rates`[0] / `rates`[1]) - log(`rates`[2] / `rates`[3]), or 0 if a rate is empty.

    Half an event is added to each count, so that a rate of 0 has a logarithm.
    """
    event_counts, sizes = np.array(rates).swapaxes(0, 1) + 0.5
    difference = np.array([1, -1, -1, 1]) @ np.log(event_counts / sizes)
    variance = (1 / event_counts - 1 / (sizes + 0.5)).sum(axis=0)
    return np.where((sizes > 0.5).all(axis=0), difference / np.sqrt(variance), 0)
