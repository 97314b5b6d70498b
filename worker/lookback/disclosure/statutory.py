"""Limits what the tables of Local Law 144 disclose to the categories that the law requires.

Those tables publish every pair of a required sex and a required race, at any size. So a pair with any other
category follows by subtraction, and so does any difference between their population and that of the other checks.
"""

from itertools import compress, product

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.categories import RARE_CATEGORY, CategoricalColumn, list_pooled_categories, pool_rare_categories
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.statutory import find_statutory_attributes, has_statutory_tables, list_statutory_categories
from lookback.analysis.subjects import count_subjects_by_code
from lookback.disclosure.filtering import exclude_rows, find_excluded_decisions, get_keys, mark_absent_groups, mark_keys
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, IntArray


def select_statutory_population(source: AuditContext, prepared: AuditContext) -> AuditContext:
    """Return the rows of `source` that are in `prepared`, and each required category or pair that it lacks."""
    if prepared is source or not has_statutory_tables(source.system):
        return source
    excluded = find_excluded_decisions(source, prepared)
    attributes = find_statutory_attributes(source.system)
    statutory_masks = [excluded.groups[name].isin(list_statutory_categories(source, name)) for name in attributes]
    pairs = pd.MultiIndex.from_frame(excluded.groups[attributes].astype(object))
    required_mask = np.all(statutory_masks, axis=0) & ~pairs.isin(_list_pairs(prepared))
    for attribute, statutory_mask in zip(attributes, statutory_masks, strict=True):
        required_mask |= statutory_mask.to_numpy() & mark_absent_groups(excluded, attribute, prepared)
    if required_mask.all():
        return source
    return exclude_rows(source, lambda shard: mark_keys(shard, get_keys(excluded)[~required_mask]))


def _list_pairs(context: AuditContext) -> list[tuple[str, str]]:
    """Return the pairs of a sex and a race that have decisions."""
    sexes, races = (list_pooled_categories(context, *axis) for axis in _list_axes(context))
    subject_counts = _count_subjects_by_pair(context, len(sexes) * len(races))
    return list(compress(product(sexes, races), subject_counts))


def has_isolated_statutory_cells(context: AuditContext) -> bool:
    return has_statutory_tables(context.system) and bool(_find_isolated_pairs(context).any())


def mark_isolated_statutory_rows(shard: Shard) -> BoolArray:
    return np.asarray(_find_isolated_pairs(shard.context)[_get_pair_codes(shard)])


@cache_per_audit
def _find_isolated_pairs(context: AuditContext) -> BoolArray:
    """Return the mask of the undersized pairs of a sex and a race that the law does not require."""
    sex_mask, race_mask = (_mark_optional_categories(context, *axis) for axis in _list_axes(context))
    subject_counts = _count_subjects_by_pair(context, len(sex_mask) * len(race_mask))
    undersized_mask = (subject_counts > 0) & (subject_counts < MIN_CELL_SIZE)
    return np.asarray(np.logical_or.outer(sex_mask, race_mask).ravel() & undersized_mask)


def _mark_optional_categories(context: AuditContext, column: CategoricalColumn, exempt: list[str]) -> BoolArray:
    """Return the mask of the categories that are not the law's. If under two are recognized, any named one may be."""
    categories, required = pd.Index(list_pooled_categories(context, column, exempt)), set(exempt) - {UNKNOWN_GROUP}
    return np.asarray(
        ~categories.isin(required) if len(required) > 1 else categories.isin([RARE_CATEGORY, UNKNOWN_GROUP])
    )


def list_statutory_margins(context: AuditContext) -> list[Margin]:
    """Return the margins whose groups the tables publish, directly or by subtraction."""
    attributes = set(find_statutory_attributes(context.system)) if has_statutory_tables(context.system) else set()
    return [margin for margin in get_contingency_table(context).margins if attributes.issuperset(margin.attributes)]


@cache_per_audit
def _list_axes(context: AuditContext) -> list[tuple[CategoricalColumn, list[str]]]:
    """Return the column of the sex and of the race, each with the categories that are never pooled."""
    return [
        (CategoricalColumn("groups", attribute), [*list_statutory_categories(context, attribute), UNKNOWN_GROUP])
        for attribute in find_statutory_attributes(context.system)
    ]


@cache_per_audit
def _get_pair_codes(shard: Shard) -> IntArray:
    sexes, races = (pool_rare_categories(shard, *axis) for axis in _list_axes(shard.context))
    return np.asarray(sexes.codes.astype(np.intp) * len(races.categories) + races.codes)


@statistic
def _count_subjects_by_pair(shard: Shard, pair_count: int) -> IntArray:
    return count_subjects_by_code(shard, _get_pair_codes(shard), pair_count)
