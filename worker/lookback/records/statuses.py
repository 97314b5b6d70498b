"""Labels each row of a period with its decision, and as audited, ignored or rejected."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import Cutoff
from lookback.records.derived_decisions import UNFINISHED_LABEL
from lookback.records.label_mapping import IGNORED_LABEL, LabelMapping
from lookback.records.multiplicity import AUDIT_REJECT_REASONS
from lookback.records.partitions import aggregate_partitions, assign_columns
from lookback.records.weight_grid import WeightGrid
from lookback.results import Counts
from lookback.stats.medians import RangeCounts, count_range, find_median

AUDITED, IGNORED, REJECTED = range(3)  # the values of the column `status`


def mark_status(rows: pd.DataFrame, status: int) -> NDArray[np.bool_]:
    return np.asarray(rows["status"].to_numpy() == status)


def mark_usable_rows(rows: pd.DataFrame, mapping: LabelMapping | None) -> NDArray[np.bool_]:
    """Return the mask of the rows that are neither invalid nor ignored. The others may hold any placeholder."""
    row_mask: NDArray[np.bool_] = rows["reject_code"].to_numpy() == 0
    if mapping:
        row_mask &= mapping.map_values(rows["decision"].array) != IGNORED_LABEL
    return row_mask


def resolve_cutoff(system: System, partitions: Sequence[pd.DataFrame]) -> Cutoff | None:
    """Return the cut-off of the logged score, with "median" resolved. None if there is no cut-off or no score."""
    cutoff = system.score.favourable if system.score else None
    if cutoff is None or cutoff.value is not None:
        return cutoff

    def select_scored(rows: pd.DataFrame, name: str) -> NDArray[np.float64]:
        row_mask = (rows["reject_code"] == 0) & rows["score"].notna() & (rows.get("weight", 1) > 0)
        return np.asarray(rows[name].to_numpy()[row_mask])

    select_weights = partial(select_scored, name="weight")
    grid = WeightGrid.from_partitions(partitions, select_weights) if "weight" in partitions[0] else WeightGrid(1)

    def count_scores(low: float, high: float, rows: pd.DataFrame) -> RangeCounts:
        weight_terms = None if grid.is_uniform else grid.compute_terms(select_weights(rows))
        return count_range(select_scored(rows, "score"), weight_terms, low, high)

    median = find_median(lambda low, high: aggregate_partitions(partial(count_scores, low, high), partitions))
    return None if median is None else Cutoff(cutoff.operator, median)


def assign_statuses(
    system: System, rows: pd.DataFrame, mapping: LabelMapping | None, cutoff: Cutoff | None, *, require_decision: bool
) -> pd.DataFrame:
    """Return `rows` with the columns `favourable` and `status`."""
    favourable = _label_decisions(rows, mapping, cutoff)
    is_undecided = np.isnan(favourable if system.decision or system.score else rows["amount"].to_numpy())
    rejected_mask = (rows["reject_code"].to_numpy() > 0) | (is_undecided & require_decision)
    ignored_mask = favourable == IGNORED_LABEL
    if "weight" in rows:  # a record of weight 0 is outside the sampled population
        ignored_mask |= rows["weight"].to_numpy() == 0
    statuses = np.where(rejected_mask, np.int8(REJECTED), np.where(ignored_mask, np.int8(IGNORED), np.int8(AUDITED)))
    return assign_columns(rows, favourable=favourable, status=statuses)


def count_statuses(system: System, partitions: Sequence[pd.DataFrame]) -> tuple[Counts, int]:
    """Return the counts of a period, and how many of the ignored are a funnel's unfinished applications."""
    status_counts, reject_counts, totals, unusable_counts = aggregate_partitions(_count_partition, partitions)
    conflicting_count, conflicting_outcome_count, unfinished_count = totals
    counts = Counts(
        received=int(status_counts.sum()),
        audited=int(status_counts[AUDITED]) - unfinished_count,
        ignored=int(status_counts[IGNORED]) + unfinished_count,
        rejected=int(status_counts[REJECTED]),
        conflicting=conflicting_count,
        conflicting_outcomes=conflicting_outcome_count,
        rejected_because={
            reason or _describe_undecided(system): count
            for reason, count in zip(AUDIT_REJECT_REASONS, reject_counts.tolist(), strict=True)
            if count
        },
        unusable_values={name: count for name, count in unusable_counts.items() if count},
    )
    return counts, unfinished_count


def _count_partition(rows: pd.DataFrame) -> tuple[NDArray[Any], NDArray[Any], list[int], dict[str, int]]:
    audited_mask = mark_status(rows, AUDITED)
    unfinished_mask = audited_mask & (rows["favourable"].to_numpy() == UNFINISHED_LABEL)
    unusable_names = [name for name in rows.columns.tolist() if name.startswith("unusable:")]
    return (
        np.array([np.count_nonzero(mark_status(rows, status)) for status in (AUDITED, IGNORED, REJECTED)]),
        np.bincount(rows["reject_code"].to_numpy()[mark_status(rows, REJECTED)], minlength=len(AUDIT_REJECT_REASONS)),
        [int(np.count_nonzero(mask)) for mask in (rows["conflicting"], rows["outcome_conflict"], unfinished_mask)],
        {name.removeprefix("unusable:"): int(rows[name].to_numpy()[audited_mask].sum()) for name in unusable_names},
    )


def _label_decisions(rows: pd.DataFrame, mapping: LabelMapping | None, cutoff: Cutoff | None) -> NDArray[np.float64]:
    if "favourable" in rows:
        return np.asarray(rows["favourable"])
    if mapping:
        return mapping.map_values(rows["decision"].array)
    if cutoff is None:
        return np.full(len(rows), np.nan)
    return np.where(rows["score"].isna(), np.nan, cutoff.is_favourable(rows["score"]))


def _describe_undecided(system: System) -> str:
    """Return the reject reason of a row without a decision."""
    if system.has_derived_decisions:
        return "a stage or result that is not in the system file" if system.stages else "no query or valid rank"
    if system.decision:
        return "a decision that is blank or not in the system file"
    return "no readable score" if system.score else "no readable amount"
