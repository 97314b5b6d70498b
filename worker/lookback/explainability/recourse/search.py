"""A bounded search for the lowest-cost feature changes that make a score favourable.

A case is one row with an unfavourable score. Each step scores the candidates of many cases in one model call, but the
result for a case does not depend on the other cases in its batch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookback.config.values import Cutoff
from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.recourse.actionable_features import ActionableFeature, get_change_mask
from lookback.models.base import Scores, score_with_overrides

_STEP_SIZES = np.array([0.04, 0.12, 0.25, 0.5, 0.8, 1.25, 2, 3.2])  # in standard deviations
_COST_EXPONENTS = np.array([0, 0.5, 1])  # the beam has one entry per exponent: the best by gain / cost ** exponent
_MAX_DEPTH = 6
_DRAWS_PER_ROUND = 256  # random candidates per round, for each case that the beam search did not solve
_MAX_RANDOM_ROUNDS = 4
_BACKTRACK_FRACTIONS = np.array([0, 0.2, 0.4, 0.6, 0.75, 0.9])
_BATCH_SIZE = 250


@dataclass(frozen=True)
class CounterfactualBatch:
    """One counterfactual per case. Where none was found, the row equals the case, and the score and cost are NaN."""

    rows: Matrix
    scores: Scores
    costs: Matrix  # the sum of numeric changes in standard deviations, plus 1 per changed category

    @property
    def found_mask(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.costs)


class CounterfactualSearch:
    def __init__(self, scorer: MatrixScorer, actionable_features: list[ActionableFeature], cutoff: Cutoff) -> None:
        self.scorer, self.actionable_features, self.cutoff = scorer, actionable_features, cutoff
        self.columns = np.array([feature.column for feature in actionable_features], int)
        self.feature_names = [scorer.feature_names[feature.column] for feature in actionable_features]
        self.is_category = np.array([bool(feature.category_codes) for feature in actionable_features], bool)
        self.standard_deviations = np.array([feature.standard_deviation for feature in actionable_features])
        # The other columns that are needed to recompute the derived features which a change affects.
        actionable_columns = set(self.columns.tolist())
        affected_sources = (sources for sources in scorer.source_columns.values() if actionable_columns & set(sources))
        self.linked_columns = sorted(
            {column for sources in affected_sources for column in sources} - actionable_columns
        )

    def select_changeable_values(self, cases: Matrix) -> Matrix:
        """Return the actionable columns of `cases`, with NaN for a value that cannot change, such as a special code."""
        values = cases[:, self.columns]
        fixed_mask = self.scorer.mark_special_codes(values, self.columns)
        for index, feature in enumerate(self.actionable_features):
            fixed_mask[:, index] |= np.isin(values[:, index], feature.fixed_codes)
        return np.where(fixed_mask, np.nan, values)

    def find_cheapest(self, cases: Matrix, scores: Scores) -> CounterfactualBatch:
        """Return the lowest-cost counterfactual found for each of `cases`, whose `scores` must be unfavourable."""
        batches = []
        for start in range(0, max(len(cases), 1), _BATCH_SIZE):
            state = _SearchState(self, cases[start : start + _BATCH_SIZE])
            if len(cases):
                state.run_beam_search(scores[start : start + _BATCH_SIZE])
                state.run_random_search()
                state.minimize_changes()
            batches.append(state.get_counterfactuals())
        return CounterfactualBatch(
            np.concatenate([batch.rows for batch in batches]),
            np.concatenate([batch.scores for batch in batches]),
            np.concatenate([batch.costs for batch in batches]),
        )

    def validate_proposals(self, cases: Matrix, proposals: Matrix) -> CounterfactualBatch:
        """Return `proposals` (one per case), minimized. Discard those that violate a constraint or are unfavourable."""
        state = _SearchState(self, cases)
        valid_mask = np.delete(get_change_mask(cases, proposals), self.columns, axis=1).sum(axis=1) == 0
        for feature in self.actionable_features:
            valid_mask &= feature.is_change_allowed(cases[:, feature.column], proposals[:, feature.column])
        change_mask = valid_mask[:, None] & ~np.isnan(state.original_values)
        state.evaluate_candidates(np.where(change_mask, proposals[:, self.columns], state.original_values)[:, None])
        state.minimize_changes()
        return state.get_counterfactuals()


class _SearchState:
    """The best counterfactual so far for each case. Candidate arrays have the axes (case, candidate, feature)."""

    def __init__(self, search: CounterfactualSearch, cases: Matrix) -> None:
        self.search, self.cases, self.actionable_features = search, cases, search.actionable_features
        self.case_columns = search.scorer.to_columns(cases)
        self.original_values = search.select_changeable_values(cases)
        self.best_values = self.original_values.copy()
        self.best_costs, self.best_scores = np.full(len(cases), np.inf), np.full(len(cases), np.nan)

    def get_counterfactuals(self) -> CounterfactualBatch:
        rows = self.cases.copy()
        rows[:, self.search.columns] = self._fill_fixed_values(self.best_values, np.arange(len(rows)))
        costs = np.where(np.isfinite(self.best_costs), self.best_costs, np.nan)
        return CounterfactualBatch(rows, self.best_scores, costs)

    def _fill_fixed_values(self, values: Matrix, case_indices: NDArray[np.intp]) -> Matrix:
        return np.where(np.isnan(values), self.cases[:, self.search.columns][case_indices], values)

    def _score_candidates(self, values: Matrix, case_indices: NDArray[np.intp]) -> Scores:
        scorer, linked_columns = self.search.scorer, self.search.linked_columns
        rows = np.hstack([self._fill_fixed_values(values, case_indices), self.cases[:, linked_columns][case_indices]])
        names = [*self.search.feature_names, *(scorer.feature_names[column] for column in linked_columns)]
        overrides = scorer.to_columns(rows, names)
        scores = score_with_overrides(scorer.model, self.case_columns, case_indices, overrides)
        for derivation in scorer.links.derivations:
            if derivation.name in overrides:  # a change must not make it undefined, as by a division by zero
                was_defined = ~np.isnan(derivation.evaluate(self.case_columns))[case_indices]
                scores = np.where(was_defined & np.isnan(derivation.evaluate(overrides)), np.nan, scores)
        return scores

    def evaluate_candidates(
        self, candidates: Matrix, case_indices: NDArray[np.intp] | None = None
    ) -> tuple[Scores, Matrix]:
        """Score the `candidates` that cost less than their case's best, and store the lowest-cost favourable one.

        Return the scores (NaN where not scored) and the costs, both with the axes (case, candidate).
        """
        search = self.search
        case_indices = np.arange(len(self.cases)) if case_indices is None else case_indices
        # Nulls are never changed, and `fmax` maps their NaN distance to 0.
        distances = np.fmax(np.abs(candidates - self.original_values[case_indices, None]), 0)
        costs = np.where(search.is_category, distances > 0, distances / search.standard_deviations).sum(axis=2)
        has_code = search.scorer.mark_special_codes(candidates, search.columns).any(axis=2)
        selection = np.nonzero((costs > 0) & (costs < self.best_costs[case_indices, None]) & ~has_code)
        scores = np.full(costs.shape, np.nan)
        scores[selection] = self._score_candidates(candidates[selection], case_indices[selection[0]])

        favourable_costs = np.where(search.cutoff.is_favourable(scores), costs, np.inf)
        improved_indices = np.flatnonzero(np.isfinite(favourable_costs).any(axis=1))
        best_indices = improved_indices, favourable_costs[improved_indices].argmin(axis=1)
        improved_cases = case_indices[improved_indices]
        self.best_values[improved_cases] = candidates[best_indices]
        self.best_costs[improved_cases] = costs[best_indices]
        self.best_scores[improved_cases] = scores[best_indices]
        return scores, costs

    def run_beam_search(self, initial_scores: Scores) -> None:
        """Evaluate every single-feature move, then repeatedly extend each candidate in the beam by every move."""
        move_features, move_values = self._list_single_moves()
        case_indices, beam = np.arange(len(self.cases)), self.original_values[:, None]
        for _ in range(min(len(self.actionable_features), _MAX_DEPTH)):
            parents = np.repeat(beam, len(move_features), axis=1)
            candidates = parents.copy()
            feature_indices = np.tile(move_features, beam.shape[1])
            move_indices = np.arange(candidates.shape[1]), feature_indices
            candidates[:, *move_indices] = np.tile(move_values[case_indices], beam.shape[1])
            # A move must change a feature that its parent has not changed. An unchanged parent is extended only once.
            original = self.original_values[case_indices, None]
            parent_values = parents[:, *move_indices]
            is_new = (parent_values == original[:, 0, feature_indices]) & (
                candidates[:, *move_indices] != parent_values
            )
            is_new &= (beam.shape[1] == 1) | get_change_mask(original, parents).any(axis=2)
            scores, costs = self.evaluate_candidates(np.where(is_new[..., None], candidates, original), case_indices)

            gains = (scores - initial_scores[case_indices, None]) * self.search.cutoff.sign
            gains = np.where((gains > 0) & (costs < self.best_costs[case_indices, None]), gains, 0)
            beam = np.repeat(original, len(_COST_EXPONENTS), axis=1)
            for beam_index, exponent in enumerate(_COST_EXPONENTS):
                improvable_indices = np.flatnonzero(gains.any(axis=1))
                priorities = gains[improvable_indices] / np.maximum(costs[improvable_indices], 1e-9) ** exponent
                best_indices = improvable_indices, priorities.argmax(axis=1)
                beam[improvable_indices, beam_index], gains[best_indices] = candidates[best_indices], 0
            active_mask = get_change_mask(original, beam).any(axis=(1, 2))
            case_indices, beam = case_indices[active_mask], beam[active_mask]
            if not len(case_indices):
                break

    def _list_single_moves(self) -> tuple[NDArray[np.intp], Matrix]:
        """Return the feature index of each move, and the new values with the axes (case, move).

        Where a move is not allowed for a case or duplicates another, its value is the original value.
        """
        values_by_feature = []
        for feature, original in zip(self.actionable_features, self.original_values.T[..., None], strict=True):
            if feature.category_codes:
                values_by_feature.append(np.where(np.isnan(original), original, feature.category_codes))
                continue
            step_counts = np.unique(np.maximum(np.rint(_STEP_SIZES * feature.standard_deviation / feature.step), 1))
            signs = {"up": [1], "down": [-1], "any": [-1, 1]}[feature.direction]
            offsets = np.outer(signs, np.append(step_counts, np.inf) * feature.step).ravel()
            values = np.sort(feature.find_nearest_allowed(original, original + offsets), axis=1)
            values[:, 1:] = np.where(values[:, 1:] == values[:, :-1], original, values[:, 1:])
            values_by_feature.append(values)
        move_counts = [values.shape[1] for values in values_by_feature]
        return np.repeat(np.arange(len(move_counts)), move_counts), np.hstack(values_by_feature)

    def run_random_search(self) -> None:
        """Evaluate random candidates for the unsolved cases, with the same draws for every case.

        This finds counterfactuals that no sequence of score-improving moves reaches.
        """
        rng = np.random.default_rng(self.search.scorer.system.samples.seed)
        feature_count = len(self.actionable_features)
        round_count = 0 if self.search.scorer.is_remote else min(feature_count - 1, _MAX_RANDOM_ROUNDS)
        for _ in range(round_count):
            if not len(case_indices := np.flatnonzero(np.isinf(self.best_costs))):
                break
            candidates = np.repeat(self.original_values[case_indices, None], _DRAWS_PER_ROUND, axis=1)
            change_mask = rng.random((feature_count, _DRAWS_PER_ROUND)) < rng.uniform(0.3, 1, _DRAWS_PER_ROUND)
            for index, feature in enumerate(self.actionable_features):
                original = self.original_values[case_indices, index, None]
                if feature.category_codes:
                    codes = rng.choice(feature.category_codes, _DRAWS_PER_ROUND)
                    values = np.where(np.isnan(original), original, codes)
                else:
                    low, high = feature.get_range(original)
                    targets = low + (high - low) * rng.uniform(-0.1, 1.1, _DRAWS_PER_ROUND)
                    values = feature.find_nearest_allowed(original, targets)
                candidates[..., index] = np.where(change_mask[index], values, original)
            self.evaluate_candidates(candidates, case_indices)

    def minimize_changes(self) -> None:
        """Revert or shrink one change of each counterfactual per iteration, until the cost stops decreasing."""
        case_indices, windows = np.flatnonzero(np.isfinite(self.best_costs)), np.ones(len(self.cases))
        feature_count, fraction_count = len(self.actionable_features), len(_BACKTRACK_FRACTIONS)
        for _ in range(feature_count + 8):
            if not len(case_indices):
                break
            candidates = np.repeat(self.best_values[case_indices, None], feature_count * fraction_count, axis=1)
            for index, feature in enumerate(self.actionable_features):
                original = self.original_values[case_indices, index, None]
                current = self.best_values[case_indices, index, None]
                values = np.repeat(current, fraction_count, axis=1)
                if not feature.category_codes:
                    targets = current + (original - current) * (1 - _BACKTRACK_FRACTIONS) * windows[case_indices, None]
                    values = feature.find_nearest_allowed(original, targets)
                    values[:, 1:] = np.where(values[:, 1:] == values[:, :-1], current, values[:, 1:])
                values[:, :1] = original
                candidates[:, index * fraction_count : (index + 1) * fraction_count, index] = values
            previous_costs = self.best_costs[case_indices]
            self.evaluate_candidates(candidates, case_indices)
            # Divide the backtracking window by 10 for cases whose cost did not decrease.
            windows[case_indices[self.best_costs[case_indices] == previous_costs]] /= 10
            case_indices = case_indices[windows[case_indices] > 0.005]
