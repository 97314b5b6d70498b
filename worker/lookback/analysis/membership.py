"""Assigns decisions to cells: the combinations of all protected attributes that occur in the period."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis.categories import CategoricalColumn, pool_rare_categories
from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.grouped_sums import GroupedSums, sum_by_code
from lookback.analysis.subjects import count_subjects_by_code
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.stats.arrays import BoolArray, IntArray, filter_rows, reindex_codes, to_narrow_codes
from lookback.stats.weighted_counts import WeightedCounts

_MAX_CODE_COUNT = np.iinfo(np.intp).max


@dataclass(frozen=True)
class Membership:
    """The cell of each row of a shard. Every method returns a mergeable statistic whose first axis is the cell."""

    shard: Shard
    cell_codes: IntArray
    cell_count: int

    def count_rows(self, row_mask: BoolArray | None = None) -> IntArray:
        return np.bincount(filter_rows(self.cell_codes, row_mask), minlength=self.cell_count)

    def count_weighted(self, row_mask: BoolArray | None = None) -> WeightedCounts:
        """Return `count_rows` with the rows' `log.weight`. Every rate is computed from these."""
        weight_terms = self.shard.weight_terms
        weight_terms = None if weight_terms is None else filter_rows(weight_terms, row_mask)
        return WeightedCounts.from_codes(filter_rows(self.cell_codes, row_mask), self.cell_count, weight_terms)

    def count_subjects(self, row_mask: BoolArray | None = None) -> IntArray:
        return count_subjects_by_code(self.shard, self.cell_codes, self.cell_count, row_mask)

    def count_by_code(self, codes: NDArray[Any], code_count: int) -> list[WeightedCounts]:
        """Return `count_weighted` for each of `codes`, which run from 0 to `code_count` - 1."""
        flat_codes = self.cell_codes * code_count + codes.astype(np.intp)
        counts = WeightedCounts.from_codes(flat_codes, self.cell_count * code_count, self.shard.weight_terms)
        return [counts[code::code_count] for code in range(code_count)]

    def sum_values(self, values: NDArray[Any]) -> GroupedSums:
        """Sum `values`, skipping NaN."""
        return sum_by_code(self.shard, values, self.cell_codes, self.cell_count)


def get_membership(shard: Shard) -> Membership:
    return Membership(shard, _get_cell_codes(shard).astype(np.intp), len(get_cells(shard.context)))


@cache_per_audit
def _get_cell_codes(shard: Shard) -> NDArray[np.signedinteger]:
    cell_index, (local_codes, local_index) = _count_by_cell(shard.context).index, _factorize_shard(shard)
    if local_index.equals(cell_index):
        return local_codes
    return to_narrow_codes(cell_index.get_indexer(local_index), len(cell_index)).take(local_codes)


@cache_per_audit
def get_cells(context: AuditContext) -> pd.DataFrame:
    """Return one row for each cell, with a categorical column for each protected attribute."""
    index = _count_by_cell(context).index
    template = get_protected_groups(context.create_empty_shard())
    columns = {
        attribute: pd.Categorical.from_codes(index.get_level_values(level), dtype=template[attribute].dtype)
        for level, attribute in enumerate(template)
    }
    return pd.DataFrame(columns, index=range(len(index)))


@cache_per_audit
def get_protected_groups(shard: Shard) -> pd.DataFrame:
    """Return each row's group for each protected attribute. Rare groups are pooled, unless the system names them."""
    columns = {}
    for attribute, spec in shard.system.protected.items():
        declared = [*spec.bin_labels, *spec.groups, *spec.not_reference, spec.reference or "", UNKNOWN_GROUP]
        columns[attribute] = pool_rare_categories(shard, CategoricalColumn("groups", attribute), declared)
    return pd.DataFrame(columns, index=shard.decisions.groups.index, copy=False)


def factorize_intersections(categories: pd.DataFrame) -> tuple[IntArray, pd.DataFrame]:
    """Number the combinations of categories that occur, in category order. Return each row's code, and the uniques."""
    codes, code_count = np.zeros(len(categories), np.intp), 1
    for _, column in categories.items():
        radix = len(column.array.categories) + 1
        if code_count * radix > _MAX_CODE_COUNT:
            codes, distinct_codes = reindex_codes(codes, code_count)
            code_count = len(distinct_codes)
        codes *= radix
        codes += column.array.codes
        codes += 1  # 0 is null
        code_count *= radix
    codes, distinct_codes = reindex_codes(codes, code_count)
    example_rows = np.zeros(len(distinct_codes), np.intp)
    example_rows[codes] = np.arange(len(codes))
    return codes, categories.take(example_rows).reset_index(drop=True)


@cache_per_audit
def _factorize_shard(shard: Shard) -> tuple[NDArray[np.signedinteger], pd.MultiIndex]:
    codes, cells = factorize_intersections(get_protected_groups(shard))
    return to_narrow_codes(codes, len(cells)), _index_by_codes(cells)


@statistic
def _count_by_cell(shard: Shard) -> pd.Series:
    codes, index = _factorize_shard(shard)
    return pd.Series(np.bincount(codes), index)


def _index_by_codes(cells: pd.DataFrame) -> pd.MultiIndex:
    """Return an index of each attribute's codes. The last level is constant, for a system without attributes."""
    levels = [column.array.codes for _, column in cells.items()]
    return pd.MultiIndex.from_arrays([*levels, np.zeros(len(cells), np.int8)])
