"""The cumulative bad rate of each cohort by months on book, compared with earlier cohorts only at the same age."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import (
    DecisionClass,
    compute_labelled_proportion,
    count_outcomes,
    get_local_days,
    has_too_few_outcomes,
    mark_decision_class,
)
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.context import aggregate_shards
from lookback.analysis.distributions import compute_distribution
from lookback.analysis.subjects import count_subjects_by_code
from lookback.checks.validation.cohorts import iter_immature_sets, list_mature_sets
from lookback.checks.validation.partitions import Partition, tabulate_pairs
from lookback.period import Period
from lookback.results.details.validation import VintageDetail
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.multiple_testing import TABLE_LEVEL, get_bonferroni_confidence
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.two_sample import estimate_rate_change
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_MAX_MONTHS = 60
_DAYS_PER_MONTH = 30.44
_MIN_TIMED_PROPORTION = 0.9  # of the bad outcomes
_DELAY_QUANTILE = 0.9  # of the time to a bad outcome, which `outcome.delay` must cover

_build_measure = partial(RawMeasure, "validation", population="labelled")


class _MonthCounts(NamedTuple):
    # By cohort, then by the month on book of a bad outcome. Month 0 has the accounts without a timed bad outcome.
    accounts: WeightedCounts
    subject_counts: IntArray
    untimed_count: int  # bad outcomes with no time, or one before their decision


class _Vintage(NamedTuple):
    context: AuditContext
    cohort: Period
    accounts: WeightedCounts  # by month
    subject_count: int
    month_count: int  # that every account has completed

    def get_rate(self, month_count: int) -> WeightedRate:
        return WeightedRate(self.accounts[1 : month_count + 1].sum_first_axis(), self.accounts.sum_first_axis())


def find_missing_delay(cohort: AuditContext) -> str | None:
    """Return the input to supply if many bad outcomes come after `outcome.delay`, so that older cohorts have more."""
    outcome = cohort.system.outcome
    if not (
        outcome and outcome.time and cohort.period and (days := compute_distribution(cohort, _get_days_to_bad)).size
    ):
        return None
    # Times are often those of a month's end.
    if (day_count := days.get_quantiles(_DELAY_QUANTILE)) <= outcome.delay.days + 31:
        return None
    return (
        f"an outcome.delay of at least {day_count / _DAYS_PER_MONTH:.0f} months. Many bad outcomes come later than "
        "the declared delay, so older cohorts have had longer to go bad, and only their vintages can be compared"
    )


def measure_vintages(
    context: AuditContext, decision_class: DecisionClass | None, mature_measures: Sequence[RawMeasure]
) -> Iterator[RawMeasure]:
    """Yield a curve for each cohort. One is withheld if the cohort's bad rate in `mature_measures` is."""
    if not (context.system.outcome and context.system.outcome.time and context.period and context.as_of):
        return
    cohort_sets = [*list_mature_sets(context), *iter_immature_sets(context)]
    # Outcomes are taken as complete up to the as-of date, but not beyond the month of the log's latest time.
    latest_day = max(day for cohort_set in cohort_sets for day in _find_latest_days(cohort_set.context) | {date.min})
    horizon = min(context.as_of, Period.from_date(latest_day, "month").end)
    vintages, untimed_count = [], 0
    for cohort_set in cohort_sets:
        count_months = partial(_count_months, partition=cohort_set.partition, decision_class=decision_class)
        counts = aggregate_shards(cohort_set.context, count_months)
        untimed_count += counts.untimed_count
        vintages += [
            _Vintage(cohort_set.context, cohort, counts.accounts[index], int(size), _count_full_months(cohort, horizon))
            for index, (cohort, size) in enumerate(zip(cohort_set.cohorts, counts.subject_counts, strict=True))
            if size
        ]
    monthly_counts = sum((vintage.accounts.rows for vintage in vintages), np.zeros(_MAX_MONTHS + 2))[1:]
    if monthly_counts.sum() < _MIN_TIMED_PROPORTION * (monthly_counts.sum() + untimed_count):
        yield _build_measure(
            "vintage_bad_rate", missing="the time of each bad outcome, after its decision, in outcome.time"
        )
    elif monthly_counts.any():
        window_months = round(context.system.outcome.delay.days / _DAYS_PER_MONTH)
        last_month = min(max(int(np.flatnonzero(monthly_counts)[-1]) + 1, window_months), _MAX_MONTHS)
        vintages = [v._replace(month_count=min(v.month_count, last_month)) for v in vintages if v.month_count > 0]
        yield from _measure_curves(vintages, mature_measures, _compute_known_proportion(context))


def _compute_known_proportion(context: AuditContext) -> float | None:
    """Return the proportion of the mature accounts with an outcome. None if only bad outcomes are sent.

    The others stay in the denominator, because a young cohort's cannot be told from accounts in good standing.
    """
    cohort = get_mature_cohort(context).context
    counts = count_outcomes(cohort)[None]
    has_good_outcomes = counts.labelled_count > counts.bad_count and not has_too_few_outcomes(cohort)
    return compute_labelled_proportion(cohort) if has_good_outcomes else None


def _measure_curves(
    vintages: Sequence[_Vintage], mature_measures: Sequence[RawMeasure], usable: float | None
) -> Iterator[RawMeasure]:
    confidence = get_bonferroni_confidence(TABLE_LEVEL, len(vintages) - 1)
    curves: list[RawMeasure] = []
    for index, vintage in enumerate(vintages):
        title, rate = vintage.cohort.title, vintage.get_rate(vintage.month_count)
        design_effect = compute_design_effect(vintage.context)
        build_measure = partial(
            _build_measure, scenario=title, source=vintage.context, subject_count=vintage.subject_count, usable=usable
        )
        monthly_rates = (vintage.get_rate(month) for month in range(1, vintage.month_count + 1))
        curves.append(
            build_measure(
                "vintage_bad_rate",
                descriptive=True,
                derived_from=tuple(m for m in mature_measures if (m.metric, m.scenario) == ("bad_rate", title)),
                detail=VintageDetail([round(float(r.k / r.n), 9) for r in monthly_rates]),
                **estimate_weighted_proportion(rate, design_effect=design_effect),
            )
        )
        yield curves[-1]
        if index:  # earlier cohorts are older, so each has completed these months
            earlier = vintage._replace(
                accounts=WeightedCounts.stack([v.accounts for v in vintages[:index]]).sum_first_axis()
            )
            current, baseline = (
                side.apply_design_effect(design_effect) for side in (rate, earlier.get_rate(vintage.month_count))
            )
            count, n, baseline_count, baseline_n = map(float, (*current, *baseline))
            fields = estimate_rate_change(count, n, baseline_count, baseline_n, confidence) | {"n": rate.n}
            yield build_measure("vintage_rate_change", derived_from=tuple(curves), omit_if_suppressed=True, **fields)


def _count_full_months(cohort: Period, horizon: date) -> int:
    """Return the number of months that an account from the last day of `cohort` has completed before `horizon`."""
    end = cohort.end
    return (horizon.year - end.year) * 12 + horizon.month - end.month - (horizon.day < end.day)


def _get_days_to_bad(shard: Shard) -> FloatArray:
    days = (get_local_days(shard, "outcome_time") - get_local_days(shard)) / np.timedelta64(1, "D")
    return np.where((shard.decisions.get_column("outcome") == 0) & (days >= 0), days, np.nan)


def _get_months_to_bad(shard: Shard) -> IntArray:
    """Return the month on book, from 1, in which each account went bad, or 0. An anniversary ends a month."""
    timed_mask, months = ~np.isnan(_get_days_to_bad(shard)), np.zeros(len(shard), np.intp)
    start, end = (pd.DatetimeIndex(get_local_days(shard, name)[timed_mask]) for name in ("time", "outcome_time"))
    month_counts = (end.year - start.year) * 12 + end.month - start.month + (end.day > start.day)
    months[timed_mask] = np.clip(month_counts, 1, _MAX_MONTHS + 1)
    return months


def _count_months(shard: Shard, partition: Partition, decision_class: DecisionClass | None) -> _MonthCounts:
    codes, months, shape = partition.get_codes(shard), _get_months_to_bad(shard), (len(partition.keys), _MAX_MONTHS + 2)
    row_mask: BoolArray = (codes >= 0) & (mark_decision_class(shard, decision_class) if decision_class else True)
    return _MonthCounts(
        tabulate_pairs(shard, (np.where(row_mask, codes, -1), months), shape),
        count_subjects_by_code(shard, codes, shape[0], row_mask),
        int(np.count_nonzero(row_mask & (shard.decisions.get_column("outcome") == 0) & (months == 0))),
    )


@statistic
def _find_latest_days(shard: Shard) -> set[date]:
    """Return each shard's latest day of a decision or an outcome."""
    days = np.concatenate([get_local_days(shard, name) for name in ("time", "outcome_time")])
    return {np.nanmax(days).item()} if not np.isnat(days).all() else set()
