"""Compares the mean amount and the mean score between groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard, cache_per_audit, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Grouping, Margin, get_contingency_table
from lookback.analysis.distributions import compute_median
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.output import Population
from lookback.analysis.reference_group import assign_reference_indices, select_better_index, select_reference_index
from lookback.analysis.scoring.score_scale import get_amount_sign, get_score_sign
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import (
    build_measure,
    compute_corrected_confidence,
    compute_group_intervals,
    mark_comparable_groups,
    split_alpha,
)
from lookback.checks.fairness.standouts import mark_standouts
from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.fairness import GroupMeanDetail, MeanDifferenceDetail
from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.exact_sums import ExactSums
from lookback.stats.multiple_testing import GROUP_AMOUNTS_ALPHA
from lookback.stats.strata import Moments, estimate_standardized_difference
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate
from lookback.stats.weights import compute_effective_size_scales

OutputKind = Literal["amount", "score"]


@dataclass(frozen=True)
class NumericOutput:
    kind: OutputKind
    field: str
    sign: int | None  # 1 if higher values are favourable, -1 if lower ones are, None if that is unknown
    population: Population


class _OutputSums(NamedTuple):
    """Sums by cell of the values minus their median. Centring keeps the sums of squares accurate."""

    deviations: GroupedSums
    squared_deviations: ExactSums
    squared_weighted_deviations: ExactSums | None  # of the squares of deviation times weight, under `log.weight`
    above_median_counts: WeightedCounts
    expected_counts: IntArray  # the decisions that should have a value
    present_counts: IntArray  # those of them that have one


class _GroupMoments(NamedTuple):
    """Arrays with one element for each group."""

    moments: Moments  # of as many values as the group's effective size
    subject_counts: FloatArray
    counts: WeightedCounts


def compare_amounts(context: AuditContext) -> Iterator[RawMeasure]:
    for output in iter_numeric_outputs(context):
        if not has_enough_values(context, output):
            missing = f"values in {output.field} for at least {MIN_CELL_SIZE} people"
            yield build_measure("mean_difference", feature=output.field, missing=missing)
            continue
        for margin in get_contingency_table(context).margins:
            yield from _measure_above_median_rates(margin, output)
            yield from _measure_mean_differences(margin, output)


def has_enough_values(context: AuditContext, output: NumericOutput) -> bool:
    return bool(_sum_output(context, output.kind).deviations.subject_counts.sum() >= MIN_CELL_SIZE)


def compute_output_confidence(margin: Grouping, output: NumericOutput) -> float:
    """Return the confidence level of each test of `output` in `margin`."""
    # ranks.py adds two tests for the amounts of a single attribute.
    test_count = 3 if output.kind == "amount" and len(margin.attributes) == 1 else 1
    output_count = len(list(iter_numeric_outputs(margin.context)))
    return compute_corrected_confidence(margin, split_alpha(margin, GROUP_AMOUNTS_ALPHA) / output_count / test_count)


def iter_numeric_outputs(context: AuditContext) -> Iterator[NumericOutput]:
    amount, score = context.system.amount, context.system.score
    if amount:
        # An adverse decision may have no amount, so the number of amounts is itself an outcome.
        yield NumericOutput("amount", amount.field, get_amount_sign(amount), "adverse")
    if score and not (amount and amount.field == score.field):
        yield NumericOutput("score", score.field, get_score_sign(context), "all")


@cache_per_audit
def get_output_values(shard: Shard, kind: OutputKind) -> FloatArray:
    """Return the logged values. An amount of 0 on an adverse decision is NaN: legacy systems write 0 for none."""
    values = shard.decisions.get_column(kind)
    return np.where(get_main_target(shard).adverse & (values == 0), np.nan, values) if kind == "amount" else values


def compute_output_median(context: AuditContext, kind: OutputKind) -> float:
    return compute_median(context, get_output_values, kind) or 0.0


@statistic
def _sum_output(shard: Shard, kind: OutputKind) -> _OutputSums:
    membership = get_membership(shard)
    deviations = get_output_values(shard, kind) - compute_output_median(shard.context, kind)
    present_mask = ~np.isnan(deviations)
    expected_mask = ~get_main_target(shard).adverse if kind == "amount" else np.ones(len(shard), bool)
    weighted_squares = shard.apply_weights(np.fmax(deviations**2, 0))
    sum_by_cell = partial(ExactSums.from_values, codes=membership.cell_codes, code_count=membership.cell_count)
    return _OutputSums(
        membership.sum_values(deviations),
        sum_by_cell(weighted_squares),
        sum_by_cell(shard.apply_weights(weighted_squares)) if shard.context.is_weighted else None,
        membership.count_weighted(deviations > 0),
        membership.count_rows(expected_mask),
        membership.count_rows(expected_mask & present_mask),
    )


def _compute_group_moments(margin: Margin, kind: OutputKind) -> _GroupMoments:
    """Return the moments of the deviations from the median."""
    sums = _sum_output(margin.context, kind)
    deviations = sums.deviations
    counts = margin.sum_counts(deviations.counts)
    power_sums = np.array(
        [counts.weights, *(margin.sum_cells(s.values) for s in (deviations.totals, sums.squared_deviations))]
    )
    if deviations.squared_weight_totals and sums.squared_weighted_deviations:
        terms = deviations.squared_weight_totals, sums.squared_weighted_deviations
        squared_weight_sums = np.array([counts.squared_weights, *(margin.sum_cells(s.values) for s in terms)])
        power_sums *= compute_effective_size_scales(power_sums, squared_weight_sums)
    moments = Moments.from_sums(*power_sums)
    return _GroupMoments(moments, margin.sum_cells(deviations.subject_counts), counts)


def _measure_above_median_rates(margin: Margin, output: NumericOutput) -> Iterator[RawMeasure]:
    context = margin.context
    moments, subject_counts, counts = _compute_group_moments(margin, output.kind)
    means = compute_output_median(context, output.kind) + moments.mean
    rate = WeightedRate(margin.sum_counts(_sum_output(context, output.kind).above_median_counts), counts)
    intervals, comparable_mask = compute_group_intervals(margin, rate), mark_comparable_groups(margin, subject_counts)
    for index, group in enumerate(margin.groups):
        build_rate = partial(
            build_measure, "above_median_rate", group, output.field, subject_count=int(subject_counts[index])
        )
        if comparable_mask[index]:
            yield build_rate(
                **intervals.get_fields(index),
                count=rate.k[index],
                n=rate.n[index],
                detail=GroupMeanDetail(float(f"{means[index]:.6g}")),
                population=output.population,
            )
        elif len(group) == 1:
            yield build_rate(n=margin.decision_counts[index])


def select_output_reference(margin: Margin, output: NumericOutput) -> int | None:
    """Return the index of the reference: the declared group, else the one with the best lower bound on its mean."""
    sizes, _, lower_bounds = _rank_groups(margin, output)
    return select_reference_index(margin, sizes, lower_bounds)


def _rank_groups(margin: Margin, output: NumericOutput) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each group's size (0 unless comparable), its mean signed so that higher is better, and its lower bound."""
    moments, subject_counts, counts = _compute_group_moments(margin, output.kind)
    standard_errors = np.sqrt(moments.sum_of_squares.sum() / max(moments.n.sum(), 1) / np.maximum(moments.n, 1))
    signed_means, comparable_mask = (output.sign or 1) * moments.mean, mark_comparable_groups(margin, subject_counts)
    return np.where(comparable_mask, counts.rows, 0), signed_means, signed_means - 2 * standard_errors


def compute_usable_proportion(margin: Grouping, output: NumericOutput, indices: Sequence[int] = ()) -> float:
    """Return the lowest proportion of decisions with a value, overall and in the recorded groups at `indices`.

    The proportion with a known group is returned if it is lower.
    """
    sums = _sum_output(margin.context, output.kind)
    proportions = [sums.present_counts.sum() / max(sums.expected_counts.sum(), 1), margin.known_proportion]
    if isinstance(margin, Margin):
        present_counts, expected_counts = map(margin.sum_cells, (sums.present_counts, sums.expected_counts))
        proportions += [present_counts[index] / expected_counts[index] for index in indices if expected_counts[index]]
    return float(min(proportions))


def _measure_mean_differences(margin: Margin, output: NumericOutput) -> Iterator[RawMeasure]:
    """Yield each group's standardized difference to its reference.

    A single attribute's group that cannot be compared gets a measure without a value.
    """
    subject_counts = _compute_group_moments(margin, output.kind).subject_counts
    fields_by_index = _compare_with_references(margin, output, compute_output_confidence(margin, output))
    reference_index = select_output_reference(margin, output) if len(margin.groups) > 1 else None
    for index, group in enumerate(margin.groups):
        build_difference = partial(
            build_measure, "mean_difference", group, output.field, subject_count=int(subject_counts[index])
        )
        if index in fields_by_index:
            yield build_difference(**fields_by_index[index], unit="standard deviations", population=output.population)
        elif len(group) == 1 and index != reference_index:
            yield build_difference(n=margin.decision_counts[index])


def _compare_with_references(margin: Margin, output: NumericOutput, confidence: float) -> dict[int, dict[str, Any]]:
    """Return the measure fields of each difference that is defined, by group index."""
    if (reference_index := select_output_reference(margin, output)) is None:
        return {}
    better_index = select_better_index(margin, reference_index, *_rank_groups(margin, output)) if output.sign else None
    reference_indices = assign_reference_indices(margin, reference_index, better_index)
    moments, subject_counts, counts = _compute_group_moments(margin, output.kind)
    mean_squares = moments.sum_of_squares / np.maximum(moments.n, 1) + moments.mean**2
    squared_weights = np.divide(counts.weights**2, moments.n, out=np.zeros(len(moments.n)), where=moments.n > 0)
    sums = np.column_stack(
        [counts.weights, counts.weights * moments.mean, counts.weights * mean_squares, squared_weights]
    )
    standout_mask = mark_standouts(margin, sums, subject_counts, reference_indices, confidence)
    design_effect = compute_design_effect(margin.context)
    harm_sign = -(output.sign or 1)  # the limit applies to `gap`, which is positive where the group is harmed
    fields_by_index = {}
    for index in np.flatnonzero(mark_comparable_groups(margin, subject_counts)).tolist():
        if index == reference_indices[index]:
            continue
        pair = [index, reference_indices[index]]
        sides = Moments(*(values[pair] for values in moments))
        if fields := estimate_standardized_difference(sides, confidence, design_effect):
            stands_out = bool(standout_mask[index] and fields["p"] < 1 - confidence)
            detail = MeanDifferenceDetail(fields.pop("difference"), output.kind, within=[], stands_out=stands_out)
            bounds = sorted(harm_sign * fields[end] for end in ("low", "high"))
            fields_by_index[index] = fields | {
                "n": counts.rows[index],
                "reference": margin.groups[reference_indices[index]],
                "gap": Estimate(harm_sign * fields["value"], *bounds),
                "usable": compute_usable_proportion(margin, output, pair),
                "descriptive": output.sign is None,
                "detail": detail,
            }
    return fields_by_index
