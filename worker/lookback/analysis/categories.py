"""Whole-period counts of categorical columns, and the pooling of categories too rare to be named."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.subjects import count_subjects_by_code, has_subjects
from lookback.records.categories import Recoding
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.records.parsing.columns import relabel_categories
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import filter_rows

RARE_CATEGORY = "rare values"


class CategoricalColumn(NamedTuple):
    """The address of a categorical column in `Decisions`."""

    frame: Literal["log", "features", "groups"]
    name: str

    def get_values(self, shard: Shard) -> pd.Categorical:
        return getattr(shard.decisions, self.frame)[self.name].array


VERSION_COLUMN = CategoricalColumn("log", "version")


@statistic
def count_by_category(shard: Shard, column: CategoricalColumn) -> pd.DataFrame:
    """Return the number of `decisions` and `subjects` in each category, indexed by the sorted category names."""
    values = column.get_values(shard)
    category_count = len(values.categories)
    subject_counts = decision_counts = count_subjects_by_code(shard, values.codes, category_count)
    if has_subjects(shard):
        decision_counts = np.bincount(filter_rows(values.codes, values.codes >= 0), minlength=category_count)
    counts = {"decisions": decision_counts, "subjects": subject_counts}
    return pd.DataFrame(counts, index=values.categories)


@cache_per_audit
def find_rare_categories(context: AuditContext, column: CategoricalColumn) -> frozenset[str]:
    """Return the categories with fewer than MIN_CELL_SIZE subjects. Their names could identify those subjects."""
    subject_counts = count_by_category(context, column)["subjects"]
    return frozenset(subject_counts.index[subject_counts < MIN_CELL_SIZE])


def pool_rare_categories(shard: Shard, column: CategoricalColumn, exempt: Collection[str] = ()) -> pd.Categorical:
    """Return the column with its rare categories, except those in `exempt`, merged into RARE_CATEGORY."""
    return _plan_pooling(shard.context, column, frozenset(exempt)).recode_values(column.get_values(shard))


@cache_per_audit
def _plan_pooling(context: AuditContext, column: CategoricalColumn, exempt: frozenset[str]) -> Recoding:
    rare, dtype = find_rare_categories(context, column) - exempt, column.get_values(context.create_empty_shard()).dtype

    def pool_values(values: pd.Categorical) -> pd.Categorical:
        pooled = relabel_categories(values, lambda name: RARE_CATEGORY if name in rare else name)
        names = sorted(pooled.categories, key=lambda name: name in (RARE_CATEGORY, UNKNOWN_GROUP))
        return pooled.reorder_categories(names)

    return Recoding.from_function(dtype, np.arange(len(dtype.categories)), pool_values)


def list_pooled_categories(context: AuditContext, column: CategoricalColumn, exempt: Collection[str] = ()) -> list[str]:
    """Return the categories of `pool_rare_categories`, in the order of its codes. Some may have no decisions."""
    return list(_plan_pooling(context, column, frozenset(exempt)).dtype.categories)
