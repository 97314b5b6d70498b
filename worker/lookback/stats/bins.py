"""Bins of about equal size, none with fewer than MIN_CELL_SIZE values."""

import math
from collections.abc import Callable
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.results import MIN_CELL_SIZE
from lookback.stats.distribution import Distribution

_MAX_LABELLED_INTEGER_RANGE = 20


def compute_bin_starts(values: Distribution, max_bins: int, min_bin_size: int = MIN_CELL_SIZE) -> NDArray[np.intp]:
    """Return the rank at which each of up to `max_bins` bins starts. Equal values share a bin."""
    size = values.size
    bin_count = max(min(max_bins, size // min_bin_size), 1)
    starts = [0]
    for value in values.get_order_statistics(np.arange(1, bin_count) * size // bin_count - 1):
        # A run of equal values ends a bin if it can. In a column that is nearly all its maximum, it must start one.
        for start in (int(values.count_below(value, "right")), int(values.count_below(value, "left"))):
            if size - start >= min_bin_size:
                starts += [start] if start - starts[-1] >= min_bin_size else []
                break
    return np.array(starts)


def compute_rounded_edges(values: Distribution, max_bins: int) -> NDArray[np.float64]:
    """Return inner edges for bins of about equal size, rounded so that no edge discloses one record's value.

    A bin includes its lower edge and excludes its upper one. `values` must have been counted as float32.
    """
    edges: list[float] = []
    binned_count = 0
    rank_tolerance = max(values.size // max_bins // 4, MIN_CELL_SIZE // 2)
    for start in compute_bin_starts(values, max_bins, 2 * MIN_CELL_SIZE)[1:]:
        ranks = np.clip([start - rank_tolerance, start + rank_tolerance, start], 0, values.size - 1)
        edge = _find_shortest_decimal(*values.get_order_statistics(ranks).tolist())
        below = int(count_below_edges(values, np.array([edge]))[0])
        if min(below - binned_count, values.size - below) >= MIN_CELL_SIZE:
            edges.append(edge)
            binned_count = below
    return np.array(edges)


def merge_adjacent_bins(counts: NDArray[Any], is_large: Callable[[NDArray[Any]], Any]) -> NDArray[np.intp]:
    """Return the index of the merged bin of each row of `counts`.

    A merged bin ends once `is_large` holds for the sum of its rows. A remainder joins the bins before it.
    """
    starts = [0]
    for end in range(1, len(counts)):
        if is_large(counts[starts[-1] : end].sum(axis=0)):
            starts.append(end)
    while len(starts) > 1 and not is_large(counts[starts[-1] :].sum(axis=0)):
        starts.pop()
    return np.searchsorted(starts, np.arange(len(counts)), "right") - 1


def count_below_edges(values: Distribution, edges: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the number of float32 `values` below each edge."""
    return np.asarray(values.count_below(values.truncate(edges.astype(np.float32))))


def count_by_bin(values: Distribution, edges: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the number of float32 `values` in each of the bins that the inner `edges` define."""
    return np.diff(count_below_edges(values, edges), prepend=0, append=values.size)


def _find_shortest_decimal(low: float, high: float, target: float) -> float:
    """Round `target` to the fewest digits that leave it greater than `low` and at most `high`."""
    min_digits = -math.ceil(math.log10(max(abs(low), abs(high))))
    for digits in range(min_digits, min_digits + 8):
        if np.float32(low) < np.float32(rounded := round(target, digits)) <= np.float32(high):
            return rounded + 0.0
    return target


def format_bin_labels(edges: NDArray[np.float64], values: Distribution) -> list[str]:
    def format_range(low: float, high: float) -> str:
        if not is_integral or high - low > _MAX_LABELLED_INTEGER_RANGE:
            return f"{low:,.10g} to under {high:,.10g}"
        return f"{low:,.0f}" if high - low == 1 else f"{low:,.0f} to {high - 1:,.0f}"

    if not len(edges):
        return ["not null"]
    is_integral = values.is_integral
    return [f"under {edges[0]:,.10g}", *starmap(format_range, pairwise(edges)), f"{edges[-1]:,.10g} and over"]
