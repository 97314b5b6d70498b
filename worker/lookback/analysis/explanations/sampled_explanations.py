"""SHAP values and counterfactuals for samples of the audited decisions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.explanations.explainers import get_active_explainers
from lookback.analysis.sampling import draw_stratified_sample, get_weights, select_sample_rows
from lookback.analysis.scoring.scores import get_model_masks, get_readable_mask
from lookback.analysis.targets import get_main_target
from lookback.explainability.explainer import ModelExplainer
from lookback.explainability.matrix_scorer import Matrix
from lookback.explainability.recourse.search import CounterfactualBatch
from lookback.explainability.shap_values import Attributions
from lookback.explainability.shap_values.scales import ShapMethod
from lookback.explainability.shap_values.trees import TreeShap
from lookback.models.base import Scores
from lookback.records.missing_codes import restore_codes
from lookback.stats.arrays import BoolArray, FloatArray

# Upper limits on the number of explained decisions.
_REMOTE_ADDITIVE_SAMPLE_SIZE = 200  # for SHAP values of an endpoint that is additive
_REMOTE_SAMPLE_SIZE = 20  # for other SHAP values and counterfactuals of an endpoint

_MIN_TREE_REFERENCE_ROWS, _MAX_TREE_REFERENCE_ROWS = 200, 1000


@dataclass(frozen=True)
class ScoredSample:
    """The usable rows of a sample, with their model inputs and scores."""

    sample: Shard
    cases: Matrix
    scores: Scores
    usable_proportion: float  # of the weight of the sample as drawn

    @property
    def weights(self) -> FloatArray:
        return get_weights(self.sample)

    def select_rows(self, row_mask: BoolArray) -> Self:
        """Return the rows in `row_mask`. The others count as unusable."""
        if row_mask.all():
            return self
        usable_proportion = self.usable_proportion * float(np.average(row_mask, weights=self.weights))
        sample = select_sample_rows(self.sample, row_mask)
        return type(self)(sample, self.cases[row_mask], self.scores[row_mask], usable_proportion)


@dataclass(frozen=True)
class AttributedSample:
    scored: ScoredSample
    attributions: Attributions  # with one row for each row of `scored`
    reference_values: Matrix  # the SHAP values of some reference rows, by the same method


def score_sample(explainer: ModelExplainer, sample: Shard) -> ScoredSample:
    """Return the rows of `sample` that the model can score, and that are consistent with the linked features."""
    inputs = restore_codes(sample.system, sample.decisions, explainer.null_features)
    cases = explainer.scorer.to_matrix(inputs)
    scores = explainer.scorer.score_rows(cases)
    usable_mask = np.isfinite(scores) & get_readable_mask(sample, explainer.model_name)
    usable_mask &= explainer.scorer.links.mark_consistent_rows(inputs)
    return ScoredSample(sample, cases, scores, 1.0).select_rows(usable_mask)


def score_adverse_sample(explainer: ModelExplainer, sample: Shard) -> ScoredSample:
    """Return the rows of `sample` that the model scores as unfavourable. Other adverse decisions were overrides."""
    assert explainer.cutoff is not None
    scored = score_sample(explainer, sample)
    return scored.select_rows(~explainer.cutoff.is_favourable(scored.scores))


def mark_adverse_decisions(shard: Shard, model: str) -> BoolArray:
    """Return the mask of the adverse decisions that `model` made."""
    return get_model_masks(shard)[model] & get_main_target(shard).adverse


@cache_per_audit
def compute_sample_attributions(context: AuditContext, model: str) -> AttributedSample:
    """Return SHAP values for about `samples.explanation` decisions, or for fewer if the method is slow."""
    explainer = get_active_explainers(context)[model]
    shap_explainer = explainer.shap_explainer
    return (
        _explain_sample(context, explainer, shap_explainer.exact_method, shap_explainer.compute_exact)
        or _explain_sample(context, explainer, shap_explainer.additive_method, shap_explainer.compute_additive)
        or _estimate_attributions(context, explainer)
    )


def _explain_sample(
    context: AuditContext,
    explainer: ModelExplainer,
    method: ShapMethod | None,
    compute_attributions: Callable[[Matrix, Scores], Attributions | None],
) -> AttributedSample | None:
    if method is None:
        return None
    size = context.system.samples.explanation
    if "explanation" not in context.system.samples.model_fields_set:
        size = min(size, method.row_budget)
    if explainer.scorer.is_remote:
        size = min(size, _REMOTE_ADDITIVE_SAMPLE_SIZE)
    scored = _draw_explanation_sample(context, explainer, size)
    row_count = len(scored.cases)
    if isinstance(method, TreeShap):
        size = min(size, max(row_count, _MIN_TREE_REFERENCE_ROWS), _MAX_TREE_REFERENCE_ROWS)
    reference_rows, reference_scores = _get_reference_rows(explainer, size)
    # One call for both, because the tree method's fixed cost exceeds its cost per row.
    combined = compute_attributions(
        np.vstack([scored.cases, reference_rows]), np.append(scored.scores, reference_scores)
    )
    if combined is None:
        return None
    return AttributedSample(scored, replace(combined, values=combined.values[:row_count]), combined.values[row_count:])


def _estimate_attributions(context: AuditContext, explainer: ModelExplainer) -> AttributedSample:
    max_size = _REMOTE_SAMPLE_SIZE if explainer.scorer.is_remote else explainer.shap_explainer.kernel_method.row_budget
    scored = _draw_explanation_sample(context, explainer, min(context.system.samples.explanation, max_size))
    attributions = explainer.shap_explainer.estimate_attributions(scored.cases, scored.scores)
    finite_mask = attributions.finite_mask
    reference = explainer.shap_explainer.estimate_attributions(*_get_reference_rows(explainer, int(finite_mask.sum())))
    return AttributedSample(
        scored.select_rows(finite_mask),
        replace(attributions, values=attributions.values[finite_mask]),
        reference.values[reference.finite_mask],
    )


def _draw_explanation_sample(context: AuditContext, explainer: ModelExplainer, size: int) -> ScoredSample:
    model = explainer.model_name
    sample = draw_stratified_sample(context, "explanation", size, lambda shard: get_model_masks(shard)[model])
    return score_sample(explainer, sample)


def _get_reference_rows(explainer: ModelExplainer, size: int) -> tuple[Matrix, Scores]:
    """Return up to `size` reference rows and their scores: none without a reference, or for an endpoint."""
    size = size if explainer.reference_name and not explainer.scorer.is_remote else 0
    return explainer.population[:size], explainer.population_scores[:size]


@cache_per_audit
def sample_adverse_decisions(context: AuditContext, model: str) -> ScoredSample:
    """Return about `samples.recourse` adverse decisions of `model`, without overrides."""
    explainer, size = get_active_explainers(context)[model], context.system.samples.recourse
    if explainer.scorer.is_remote:
        size = min(size, _REMOTE_SAMPLE_SIZE)
    sample = draw_stratified_sample(context, "recourse", size, lambda shard: mark_adverse_decisions(shard, model))
    return score_adverse_sample(explainer, sample)


@cache_per_audit
def find_sample_counterfactuals(context: AuditContext, model: str) -> tuple[ScoredSample, CounterfactualBatch]:
    """Return `sample_adverse_decisions` and the lowest-cost counterfactual found for each of its rows."""
    search = get_active_explainers(context)[model].counterfactual_search
    assert search is not None
    scored = sample_adverse_decisions(context, model)
    return scored, search.find_cheapest(scored.cases, scored.scores)
