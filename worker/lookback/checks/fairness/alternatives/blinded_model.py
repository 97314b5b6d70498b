"""A model whose protected inputs are constant, with its scores on a scale where they can be added."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from lookback.analysis import AuditContext
from lookback.analysis.features.links import get_feature_links
from lookback.explainability.explainer import ModelExplainer
from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.models.probabilities import is_probability_scale
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray

_PROBABILITY_CLIP = 1e-4  # a forest's scores of exactly 0 and 1 would otherwise dominate every sum of margins


@dataclass(frozen=True)
class BlindedModel:
    context: AuditContext
    explainer: ModelExplainer

    @property
    def scorer(self) -> MatrixScorer:
        return self.explainer.scorer

    @cached_property
    def protected_columns(self) -> list[int]:
        """The columns that hold, encode or determine a protected attribute, or that are derived from one."""
        protected_features, links = self.explainer.protected_features, get_feature_links(self.context)
        return sorted(
            {
                column
                for name, columns in self.scorer.source_columns.items()
                if name in protected_features
                # A feature whose protected source is not a column cannot follow that source.
                or protected_features.intersection(links.list_ancestors(name)).difference(self.scorer.input_names)
                for column in columns
            }
        )

    def mask_protected_columns(self, rows: Matrix) -> Matrix:
        """Return a copy of `rows` in which each protected column has its typical value."""
        blinded_rows = rows.copy()
        for column in self.protected_columns:
            value = self.find_typical_value(column)
            blinded_rows[:, column] = self.explainer.population[0, column] if value is None else value
        return blinded_rows

    def compute_margins(self, rows: Matrix) -> FloatArray:
        """Return the margins of `rows`: their log-odds or scores, standardized and with higher as favourable.

        The margin of a row that the model cannot score is NaN.
        """
        return self.to_margins(self.scorer.score_rows(rows))

    def to_margins(self, scores: FloatArray) -> FloatArray:
        center, scale = self._standardization
        return np.where(np.isfinite(scores), self.explainer.sign * (self._apply_link(scores) - center) / scale, np.nan)

    def find_typical_value(self, column: int) -> float | None:
        """Return the rounded median or the mode of `column`. None if fewer than MIN_CELL_SIZE subjects support it."""
        if self.scorer.numeric_mask[column]:
            return self.find_quantile(column, 0.5)
        values = self.explainer.population[:, column]
        counts = np.bincount(values[~np.isnan(values)].astype(np.intp), minlength=1)
        return float(counts.argmax()) if counts.max() >= MIN_CELL_SIZE else None

    def find_quantile(self, column: int, probability: float) -> float | None:
        """Return a quantile of a numeric `column`, rounded so that it is not one subject's value."""
        values = self.explainer.population[:, [column]]
        values = values[np.isfinite(values) & ~self.scorer.mark_special_codes(values, [column])]
        if len(values) < MIN_CELL_SIZE:
            return None
        quantile, low, high = np.quantile(values, [probability, 0.05, 0.95], method="nearest")
        digit_count = -int(np.floor(np.log10((high - low) / 5 or values.std() or 1)))
        return float(np.clip(round(float(quantile), digit_count), values.min(), values.max()))

    def _apply_link(self, scores: FloatArray) -> FloatArray:
        if not self._has_probabilities:
            return scores
        # A linear map, because clipping would tie the scores on either side of an extreme cut-off.
        return np.asarray(logit(_PROBABILITY_CLIP + (1 - 2 * _PROBABILITY_CLIP) * scores.clip(0, 1)))

    @cached_property
    def _has_probabilities(self) -> bool:
        return is_probability_scale(self.explainer.population_scores)

    @cached_property
    def _standardization(self) -> tuple[float, float]:
        values = self._apply_link(self.explainer.population_scores)
        return float(values.mean()), float(values.std()) or 1.0
