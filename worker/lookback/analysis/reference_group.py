"""Selects the group that the others are compared with."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lookback.analysis.categories import RARE_CATEGORY, CategoricalColumn, count_by_category
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.context import AuditContext
from lookback.analysis.contingency import Grouping, Margin, count_decisions_by_cell
from lookback.config.estimated import EstimatedAttribute
from lookback.config.log import Protected
from lookback.config.values import normalize_category
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.comparisons import compute_wilson_interval

MIN_REFERENCE_GROUP_SIZE = 30


def select_reference_index(margin: Grouping, sizes: ArrayLike, ranking_values: ArrayLike) -> int | None:
    """Return the index of the declared reference group, else of the large enough one with the highest ranking value.

    `sizes` has the number of decisions that each group contributes to the comparison. Pass 0 to rule a group out.
    """
    eligible_mask, large_mask = _mark_eligible_groups(margin, sizes), np.greater_equal(sizes, MIN_REFERENCE_GROUP_SIZE)
    declared_mask, is_fully_declared = np.ones(len(margin.groups), bool), True
    for attribute in margin.attributes:
        if (name := margin.context.system.attributes[attribute].reference) is None:
            is_fully_declared = False
        else:
            declared_mask &= _normalize_groups(margin, attribute) == normalize_category(name)
    for candidates in (eligible_mask & declared_mask & (large_mask | is_fully_declared), eligible_mask & large_mask):
        if candidates.any():
            return _find_highest(candidates, ranking_values)
    return None


def select_better_index(
    margin: Grouping, reference_index: int | None, sizes: ArrayLike, values: FloatArray, ranking_values: ArrayLike
) -> int | None:
    """Return the index of the group that a declared reference is itself compared with, or None if it fares best.

    That is the group that would be the reference without the declaration, if its element of `values` is higher.
    """
    specs = margin.context.system.attributes
    candidates = _mark_eligible_groups(margin, sizes) & np.greater_equal(sizes, MIN_REFERENCE_GROUP_SIZE)
    is_declared = any(specs[attribute].reference is not None for attribute in margin.attributes)
    if reference_index is None or not (is_declared and candidates.any()):
        return None
    best_index = _find_highest(candidates, ranking_values)
    return best_index if values[best_index] > values[reference_index] else None


def assign_reference_indices(margin: Grouping, reference_index: int, better_index: int | None) -> IntArray:
    """Return the index of the group that each group is compared with. A group with its own index is not compared."""
    indices = np.full(len(margin.groups), reference_index, np.intp)
    if better_index is not None:
        indices[reference_index] = better_index
    return indices


def mark_reference_candidates(spec: Protected | EstimatedAttribute, names: Sequence[str]) -> BoolArray:
    """Return the mask of the groups of one attribute that are not unknown, pooled or under `not_reference`."""
    excluded_keys = {RARE_CATEGORY, UNKNOWN_GROUP, *map(normalize_category, spec.not_reference)}
    candidate_names = {name for name in set(names) if normalize_category(name) not in excluded_keys}
    return np.array([name in candidate_names for name in names], bool)


def _mark_eligible_groups(margin: Grouping, sizes: ArrayLike) -> BoolArray:
    eligible_mask: BoolArray = margin.publishable_mask & np.greater_equal(sizes, MIN_CELL_SIZE)
    for attribute in margin.attributes:
        names = [group[attribute] for group in margin.groups]
        eligible_mask &= mark_reference_candidates(margin.context.system.attributes[attribute], names)
    return eligible_mask


def _normalize_groups(margin: Grouping, attribute: str) -> NDArray[np.str_]:
    names = [group[attribute] for group in margin.groups]
    key_by_name = {name: normalize_category(name) for name in set(names)}
    return np.array([key_by_name[name] for name in names], str)


def _find_highest(candidate_mask: BoolArray, ranking_values: ArrayLike) -> int:
    return int(np.flatnonzero(candidate_mask)[np.argmax(np.asarray(ranking_values)[candidate_mask])])


def select_decision_reference(margin: Margin, candidate_mask: BoolArray | bool = True) -> int | None:
    """Return the index of the reference for impact ratios: it has the highest lower bound on its favourable rate."""
    rate = margin.compute_rate(*count_decisions_by_cell(margin.context))
    lower_bounds = compute_wilson_interval(rate.apply_design_effect(compute_design_effect(margin.context))).low
    return select_reference_index(margin, np.where(candidate_mask, rate.n, 0), lower_bounds)


def find_undersized_reference_groups(context: AuditContext) -> dict[str, str]:
    """Return, by attribute, each declared reference group that has fewer than MIN_CELL_SIZE subjects."""
    return {
        attribute: spec.reference
        for attribute, spec in context.system.protected.items()
        if spec.reference
        and count_by_category(context, CategoricalColumn("groups", attribute))["subjects"].get(spec.reference, 0)
        < MIN_CELL_SIZE
    }
