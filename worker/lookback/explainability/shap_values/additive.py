"""SHAP values of a model that behaves additively, but whose structure is unknown, such as an endpoint.

A feature's SHAP value is its term minus the background mean of that term. The terms are measured by varying one
feature of an anchor row at a time. The values are exact only if they predict the score of every hybrid of an explained
row and a background row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.shap_values.scales import Probes, Scale, are_scores_close
from lookback.models.base import Scores

_CELL_BUDGET, _MIN_ROW_BUDGET = 400_000_000, 100  # a row's terms cost the square of the feature count in input values
_MAX_HYBRIDS_PER_ROW, _MAX_EXHAUSTIVE_HYBRIDS = 6_400, 150_000
_SAMPLED_HYBRIDS_PER_ROW, _MAX_SAMPLED_HYBRIDS = 1_000, 20_000


class Hybrids(NamedTuple):
    """Hybrid i has the features in `masks[i]` from an explained row, and the others from a background row."""

    row_indices: NDArray[np.intp]
    background_indices: NDArray[np.intp]
    masks: NDArray[np.bool_]
    is_exhaustive: bool


class AdditiveShap:
    name = "additive"

    def __init__(self, scorer: MatrixScorer, scale: Scale, anchor: Matrix, background: Matrix) -> None:
        self._scorer, self._anchor, self.scale = scorer, anchor, scale
        self.row_budget = max(_CELL_BUDGET // len(anchor) ** 2, _MIN_ROW_BUDGET)
        self.background = background[: self.row_budget]
        self._anchor_output = self._compute_output(anchor[None])[0]
        self._background_terms = self._compute_terms(self.background)
        self._term_means = self._background_terms.mean(axis=0)
        self.base_value = float(self._anchor_output + self._term_means.sum())

    def compute_values(self, rows: Matrix) -> Matrix:
        values: Matrix = self._compute_terms(rows) - self._term_means
        return values

    def select_hybrids(self, row_count: int) -> Hybrids:
        """Return all hybrids of `row_count` explained rows if they are few, or else a sample that uses every row."""
        background_count, feature_count = self.background.shape
        mask_count = 2**feature_count - 1  # the mask of all features gives the explained row
        if background_count * mask_count <= min(_MAX_HYBRIDS_PER_ROW, _MAX_EXHAUSTIVE_HYBRIDS // max(row_count, 1)):
            rows, backgrounds, bits = np.indices((row_count, background_count, mask_count)).reshape(3, -1)
            return Hybrids(rows, backgrounds, (bits[:, None] >> np.arange(feature_count)) & 1 == 1, True)
        count = max(min(row_count * _SAMPLED_HYBRIDS_PER_ROW, _MAX_SAMPLED_HYBRIDS), row_count, background_count)
        rng, indices = np.random.default_rng(0), np.arange(count if row_count else 0)
        masks = rng.integers(2, size=(len(indices), feature_count), dtype=bool)
        return Hybrids(indices % max(row_count, 1), rng.permutation(indices) % background_count, masks, False)

    def matches_hybrid_scores(self, rows: Matrix, values: Matrix, hybrids: Hybrids, background_scores: Scores) -> bool:
        """Return whether `values`, the SHAP values of `rows`, predict the model's score for all of `hybrids`."""
        for chunk in self._scorer.split_rows(np.arange(len(hybrids.masks))):
            row_indices, background_indices = hybrids.row_indices[chunk], hybrids.background_indices[chunk]
            masks = hybrids.masks[chunk]
            scores = self._scorer.score_rows(np.where(masks, rows[row_indices], self.background[background_indices]))
            terms = np.where(masks, values[row_indices] + self._term_means, self._background_terms[background_indices])
            predicted_scores = self.scale.to_score(self._anchor_output + terms.sum(axis=1))
            if not are_scores_close(predicted_scores, scores, background_scores):
                return False
        return True

    def _compute_output(self, rows: Matrix) -> Scores:
        return self.scale.from_score(self._scorer.score_rows(rows))

    def _compute_terms(self, rows: Matrix) -> Matrix:
        unique_values, inverses = zip(*(np.unique(column, return_inverse=True) for column in rows.T), strict=True)
        value_counts = [len(values) for values in unique_values]
        column_indices = np.repeat(np.arange(len(value_counts)), value_counts)
        substitutions = np.column_stack([column_indices, np.concatenate(unique_values)])
        outputs = [
            self._compute_output(
                self._scorer.build_single_feature_variants(self._anchor, chunk[:, 0].astype(int), chunk[:, 1])
            )
            for chunk in self._scorer.split_rows(substitutions)
        ]
        terms = np.split(np.concatenate(outputs) - self._anchor_output, np.cumsum(value_counts))
        return np.column_stack([term[inverse] for term, inverse in zip(terms, inverses, strict=False)])


def build_additive_shap(scorer: MatrixScorer, background: Matrix, probes: Probes) -> AdditiveShap | None:
    """Return the method for the first scale on which the model is additive over `probes`, or None."""
    rows, scores = probes.rows, probes.scores
    for scale in probes.scales:
        anchor = rows[np.argmax(scale.slope(scores))]  # the row whose output is least sensitive to score rounding
        method = AdditiveShap(scorer, scale, anchor, anchor[None])
        reconstructed_scores = scale.to_score(method.base_value + method.compute_values(rows).sum(axis=1))
        if are_scores_close(reconstructed_scores, scores, scores):
            return AdditiveShap(scorer, scale, anchor, background)
    return None
