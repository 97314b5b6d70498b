"""Finds overrides: decisions that differ from what the cut-off makes of their logged score."""

from typing import NamedTuple

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.scoring.score_scale import has_logged_probabilities
from lookback.analysis.scoring.scores import get_active_models, get_logged_cutoffs, get_logged_score_masks
from lookback.analysis.targets import get_main_target
from lookback.config.classes import MIN_CLASS_COUNT
from lookback.models.multiclass import ArgmaxModel
from lookback.stats.arrays import BoolArray, FloatArray, to_flags

_MIN_MISMATCH_RATIO = 4  # of mismatches inside the argmax band to those outside it


class ScoreBand(NamedTuple):
    low: float
    high: float

    def contains(self, scores: FloatArray) -> BoolArray:
        return (scores >= self.low) & (scores <= self.high)


def can_detect_overrides(context: AuditContext) -> bool:
    """Without a logged score, an override is indistinguishable from a wrong model.

    The result of a funnel or a ranking is not meant to follow from one cut-off.
    """
    system = context.system
    return system.decision is not None and not system.has_derived_decisions and bool(get_logged_cutoffs(context))


def get_implied_decisions(shard: Shard) -> FloatArray:
    """Return 1 or 0 for the decision that each logged score implies, or NaN if it implies none."""
    implied = _apply_logged_cutoffs(shard)
    if band := find_argmax_band(shard.context):
        return np.where(band.contains(shard.decisions.get_column("score")), np.nan, implied)
    return implied


@cache_per_audit
def find_argmax_band(context: AuditContext) -> ScoreBand | None:
    """Return the scores that imply no decision, if the log looks like the most probable of three or more classes.

    Of K classes, one with a probability above 1/2 is the most probable, and one below 1/K is not. In between, it
    depends on probabilities that are not logged. Such a model departs from the cut-off only in that band.
    """
    class_count = len(context.create_empty_shard().decisions.log["decision"].array.categories)
    if class_count < MIN_CLASS_COUNT or not has_logged_probabilities(context) or _has_only_binary_models(context):
        return None
    band = ScoreBand(1 / class_count, 0.5)
    if not all(band.low <= (cutoff.value or 0) <= band.high for cutoff in get_logged_cutoffs(context).values()):
        return None
    inside_count, outside_count = _count_mismatches(context, band)
    return band if inside_count > _MIN_MISMATCH_RATIO * outside_count else None


def _has_only_binary_models(context: AuditContext) -> bool:
    """Return whether the models in use are known to have one score. An endpoint may have outputs that it omits."""
    models = [context.models[name] for name in get_active_models(context)]
    return bool(models) and not any(
        model.is_remote or isinstance(model, ArgmaxModel) or getattr(model, "output_count", 1) >= MIN_CLASS_COUNT
        for model in models
    )


def _apply_logged_cutoffs(shard: Shard) -> FloatArray:
    scores, (favourable_mask, scored_mask) = shard.decisions.get_column("score"), np.zeros((2, len(shard)), bool)
    for model, cutoff in get_logged_cutoffs(shard.context).items():
        row_mask = get_logged_score_masks(shard)[model]
        favourable_mask |= cutoff.is_favourable(scores) & row_mask
        scored_mask |= row_mask
    return to_flags(favourable_mask, scored_mask)


@statistic
def _count_mismatches(shard: Shard, band: ScoreBand) -> tuple[int, int]:
    """Return the numbers of decisions that differ from the cut-off with a score inside `band`, and outside it."""
    mismatch_mask = np.abs(get_main_target(shard).values - _apply_logged_cutoffs(shard)) == 1
    inside_mask = band.contains(shard.decisions.get_column("score")[mismatch_mask])
    return int(inside_mask.sum()), int((~inside_mask).sum())
