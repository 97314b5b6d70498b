"""Compares one group with another among people who are alike: within exact strata if possible, else cross-fitted."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lookback.analysis import AuditContext, cache_per_audit
from lookback.analysis.contingency import Margin
from lookback.analysis.subjects import count_subjects, get_subject_codes
from lookback.checks.fairness.adjusted.factors import Response, get_response_values
from lookback.checks.fairness.adjusted.sample import draw_pair_sample, fit_pair, sum_response_by_cell
from lookback.checks.fairness.adjusted.strata import (
    compute_residual_design_effect,
    count_strata,
    summarize_group_strata,
)
from lookback.checks.fairness.contrasts import mark_comparable_groups
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray
from lookback.stats.partialling_out import AdjustedGap, estimate_adjusted_gap, mark_comparable_members
from lookback.stats.strata import estimate_stratified_gap

_MIN_OVERLAP = 0.9
_MAX_CROSS_FITTED_GROUPS = 20  # the largest of an attribute; each needs its own models
NO_OVERLAP_REASON = (
    "The declared factors all but determine who is in which group, so too few people are alike to be compared."
)
_TOO_MANY_GROUPS_REASON = (
    f"Only the {_MAX_CROSS_FITTED_GROUPS} largest groups of an attribute are compared on these factors."
)


@dataclass(frozen=True)
class GroupSummary:
    """Arrays with one element for each group of a margin, over the rows that have the response."""

    row_counts: FloatArray
    subject_counts: FloatArray
    means: FloatArray


@dataclass(frozen=True)
class Comparison:
    gap: AdjustedGap
    method: Literal["strata", "cross_fitted"]
    row_count: int  # of the group, as far as it is sampled
    reference_row_count: int
    overlap: float | None  # None if it would set fewer than MIN_CELL_SIZE subjects apart
    comparable_mean: float | None = None  # of the group's comparable rows, if many of its rows are not comparable


@cache_per_audit
def summarize_groups(context: AuditContext, margin: Margin, response: Response) -> GroupSummary:
    sums = sum_response_by_cell(context, response)
    counts = margin.sum_counts(sums.counts)
    means = margin.sum_cells(sums.totals.values) / np.where(counts.rows > 0, counts.weights, 1)
    return GroupSummary(counts.rows, margin.sum_cells(sums.subject_counts), means)


@cache_per_audit
def compare_pair(
    context: AuditContext, margin: Margin, response: Response, index: int, reference_index: int
) -> Comparison | str:
    """Compare two groups that `mark_comparable_groups` marks. Return a reason for the report if that is impossible."""
    if count_strata(context) and (comparison := _compare_within_strata(margin, response, index, reference_index)):
        return comparison
    summary = summarize_groups(context, margin, response)
    sizes = summary.row_counts * mark_comparable_groups(margin, summary.subject_counts)
    if index not in np.argsort(-sizes, kind="stable")[:_MAX_CROSS_FITTED_GROUPS]:
        return _TOO_MANY_GROUPS_REASON
    return _compare_cross_fitted(margin, response, index, reference_index)


def _compare_within_strata(
    margin: Margin, response: Response, index: int, reference_index: int
) -> Comparison | str | None:
    """Return None if the strata are too fine: those that have both groups hold under _MIN_OVERLAP of the first."""
    group, reference = (summarize_group_strata(margin, response, i) for i in (index, reference_index))
    overlap_mask = (group.moments.n > 0) & (reference.moments.n > 0)
    overlap = float(group.moments.n[overlap_mask].sum() / group.moments.n.sum())
    if overlap < _MIN_OVERLAP:
        return None
    if min(side.subject_counts[overlap_mask].sum() for side in (group, reference)) < MIN_CELL_SIZE:
        return NO_OVERLAP_REASON
    design_effect = compute_residual_design_effect(margin.context, response)
    gap = estimate_stratified_gap(group.moments, reference.moments, design_effect, is_binary=response == "decision")
    if gap is None:
        return NO_OVERLAP_REASON
    row_counts = int(group.moments.n.sum()), int(reference.moments.n.sum())
    return Comparison(gap, "strata", *row_counts, mask_overlap(overlap, group.subject_counts[~overlap_mask].sum()))


def _compare_cross_fitted(margin: Margin, response: Response, index: int, reference_index: int) -> Comparison | str:
    sample, member_mask = draw_pair_sample(margin, response, index, reference_index)
    if min(count_subjects(sample, mask) for mask in (member_mask, ~member_mask)) < MIN_CELL_SIZE:
        fix = "Trim the largest weights, or raise" if margin.context.is_weighted else "Raise"
        return f"The sample has too few people of these groups. {fix} samples.adjusted."
    fit, values = fit_pair(margin, response, index, reference_index), get_response_values(sample, response)
    comparable_mask = mark_comparable_members(member_mask, fit.propensities)
    comparable_reference_mask = mark_comparable_members(~member_mask, 1 - fit.propensities)
    if min(count_subjects(sample, mask) for mask in (comparable_mask, comparable_reference_mask)) < MIN_CELL_SIZE:
        return NO_OVERLAP_REASON
    codes = get_subject_codes(sample), fit.category_codes.T
    is_binary = response == "decision"
    gap = estimate_adjusted_gap(values, fit.predictions, member_mask, fit.propensities, *codes, is_binary=is_binary)
    if gap is None:
        return NO_OVERLAP_REASON
    row_count = int(member_mask.sum())
    overlap = mask_overlap(comparable_mask.sum() / row_count, count_subjects(sample, member_mask & ~comparable_mask))
    is_partial = overlap is not None and overlap < _MIN_OVERLAP
    comparable_mean = float(values[comparable_mask].mean()) if is_partial else None
    return Comparison(gap, "cross_fitted", row_count, len(sample) - row_count, overlap, comparable_mean)


def mask_overlap(overlap: float, excluded_subject_count: float) -> float | None:
    return round(float(overlap), 6) if overlap == 1 or excluded_subject_count >= MIN_CELL_SIZE else None
