"""Suggests values for log.time_format. A suggestion is shown to the user and never applied automatically."""

from itertools import product

import numpy as np
import pyarrow as pa

from lookback.config.log import NUMERIC_TIME_FORMATS
from lookback.records.parsing import columns, timestamps

_NUMERIC_DATE_FORMATS = [
    separator.join(order) for separator in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
]
_MONTH_NAME_FORMATS = ["%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]
_DATE_FORMATS = [
    date.replace("%Y", year) for year in ("%Y", "%y") for date in (*_NUMERIC_DATE_FORMATS, *_MONTH_NAME_FORMATS)
]
_MONTH_FORMATS = ["%Y-%m", "%Y/%m", "%Y%m", "%Ym%m", "%m/%Y", "%m-%Y", "%b-%Y", "%b %Y", "%b%Y", "%B %Y", "%b-%y"]
_TIME_SUFFIXES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", ":%H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z"]


def find_matching_formats(values: pa.Array) -> list[str | None]:
    """Return the formats that parse the most distinct `values`, if at least 90%. None represents ISO 8601."""
    distinct_values = columns.parse_text(values).drop_null().unique()
    if not len(distinct_values):
        return []
    if _get_parse_rate(distinct_values, None) >= 0.9:
        return [None]
    sample = distinct_values.take(np.linspace(0, len(distinct_values) - 1, 5).astype(int))
    candidates = [*map("".join, product(_DATE_FORMATS, _TIME_SUFFIXES)), *_MONTH_FORMATS, *NUMERIC_TIME_FORMATS]
    parse_rates = {
        time_format: _get_parse_rate(distinct_values, time_format)
        for time_format in candidates
        if _get_parse_rate(sample, time_format)
    }
    best_formats = [time_format for time_format, rate in parse_rates.items() if rate >= max(0.9, *parse_rates.values())]
    # May is both an abbreviated and a full name.
    return [f for f in best_formats if "%B" not in f or f.replace("%B", "%b") not in best_formats]


def swap_day_and_month(time_format: str | None) -> str | None:
    """Return `time_format` with %d and %m swapped, or None if it lacks either."""
    if time_format is None or "%d" not in time_format or "%m" not in time_format:
        return None
    return "%m".join(part.replace("%m", "%d") for part in time_format.split("%d"))


def _get_parse_rate(values: pa.Array, time_format: str | None) -> float:
    return float(np.mean(~np.isnat(columns.parse_times_in_zone(values, time_format, timestamps.UTC_ZONE))))
