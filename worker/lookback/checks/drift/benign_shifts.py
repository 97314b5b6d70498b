"""Explains a column's shift by tied values, a season, a recovery or a steady trend.

Each explanation gives the summary that the column would have if it held. The metric is then computed against that
summary instead of the baseline, so a further shift on top of a season or a trend remains.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.cohorts.periods import ReferenceData, load_other_period
from lookback.analysis.subjects import count_period_subjects
from lookback.analysis.summaries.column_summaries import ColumnSummary
from lookback.checks.drift import seasons
from lookback.checks.drift.column_pairs import ColumnPair
from lookback.checks.drift.comparisons import can_compare, compare_summaries
from lookback.checks.drift.extrapolation import combine_summaries
from lookback.formatting import format_exact, format_period_phrase
from lookback.period import Period
from lookback.results import Measure
from lookback.results.details.drift import ShiftCause
from lookback.stats.distribution import Distribution
from lookback.stats.ties import snap_to_ties

_VALUE_METRICS = ("ks", "score_ks", "amount_ks", "rare_value_ratio", "score_tail_ratio", "amount_tail_ratio")
# A steady change in the decisions, or in the quality of the data, is not benign.
_TREND_METRICS = ("ks", "psi", "rare_value_ratio")
_TREND_WEIGHTS = (4 / 3, 1 / 3, -2 / 3)  # extend the least-squares line through three periods, latest first
_MAX_TREND_P_VALUE = 0.01
_MAX_TIE_RESIDUAL = 0.75  # as a proportion of the shift
_MAX_EXCURSION_PERIODS = 3
_MIN_LEVEL_PERIODS = 3
_MIN_RELATIVE_SIZE = 0.25  # a much smaller period would match anything, by its noise


class BenignShift(NamedTuple):
    cause: ShiftCause
    note: str  # the sentence that names the cause and the periods
    residual: RawMeasure  # the shift that the cause leaves


@dataclass(frozen=True)
class _Shift:
    """One metric of one column, which can be computed for any two summaries."""

    context: AuditContext
    pair: ColumnPair
    source: ReferenceData
    measure: Measure

    @property
    def baseline(self) -> ColumnSummary:
        return self.pair.summarize(self.source.context)

    def compare_summaries(self, later: ColumnSummary, earlier: ColumnSummary) -> RawMeasure | None:
        metric = self.measure.metric
        if not can_compare(metric, later, earlier):
            return None
        return self.pair.build_measure(metric, **compare_summaries(metric, later, earlier, self.measure.confidence))

    def compute_distance(self, later: ColumnSummary, earlier: ColumnSummary) -> float:
        comparison = self.compare_summaries(later, earlier)
        return _get_size(comparison) if comparison else math.nan

    def find_match(
        self, later: ColumnSummary, earlier: ColumnSummary, max_distance: float = math.inf
    ) -> RawMeasure | None:
        """Return the comparison, unless it would fail or is not under `max_distance`."""
        comparison = self.compare_summaries(later, earlier)
        if comparison is None or not _get_size(comparison) < max_distance:
            return None
        return None if comparison.significant and _get_size(comparison) > (self.measure.limit or 0) else comparison

    def find_residual(self, expected: ColumnSummary) -> RawMeasure | None:
        """Return the comparison with `expected`, if that matches the audited period better than the baseline."""
        return self.find_match(self.pair.current, expected, self.compute_distance(expected, self.baseline))

    def load_summary(self, period: Period) -> ColumnSummary | None:
        """Return the column's summary in `period`, or None if that has too few subjects to be evidence."""
        other = load_other_period(self.context, period)
        min_size = _MIN_RELATIVE_SIZE * min(map(count_period_subjects, (self.context, self.source.context)))
        return (
            self.pair.summarize(other.context) if other and count_period_subjects(other.context) >= min_size else None
        )


def explain_shift(context: AuditContext, pair: ColumnPair, measure: Measure) -> BenignShift | None:
    """Return the first explanation of the evaluated `measure` that holds. Periods are loaded only until then."""
    assert pair.source is not None
    return next(_iter_explanations(_Shift(context, pair, pair.source, measure)), None)


def _iter_explanations(shift: _Shift) -> Iterator[BenignShift]:
    yield from _explain_by_ties(shift)
    if (period := shift.context.period) is None:
        return
    yield from _explain_by_season(shift, period)
    # A reference file is there to show slow drift, and a return to its level passes unaided.
    if not shift.source.is_file:
        yield from _explain_by_trend(shift, period)
        yield from _explain_by_recovery(shift, period)


def _get_size(measure: Measure) -> float:
    return abs((measure.gap or measure).value or 0)


def _explain_by_ties(shift: _Shift) -> Iterator[BenignShift]:
    current, baseline = shift.pair.current, shift.baseline
    if not (isinstance(current.values, Distribution) and isinstance(baseline.values, Distribution)):
        return
    if shift.measure.metric not in _VALUE_METRICS or not (current.values.size and baseline.values.size):
        return
    if (snapped := snap_to_ties(current.values, baseline.values)) is None:
        return
    sides = (
        replace(current, values=snapped.current, weighted=None),
        replace(baseline, values=snapped.baseline, weighted=None),
    )
    if residual := shift.find_match(*sides, _MAX_TIE_RESIDUAL * _get_size(shift.measure)):
        amount = format_exact(float(f"{snapped.rounding_step or abs(snapped.mean_move):.2g}"))
        if snapped.rounding_step:
            yield BenignShift("rounding", f"That is only rounding, to steps of {amount}.", residual)
        else:
            direction = "rose" if snapped.mean_move > 0 else "fell"
            yield BenignShift("ties", f"Their values {direction} by about {amount}, too little to matter.", residual)


def _explain_by_season(shift: _Shift, period: Period) -> Iterator[BenignShift]:
    for season in seasons.iter_seasons(period):
        if (same_season := shift.load_summary(season.period)) is None:
            continue
        title = f"{season.period.title}, {season.interval} earlier"
        residual = shift.find_residual(same_season)
        if shift.source.is_file:
            # A lasting drift from the reference also matches last year. A season ends in between.
            for off_season in (period.get_previous(), season.opposite_period):
                if residual and _matches_baseline(shift, off_season):
                    note = f"That is seasonal: it matches {title}, and {off_season.title} did not show it."
                    yield BenignShift("season", note, residual)
            continue
        before_season = shift.load_summary(season.period.get_previous())
        if residual and not (before_season and _is_old_level(shift, same_season, before_season)):
            yield BenignShift("season", f"That is seasonal: it matches {title}.", residual)
        elif before_season:
            # The level may have changed since then, so add that season's shift to the baseline.
            summaries = [shift.baseline, same_season, before_season]
            expected = combine_summaries(summaries, (1, 1, -1), shift.pair.current, use_logarithms=True)
            if residual := shift.find_residual(expected):
                yield BenignShift(
                    "season", f"That is seasonal: the same shift came {format_period_phrase(title)}.", residual
                )


def _is_old_level(shift: _Shift, same_season: ColumnSummary, before_season: ColumnSummary) -> bool:
    """Return whether no shift came with `same_season`, so that matching it is a relapse to a level of that time."""
    return bool(shift.find_match(same_season, before_season, shift.compute_distance(before_season, shift.baseline)))


def _matches_baseline(shift: _Shift, period: Period) -> bool:
    if (summary := shift.load_summary(period)) is None:
        return False
    return shift.find_match(summary, shift.baseline, shift.compute_distance(shift.pair.current, summary)) is not None


def _explain_by_trend(shift: _Shift, period: Period) -> Iterator[BenignShift]:
    """Require two earlier steps, since one change in the middle of a period also gives two equal steps."""
    if not (shift.pair.is_feature and shift.measure.metric in _TREND_METRICS):
        return
    _, middle_period, first_period = period.list_previous(3)
    if not ((middle := shift.load_summary(middle_period)) and (first := shift.load_summary(first_period))):
        return
    last, current, primary_metric = shift.baseline, shift.pair.current, shift.pair.metrics[0]
    if not can_compare(primary_metric, last, first):
        return
    expected = combine_summaries([last, middle, first], _TREND_WEIGHTS, current)
    if shift.measure.metric == primary_metric:
        step_size = min(shift.compute_distance(last, middle), shift.compute_distance(middle, first))
        has_trend = bool(shift.find_match(middle, combine_summaries([last, first], (0.5, 0.5), middle), step_size))
        residual = shift.find_residual(expected)
    else:
        # Rare values are too few to establish a trend, so the whole column must show it.
        has_trend = compare_summaries(primary_metric, last, first, shift.measure.confidence)["p"] < _MAX_TREND_P_VALUE
        residual = shift.find_match(current, expected, _get_size(shift.measure))
    if has_trend and residual:
        yield BenignShift("trend", f"That continues its steady trend since {first_period.title}.", residual)


def _explain_by_recovery(shift: _Shift, period: Period) -> Iterator[BenignShift]:
    """Require that the level had lasted, as far back as the log goes. Otherwise a relapse would count as a recovery."""
    periods = period.list_previous(_MAX_EXCURSION_PERIODS + _MIN_LEVEL_PERIODS)
    for index in range(1, _MAX_EXCURSION_PERIODS + 1):
        if (level := shift.load_summary(periods[index])) is None:
            return
        if residual := shift.find_residual(level):
            earlier_summaries = filter(None, map(shift.load_summary, periods[index + 1 : index + _MIN_LEVEL_PERIODS]))
            if all(shift.find_match(shift.pair.current, summary) for summary in earlier_summaries):
                note = f"That is a return to the level of {periods[index].title}, before an earlier shift."
                yield BenignShift("recovery", note, residual)
            return
