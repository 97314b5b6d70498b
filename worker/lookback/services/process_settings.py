"""Settings of the interpreter and of native libraries, for the processes that Lookback starts."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_GC_THRESHOLD = 50_000  # allocations between collections; the default of 700 rescans the libraries' objects many times


def configure_process() -> None:
    """Call this before NumPy is imported."""
    gc.set_threshold(_GC_THRESHOLD)
    # By default, an idle OpenBLAS thread spins for 2**28 cycles, on a core that another thread or process could use.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


@contextmanager
def skip_garbage_collection() -> Iterator[None]:
    """Exempt everything that exists at the end of the block from garbage collection. Use it around large imports."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
