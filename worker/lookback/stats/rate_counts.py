"""Counts of events and trials. Ingestion imports this module, so it must not import SciPy."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from lookback.stats.arrays import FloatArray


class Rate(NamedTuple):
    """`k` events in `n` trials."""

    k: FloatArray
    n: FloatArray

    def get_complement(self) -> "Rate":
        return Rate(self.n - self.k, self.n)

    def select_groups(self, indices: NDArray[Any]) -> "Rate":
        """Return the elements at `indices`, which may also be a mask."""
        return Rate(self.k[indices], self.n[indices])

    def apply_design_effect(self, design_effect: float | FloatArray) -> "Rate":
        """Return the same rate on the effective number of independent trials."""
        return Rate(self.k / design_effect, self.n / design_effect)
