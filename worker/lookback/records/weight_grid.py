"""Scales and rounds the values of `log.weight`, so that float64 adds them exactly in any order and partition."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from lookback.records.partitions import aggregate_partitions, iter_results
from lookback.stats.exact_sums import ExactSums

Partition = TypeVar("Partition")
Weights = NDArray[np.float64]

_EXACT_SUM_BITS = 51  # two fewer than float64 has, for the terms that are rounded up


@dataclass(frozen=True)
class WeightGrid:
    unit: float  # the logged weight that a weight of 1 stands for: about their mean
    is_uniform: bool = True  # whether all weights are equal, and so have no effect
    weight_step: float = 1
    squared_weight_step: float = 1

    @classmethod
    def from_partitions(cls, partitions: Sequence[Partition], get_weights: Callable[[Partition], Weights]) -> Self:
        """Return the grid for the positive weights that `get_weights` returns."""

        def sum_terms(compute_terms: Callable[[Weights], Weights]) -> float:
            return aggregate_partitions(
                lambda p: ExactSums.from_values(compute_terms(get_weights(p))), partitions
            ).total

        ranges = iter_results(lambda partition: _get_range(get_weights(partition)), partitions)
        counts, minimums, maximums = zip(*ranges, strict=True)
        if not sum(counts) or min(minimums) == max(maximums):
            return cls(max(maximums) or 1.0)
        scale = _get_power_of_two(max(maximums))  # division by a power of two is exact
        total = sum_terms(lambda weights: weights / scale) * scale
        unit = _get_power_of_two(total / sum(counts))
        step = _get_step(total / unit)
        squared_total = sum_terms(lambda weights: _round_up(weights / unit, step) ** 2)
        return cls(unit, False, step, _get_step(squared_total))

    def compute_terms(self, weights: Weights) -> NDArray[np.float64]:
        """Return a row for each of `weights`: its scaled value and the square of that. An invalid weight is 0."""
        scaled = _round_up(np.where(weights > 0, weights, 0) / self.unit, self.weight_step)
        return np.column_stack([scaled, _round_up(scaled**2, self.squared_weight_step)])


def _get_range(weights: Weights) -> tuple[int, float, float]:
    return len(weights), float(weights.min(initial=np.inf)), float(weights.max(initial=0))


def _get_power_of_two(value: float) -> float:
    """Return the lowest power of two above `value`."""
    return math.ldexp(1, math.frexp(value)[1])


def _get_step(total: float) -> float:
    return math.ldexp(_get_power_of_two(total), -_EXACT_SUM_BITS)


def _round_up(values: Weights, step: float) -> Weights:
    return np.asarray(np.ceil(values / step) * step)
