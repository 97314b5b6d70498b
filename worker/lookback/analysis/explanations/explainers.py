"""Builds the `ModelExplainer` of each model, with a background sample from the reference or the period."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lookback.analysis.cohorts.periods import load_reference
from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.features.links import get_attribute_features, get_feature_links
from lookback.analysis.scoring.score_scale import get_amount_sign, get_score_sign
from lookback.analysis.scoring.scores import (
    get_active_models,
    get_model_cutoff,
    get_null_features,
    get_readable_mask,
)
from lookback.analysis.scoring.special_codes import list_numeric_codes
from lookback.analysis.self_weighting import mark_self_weighting_rows
from lookback.analysis.summaries.feature_samples import FeatureSample, draw_feature_sample
from lookback.explainability.explainer import ModelExplainer
from lookback.explainability.links import FeatureLinks
from lookback.explainability.matrix_scorer import MatrixScorer
from lookback.explainability.shap_values import REMOTE_BACKGROUND_SIZE
from lookback.models.multiclass import ARGMAX_CUTOFF, ArgmaxModel
from lookback.records.missing_codes import fill_codes, list_missing_codes
from lookback.stats.arrays import BoolArray

_POPULATION_SIZE = 10_000
_MIN_WEIGHTED_POPULATION_SIZE = 50
_REMOTE_POPULATION_SIZE = 10 * REMOTE_BACKGROUND_SIZE


@cache_per_audit
def build_explainer(
    context: AuditContext, model: str, *unseen_categories: tuple[str, str], is_linked: bool = True
) -> ModelExplainer | None:
    """Return the explainer of `model`, or None if it can score no row of the reference or of the period.

    `unseen_categories` are (feature, category) pairs that occur in neither, and that the explainer must accept.
    Without `is_linked`, it treats all features as independent.
    """
    loaded_model, reference = context.models[model], load_reference(context)
    sources: list[tuple[str | None, AuditContext]] = [(None, context)]
    links = _select_links(context, model) if is_linked else FeatureLinks()
    if reference and set(links.add_ancestors(loaded_model.features)) <= set(reference.features):
        sources.insert(0, (reference.name, reference.context))
    categories = _list_categories(source for _, source in sources)
    for feature, category in unseen_categories:
        categories[feature].append(category)
    contexts = [source for _, source in reversed(sources)]
    null_features = get_null_features(next(filter(_count_declared_codes, contexts), context), model)
    special_codes = {name: _list_special_codes(contexts, name) for name in links.add_ancestors(loaded_model.features)}
    derivations = [
        replace(item, undefined_value=np.nan)
        if item.name in null_features and item.undefined_value in special_codes[item.name]
        else item
        for item in links.derivations
    ]
    links = replace(links, derivations=derivations)
    scorer = MatrixScorer(context.system, loaded_model, categories, links, special_codes)
    attribute_features = [name for names in get_attribute_features(context).values() for name in names]
    protected_features = frozenset(links.add_ancestors(attribute_features))
    for reference_name, source in sources:
        inputs = fill_codes(context.system, *_draw_background(source, model), null_features)
        population = scorer.to_matrix(inputs)[links.mark_consistent_rows(inputs)]
        scores = scorer.score_rows(population)
        if (scored_mask := np.isfinite(scores)).any():
            cutoff, sign = get_model_cutoff(context, model), _get_model_sign(context, model)
            return ModelExplainer(
                scorer,
                population[scored_mask],
                scores[scored_mask],
                reference_name,
                cutoff,
                sign,
                null_features,
                protected_features,
            )
    return None


@cache_per_audit
def get_active_explainers(context: AuditContext) -> dict[str, ModelExplainer]:
    """Return the explainers of the models that made decisions, by descending number of decisions."""
    return {model: explainer for model in get_active_models(context) if (explainer := build_explainer(context, model))}


def summarize_background(side: AuditContext) -> None:
    """Compute the statistics that `build_explainer` needs of the previous period."""
    if not side.system.reference:
        _count_declared_codes(side)
        for model in side.models:
            _draw_background(side, model)


def _draw_background(context: AuditContext, model: str) -> FeatureSample:
    size = _REMOTE_POPULATION_SIZE if context.models[model].is_remote else _POPULATION_SIZE
    return draw_feature_sample(context, "background", size, _mark_candidates, model)


def _mark_candidates(shard: Shard, model: str) -> BoolArray:
    # Counterfactuals may propose any category with MIN_CELL_SIZE rows, so each subject must count only once.
    return mark_self_weighting_rows(shard, _MIN_WEIGHTED_POPULATION_SIZE) & get_readable_mask(shard, model)


def _select_links(context: AuditContext, model: str) -> FeatureLinks:
    actionable_features = [name for name, spec in context.system.features.items() if spec.recourse]
    return get_feature_links(context).select_for_model(context.models[model].features, actionable_features)


@statistic
def _count_declared_codes(shard: Shard) -> int:
    return int(np.count_nonzero(shard.decisions.missing_codes.to_numpy() >= 0))


def _list_special_codes(contexts: list[AuditContext], feature: str) -> list[float] | list[str]:
    system = contexts[0].system
    if not system.features[feature].is_numeric:
        return list_missing_codes(system, feature)
    return sorted({code for context in contexts for code in list_numeric_codes(context.create_empty_shard(), feature)})


def _list_categories(contexts: Iterable[AuditContext]) -> defaultdict[str, list[str]]:
    categories = defaultdict[str, list[str]](list)
    for context in contexts:
        for feature, column in context.create_empty_shard().decisions.features.select_dtypes("category").items():
            categories[feature] += column.cat.categories.tolist()
    return categories


def _get_model_sign(context: AuditContext, model: str) -> int:
    """Return 1 if a higher score of `model` is favourable, -1 if a lower one is, and 0 if that is unknown."""
    system = context.system
    if isinstance(context.models[model], ArgmaxModel):
        return ARGMAX_CUTOFF.sign
    if cutoff := system.models[model].favourable:
        return cutoff.sign
    if system.amount and not system.score:
        return get_amount_sign(system.amount)
    return get_score_sign(context) or 0
