"""Summaries: the results of statistics of one period, from which a later audit takes them without the period's rows.

A summary is only a cache. For a statistic that it lacks, or for any other use of the rows, the period is loaded.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Self, TypeVar, cast

from msgspec import Struct

from lookback.analysis.context import AuditContext, Cache, ContextLoader, Shard
from lookback.analysis.summaries.statistic_encoding import UnsupportedValueError, decode_value, encode_key, encode_value
from lookback.period import Period
from lookback.records.decisions import Decisions

T = TypeVar("T")


class PeriodSummary(Struct):
    """The summary of a context that the disclosure stage has prepared. It contains personal data."""

    attributes: bytes  # the decision count, the suppressed groups, and `Decisions` without rows
    results: dict[bytes, bytes]  # by the statistic and its arguments
    unfiltered: "PeriodSummary | None"  # None if no subject is excluded

    @classmethod
    def from_context(cls, context: AuditContext) -> Self:
        """Return a summary without results."""
        empty_decisions = replace(context.create_empty_shard().decisions, load_whole=None, unfinished=None)
        return cls(
            encode_value((context.decision_count, context.suppressed_groups, empty_decisions)),
            {},
            cls.from_context(context.unfiltered) if context.unfiltered and context.unfiltered is not context else None,
        )

    @property
    def result_count(self) -> int:
        return len(self.results) + (self.unfiltered.result_count if self.unfiltered else 0)


class PeriodSummaries:
    """The summaries of one audit. `find_summary` returns a stored one, only if it is valid for the audit's inputs."""

    def __init__(self, find_summary: Callable[[Period], PeriodSummary | None]) -> None:
        self._find_summary = find_summary
        self._summaries = Cache()
        self._stored_counts: dict[Period, int] = {}

    def open_summary(self, context: AuditContext, period: Period, load_source: ContextLoader) -> AuditContext:
        """Return a context with the same statistics as `load_source()`, which adds those that it computes."""
        # What a period excludes depends on the audited cadence. An endpoint's call budget is shared by all periods.
        is_same_cadence = context.period and period.cadence and period.cadence == context.period.cadence
        if not is_same_cadence or any(model.is_remote for model in context.models.values()):
            return load_source()
        load_source = cache(load_source)

        def load_summary() -> PeriodSummary | None:
            if summary := self._find_summary(period):
                self._stored_counts[period] = summary.result_count
                return summary
            return PeriodSummary.from_context(load_source()) if load_source().decision_count else None

        summary = self._summaries.get_or_compute(period, load_summary)
        return _SummarizedContext(context, period, summary, load_source) if summary else load_source()

    def iter_changed(self) -> Iterator[tuple[Period, PeriodSummary]]:
        """Yield the summaries that have gained results."""
        for period, summary in self._summaries.items():
            if isinstance(period, Period) and summary and summary.result_count > self._stored_counts.get(period, 0):
                yield period, summary

    def discard_changes(self) -> None:
        self._summaries.clear()


class _SummarizedContext(AuditContext):
    def __init__(
        self, audited: AuditContext, period: Period, summary: PeriodSummary, load_source: ContextLoader
    ) -> None:
        decision_count, self.suppressed_groups, self._empty_decisions = decode_value(summary.attributes)
        partitions = [self._empty_decisions]
        super().__init__(audited.bundle, audited.models, partitions, period, audited.as_of, audited.where)
        del self.shards
        self.decision_count, self.load_period = decision_count, audited.load_period
        self._results, self._load_source, self.get_summarized = summary.results, load_source, self._get_statistic
        if summary.unfiltered:
            self.unfiltered = _SummarizedContext(
                audited, period, summary.unfiltered, lambda: load_source().unfiltered or load_source()
            )

    @cached_property
    def shards(self) -> list[Shard]:  # type: ignore[override]
        return self._load_source().shards

    def transform_decisions(self, transform: Callable[[Shard], Decisions]) -> Any:
        return self._load_source().transform_decisions(transform)

    def _get_statistic(self, statistic: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        try:
            key = encode_key((statistic, args, kwargs))
        except UnsupportedValueError:
            return statistic(self._load_source(), *args, **kwargs)
        if key in self._results:
            return cast(T, decode_value(self._results[key]))
        result = statistic(self._load_source(), *args, **kwargs)
        with suppress(UnsupportedValueError):
            self._results[key] = encode_value(result)
        return result
