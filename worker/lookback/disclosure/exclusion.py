"""Excludes from every measure the subjects whom subtraction between tables would otherwise isolate."""

import numpy as np

from lookback.analysis import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.membership import get_cells, get_membership
from lookback.disclosure.filtering import exclude_rows
from lookback.disclosure.masking import is_masked
from lookback.disclosure.published_sums import PublishedSums
from lookback.disclosure.statutory import has_isolated_statutory_cells, mark_isolated_statutory_rows
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, IntArray


def exclude_isolated_subjects(context: AuditContext) -> AuditContext:
    """Return `context` without its isolated subjects. This repeats, because an exclusion can isolate others."""
    while context.decision_count:
        if _find_isolated_cells(context).any():
            context = exclude_rows(context, _mark_isolated_rows)
        elif has_isolated_statutory_cells(context):
            context = exclude_rows(context, mark_isolated_statutory_rows)
        else:
            break
    return context


@cache_per_audit
def _find_isolated_cells(context: AuditContext) -> BoolArray:
    """Return the cells of each attribute's undersized groups, if those have too few subjects together.

    The total less the attribute's other groups would be exactly these subjects. If all of an attribute's groups are
    undersized, no group is published to subtract from the total.
    """
    isolated_cells = np.zeros(len(get_cells(context)), bool)
    for margin in get_contingency_table(context).single_margins:
        undersized_mask = margin.subject_counts < MIN_CELL_SIZE
        if not undersized_mask.all() and margin.subject_counts[undersized_mask].sum() < MIN_CELL_SIZE:
            isolated_cells |= undersized_mask[margin.group_codes]
    if not isolated_cells.any():
        isolated_cells[_find_cells_between_attributes(context)] = True
    return isolated_cells


def _find_cells_between_attributes(context: AuditContext) -> IntArray:
    """Return cells with too few subjects that the groups of several attributes isolate.

    If nearly all Hispanic subjects speak Spanish and nobody else does, the two groups differ by the exceptions.
    """
    sizes, margins = _count_subjects_by_cell(context), get_contingency_table(context).single_margins
    cell_indices = np.flatnonzero(sizes)
    if len(margins) < 2 or sizes[cell_indices].min() >= MIN_CELL_SIZE or sizes.sum() < MIN_CELL_SIZE:
        return cell_indices[:0]
    sums = PublishedSums(sizes[cell_indices], [np.ones(len(cell_indices), bool)])
    for margin in margins:
        for index in np.flatnonzero(margin.subject_counts >= MIN_CELL_SIZE):
            if not is_masked(margin.groups[index]):
                sums.add(margin.group_codes[cell_indices] == index)
    return cell_indices[sums.find_isolated_cells()]


@statistic
def _count_subjects_by_cell(shard: Shard) -> IntArray:
    return get_membership(shard).count_subjects()


def _mark_isolated_rows(shard: Shard) -> BoolArray:
    return _find_isolated_cells(shard.context)[get_membership(shard).cell_codes]
