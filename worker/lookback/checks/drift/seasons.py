"""The earlier periods that are in the same season as a period."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import pandas as pd

from lookback.period import ONE_DAY, Period

_WEEK = 7 * ONE_DAY
_MAX_SEASON_LENGTH = 26 * _WEEK


class Season(NamedTuple):
    interval: str  # the length of the cycle, in words
    period: Period  # one cycle earlier
    opposite_period: Period  # half a cycle earlier


def iter_seasons(period: Period) -> Iterator[Season]:
    """Yield the same days of the previous week, then the same part of the previous year."""
    length = period.end - period.start
    if length < _WEEK:
        yield Season("a week", _move_back(period, days=7), _move_back(period, days=3))
    if period.cadence == "week":
        yield Season("a year", _move_back(period, days=52 * 7), _move_back(period, days=26 * 7))
    elif length <= _MAX_SEASON_LENGTH:
        yield Season("a year", _move_back(period, months=12), _move_back(period, months=6))


def _move_back(period: Period, days: int = 0, months: int = 0) -> Period:
    start: date = (period.start - pd.DateOffset(days=days, months=months)).date()
    if period.cadence:
        return Period.from_date(start, period.cadence)
    return Period(start, start + (period.end - period.start))
