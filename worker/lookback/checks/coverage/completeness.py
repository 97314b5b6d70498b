"""Measures unreadable features, unknown groups and known outcomes."""

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.categories import CategoricalColumn, count_by_category
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.proportions import estimate_overall
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.stats.rates import estimate_proportion


def measure_missing_values(context: AuditContext) -> CheckOutput:
    """Yield the unreadable rates on the population of replay, and the unknown rates on all decisions."""
    for feature, count in _count_unreadable(context).items():
        fields = estimate_proportion(count, context.decision_count)
        yield RawMeasure("coverage", "unreadable_rate", feature=feature, population="records", **fields)
    all_records = context.unfiltered or context
    for attribute in context.system.protected:
        counts = count_by_category(all_records, CategoricalColumn("groups", attribute))["decisions"]
        fields = estimate_proportion(counts.get(UNKNOWN_GROUP, 0), all_records.decision_count)
        yield RawMeasure("coverage", "unknown_rate", feature=attribute, population="records", **fields)
    for attribute in context.system.estimated:
        fields = estimate_proportion(_count_unestimated(all_records, attribute), all_records.decision_count)
        yield RawMeasure("coverage", "unknown_rate", feature=attribute, population="records", **fields)


def measure_labelled_rate(context: AuditContext) -> CheckOutput:
    if context.system.outcome is None:
        return
    cohort = get_mature_cohort(context)
    if cohort.context.decision_count:
        # Not a count of records: if only approved subjects have outcomes, a known outcome discloses the decision.
        fields = estimate_overall(cohort.context, _sum_labelled(cohort.context))
    else:
        fields = {"count": 0, "n": 0, "population": "records"}
    yield from cohort.label_output([RawMeasure("coverage", "labelled_rate", **fields)])


@statistic
def _count_unreadable(shard: Shard) -> dict[str, int]:
    return {feature: int(np.count_nonzero(mask)) for feature, mask in shard.decisions.unreadable.items()}


@statistic
def _count_unestimated(shard: Shard, attribute: str) -> int:
    return int(np.count_nonzero(~shard.decisions.estimates[attribute].known_mask))


@statistic
def _sum_labelled(shard: Shard) -> GroupedSums:
    return sum_overall(shard, ~np.isnan(shard.decisions.get_column("outcome")))
