"""Matrix products that do not depend on the order or the partition of the records.

Every matrix has a row for each variable and a column for each record. Its elements are rounded to a binary grid, so
that BLAS multiplies and adds integers, which float64 does exactly below 2**53.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookback.stats.arrays import FloatArray

_GRID_SCALE = 2.0**16
_MAX_EXACT_INTEGER = 2.0**53
CHUNK_SIZE = 8192  # records; a chunk stays in the CPU cache
_COEFFICIENT_BITS = 30  # with 16 for an input, that leaves 7 for the sum over the variables


@dataclass(frozen=True)
class ExactProducts:
    """The sum over the records of the product of each left variable with each right one."""

    scaled: NDArray[np.object_]  # each sum times _GRID_SCALE**2, as a Python integer

    @classmethod
    def from_variables(cls, left: FloatArray, right: FloatArray) -> Self:
        """Return `left @ right.T`. All elements must be finite, and are rounded to a multiple of 2**-16."""
        scaled = np.zeros((len(left), len(right)), object)
        for chunk in _list_chunks(left):
            left_integers = _scale_to_integers(left[:, chunk])
            right_integers = left_integers if right is left else _scale_to_integers(right[:, chunk])
            scaled += _compute_integer_product(left_integers, right_integers)
        return cls(scaled)

    def merge(self, other: Self) -> Self:
        return type(self)(self.scaled + other.scaled)

    @property
    def values(self) -> FloatArray:
        return np.asarray(self.scaled / _GRID_SCALE**2, float)


def combine_variables(coefficients: FloatArray, variables: FloatArray) -> FloatArray:
    """Return `coefficients @ variables`, in which a record's result does not depend on the other records.

    There must be at most 128 `variables`, each from -1 to 1.
    """
    step = 2.0 ** (math.frexp(np.abs(coefficients).max(initial=0))[1] - _COEFFICIENT_BITS)
    rounded = np.rint(coefficients / step) * (step / _GRID_SCALE)
    combinations = np.empty((len(coefficients), variables.shape[1]))
    for chunk in _list_chunks(variables):
        combinations[:, chunk] = rounded @ _scale_to_integers(variables[:, chunk])
    return combinations


def _list_chunks(variables: FloatArray) -> list[slice]:
    return [slice(start, start + CHUNK_SIZE) for start in range(0, variables.shape[1], CHUNK_SIZE)]


def _scale_to_integers(values: FloatArray) -> FloatArray:
    scaled = values * _GRID_SCALE
    return np.rint(scaled, out=scaled)


def _compute_integer_product(left: FloatArray, right: FloatArray) -> NDArray[np.object_]:
    """Return `left @ right.T` exactly. A matrix whose elements are too large is split into high and low bits."""
    left_max, right_max = (max(side.max(initial=0), -side.min(initial=0)) for side in (left, right))
    if left_max * right_max * left.shape[1] < _MAX_EXACT_INTEGER:
        return (left @ right.T).astype(np.int64).astype(object)
    if left_max < right_max:
        return _compute_integer_product(right, left).T
    shift = math.frexp(left_max)[1] // 2
    high = np.rint(left * 2.0**-shift)
    return np.asarray(
        (_compute_integer_product(high, right) << shift) + _compute_integer_product(left - high * 2.0**shift, right)
    )
