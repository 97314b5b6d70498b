"""Two distributions in shared bins, for a chart that shows no single record's value."""

from typing import NamedTuple

import numpy as np

from lookback.checks.drift.categories import CategoryCounts
from lookback.results import MIN_CELL_SIZE
from lookback.stats.bins import compute_rounded_edges, count_by_bin, format_bin_labels
from lookback.stats.distribution import Distribution
from lookback.stats.two_sample import Counts

_BIN_COUNT = 6
_MAX_QUANTILES_PER_SIDE = 2000
_OTHER_CATEGORIES_LABEL = "all others"


class BinnedProportions(NamedTuple):
    bin_labels: list[str]
    current: list[float]
    baseline: list[float]


def build_numeric_overlay(current: Distribution, baseline: Distribution) -> BinnedProportions | None:
    # Both sides have equal weight in the edges, so that a column that has left its old range still shows its shape.
    sides = (current, baseline)
    quantile_count = min(current.size, baseline.size, _MAX_QUANTILES_PER_SIDE)
    quantiles = [side.get_order_statistics(np.arange(quantile_count) * side.size // quantile_count) for side in sides]
    pooled = Distribution.from_values(np.concatenate(quantiles))
    edges = compute_rounded_edges(pooled, _BIN_COUNT)
    counts = [count_by_bin(side, edges) for side in sides]
    return _build_overlay(format_bin_labels(edges, pooled), *counts)


def build_categorical_overlay(counts: CategoryCounts) -> BinnedProportions | None:
    """Bin the categories whose proportions changed most, of those with 0 or at least MIN_CELL_SIZE on each side."""
    table = np.column_stack([counts.current, counts.baseline])
    candidates = np.flatnonzero(((table == 0) | (table >= MIN_CELL_SIZE)).all(axis=1) & table.any(axis=1))
    changes = np.ptp(table / table.sum(axis=0), axis=1)
    selected = np.sort(candidates[np.argsort(-changes[candidates], kind="stable")[:_BIN_COUNT]])
    labels, bin_counts = counts.names[selected].tolist(), table[selected]
    if (other_counts := table.sum(axis=0) - bin_counts.sum(axis=0)).any():
        labels, bin_counts = [*labels, _OTHER_CATEGORIES_LABEL], np.vstack([bin_counts, other_counts])
    return _build_overlay(labels, *bin_counts.T)


def _build_overlay(bin_labels: list[str], current: Counts, baseline: Counts) -> BinnedProportions | None:
    if len(bin_labels) < 2:
        return None
    return BinnedProportions(bin_labels, *((counts / counts.sum()).round(3).tolist() for counts in (current, baseline)))
