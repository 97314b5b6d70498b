"""Measures the favourable rate of each logged version, on its own decisions."""

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.categories import VERSION_COLUMN, list_pooled_categories, pool_rare_categories
from lookback.analysis.grouped_sums import GroupedSums, sum_by_code
from lookback.analysis.proportions import estimate_by_code
from lookback.analysis.targets import get_main_target

_NULL_VERSION = "no version"


def measure_logged_rates(context: AuditContext) -> CheckOutput:
    if not context.system.log.model_version:
        return
    for version, fields in zip(
        _list_versions(context), estimate_by_code(context, _sum_by_version(context)), strict=True
    ):
        if fields["n"]:
            yield RawMeasure(
                "versions",
                "logged_favourable_rate",
                scenario=version,
                descriptive=True,
                is_scenario_partition=True,
                omit_if_suppressed=version == _NULL_VERSION,
                **fields,
            )


def _list_versions(context: AuditContext) -> list[str]:
    """Return the pooled versions and _NULL_VERSION. Without that one, they would not partition the published total."""
    return list(dict.fromkeys([*list_pooled_categories(context, VERSION_COLUMN, context.models), _NULL_VERSION]))


@statistic
def _sum_by_version(shard: Shard) -> GroupedSums:
    versions = _list_versions(shard.context)
    codes = pool_rare_categories(shard, VERSION_COLUMN, shard.context.models).codes.astype(np.intp)
    codes[codes < 0] = versions.index(_NULL_VERSION)
    return sum_by_code(shard, get_main_target(shard).values, codes, len(versions))
