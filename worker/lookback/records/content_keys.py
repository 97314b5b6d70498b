"""Gives each row of a log without ids a unique key: the hash of its content, plus its number among equal rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lookback.records.label_mapping import LabelMapping
from lookback.records.multiplicity import get_repeat_counts
from lookback.records.partitions import assign_columns, iter_results, map_partitions
from lookback.records.shuffle import get_partition_keys, scatter_frames, shuffle_frames
from lookback.records.versions import hash_logged_values

# The outcome is not among these, since it may arrive later.
_CONTENT_COLUMNS = "^(time|score|amount)$|^(feature|group|estimate|stratum):"
_CLASS_COLUMNS = ["content", "row", "filter"]  # the rows of a class are interchangeable


def assign_content_keys(frames: Sequence[pd.DataFrame], label_mapping: LabelMapping | None) -> list[pd.DataFrame]:
    """Return `frames` with the column `key`. Equal rows may be in any of them, so only their counts are shuffled."""
    hashes = map_partitions(lambda rows: _hash_rows(rows, label_mapping), frames)
    class_sizes = iter_results(lambda index: _count_classes(hashes[index]).assign(source=index), range(len(frames)))
    by_content = shuffle_frames(class_sizes, lambda classes: classes["content"].to_numpy(), len(frames))
    read_classes = scatter_frames(
        map(_add_offsets, by_content),
        lambda classes: get_partition_keys(classes["source"].to_numpy(), len(frames)),
        len(frames),
    )

    def assign_keys(index: int) -> pd.DataFrame:
        rows = hashes[index]
        by_class = rows.groupby(_CLASS_COLUMNS)
        offsets = read_classes(index).sort_values(_CLASS_COLUMNS)["offset"].to_numpy()[by_class.ngroup()]
        occurrences = offsets + (by_class["size"].cumsum() - rows["size"]).to_numpy()
        return assign_columns(frames[index], key=rows["content"].to_numpy() + occurrences.astype(np.uint64))

    return map_partitions(assign_keys, range(len(frames)))


def _hash_rows(rows: pd.DataFrame, label_mapping: LabelMapping | None) -> pd.DataFrame:
    """Return the hashes of each row, and its `size` in decisions. A record is numbered as if it were written out."""
    content = rows.filter(regex=_CONTENT_COLUMNS)
    other_values = rows.drop(columns=[*content, "count"], errors="ignore")
    if label_mapping:
        content = assign_columns(content, label=label_mapping.map_values(rows["decision"].array))
    filter_values = rows.filter(regex="^where:").add_prefix("filter ").assign(constant=0)
    repeat_counts = get_repeat_counts(rows)
    return pd.DataFrame(
        {
            "content": hash_logged_values(content),
            "row": hash_logged_values(other_values),
            "filter": hash_logged_values(filter_values),
            "size": 1.0 if repeat_counts is None else repeat_counts,
        }
    )


def _count_classes(hashes: pd.DataFrame) -> pd.DataFrame:
    return hashes.groupby(_CLASS_COLUMNS, as_index=False, sort=False)["size"].sum()


def _add_offsets(classes: pd.DataFrame) -> pd.DataFrame:
    """Return `classes` with `offset`, the number of decisions with the same content that sort before each."""
    classes = classes.sort_values([*_CLASS_COLUMNS, "source"], ignore_index=True)
    return classes.assign(offset=classes.groupby("content", sort=False)["size"].cumsum() - classes["size"])
