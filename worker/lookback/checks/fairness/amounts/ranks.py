"""Compares amounts between the groups of single attributes by rank: overall, and in the harmful tail.

A difference in means is counted in standard deviations, which a few large amounts inflate. It also averages away a
large harm to a few subjects.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.distributions import compute_distribution
from lookback.analysis.membership import get_membership
from lookback.analysis.reference_group import assign_reference_indices, select_better_index, select_reference_index
from lookback.checks.fairness.amounts.means import (
    NumericOutput,
    compute_output_confidence,
    compute_usable_proportion,
    get_output_values,
    iter_numeric_outputs,
)
from lookback.checks.fairness.contrasts import build_measure, mark_comparable_groups
from lookback.checks.fairness.process.ratios import MIN_PROCESS_RATE
from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.amount_ranks import RankGapDetail, TailRatioDetail
from lookback.stats.arrays import FloatArray, IntArray
from lookback.stats.comparisons import compute_wilson_interval, estimate_rate_ratio, run_equal_rates_test
from lookback.stats.distribution import Distribution, allocate_values, tabulate_by_code
from lookback.stats.rate_counts import Rate
from lookback.stats.superiority import estimate_rank_gap
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_TAIL_PROPORTION = 0.025
_MAX_TAIL_PROPORTION = 0.05  # with the amounts that are tied at its threshold
_MIN_MEDIAN_WINDOW = 0.1  # the proportion of a group's amounts that its median is smoothed over


@dataclass(frozen=True)
class _GroupAmounts:
    """The amounts in each group of `margin`, multiplied by `harm_sign` so that higher is worse."""

    margin: Margin
    output: NumericOutput
    harm_sign: int
    distributions: list[Distribution]
    subject_counts: FloatArray

    @property
    def sizes(self) -> FloatArray:
        return np.array([distribution.size for distribution in self.distributions], float)

    def select_pairs(
        self, reference_sizes: FloatArray, values: FloatArray, lower_bounds: FloatArray
    ) -> list[tuple[int, int]]:
        """Return the index of each comparable group with that of its reference. Higher `values` are better."""
        comparable_mask = mark_comparable_groups(self.margin, self.subject_counts)
        sizes = np.where(comparable_mask, reference_sizes, 0)
        if (reference_index := select_reference_index(self.margin, sizes, lower_bounds)) is None:
            return []
        better_index = select_better_index(self.margin, reference_index, sizes, values, lower_bounds)
        reference_indices = assign_reference_indices(self.margin, reference_index, better_index).tolist()
        return [(i, j) for i, j in enumerate(reference_indices) if comparable_mask[i] and i != j]

    def build_comparison(self, metric: str, index: int, reference_index: int, **fields: Any) -> RawMeasure:
        """Return a measure with `fields`. `mean_difference` has the placeholder for a suppressed group."""
        return build_measure(
            metric,
            self.margin.groups[index],
            self.output.field,
            n=self.distributions[index].size,
            reference=self.margin.groups[reference_index],
            usable=compute_usable_proportion(self.margin, self.output, [index, reference_index]),
            population=self.output.population,
            omit_if_suppressed=True,
            **fields,
        )


def compare_amount_ranks(context: AuditContext) -> Iterator[RawMeasure]:
    output = next((output for output in iter_numeric_outputs(context) if output.kind == "amount"), None)
    if not (output and output.sign):
        return
    harm_sign = -output.sign
    if not (overall := compute_distribution(context, _get_signed_amounts, harm_sign)).size:
        return
    for margin in get_contingency_table(context).single_margins:
        distributions = _compute_group_distributions(context, margin, harm_sign)
        subject_counts = margin.sum_cells(_count_amounts_from(context, harm_sign, -np.inf)[1])
        amounts = _GroupAmounts(margin, output, harm_sign, distributions, subject_counts)
        yield from _measure_rank_gaps(amounts, overall)
        yield from _measure_tail_ratios(amounts, overall)


def _get_signed_amounts(shard: Shard, harm_sign: int) -> FloatArray:
    return harm_sign * get_output_values(shard, "amount")


@statistic
def _compute_group_distributions(shard: Shard, margin: Margin, harm_sign: int) -> list[Distribution]:
    values, group_codes = _get_signed_amounts(shard, harm_sign), margin.group_codes[get_membership(shard).cell_codes]
    return tabulate_by_code(values, group_codes, allocate_values(margin.decision_counts), shard.weight_terms)


@statistic
def _count_amounts_from(shard: Shard, harm_sign: int, threshold: float) -> tuple[WeightedCounts, IntArray]:
    """Return the rows and the subjects of each cell whose signed amount is at least `threshold`."""
    overall = compute_distribution(shard.context, _get_signed_amounts, harm_sign)
    values, membership = _get_signed_amounts(shard, harm_sign), get_membership(shard)
    row_mask = ~np.isnan(values) & (overall.truncate(values) >= threshold)
    return membership.count_weighted(row_mask), membership.count_subjects(row_mask)


def _measure_rank_gaps(amounts: _GroupAmounts, overall: Distribution) -> Iterator[RawMeasure]:
    margin, sizes = amounts.margin, amounts.sizes
    confidence, design_effect = compute_output_confidence(margin, amounts.output), compute_design_effect(margin.context)
    advantages = np.array([-_compute_mean_rank(distribution, overall) for distribution in amounts.distributions])
    standard_errors = 1 / np.sqrt(12 * np.maximum(sizes, 1))  # of the mean of uniform ranks
    for pair in amounts.select_pairs(sizes, advantages, advantages - 2 * standard_errors):
        group, reference = (amounts.distributions[index] for index in pair)
        if not (fields := estimate_rank_gap(group, reference, confidence, design_effect)):
            continue
        low, high = sorted(amounts.harm_sign * fields[end] for end in ("low", "high"))
        yield amounts.build_comparison(
            "amount_rank_gap",
            *pair,
            value=amounts.harm_sign * fields["value"],
            low=low,
            high=high,
            subject_count=int(amounts.subject_counts[pair[0]]),
            gap=Estimate(fields["value"], fields["low"], fields["high"]),
            p=fields["p"],
            grid_steps=fields["grid_steps"],
            confidence=confidence,
            unit="standard deviations",
            detail=RankGapDetail(
                _compute_smoothed_median(amounts, pair[0]), _compute_smoothed_median(amounts, pair[1])
            ),
        )


def _compute_mean_rank(distribution: Distribution, overall: Distribution) -> float:
    """Return the mean proportion of `overall` that is below a value of `distribution`. A tie counts as half."""
    values = overall.truncate(distribution.values)
    ranks = (overall.sum_weights_below(values, "left") + overall.sum_weights_below(values, "right")) / 2
    return float(np.average(ranks, weights=distribution.weights) / overall.total.weights) if distribution.size else 0


def _compute_smoothed_median(amounts: _GroupAmounts, index: int) -> float:
    """Return the mean of the central quantiles of at least MIN_CELL_SIZE subjects, to three significant digits."""
    window = max(_MIN_MEDIAN_WINDOW, MIN_CELL_SIZE / amounts.subject_counts[index])
    quantiles = amounts.distributions[index].get_quantiles(0.5 + window * np.linspace(-0.5, 0.5, MIN_CELL_SIZE))
    return float(f"{amounts.harm_sign * quantiles.mean():.3g}") + 0.0


def _select_tail_threshold(overall: Distribution) -> float:
    """Return the lowest signed amount of the tail. It is infinite if too many are tied at the worst amount."""
    weights = overall.cumulative_weights
    tail_proportions = (weights[-1] - weights[:-1]) / weights[-1]
    index = np.count_nonzero(tail_proportions >= _TAIL_PROPORTION) - 1
    return float(np.append(overall.values, np.inf)[index + int(tail_proportions[index] > _MAX_TAIL_PROPORTION)])


def mark_harmful_tail(shard: Shard, harm_sign: int) -> FloatArray:
    """Return 1 for an amount in the period's harmful tail, 0 for another, and NaN for a row without one."""
    overall = compute_distribution(shard.context, _get_signed_amounts, harm_sign)
    values = _get_signed_amounts(shard, harm_sign)
    return np.where(np.isnan(values), np.nan, overall.truncate(values) >= _select_tail_threshold(overall))


def _measure_tail_ratios(amounts: _GroupAmounts, overall: Distribution) -> Iterator[RawMeasure]:
    """Yield the ratio of each group's rate in the tail to its reference's.

    No count of fewer than MIN_CELL_SIZE subjects is published: a group's is its `subject_count`, and a reference's is
    raised to a floor. A reference must be large enough for that floor to be below the overall rate.
    """
    margin, sizes, subject_counts = amounts.margin, amounts.sizes, np.maximum(amounts.subject_counts, 1)
    confidence, design_effect = compute_output_confidence(margin, amounts.output), compute_design_effect(margin.context)
    events, subjects_by_cell = _count_amounts_from(margin.context, amounts.harm_sign, _select_tail_threshold(overall))
    trials = margin.sum_counts(_count_amounts_from(margin.context, amounts.harm_sign, -np.inf)[0])
    tail_rate = WeightedRate(margin.sum_counts(events), trials)
    tail_counts, tail_subject_counts = tail_rate.k, margin.sum_cells(subjects_by_cell)
    design_effects = design_effect * tail_rate.weight_effect
    counts = np.where(tail_subject_counts < MIN_CELL_SIZE, MIN_CELL_SIZE * sizes / subject_counts, tail_counts)
    rate, floored_rate = Rate(tail_counts, sizes), Rate(np.clip(counts, MIN_PROCESS_RATE * sizes, sizes), sizes)
    advantages = compute_wilson_interval(floored_rate.get_complement())
    reference_sizes = np.where(subject_counts * _TAIL_PROPORTION >= MIN_CELL_SIZE, sizes, 0)
    for index, reference_index in amounts.select_pairs(reference_sizes, advantages.value, advantages.low):
        group = rate.select_groups(np.array([index])).apply_design_effect(design_effects[index])
        reference = floored_rate.select_groups(np.array([reference_index])).apply_design_effect(
            design_effects[reference_index]
        )
        yield amounts.build_comparison(
            "harmful_tail_ratio",
            index,
            reference_index,
            **estimate_rate_ratio(group, reference, confidence).get_fields(0),
            p=run_equal_rates_test(group, reference)[1][0],
            confidence=confidence,
            subject_count=int(tail_subject_counts[index]),
            detail=TailRatioDetail(
                tail="highest" if amounts.harm_sign > 0 else "lowest",
                overall_rate=round(float(events.weights.sum() / trials.weights.sum()), 3),
                rate=round(float(group.k[0] / group.n[0]), 6),
                reference_rate=round(float(reference.k[0] / reference.n[0]), 6),
                is_reference_floored=bool(
                    tail_subject_counts[reference_index] < MIN_CELL_SIZE
                    or floored_rate.k[reference_index] > tail_counts[reference_index]
                ),
            ),
        )
