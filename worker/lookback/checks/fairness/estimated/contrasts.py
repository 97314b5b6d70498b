"""What all comparisons between estimated groups share: the references, the measures' fields and the two estimators."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import structs

from lookback.analysis import RawMeasure
from lookback.analysis.estimated.margins import EstimatedMargin, Variable
from lookback.analysis.estimated.membership import Estimator
from lookback.analysis.output import Population
from lookback.analysis.reference_group import assign_reference_indices, select_better_index, select_reference_index
from lookback.checks.fairness.contrasts import build_measure
from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.fairness import ParityDetail
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.group_means import GroupMeans

IntervalT = TypeVar("IntervalT", Estimate, RawMeasure)

# The weighted estimate of these is published too, for single attributes and the main target.
_PUBLISHED_WEIGHTED_METRICS = (
    "favourable_rate",
    "impact_ratio",
    "adverse_ratio",
    "rate_difference",
    "mean_difference",
    "false_negative_rate",
    "false_positive_rate",
)


@dataclass(frozen=True)
class EstimatedContrast:
    """One variable in each group of a margin, and how the groups are compared.

    Sizes and references always come from the corrected estimator, so that both estimators make the same comparisons.
    """

    margin: EstimatedMargin
    variable: Variable
    confidence: float = 0.95
    population: Population = "all"
    is_complement: bool = False  # whether the measured rate is 1 less that of `variable`
    reference_index: int | None = None
    better_index: int | None = None  # the group that a declared reference is itself compared with
    estimator: Estimator = "corrected"

    @cached_property
    def corrected_means(self) -> GroupMeans:
        return self._estimate_means("corrected")

    @cached_property
    def means(self) -> GroupMeans:
        return self._estimate_means(self.estimator)

    @cached_property
    def comparable_mask(self) -> BoolArray:
        return self.margin.publishable_mask & (self.corrected_means.effective_sizes >= MIN_CELL_SIZE)

    @property
    def comparable_sizes(self) -> FloatArray:
        return np.where(self.comparable_mask, self.corrected_means.effective_sizes, 0)

    @cached_property
    def reference_indices(self) -> IntArray:
        """Each group's own index, if there is no reference."""
        if self.reference_index is None:
            return np.arange(len(self.margin.groups))
        return assign_reference_indices(self.margin, self.reference_index, self.better_index)

    @cached_property
    def p_values(self) -> FloatArray:
        return self.means.compute_p_values(self.reference_indices)

    def select_references(self, sign: int = 1) -> Self:
        """Return the contrast with its references. `sign` is 1 if higher values are better, else -1."""
        intervals = self.corrected_means.compute_intervals()
        values, lower_bounds = (intervals.value, intervals.low) if sign > 0 else (-intervals.value, -intervals.high)
        reference_index = select_reference_index(self.margin, self.comparable_sizes, lower_bounds)
        better_index = select_better_index(self.margin, reference_index, self.comparable_sizes, values, lower_bounds)
        return replace(self, reference_index=reference_index, better_index=better_index)

    def list_indices(self) -> list[int]:
        """Return the indices of all groups, the reference first."""
        return sorted(range(len(self.margin.groups)), key=lambda index: index != self.reference_index)

    def is_compared(self, index: int) -> bool:
        return bool(self.comparable_mask[index] and self.reference_indices[index] != index)

    def get_row_count(self, index: int) -> int:
        return round(float(self.corrected_means.row_counts[index]))

    def get_comparison_fields(self, index: int) -> dict[str, Any]:
        return {
            "reference": self.margin.groups[self.reference_indices[index]],
            "p": self.p_values[index],
            "confidence": self.confidence,
            "usable": self.margin.known_proportion,
        }

    def get_reference_fields(self, index: int) -> dict[str, Any]:
        """Return the detail fields that give the reference's side of a comparison of rates."""
        rate, reference_rate = self.means.values[[index, self.reference_indices[index]]].tolist()
        reference_size = self.get_row_count(self.reference_indices[index])
        return {
            "reference_count": round(reference_rate * reference_size),
            "reference_n": reference_size,
            "weighted_rates": (round(rate, 6), round(reference_rate, 6)),
        }

    def build_group_measure(self, metric: str, index: int, **fields: Any) -> RawMeasure:
        group = self.margin.groups[index]
        defaults: dict[str, Any] = {
            "n": self.get_row_count(index),
            "population": self.population,
            "subject_count": int(self.corrected_means.effective_sizes[index]),
            "omit_if_suppressed": len(group) > 1,
        }
        return build_measure(metric, group, **(defaults | fields))

    def measure(self, build_measures: Callable[[Self], Iterable[RawMeasure]]) -> Iterator[RawMeasure]:
        """Yield the measures that `build_measures` makes of this contrast, as `combine_estimators` does."""
        return combine_estimators(self.margin, lambda estimator: build_measures(replace(self, estimator=estimator)))

    def _estimate_means(self, estimator: Estimator) -> GroupMeans:
        means = self.margin.estimate_means(self.variable, estimator)
        return means.transform(-1, 1) if self.is_complement else means


def combine_estimators(
    margin: EstimatedMargin, build_measures: Callable[[Estimator], Iterable[RawMeasure]]
) -> Iterator[RawMeasure]:
    """Yield the corrected measures, then the weighted ones that are published.

    Without an area term, each corrected measure is widened to a range that includes its weighted counterpart.
    """
    measures = list(build_measures("corrected"))
    published_keys = [
        m.key for m in measures if m.metric in _PUBLISHED_WEIGHTED_METRICS and not (m.is_subgroup or m.target)
    ]
    if margin.estimated.has_area and not published_keys:
        yield from measures
        return
    weighted_by_key = {measure.key: measure for measure in build_measures("weighted")}
    for measure in measures:
        weighted = weighted_by_key.get(measure.key)
        yield measure if margin.estimated.has_area or weighted is None else _convert_to_range(measure, weighted)
    for key in published_keys:
        if (weighted := weighted_by_key.get(key)) and weighted.low is not None:
            yield structs.replace(weighted, method="weighted", descriptive=True, omit_if_suppressed=True)


def _convert_to_range(measure: RawMeasure, weighted: RawMeasure) -> RawMeasure:
    measure = _merge_intervals(measure, weighted)
    if measure.gap and weighted.gap:
        measure.gap = _merge_intervals(measure.gap, weighted.gap)
    if measure.p is not None and weighted.p is not None:
        measure.p = max(measure.p, weighted.p)
        measure.detail = structs.replace(measure.detail, range_end=(weighted.gap or weighted).value)
    return measure


def _merge_intervals(first: IntervalT, second: IntervalT) -> IntervalT:
    """Return `first` with the smallest interval that contains both. A bound of None is infinite."""
    low = None if first.low is None or second.low is None else min(first.low, second.low)
    high = None if first.high is None or second.high is None else max(first.high, second.high)
    return structs.replace(first, low=low, high=high)


def compare_extreme_groups(contrast: EstimatedContrast) -> tuple[EstimatedContrast, int, int] | None:
    """Return the contrast of the known groups with the lowest and the highest rate, and their indices in that order."""
    indices = np.flatnonzero(contrast.margin.known_mask & contrast.comparable_mask)
    if len(indices) < 2:
        return None
    lowest, *_, highest = indices[np.argsort(contrast.corrected_means.values[indices], kind="stable")].tolist()
    return replace(contrast, reference_index=highest, better_index=lowest), lowest, highest


def measure_widest_gap(contrast: EstimatedContrast, metric: str) -> Iterator[RawMeasure]:
    """Yield the highest rate minus the lowest, if two known groups are comparable."""
    if (extremes := compare_extreme_groups(contrast)) is None:
        return
    pair, lowest, highest = extremes
    differences = pair.means.estimate_differences(pair.reference_indices, pair.confidence)
    fields = differences.get_fields(highest) | pair.get_comparison_fields(lowest)
    measure = pair.build_group_measure(metric, lowest, **fields, detail=ParityDetail(pair.margin.groups[lowest]))
    yield structs.replace(measure, group=None, feature=pair.margin.estimated.attribute)
