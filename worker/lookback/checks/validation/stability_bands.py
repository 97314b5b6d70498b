"""The bands of a stability index, which are fixed from the baseline."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lookback.analysis.cohorts.score_bands import BAND_COUNT
from lookback.analysis.summaries.column_summaries import ColumnSummary
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.validation import CODE_BAND_PREFIX
from lookback.stats.arrays import IntArray
from lookback.stats.bins import compute_rounded_edges, count_by_bin, format_bin_labels, merge_adjacent_bins
from lookback.stats.distribution import Distribution

_MAX_CATEGORY_BANDS = 30
_OTHER_LABEL = "all others"

_Band = tuple[str, IntArray]  # a label, with the current and the baseline count


def build_stability_bands(sides: Sequence[ColumnSummary], edges: Sequence[float], null_label: str) -> list[_Band]:
    """Return the non-empty bands of the current and the baseline summary. `edges` default to the baseline's deciles."""
    is_numeric = isinstance(sides[0].values, Distribution)
    value_bands = _build_number_bands(sides, edges) if is_numeric else _build_category_bands(sides)
    return _pool_small_bands([*value_bands, *_build_null_bands(sides, null_label)])


def _build_number_bands(sides: Sequence[ColumnSummary], declared_edges: Sequence[float]) -> list[_Band]:
    current, baseline = distributions = [side.values for side in sides]
    edges = np.array(declared_edges) if declared_edges else compute_rounded_edges(baseline, BAND_COUNT)
    counts = np.column_stack([count_by_bin(side, edges) for side in distributions])
    codes = merge_adjacent_bins(counts, _is_publishable)
    labels = format_bin_labels(edges[np.diff(codes) > 0], current.merge(baseline))
    return [(label, counts[codes == index].sum(axis=0)) for index, label in enumerate(labels)]


def _build_category_bands(sides: Sequence[ColumnSummary]) -> list[_Band]:
    current, baseline = pd.Series.align(*(side.values for side in sides), fill_value=0)
    counts = np.column_stack([current, baseline]).astype(np.intp)
    order = np.argsort(-(counts / np.maximum(counts.sum(axis=0), 1)).max(axis=1), kind="stable")
    named = [(current.index[index], counts[index]) for index in np.sort(order[:_MAX_CATEGORY_BANDS])]
    return [*named, (_OTHER_LABEL, counts[order[_MAX_CATEGORY_BANDS:]].sum(axis=0))]


def _build_null_bands(sides: Sequence[ColumnSummary], null_label: str) -> list[_Band]:
    """Return a band for each special code, and one for the other nulls."""
    codes = dict.fromkeys(code for side in sides for code in side.code_counts)
    bands = [(code, np.array([side.code_counts.get(code, 0) for side in sides])) for code in codes]
    null_counts = [max(side.null_count - sum(side.code_counts.values()), 0) for side in sides]
    return [*((CODE_BAND_PREFIX + code, counts) for code, counts in bands), (null_label, np.array(null_counts))]


def _pool_small_bands(bands: Sequence[_Band]) -> list[_Band]:
    """Drop the empty bands, and pool those whose label would describe fewer than MIN_CELL_SIZE subjects."""
    named = [(label, counts) for label, counts in bands if label != _OTHER_LABEL and counts.max() >= MIN_CELL_SIZE]
    pooled_counts = sum(counts for _, counts in bands) - sum(counts for _, counts in named)
    return [*named, (_OTHER_LABEL, np.asarray(pooled_counts))] if np.any(pooled_counts) else named


def _is_publishable(counts: IntArray) -> bool:
    return bool(counts.any() and ((counts == 0) | (counts >= MIN_CELL_SIZE)).all())
