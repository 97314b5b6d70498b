"""What all comparisons between groups share: the group rates, the confidence level and the widest gap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import comb
from typing import Any

import numpy as np

from lookback.analysis import RawMeasure
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Grouping, Margin, get_contingency_table
from lookback.analysis.estimated.margins import list_estimated_margins
from lookback.analysis.output import Population
from lookback.analysis.reference_group import assign_reference_indices
from lookback.checks.fairness.standouts import mark_standouts
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.fairness import ParityDetail
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.comparisons import (
    Intervals,
    compute_wilson_interval,
    estimate_rate_difference,
    run_equal_rates_test,
)
from lookback.stats.multiple_testing import get_bonferroni_confidence
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

build_measure = partial(RawMeasure, "fairness")

RATIO_METRICS = ("impact_ratio", "adverse_ratio")
ERROR_RATE_METRICS = ("false_negative_rate", "false_positive_rate")

_INTERSECTION_ALPHA_FRACTION = 0.25


@dataclass(frozen=True)
class RateContrast:
    """One rate in each group of a margin, and how the groups are compared."""

    margin: Margin
    rate: WeightedRate
    subject_counts: FloatArray  # behind each group's rate
    reference_index: int | None
    confidence: float
    population: Population = "all"
    better_index: int | None = None  # the group that a declared reference is itself compared with
    design_effect: float | None = None  # by default, that of the margin's period

    @property
    def effective_rate(self) -> Rate:
        """`rate`, with its counts divided by the design effects of the weights and of the clustering."""
        return self.rate.apply_design_effect(self.design_effect or compute_design_effect(self.margin.context))

    @property
    def reference_indices(self) -> IntArray:
        assert self.reference_index is not None
        return assign_reference_indices(self.margin, self.reference_index, self.better_index)

    def mark_standouts(self, p_values: FloatArray) -> BoolArray:
        """Return the mask of the intersections with a significant gap that is their own."""
        significant_mask = p_values < 1 - self.confidence
        if not significant_mask.any():
            return significant_mask
        events, trials = self.rate.events, self.rate.trials
        # The squared weights whose Kish's size is the rate's effective size by linearization.
        squared_weights = trials.squared_weights * self.rate.weight_effect / trials.weight_effect
        sums = np.column_stack([trials.weights, events.weights, events.weights, squared_weights])
        return significant_mask & mark_standouts(
            self.margin, sums, self.subject_counts, self.reference_indices, self.confidence
        )

    def sort_reference_first(self, indices: Iterable[int]) -> list[int]:
        return sorted(indices, key=lambda index: index != self.reference_index)


def mark_comparable_groups(margin: Grouping, subject_counts: FloatArray) -> BoolArray:
    """Return the mask of the groups that another measure may cite, given the `subject_counts` behind their values."""
    return margin.publishable_mask & (subject_counts >= MIN_CELL_SIZE)


def compute_group_intervals(margin: Margin, rate: WeightedRate) -> Intervals:
    """Return each group's rate with its 95% interval."""
    return compute_wilson_interval(rate.apply_design_effect(compute_design_effect(margin.context)))


def compute_corrected_confidence(margin: Grouping, alpha: float) -> float:
    """Return the Bonferroni level for the comparisons in `margin`, whose family shares `alpha`.

    The reference is selected from the data, so every pair of groups counts as a comparison. The family is all single
    attributes or all intersections, whichever `margin` is one of.
    """
    is_single = len(margin.attributes) == 1
    members: list[Grouping] = [*get_contingency_table(margin.context).margins, *list_estimated_margins(margin.context)]
    group_counts = [
        np.count_nonzero(member.decision_counts >= MIN_CELL_SIZE)
        for member in members
        if (len(member.attributes) == 1) == is_single
    ]
    return get_bonferroni_confidence(alpha, sum(comb(count, 2) for count in group_counts))


def split_alpha(margin: Grouping, alpha: float) -> float:
    """Return the part of `alpha` for the family of `margin`, where single attributes and intersections share it."""
    if len(margin.attributes) > 1:
        return alpha * _INTERSECTION_ALPHA_FRACTION
    return alpha * (1 - _INTERSECTION_ALPHA_FRACTION) if len(margin.context.system.attributes) > 1 else alpha


def compute_group_rates(
    margins: Sequence[Margin], positive_counts: WeightedCounts, negative_counts: WeightedCounts
) -> list[WeightedRate]:
    """Return the rate of positives in the groups of each margin, from counts by cell."""
    trial_counts = positive_counts + negative_counts
    return [margin.compute_rate(positive_counts, trial_counts) for margin in margins]


def describe_reference(rate: WeightedRate, reference_rate: WeightedRate) -> list[dict[str, Any]]:
    """Return the detail fields that give the reference's side of each comparison."""
    return [
        {
            "reference_count": round(reference_k),
            "reference_n": round(reference_n),
            "weighted_rates": (round(k / n, 9), round(reference_k / reference_n, 9))
            if n and (k % 1 or reference_k % 1)
            else None,
        }
        for k, n, reference_k, reference_n in np.transpose(
            [rate.k, rate.n, reference_rate.k, reference_rate.n]
        ).tolist()
    ]


def round_z_score(z_score: float) -> float | None:
    return round(float(z_score), 4) if np.isfinite(z_score) else None


def broadcast_rate(rate: Rate, index: int) -> Rate:
    """Return the rate of the group at `index`, repeated for every group."""
    return Rate(np.full_like(rate.k, rate.k[index]), np.full_like(rate.n, rate.n[index]))


def measure_max_difference(contrast: RateContrast, metric: str) -> RawMeasure | None:
    """Return the highest rate minus the lowest among the known, comparable groups. None if there are not two."""
    margin, rate = contrast.margin, contrast.rate
    indices = np.flatnonzero(margin.known_mask & mark_comparable_groups(margin, contrast.subject_counts))
    if len(indices) < 2:
        return None
    lowest, *_, highest = indices[np.argsort(rate.k[indices] / rate.n[indices], kind="stable")]
    effective = contrast.effective_rate
    lowest_rate, highest_rate = (Rate(effective.k[[index]], effective.n[[index]]) for index in (lowest, highest))
    _, p_values = run_equal_rates_test(lowest_rate, highest_rate)
    return build_measure(
        metric,
        feature=margin.attributes[0],
        **estimate_rate_difference(highest_rate, lowest_rate, contrast.confidence).get_fields(0),
        count=rate.k[lowest],
        n=rate.n[lowest],
        reference=margin.groups[highest],
        p=p_values[0],
        confidence=contrast.confidence,
        detail=ParityDetail(margin.groups[lowest]),
        population=contrast.population,
        subject_count=int(contrast.subject_counts[[lowest, highest]].min()),
    )
