"""Accounts for the records of a period that are not among its decisions."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config.values import normalize_category
from lookback.records.id_reuse import ReuseDetector
from lookback.records.label_mapping import MIN_EVIDENCE_COUNT
from lookback.records.multiplicity import get_repeat_counts
from lookback.records.parsing import columns
from lookback.records.partitions import (
    aggregate_partitions,
    assign_columns,
    concat_frames,
    get_row_keys,
    iter_results,
    map_partitions,
    mark_sampled_keys,
)
from lookback.results.manifest import RepeatedRecords

Bounds = tuple[datetime, datetime]  # in UTC; the end is exclusive

MAX_FITTED_VERSIONS = 250_000  # above this, the probability of equal values is estimated on a hash sample of the ids


def match_filter(rows: pd.DataFrame, where: Mapping[str, str]) -> NDArray[np.bool_]:
    mask = np.ones(len(rows), bool)
    for field, value in where.items():
        matches = columns.map_categories(rows[f"where:{field}"].array, normalize_category(value).__eq__)
        mask &= matches == 1 if normalize_category(value) else np.isnan(matches)
    return mask


def match_period(times: pd.Series, bounds: Bounds | None) -> NDArray[np.bool_]:
    if bounds is None:
        return np.ones(len(times), bool)
    start, end = (bound.replace(tzinfo=None) for bound in bounds)
    return np.asarray((times >= start) & (times < end))


def count_repeated_records(
    partitions: Sequence[pd.DataFrame],
    bounds: Bounds | None,
    where: Mapping[str, str],
    id_count: int,
    decision_count: int,
) -> RepeatedRecords:
    """Count the records within `bounds` that match `where` and share their id with another record.

    `partitions` have every version of the ids that have several. Under `log.count` a record counts as its decisions, so
    the period's `id_count` and `decision_count` differ.
    """
    if not any(map(len, partitions)):
        return RepeatedRecords()
    partitions = map_partitions(partial(_select_versions, bounds=bounds, where=where), partitions)
    if not (version_count := sum(map(len, partitions))):
        return RepeatedRecords()
    same_period_count, earlier_period_count, later_version_count = aggregate_partitions(_count_versions, partitions)

    def sample_versions(versions: pd.DataFrame) -> pd.DataFrame:
        return versions[mark_sampled_keys(get_row_keys(versions), MAX_FITTED_VERSIONS, version_count)]

    sample = concat_frames(iter_results(sample_versions, partitions))
    detector = ReuseDetector.from_versions(sample, (id_count + later_version_count) * len(sample) / version_count)

    def count_reused(versions: pd.DataFrame) -> tuple[int, int]:
        # Of the copies that differ only in a filter field or a count, the first is kept.
        labels, evidence_count = detector.find_reused_versions(versions.sort_values("size", ascending=False))
        return int(versions["size"].loc[labels].sum()), evidence_count

    reused_count, evidence_count = aggregate_partitions(count_reused, partitions)
    max_reused_count = decision_count + same_period_count + earlier_period_count
    reused_count = min(reused_count, max_reused_count) if evidence_count >= MIN_EVIDENCE_COUNT else 0
    return RepeatedRecords(same_period_count, earlier_period_count, reused_count)


def _select_versions(versions: pd.DataFrame, bounds: Bounds | None, where: Mapping[str, str]) -> pd.DataFrame:
    """Return the versions of the ids that have one within `bounds`, which are all that a run reads, with these columns:

    `is_selected`, whether it is within `bounds` and matches `where`; `size`, its decisions if it is selected; and
    `has_period`, whether its id's decision is within `bounds`.
    """
    in_period = pd.Series(match_period(versions["time"], bounds), versions.index)
    versions = versions[in_period.groupby(versions["id"]).transform("any").to_numpy(bool)]
    is_selected = in_period[versions.index].to_numpy() & match_filter(versions, where)
    repeat_counts = get_repeat_counts(versions)
    return assign_columns(
        versions,
        is_selected=is_selected,
        size=is_selected * (1 if repeat_counts is None else repeat_counts),
        has_period=match_period(versions.groupby("id")["time"].transform("min"), bounds),
    )


def _count_versions(versions: pd.DataFrame) -> tuple[int, int, int]:
    """Count the repeats of the period's decisions, those of earlier decisions, and the records of both kinds."""
    own_sizes = versions[["id", "size"]][versions["is_selected"] & versions["has_period"]].groupby("id")["size"]
    return (
        int(own_sizes.sum().sum() - own_sizes.max().sum()),
        int(versions["size"][~versions["has_period"]].sum()),
        int(versions["is_selected"].sum()) - own_sizes.ngroups,
    )
