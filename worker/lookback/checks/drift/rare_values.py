"""Changes in the rates of rare values, which move too few records for a distance between distributions to show."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lookback.analysis.proportions import MeasureFields
from lookback.analysis.summaries.column_summaries import ColumnSummary
from lookback.checks.drift.categories import align_category_counts
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.drift import ValueKind, ValueRateDetail
from lookback.stats.bins import count_by_bin
from lookback.stats.distribution import Distribution
from lookback.stats.rate_changes import LargestChange, estimate_largest_difference, estimate_largest_fold_change
from lookback.stats.rate_counts import Rate
from lookback.stats.ties import MAX_IMMATERIAL_MOVE, compute_robust_deviation

# A smaller rate counts as this one in a ratio, so that a handful of records in a large log is no finding.
_MIN_VALUE_RATE = 0.003
_MIN_DECISION_RATE = 0.001
_MIN_TESTED_RATE = 0.001  # a category that is rarer on both sides has a ratio of 1, and would only add a test
_TAIL_PROPORTIONS = (0.025, 0.01, 0.002)
_SIGN_BY_TAIL: dict[ValueKind, int] = {"above": 1, "below": -1}


class _Event(NamedTuple):
    """A set of values, with its number of records and their total on each side."""

    kind: ValueKind
    value: str | None
    current_count: int
    current_size: int
    baseline_count: int
    baseline_size: int


def compare_rare_values(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    """Compare the rates of a feature's nulls, its missing-value codes, and its categories or tails."""
    events = [
        _Event("blank", None, current.null_count, current.row_count, baseline.null_count, baseline.row_count),
        _Event("filled", None, current.non_null_count, current.row_count, baseline.non_null_count, baseline.row_count),
        *_iter_code_events(current, baseline),
        *_iter_value_events(current, baseline),
    ]
    return _compare_as_ratios(events, _MIN_VALUE_RATE, confidence)


def compare_tails(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    return _compare_as_ratios(list(_iter_value_events(current, baseline)), _MIN_VALUE_RATE, confidence)


def compare_decision_rates(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    """Compare the favourable and the unfavourable rate. The rarer one has the larger ratio."""
    events = [event for event in _iter_value_events(current, baseline) if event.kind == "category"]
    return _compare_as_ratios(events, _MIN_DECISION_RATE, confidence)


def has_comparable_codes(current: ColumnSummary, baseline: ColumnSummary) -> bool:
    """Return whether both sides have missing-value codes. Training data often has plain nulls instead."""
    return any(current.code_counts.values()) and any(baseline.code_counts.values())


def compare_missing_codes(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    events = list(_iter_code_events(current, baseline))
    return _describe_change(events, estimate_largest_difference(*_to_rates(events), confidence))


def _compare_as_ratios(events: list[_Event], min_rate: float, confidence: float) -> MeasureFields:
    return _describe_change(events, estimate_largest_fold_change(*_to_rates(events), min_rate, confidence))


def _to_rates(events: list[_Event]) -> tuple[Rate, Rate]:
    columns = np.array([event[2:] for event in events], float).T
    return Rate(*columns[:2]), Rate(*columns[2:])


def _describe_change(events: list[_Event], change: LargestChange) -> MeasureFields:
    index, fields = change
    if index is None:
        return fields | {"detail": ValueRateDetail()}
    event = events[index]
    now, then = event.current_count / event.current_size, event.baseline_count / event.baseline_size
    return fields | {"detail": ValueRateDetail(now=now, then=then, kind=event.kind, value=event.value)}


def _iter_code_events(current: ColumnSummary, baseline: ColumnSummary) -> Iterator[_Event]:
    for code in sorted(current.code_counts) if has_comparable_codes(current, baseline) else ():
        count, baseline_count = current.code_counts[code], baseline.code_counts[code]
        yield _Event("code", code, count, current.row_count, baseline_count, baseline.row_count)


def _iter_value_events(current: ColumnSummary, baseline: ColumnSummary) -> Iterator[_Event]:
    size, baseline_size = current.non_null_count, baseline.non_null_count
    if min(size, baseline_size) < MIN_CELL_SIZE:
        return
    if isinstance(current.values, Distribution):
        assert isinstance(baseline.values, Distribution)
        yield from _iter_tail_events(current.values, baseline.values)
        return
    counts = align_category_counts(current.values, baseline.values)
    indices = np.flatnonzero(np.maximum(counts.current / size, counts.baseline / baseline_size) >= _MIN_TESTED_RATE)
    for index in indices:
        yield _Event(
            "category", counts.names[index], counts.current[index], size, counts.baseline[index], baseline_size
        )
    # Several rare categories can grow together.
    mode = counts.baseline.argmax()
    if len(counts.names) > 2 and counts.baseline[mode] > baseline_size / 2:
        other_count, baseline_other_count = size - counts.current[mode], baseline_size - counts.baseline[mode]
        yield _Event("other than", counts.names[mode], other_count, size, baseline_other_count, baseline_size)


def _iter_tail_events(current: Distribution, baseline: Distribution) -> Iterator[_Event]:
    """Yield the values beyond some extreme quantiles of `baseline`, which include all values outside its range."""
    deviation = compute_robust_deviation(baseline)
    # No threshold follows from the few most extreme records.
    ranks = np.multiply(_TAIL_PROPORTIONS, baseline.size).astype(int).clip(MIN_CELL_SIZE, baseline.size // 2)
    for kind, sign in _SIGN_BY_TAIL.items():
        quantiles = baseline.get_order_statistics(baseline.size - 1 - ranks if sign > 0 else ranks)
        for threshold in sorted({sign * _round_threshold(sign * value, deviation) for value in quantiles.tolist()}):
            counts = [int(count_by_bin(side, np.array([threshold]))[int(sign > 0)]) for side in (current, baseline)]
            yield _Event(kind, f"{threshold:,.10g}", counts[0], current.size, counts[1], baseline.size)


def _round_threshold(quantile: float, deviation: float) -> float:
    """Return a threshold above `quantile` by more than an immaterial move.

    It lies halfway between two round numbers, because values are often tied on those.
    """
    unit = 10.0 ** math.floor(math.log10(deviation / 3)) if deviation else 0.01
    return (math.ceil((quantile + MAX_IMMATERIAL_MOVE * deviation) / unit) + 0.5) * unit
