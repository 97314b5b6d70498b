"""The design effect of repeated decisions on the same subjects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.subjects import count_period_subjects, get_subject_codes
from lookback.analysis.targets import TargetKey, get_main_target, get_target
from lookback.stats.arrays import FloatArray, IntArray, filter_rows, reindex_codes, split_rows
from lookback.stats.exact_sums import ExactSums

_RELATIVE_TOLERANCE = 1e-12


class _ClusterSums(NamedTuple):
    """Sums of a variable over the subjects that have the same number of values."""

    subject_count: int
    totals: ExactSums
    squared_totals: ExactSums  # of each subject's total, squared
    squared_values: ExactSums


@cache_per_audit
def compute_design_effect(context: AuditContext) -> float:
    """Return how many decisions carry the information of one independent decision. Tests divide their counts by it.

    It is the maximum over the compared variables, so that one value serves every test.
    """
    if count_period_subjects(context) == context.decision_count:
        return 1.0
    return max(1.0, *map(_compute_variance_ratio, _sum_clusters(context)))


def compute_variable_design_effect(context: AuditContext, get_values: Callable[[Shard], FloatArray]) -> float:
    """Return the design effect for a test of `get_values`, a variable that `compute_design_effect` does not cover."""
    if count_period_subjects(context) == context.decision_count:
        return 1.0
    return max(compute_design_effect(context), _compute_variance_ratio(_sum_variable_clusters(context, get_values)))


@cache_per_audit
def compute_target_design_effect(context: AuditContext, key: TargetKey) -> float:
    return compute_variable_design_effect(context, lambda shard: get_target(shard, key).values)


@statistic
def _sum_variable_clusters(shard: Shard, get_values: Callable[[Shard], FloatArray]) -> dict[int, _ClusterSums]:
    return _sum_by_cluster_size(get_subject_codes(shard), get_values(shard))


@statistic
def _sum_clusters(shard: Shard) -> list[dict[int, _ClusterSums]]:
    favourable = get_main_target(shard).values
    outcome, score, amount = map(shard.decisions.get_column, ("outcome", "score", "amount"))
    variables = (favourable, outcome, np.abs(favourable - outcome), score, amount)
    return [_sum_by_cluster_size(get_subject_codes(shard), values) for values in variables]


def _sum_by_cluster_size(subject_codes: IntArray, values: FloatArray) -> dict[int, _ClusterSums]:
    known_mask = ~np.isnan(values)
    subject_codes, values = filter_rows(subject_codes, known_mask), filter_rows(values, known_mask)
    sizes, totals, squares = (np.bincount(subject_codes, terms) for terms in (None, values, values**2))
    size_codes, distinct_sizes = reindex_codes(sizes, int(sizes.max(initial=0)) + 1)
    sums = {}
    for size, subjects in zip(distinct_sizes.tolist(), split_rows(size_codes, len(distinct_sizes)), strict=False):
        if size:
            terms = (totals[subjects], totals[subjects] ** 2, squares[subjects])
            sums[size] = _ClusterSums(len(subjects), *map(ExactSums.from_values, terms))
    return sums


def _compute_variance_ratio(sums_by_size: dict[int, _ClusterSums]) -> float:
    """Return the leave-one-subject-out jackknife variance of the mean, divided by that of independent values."""
    if not sums_by_size:
        return 1.0
    rows = [
        (size, sums.subject_count, sums.totals.total, sums.squared_totals.total, sums.squared_values.total)
        for size, sums in sorted(sums_by_size.items())
    ]
    sizes, subject_counts, totals, squared_totals, squared_values = np.array(rows, float).T
    value_count = sizes @ subject_counts
    kish_bound = float(sizes**2 @ subject_counts / value_count)  # reached if each subject's values are identical
    mean = totals.sum() / value_count
    squared_deviations = squared_values.sum() - value_count * mean**2
    if squared_deviations <= _RELATIVE_TOLERANCE * squared_values.sum() or subject_counts.sum() == 1:
        return kish_bound
    cluster_deviations = squared_totals - 2 * sizes * mean * totals + subject_counts * (sizes * mean) ** 2
    jackknife = np.sum(cluster_deviations / (1 - sizes / value_count) ** 2)
    return min(float(jackknife / squared_deviations), kish_bound)
