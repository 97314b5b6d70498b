"""Infers subjects in a log without `log.subject`, from rows that share all their feature and group values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.records.partitions import (
    assign_columns,
    concat_frames,
    get_row_keys,
    iter_results,
    map_partitions,
    mark_sampled_keys,
    mix_keys,
)
from lookback.records.row_hashes import get_value_bits, hash_columns
from lookback.records.shuffle import shuffle_frames
from lookback.records.subjects import NULL_SUBJECT
from lookback.stats.hashing import Keys

_MIN_REPEAT_PROPORTION = 0.1  # of all rows
_MIN_EXCESS_FACTOR = 10  # a profile's row count, over the count that independent columns would give it
_MAX_SUBJECT_ROWS = 500  # a more frequent profile is a common one, and no single subject
_IGNORED_PROFILE_COUNT = 4  # the largest repeats are no evidence, since they may be default values
_SCREENING_COLUMN_COUNT = 4
SAMPLE_SIZE = 250_000  # rows; the evidence in a larger period is that of a hash sample of its profiles


def infer_subjects(partitions: Sequence[pd.DataFrame]) -> list[pd.DataFrame] | None:
    """Return `partitions` with a `subject` hash, or None unless profiles repeat far more than their values explain."""
    dtypes = partitions[0].dtypes
    features = [name for name in dtypes.index.tolist() if name.startswith("feature:")]
    profile = features + [name for name in dtypes.index.tolist() if name.startswith(("group:", "estimate:"))]
    if not features or not sum(map(len, partitions)):
        return None
    # A few numeric columns tell apart nearly all rows of most large logs, at a fraction of the cost.
    screening_columns = sorted(features, key=lambda name: dtypes[name] == "category")[:_SCREENING_COLUMN_COUNT]
    if not all(_has_many_repeats(partitions, names) for names in (screening_columns, profile)):
        return None
    if not _has_excess_repeats(partitions, features, profile):
        return None
    common_hashes = _find_common_profiles(partitions, profile)

    def assign_subjects(rows: pd.DataFrame) -> pd.DataFrame:
        hashes = _hash_rows(rows, profile)
        return assign_columns(rows, subject=np.where(np.isin(hashes, common_hashes), np.uint64(NULL_SUBJECT), hashes))

    return map_partitions(assign_subjects, partitions)


def _hash_rows(rows: pd.DataFrame, names: Sequence[str]) -> Keys:
    return hash_columns((rows[name] for name in names), len(rows))


def _has_many_repeats(partitions: Sequence[pd.DataFrame], names: Sequence[str]) -> bool:
    row_count = sum(map(len, partitions))

    def sample_hashes(rows: pd.DataFrame) -> Keys:
        hashes = _hash_rows(rows, names)
        return np.asarray(pd.unique(hashes[mark_sampled_keys(hashes, SAMPLE_SIZE, row_count)]))

    distinct_count = len(pd.unique(np.concatenate(list(iter_results(sample_hashes, partitions)))))
    return distinct_count <= (1 - _MIN_REPEAT_PROPORTION) * min(row_count, SAMPLE_SIZE)


def _has_excess_repeats(partitions: Sequence[pd.DataFrame], features: list[str], profile: list[str]) -> bool:
    row_count = sum(map(len, partitions))
    frequencies = {name: _estimate_frequencies(partitions, name) for name in profile}

    def count_profiles(rows: pd.DataFrame) -> pd.DataFrame:
        feature_hashes = _hash_rows(rows, features)
        sampled_mask = mark_sampled_keys(feature_hashes, SAMPLE_SIZE, row_count)
        rows = rows[profile][sampled_mask]
        hashes, examples, sizes = np.unique(_hash_rows(rows, profile), return_index=True, return_counts=True)
        log_probabilities = sum(_get_log_frequencies(frequencies[name], rows[name].iloc[examples]) for name in profile)
        columns = {"features": feature_hashes[sampled_mask][examples], "log_probability": log_probabilities}
        return pd.DataFrame({"hash": hashes, **columns, "size": sizes})

    counts = concat_frames(iter_results(count_profiles, partitions))
    profiles = counts.groupby("hash").agg({"features": "first", "log_probability": "first", "size": "sum"})
    sizes, expected_sizes = profiles["size"].to_numpy(), row_count * np.exp(profiles["log_probability"].to_numpy())
    excess_mask = (sizes > _MIN_EXCESS_FACTOR * expected_sizes) & (sizes <= _MAX_SUBJECT_ROWS)
    # Features that depend on each other, such as a product and its price, repeat too, but in several groups.
    single_group_mask = ~profiles["features"].duplicated(keep=False).to_numpy()
    repeat_counts = np.sort(sizes[excess_mask & single_group_mask] - 1)[:-_IGNORED_PROFILE_COUNT]
    mixed_repeat_count = (sizes[excess_mask & ~single_group_mask] - 1).sum()
    return bool(repeat_counts.sum() >= max(_MIN_REPEAT_PROPORTION * min(row_count, SAMPLE_SIZE), mixed_repeat_count))


def _estimate_frequencies(partitions: Sequence[pd.DataFrame], name: str) -> pd.Series:
    """Return the proportion of the rows that have each value of a column, by `get_value_bits`."""
    row_count = sum(map(len, partitions))

    def sample_values(rows: pd.DataFrame) -> Keys:
        return get_value_bits(rows[name][mark_sampled_keys(get_row_keys(rows), SAMPLE_SIZE, row_count)])

    values = np.concatenate(list(iter_results(sample_values, partitions)))
    return pd.Series(values).value_counts(normalize=True, sort=False)


def _get_log_frequencies(frequencies: pd.Series, column: pd.Series) -> NDArray[np.float64]:
    return np.asarray(np.log(frequencies.reindex(get_value_bits(column), fill_value=1 / SAMPLE_SIZE)))


def _find_common_profiles(partitions: Sequence[pd.DataFrame], profile: list[str]) -> Keys:
    """Return the hashes of the profiles that have more than _MAX_SUBJECT_ROWS rows."""

    def count_hashes(rows: pd.DataFrame) -> pd.DataFrame:
        hashes, sizes = np.unique(_hash_rows(rows, profile), return_counts=True)
        return pd.DataFrame({"key": hashes, "size": sizes})

    counts = iter_results(count_hashes, partitions)
    shuffled = shuffle_frames(counts, lambda frame: mix_keys(get_row_keys(frame)), len(partitions))
    totals = (frame.groupby("key")["size"].sum() for frame in shuffled)
    return np.concatenate([sizes.index[sizes > _MAX_SUBJECT_ROWS].to_numpy() for sizes in totals])
