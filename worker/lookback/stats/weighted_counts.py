"""Mergeable counts of rows with the sums of their sampling weights, and the rates that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lookback.stats.arrays import FloatArray, filter_rows
from lookback.stats.rate_counts import Rate

# A row for each record: its weight and its squared weight, on grids on which every sum is exact. None if unweighted.
WeightTerms = FloatArray | None

_MIN_CLASS_SIZE = 30  # effective events, and non-events, from which their typical weight is known


def select_weight_terms(weight_terms: WeightTerms, rows: NDArray[Any]) -> WeightTerms:
    if weight_terms is None:
        return None
    is_mask = isinstance(rows, np.ndarray) and rows.dtype == bool
    return filter_rows(weight_terms, rows) if is_mask else weight_terms[rows]


@dataclass(frozen=True)
class WeightedCounts:
    """An array of counts. Indexing, addition and subtraction work as on the array `rows`."""

    # The first axis has the rows, their weights and their squared weights, or only the rows if they are unweighted.
    sums: FloatArray

    @classmethod
    def from_codes(cls, codes: NDArray[Any], code_count: int, weight_terms: WeightTerms) -> Self:
        """Count the rows with each of `codes`, which run from 0 to `code_count` - 1."""
        terms = [None] if weight_terms is None else [None, *weight_terms.T]
        return cls(np.array([np.bincount(codes, term, code_count) for term in terms], float))

    @classmethod
    def from_mask(cls, row_mask: NDArray[np.bool_], weight_terms: WeightTerms) -> Self:
        """Count the rows in `row_mask`, as a scalar."""
        weight_sums = () if weight_terms is None else np.einsum("i,ij->j", row_mask.astype(float), weight_terms)
        return cls(np.array([np.count_nonzero(row_mask), *weight_sums], float))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Join `parts` along a new first axis."""
        return cls(np.stack(np.broadcast_arrays(*(part.sums for part in parts)), axis=1))

    def merge(self, other: Self) -> Self:
        return self + other

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.sums - other.sums)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(np.array([values[index] for values in self.sums]))

    def sum_first_axis(self) -> Self:
        return type(self)(self.sums.sum(axis=1))

    def sum_by_code(self, codes: NDArray[Any], code_count: int) -> Self:
        """Sum the elements of one-dimensional counts by their `codes`."""
        return type(self)(np.array([np.bincount(codes, values, code_count) for values in self.sums], float))

    def scale_weights(self, factor: float) -> Self:
        """Return the same rows with each weight multiplied by `factor`."""
        return type(self)(np.array([self.rows, self.weights * factor, self.squared_weights * factor**2]))

    @property
    def is_weighted(self) -> bool:
        return len(self.sums) > 1

    @property
    def rows(self) -> Any:
        return self.sums[0]

    @property
    def weights(self) -> Any:
        return self.sums[1 if self.is_weighted else 0]

    @property
    def squared_weights(self) -> Any:
        return self.sums[-1]

    @property
    def weight_effect(self) -> Any:
        """Kish's design effect: the rows over their effective size. It is 1 for no rows."""
        with np.errstate(all="ignore"):
            effects = self.rows / self.weights * (self.squared_weights / self.weights)
        return np.where(self.weights > 0, effects, 1.0)[()]


@dataclass(frozen=True)
class WeightedRate:
    """The weighted rate of `events` among `trials`. Tests and intervals take its `apply_design_effect`."""

    events: WeightedCounts
    trials: WeightedCounts

    @property
    def n(self) -> Any:
        return self.trials.rows

    @cached_property
    def k(self) -> Any:
        """The weighted rate times `n`: the number of events, if the rows are unweighted."""
        if not self.trials.is_weighted:
            return self.events.rows
        weights, total_weights = self.events.weights, self.trials.weights
        with np.errstate(all="ignore"):
            scaled = np.minimum(weights * (self.n / total_weights), self.n)
        return np.select([weights <= 0, weights >= total_weights], [0, self.n], scaled)[()]

    @property
    @np.errstate(all="ignore")
    def weight_effect(self) -> Any:
        """The rate's variance by linearization, over that of as many unweighted trials.

        Kish's effect requires weights that are unrelated to the event. It is a floor where either class is small.
        """
        kish_effect = self.trials.weight_effect
        if not (self.trials.is_weighted and self.events.is_weighted):
            return kish_effect
        weights, squared_weights = (
            np.array(np.broadcast_arrays(events, trials - events))
            for events, trials in zip(self.events.sums[1:], self.trials.sums[1:], strict=True)
        )
        # Each class's size-biased mean weight counts by the other class's proportion.
        effect = (weights[::-1] * squared_weights / weights).sum(axis=0) * self.n / self.trials.weights**2
        min_size = np.where((weights > 0) & (squared_weights > 0), weights**2 / squared_weights, 0).min(axis=0)
        return np.select(
            [min_size >= _MIN_CLASS_SIZE, min_size > 0.5], [effect, np.fmax(effect, kish_effect)], kish_effect
        )[()]

    def get_complement(self) -> "WeightedRate":
        return WeightedRate(self.trials - self.events, self.trials)

    def select_groups(self, indices: Any) -> "WeightedRate":
        return WeightedRate(self.events[indices], self.trials[indices])

    def apply_design_effect(self, design_effect: float) -> Rate:
        """Return the same rate on the effective number of trials, given the weights and the clustering."""
        return Rate(self.k, self.n).apply_design_effect(design_effect * self.weight_effect)
