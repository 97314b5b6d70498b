"""Builds the `Decisions` of a period from partitions of its rows.

Each step first merges counts over all partitions, and then applies what follows from them to each one. The result is
therefore the same for any partitioning.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from lookback.config import System
from lookback.records.attrition import count_attrition
from lookback.records.categories import Recoding, count_codes, get_categorical_dtypes, plan_spellings, recode_columns
from lookback.records.decisions import Decisions
from lookback.records.derived_decisions import derive_decisions, split_unfinished
from lookback.records.estimation.row_columns import build_estimates
from lookback.records.label_mapping import LabelMapping
from lookback.records.multiplicity import check_expanded_size, count_decisions, expand_rows, reject_invalid_weights
from lookback.records.partitions import aggregate_partitions, iter_results, map_partitions, select_rows
from lookback.records.repeated_profiles import infer_subjects
from lookback.records.rows import select_prefixed_columns
from lookback.records.statuses import (
    AUDITED,
    IGNORED,
    REJECTED,
    assign_statuses,
    count_statuses,
    mark_status,
    mark_usable_rows,
    resolve_cutoff,
)
from lookback.records.subject_partitions import partition_by_subject
from lookback.records.undeclared_codes import find_undeclared_codes, mask_undeclared_codes
from lookback.records.weight_grid import WeightGrid

_MAX_NUMERIC_CODES = 12  # an untyped field with more distinct numbers is a quantity
_LOG_COLUMNS = (
    "^(id|key|time|score|amount|outcome|favourable|decision|version|score_code|amount_code|actual|outcome_class|subject"
    "|requisition|query|rank|override_reason|override_by)$|^(stage|model):"
)


def build_decisions(
    system: System,
    partitions: Sequence[pd.DataFrame],
    mapping: LabelMapping | None,
    shard_rows: int,
    *,
    require_decision: bool = True,
) -> list[Decisions]:
    """Return at least one shard of about `shard_rows`, from the resolved rows of one period."""
    repartition = partial(partition_by_subject, shard_rows=shard_rows, has_ids=system.log.id is not None)
    partitions = repartition(_expand_counts(partitions))
    if "weight" in partitions[0]:
        partitions = map_partitions(reject_invalid_weights, partitions)
    if system.has_derived_decisions:
        partitions, mapping = map_partitions(partial(derive_decisions, system, mapping=mapping), partitions), None
    if codes := find_undeclared_codes(system, partitions, partial(mark_usable_rows, mapping=mapping)):
        partitions = map_partitions(partial(mask_undeclared_codes, system, codes_by_field=codes), partitions)
    cutoff = resolve_cutoff(system, partitions)
    partitions = map_partitions(
        lambda rows: assign_statuses(system, rows, mapping, cutoff, require_decision=require_decision), partitions
    )
    counts, unfinished_count = count_statuses(system, partitions)
    has_attrition = counts.received > counts.audited + unfinished_count
    if not require_decision:
        counts.audited, counts.ignored = counts.audited + unfinished_count, counts.ignored - unfinished_count
    recodings = _plan_spellings(system, partitions)
    grid = _fit_weight_grid(partitions, only_audited=True)
    attrition = _count_attrition_by_attribute(system, partitions, recodings) if has_attrition else {}

    partitions = map_partitions(
        lambda rows: recode_columns(select_rows(rows, mark_status(rows, AUDITED)), recodings), partitions
    )
    if not system.log.subject and (inferred := infer_subjects(partitions)):
        partitions = repartition(inferred)

    def build_shard(rows: pd.DataFrame) -> Decisions:
        decisions = Decisions(
            **_split_rows(system, rows, grid),
            cutoff=cutoff,
            counts=counts,
            attrition=attrition,
            undeclared_codes=codes,
            weight_unit=grid.unit,
            estimates=build_estimates(system, rows),
        )
        return split_unfinished(decisions, require_decision=require_decision) if unfinished_count else decisions

    return map_partitions(build_shard, partitions)


def _expand_counts(partitions: Sequence[pd.DataFrame]) -> Sequence[pd.DataFrame]:
    if "count" not in partitions[0]:
        return partitions
    decision_count = aggregate_partitions(lambda rows: count_decisions(rows, np.ones(len(rows), bool)), partitions)
    check_expanded_size(decision_count, sum(map(len, partitions)), len(partitions[0].columns))
    return map_partitions(expand_rows, partitions)


def _plan_spellings(system: System, partitions: Sequence[pd.DataFrame]) -> dict[str, Recoding]:
    """Return the recoding of each categorical column, by the frequencies in the audited rows."""
    dtypes = get_categorical_dtypes(partitions[0])

    def count_audited_codes(rows: pd.DataFrame) -> dict[str, Any]:
        row_mask = mark_status(rows, AUDITED)
        return {name: count_codes(rows[name].array, None if row_mask.all() else row_mask) for name in dtypes}

    counts = aggregate_partitions(count_audited_codes, partitions)
    return {name: plan_spellings(system, name, dtype, counts[name]) for name, dtype in dtypes.items()}


def _fit_weight_grid(partitions: Sequence[pd.DataFrame], *, only_audited: bool) -> WeightGrid:
    def select_weights(rows: pd.DataFrame) -> Any:
        weights = rows["weight"].to_numpy()
        return weights[mark_status(rows, AUDITED) if only_audited else weights > 0]

    return WeightGrid.from_partitions(partitions, select_weights) if "weight" in partitions[0] else WeightGrid(1)


def _count_attrition_by_attribute(
    system: System, partitions: Sequence[pd.DataFrame], audited_recodings: Mapping[str, Recoding]
) -> dict[str, pd.DataFrame]:
    grid = _fit_weight_grid(partitions, only_audited=False)

    def count_attribute(column: str) -> pd.DataFrame:
        code_counts = aggregate_partitions(lambda rows: count_codes(rows[column].array), partitions)
        spellings = audited_recodings[column].dtype.categories.tolist()
        recoding = plan_spellings(system, column, partitions[0][column].dtype, code_counts, spellings)

        def count_partition(rows: pd.DataFrame) -> pd.DataFrame:
            return count_attrition(
                recoding.recode_values(rows[column].array),
                mark_status(rows, IGNORED),
                mark_status(rows, REJECTED),
                rows["subject"].to_numpy() if "subject" in rows else None,
                grid.compute_terms(rows["weight"].to_numpy()) if "weight" in rows else None,
            )

        return reduce(add, iter_results(count_partition, partitions))

    return {attribute: count_attribute(f"group:{attribute}") for attribute in system.protected}


def _split_rows(system: System, rows: pd.DataFrame, grid: WeightGrid) -> dict[str, Any]:
    """Return the frames of `Decisions`, by field name."""
    log = rows.filter(regex=_LOG_COLUMNS)
    if system.outcome and system.outcome.time:
        log["outcome_time"] = rows["outcome_time"]
    if not grid.is_uniform:
        log["weight"], log["squared_weight"] = grid.compute_terms(rows["weight"].to_numpy()).T
    features, strata, segments = (select_prefixed_columns(rows, name) for name in ("feature", "stratum", "segment"))
    for name in system.fairness.explained_by:
        if name in features and name not in strata:
            strata[name] = features[name]
    if system.fairness.segments is None:
        segments = strata[[name for name in strata if _is_categorical_factor(system, name, strata[name])]]
    return {
        "log": log,
        "features": features,
        "unreadable": select_prefixed_columns(rows, "unreadable"),
        "missing_codes": select_prefixed_columns(rows, "missing_code"),
        "groups": select_prefixed_columns(rows, "group"),
        "strata": strata,
        "segments": segments,
        "reasons": select_prefixed_columns(rows, "reason"),
    }


def _is_categorical_factor(system: System, name: str, column: pd.Series) -> bool:
    """Return whether a field of `explained_by` is a category. One that is no feature has no declared type."""
    if column.dtype != "category":
        return False
    if name in system.features or len(column.array.categories) <= _MAX_NUMERIC_CODES:
        return True
    return bool(pd.to_numeric(column.array.categories, errors="coerce").isna().mean() > 0.5)
