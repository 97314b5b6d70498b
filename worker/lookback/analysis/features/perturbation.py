"""Finds the decisions that recording errors flip: under random errors, and in the worst case that a search finds.

Errors are hashed from each decision's key, and the search's parameters come from the stress sample. So a decision gets
the same result in the sample as in any shard.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.features.links import expand_changes, get_feature_links
from lookback.analysis.sampling import draw_stratified_sample, get_weights, hash_rows, select_sample_rows
from lookback.analysis.scoring.scores import (
    clip_to_feature_range,
    compute_model_scores,
    get_active_models,
    get_model_cutoff,
    get_model_masks,
    rescore_rows,
)
from lookback.config.values import Cutoff
from lookback.models.base import get_batch_size
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.hashing import hash_keys, to_unit_interval

ERROR_MULTIPLIERS = {"low": 0.5, "main": 1.0, "high": 2.0}  # of each feature's `error`, by level
_TOTAL_RANDOM_DRAWS = 20_000  # at each level, divided among the sample's rows
_MIN_DRAWS_PER_ROW, _MAX_DRAWS_PER_ROW = 2, 32
_REFINEMENT_ROUNDS, _CANDIDATES_PER_ROUND = 4, 32
_MIN_REFINED_ROWS, _REFINED_PROPORTION = 100, 0.05  # of the sample; the larger number of rows is refined
_MAX_SEARCHED_ROWS = 50_000  # at once, which bounds memory


@dataclass(frozen=True)
class PerturbationBaseline:
    """Rows that a model can score, with its decisions on their unperturbed inputs."""

    model: str
    cutoff: Cutoff
    sample: Shard
    favourable_mask: BoolArray
    usable_proportion: float  # of the drawn rows, by weight

    @classmethod
    def from_rows(cls, drawn: Shard, model: str, cutoff: Cutoff) -> Self | None:
        """Return the baseline of the rows of `drawn` that `model` can score, or None if there are none."""
        scores = compute_model_scores(drawn, model)
        scored_mask = ~np.isnan(scores)
        if not scored_mask.any():
            return None
        sample, usable_proportion = (
            select_sample_rows(drawn, scored_mask),
            np.average(scored_mask, 0, get_weights(drawn)),
        )
        return cls(model, cutoff, sample, cutoff.is_favourable(scores[scored_mask]), float(usable_proportion))


class _RefinementLimit(NamedTuple):
    """The search refines the rows whose (margin, hash) is at most this. Hashes break the ties of tree models."""

    margin: float = math.inf
    row_hash: float = 1.0


@dataclass(frozen=True)
class WorstCase:
    """The rows of the baseline's sample for which the search found a flip."""

    flips_by_level: dict[str, BoolArray]
    flips_by_feature: dict[str, BoolArray]  # an error in that feature alone flips the decision, at the main level


class _MainLevelSearch(NamedTuple):
    flip_mask: BoolArray
    single_feature_flips: BoolArray  # by row and feature
    descent_directions: FloatArray  # by row and feature: the sign of the error that reduces the margin more
    refinement_limit: _RefinementLimit


def get_perturbable_features(context: AuditContext, model: str) -> list[str]:
    """Return the features with an `error` that `model` reads, directly or through a derived feature.

    A member of a one-hot set is a category, and a derived feature follows its sources if they have an `error`.
    """
    links, specs = get_feature_links(context), context.system.features
    return [
        name
        for name in links.add_ancestors(context.models[model].features)
        if specs[name].error
        and name not in links.set_members
        and not any(specs[source].error for source in links.list_ancestors(name))
    ]


@cache_per_audit
def compute_perturbation_baseline(context: AuditContext, model: str) -> PerturbationBaseline | None:
    """Sample the decisions that `model` made, or all for a challenger. Return None without a cut-off or a score."""
    cutoff = get_model_cutoff(context, model)
    if cutoff is None or not context.decision_count:
        return None
    select = (lambda shard: get_model_masks(shard)[model]) if model in get_active_models(context) else None
    drawn = draw_stratified_sample(context, "stress", context.system.samples.stress, select)
    return PerturbationBaseline.from_rows(drawn, model, cutoff)


def estimate_flip_probabilities(context: AuditContext, model: str, level: str) -> FloatArray:
    """Return, for each row of the baseline's sample, the proportion of uniform random errors that flip it."""
    return _get_sample_space(context, model).estimate_flip_probabilities(level)


@cache_per_audit
def search_worst_case(context: AuditContext, model: str) -> WorstCase:
    """Search the baseline's sample. Every flip is an actual output of the model, so the result is a lower bound."""
    space, search = _get_sample_space(context, model), _search_sample_at_main_level(context, model)
    # The levels' boxes are nested, so a flip at one level is a flip at each higher one.
    main, directions = search.flip_mask, search.descent_directions
    low, high = space.estimate_flip_probabilities("low") > 0, main | (space.estimate_flip_probabilities("high") > 0)
    low |= space.search_flips(main & ~low, "low", directions)[0]
    high |= space.search_flips(~high, "high", directions)[0]
    flips_by_feature = dict(zip(space.features, search.single_feature_flips.T, strict=True))
    return WorstCase({"low": low, "main": main, "high": high}, flips_by_feature)


def flag_worst_case_flips(shard: Shard) -> FloatArray:
    """Return 1 for each row that the search flips at the main level, 0 for the others, and NaN where it cannot run.

    Each row is searched with the model that decided it. Rows of the stress sample cost no further model calls.
    """
    context, flags = shard.context, np.full(len(shard), np.nan)
    for model in get_active_models(context):
        if not (
            get_perturbable_features(context, model) and (baseline := compute_perturbation_baseline(context, model))
        ):
            continue
        sample_search = _search_sample_at_main_level(context, model)
        sample_indices = pd.Index(baseline.sample.decisions.log["key"]).get_indexer(shard.decisions.log["key"])
        sampled_mask = sample_indices >= 0
        flags[sampled_mask] = sample_search.flip_mask[sample_indices[sampled_mask]]
        other_rows = np.flatnonzero(get_model_masks(shard)[model] & ~sampled_mask)
        for start in range(0, len(other_rows), _MAX_SEARCHED_ROWS):
            rows = other_rows[start : start + _MAX_SEARCHED_ROWS]
            batch = select_sample_rows(shard, rows)
            if batch_baseline := PerturbationBaseline.from_rows(batch, model, baseline.cutoff):
                space = _PerturbationSpace(batch_baseline, _get_sample_space(context, model).draw_count)
                scored_rows = rows[~np.isnan(compute_model_scores(batch, model))]
                flags[scored_rows] = space.search_main_level(sample_search.refinement_limit).flip_mask
    return flags


@cache_per_audit
def _get_sample_space(context: AuditContext, model: str) -> "_PerturbationSpace":
    baseline = compute_perturbation_baseline(context, model)
    assert baseline is not None
    draw_count = np.clip(_TOTAL_RANDOM_DRAWS // len(baseline.sample), _MIN_DRAWS_PER_ROW, _MAX_DRAWS_PER_ROW)
    return _PerturbationSpace(baseline, int(draw_count))


@cache_per_audit
def _search_sample_at_main_level(context: AuditContext, model: str) -> _MainLevelSearch:
    return _get_sample_space(context, model).search_main_level()


class _PerturbationSpace:
    """The box of errors around each row of a baseline. A point has each feature's error as a multiple of `error`."""

    def __init__(self, baseline: PerturbationBaseline, draw_count: int) -> None:
        self.features = get_perturbable_features(baseline.sample.context, baseline.model)
        self.draw_count = draw_count  # random errors for each row
        self._baseline, self._shard = baseline, baseline.sample
        self._all_rows = np.arange(len(baseline.sample))
        self._flip_probabilities: dict[str, FloatArray] = {}  # by level

    def estimate_flip_probabilities(self, level: str) -> FloatArray:
        if level not in self._flip_probabilities:
            points = 2 * self._draw_uniform("recording errors", self._all_rows, self.draw_count) - 1
            margins = self._compute_margins(self._all_rows, points * ERROR_MULTIPLIERS[level])
            self._flip_probabilities[level] = np.isneginf(margins).mean(axis=1)
        return self._flip_probabilities[level]

    def search_main_level(self, limit: _RefinementLimit | None = None) -> _MainLevelSearch:
        """Try each feature's bounds and the random errors, then search the rows that have not flipped."""
        identity = np.eye(len(self.features))
        margins = self._compute_margins(self._all_rows, np.concatenate([identity, -identity])[None])
        raised_margins, lowered_margins = np.hsplit(margins, 2)
        single_feature_flips = np.isneginf(np.minimum(raised_margins, lowered_margins))
        directions = np.where(raised_margins < lowered_margins, 1.0, -1.0)
        random_flip_mask = self.estimate_flip_probabilities("low") + self.estimate_flip_probabilities("main") > 0
        flip_mask = random_flip_mask | single_feature_flips.any(axis=1)
        searched_flip_mask, limit = self.search_flips(~flip_mask, "main", directions, limit)
        return _MainLevelSearch(flip_mask | searched_flip_mask, single_feature_flips, directions, limit)

    def search_flips(
        self, row_mask: BoolArray, level: str, descent_directions: FloatArray, limit: _RefinementLimit | None = None
    ) -> tuple[BoolArray, _RefinementLimit]:
        """Try corners for the rows in `row_mask`, then refine the worst point of those within `limit`.

        Return the mask of flipped rows and the limit, which defaults to one derived from these rows.
        """
        rows, feature_count = np.flatnonzero(row_mask), len(self.features)
        # For a tree model, the worst corner need not be the one that the single features point to.
        signs = np.array(list(product([1, -1], repeat=feature_count)) if feature_count <= 2 else [[1] * feature_count])
        points = descent_directions[rows, None] * signs
        flip_mask, row_hashes = np.zeros(len(row_mask), bool), hash_rows(self._shard, f"worst case {level}")
        for round_index in range(_REFINEMENT_ROUNDS + 1):
            margins = self._compute_margins(rows, points * ERROR_MULTIPLIERS[level])
            min_margins, hashes = margins.min(axis=1), row_hashes[rows]
            flip_mask[rows[np.isneginf(min_margins)]] = True
            limit = limit or self._compute_refinement_limit(min_margins, hashes)
            is_within_limit = (min_margins < limit.margin) | (
                (min_margins == limit.margin) & (hashes <= limit.row_hash)
            )
            refined_mask = np.isfinite(min_margins) & (is_within_limit | (round_index > 0))
            rows, worst_points = rows[refined_mask], points[refined_mask, margins[refined_mask].argmin(axis=1)]
            if round_index < _REFINEMENT_ROUNDS:
                points = self._mutate_points(f"worst case {level} {round_index}", rows, worst_points)
        assert limit is not None
        return flip_mask, limit

    def _compute_refinement_limit(self, margins: FloatArray, hashes: FloatArray) -> _RefinementLimit:
        refined_count = max(_MIN_REFINED_ROWS, int(len(self._shard) * _REFINED_PROPORTION))
        margins, hashes = margins[np.isfinite(margins)], hashes[np.isfinite(margins)]
        if len(margins) <= refined_count:
            return _RefinementLimit()
        last_index = np.lexsort((hashes, margins))[refined_count - 1]
        return _RefinementLimit(float(margins[last_index]), float(hashes[last_index]))

    def _mutate_points(self, purpose: str, rows: IntArray, points: FloatArray) -> FloatArray:
        """Return candidates for each row: its point, with about two coordinates redrawn."""
        positions, selectors = np.hsplit(self._draw_uniform(purpose, rows, 2 * _CANDIDATES_PER_ROUND), 2)
        coordinates = (3 * positions - 1.5).clip(-1, 1)  # a third of them are at the bounds
        return np.where(selectors < min(2 / len(self.features), 0.75), coordinates, points[:, None])

    def _draw_uniform(self, purpose: str, rows: IntArray, point_count: int) -> FloatArray:
        """Return numbers in [0, 1) by row, point and feature, which depend only on `purpose` and the row's key."""
        seeds = (hash_rows(self._shard, purpose)[rows] * 2.0**53).astype(np.uint64)
        counters = np.arange(point_count * len(self.features), dtype=np.uint64)
        uniforms = to_unit_interval(hash_keys((seeds[:, None] + counters).ravel(), 0))
        return uniforms.reshape(len(rows), point_count, len(self.features))

    def _compute_margins(self, rows: IntArray, points: FloatArray) -> FloatArray:
        """Return the score's distance from the cut-off at each row's points: -inf if it flips, inf if it is NaN."""
        model, cutoff, point_count = self._baseline.model, self._baseline.cutoff, points.shape[1]
        points = np.broadcast_to(points, (len(rows), *points.shape[1:]))
        batch_size = get_batch_size(len(self._shard.context.models[model].features), point_count)
        margins = np.empty((len(rows), point_count))
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            changes = {
                name: self._perturb_feature(name, rows[batch], points[batch, :, index])
                for index, name in enumerate(self.features)
            }
            repeated_rows = rows[batch].repeat(point_count)
            changes = expand_changes(self._shard, repeated_rows, changes)
            scores = rescore_rows(self._shard, model, repeated_rows, changes).reshape(-1, point_count)
            flip_mask = cutoff.is_favourable(scores) != self._baseline.favourable_mask[rows[batch], None]
            distances = np.where(flip_mask, -np.inf, np.abs(scores - (cutoff.value or 0)))
            margins[batch] = np.where(np.isnan(scores), np.inf, distances)
        return margins

    def _perturb_feature(self, name: str, rows: IntArray, multipliers: FloatArray) -> FloatArray:
        feature, values = self._shard.system.features[name], self._shard.decisions.features[name].to_numpy()[rows, None]
        perturbed = values * np.maximum(1 + multipliers * (feature.error or 0), 0)
        return clip_to_feature_range(feature, values, perturbed).ravel()
