"""Counts decisions by protected cell and by segment: a value of a `fairness.segments` field, or a window of dates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.contingency import Margin
from lookback.analysis.date_windows import get_window_column, list_date_windows
from lookback.analysis.membership import factorize_intersections, get_membership
from lookback.analysis.sampling import mark_representative_rows
from lookback.analysis.subjects import count_subjects_by_code
from lookback.analysis.targets import get_main_target
from lookback.results import MIN_CELL_SIZE
from lookback.results.measures import DATE_FIELD
from lookback.stats.arrays import IntArray, filter_rows
from lookback.stats.merging import merge_statistics
from lookback.stats.weighted_counts import WeightedCounts, select_weight_terms

MIN_SEGMENT_GROUP_SIZE = 30  # decisions of one group in one segment
MAX_SEGMENTS_PER_FIELD = 200
EXPECTED_COUNT_SCALE = 2**20  # integer sums merge exactly


@dataclass(frozen=True)
class SegmentTable:
    """The subcells of a period: each combination of a protected cell and a value of every field that occurs."""

    values_by_field: dict[str, list[str]]
    codes_by_field: dict[str, IntArray]  # each subcell's index into the field's values, or -1 for any other value
    cell_codes: IntArray
    favourable_counts: WeightedCounts
    eligible_counts: WeightedCounts
    subject_counts: IntArray  # each subject counts in only one of its subcells

    def sum_by_segment_and_group(self, field: str, margin: Margin, by_subcell: WeightedCounts) -> WeightedCounts:
        """Return a row for each value of `field`, and a last row for the decisions with any other value."""
        shape = len(self.values_by_field[field]) + 1, len(margin.groups)
        codes = np.ravel_multi_index((self.codes_by_field[field], margin.group_codes[self.cell_codes]), shape, "wrap")
        return WeightedCounts(by_subcell.sum_by_code(codes, shape[0] * shape[1]).sums.reshape(-1, *shape))


@dataclass(frozen=True)
class _SubcellCounts:
    table: pd.DataFrame  # the subjects, then the `WeightedCounts.sums` of the favourable and of the eligible decisions

    def merge(self, other: Self) -> Self:
        table = pd.concat([self.table, other.table])
        return type(self)(table.groupby(level=list(range(table.index.nlevels))).sum())


def list_segment_fields(context: AuditContext) -> list[str]:
    return list(context.create_empty_shard().decisions.segments)


@cache_per_audit
def list_large_values(context: AuditContext, field: str) -> list[str]:
    """Return the values of `field` that have enough decisions and subjects for two groups, largest first."""
    values = _get_column(context.create_empty_shard(), field).categories
    decision_counts, subject_counts = _count_by_value(context, field)
    indices = np.flatnonzero((decision_counts >= 2 * MIN_SEGMENT_GROUP_SIZE) & (subject_counts >= 2 * MIN_CELL_SIZE))
    return list(values[indices[np.argsort(-decision_counts[indices], kind="stable")]])


@cache_per_audit
def get_segment_table(context: AuditContext) -> SegmentTable:
    """Return the table for a system that has at least one segment field."""
    counts, values_by_field = _count_by_subcell(context).table, select_segments(context)
    cell_codes, *codes = (counts.index.get_level_values(i).to_numpy(np.intp) for i in range(counts.index.nlevels))
    subject_counts, *columns = counts.to_numpy().T
    favourable, eligible = map(WeightedCounts, np.split(np.array(columns, float), 2))
    codes_by_field = dict(zip(values_by_field, codes, strict=True))
    return SegmentTable(
        values_by_field, codes_by_field, cell_codes, favourable, eligible, subject_counts.astype(np.intp)
    )


@cache_per_audit
def select_segments(context: AuditContext) -> dict[str, list[str]]:
    """Return the values of each field that are compared. The windows of dates are the last field."""
    fields = [*list_segment_fields(context), *([DATE_FIELD] if list_date_windows(context) else [])]
    return {field: list_large_values(context, field)[:MAX_SEGMENTS_PER_FIELD] for field in fields}


def get_segment_codes(shard: Shard, field: str) -> IntArray:
    """Return each row's index into the compared values of `field`, or -1 for any other value."""
    return np.asarray(_select_column(shard, field).codes, np.intp)


@statistic
def count_expected_subjects(shard: Shard, attribute: str) -> pd.DataFrame:
    """Return the expected subjects of each estimated group, in units of 1 / EXPECTED_COUNT_SCALE.

    The index has a level of `get_segment_codes` for each field. The last column is for rows without an estimate.
    """
    estimates = shard.decisions.estimates[attribute]
    probabilities = np.column_stack([estimates.probabilities, ~estimates.known_mask])
    counts = np.ceil(probabilities * EXPECTED_COUNT_SCALE).astype(np.int64) * mark_representative_rows(shard)[:, None]
    codes = [get_segment_codes(shard, field) for field in select_segments(shard.context)]
    return merge_statistics([pd.DataFrame(counts, pd.MultiIndex.from_arrays(codes))])


def _get_column(shard: Shard, field: str) -> pd.Categorical:
    segments = shard.decisions.segments
    return segments[field].array if field in segments else get_window_column(shard)


def _select_column(shard: Shard, field: str) -> pd.Categorical:
    return _get_column(shard, field).set_categories(select_segments(shard.context)[field])


@statistic
def _count_by_value(shard: Shard, field: str) -> tuple[IntArray, IntArray]:
    """Return the numbers of decisions and of subjects with each value of `field`."""
    values = _get_column(shard, field)
    codes, value_count = values.codes, len(values.categories)
    decision_counts = np.bincount(filter_rows(codes, codes >= 0), minlength=value_count)
    return decision_counts, count_subjects_by_code(shard, codes, value_count)


@statistic
def _count_by_subcell(shard: Shard) -> _SubcellCounts:
    membership, target = get_membership(shard), get_main_target(shard)
    columns = [pd.Categorical.from_codes(membership.cell_codes, range(membership.cell_count), validate=False)]
    columns += [_select_column(shard, field) for field in select_segments(shard.context)]
    codes, subcells = factorize_intersections(pd.DataFrame(dict(enumerate(columns))))
    sums = [
        WeightedCounts.from_codes(
            filter_rows(codes, mask), len(subcells), select_weight_terms(shard.weight_terms, mask)
        ).sums
        for mask in (target.favourable, target.eligible)
    ]
    counts = np.vstack(
        [np.bincount(filter_rows(codes, mark_representative_rows(shard)), minlength=len(subcells)), *sums]
    ).T
    index = pd.MultiIndex.from_arrays([column.array.codes for _, column in subcells.items()])
    return _SubcellCounts(pd.DataFrame(counts, index))
