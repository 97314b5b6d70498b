"""Divides the decisions into cohorts by their date, so that no cohort has both mature and immature accounts."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lookback.analysis import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.cohorts.outcomes import get_local_days, mark_observed_rows
from lookback.analysis.cohorts.periods import get_mature_cohort, get_period_context
from lookback.analysis.cohorts.validation_scope import is_validation_requested
from lookback.analysis.subjects import count_subjects_by_code
from lookback.checks.validation.partitions import Partition
from lookback.config.validation import Validation
from lookback.period import Cadence, Period
from lookback.stats.arrays import IntArray, to_narrow_codes
from lookback.stats.bins import merge_adjacent_bins

_MIN_COHORT_SIZE = 30  # subjects
_MAX_MONTHLY_DAYS, _MAX_QUARTERLY_DAYS = 366, 1_830  # the longest period that is divided into such cohorts


@dataclass(frozen=True)
class CohortSet:
    """Adjacent cohorts that are all cut from one context, so that they exclude the same subjects as its total."""

    context: AuditContext
    cohorts: list[Period]
    partition: Partition


@cache_per_audit
def list_mature_sets(context: AuditContext) -> list[CohortSet]:
    """Return the cohorts of the earlier periods, oldest first, and then those of the latest mature period."""
    cohort, system = get_mature_cohort(context).context, context.system
    if (period := cohort.period) is None:
        return []
    sets = [_split_period(context, cohort, period)]
    # Unless the tables are requested, they read only the period that the performance check reads too.
    period_count = (system.validation or Validation()).earlier_periods if is_validation_requested(system) else 1
    for _ in range(period_count if context.load_period else 0):
        period = period.get_previous()
        if _may_have_expired(context, period) or not (earlier := get_period_context(context, period)).decision_count:
            break
        sets.insert(0, _split_period(context, earlier, period))
    return sets


def iter_immature_sets(context: AuditContext) -> Iterator[CohortSet]:
    """Yield the cohorts after the latest mature period, up to the end of the audited one."""
    mature_period = get_mature_cohort(context).context.period
    if context.period is None or mature_period is None:
        return
    if (
        context.load_period
        and is_validation_requested(context.system)
        and context.period.cadence not in ("day", "week")
    ):
        period = mature_period.get_next()
        while period.cadence and period.end <= context.period.start:
            if not _may_have_expired(context, period):
                yield _split_period(context, get_period_context(context, period), period)
            period = period.get_next()
    if mature_period.end < context.period.end:
        yield _split_period(context, context, Period(max(mature_period.end, context.period.start), context.period.end))


def find_latest_cohort(context: AuditContext) -> Period | None:
    """Return the last cohort of the audited period, mature or not. None if the period has only one."""
    cohorts = _split_period(context, context, context.period).cohorts if context.period else []
    return cohorts[-1] if len(cohorts) > 1 else None


@cache_per_audit
def select_cohort(context: AuditContext, cohort: Period) -> AuditContext:
    """Return a context with the decisions of `context` that were made in `cohort`."""
    bounds = (cohort.start, cohort.end)
    return context.transform_decisions(lambda shard: shard.decisions.select_rows(_assign_cohorts(shard, bounds) == 0))


def _may_have_expired(context: AuditContext, period: Period) -> bool:
    maximum = context.system.retention.maximum
    return bool(maximum and context.as_of and period.start < context.as_of - maximum)


def _select_cadence(context: AuditContext) -> Cadence:
    assert context.period is not None
    if context.system.validation and context.system.validation.cohort:
        return context.system.validation.cohort
    if context.period.cadence in ("quarter", "year"):
        return "quarter"
    day_count = (context.period.end - context.period.start).days
    return "month" if day_count <= _MAX_MONTHLY_DAYS else "quarter" if day_count <= _MAX_QUARTERLY_DAYS else "year"


def _split_period(audited: AuditContext, context: AuditContext, period: Period) -> CohortSet:
    """Divide `period`, which is within that of `context`. A cohort that is too small joins its neighbour."""
    cadence, bounds = _select_cadence(audited), [period.start]
    while bounds[-1] < period.end:
        bounds.append(min(Period.from_date(bounds[-1], cadence).end, period.end))
    sizes = _count_subjects_by_cohort(context, tuple(bounds))
    codes = merge_adjacent_bins(sizes, lambda size: size >= _MIN_COHORT_SIZE)
    starts = [bounds[index] for index in np.unique(codes, return_index=True)[1]]
    merged_bounds = (*starts, period.end)
    cohorts = [_build_period(start, end, cadence, period) for start, end in pairwise(merged_bounds)]
    keys = [{"scenario": cohort.title} for cohort in cohorts]
    return CohortSet(context, cohorts, Partition(keys, lambda shard: _get_cohort_codes(shard, merged_bounds)))


def _build_period(start: date, end: date, cadence: Cadence, whole: Period) -> Period:
    """Return the period from `start` to `end`, with a cadence if it is a whole month, quarter or year."""
    candidates = (Period.from_date(start, cadence), Period.from_date(start, "month"), whole)
    return next((p for p in candidates if (p.start, p.end) == (start, end)), Period(start, end))


def _get_cohort_codes(shard: Shard, bounds: tuple[date, ...]) -> IntArray:
    return _assign_cohorts(shard, bounds).astype(np.intp)


@cache_per_audit
def _assign_cohorts(shard: Shard, bounds: tuple[date, ...]) -> NDArray[np.signedinteger]:
    codes = np.searchsorted(np.array(bounds, "datetime64[D]"), get_local_days(shard), "right") - 1
    return to_narrow_codes(np.where(codes < len(bounds) - 1, codes, -1), len(bounds))


@statistic
def _count_subjects_by_cohort(shard: Shard, bounds: tuple[date, ...]) -> IntArray:
    return count_subjects_by_code(shard, _get_cohort_codes(shard, bounds), len(bounds) - 1, mark_observed_rows(shard))
