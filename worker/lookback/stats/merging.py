"""Merges the statistics of shards into those of their union."""

import dataclasses
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from numbers import Number
from typing import Any, Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np
import pandas as pd

T = TypeVar("T")


@runtime_checkable
class Mergeable(Protocol):
    def merge(self, other: Self) -> Self:
        """Return the statistic of both inputs. The operation must be associative and commutative."""
        ...


def merge_statistics(parts: Sequence[T]) -> T:
    """Return the statistic of the union of disjoint shards, from the statistic of each.

    Counts and arrays of counts are added. Pandas objects of counts are added by index, and the result is sorted by it.
    Sets are united. Dicts, tuples, lists and dataclasses are merged member by member. None is a missing part.

    Floats are refused, because their sum depends on the order of the shards: use `ExactSums`.
    """
    return cast(T, _merge(parts))


def _merge(all_parts: Sequence[Any]) -> Any:
    parts = [part for part in all_parts if part is not None]
    if not parts:
        return None
    first = parts[0]
    if isinstance(first, pd.Series | pd.DataFrame):
        if first.index.is_monotonic_increasing and first.index.is_unique and all(_has_axes(p, first) for p in parts):
            return reduce(operator.add, map(_require_integers, parts))
        counts = _require_integers(pd.concat(parts))
        sums = counts.groupby(level=list(range(counts.index.nlevels)), dropna=False).sum()
        # groupby flattens a MultiIndex of one level, which could then not be merged with the next shard's.
        is_flattened = isinstance(counts.index, pd.MultiIndex) and counts.index.nlevels == 1
        return sums.set_axis(pd.MultiIndex.from_arrays([sums.index])) if is_flattened else sums
    if isinstance(first, Number | np.ndarray | np.generic):
        return sum(map(_require_integers, parts))
    if isinstance(first, Mergeable):
        return reduce(type(first).merge, parts)
    if isinstance(first, set | frozenset):
        return first.union(*parts)
    if isinstance(first, dict):
        return {key: _merge([part.get(key) for part in parts]) for key in dict.fromkeys(chain(*parts))}
    if isinstance(first, tuple | list):
        members = map(_merge, zip(*parts, strict=True))
        return getattr(type(first), "_make", type(first))(members)
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first)]
        return cast(Any, type(first))(**{name: _merge([getattr(part, name) for part in parts]) for name in names})
    raise TypeError(f"A statistic of type {type(first).__name__} cannot be merged.")


def _has_axes(part: pd.Series | pd.DataFrame, template: pd.Series | pd.DataFrame) -> bool:
    return all(axis.equals(expected) for axis, expected in zip(part.axes, template.axes, strict=True))


def _require_integers(counts: Any) -> Any:
    if (array := np.asarray(counts)).size and array.dtype.kind not in "iu":
        raise TypeError(f"A statistic of dtype {array.dtype} cannot be merged exactly. Use integers or ExactSums.")
    return counts
