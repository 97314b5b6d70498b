"""Resolves the versions of each id to one decision with one outcome, independently of arrival order."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config.values import normalize_category
from lookback.records.label_mapping import IGNORED_LABEL
from lookback.records.parsing.columns import relabel_categories
from lookback.records.partitions import assign_columns
from lookback.records.rows import Columns

OUTCOME_COLUMNS = ["outcome", "outcome_time", "outcome_class"]  # only some systems have the last
RowIndices = NDArray[np.intp]


class Resolution(NamedTuple):
    rows: pd.DataFrame  # one for each decision, with `conflicting` and `outcome_conflict`
    repeated_versions: pd.DataFrame  # every version of each id that has several, sorted by id


def resolve_versions(rows: pd.DataFrame, late_outcomes: pd.DataFrame) -> Resolution:
    """Select one version of each id. `rows` and `late_outcomes` have all the records of their ids."""
    output = {name: column.values for name, column in rows.items()}
    output["conflicting"], output["outcome_conflict"] = np.zeros((2, len(rows)), bool)
    reject_mask = output["reject_code"] > 0
    reject_indices, is_first_reject = _sort_by_id(rows["id"], np.flatnonzero(reject_mask))
    indices, is_first = _sort_by_id(rows["id"], np.flatnonzero(~reject_mask))
    repeated_versions = rows.take(
        np.concatenate([indices[_mark_repeated(is_first)], reject_indices[_mark_repeated(is_first_reject)]])
    )
    selected_indices = _resolve_ids(rows, indices, is_first, late_outcomes, output)
    order = np.concatenate([selected_indices, reject_indices[is_first_reject]])
    output["outcome"] = _mask_pending_outcomes(output["outcome"])
    resolved_rows = pd.DataFrame({name: values.take(order) for name, values in output.items()}, copy=False)
    return Resolution(resolved_rows, repeated_versions)


def resolve_single_versions(rows: pd.DataFrame) -> pd.DataFrame:
    """Return what `resolve_versions` would for ids with one version and no late outcome, without a copy."""
    outcomes = _mask_pending_outcomes(rows["outcome"].to_numpy())
    return assign_columns(rows, outcome=outcomes, conflicting=False, outcome_conflict=False)


def _mask_pending_outcomes(outcomes: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(outcomes == IGNORED_LABEL, np.nan, outcomes)


def sort_rows(rows: pd.DataFrame, *, has_ids: bool) -> pd.DataFrame:
    """Return resolved rows in an order that does not depend on how they were partitioned: by id, and then by key."""
    sort_columns = pa.table({name: pa.array(rows[name]) for name in (["id", "key"] if has_ids else ["key"])})
    order = pc.sort_indices(sort_columns, [(name, "ascending") for name in sort_columns.column_names])
    return rows.take(order.to_numpy().astype(np.intp)).reset_index(drop=True)


def find_amended_rows(before: pd.DataFrame, after: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the rows that differ between two resolutions of the same ids, ignoring outcome and revision."""
    ignored_columns = [*OUTCOME_COLUMNS, "outcome_conflict", "revision"]
    hashes_before, hashes_after = (
        hash_logged_values(rows.drop(columns=ignored_columns, errors="ignore")) for rows in (before, after)
    )
    return np.asarray(hashes_before != hashes_after)


def _sort_by_id(ids: pd.Series, indices: RowIndices) -> tuple[RowIndices, NDArray[np.bool_]]:
    """Return `indices` sorted by id, and a mask of the first occurrence of each id in that order."""
    selected_ids = ids.array if len(indices) == len(ids) else ids.array.take(indices)
    order = selected_ids.argsort()
    sorted_ids = selected_ids.take(order)
    is_first = np.ones(len(order), bool)
    is_first[1:] = sorted_ids[1:] != sorted_ids[:-1]
    return indices[order], is_first


def _mark_repeated(is_first: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return ~(is_first & np.roll(is_first, -1))


def _resolve_ids(
    rows: pd.DataFrame, indices: RowIndices, is_first: NDArray[np.bool_], late_outcomes: pd.DataFrame, output: Columns
) -> RowIndices:
    """Return the index of the selected version of each id, given the result of `_sort_by_id`.

    Writes each selected row's earliest time, latest outcome, the time of that and conflict flags to `output`.
    """
    is_repeated = _mark_repeated(is_first)
    late_outcomes = late_outcomes[late_outcomes["reject_code"] == 0]
    if not is_repeated.any() and late_outcomes.empty:
        return indices
    is_selected = ~is_repeated
    if is_repeated.any():
        selected_versions = _select_versions(rows.iloc[indices[is_repeated]])
        is_selected[is_repeated] = np.isin(indices[is_repeated], selected_versions.index)
        output["time"] = output["time"].copy()
        for name in ("time", "conflicting"):
            output[name][selected_versions.index] = selected_versions[name]
    selected_indices = indices[is_selected]

    # The column "row" links each outcome to the selected version of its id.
    inline_outcomes = rows.filter(["revision", *OUTCOME_COLUMNS]).iloc[indices]
    inline_outcomes = inline_outcomes.assign(row=selected_indices[is_first.cumsum() - 1])
    selected_ids = pa.array(rows["id"].iloc[selected_indices])
    match_indices = pc.index_in(pa.array(late_outcomes["id"]), selected_ids).fill_null(-1).to_numpy()
    late_outcomes = late_outcomes[match_indices >= 0].assign(row=selected_indices[match_indices[match_indices >= 0]])
    inline_outcomes = inline_outcomes[is_repeated | inline_outcomes["row"].isin(late_outcomes["row"])]
    outcome_range = _get_latest_outcome_range(inline_outcomes, late_outcomes)
    for name in outcome_range.columns.unique(0):
        minimums, maximums = outcome_range[name, "min"], outcome_range[name, "max"]
        output[name] = output[name].copy()
        output[name][outcome_range.index] = minimums.where(minimums == maximums)
    output["outcome_conflict"][outcome_range.index] = outcome_range["outcome", "min"] != outcome_range["outcome", "max"]
    first_times = _find_first_times(outcome_range["outcome", "min"], inline_outcomes, late_outcomes)
    output["outcome_time"] = output["outcome_time"].copy()
    output["outcome_time"][outcome_range.index] = first_times
    return selected_indices


def _find_first_times(resolved_outcomes: pd.Series, *parts: pd.DataFrame) -> pd.Series:
    """Return the earliest time at which each row had its resolved outcome, which may be sent again every month."""
    outcomes = pd.concat([part[["row", "outcome", "outcome_time"]] for part in parts], ignore_index=True)
    matches = outcomes[outcomes["outcome"] == outcomes["row"].map(resolved_outcomes)]
    return matches.groupby("row")["outcome_time"].min().reindex(resolved_outcomes.index)


def normalize_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with each category replaced by its comparison key."""
    return rows.assign(
        **{name: relabel_categories(rows[name].array, normalize_category) for name in rows.select_dtypes("category")}
    )


def hash_logged_values(rows: pd.DataFrame) -> NDArray[np.uint64]:
    """Hash the normalized values of each row, without its id. A filter or a model's scores do not change the hash."""
    rows = rows[[name for name in rows if name not in ("id", "key") and not name.startswith(("where:", "model:"))]]
    return np.asarray(pd.util.hash_pandas_object(normalize_rows(rows), index=False))


def _select_versions(versions: pd.DataFrame) -> pd.DataFrame:
    """Select one version of each id: by highest revision, then latest time, then content hash (a fixed tie-break).

    Return the id's earliest `time` and its `conflicting` flag, indexed by the selected row.
    """
    categoricals = versions.select_dtypes("category")
    non_filter_columns = [name for name in categoricals if not name.startswith("where:")]
    sort_keys = pd.DataFrame(
        {
            "id": pd.factorize(versions["id"])[0],
            "revision": versions["revision"].fillna(-np.inf),
            "time": versions["time"],
            "content_hash": hash_logged_values(versions.drop(columns=OUTCOME_COLUMNS, errors="ignore")),
            "spelling_hash": pd.util.hash_pandas_object(categoricals[non_filter_columns], index=False),
            "filter_hash": pd.util.hash_pandas_object(categoricals, index=False),
        }
    )
    by_id = sort_keys.groupby("id")
    earliest_times = by_id["time"].min()
    sort_keys = sort_keys[sort_keys["revision"] == by_id["revision"].transform("max")]
    is_conflicting = sort_keys.groupby("id")["content_hash"].nunique() > 1
    selected_indices = sort_keys.sort_values(list(sort_keys.columns)).drop_duplicates("id", keep="last").index
    return pd.DataFrame(
        {"time": earliest_times.to_numpy(), "conflicting": is_conflicting.to_numpy()}, index=selected_indices
    )


def _get_latest_outcome_range(inline_outcomes: pd.DataFrame, late_outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return the `min` and `max` of each row's latest outcomes. They differ if conflicting outcomes tie on time."""
    inline_outcomes = inline_outcomes.dropna(subset="outcome")
    revisions = inline_outcomes["revision"].fillna(-np.inf)
    inline_outcomes = inline_outcomes[revisions == revisions.groupby(inline_outcomes["row"]).transform("max")]
    names = ["row", *OUTCOME_COLUMNS]
    outcomes = pd.concat([inline_outcomes.filter(names), late_outcomes.filter(names)], ignore_index=True).dropna(
        subset="outcome"
    )
    # A pending outcome replaces a known one only if both have a time and the pending one is strictly later.
    is_known, is_untimed = outcomes["outcome"] != IGNORED_LABEL, outcomes["outcome_time"].isna()
    times = outcomes["outcome_time"].fillna(pd.Timestamp(1899, 1, 1)).astype("int64")
    outcomes = outcomes.assign(rank=times * 2 + is_known)
    outcomes = outcomes[is_known | ~outcomes["row"].isin(outcomes["row"][is_known & is_untimed])]
    outcomes = outcomes[outcomes["rank"] == outcomes.groupby("row")["rank"].transform("max")]
    return outcomes.drop(columns=["outcome_time", "rank"]).groupby("row").agg(["min", "max"])
