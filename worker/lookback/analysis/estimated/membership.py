"""Each row's fractional membership of the groups of an estimated attribute. See docs/methods/estimated-groups.md."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.subjects import mark_first_per_subject
from lookback.config import System
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.corrected_membership import build_design, fit_correction
from lookback.stats.exact_products import ExactProducts, combine_variables

# "weighted" takes the probabilities as the memberships, as the CFPB does.
Estimator = Literal["corrected", "weighted"]

_UNRELIABLE_BISG_GROUPS = ("aian", "multiple")


@dataclass(frozen=True)
class EstimatedGroups:
    """The groups of one estimated attribute in a period. Arrays have one element or row for each of `names`."""

    attribute: str
    names: list[str]  # the groups that can be compared; the last may be UNKNOWN_GROUP
    undersized_names: list[str]  # those that are expected to have fewer than MIN_CELL_SIZE subjects
    unreliable_names: list[str]  # those that the method, or these records, cannot tell from the others
    has_area: bool  # without an area term, the two estimators only bracket a gap
    coefficients: dict[Estimator, FloatArray]  # of the design, which give the memberships
    uncertainties: FloatArray
    row_counts: FloatArray  # expected
    known_proportion: float
    compared_proportion: float  # of the decisions, expected in the known groups of `names`
    has_remainder: bool  # whether MIN_CELL_SIZE or more subjects are expected to be in none of `names`


@cache_per_audit
def get_estimated_groups(context: AuditContext, attribute: str) -> EstimatedGroups:
    all_names = np.array([*context.system.estimated[attribute].group_names, UNKNOWN_GROUP], object)
    gram, counts = (products.values for products in _sum_design(context, attribute))
    row_counts, subject_counts, weights = counts.T
    unreliable_mask = np.isin(all_names, _list_unreliable_groups(context.system, attribute))
    undersized_mask = ~unreliable_mask & (np.rint(subject_counts) < MIN_CELL_SIZE)
    separate_mask = ~(unreliable_mask | undersized_mask)
    pooling = _build_pooling(separate_mask, subject_counts)
    correction = fit_correction(gram * (row_counts.sum() / (weights.sum() or 1)), pooling)
    separate_count = np.count_nonzero(separate_mask)
    identified_mask = correction.identified_mask[:separate_count]
    indices = np.flatnonzero(identified_mask)
    return EstimatedGroups(
        attribute,
        names=list(all_names[separate_mask][indices]),
        undersized_names=list(all_names[undersized_mask & (row_counts > 0)]),
        unreliable_names=[*all_names[separate_mask][~identified_mask], *all_names[unreliable_mask]],
        has_area=context.create_empty_shard().decisions.estimates[attribute].area_shares is not None,
        coefficients={"corrected": correction.coefficients[indices], "weighted": pooling[indices]},
        uncertainties=correction.uncertainties[indices],
        row_counts=pooling[indices] @ row_counts,
        known_proportion=float(1 - weights[-1] / (weights.sum() or 1)),
        compared_proportion=float((pooling[indices, :-1] @ weights[:-1]).sum() / (weights.sum() or 1)),
        has_remainder=len(indices) < len(pooling),
    )


@cache_per_audit
def get_memberships(shard: Shard, attribute: str, estimator: Estimator) -> FloatArray:
    """Return a row for each of `EstimatedGroups.names`, and a column for each row of `shard`."""
    coefficients = get_estimated_groups(shard.context, attribute).coefficients[estimator]
    build_variables = _build_design if estimator == "corrected" else _get_probabilities
    return combine_variables(coefficients, build_variables(shard, attribute))


def _list_unreliable_groups(system: System, attribute: str) -> tuple[str, ...]:
    return _UNRELIABLE_BISG_GROUPS if system.estimated[attribute].method == "bisg" else ()


def _build_pooling(separate_mask: BoolArray, subject_counts: FloatArray) -> FloatArray:
    """Return a row for each separate group, and a last one for all the others if they are enough together.

    Fewer than MIN_CELL_SIZE others join the largest group, because the total less the groups would isolate them.
    """
    pooling = np.eye(len(separate_mask))[separate_mask]
    if not len(pooling) or np.rint(subject_counts[~separate_mask].sum()) >= MIN_CELL_SIZE:
        return np.vstack([pooling, ~separate_mask])
    pooling[subject_counts[separate_mask].argmax(), ~separate_mask] = 1
    return pooling


def _get_probabilities(shard: Shard, attribute: str) -> FloatArray:
    """Return a row for each group, and a last one that is 1 where nothing is known."""
    probabilities = shard.decisions.estimates[attribute].probabilities
    rows = np.empty((probabilities.shape[1] + 1, len(shard)))
    rows[:-1] = probabilities.T
    rows[-1] = ~rows[:-1].any(axis=0)
    return rows


def _build_design(shard: Shard, attribute: str) -> FloatArray:
    estimates, area_shares = shard.decisions.estimates[attribute], None
    if estimates.shares_by_area is not None and estimates.area_indices is not None:
        reliable_mask = ~np.isin(estimates.group_names, _list_unreliable_groups(shard.system, attribute))
        area_shares = estimates.shares_by_area.T[reliable_mask].take(estimates.area_indices, axis=1)
    return build_design(_get_probabilities(shard, attribute), area_shares)


@statistic
def _sum_design(shard: Shard, attribute: str) -> tuple[ExactProducts, ExactProducts]:
    """Return the weighted Gram matrix of the design, and each group's expected rows, subjects and weight."""
    design, weights, ones = _build_design(shard, attribute), shard.total_weights, np.ones(len(shard))
    probabilities = design[: len(shard.decisions.estimates[attribute].group_names) + 1]
    terms = np.array([ones, mark_first_per_subject(shard), shard.apply_weights(ones)])
    # Scaling both sides by the root keeps the rounded matrix positive semidefinite.
    scaled = design if weights is None else design * np.sqrt(weights)
    return ExactProducts.from_variables(scaled, scaled), ExactProducts.from_variables(probabilities, terms)
