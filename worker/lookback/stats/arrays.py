"""Array types, and operations on the columns of a shard that avoid copies and unpredictable branches."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.intp]
Scalar = TypeVar("Scalar", bound=np.generic)


def filter_rows(values: NDArray[Scalar], row_mask: NDArray[np.bool_] | None) -> NDArray[Scalar]:
    """Return `values[row_mask]`, about five times as fast for a random mask. It is not a copy if no row is dropped."""
    return values if row_mask is None or row_mask.all() else values.compress(row_mask, axis=0)


def mask_values(values: NDArray[np.float64], row_mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return `values` with NaN outside `row_mask`. It is not a copy if that marks every row."""
    return values if row_mask.all() else np.where(row_mask, values, np.nan)


def to_flags(event_mask: NDArray[np.bool_], known_mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return 1 for an event, 0 for none, and NaN outside `known_mask`."""
    return mask_values(event_mask.astype(float), known_mask)


def reindex_codes(codes: NDArray[np.intp], code_count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each row's index into the sorted distinct `codes`, and those. All are from 0 to `code_count` - 1."""
    if code_count > len(codes):
        indices, distinct_codes = pd.factorize(codes, sort=True)
        return indices, distinct_codes
    present_mask = np.bincount(codes) > 0
    return (np.cumsum(present_mask) - 1).take(codes), np.flatnonzero(present_mask)


def split_rows(codes: NDArray[Any], code_count: int) -> list[NDArray[np.intp]]:
    """Return the ascending indices of the rows with each of `codes`, which run from 0 to `code_count` - 1."""
    rows = np.argsort(to_narrow_codes(codes, code_count), kind="stable")  # up to 16 bits are radix-sorted
    return np.split(rows, np.bincount(codes, minlength=code_count).cumsum()[:-1])


def to_narrow_codes(codes: NDArray[Any], code_count: int) -> NDArray[np.signedinteger]:
    """Return `codes` in the smallest signed dtype. Arithmetic on the result can overflow."""
    return codes.astype(np.min_scalar_type(-max(code_count, 1)))
