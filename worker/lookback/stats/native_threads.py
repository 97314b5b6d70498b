"""Limits the thread pools of BLAS and OpenMP, whose sums depend on the number of threads."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


def disable_native_threads() -> AbstractContextManager[Any]:
    """Return a context in which NumPy, SciPy and scikit-learn compute on one thread."""
    limiter: AbstractContextManager[Any] = _get_controller().limit(limits=1)
    return limiter


@cache
def _get_controller() -> Any:
    """Return a controller of the loaded libraries. Scanning for them is slow."""
    import sklearn  # noqa: F401  # loads its OpenMP runtime and SciPy's BLAS

    return ThreadpoolController()
