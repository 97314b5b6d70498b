"""Flags borderline cases: decisions whose score is within a band around the cut-off."""

from typing import NamedTuple

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.distributions import ValueGetter, compute_distribution
from lookback.analysis.scoring.score_scale import (
    are_probabilities,
    convert_to_probabilities,
    get_scaling,
    is_unit_scale,
    to_probabilities,
)
from lookback.analysis.scoring.scores import (
    compute_model_scores,
    get_active_models,
    get_logged_cutoffs,
    get_logged_score_masks,
    get_model_cutoff,
    get_model_masks,
    list_compared_models,
)
from lookback.config.values import SCORE_TOLERANCE, Cutoff
from lookback.models.base import Scores
from lookback.stats.arrays import BoolArray, FloatArray, mask_values, to_flags

BAND_MULTIPLIERS = {"narrow": 0.5, "main": 1.0, "wide": 1.5}  # of the main band's width
_BAND_HALF_WIDTH = 0.1  # of the main band, for scores from 0 to 1

BandBounds = tuple[float, float]


class ScoreSource(NamedTuple):
    """Scores that share a cut-off: those of one model, or some of the logged ones."""

    cutoff: Cutoff
    score_getter: ValueGetter  # takes a shard and `model`
    model: str | None

    def get_scores(self, shard: Shard) -> Scores:
        """Return a score for each row, with NaN where this source has none."""
        return self.score_getter(shard, self.model)

    def get_probabilities(self, shard: Shard) -> FloatArray:
        """Return the scores as probabilities of a favourable outcome. All are NaN if they are on another scale."""
        if get_scaling(shard.context) and self.cutoff == shard.context.logged_cutoff:
            return convert_to_probabilities(shard.context, self.get_scores(shard), self.cutoff.sign)
        if not are_probabilities(shard.context, self.score_getter, self.model):
            return np.full(len(shard), np.nan)
        return to_probabilities(self.get_scores(shard), self.cutoff.sign)


def flag_borderline_cases(shard: Shard, band: str = "main") -> FloatArray:
    """Return 1 for each borderline row, 0 for the others, and NaN where no score has a band.

    With several voting models, a majority must score the row within `band`. Otherwise its decision score decides.
    """
    voting_models = get_voting_models(shard.context)
    if not voting_models:
        return flag_by_decision_score(shard, band)
    within_counts, scored_counts = np.zeros((2, len(shard)))
    for source in voting_models.values():
        scores, bounds = source.get_scores(shard), get_band_bounds(shard.context, source, band)
        assert bounds is not None
        within_counts += _is_within_band(scores, bounds)
        scored_counts += ~np.isnan(scores)
    return to_flags(2 * within_counts > scored_counts, scored_counts > 0)


def flag_by_decision_score(shard: Shard, band: str) -> FloatArray:
    """Return flags like `flag_borderline_cases`, from only the score that each decision was made on."""
    within_mask, scored_mask = np.zeros((2, len(shard)), bool)
    for source in list_decision_scores(shard.context):
        if bounds := get_band_bounds(shard.context, source, band):
            scores = source.get_scores(shard)
            within_mask |= _is_within_band(scores, bounds)
            scored_mask |= ~np.isnan(scores)
    return to_flags(within_mask, scored_mask)


@cache_per_audit
def list_decision_scores(context: AuditContext) -> list[ScoreSource]:
    """Return the disjoint sources of the scores that decisions were made on: the log, or else the active models."""
    if cutoffs := get_logged_cutoffs(context):
        return [ScoreSource(cutoff, _get_logged_scores, model) for model, cutoff in cutoffs.items()]
    return [
        ScoreSource(cutoff, _get_scores_of_own_decisions, model)
        for model in get_active_models(context)
        if (cutoff := get_model_cutoff(context, model))
    ]


@cache_per_audit
def get_voting_models(context: AuditContext) -> dict[str, ScoreSource]:
    """Return the compared models that have scores and a band, if there are at least two."""
    if len(list_compared_models(context)) < 2:
        return {}
    sources = {}
    for model in list_compared_models(context):
        cutoff = get_model_cutoff(context, model)
        if cutoff and compute_distribution(context, compute_model_scores, model).size:
            source = ScoreSource(cutoff, compute_model_scores, model)
            if get_band_bounds(context, source, "main"):
                sources[model] = source
    return sources if len(sources) > 1 else {}


def get_band_bounds(context: AuditContext, source: ScoreSource, band: str) -> BandBounds | None:
    """Return the bounds of `band`. None for margins or points, unless `score.borderline` applies to their scale."""
    threshold = source.cutoff.value
    assert threshold is not None
    declared = context.system.score.borderline if context.system.score else None
    if declared and (source.cutoff == context.logged_cutoff or min(declared) <= threshold <= max(declared)):
        main_bounds = min(declared), max(declared)
    elif is_unit_scale(context, source.score_getter, source.model):
        # Narrower near 0 and 1: with a cut-off of 0.02, a score of 0.12 is six times the risk and not borderline.
        half_width = min(_BAND_HALF_WIDTH, abs(threshold) / 2, abs(1 - threshold) / 2)
        main_bounds = threshold - half_width, threshold + half_width
    else:
        return None
    low, high = (threshold + (bound - threshold) * BAND_MULTIPLIERS[band] for bound in main_bounds)
    return low, high


def _get_logged_scores(shard: Shard, model: str | None) -> Scores:
    return mask_values(shard.decisions.get_column("score"), get_logged_score_masks(shard)[model])


def _get_scores_of_own_decisions(shard: Shard, model: str) -> Scores:
    return mask_values(compute_model_scores(shard, model), get_model_masks(shard)[model])


def _is_within_band(scores: Scores, bounds: BandBounds) -> BoolArray:
    return (scores >= bounds[0] - SCORE_TOLERANCE) & (scores <= bounds[1] + SCORE_TOLERANCE)
