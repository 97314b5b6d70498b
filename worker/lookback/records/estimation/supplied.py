"""Probabilities of group membership that the log supplies."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from lookback.config import System
from lookback.records.batch import Fields
from lookback.records.estimation.tables import Matrix, normalize_rows

_ROUNDING_ERROR = 0.005  # of a probability with two decimals
_MAX_SUM_ERROR = 0.03


def parse_probabilities(system: System, fields: Fields, field_names: Iterable[str]) -> tuple[Matrix, NDArray[np.bool_]]:
    """Return the probabilities, and the mask of invalid rows. A blank or invalid row is all 0."""
    parsed = [fields.parse_numbers(name, system.log.decimal, system.log.missing) for name in field_names]
    values = [np.where(unreadable_mask, -1, numbers) for numbers, unreadable_mask in parsed]
    probabilities = normalize_probabilities(values)
    return probabilities, np.asarray(np.nan_to_num(values).any(axis=0) & ~probabilities.any(axis=1))


def normalize_probabilities(values_by_group: Sequence[NDArray[np.float64]]) -> Matrix:
    """Scale each row that is non-negative and sums to 1 or 100 within rounding, and zero the others. NaN is 0."""
    values = np.nan_to_num(np.column_stack(values_by_group))
    sums, tolerance = values.sum(axis=1), min(_ROUNDING_ERROR * len(values_by_group), _MAX_SUM_ERROR) + 1e-9
    is_valid = (values >= 0).all(axis=1) & ((np.abs(sums - 1) <= tolerance) | (np.abs(sums / 100 - 1) <= tolerance))
    return normalize_rows(np.where(is_valid[:, None], values, 0))
