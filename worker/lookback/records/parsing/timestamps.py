"""Parses text and epoch offsets to UTC timestamps."""

from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Timestamps = NDArray[np.datetime64]

UTC_ZONE = ZoneInfo("UTC")
NULL_TIMESTAMP = np.datetime64("NaT", "us")
_MIN_TIMESTAMP, _MAX_TIMESTAMP = (
    np.datetime64("1900-01-02"),
    np.datetime64("2200-01-01"),
)  # 1900-01-01 is SQL Server's default
_ZONE = r"(?: ?(?P<zone>[Zz]|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
# ISO 8601, and the year-first formats of databases, such as 2026-11-30-09.15.00.
_YEAR_FIRST = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:[Tt -](?P<hour>\d\d?)"
    rf"(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{{0,6}})\d*)?)?)?{_ZONE})?$"
)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(?:[T ]?(\d\d)(\d\d)(\d\d)([.,Z+-].*)?)?$"
_OFFSET = r"^(?P<sign>[-+])(?P<hours>[01]\d|2[0-3]):?(?P<minutes>[0-5]\d)?$"


def mask_out_of_range(instants: Timestamps) -> Timestamps:
    return np.where((instants >= _MIN_TIMESTAMP) & (instants < _MAX_TIMESTAMP), instants, NULL_TIMESTAMP)


def parse_iso(cells: pa.Array, zone: ZoneInfo) -> Timestamps:
    """Parse year-first times. Uses Arrow's fast cast for a uniform column, and an equivalent parser otherwise."""
    has_offset = pc.match_substring_regex(cells.drop_null()[:1], r":.*[Z+-]").true_count
    try:
        instants = cells.cast(pa.timestamp("us", "UTC" if has_offset else None)).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return _parse_year_first(cells, zone)
    return instants if has_offset else _convert_local_to_utc(instants, zone)


def parse_with_format(cells: pa.Array, time_format: str, zone: ZoneInfo) -> Timestamps:
    encoded = cells.dictionary_encode(null_encoding="encode")
    # pandas parses "now" and "today" as the current time, which would make the result nondeterministic.
    is_candidate = pc.match_substring_regex(encoded.dictionary, r"^[^\x00-\x1f]*\d[^\x00-\x1f]*$")
    is_candidate = pc.and_(is_candidate, pc.greater(pc.binary_length(encoded.dictionary), 4))
    is_candidate = pc.and_(is_candidate, pc.less(pc.binary_length(encoded.dictionary), 100))
    values = pc.if_else(is_candidate, encoded.dictionary, None).to_numpy(zero_copy_only=False)
    parsed = pd.to_datetime(values, format=time_format, errors="coerce", utc=True, cache=False)
    instants: Timestamps = parsed.tz_localize(None).as_unit("us").to_numpy()
    row_indices: NDArray[np.int32] = encoded.indices.to_numpy()
    return (instants if "%z" in time_format.lower() else _convert_local_to_utc(instants, zone))[row_indices]


def parse_epoch_offsets(offsets: NDArray[np.float64], time_format: str, zone: ZoneInfo) -> Timestamps:
    """Convert `offsets` to UTC. A result before 1973 is NaT: it indicates a wrong unit, such as s for ms."""
    seconds = {"epoch": offsets, "epoch_ms": offsets / 1e3, "excel": ((offsets - 25569) * 86400).round(3)}[time_format]
    instants = (np.where((seconds > 1e8) & (seconds < 1e10), seconds, np.nan) * 1e6).round().astype("datetime64[us]")
    return _convert_local_to_utc(instants, zone) if time_format == "excel" else instants


def _parse_year_first(cells: pa.Array, zone: ZoneInfo) -> Timestamps:
    expanded = pc.replace_substring_regex(cells, _COMPACT, r"\1-\2-\3T\4:\5:\6\7")
    groups = pc.extract_regex(pc.replace_substring_regex(expanded, "T::$", ""), _YEAR_FIRST)
    year, month, day, hour, minute, second = (
        _get_integer_group(groups, name) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    microseconds = pc.utf8_rpad(_get_text_group(groups, "fraction"), 6, "0").cast(pa.int64()).to_numpy()
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    is_valid &= (hour < 24) & (minute < 60) & (second <= 60)
    # A leap second is clamped, so that it stays in its day.
    time_of_day = ((hour * 60 + minute) * 60 + np.minimum(second, 59)) * 1_000_000 + microseconds
    instants = np.where(is_valid, days + time_of_day.astype("timedelta64[us]"), NULL_TIMESTAMP)

    zones = _get_text_group(groups, "zone")
    offset = pc.extract_regex(pc.replace_substring_regex(zones, r"^[A-Za-z]+$", "+00"), _OFFSET)
    sign = np.where(_to_numpy_mask(pc.equal(_get_text_group(offset, "sign"), "-")), -1, 1)
    utc_offsets = (sign * (_get_integer_group(offset, "hours") * 60 + _get_integer_group(offset, "minutes"))).astype(
        "timedelta64[m]"
    )
    from_local_time = _convert_local_to_utc(
        np.where(_to_numpy_mask(pc.equal(zones, "")), instants, NULL_TIMESTAMP), zone
    )
    return np.where(_to_numpy_mask(offset.is_valid()), instants - utc_offsets, from_local_time)


def _get_text_group(groups: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(groups, name).fill_null("")


def _get_integer_group(groups: pa.Array, name: str) -> Any:
    return pc.utf8_lpad(_get_text_group(groups, name), 1, "0").cast(pa.int64()).to_numpy()


def _to_numpy_mask(column: pa.Array) -> Any:
    return column.to_numpy(zero_copy_only=False)


def _convert_local_to_utc(local_times: Timestamps, zone: ZoneInfo) -> Timestamps:
    """Convert with fold=0: a repeated or skipped local time uses the offset from before the transition."""
    if zone.key == "UTC":
        return local_times
    local_times = mask_out_of_range(local_times)
    # Offset lookups are slow, so do one for each distinct minute: since 1972, offsets change only on whole minutes.
    minutes, row_indices = np.unique(local_times.astype("datetime64[m]").view(np.int64), return_inverse=True)
    offsets = [minute and zone.utcoffset(minute) for minute in minutes.view("datetime64[m]").tolist()]
    return local_times - pa.array(offsets, pa.duration("us")).to_numpy(zero_copy_only=False)[row_indices]  # type: ignore[no-any-return]
