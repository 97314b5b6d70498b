"""Infers how logged numbers were rounded, and which unrounded values they can stand for."""

from typing import NamedTuple

import numpy as np

from lookback.stats.arrays import BoolArray, FloatArray

_FLOAT32_TOLERANCE = 1e-5  # relative difference between an exported model and the library that trained it
_MULTIPLE_TOLERANCE = 2e-7  # relative; a rounded value may have been stored as float32
_MIN_CONFORMING_PROPORTION = 0.99
_DECIMAL_COUNTS = range(7)
_SIGNIFICANT_DIGIT_COUNTS = range(3, 6)  # one or two digits are more likely a few round values than a format


class Precision(NamedTuple):
    """The format of a logged number. The default means that it was not rounded."""

    decimal_step: float = 0.0  # such as 0.01 for two decimals
    significant_digits: int | None = None

    def get_steps(self, values: FloatArray) -> FloatArray | float:
        """Return the unit of the last logged digit of each of `values`."""
        if self.significant_digits is None:
            return self.decimal_step
        return np.maximum(self.decimal_step, _get_significant_steps(values, self.significant_digits))


class Bounds(NamedTuple):
    """An inclusive range for each row."""

    low: FloatArray
    high: FloatArray

    def contains(self, values: FloatArray) -> BoolArray:
        return (self.low <= values) & (values <= self.high)


def infer_precision(logged: FloatArray) -> Precision:
    """Return the fewest decimals, and the fewest significant digits, that nearly all of `logged` conform to."""
    values = drop_zeros_and_nans(logged)
    if not len(values):
        return Precision()

    def is_rounded_to(steps: FloatArray | float) -> bool:
        conforming_mask = np.abs(values - np.rint(values / steps) * steps) <= _MULTIPLE_TOLERANCE * np.abs(values)
        return bool(conforming_mask.mean() >= _MIN_CONFORMING_PROPORTION)

    return Precision(
        next((10.0**-count for count in _DECIMAL_COUNTS if is_rounded_to(10.0**-count)), 0.0),
        next((n for n in _SIGNIFICANT_DIGIT_COUNTS if is_rounded_to(_get_significant_steps(values, n))), None),
    )


def drop_zeros_and_nans(logged: FloatArray) -> FloatArray:
    """Return the values from which a precision can be inferred."""
    return logged[np.abs(logged) > 0]


def compute_unrounded_bounds(logged: FloatArray, precision: Precision, *, is_truncated: bool) -> Bounds:
    """Return the range of model outputs that round, or with `is_truncated` truncate, to each of `logged`."""
    half_steps = precision.get_steps(logged) / 2
    centers = logged + np.copysign(half_steps, logged) if is_truncated else logged
    radii = half_steps + _FLOAT32_TOLERANCE * np.maximum(np.abs(logged), 1)
    return Bounds(centers - radii, centers + radii)


def count_matches_by_mode(logged: FloatArray, predicted: FloatArray, precision: Precision) -> tuple[int, int]:
    """Return how many of `predicted` round to `logged`, and how many truncate to it."""
    rounded_count, truncated_count = (
        int(np.count_nonzero(compute_unrounded_bounds(logged, precision, is_truncated=mode).contains(predicted)))
        for mode in (False, True)
    )
    return rounded_count, truncated_count


def _get_significant_steps(values: FloatArray, digit_count: int) -> FloatArray:
    magnitudes = 10 ** np.floor(np.log10(np.fmax(np.abs(values), 1e-300)) + 1e-9)
    return np.asarray(magnitudes * 10.0 ** (1 - digit_count))
