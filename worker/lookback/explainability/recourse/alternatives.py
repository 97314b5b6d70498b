"""Alternative counterfactuals for one case, proposed by DiCE and validated by `CounterfactualSearch`."""

from typing import Any

import numpy as np
import pandas as pd

from lookback.explainability.global_random import seed_global_generators
from lookback.explainability.matrix_scorer import Matrix
from lookback.explainability.recourse.actionable_features import ActionableFeature, get_change_mask
from lookback.explainability.recourse.search import CounterfactualBatch, CounterfactualSearch

_MAX_ALTERNATIVES = 2


def find_alternatives(search: CounterfactualSearch, case: Matrix, cheapest: Matrix) -> CounterfactualBatch:
    """Return validated counterfactuals by ascending cost. They and `cheapest` all change different feature sets."""
    proposals = _generate_proposals(search, case)
    validated = search.validate_proposals(np.tile(case, (len(proposals), 1)), proposals)
    seen_feature_sets, indices = {get_change_mask(case, cheapest).tobytes()}, []
    for index in np.argsort(validated.costs, kind="stable")[: validated.found_mask.sum()]:
        if (feature_set := get_change_mask(case, validated.rows[index]).tobytes()) not in seen_feature_sets:
            seen_feature_sets.add(feature_set)
            indices.append(index)
    indices = indices[:_MAX_ALTERNATIVES]
    return CounterfactualBatch(validated.rows[indices], validated.scores[indices], validated.costs[indices])


class _DiceAdapter:
    """A binary classifier for DiCE over the actionable features of `case`.

    Numeric values are expressed as multiples of their `step`. The probability of class 1 is 1 if the score is
    favourable and 0 otherwise, so that DiCE's threshold of 0.5 corresponds to the system's cutoff.
    """

    def __init__(self, search: CounterfactualSearch, case: Matrix) -> None:
        self.search, self.case = search, case
        self.actionable_features: dict[str, ActionableFeature] = {}
        self.ranges: dict[str, list[Any]] = {}
        self.query: dict[str, Any] = {}
        (values,) = search.select_changeable_values(case[None])
        for feature, original in zip(search.actionable_features, values, strict=True):
            name = f"feature{feature.column}"
            if np.isnan(original):
                continue
            if feature.category_codes:
                self.query[name] = str(int(original))
                self.ranges[name] = sorted({self.query[name], *map(str, feature.category_codes)})
            else:
                low, high = feature.get_range(original)
                if low > high:
                    continue
                self.query[name] = float(round(original / feature.step))
                self.ranges[name] = [round(float(bound) / feature.step) for bound in (low, high)]
            self.actionable_features[name] = feature

    def decode_rows(self, candidates: pd.DataFrame) -> Matrix:
        rows = np.tile(self.case, (len(candidates), 1))
        for name, feature in self.actionable_features.items():
            values = candidates[name].to_numpy(float)
            change_mask = values != float(self.query[name])
            rows[change_mask, feature.column] = (
                values[change_mask] if feature.category_codes else feature.convert_steps_to_values(values[change_mask])
            )
        return rows

    def predict_proba(self, candidates: pd.DataFrame) -> Matrix:
        favourable_mask = self.search.cutoff.is_favourable(self.search.scorer.score_rows(self.decode_rows(candidates)))
        return np.column_stack([~favourable_mask, favourable_mask]).astype(float)


def _generate_proposals(search: CounterfactualSearch, case: Matrix) -> Matrix:
    adapter = _DiceAdapter(search, case)
    if len(adapter.actionable_features) < 2:
        return np.empty((0, len(case)))
    from lookback.explainability.recourse.dice import QuietDiceRandom

    with seed_global_generators(search.scorer.system.samples.seed):
        proposals = QuietDiceRandom(adapter, adapter.ranges).generate_proposals(adapter.query)
    return adapter.decode_rows(proposals)
