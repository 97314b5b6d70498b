"""Selection of the SHAP method for a model, and the checks that its values must pass."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.shap_values.additive import AdditiveShap, build_additive_shap
from lookback.explainability.shap_values.background import select_balanced_rows
from lookback.explainability.shap_values.class_pairs import build_class_pair_shap, compute_base_values
from lookback.explainability.shap_values.kernel import KernelShap
from lookback.explainability.shap_values.linear import build_linear_shap
from lookback.explainability.shap_values.scales import (
    LOG,
    LOG_ODDS,
    LOGIT,
    PROBABILITY,
    SCORE,
    Probes,
    ShapMethod,
    are_scores_close,
)
from lookback.explainability.shap_values.trees import build_tree_shap
from lookback.models.base import Scores
from lookback.models.multiclass import ArgmaxModel
from lookback.models.probabilities import is_probability_scale

# The number of background rows for each method.
TREE_BACKGROUND_SIZE = 100
KERNEL_BACKGROUND_SIZE = 25
REMOTE_BACKGROUND_SIZE = 10
_PROBE_COUNT = 50


@dataclass(frozen=True)
class Attributions:
    method: ShapMethod
    values: Matrix  # a row's `compute_base_values` plus its sum equals its score on `method.scale`
    max_additivity_error: float  # the largest absolute difference between a reconstructed score and the score
    is_exact: bool  # proved from the model's graph, or by scoring every hybrid row

    @property
    def finite_mask(self) -> NDArray[np.bool_]:
        """False for a row if the model could not score one of its hybrids with the background rows."""
        return np.asarray(np.isfinite(self.values).all(axis=1))


class ShapExplainer:
    def __init__(self, scorer: MatrixScorer, background: Matrix, scores: Scores) -> None:
        """`background` must be shuffled and contain only scorable rows. `scores` are their scores."""
        self._scorer, self._background, self._background_scores = scorer, background, scores
        system = scorer.system
        if not is_probability_scale(scores) or (system.amount and not system.score):
            self._scales = [SCORE, LOG]
        elif system.score and system.score.kind in ("rank", "points"):
            self._scales = [SCORE, LOGIT]
        else:
            self._scales = [PROBABILITY, LOG_ODDS]

    def compute_attributions(self, rows: Matrix, scores: Scores) -> Attributions:
        return (
            self.compute_exact(rows, scores)
            or self.compute_additive(rows, scores)
            or self.estimate_attributions(rows, scores)
        )

    def compute_exact(self, rows: Matrix, scores: Scores) -> Attributions | None:
        """Return None unless the model's graph admits an exact method, and its values reconstruct all of `scores`."""
        return self._apply_and_check(self.exact_method, rows, scores) if self.exact_method else None

    def compute_additive(self, rows: Matrix, scores: Scores) -> Attributions | None:
        """Return None unless the model is additive on `rows`, and on the tested hybrids of them and the background."""
        method = self.additive_method
        if method is None or (attributions := self._apply_and_check(method, rows, scores)) is None:
            return None
        hybrids = method.select_hybrids(len(rows))
        if not method.matches_hybrid_scores(rows, attributions.values, hybrids, self._background_scores):
            return None
        return replace(attributions, is_exact=hybrids.is_exhaustive)

    def estimate_attributions(self, rows: Matrix, scores: Scores) -> Attributions:
        return self._apply_method(self.kernel_method, rows, scores)[0]

    def _apply_and_check(self, method: ShapMethod, rows: Matrix, scores: Scores) -> Attributions | None:
        attributions, reconstructed_scores = self._apply_method(method, rows, scores)
        is_reconstructed = are_scores_close(reconstructed_scores, scores, self._background_scores)
        return replace(attributions, is_exact=True) if is_reconstructed else None

    def _apply_method(self, method: ShapMethod, rows: Matrix, scores: Scores) -> tuple[Attributions, Scores]:
        values = method.compute_values(rows) if len(rows) else np.empty(rows.shape)
        reconstructed_scores = method.scale.to_score(compute_base_values(method, rows) + values.sum(axis=1))
        max_error = float(np.nanmax(np.abs(reconstructed_scores - scores), initial=0))
        return Attributions(method, values, max_error, is_exact=False), reconstructed_scores

    @cached_property
    def exact_method(self) -> ShapMethod | None:
        scorer, background = self._scorer, self._background
        if isinstance(scorer.model, ArgmaxModel):
            return build_class_pair_shap(scorer, scorer.model, self._build_pair_method)
        if trees := scorer.model.find_tree_predictor():
            tree_background = select_balanced_rows(background, self._background_scores, TREE_BACKGROUND_SIZE)
            if tree_shap := build_tree_shap(scorer, trees, tree_background, self._probes):
                return tree_shap
        if predictor := scorer.model.find_linear_predictor():
            return build_linear_shap(scorer, predictor, background, self._probes, is_tree_ensemble=bool(trees))
        return None

    def _build_pair_method(self, scorer: MatrixScorer) -> ShapMethod | None:
        return ShapExplainer(scorer, self._background, scorer.score_rows(self._background)).exact_method

    @cached_property
    def additive_method(self) -> AdditiveShap | None:
        return build_additive_shap(self._scorer, self._background, self._probes)

    @cached_property
    def kernel_method(self) -> KernelShap:
        row_count = REMOTE_BACKGROUND_SIZE if self._scorer.is_remote else KERNEL_BACKGROUND_SIZE
        background = select_balanced_rows(self._background, self._background_scores, row_count)
        return KernelShap(self._scorer, self._scales[0], background)

    @cached_property
    def _probes(self) -> Probes:
        """Background rows that span the range of scores, plus hybrids of them."""
        _, indices = np.unique(self._background_scores, return_index=True)
        indices = indices[np.linspace(0, len(indices) - 1, min(len(indices), _PROBE_COUNT)).astype(int)]
        observed_rows = self._background[indices]
        hybrid_rows = np.random.default_rng(0).permuted(
            np.resize(observed_rows, (_PROBE_COUNT, observed_rows.shape[1])), axis=0
        )
        rows = np.vstack([observed_rows, hybrid_rows])
        scores = np.append(self._background_scores[indices], self._scorer.score_rows(hybrid_rows))
        return Probes(rows[np.isfinite(scores)], scores[np.isfinite(scores)], self._scales)
