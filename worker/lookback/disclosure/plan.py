"""Decides which groups and intersections are suppressed.

Asian people less Asian men are Asian women, however few those are. So further groups are suppressed beside each
undersized one, until no sum or difference of the rest isolates fewer than MIN_CELL_SIZE subjects. Groups are admitted
in order of their importance to the reader.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lookback.analysis import AuditContext, Shard, statistic
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.reference_group import MIN_REFERENCE_GROUP_SIZE, select_reference_index
from lookback.analysis.scoring.score_scale import get_amount_sign
from lookback.analysis.targets import get_main_target
from lookback.disclosure.margins import PublishedGroups, build_margin_table, is_finest
from lookback.disclosure.masking import is_masked
from lookback.disclosure.statutory import list_statutory_margins
from lookback.disclosure.subperiods import Subreport, iter_remainder_tables
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray
from lookback.stats.exact_sums import ExactSums

_NOTABLE_Z_SCORE = 2


class _Candidate(NamedTuple):
    margin: Margin
    group_index: int
    is_required: bool  # the exclusion of isolated subjects has made it safe


def plan_suppression(context: AuditContext, subreports: Sequence[Subreport]) -> frozenset[GroupKey]:
    """Return the groups that may show no outcomes."""
    if not context.decision_count:
        return frozenset()
    margins = get_contingency_table(context).margins
    suppressed = {
        margin: (margin.subject_counts < MIN_CELL_SIZE) | np.array(list(map(is_masked, margin.groups)), bool)
        for margin in margins
    }
    tables = [
        build_margin_table(margin, np.maximum(margin.subject_counts, 1))
        for margin in margins
        if suppressed[margin].any() and is_finest(margin, margins)
    ]
    tables += iter_remainder_tables(context, subreports)
    published = PublishedGroups(tables)
    for margin in list_statutory_margins(context) if tables else ():
        for index in range(len(margin.groups)):
            published.add(margin, index)
    for margin, index, is_required in _rank_candidates(context) if tables else ():
        if suppressed[margin][index] or (not is_required and published.may_disclose(margin, index)):
            suppressed[margin][index] = True
        else:
            published.add(margin, index)
    return frozenset(to_group_key(m.groups[index]) for m in margins for index in np.flatnonzero(suppressed[m]))


def _rank_candidates(context: AuditContext) -> Iterator[_Candidate]:
    """Yield the groups of at least MIN_CELL_SIZE subjects, most important first.

    A single attribute's group is required, unless it is small and is treated like everyone else.
    """
    ranked = []
    deviations = _sum_standardized_treatment(context)
    for margin in get_contingency_table(context).margins:
        sizes, width = margin.decision_counts, len(margin.attributes)
        z_scores = margin.sum_cells(deviations) / np.sqrt(margin.weighted_counts.squared_weights)
        notability = np.where(np.abs(z_scores) > _NOTABLE_Z_SCORE, np.abs(z_scores), 0)
        reference_index = select_reference_index(margin, sizes, z_scores)
        for index in np.flatnonzero(margin.subject_counts >= MIN_CELL_SIZE).tolist():
            is_reference = index == reference_index
            is_required = width == 1 and bool(
                sizes[index] >= MIN_REFERENCE_GROUP_SIZE or notability[index] or is_reference
            )
            priority = (not is_required, width, -notability[index], not is_reference, -sizes[index])
            ranked.append((priority, _Candidate(margin, index, is_required)))
    return (candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0]))


def _sum_standardized_treatment(context: AuditContext) -> FloatArray:
    """Return, for each cell, the sum of its decisions or amounts in standard deviations from the overall mean."""
    sums, squares = _sum_treatment(context)
    value_count = int(sums.row_counts.sum())
    if not value_count:
        return np.zeros(len(sums.row_counts))
    mean, weights = sums.mean, sums.counts.weights
    variance = (squares.total / weights.sum() - mean**2) * value_count / max(value_count - 1, 1)
    if variance <= 1e-12 * mean**2:
        return np.zeros(len(sums.row_counts))
    return np.asarray((sums.totals.values - weights * mean) / variance**0.5)


@statistic
def _sum_treatment(shard: Shard) -> tuple[GroupedSums, ExactSums]:
    system = shard.system
    if system.amount and not (system.decision or system.score):
        values = shard.decisions.get_column("amount") * get_amount_sign(system.amount)
    else:
        values = get_main_target(shard).values
    return get_membership(shard).sum_values(values), ExactSums.from_values(
        shard.apply_weights(values**2)[~np.isnan(values)]
    )
