"""Exact sums by group and stratum, for factors that are all categories. A stratum is a combination of categories."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin
from lookback.analysis.grouped_sums import GroupedSums, sum_by_code
from lookback.analysis.membership import get_membership
from lookback.analysis.subjects import get_subject_codes, has_subjects
from lookback.checks.fairness.adjusted.factors import Response, get_factors, get_response_values
from lookback.checks.fairness.amounts.means import compute_output_median
from lookback.stats.arrays import FloatArray, IntArray, to_narrow_codes
from lookback.stats.exact_sums import ExactSums
from lookback.stats.strata import Moments

_MAX_STRATA = 100_000  # possible combinations, which bounds the size of the statistics


class GroupStrata(NamedTuple):
    """Arrays with one element for each stratum."""

    moments: Moments
    subject_counts: FloatArray  # a subject counts in the stratum of its first row only


@cache_per_audit
def count_strata(context: AuditContext) -> int | None:
    """Return the number of possible strata, or None if a factor is numeric or there are more than _MAX_STRATA.

    Weighted decisions have none either: they are compared on a self-weighting sample.
    """
    factors = get_factors(context.create_empty_shard())
    if context.is_weighted or not all(dtype == "category" for dtype in factors.dtypes):
        return None
    stratum_count = math.prod(len(column.array.categories) + 1 for _, column in factors.items())
    return stratum_count if stratum_count <= _MAX_STRATA else None


def summarize_group_strata(margin: Margin, response: Response, index: int) -> GroupStrata:
    """Return the moments of `response` in the group at `index`. Amounts and scores are relative to their median."""
    cell_codes, stratum_codes = _split_subcell_keys(margin.context)
    group_mask = margin.group_codes[cell_codes] == index
    subject_counts, *sums = (
        np.bincount(stratum_codes[group_mask], column[group_mask], stratum_codes.max() + 1).astype(float)
        for column in _stack_sums(margin.context, response)
    )
    return GroupStrata(Moments.from_sums(*sums), subject_counts)


@cache_per_audit
def compute_residual_design_effect(context: AuditContext, response: Response) -> float:
    """Return the design effect of `response` within strata, or that of the period if it is greater.

    What the strata leave unexplained can be more alike within a subject than the raw values are.
    """
    design_effect = compute_design_effect(context)
    if not has_subjects(context.create_empty_shard()):
        return design_effect
    by_subject, by_row = _sum_squared_residuals(context, response)
    return max(design_effect, by_subject.total / by_row.total) if by_row.total else design_effect


def _get_subcell_keys(shard: Shard) -> IntArray:
    """Return a number for each row that encodes its subcell: the pair of its cell and its stratum."""
    keys = get_membership(shard).cell_codes
    for _, column in get_factors(shard).items():
        keys = keys * (len(column.array.categories) + 1) + column.array.codes + 1
    return keys


@statistic
def _count_by_subcell(shard: Shard) -> pd.Series:
    return pd.Series(_get_subcell_keys(shard)).value_counts(sort=False)


@cache_per_audit
def _get_subcell_codes(shard: Shard) -> NDArray[np.signedinteger]:
    index = _count_by_subcell(shard.context).index
    return to_narrow_codes(index.get_indexer(_get_subcell_keys(shard)), len(index))


@cache_per_audit
def _split_subcell_keys(context: AuditContext) -> tuple[IntArray, IntArray]:
    """Return the cell and the stratum of each subcell. Only the strata that occur are numbered."""
    cell_codes, stratum_keys = np.divmod(_count_by_subcell(context).index.to_numpy(), count_strata(context) or 1)
    return cell_codes, np.unique(stratum_keys, return_inverse=True)[1]


def _get_centered_values(shard: Shard, response: Response) -> FloatArray:
    values = get_response_values(shard, response)
    return values if response == "decision" else values - compute_output_median(shard.context, response)


@statistic
def _sum_by_subcell(shard: Shard, response: Response) -> tuple[GroupedSums, ExactSums]:
    """Return the sums of the values and of their squares."""
    values, codes = _get_centered_values(shard, response), _get_subcell_codes(shard).astype(np.intp)
    subcell_count = len(_count_by_subcell(shard.context))
    sums = sum_by_code(shard, values, codes, subcell_count)
    if response == "decision":
        return sums, sums.totals
    return sums, ExactSums.from_values(np.fmax(values**2, 0), codes, subcell_count)


@cache_per_audit
def _stack_sums(context: AuditContext, response: Response) -> FloatArray:
    sums, squares = _sum_by_subcell(context, response)
    return np.array([sums.subject_counts, sums.row_counts, sums.totals.values, squares.values], float)


@statistic
def _sum_squared_residuals(shard: Shard, response: Response) -> tuple[ExactSums, ExactSums]:
    """Return the sum of the squares of each subject's total residual, and that of each row's residual."""
    stratum_codes = _split_subcell_keys(shard.context)[1]
    row_counts, totals = (np.bincount(stratum_codes, column) for column in _stack_sums(shard.context, response)[1:3])
    means = (totals / np.maximum(row_counts, 1))[stratum_codes]
    residuals = np.nan_to_num(_get_centered_values(shard, response) - means[_get_subcell_codes(shard)])
    by_subject = np.bincount(get_subject_codes(shard), residuals)
    return ExactSums.from_values(by_subject**2), ExactSums.from_values(residuals**2)
