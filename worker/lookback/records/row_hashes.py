"""Hashes of ids and of whole rows. They depend only on the values, so they are equal in every process and partition."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lookback.stats.hashing import Keys

GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_texts(texts: ArrayLike) -> Keys:
    return np.asarray(pd.util.hash_array(np.asarray(texts, object), categorize=False))


def get_value_bits(column: pd.Series) -> Keys:
    """Return 64 bits that identify each number, or the hash of each category."""
    if column.dtype == "category":
        values = column.array
        return np.asarray(np.append(hash_texts(values.categories), np.uint64(0)).take(values.codes))
    return np.asarray(column.to_numpy(np.float64).view(np.uint64))


def hash_columns(columns: Iterable[pd.Series], row_count: int) -> Keys:
    """Return a hash of each row of `columns`, which are numeric or categorical."""
    hashes = np.ones(row_count, np.uint64)
    for column in columns:
        hashes ^= get_value_bits(column)
        hashes ^= hashes >> np.uint64(32)  # a multiplication alone would not mix in a float's high bits
        hashes *= GOLDEN_RATIO_MULTIPLIER
    return hashes
