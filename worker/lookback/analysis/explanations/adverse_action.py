"""Determines the principal reasons for one adverse decision. This is not a check, so it reads shards directly."""

from dataclasses import dataclass

import pandas as pd

from lookback.analysis.context import AuditContext, Shard
from lookback.analysis.explanations.protected_reasons import get_protected_features, map_logged_reasons
from lookback.analysis.explanations.single_explanation import find_decision, require_explainer
from lookback.analysis.scoring.overrides import get_implied_decisions
from lookback.analysis.scoring.replay import matches_logged_value
from lookback.config.values import normalize_category, normalize_field_name
from lookback.errors import InputError
from lookback.explainability.explainer import ModelExplainer
from lookback.results.explanation import Contribution, Explanation, LoggedDecision
from lookback.results.notice import AdverseReason


@dataclass(frozen=True)
class AdverseAction:
    decision: LoggedDecision
    is_override: bool
    reasons: list[AdverseReason]  # the model's or, for an override, the logged ones
    unconfirmed_logged_reasons: list[str]  # logged with the model's own decision, but not among its principal reasons


def determine_adverse_action(context: AuditContext, explanation: Explanation) -> AdverseAction:
    """Return the reasons for the logged decision of `explanation`. Raise `InputError` if they cannot be established."""
    logged = explanation.logged
    assert logged is not None
    if logged.favourable:
        raise InputError(f"Decision {logged.id!r} is favourable, so it has no adverse-action notice.")
    if logged.favourable is None or explanation.favourable is None:
        raise InputError(
            f"A notice requires the cut-off of the model {explanation.model}, to verify that it gives the logged "
            f'decision. Set score.favourable or models.{explanation.model}.favourable, such as "> 0.5".'
        )
    shard, row = find_decision(context, logged.id)
    # Rounding can put the model's score on the other side of the cut-off, so the logged score defines an override.
    is_override = not explanation.classes and bool(get_implied_decisions(shard)[row] == 1)
    is_reproduced = logged.reproduced
    if is_override:
        is_reproduced = matches_logged_value(shard, explanation.model, row, explanation.score)
    if not is_reproduced:
        raise InputError(
            f"The model {explanation.model} does not reproduce decision {logged.id!r}, so its reasons are not that "
            f"decision's. Check models.{explanation.model}, log.model_version and the logged features."
            + (" An override is recognised only by a logged score.field." if logged.score is None else "")
        )
    if is_override:
        if not logged.reasons:
            raise InputError(
                f"Decision {logged.id!r} overrode a favourable score, and has no logged reason. Log the reasons for "
                "the override in the fields that log.reasons names."
            )
        return AdverseAction(logged, True, [_describe_logged_reason(context, code) for code in logged.reasons], [])
    if not explanation.reasons:
        raise InputError(
            f"No feature of decision {logged.id!r} counts against it, compared with the background rows. Set reference "
            "in the system file to a file of all applicants, or of those who narrowly passed."
        )
    explainer = require_explainer(context, explanation.model, is_linked=_is_linked(context, explanation))
    principal_columns = {explainer.reason_candidates.names.index(reason.feature) for reason in explanation.reasons}
    confirmed_keys = {
        key
        for key, name in map_logged_reasons(context.system).items()
        if principal_columns.intersection(explainer.reason_candidates.list_indices([name]))
    }
    unconfirmed_reasons = [code for code in logged.reasons if normalize_category(code) not in confirmed_keys]
    reasons = [_describe_model_reason(shard, row, explainer, reason) for reason in explanation.reasons]
    return AdverseAction(logged, False, reasons, unconfirmed_reasons)


def _is_linked(context: AuditContext, explanation: Explanation) -> bool:
    """Return False if the decision broke a link between features, so that they were explained as independent."""
    linked_names = require_explainer(context, explanation.model).scorer.feature_names
    return {contribution.feature for contribution in explanation.contributions} == set(linked_names)


def _describe_model_reason(shard: Shard, row: int, explainer: ModelExplainer, reason: Contribution) -> AdverseReason:
    name, features, candidates = reason.feature, shard.system.features, explainer.reason_candidates
    attributes = [
        attribute
        for attribute, names in get_protected_features(shard.context).items()
        if candidates.names.index(name) in candidates.list_indices(names)
    ]
    if one_hot_set := explainer.scorer.sets.get(name):
        member = dict(zip(one_hot_set.level_names, one_hot_set.members, strict=False)).get(str(reason.value))
        return AdverseReason(
            feature=name,
            value=reason.value,
            value_label=features[member].label if member else None,
            is_missing=reason.value is None,
            protected_attributes=attributes,
        )
    return AdverseReason(
        feature=name,
        label=features[name].label,
        value=reason.value,
        value_label=reason.value_label,
        is_missing=bool(pd.isna(shard.decisions.features[name].iloc[row])),
        protected_attributes=attributes,
    )


def _describe_logged_reason(context: AuditContext, code: str) -> AdverseReason:
    system = context.system
    feature = map_logged_reasons(system).get(normalize_category(code))
    attributes = [
        attribute
        for attribute, names in get_protected_features(context).items()
        if feature in names
        or normalize_field_name(code) in map(normalize_field_name, (attribute, system.protected[attribute].field or ""))
    ]
    label = system.features[feature].label if feature else None
    return AdverseReason(feature=feature, code=code, label=label, protected_attributes=attributes)
