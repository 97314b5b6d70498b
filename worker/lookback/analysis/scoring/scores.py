"""Which model made each decision, each model's cut-off, and its scores for logged and for changed inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.distributions import compute_median
from lookback.analysis.scoring.prescoring import match_models, score_inputs
from lookback.analysis.scoring.special_codes import draw_coded_sample, infer_null_features
from lookback.config.log import Feature
from lookback.config.values import Cutoff
from lookback.models.base import Columns, Model, Scores, extract_columns, score_with_overrides
from lookback.models.multiclass import ARGMAX_CUTOFF, ArgmaxModel
from lookback.records.missing_codes import restore_codes
from lookback.stats.arrays import BoolArray, IntArray, mask_values

# Values of `Measure.missing`.
MISSING_MODEL = "the model that made these decisions, under [models]"
MISSING_CUTOFF = 'the cut-off of the score, such as favourable = "> 0.5"'


@cache_per_audit
def get_model_masks(shard: Shard) -> dict[str, BoolArray]:
    """Return, for every declared model, the mask of the decisions that it made."""
    return match_models(shard.system, shard.decisions.log)


@cache_per_audit
def get_active_models(context: AuditContext) -> dict[str, int]:
    """Return the number of decisions of each model that made any in the period, in descending order."""
    counts = _count_decisions_by_model(context)
    return {name: counts[name] for name in sorted(counts, key=lambda name: -counts[name]) if counts[name]}


@statistic
def _count_decisions_by_model(shard: Shard) -> dict[str, int]:
    return {name: int(np.count_nonzero(mask)) for name, mask in get_model_masks(shard).items()}


@cache_per_audit
def list_compared_models(context: AuditContext) -> list[str]:
    """Return the active models, then their challengers. Retired and future versions are left out."""
    system = context.system
    is_versioned = system.log.model_version or any(spec.since for spec in system.models.values())
    challengers = [name for name, spec in system.models.items() if spec.challenger or not is_versioned]
    return list(dict.fromkeys([*get_active_models(context), *challengers]))


@cache_per_audit
def get_model_cutoff(context: AuditContext, model: str) -> Cutoff | None:
    """Return the cut-off for a model's scores, with "median" resolved, or None if the system file gives none."""
    if isinstance(context.models.get(model), ArgmaxModel):
        return ARGMAX_CUTOFF
    cutoff = context.system.models[model].favourable
    if cutoff is None:
        return context.logged_cutoff
    if cutoff.value is not None:
        return cutoff
    median = compute_median(context, _get_scores_for_median, model)
    return None if median is None else Cutoff(cutoff.operator, median)


def _get_scores_for_median(shard: Shard, model: str) -> Scores:
    scores = compute_model_scores(shard, model)
    return (
        np.where(get_model_masks(shard)[model], scores, np.nan) if model in get_active_models(shard.context) else scores
    )


@cache_per_audit
def get_logged_cutoffs(context: AuditContext) -> dict[str | None, Cutoff]:
    """Return the cut-offs that apply to some logged scores: each model's own, and that of `[score]` under None."""
    cutoffs = {
        model: get_model_cutoff(context, model) if model else context.logged_cutoff
        for model, count in _count_logged_scores(context).items()
        if count
    }
    return {model: cutoff for model, cutoff in cutoffs.items() if cutoff}


@cache_per_audit
def get_logged_score_masks(shard: Shard) -> dict[str | None, BoolArray]:
    """Return, for each key of `get_logged_cutoffs`, the mask of the logged scores that its cut-off applies to."""
    context, masks = shard.context, dict[str | None, BoolArray]()
    remaining_mask = ~np.isnan(shard.decisions.get_column("score"))
    for model in get_active_models(context):
        if context.system.models[model].favourable and get_model_cutoff(context, model):
            masks[model] = remaining_mask & get_model_masks(shard)[model]
            remaining_mask = remaining_mask & ~masks[model]
    return masks | {None: remaining_mask}


@statistic
def _count_logged_scores(shard: Shard) -> dict[str | None, int]:
    return {model: int(np.count_nonzero(mask)) for model, mask in get_logged_score_masks(shard).items()}


def apply_cutoff(cutoff: Cutoff, scores: Scores) -> Scores:
    """Return 1 for a favourable score, 0 for an unfavourable one, and NaN for NaN."""
    return np.where(np.isnan(scores), np.nan, cutoff.is_favourable(scores))


@cache_per_audit
def get_readable_mask(shard: Shard, model: str) -> BoolArray:
    """Return the mask of the rows in which no input of `model` is unreadable. A null value is readable."""
    unreadable = shard.decisions.unreadable
    input_mask = unreadable.columns.isin(shard.context.models[model].features)
    return np.asarray(~unreadable.iloc[:, input_mask].to_numpy(bool).any(axis=1))


@cache_per_audit
def get_null_features(context: AuditContext, model: str) -> frozenset[str]:
    """Return the features whose declared codes `model` receives as nulls. It receives the other codes as logged."""
    coded_features = frozenset(context.shards[0].decisions.missing_codes)
    if (missing_as := context.system.models[model].missing_as) or not coded_features:
        return coded_features if missing_as == "null" else frozenset()
    active_models = get_active_models(context)
    is_active, default = model in active_models, frozenset[str]()
    if active_models and not is_active:
        default = get_null_features(context, next(iter(active_models)))
    sample = draw_coded_sample(context, model, _mark_probe_rows)
    return infer_null_features(sample, model, default, is_replayed=is_active)


def _mark_probe_rows(shard: Shard, model: str) -> BoolArray:
    readable_mask = get_readable_mask(shard, model)
    return readable_mask & get_model_masks(shard)[model] if model in get_active_models(shard.context) else readable_mask


def get_model_inputs(shard: Shard, model: str) -> pd.DataFrame:
    """Return the features of `shard`, with their declared codes in the form that `model` receives."""
    return restore_codes(shard.system, shard.decisions, get_null_features(shard.context, model))


@cache_per_audit
def compute_model_scores(shard: Shard, model: str) -> Scores:
    """Return the model's score for every row, with NaN where it cannot score one."""
    scores = score_inputs(shard.context.models[model], get_model_inputs(shard, model), shard.decisions.log)
    return mask_values(scores, get_readable_mask(shard, model))


@cache_per_audit
def _extract_model_columns(shard: Shard, model: str) -> Columns:
    return extract_columns(get_model_inputs(shard, model), shard.context.models[model].features)


def rescore_rows(
    shard: Shard, model: str, rows: IntArray, changes: Mapping[str, Any], output_model: Model | None = None
) -> Scores:
    """Score `rows`, which may repeat, with each feature in `changes` replaced by its array or Categorical.

    A declared code is a null in `decisions.features`. If it is still null in `changes`, the model receives the code.
    `output_model` gives another output of `model` than its score.
    """
    loaded_model, overrides = shard.context.models[model], dict(changes)
    columns = _extract_model_columns(shard, model)
    for name in changes.keys() & columns.keys() & set(shard.decisions.missing_codes):
        if shard.system.features[name].is_numeric:
            code_mask = (shard.decisions.missing_codes[name].to_numpy()[rows] >= 0) & np.isnan(changes[name])
            overrides[name] = np.where(code_mask, columns[name][rows], changes[name])
    scores = score_with_overrides(output_model or loaded_model, columns, rows, overrides)
    return np.where(get_readable_mask(shard, model)[rows], scores, np.nan)


def clip_to_feature_range(feature: Feature, values: Scores, perturbed: Scores) -> Scores:
    """Clip `perturbed` to the feature's range, extended to include each original value."""
    if feature.range is None:
        return perturbed
    return perturbed.clip(np.minimum(values, feature.range[0]), np.maximum(values, feature.range[1]))
