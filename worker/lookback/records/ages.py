"""Reads the values of a protected attribute that has `bins`. An age may be a number or a birth date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config import System
from lookback.records.batch import Fields
from lookback.records.declared_fields import get_numeric_fields
from lookback.records.parsing import columns, timestamps

MAX_AGE = 125
_UNITS_PER_YEAR = {"years": 1, "months": 12, "days": 365.25}


@dataclass(frozen=True)
class BinnedValues:
    values: NDArray[np.float64]  # NaN if null, declared as unknown, or unusable
    unusable_mask: NDArray[np.bool_]  # unreadable values, and impossible ages


def parse_binned_field(system: System, attribute: str, fields: Fields) -> BinnedValues:
    """Return `parse_binned_values` of the field of `attribute`, cached on `fields`."""
    column = fields[system.protected[attribute].field or attribute]
    return fields.get_or_parse(
        ("binned", attribute, system.log.time),
        lambda: parse_binned_values(system, attribute, column, fields.parse_times(system.log.time, system)),
    )


def parse_binned_values(
    system: System, attribute: str, column: pa.Array, decision_times: timestamps.Timestamps
) -> BinnedValues:
    """Return the numbers to which the bins of `attribute` apply. An age is in years, at `decision_times`."""
    spec, (_, missing_codes) = system.protected[attribute], get_numeric_fields(system)[f"protected.{attribute}"]
    values, unreadable_mask = columns.parse_numbers(column, system.log.decimal, missing_codes)
    if not spec.is_age(attribute):
        return BinnedValues(values, unreadable_mask)
    present_mask = unreadable_mask | ~np.isnan(values)
    if spec.unit != "years":  # some logs count backwards from the decision
        values = np.abs(values) / _UNITS_PER_YEAR[spec.unit]
    if (candidate_mask := present_mask & ~(values <= MAX_AGE)).any():
        birth_dates = column.filter(candidate_mask)
        values[candidate_mask] = _compute_ages(system, spec.date_format, birth_dates, decision_times[candidate_mask])
    plausible_mask = (values >= 0) & (values <= MAX_AGE)
    return BinnedValues(np.where(plausible_mask, values, np.nan), present_mask & ~plausible_mask)


def _compute_ages(
    system: System, date_format: str | None, birth_dates: pa.Array, decision_times: timestamps.Timestamps
) -> NDArray[np.float64]:
    """Return the completed years on the local day of each decision, or NaN where either date is unreadable."""
    if date_format is None and "%d" in (system.log.time_format or ""):
        date_format = system.log.time_format
    # A birth date is a calendar day, whatever time and offset follow it.
    text = pc.replace_substring_regex(
        columns.parse_text(birth_dates), r"(T\d\d:\d\d[\d:.]*| \d\d:\d\d[\d:.]*) ?(Z|[-+]\d\d:?\d\d)$", r"\1"
    )
    births = pd.DatetimeIndex(columns.parse_times_in_zone(text, date_format, timestamps.UTC_ZONE))
    decisions = pd.DatetimeIndex(decision_times, tz="UTC").tz_convert(system.timezone)
    is_before_birthday = decisions.month * 100 + decisions.day < births.month * 100 + births.day
    ages = (decisions.year - births.year).to_numpy(np.float64) - is_before_birthday
    if "%y" in (date_format or ""):  # strptime reads the year 55 as 2055
        ages = np.where(ages < 0, ages + 100, ages)
    return np.asarray(ages)
