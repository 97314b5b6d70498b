"""DiCE's random method, without its console output. Its genetic method does not terminate if there is no solution."""

import warnings
from typing import Any

import dice_ml
import pandas as pd
from dice_ml.explainer_interfaces.dice_random import DiceRandom

_PROPOSAL_COUNT = 12
_SAMPLES_PER_ROUND = 200  # DiCE runs at most one round per feature


class _NoProposalError(Exception):
    """No sampled row is of class 1."""


class QuietDiceRandom(DiceRandom):  # type: ignore[misc]
    def __init__(self, classifier: object, ranges: dict[str, list[Any]]) -> None:
        """`classifier` has `predict_proba`. `ranges` has the bounds or the categories of each feature."""
        data = dice_ml.Data(features=ranges, outcome_name="favourable")
        super().__init__(data, dice_ml.Model(model=classifier, backend="sklearn"))

    def generate_proposals(self, query: dict[str, Any]) -> pd.DataFrame:
        """Return variants of `query` that are of class 1.

        `generate_counterfactuals` would wrap the same call in a progress bar, which no option disables.
        """
        # DiCE uses deprecated pandas APIs. The filter is permanent because `catch_warnings` is not thread-safe.
        warnings.filterwarnings("ignore", module="dice_ml")
        query_row = pd.DataFrame([query])
        self.data_interface.set_continuous_feature_indexes(query_row)
        try:
            examples = self._generate_counterfactuals(
                query_row, _PROPOSAL_COUNT, desired_class=1, posthoc_sparsity_param=0, sample_size=_SAMPLES_PER_ROUND
            )
        except _NoProposalError:
            return query_row[:0]
        return examples.final_cfs_df

    def decode_to_original_labels(self, query: pd.DataFrame, proposals: pd.DataFrame | None, sparse: Any) -> Any:
        """DiCE calls this just before it would print that it found nothing."""
        if proposals is None:
            raise _NoProposalError
        return super().decode_to_original_labels(query, proposals, sparse)
