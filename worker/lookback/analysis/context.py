"""The context of an audited period, its shards, and the aggregation of statistics over them."""

import threading
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from datetime import date
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import numpy as np

from lookback import spill
from lookback.config import Bundle, System
from lookback.config.values import Cutoff
from lookback.models.base import Model
from lookback.period import Period
from lookback.records.decisions import Decisions
from lookback.records.partitions import iter_partitions, iter_results, merge_results
from lookback.results import Counts, Group
from lookback.results.manifest import RepeatedRecords
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.weighted_counts import WeightedCounts, WeightTerms

GroupKey = tuple[tuple[str, str], ...]

ContextLoader = Callable[[], "AuditContext"]

P = ParamSpec("P")
T = TypeVar("T")
Scope = TypeVar("Scope", bound="AuditContext | Shard")


class Cache(dict[Hashable, Any]):
    """Values that are each computed once, even if several threads ask for one together."""

    def __init__(self) -> None:
        super().__init__()
        self._locks: dict[Hashable, threading.RLock] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self:
            with self._locks.setdefault(key, threading.RLock()):
                if key not in self:
                    self[key] = compute()
        value: T = self[key]
        return value


@dataclass(eq=False)
class AuditContext:
    """The system, the models and the decisions of one period. Checks reach the decisions only through `statistic`."""

    bundle: Bundle
    models: Mapping[str, Model]
    partitions: InitVar[Sequence[Decisions]]
    period: Period | None = None  # None for a log without times
    as_of: date | None = None
    where: Mapping[str, str] = field(default_factory=dict)  # the filter that selected the decisions
    load_period: "Callable[[Period], AuditContext] | None" = None  # reads another period of the same log
    # Returns a context with the statistics of the one that the loader returns: see `period_summaries`.
    open_summary: "Callable[[AuditContext, Period, ContextLoader], AuditContext] | None" = None

    # Set by the disclosure stage before any check runs.
    suppressed_groups: frozenset[GroupKey] = field(default=frozenset(), init=False)
    unfiltered: "AuditContext | None" = field(default=None, init=False)  # before small groups were excluded
    statutory: "AuditContext | None" = field(default=None, init=False)  # the population of Local Law 144's tables
    subperiods: "Sequence[AuditContext]" = field(default=(), init=False)  # those within it that have their own reports

    cache: Cache = field(default_factory=Cache, init=False, repr=False)
    get_summarized: Callable[..., Any] | None = field(default=None, init=False)  # takes a statistic and its arguments

    def __post_init__(self, partitions: Sequence[Decisions]) -> None:
        self.shards = [Shard(self, decisions, is_spilled=len(partitions) > 1) for decisions in partitions]
        self.decision_count = sum(map(len, partitions))
        self.counts: Counts = partitions[0].counts
        self.is_weighted = "weight" in partitions[0].log
        self.repeated: RepeatedRecords = partitions[0].repeated
        self.logged_cutoff: Cutoff | None = partitions[0].cutoff

    @property
    def system(self) -> System:
        return self.bundle.system

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator seeded by `purpose`, so that one check's draws do not affect another's.

        Its draws are positional: use it on samples, whose order is fixed, and `hash_rows` on shards.
        """
        return np.random.default_rng([self.system.samples.seed, zlib.crc32(purpose.encode())])

    def create_empty_shard(self) -> "Shard":
        """Return a shard without rows, which has the period's columns and categories."""
        return Shard(self, self._empty_decisions)

    @cached_property
    def _empty_decisions(self) -> Decisions:
        return self.shards[0].decisions.select_rows(slice(0))

    def iter_shards(self) -> "Iterator[Shard]":
        """Yield each shard. Unlike a loop over `shards`, this keeps the resident memory bounded."""
        return iter_partitions(self.shards)

    def map_shards(self, function: "Callable[[Shard], T]") -> Iterator[T]:
        """Yield `function` of each shard, in order. It is called on several threads, unless a model is remote."""
        if any(model.is_remote for model in self.models.values()):  # whose call budget is counted by thread
            return map(function, self.iter_shards())
        return iter_results(function, self.shards)

    def map_decisions(self, transform: "Callable[[Shard], Decisions]") -> list[Decisions]:
        """Return `transform` of each shard, as the partitions of another context."""
        return list(self.map_shards(lambda shard: shard.store_value(transform(shard))))

    def transform_decisions(self, transform: "Callable[[Shard], Decisions]") -> Self:
        """Return a new context, with an empty cache, in which each shard's decisions are `transform(shard)`."""
        return replace(self, partitions=self.map_decisions(transform))


@dataclass(frozen=True, eq=False)
class Shard:
    """Some of a period's decisions, possibly none: a partition of the period, or a sample of it.

    All of a subject's decisions are in one partition, and every shard has the categories of the whole period.
    """

    context: AuditContext
    decisions: Decisions
    weights: FloatArray | None = None  # in a sample, how many logged decisions each row represents
    is_spilled: bool = False  # whether its decisions and cached values are memory-mapped
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.decisions)

    @property
    def system(self) -> System:
        return self.context.system

    def store_value(self, value: T) -> T:
        return spill.store_value(value) if self.is_spilled else value

    @cached_property
    def weight_terms(self) -> WeightTerms:
        """The terms of `log.weight`, without the `weights` of a sample."""
        return self.store_value(self.decisions.get_weight_terms())

    @cached_property
    def total_weights(self) -> FloatArray | None:
        """Each row's `log.weight` times its weight in the sample. None if there is neither."""
        if self.weight_terms is None:
            return self.weights
        return self.weight_terms[:, 0] if self.weights is None else self.weight_terms[:, 0] * self.weights

    def count_rows(self, row_mask: BoolArray) -> WeightedCounts:
        return WeightedCounts.from_mask(row_mask, self.weight_terms)

    def apply_weights(self, values: FloatArray) -> FloatArray:
        """Return each row's value times its total weight."""
        return values if self.total_weights is None else values * self.total_weights


def to_group_key(group: Group | None) -> GroupKey:
    return tuple((group or {}).items())


def cache_per_audit(compute: Callable[Concatenate[Scope, P], T]) -> Callable[Concatenate[Scope, P], T]:
    """Memoize `compute` in the context or shard that is its first argument. Other arguments must be hashable."""

    @wraps(compute)
    def get_cached(scope: Scope, /, *args: P.args, **kwargs: P.kwargs) -> T:
        def compute_value() -> T:
            value = compute(scope, *args, **kwargs)
            return scope.store_value(value) if isinstance(scope, Shard) else value

        return scope.cache.get_or_compute((compute, args, tuple(kwargs.items())), compute_value)

    return get_cached


def cache_statistic(compute: Callable[Concatenate[AuditContext, P], T]) -> Callable[Concatenate[AuditContext, P], T]:
    """Memoize `compute`, which depends only on its arguments and the period's decisions, so a summary may hold it."""

    @cache_per_audit
    @wraps(compute)
    def get_result(context: AuditContext, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if context.get_summarized:
            return cast(T, context.get_summarized(get_result, *args, **kwargs))
        return compute(context, *args, **kwargs)

    return get_result


def aggregate_shards(context: AuditContext, aggregate: Callable[[Shard], T]) -> T:
    """Call `aggregate` on each shard and merge the results with `merge_statistics`."""
    return merge_results(context.map_shards(aggregate))


def statistic(aggregate: Callable[Concatenate[Shard, P], T]) -> Callable[Concatenate[AuditContext, P], T]:
    """Turn a function of one shard into a memoized function of the whole period. Its result must be mergeable."""

    @wraps(aggregate)
    def compute_statistic(context: AuditContext, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return aggregate_shards(context, lambda shard: aggregate(shard, *args, **kwargs))

    return cache_statistic(compute_statistic)
