"""Explains one profile or one logged decision. This is not a check, so it reads shards directly."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard
from lookback.analysis.explanations.explainers import build_explainer
from lookback.analysis.explanations.profile_parsing import (
    apply_overrides,
    extract_profile_fields,
    get_text_field,
    parse_feature_values,
)
from lookback.analysis.scoring.call_budget import require_call_budget
from lookback.analysis.scoring.replay import matches_logged_value
from lookback.analysis.scoring.scores import get_model_masks
from lookback.config import System
from lookback.config.values import normalize_category
from lookback.errors import InputError, format_suggestion
from lookback.explainability.explainer import ModelExplainer
from lookback.explainability.explanation import explain_row
from lookback.explainability.matrix_scorer import MatrixScorer
from lookback.formatting import format_list
from lookback.records.missing_codes import restore_codes
from lookback.results.explanation import Explanation, LoggedDecision
from lookback.value_labels import find_label

_MAX_LISTED_CATEGORIES = 8


def resolve_model_name(system: System, requested_name: str | None = None) -> str:
    """Return the declared spelling of `requested_name` or, if that is None, the model that serves today."""
    if not system.models:
        raise InputError("An explanation requires a model. Declare it in the system file under [models].")
    if requested_name is not None:
        for name in system.models:
            if normalize_category(name) == normalize_category(requested_name):
                return name
        raise InputError(f"There is no model {requested_name!r}. [models] declares {format_list(system.models)}.")
    start_dates = {name: spec.since for name, spec in system.models.items() if not spec.challenger}
    today = datetime.now(system.timezone).date()
    if started_models := {since: name for name, since in start_dates.items() if since and since <= today}:
        return started_models[max(started_models)]
    undated_models = [name for name, since in start_dates.items() if since is None]
    return (undated_models or list(system.models))[0]


@require_call_budget()
def require_explainer(
    context: AuditContext, model: str, *unseen_categories: tuple[str, str], is_linked: bool = True
) -> ModelExplainer:
    """Return the result of `build_explainer`. Raise `InputError` if there is no background for `model`."""
    if explainer := build_explainer(context, model, *unseen_categories, is_linked=is_linked):
        return explainer
    raise InputError(
        f"An explanation requires background rows that the model {model} can score, and there are none. "
        "Set reference in the system file to a file with all of its features, or pass a decision log with --log."
    )


def explain_profile(
    context: AuditContext, profile: Mapping[str, Any], model: str | None, **options: bool
) -> Explanation:
    """Explain `profile`, which may be a whole record. `options` are passed to `explain_row`."""
    system = context.system
    fields = extract_profile_fields(system, profile)
    model = resolve_model_name(system, model or get_text_field(fields, system.log.model_version))
    explainer = require_explainer(context, model)
    required_names, names = explainer.scorer.model.features, explainer.scorer.input_names
    inputs = parse_feature_values(system, required_names, names, fields, explainer.null_features)
    return _score_and_explain(context, model, inputs, options)


def _find_unseen_categories(scorer: MatrixScorer, inputs: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the (feature, category) pairs in `inputs` that only the model's encoders know.

    Raise `InputError` for a category that they do not know either: many models would silently score a misspelling.
    """
    unseen_categories = []
    for name in filter(scorer.categories.__contains__, inputs.columns):
        if isinstance(value := inputs[name].array[0], str) and scorer.get_category_code(name, value) is None:
            if normalize_category(value) not in scorer.model.get_categories(name):
                categories = scorer.categories[name]
                examples = f" Known values include {format_list(categories[:_MAX_LISTED_CATEGORIES])}."
                raise InputError(
                    f"{name}: {value!r} is not a known value.{format_suggestion(value, categories) or examples}"
                )
            unseen_categories.append((name, normalize_category(value)))
    return unseen_categories


def explain_logged_decision(context: AuditContext, record_id: str, model: str | None, **options: bool) -> Explanation:
    """Explain the decision `record_id` with `model` or, if that is None, with the model that made it."""
    shard, row = find_decision(context, record_id)
    explainer = require_explainer(context, model := _resolve_deciding_model(shard, row, model))
    explanation = _score_and_explain(context, model, _get_logged_inputs(shard, row, explainer), options)
    explanation.logged = _build_logged_decision(shard, row, explanation)
    return explanation


def explain_changed_decision(
    context: AuditContext, record_id: str, overrides: Mapping[str, Any], model: str | None, **options: bool
) -> Explanation:
    """Explain the decision `record_id`, with the features in `overrides` replaced and linked features following."""
    system, (shard, row) = context.system, find_decision(context, record_id)
    explainer = require_explainer(context, model := _resolve_deciding_model(shard, row, model))
    changes = apply_overrides(system, {}, overrides)
    inputs = _get_logged_inputs(shard, row, explainer, ignored_features=changes)
    names = [name for name in explainer.scorer.input_names if name in changes]
    values = parse_feature_values(
        system, names, names, extract_profile_fields(system, changes), explainer.null_features
    )
    return _score_and_explain(context, model, explainer.scorer.links.update_row(inputs, values), options)


def _resolve_deciding_model(shard: Shard, row: int, requested_name: str | None) -> str:
    if requested_name is None and shard.system.models:
        requested_name = next((name for name, mask in get_model_masks(shard).items() if mask[row]), None)
        if requested_name is None:
            record_id = shard.decisions.log["id"].iloc[row]
            raise InputError(f"Decision {record_id!r} was made by no model under [models]. Select one with --model.")
    return resolve_model_name(shard.system, requested_name)


def _get_logged_inputs(
    shard: Shard, row: int, explainer: ModelExplainer, ignored_features: Collection[str] = ()
) -> pd.DataFrame:
    """Return the model inputs of a decision. Raise `InputError` if a feature that is not ignored is unreadable."""
    is_unreadable = shard.decisions.unreadable.iloc[row]
    required_features = set(explainer.scorer.model.features).difference(ignored_features)
    if names := [name for name in is_unreadable.index[is_unreadable.to_numpy(bool)] if name in required_features]:
        raise InputError(f"Decision {shard.decisions.log['id'].iloc[row]!r} has no readable {format_list(names)}.")
    return restore_codes(shard.system, shard.decisions.select_rows(slice(row, row + 1)), explainer.null_features)


def find_decision(context: AuditContext, record_id: str) -> tuple[Shard, int]:
    """Return the shard that contains the decision `record_id`, and its row index there."""
    for shard in context.iter_shards():
        if len(rows := np.flatnonzero(shard.decisions.log["id"] == record_id)):
            return shard, int(rows[0])
    raise InputError(f"There is no decision {record_id!r}, or its record is ignored or rejected.")


@require_call_budget()
def _build_logged_decision(shard: Shard, row: int, explanation: Explanation) -> LoggedDecision:
    record = {name: None if pd.isna(value) else value for name, value in shard.decisions.log.iloc[row].items()}
    favourable = None if record["favourable"] is None else bool(record["favourable"])
    is_same_decision = None in (favourable, explanation.favourable) or favourable == explanation.favourable
    if classes := explanation.classes:
        is_reproduced = normalize_category(record["decision"]) == normalize_category(classes.predicted)
    else:
        is_reproduced = is_same_decision and matches_logged_value(shard, explanation.model, row, explanation.score)
    return LoggedDecision(
        id=str(record["id"]),
        time=record["time"] and record["time"].tz_localize("UTC").tz_convert(shard.system.timezone).isoformat(),
        decision=record["decision"],
        decision_label=find_label(shard.system.decision.labels if shard.system.decision else {}, record["decision"]),
        favourable=favourable,
        score=None if record["score"] is None else float(record["score"]),
        reasons=shard.decisions.reasons.iloc[row].dropna().tolist(),
        reproduced=is_reproduced,
    )


@require_call_budget()
def _score_and_explain(
    context: AuditContext, model: str, inputs: pd.DataFrame, options: Mapping[str, bool]
) -> Explanation:
    """Explain the row `inputs`. If it breaks a link, its features count as independent, and it gets no plan."""
    scorer = require_explainer(context, model).scorer
    is_linked = bool(scorer.links.mark_consistent_rows(inputs)[0])
    if not is_linked:
        scorer, options = require_explainer(context, model, is_linked=False).scorer, {**options, "recourse": False}
    explainer = require_explainer(context, model, *_find_unseen_categories(scorer, inputs), is_linked=is_linked)
    (row,) = explainer.scorer.to_matrix(inputs)
    (score,) = explainer.scorer.score_rows(row[None])
    if np.isnan(score):
        null_names = [name for name, value in zip(explainer.scorer.feature_names, row, strict=True) if np.isnan(value)]
        cause = (
            f"It has no {format_list(null_names)}."
            if null_names
            else "It may have a category that the model was not trained on."
        )
        raise InputError(f"The model {explainer.model_name} cannot score this profile. {cause}")
    return explain_row(explainer, row, score, **options)
