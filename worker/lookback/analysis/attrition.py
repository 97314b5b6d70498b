"""The ignored and rejected records of each group, in a form that can be published beside their totals."""

import pandas as pd

from lookback.analysis.categories import RARE_CATEGORY
from lookback.analysis.context import AuditContext, cache_per_audit
from lookback.results import MIN_CELL_SIZE, Group


@cache_per_audit
def get_attrition_tables(context: AuditContext) -> dict[str, pd.DataFrame]:
    """Return the table of `count_attrition` for each attribute. Every row has at least MIN_CELL_SIZE subjects.

    Smaller groups are pooled. If the pool is undersized too, it is added to the largest group, because the totals in
    `counts` less the other groups would isolate it.
    """
    tables = {}
    for attribute, table in context.create_empty_shard().decisions.attrition.items():
        large_mask = table["subjects"] >= MIN_CELL_SIZE
        if large_mask.any():
            has_large_pool = table["subjects"][~large_mask].sum() >= MIN_CELL_SIZE
            pool_name = RARE_CATEGORY if has_large_pool else table["subjects"].idxmax()
            tables[attribute] = table.groupby(table.index.where(large_mask, pool_name), sort=False).sum()
    return tables


def compute_usable_proportion(context: AuditContext, *groups: Group | None) -> float:
    """Return the lowest proportion of decisions that were neither rejected nor lost to a reused id.

    That is the proportion overall, or that in a category of `groups`.
    """
    counts = context.counts
    if not (unusable_count := counts.rejected + context.repeated.reused):
        return 1.0
    by_category = _compute_usable_proportions(context)
    proportions = [by_category.get(category, 1.0) for group in groups for category in (group or {}).items()]
    return min([counts.audited / (counts.audited + unusable_count), *proportions])


@cache_per_audit
def _compute_usable_proportions(context: AuditContext) -> dict[tuple[str, str], float]:
    return {
        (attribute, str(name)): 1 - row["rejected"] / (row["received"] - row["ignored"])
        for attribute, table in get_attrition_tables(context).items()
        for name, row in table.iterrows()
        if row["rejected"]
    }
