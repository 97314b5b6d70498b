"""Decides which groups are published within segments.

A branch's women less its published races can be a few people, and so can one product's women less those of the only
branch that sells it. To rule out every such difference, the subjects are split into MIN_CELL_SIZE folds. Fewer
subjects than that miss at least one fold, so a combination of sums that isolates them is zero on that whole fold. A
sum is therefore safe if, on every fold, it is linearly independent of the sums that are already published.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import linalg, sparse

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.membership import get_cells
from lookback.analysis.output import CellTable
from lookback.analysis.segments import (
    EXPECTED_COUNT_SCALE,
    SegmentTable,
    count_expected_subjects,
    get_segment_table,
    select_segments,
)
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, IntArray

_SegmentGroup = tuple[GroupKey, GroupKey]  # a segment, and a group within it

_RANK_TOLERANCE = 1e-6  # of a squared distance, in which a subcell has a weight of 1
_MAX_BASIS_SIZE = 2_000


def suppress_segments(context: AuditContext, measures: Sequence[RawMeasure]) -> None:
    """Withhold each measure of a segment whose group or reference cannot be published. Earlier measures go first."""
    measures = [measure for measure in measures if measure.segment and not (measure.withheld or measure.subset)]
    _suppress_unsafe_measures(measures, partial(_mark_safe_candidates, context))
    for attribute in context.system.estimated:
        estimated = [measure for measure in measures if attribute in (measure.group or ()) and not measure.withheld]
        _suppress_unsafe_measures(estimated, partial(_mark_safe_estimated_candidates, context, attribute))


def _suppress_unsafe_measures(
    measures: Sequence[RawMeasure], mark_safe_candidates: Callable[[list[_SegmentGroup]], BoolArray]
) -> None:
    if not measures:
        return
    cited = [[(to_group_key(m.segment), to_group_key(group)) for group in (m.reference, m.group)] for m in measures]
    candidates = list(dict.fromkeys(candidate for pair in cited for candidate in pair))
    is_safe = dict(zip(candidates, mark_safe_candidates(candidates), strict=True))
    for measure, pair in zip(measures, cited, strict=True):
        measure.withheld = not all(is_safe[candidate] for candidate in pair)


def suppress_subsets(measures: Sequence[RawMeasure]) -> None:
    """Withhold each measure whose `subset` differs from a combination of earlier ones by too few subjects."""
    measures_by_table: dict[CellTable, dict[tuple[int, ...], list[RawMeasure]]] = defaultdict(dict)
    for measure in measures:
        if measure.subset and not measure.withheld:
            measures_by_table[measure.subset.table].setdefault(measure.subset.cell_indices, []).append(measure)
    for table, measures_by_cells in measures_by_table.items():
        sums = _to_indicator_matrix([np.array(cells) for cells in measures_by_cells], len(table.subject_counts))
        published = sparse.csr_array(np.eye(table.published_codes.max() + 1))
        safe_mask = _mark_safe_sums(sums, table.published_codes, published, table.subject_counts)
        for subset_measures, is_safe in zip(measures_by_cells.values(), safe_mask, strict=True):
            for measure in subset_measures:
                measure.withheld = not is_safe


def _mark_safe_candidates(context: AuditContext, candidates: list[_SegmentGroup]) -> BoolArray:
    table, cell_masks = get_segment_table(context), _list_published_cell_masks(context)
    if len(cell_masks) > _MAX_BASIS_SIZE:
        return np.zeros(len(candidates), bool)
    published = sparse.csr_array(np.column_stack(list(cell_masks.values())), dtype=float)
    # The estimated groups of a segment add up to its total, so each of them stands for that total here.
    recorded_candidates = [
        (segment, tuple(item for item in group if item[0] not in context.system.estimated))
        for segment, group in candidates
    ]
    sums = _build_indicator_matrix(table, cell_masks, recorded_candidates)
    return _mark_safe_sums(sums, table.cell_codes, published, table.subject_counts)


def _mark_safe_estimated_candidates(
    context: AuditContext, attribute: str, candidates: list[_SegmentGroup]
) -> BoolArray:
    """Apply the test for recorded groups to the expected subjects of each group of `attribute` in each subcell."""
    counts, values_by_field = count_expected_subjects(context, attribute), select_segments(context)
    names = [*context.system.estimated[attribute].group_names, UNKNOWN_GROUP]
    group_codes, subcells = np.nonzero(counts.to_numpy().T)
    # Rounding the running total keeps each group's size, however many subcells have a fraction of a subject.
    subject_counts = np.diff(counts.to_numpy()[subcells, group_codes].cumsum() // EXPECTED_COUNT_SCALE, prepend=0)
    codes_by_field = {field: counts.index.get_level_values(i)[subcells] for i, field in enumerate(values_by_field)}
    rows = [
        np.flatnonzero(
            (codes_by_field[field] == values_by_field[field].index(value)) & (group_codes == names.index(name))
        )
        for ((field, value),), ((_, name),) in candidates
    ]
    published = sparse.csr_array(np.eye(len(names)))
    return _mark_safe_sums(_to_indicator_matrix(rows, len(subcells)), group_codes, published, subject_counts)


def _mark_safe_sums(
    sums: sparse.csr_array, cell_codes: IntArray, published: sparse.csr_array, subject_counts: IntArray
) -> BoolArray:
    """Return the mask of the columns of `sums`, which is by subcell, that can be published in their order."""
    # The first matrix is that of all subcells. A sum that is dependent on it follows from the published ones anyway.
    residuals = np.array(
        [
            _compute_residual_gram_matrix(sums[mask], cell_codes[mask], published)
            for mask in (np.ones(len(cell_codes), bool), *_assign_folds(subject_counts))
        ]
    )
    # A Cholesky factorization of each matrix, which skips the unsafe columns.
    factors, safe_mask = np.zeros_like(residuals), np.ones(sums.shape[1], bool)
    for index in range(sums.shape[1]):
        previous = factors[:, index:, :index]
        column = residuals[:, index:, index] - (previous @ previous[:, 0, :, None])[..., 0]
        independent_mask = column[:, 0] > _RANK_TOLERANCE
        if independent_mask.all():
            factors[:, index:, index] = column / np.sqrt(column[:, :1])
        else:
            safe_mask[index] = not independent_mask[0]
    return safe_mask


def _list_published_cell_masks(context: AuditContext) -> dict[GroupKey, BoolArray]:
    """Return the mask of the protected cells in the total and in each published group or intersection."""
    margins = get_contingency_table(context).margins
    return {(): np.ones(len(get_cells(context)), bool)} | {
        to_group_key(margin.groups[index]): margin.group_codes == index
        for margin in margins
        for index in np.flatnonzero(margin.publishable_mask)
    }


def _build_indicator_matrix(
    table: SegmentTable, cell_masks: dict[GroupKey, BoolArray], candidates: list[_SegmentGroup]
) -> sparse.csr_array:
    """Return a matrix with a row for each subcell, which is 1 in the column of each candidate that includes it."""
    rows = []
    for ((field, value),), group in candidates:
        subcells = np.flatnonzero(table.codes_by_field[field] == table.values_by_field[field].index(value))
        rows.append(subcells[cell_masks[group][table.cell_codes[subcells]]])
    return _to_indicator_matrix(rows, len(table.cell_codes))


def _to_indicator_matrix(rows: list[IntArray], row_count: int) -> sparse.csr_array:
    """Return a matrix with a column for each element of `rows`, which is 1 at those indices."""
    columns = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    shape = (row_count, len(rows))
    return sparse.csr_array((np.ones(len(columns)), (np.concatenate(rows), columns)), shape)


def _assign_folds(subject_counts: IntArray) -> BoolArray:
    """Assign the subjects round-robin. Return, for each fold, the mask of the subcells that have a subject in it."""
    first_folds = np.cumsum(subject_counts) - subject_counts
    return np.asarray((np.arange(MIN_CELL_SIZE)[:, None] - first_folds) % MIN_CELL_SIZE < subject_counts)


def _compute_residual_gram_matrix(
    sums: sparse.csr_array, cell_codes: IntArray, published: sparse.csr_array
) -> FloatArray:
    """Return the Gram matrix of the columns of `sums`, after projecting out those of `published`, which is by cell."""
    row_count = len(cell_codes)
    to_cells = sparse.csr_array(
        (np.ones(row_count), (cell_codes, np.arange(row_count))), (published.shape[0], row_count)
    )
    published_gram = (published.T @ (to_cells @ to_cells.T) @ published).toarray()
    factor, pivots, rank, _ = linalg.lapack.dpstrf(published_gram, tol=_RANK_TOLERANCE, lower=True)
    cross_products = (published.T @ (to_cells @ sums)).toarray()[pivots[:rank] - 1]
    projections = linalg.solve_triangular(factor[:rank, :rank], cross_products, lower=True)
    return np.asarray((sums.T @ sums).toarray() - projections.T @ projections)
