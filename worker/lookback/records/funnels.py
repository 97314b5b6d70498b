"""Turns the records of a funnel, in any layout, into one row for each application with a label for each stage.

A stage's label is 1 if it was passed, 0 if it was failed, IGNORED_LABEL if it was reached and has no decision, and NaN
if it was not reached.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.stages import Stage, get_funnel_layout
from lookback.config.values import normalize_category
from lookback.records.batch import Fields
from lookback.records.label_mapping import IGNORED_LABEL
from lookback.records.parsing import columns
from lookback.records.subjects import NULL_SUBJECT, hash_subjects

Labels = NDArray[np.float64]

_COALESCED_PREFIXES = ("group:", "binned:", "stratum:", "segment:", "feature:", "outcome", "amount")


class Applications(NamedTuple):
    rows: pd.DataFrame
    stage_labels: Labels  # a column for each stage
    labels: Labels  # end to end: 1, 0, IGNORED_LABEL if unfinished, or NaN if a value is not in the system file


def get_stage_fields(system: System) -> dict[str, str]:
    """Return the fields that say which stages a record has reached, by system-file key."""
    if system.log.stage:
        return {"log.stage": system.log.stage}
    fields = [(f"stages[{index}].field", stage.field) for index, stage in enumerate(system.stages) if stage.field]
    return dict(fields[:1] if get_funnel_layout(system.stages, system.log) == "furthest_stage" else fields)


def parse_funnel_columns(fields: Fields, system: System) -> Iterator[tuple[str, Any]]:
    """Yield the hash `requisition`, and a text column `funnel:KEY` for each of `get_stage_fields`."""
    if system.log.requisition:
        yield "requisition", hash_subjects(fields[system.log.requisition], system.log.missing)
    yield from ((f"funnel:{key}", fields.encode_text(field)) for key, field in get_stage_fields(system).items())


def list_declared_values(system: System) -> dict[str, list[str]]:
    """Return the values that the system file lists for each of `get_stage_fields`."""
    if system.log.stage:
        return {"log.stage": [value for stage in system.stages for value in stage.reached or [stage.name]]}
    values = [[*stage.reached, *stage.favourable, *stage.unfavourable, *stage.ignore] for stage in system.stages]
    if get_funnel_layout(system.stages, system.log) == "furthest_stage":
        values = [[value for stage_values in values for value in stage_values]]
    return dict(zip(get_stage_fields(system), values, strict=True))


def build_applications(system: System, rows: pd.DataFrame, decision_labels: Labels | None) -> Applications:
    """Return the applications in `rows`. `decision_labels` are those of [decision], if the system file has it."""
    layout, values = get_funnel_layout(system.stages, system.log), rows.filter(regex="^funnel:")
    if layout == "row_per_stage":
        assert decision_labels is not None
        return _merge_stage_rows(system, rows, values.iloc[:, 0].array, decision_labels)
    if layout == "furthest_stage":
        stage_labels, unlisted_mask = _label_furthest_stage(system, values.iloc[:, 0].array, decision_labels)
    else:
        stage_labels, unlisted_mask = _label_stage_fields(system, values)
    labels = _label_end_to_end(stage_labels)
    if decision_labels is not None:
        labels = np.where(rows["decision"].isna(), labels, decision_labels)
    return Applications(rows, stage_labels, np.where(unlisted_mask, np.nan, labels))


def _map_values(values: pd.Categorical, label_by_value: Mapping[str, float], default: float = np.nan) -> Labels:
    label_by_key = {normalize_category(value): label for value, label in label_by_value.items()}
    return columns.map_categories(values, lambda key: label_by_key.get(key, default))


def _list_stage_labels(stage: Stage) -> dict[str, float]:
    return (
        dict.fromkeys([*stage.reached, *stage.unfavourable], 0.0)
        | dict.fromkeys(stage.favourable, 1.0)
        | dict.fromkeys(stage.ignore, IGNORED_LABEL)
    )


def _find_last_index(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the index of each row's last true element, or -1."""
    return np.asarray(np.where(mask, np.arange(mask.shape[1]), -1).max(axis=1))


def _label_end_to_end(stage_labels: Labels) -> Labels:
    """Return the label of each row's furthest stage, or IGNORED_LABEL if it passed a stage that is not the last."""
    furthest_indices = _find_last_index(~np.isnan(stage_labels))
    labels = stage_labels[np.arange(len(stage_labels)), furthest_indices]
    is_final = (labels == 0) | ((labels == 1) & (furthest_indices == stage_labels.shape[1] - 1))
    return np.where(is_final, labels, IGNORED_LABEL)


def _label_stage_fields(system: System, values: pd.DataFrame) -> tuple[Labels, NDArray[np.bool_]]:
    """Return the stage labels, and the mask of the rows that have an unlisted value."""
    null_labels = dict.fromkeys([*columns.NULL_TOKENS, *system.log.missing], np.nan)
    labels = np.column_stack(
        [
            _map_values(column.array, null_labels | _list_stage_labels(stage), np.inf)
            for stage, (_, column) in zip(system.stages, values.items(), strict=True)
        ]
    )
    unlisted_mask = np.asarray(np.isinf(labels).any(axis=1))
    # Flags such as passed_interview = 0 are also logged for those who left earlier, and did not reach that stage.
    exit_mask = (labels <= 0) & (np.arange(labels.shape[1]) > _find_last_index(labels == 1)[:, None])
    return np.where(np.cumsum(exit_mask, axis=1) > 1, np.nan, labels), unlisted_mask


def _label_furthest_stage(
    system: System, values: pd.Categorical, decision_labels: Labels | None
) -> tuple[Labels, NDArray[np.bool_]]:
    """Return the stage labels, and the mask of the rows whose value is blank or unlisted.

    A value belongs to the last stage that lists it, so `reached` may or may not repeat the values of later stages.
    """
    indices, results = np.full((2, len(values)), np.nan)
    for index, stage in enumerate(system.stages):
        stage_results = _map_values(values, _list_stage_labels(stage))
        listed_mask = ~np.isnan(stage_results)
        indices[listed_mask], results[listed_mask] = index, stage_results[listed_mask]
    if decision_labels is not None:
        results = np.where(np.isnan(decision_labels), IGNORED_LABEL, decision_labels)
    offsets = np.arange(len(system.decided_stages)) - indices[:, None]
    return np.select([offsets < 0, offsets == 0], [1, results[:, None]], np.nan), np.isnan(indices)


def _merge_stage_rows(system: System, rows: pd.DataFrame, values: pd.Categorical, results: Labels) -> Applications:
    """Merge the rows of each subject and requisition. Of several for one stage, the latest decision is used.

    An application has the fields of its first stage's row, with nulls filled from later stages. A row that is invalid,
    or has no subject, is an application of its own.
    """
    index_by_value = {value: i for i, stage in enumerate(system.stages) for value in stage.reached or [stage.name]}
    stage_indices = _map_values(values, index_by_value)
    results = np.where(rows["decision"].isna(), IGNORED_LABEL, results)  # a stage that has begun
    unlisted_mask = np.isnan(results) | (np.isnan(stage_indices) & (results != IGNORED_LABEL))
    usable_mask = ~np.isnan(results + stage_indices) & (rows["reject_code"] == 0).to_numpy()
    separate_mask = ~usable_mask | (rows["subject"] == NULL_SUBJECT).to_numpy()
    keys = rows.filter(["subject", "requisition"]).assign(row=np.where(separate_mask, np.arange(len(rows)), -1))
    codes = keys.groupby(list(keys), sort=False).ngroup().to_numpy()

    # The last row of each application and stage is the one to use. An adverse decision wins a tie.
    times = rows["time"].to_numpy().view(np.int64)
    order = np.lexsort((-results, times, results != IGNORED_LABEL, stage_indices, codes))
    is_last = (np.diff(codes[order], append=-1) != 0) | (np.diff(stage_indices[order], append=-1) != 0)
    selected = order[is_last]
    first_rows = selected[np.diff(codes[selected], prepend=-1) != 0]
    selected = selected[usable_mask[selected]]
    stage_labels = np.full((len(first_rows), len(system.stages)), np.nan)
    stage_labels[codes[selected], stage_indices[selected].astype(np.intp)] = results[selected]

    applications = rows.take(first_rows).reset_index(drop=True)
    for name in rows:
        # A null with a special code is a value, which another column describes.
        has_codes = f"missing_code:{name.removeprefix('feature:')}" in rows or f"{name}_code" in rows
        if name.startswith(_COALESCED_PREFIXES) and not has_codes and applications[name].hasnans:
            first_values = rows[name].take(order).groupby(codes[order]).first()
            applications[name] = applications[name].fillna(first_values)
    decided_mask = usable_mask & (results != IGNORED_LABEL)
    used_results = stage_labels[codes, np.nan_to_num(stage_indices).astype(np.intp)]
    conflict_mask = rows["conflicting"].to_numpy() | (decided_mask & (results != used_results))
    applications["conflicting"] = np.bincount(codes, conflict_mask) > 0
    labels = np.where(unlisted_mask[first_rows], np.nan, _label_end_to_end(stage_labels))
    return Applications(applications, stage_labels, labels)
