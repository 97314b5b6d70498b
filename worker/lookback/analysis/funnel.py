"""The population of a funnel's stages, which also has the candidates who withdrew or are pending."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from lookback.analysis.categories import CategoricalColumn, find_rare_categories
from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.records.decisions import Decisions
from lookback.stats.arrays import BoolArray


@cache_per_audit
def get_funnel_context(context: AuditContext) -> AuditContext:
    """Return `context` with its unfinished applications, for which the main target has no eligible row.

    Those in a group that is undersized or excluded in `context` are omitted, so that both have the same groups.
    """

    def mark_common_groups(unfinished: Decisions) -> BoolArray:
        row_mask = np.ones(len(unfinished), bool)
        for attribute, groups in unfinished.groups.items():
            row_mask &= ~groups.isin(find_rare_categories(context, CategoricalColumn("groups", attribute))).to_numpy()
        return row_mask

    funnel = append_unfinished(context, mark_common_groups)
    funnel.suppressed_groups = context.suppressed_groups
    return funnel


def append_unfinished(context: AuditContext, mark_rows: Callable[[Decisions], BoolArray]) -> AuditContext:
    """Return a context that also has the unfinished applications that `mark_rows` marks."""

    def append_to_shard(shard: Shard) -> Decisions:
        decisions = shard.decisions
        assert decisions.unfinished is not None
        added = decisions.unfinished.select_rows(mark_rows(decisions.unfinished))
        log, groups = _align_categories(added.log, decisions.log), _align_categories(added.groups, decisions.groups)
        return replace(Decisions.concat([decisions, replace(added, log=log, groups=groups)]), unfinished=None)

    has_unfinished = context.create_empty_shard().decisions.unfinished is not None
    return context.transform_decisions(append_to_shard) if has_unfinished else context


def _align_categories(frame: pd.DataFrame, template: pd.DataFrame) -> pd.DataFrame:
    categorical_columns = template.select_dtypes("category").items()
    return frame.assign(**{name: frame[name].cat.set_categories(c.cat.categories) for name, c in categorical_columns})
