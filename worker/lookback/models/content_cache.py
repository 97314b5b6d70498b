"""A process-wide cache of what is costly to build from a model file."""

import hashlib
import os
import threading
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

_MAX_TOTAL_BYTES = 256 * 2**20  # of the files whose values are cached
_MAX_ENTRY_COUNT = 16

_cache: MutableMapping[object, tuple[Any, int]] = LRUCache(_MAX_TOTAL_BYTES, getsizeof=lambda entry: entry[1])
_lock = threading.Lock()


def build_once(kind: str, data: bytes, build_value: Callable[[], T]) -> T:
    """Return `build_value()`, cached by `kind` and the hash of `data`.

    Runs and threads share the value, so it must be immutable. A `Model` is not: it remembers the values that it
    rejected and a row that it accepted.
    """
    key = os.getpid(), kind, hashlib.sha256(data).digest()  # a library's handle may not survive a fork
    with _lock:
        entry: tuple[T, int] | None = _cache.get(key)
    if entry is None:
        entry = build_value(), min(max(len(data), _MAX_TOTAL_BYTES // _MAX_ENTRY_COUNT), _MAX_TOTAL_BYTES)
        with _lock:
            _cache[key] = entry
    return entry[0]
