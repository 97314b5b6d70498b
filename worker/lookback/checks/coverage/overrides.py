"""Measures the overall proportion of overrides. The fairness check compares them between groups."""

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.proportions import estimate_overall
from lookback.analysis.scoring.overrides import can_detect_overrides, find_argmax_band, get_implied_decisions
from lookback.analysis.targets import get_main_target
from lookback.results.details.coverage import OverrideDetail


def measure_overrides(context: AuditContext) -> CheckOutput:
    if not can_detect_overrides(context):
        return
    band = find_argmax_band(context)
    for metric, sums in _sum_overrides(context).items():
        fields = estimate_overall(context, sums)
        if band:
            fields["detail"] = OverrideDetail(list(band))
        yield RawMeasure("coverage", metric, usable=fields["n"] / context.decision_count, **fields)


@statistic
def _sum_overrides(shard: Shard) -> dict[str, GroupedSums]:
    differences = get_main_target(shard).values - get_implied_decisions(shard)
    return {
        "override_rate": sum_overall(shard, np.abs(differences)),
        "adverse_override_rate": sum_overall(shard, np.maximum(-differences, 0)),
    }
