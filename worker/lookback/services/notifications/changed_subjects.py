"""Finds the subjects whose decisions differ between two revisions of a period, one partition at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from lookback.analysis.subjects import get_subject_keys
from lookback.config.values import normalize_category
from lookback.records.decisions import Decisions
from lookback.records.partitions import get_row_keys, iter_results
from lookback.records.shuffle import shuffle_frames
from lookback.records.versions import OUTCOME_COLUMNS
from lookback.results import MIN_CELL_SIZE, Group

_NEAR_CERTAINTY = 0.99  # a subject with such a probability counts as a member of that estimated group


def select_inputs(decisions: Decisions) -> pd.DataFrame:
    """Return every value of each decision but its outcome."""
    return pd.concat([decisions.log.drop(columns=OUTCOME_COLUMNS, errors="ignore"), decisions.features], axis=1)


def select_all_values(decisions: Decisions) -> pd.DataFrame:
    return pd.concat([decisions.log, decisions.features], axis=1)


def find_isolated_ids(
    before: Sequence[Decisions],
    after: Sequence[Decisions],
    groups: Sequence[Group],
    select_values: Callable[[Decisions], pd.DataFrame] = select_all_values,
) -> set[str]:
    """Return the ids of the changed decisions, in each group where fewer than MIN_CELL_SIZE subjects have one.

    `before` and `after` are shards. Each estimated group counts besides `groups`. A decision has changed if only one
    side has it, or if its groups or its `select_values` differ.
    """
    summarize = partial(_summarize_decisions, select_values=select_values)
    changed = _sample_changed_rows(before, after, summarize)
    row_masks = [row_mask for _, row_mask in changed.filter(regex="^estimate:").items()]
    for group in groups:
        values = changed.reindex(columns=[f"group:{attribute}" for attribute in group]).to_numpy(object)
        row_masks.append((values == np.array(list(map(normalize_category, group.values())), object)).all(axis=1))
    subjects_by_group = (changed["subject"][row_mask].unique() for row_mask in row_masks)
    isolated = [subject for subjects in subjects_by_group if len(subjects) < MIN_CELL_SIZE for subject in subjects]

    def select_isolated_rows(shard: Decisions) -> pd.DataFrame:
        rows = summarize(shard).assign(id=shard.append_unfinished().log["id"])
        return rows.loc[rows["subject"].isin(isolated), ["id", "key"]]

    if not isolated:
        return set()
    return set(pd.concat(iter_results(select_isolated_rows, [*before, *after])).drop_duplicates(keep=False)["id"])


def _sample_changed_rows(
    before: Sequence[Decisions], after: Sequence[Decisions], summarize: Callable[[Decisions], pd.DataFrame]
) -> pd.DataFrame:
    """Return the versions that only one side has, for MIN_CELL_SIZE subjects at most in each combination of groups."""
    frames = chain(
        (rows.assign(is_before=True) for rows in iter_results(summarize, before)),
        (rows.assign(is_before=False) for rows in iter_results(summarize, after)),
    )
    sample = None
    for rows in shuffle_frames(frames, get_row_keys, max(len(before), len(after))):
        keys, is_before = rows.pop("key"), rows.pop("is_before")
        is_shared = np.where(is_before, keys.isin(keys[~is_before]), keys.isin(keys[is_before]))
        changed = pd.concat([sample, rows[~is_shared]], ignore_index=True).drop_duplicates()
        group_columns = changed.columns.drop("subject").tolist()
        sample = (changed.groupby(group_columns, dropna=False) if group_columns else changed).head(MIN_CELL_SIZE)
    return sample


def _summarize_decisions(shard: Decisions, select_values: Callable[[Decisions], pd.DataFrame]) -> pd.DataFrame:
    """Return each decision's subject and groups, with the hash of all its compared values as `key`."""
    decisions = shard.append_unfinished()
    probabilities = (pd.DataFrame(e.probabilities, decisions.log.index) for e in decisions.estimates.values())
    compared = [decisions.log["key"], select_values(decisions), decisions.groups, *probabilities]
    contents = pd.concat(compared, axis=1, ignore_index=True)
    columns = {"key": pd.util.hash_pandas_object(contents, index=False), "subject": get_subject_keys(decisions)}
    for attribute, values in decisions.groups.items():
        columns[f"group:{attribute}"] = values.map(normalize_category).astype("str")  # each side has its own spellings
    for attribute, estimates in decisions.estimates.items():
        row_masks = (*(estimates.probabilities >= _NEAR_CERTAINTY).T, ~estimates.known_mask)
        columns |= {f"estimate:{attribute}:{index}": row_mask for index, row_mask in enumerate(row_masks)}
    return pd.DataFrame(columns)
