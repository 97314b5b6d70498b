"""Estimated SHAP values for any model, from shap's KernelExplainer.

shap's PermutationExplainer has similar accuracy, but takes seconds to compile in each new process.
"""

import logging
from functools import partial

import numpy as np

from lookback.explainability.global_random import seed_global_generators
from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.shap_values.enumeration import compute_hybrid_outputs
from lookback.explainability.shap_values.scales import Scale

# Coalitions per explained row, each scored on the whole background. 512 is exhaustive for up to nine features.
_COALITION_COUNT = 512
_REMOTE_COALITION_COUNT = 128
_MAX_ROW_BUDGET, _MIN_ROW_BUDGET = 200, 20
_FULL_BUDGET_FEATURE_COUNT = 20  # above this, the row budget shrinks in inverse proportion to the number of features


class KernelShap:
    name = "kernel"

    def __init__(self, scorer: MatrixScorer, scale: Scale, background: Matrix) -> None:
        self._scorer = scorer
        self._seed = scorer.system.samples.seed
        self._coalition_count = max(
            _REMOTE_COALITION_COUNT if scorer.is_remote else _COALITION_COUNT, 8 * len(scorer.feature_names)
        )
        feature_count = max(len(scorer.feature_names), _FULL_BUDGET_FEATURE_COUNT)
        self.row_budget = max(_MAX_ROW_BUDGET * _FULL_BUDGET_FEATURE_COUNT // feature_count, _MIN_ROW_BUDGET)
        self.scale, self.background = scale, background
        self.base_value = float(scorer.score_rows(background).mean())

    def compute_values(self, rows: Matrix) -> Matrix:
        return np.array([self._estimate_row_values(row) for row in rows])

    def _estimate_row_values(self, row: Matrix) -> Matrix:
        """Let shap see only coalition masks: it would hold all hybrid rows at once, gigabytes for a wide model."""
        import shap

        logging.getLogger("shap").setLevel(logging.WARNING)  # lower levels log record values
        explainer = shap.KernelExplainer(partial(self._compute_coalition_values, row), np.zeros((1, len(row))))
        varying_mask = ~((self.background == row) | (np.isnan(self.background) & np.isnan(row))).all(axis=0)
        # Reseed for each row, so that its values do not depend on the other rows.
        with seed_global_generators(self._seed):
            return np.asarray(
                explainer.shap_values(varying_mask * 1.0, nsamples=self._coalition_count, l1_reg=False, silent=True)
            )

    def _compute_coalition_values(self, row: Matrix, masks: Matrix) -> Matrix:
        if not masks.any():
            return np.full(len(masks), self.base_value)
        scores = compute_hybrid_outputs(self._scorer, self._scorer.score_rows, row, self.background, masks > 0)
        return np.asarray(scores.mean(axis=1))
