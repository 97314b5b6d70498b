"""Overrides by direction, which is the decision that they make, by reason and by author."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, RawMeasure, Shard, cache_per_audit, statistic
from lookback.analysis.categories import RARE_CATEGORY
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import DECISION_CLASSES, DecisionClass, mark_decision_class
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.context import aggregate_shards
from lookback.analysis.grouped_sums import GroupedSums, sum_by_code
from lookback.analysis.scoring.overrides import can_detect_overrides, get_implied_decisions
from lookback.analysis.subjects import count_subjects_by_code
from lookback.checks.validation.partitions import Partition, build_subsets
from lookback.config.values import normalize_category
from lookback.records.parsing.columns import map_categories
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.validation import OVERRIDE_FIELDS
from lookback.stats.arrays import BoolArray, IntArray
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_MAX_VALUES = 50
_NULL_LABEL = "not recorded"


def measure_override_rates(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the overrides of each kind, as a proportion of the scores that imply the other decision."""
    if not can_detect_overrides(context):
        if _list_fields(context):
            yield RawMeasure(
                "validation", "side_override_rate", missing="the final decision, the score and its cut-off"
            )
        return
    for direction in DECISION_CLASSES:
        partitions = _list_partitions(context, context, direction)
        if not (trials := _count_overridable(context, direction)).rows:
            continue
        subsets = build_subsets(context, partitions[::-1], partial(_mark_overrides, direction=direction))
        design_effect = compute_design_effect(context)
        for partition in partitions:
            sums = aggregate_shards(context, partial(_count_parts, partition=partition))
            for index in np.flatnonzero(sums.row_counts).tolist():
                yield RawMeasure(
                    "validation",
                    "side_override_rate",
                    population="adverse",
                    descriptive="segment" in partition.keys[index],
                    subject_count=int(sums.subject_counts[index]),
                    subset=subsets[partition][index],
                    **partition.keys[index],
                    **estimate_weighted_proportion(WeightedRate(sums.counts[index], trials), 0.95, design_effect),
                )


def list_override_partitions(audited: AuditContext, context: AuditContext) -> list[Partition]:
    """Return partitions of the overrides of `context`, whose parts have the same keys as those of `audited`."""
    directions = DECISION_CLASSES if can_detect_overrides(context) else ()
    return [partition for direction in directions for partition in _list_partitions(audited, context, direction)]


def _list_partitions(audited: AuditContext, context: AuditContext, direction: DecisionClass) -> list[Partition]:
    """Return one part for all overrides in `direction`, and then a partition of them by each declared field."""
    total = Partition([{"scenario": direction}], lambda shard: _mark_overrides(shard, direction).astype(np.intp) - 1)
    return [total, *(_build_field_partition(audited, direction, field) for field in _list_fields(context))]


def _list_fields(context: AuditContext) -> list[str]:
    return [field for field in OVERRIDE_FIELDS if getattr(context.system.log, field)]


def _build_field_partition(audited: AuditContext, direction: DecisionClass, field: str) -> Partition:
    """Name the values that enough subjects have in the audited period or in the mature cohort, and pool the rest."""
    spellings: dict[str, str] = {}
    for context in (audited, get_mature_cohort(audited).context):
        counts = _count_by_value(context, direction, field).sort_values(ascending=False, kind="stable")
        for value in counts.index[counts >= MIN_CELL_SIZE][:_MAX_VALUES]:
            spellings.setdefault(normalize_category(value), value)
    for label in (RARE_CATEGORY, _NULL_LABEL):
        spellings[label] = spellings.pop(label, label)
    index_by_key = {key: index for index, key in enumerate(spellings)}
    null_keys = set(map(normalize_category, audited.system.log.missing))

    def get_index(key: str) -> int:
        return index_by_key.get(_NULL_LABEL if key in null_keys else key, index_by_key[RARE_CATEGORY])

    def get_codes(shard: Shard) -> IntArray:
        codes = np.nan_to_num(map_categories(shard.decisions.log[field].array, get_index), nan=get_index(_NULL_LABEL))
        return np.where(_mark_overrides(shard, direction), codes.astype(np.intp), -1)

    return Partition([{"scenario": direction, "segment": {field: value}} for value in spellings.values()], get_codes)


@cache_per_audit
def _mark_overrides(shard: Shard, direction: DecisionClass) -> BoolArray:
    return _mark_overridable(shard, direction) & mark_decision_class(shard, direction)


def _mark_overridable(shard: Shard, direction: DecisionClass) -> BoolArray:
    return np.asarray(get_implied_decisions(shard) == (direction == "unfavourable"))


@statistic
def _count_overridable(shard: Shard, direction: DecisionClass) -> WeightedCounts:
    return shard.count_rows(_mark_overridable(shard, direction))


@statistic
def _count_by_value(shard: Shard, direction: DecisionClass, field: str) -> pd.Series:
    values = shard.decisions.log[field].array
    counts = count_subjects_by_code(shard, values.codes, len(values.categories), _mark_overrides(shard, direction))
    return pd.Series(counts, values.categories)


def _count_parts(shard: Shard, partition: Partition) -> GroupedSums:
    return sum_by_code(shard, np.ones(len(shard)), partition.get_codes(shard), len(partition.keys))
