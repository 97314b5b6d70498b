"""Maps a function over items on the cores that the process may use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
T = TypeVar("T")

_MAX_THREAD_COUNT = 4  # each thread holds one item in memory, and more would mostly wait for the GIL


@cache
def get_core_count() -> int:
    """Return the number of cores within the process's CPU affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def get_thread_count() -> int:
    return min(get_core_count(), _MAX_THREAD_COUNT)


def map_on_threads(function: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """Yield `function` of each item, in order. Unlike `Executor.map`, it reads only one item ahead for each thread."""
    items = iter(items)
    first_items = deque(islice(items, 2))
    thread_count = get_thread_count() if len(first_items) > 1 else 1
    items = chain((first_items.popleft() for _ in range(len(first_items))), items)
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        futures = deque[Future[T]]()
        for item in items:
            futures.append(executor.submit(copy_context().run, function, item))
            if len(futures) > thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
