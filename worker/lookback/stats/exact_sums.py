"""Sums of floats that do not depend on the order or the partition of their terms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A term is split into integer limbs of this many bits. float64 adds up to 2**27 such limbs without rounding.
_LIMB_BITS = 26
_FRACTION_BITS = 3 * _LIMB_BITS  # terms are rounded to a multiple of 2**-78


@dataclass(frozen=True)
class ExactSums:
    """A fixed-point sum for each code, held in Python integers."""

    scaled: NDArray[np.object_]  # each sum times 2**_FRACTION_BITS

    @classmethod
    def from_values(cls, values: ArrayLike, codes: NDArray[Any] | None = None, code_count: int = 1) -> Self:
        """Sum the finite `values` by their `codes`, which run from 0 to `code_count` - 1. Without codes, sum all."""
        remainder = np.asarray(values, float)
        scaled = np.zeros(code_count, object)
        magnitude_bits = int(np.frexp(max(remainder.max(initial=0), -remainder.min(initial=0)))[1])
        top_exponent = max(magnitude_bits - 1, 0) // _LIMB_BITS * _LIMB_BITS
        remainder = remainder * 2.0**-top_exponent if top_exponent else remainder  # in units of the current limb
        limbs, buffer = np.empty((2, *remainder.shape))
        for exponent in range(top_exponent, -_FRACTION_BITS - 1, -_LIMB_BITS):
            np.rint(remainder, out=limbs)
            totals = limbs.sum(keepdims=True) if codes is None else np.bincount(codes, limbs, code_count)
            scaled += totals.astype(np.int64).astype(object) << (exponent + _FRACTION_BITS)
            if np.array_equal(remainder, limbs):
                break
            remainder = np.subtract(remainder, limbs, out=buffer)
            remainder *= 2.0**_LIMB_BITS
        return cls(scaled)

    def merge(self, other: Self) -> Self:
        return type(self)(self.scaled + other.scaled)

    @property
    def values(self) -> NDArray[np.float64]:
        """The sum for each code."""
        return np.asarray(self.scaled * 2.0**-_FRACTION_BITS, float)

    @property
    def total(self) -> float:
        """The sum over all codes."""
        return float(self.scaled.sum()) * 2.0**-_FRACTION_BITS
