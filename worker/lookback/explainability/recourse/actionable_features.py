"""The features that recourse may change, with their constraints and cost units."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.results import MIN_CELL_SIZE

MAX_CATEGORY_OPTIONS = 40  # with recourse = "any", only the most frequent categories are candidates


@dataclass(frozen=True)
class ActionableFeature:
    """A feature with `recourse`. A numeric one has a `step` and bounds; a categorical one has `category_codes`."""

    column: int
    standard_deviation: float = 1  # a change of this size costs 1
    step: float = 0
    lower_bound: float = 0
    upper_bound: float = 0
    direction: str = "any"
    category_codes: tuple[int, ...] = ()
    fixed_codes: tuple[int, ...] = ()  # the categories that nobody can leave

    def get_range(self, current: Matrix) -> tuple[Matrix, Matrix]:
        """Return the lowest and highest values allowed from `current`. If none is allowed, low exceeds high."""
        zero_or_nan = current * 0  # broadcasts the bounds and propagates NaN
        low = (
            np.maximum(self.lower_bound, self.round_to_step(current, -1, np.ceil))
            if self.direction == "up"
            else self.lower_bound + zero_or_nan
        )
        high = (
            np.minimum(self.upper_bound, self.round_to_step(current, 1, np.floor))
            if self.direction == "down"
            else self.upper_bound + zero_or_nan
        )
        return low, high

    def round_to_step(self, values: Matrix, epsilon_sign: int, rounding: np.ufunc) -> Matrix:
        return self.convert_steps_to_values(rounding(values / self.step + epsilon_sign * 1e-9))

    def convert_steps_to_values(self, steps: Matrix) -> Matrix:
        return steps * self.step if self.step >= 1 else steps / round(1 / self.step)

    def find_nearest_allowed(self, current: Matrix, target: Matrix) -> Matrix:
        """Return the allowed value nearest to `target`, or `current` if there is none in the direction of `target`."""
        low, high = self.get_range(current)
        value = np.minimum(np.maximum(self.convert_steps_to_values(np.rint(target / self.step)), low), high)
        return np.where((low <= high) & (np.sign(value - current) == np.sign(target - current)), value, current)

    def is_change_allowed(self, current: Matrix, proposed: Matrix) -> NDArray[np.bool_]:
        if self.category_codes:
            allowed_mask = np.isin(proposed, self.category_codes) & ~np.isnan(current)
        else:
            low, high = self.get_range(current)
            allowed_mask = (
                (low <= proposed)
                & (proposed <= high)
                & (self.convert_steps_to_values(np.rint(proposed / self.step)) == proposed)
            )
        return allowed_mask | ~get_change_mask(current, proposed)


def get_change_mask(current: Matrix, proposed: Matrix) -> NDArray[np.bool_]:
    return np.asarray((current != proposed) & ~(np.isnan(current) & np.isnan(proposed)))


def find_actionable_features(
    scorer: MatrixScorer, population: Matrix, protected_features: Collection[str]
) -> list[ActionableFeature]:
    """Return the features and one-hot sets with `recourse`, except those that encode a protected attribute."""
    features = []
    for column, name in enumerate(scorer.feature_names):
        members = scorer.sets[name].members if name in scorer.sets else [name]
        if any(member in protected_features for member in members):
            continue
        if name in scorer.sets:
            features.append(_build_set_feature(scorer, column, population))
        elif scorer.system.features[name].recourse and scorer.numeric_mask[column]:
            values = population[:, [column]]
            quantities = values[~np.isnan(values) & ~scorer.mark_special_codes(values, [column])]
            features.append(_build_numeric_feature(scorer, column, quantities))
        elif scorer.system.features[name].recourse:
            features.append(_build_categorical_feature(scorer, column, population))
    return [feature for feature in features if feature]


def _build_numeric_feature(scorer: MatrixScorer, column: int, values: Matrix) -> ActionableFeature | None:
    feature = scorer.system.features[scorer.feature_names[column]]
    if not (feature.range or len(values)):
        return None
    # Use percentiles: the minimum and maximum are often data errors, and each discloses one person's value.
    low, high = feature.range or np.quantile(values, [0.01, 0.99])
    standard_deviation = float(values.std()) if len(values) and np.ptp(values) else (high - low) / 4
    if not standard_deviation:
        return None
    resolution = min(standard_deviation, high - low or standard_deviation) / 100
    is_flag = not feature.range and np.isin(values, (0, 1)).all()
    step = 1 if feature.type == "integer" or is_flag else 10.0 ** math.floor(math.log10(resolution))
    unbounded_feature = ActionableFeature(column, step=step)
    low = float(unbounded_feature.round_to_step(np.array(low), -1, np.ceil))
    high = float(unbounded_feature.round_to_step(np.array(high), 1, np.floor))
    return ActionableFeature(column, standard_deviation, step, low, high, str(feature.recourse))


def list_common_codes(values: Matrix) -> Matrix:
    """Return the most frequent category codes among `values`, in descending order of frequency."""
    codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    top_indices = np.argsort(-counts, kind="stable")[:MAX_CATEGORY_OPTIONS]
    return np.asarray(codes[top_indices][counts[top_indices] >= MIN_CELL_SIZE])


def _build_set_feature(scorer: MatrixScorer, column: int, population: Matrix) -> ActionableFeature | None:
    """A change of level lowers one member and raises another, and the `recourse` of each must allow that."""
    one_hot_set = scorer.sets[scorer.feature_names[column]]
    recourses = [scorer.system.features[name].recourse for name in one_hot_set.members]

    def can_become(recourse: str | list[str] | None, direction: str, spellings: set[str]) -> bool:
        return not spellings.isdisjoint(recourse) if isinstance(recourse, list) else recourse in ("any", direction)

    can_enter = [*(can_become(recourse, "up", {"1", "true"}) for recourse in recourses), True]
    can_leave = [*(can_become(recourse, "down", {"0", "false"}) for recourse in recourses), True]
    targets = tuple(code for code in list_common_codes(population[:, column]).astype(int).tolist() if can_enter[code])
    fixed_codes = tuple(code for code, is_allowed in enumerate(can_leave) if not is_allowed)
    is_actionable = targets and any(recourses)
    return ActionableFeature(column, category_codes=targets, fixed_codes=fixed_codes) if is_actionable else None


def _build_categorical_feature(scorer: MatrixScorer, column: int, population: Matrix) -> ActionableFeature | None:
    name = scorer.feature_names[column]
    recourse = scorer.system.features[name].recourse
    if isinstance(recourse, list):
        codes = np.unique(np.array([scorer.get_category_code(name, value) for value in recourse], float))
    else:
        codes = list_common_codes(population[:, column])
    codes = codes[~scorer.mark_special_codes(codes[:, None], [column])[:, 0]]
    scores = scorer.score_rows(scorer.build_single_feature_variants(population[0], np.full(len(codes), column), codes))
    codes = codes[~np.isnan(scores)]
    return ActionableFeature(column, category_codes=tuple(codes.astype(int).tolist())) if len(codes) else None
