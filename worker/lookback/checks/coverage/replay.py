"""Measures how many of its logged decisions each active model reproduces, and diagnoses common mismatches."""

from functools import partial

import numpy as np

from lookback import formatting
from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.analysis.scoring.classes import find_argmax_model
from lookback.analysis.scoring.replay import ReplayResult, replay_decisions, sample_replayed_values
from lookback.analysis.scoring.rounding import count_matches_by_mode, infer_precision
from lookback.analysis.scoring.scores import (
    MISSING_CUTOFF,
    MISSING_MODEL,
    compute_model_scores,
    get_active_models,
    get_model_masks,
)
from lookback.checks.coverage.class_order import diagnose_class_order
from lookback.checks.coverage.input_scales import diagnose_input_scales
from lookback.config.values import normalize_category
from lookback.models.native.model import NativeModel
from lookback.results.details.coverage import ReplayDetail, UnscorableDetail
from lookback.stats.rates import estimate_proportion

_MIN_TRANSFORM_AGREEMENT = 0.9
_MAX_RESCALED_AGREEMENT = 0.9  # above this, a feature in the wrong unit is not the cause
_MAX_EARLY_STOPPING_AGREEMENT = 0.98
_MIN_SCALE_RATIO, _MIN_RANK_CORRELATION = 10, 0.999  # of logged scores that are on another scale


def measure_replay(context: AuditContext) -> CheckOutput:
    if not get_active_models(context):
        missing = MISSING_MODEL if context.decision_count else "decisions for this period"
        yield RawMeasure("coverage", "replay_agreement", missing=missing)
    for model in get_active_models(context):
        fallback = RawMeasure("coverage", "replay_agreement", model=model)
        yield from guard_model_measures(context, _measure_model_replay(context, model), fallback)


def _measure_model_replay(context: AuditContext, model: str) -> CheckOutput:
    build_measure = partial(RawMeasure, "coverage", model=model, population="records")
    decision_count, unscorable_count = get_active_models(context)[model], _count_unscorable(context, model)
    rejected_features = context.models[model].rejected_features
    fields = estimate_proportion(unscorable_count, decision_count)
    yield build_measure("unscorable_rate", detail=UnscorableDetail(rejected_features), **fields)

    if unscorable_count == decision_count:
        names = formatting.format_list(rejected_features[:3])
        cause = f": it takes none of these, because of {names}. Check its features and encode" if names else ""
        yield build_measure("replay_agreement", missing=f"records that the model {model} can score{cause}")
    elif (replay := replay_decisions(context, model)) is None:
        yield build_measure("replay_agreement", missing=MISSING_CUTOFF)
    else:
        detail = ReplayDetail(on=replay.column, by_rounding=replay.rounding_match_count)
        if replay.match_count < replay.compared_count:
            detail.hint = _diagnose_mismatch(context, model, replay)
        fields = estimate_proportion(replay.match_count, replay.compared_count)
        yield build_measure("replay_agreement", usable=replay.compared_count / decision_count, detail=detail, **fields)


@statistic
def _count_unscorable(shard: Shard, model: str) -> int:
    return int(np.count_nonzero(get_model_masks(shard)[model] & np.isnan(compute_model_scores(shard, model))))


def _diagnose_mismatch(context: AuditContext, model: str, replay: ReplayResult) -> str | None:
    argmax_model = find_argmax_model(context, model)
    hint = (
        diagnose_class_order(context, argmax_model)
        if argmax_model
        else _diagnose_output_mismatch(context, model, replay)
    )
    hint = hint or _diagnose_early_stopping(context, model, replay) or _diagnose_encoding_mismatch(context, model)
    if hint or replay.match_count >= _MAX_RESCALED_AGREEMENT * replay.compared_count:
        return hint
    return diagnose_input_scales(context, model, "decision" if argmax_model else replay.column)


def _diagnose_early_stopping(context: AuditContext, model: str, replay: ReplayResult) -> str | None:
    """Return a hint if an XGBoost file has rounds after its best one, which its two interfaces treat differently."""
    argmax_model = find_argmax_model(context, model)
    loaded_model = argmax_model.probability_model if argmax_model else context.models[model]
    if not isinstance(loaded_model, NativeModel) or loaded_model.spec.iterations:
        return None
    best_count, total_count = loaded_model.booster.best_iteration_count, loaded_model.booster.iteration_count
    if best_count is None or replay.match_count >= _MAX_EARLY_STOPPING_AGREEMENT * replay.compared_count:
        return None
    other_count = total_count if loaded_model.iteration_count == best_count else best_count
    return (
        f"Training stopped early, and {loaded_model.iteration_count} of the file's {total_count} rounds were used. "
        f"If the system uses {other_count}, set iterations = {other_count}."
    )


def _diagnose_output_mismatch(context: AuditContext, model: str, replay: ReplayResult) -> str | None:
    """Return a hint if `model` is the right one, but the system file misdeclares its output."""
    if replay.column == "decision" or replay.match_count >= replay.compared_count / 2:
        return None
    from scipy.special import expit
    from scipy.stats import spearmanr

    predicted, logged = sample_replayed_values(context, model, replay.column)
    if not len(logged):
        return None
    transformed_by_hint = {
        "The log holds the probability of the other class: set score_class.": 1 - predicted,
        'The model gives log-odds: set activation = "sigmoid".': expit(predicted),
    }
    precision = infer_precision(logged)
    for hint, transformed in transformed_by_hint.items():
        if max(count_matches_by_mode(logged, transformed, precision)) > _MIN_TRANSFORM_AGREEMENT * len(logged):
            return hint
    has_wider_range = np.ptp(logged) > _MIN_SCALE_RATIO * np.ptp(predicted) > 0
    if has_wider_range and abs(spearmanr(predicted, logged).statistic) > _MIN_RANK_CORRELATION:
        return "The log holds its scores on another scale: export the model together with that scaling."
    return None


def _diagnose_encoding_mismatch(context: AuditContext, model: str) -> str | None:
    """Return a hint if `one_hot` misspells a category, which is then silently scored as the dropped first level."""
    for name, encoding in context.system.models[model].encode.items():
        if encoding.one_hot:
            listed = {normalize_category(value): value for value in encoding.one_hot}
            used, unlisted = _compare_categories(context, name, frozenset(listed))
            unused = [value for category, value in listed.items() if category not in used]
            if unused and len(unlisted) > 1:
                return f"Check encode.{name}: the log has values that it does not list, and never has {unused[0]!r}."
    return None


@statistic
def _compare_categories(shard: Shard, feature: str, listed: frozenset[str]) -> tuple[set[str], set[str]]:
    """Return the normalized values of `feature` that are in `listed`, and up to two for each shard that are not."""
    logged = set(map(normalize_category, shard.decisions.features[feature].dropna().unique()))
    return logged & listed, set(sorted(logged - listed)[:2])
