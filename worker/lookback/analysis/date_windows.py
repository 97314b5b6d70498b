"""Divides a period into windows of whole weeks, so that a gap that lasts one week is not averaged away."""

from itertools import pairwise

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.period import ONE_DAY, Period, get_day_start

_MAX_WINDOW_COUNT = 13


@cache_per_audit
def list_date_windows(context: AuditContext) -> list[Period]:
    """Return two or more windows, or none. They are counted back from the period's end, so the first may be longer.

    There are none if a shorter cadence is scheduled. Its reports cover them, and could differ from one by a few people.
    """
    period, system = context.period, context.system
    if period is None or system.log.has_month_resolution:
        return []
    duration, cadences = period.end - period.start, system.schedule.every if system.schedule else ()
    scheduled_periods = (Period.from_date(period.start, cadence) for cadence in cadences)
    week_count = duration.days // 7
    if week_count < 2 or any(scheduled.end - scheduled.start < duration for scheduled in scheduled_periods):
        return []
    window_duration = -(-week_count // _MAX_WINDOW_COUNT) * 7 * ONE_DAY
    starts = [period.end - index * window_duration for index in range(duration // window_duration - 1, 0, -1)]
    return [Period(start, end) for start, end in pairwise([period.start, *starts, period.end])]


@cache_per_audit
def get_window_column(shard: Shard) -> pd.Categorical:
    """Return the label of each row's window."""
    windows, timezone = list_date_windows(shard.context), shard.system.timezone
    times, codes = shard.decisions.log["time"].to_numpy(), np.zeros(len(shard), np.int8)
    for window in windows[1:]:
        codes += times >= np.datetime64(get_day_start(window.start, timezone).replace(tzinfo=None))
    return pd.Categorical.from_codes(codes, [f"from {window.title}" for window in windows], validate=False)
