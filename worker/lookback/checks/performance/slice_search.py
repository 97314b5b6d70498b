"""Searches a sample for slices with low accuracy. A slice fixes the level of one or two features."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis import Shard
from lookback.analysis.cohorts.outcomes import compute_expected_correctness
from lookback.analysis.sampling import get_weights
from lookback.analysis.scoring.score_scale import get_favourable_probabilities
from lookback.analysis.scoring.special_codes import get_quantities
from lookback.analysis.targets import get_main_target
from lookback.config import System
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.bins import compute_rounded_edges, format_bin_labels
from lookback.stats.two_sample import tabulate_float32

LevelCodes = NDArray[np.int16]
_Conditions = tuple[tuple[str, int], ...]  # (feature, level)

MIN_SLICE_SIZE = 30
CANDIDATES_PER_CRITERION = 3

_MAX_SLICE_PROPORTION = 0.6  # a larger slice describes the whole system
_MAX_NUMERIC_BINS = 5
_MAX_CATEGORIES = 30
_MAX_PAIRED_FEATURES = 8
_PAIR_DISCOUNT = 0.85  # the worst of many pairs scores slightly higher than either of its conditions by chance


@dataclass(frozen=True)
class _Discretizer:
    """Maps a feature to levels. Level 0 is null, and level `len(level_names)` holds the rare categories."""

    level_names: list[str]
    lookup: NDArray[np.floating] | LevelCodes  # the bin edges, or the level of each category code

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        if column.dtype != "category":
            values = tabulate_float32(column)
            edges = compute_rounded_edges(values, _MAX_NUMERIC_BINS)
            return cls(["null", *format_bin_labels(edges, values)], edges.astype(np.float32))
        codes, categories = column.array.codes, column.array.categories.tolist()
        counts = np.bincount(codes[codes >= 0], minlength=len(categories))
        common_codes = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        lookup = np.append(np.full(len(categories), len(common_codes) + 1, np.int16), np.int16(0))
        lookup[common_codes] = np.arange(1, len(common_codes) + 1)
        return cls(["null", *(categories[code] for code in common_codes)], lookup)

    def transform(self, column: pd.Series) -> LevelCodes:
        if column.dtype == "category":
            return np.asarray(self.lookup.take(column.array.codes), np.int16)
        values = column.to_numpy(np.float32)
        levels: LevelCodes = (~np.isnan(values)).astype(np.int16)
        for edge in self.lookup:  # for a few edges, this is several times as fast as a binary search
            levels += values >= edge
        return levels


@dataclass(frozen=True)
class Slice:
    conditions: _Conditions
    discretizers: Mapping[str, _Discretizer]

    @property
    def first_feature(self) -> str:
        return self.conditions[0][0]

    def mark_rows(self, shard: Shard) -> BoolArray:
        features = get_quantities(shard)
        masks = [self.discretizers[name].transform(features[name]) == level for name, level in self.conditions]
        return np.asarray(np.logical_and.reduce(masks))

    def describe(self, system: System) -> str:
        return " and ".join(
            f"{system.get_feature_label(name)} is {self.discretizers[name].level_names[level]}"
            for name, level in self.conditions
        )


def find_candidate_slices(sample: Shard) -> list[Slice]:
    """Return the slices of a labelled `sample` whose accuracy is furthest below the mean or below the predicted one."""
    features, decisions = get_quantities(sample), get_main_target(sample).values
    discretizers = {name: _Discretizer.fit(column) for name, column in features.items()}
    codes = {name: discretizer.transform(features[name]) for name, discretizer in discretizers.items()}
    correct_mask = decisions == sample.decisions.get_column("outcome")
    expected = compute_expected_correctness(decisions, get_favourable_probabilities(sample))
    weights = get_weights(sample) / get_weights(sample).max(initial=0)
    criteria = [weights * (np.average(correct_mask, weights=weights) - correct_mask)]
    if not np.isnan(expected).all():
        criteria.append(weights * np.nan_to_num(expected - correct_mask))
    candidates = dict.fromkeys(
        conditions for shortfalls in criteria for conditions in _find_weakest_slices(discretizers, codes, shortfalls)
    )
    return [Slice(conditions, discretizers) for conditions in candidates]


def _find_weakest_slices(
    discretizers: Mapping[str, _Discretizer], codes: Mapping[str, LevelCodes], shortfalls: FloatArray
) -> Iterator[_Conditions]:
    """Yield the slices with the largest sum of `shortfalls` over the root of their size. No two share a feature."""

    def find_weakest_cell(*names: str) -> tuple[float, _Conditions]:
        shape = tuple(len(discretizers[name].level_names) + 1 for name in names)
        cell_codes = np.ravel_multi_index([codes[name] for name in names], shape)
        named_levels = (slice(-1),) * len(names)
        sizes, totals = (
            np.bincount(cell_codes, weights, np.prod(shape)).reshape(shape)[named_levels]
            for weights in (None, shortfalls)
        )
        eligible_mask = (sizes >= MIN_SLICE_SIZE) & (sizes <= _MAX_SLICE_PROPORTION * len(cell_codes))
        scores = np.where(eligible_mask, totals / np.sqrt(sizes.clip(1)), 0)
        levels = map(int, np.unravel_index(scores.argmax(), sizes.shape))
        return scores.max() * (1 if len(names) == 1 else _PAIR_DISCOUNT), tuple(zip(names, levels, strict=True))

    singles = sorted(map(find_weakest_cell, discretizers), reverse=True)
    top_features = [conditions[0][0] for _, conditions in singles[:_MAX_PAIRED_FEATURES]]
    pairs = [find_weakest_cell(*names) for names in combinations(top_features, 2)]
    selected_features: list[set[str]] = []
    for score, conditions in sorted([*singles, *pairs], reverse=True):
        names = {name for name, _ in conditions}
        if (
            score > 0
            and len(selected_features) < CANDIDATES_PER_CRITERION
            and all(map(names.isdisjoint, selected_features))
        ):
            selected_features.append(names)
            yield conditions
