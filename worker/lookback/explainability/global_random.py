"""Seeding of the process-wide random generators, which shap and DiCE use."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.RLock()


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed `random` and `np.random` while holding a process-wide lock, and restore their states on exit."""
    with _lock:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
