"""Rules for the values of a protected attribute that has `bins`: bands, dates, and numbers that cannot be ages."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lookback.config import System
from lookback.records.ages import MAX_AGE, parse_binned_field
from lookback.records.batch import Fields
from lookback.records.label_mapping import MIN_EVIDENCE_COUNT
from lookback.records.parsing import columns, time_formats

_BAND_PATTERN = (
    r"(?i)^[\[(]?\d{1,3}(\.\d+)?\s*(-|\x{2013}|to|, |\.\.)\s*<?\d{1,3}(\.\d+)?\D*$"
    r"|^([<>\x{2264}\x{2265}]|under|over|less|up to)\D*\d+\D*$"
    r"|^\d+\s*(\+|plus|(and|or) \w+)\D*$"
)
_DATE_PATTERN = r"\d[-/. ]\w+[-/., ]+\d|\d\pL{3}\d|^\pL{3,9}[- ]\d+\D+\d{4}|^(19|20)\d{6}$"
_MAX_DATE_SAMPLES = 1_000
_MAX_NOISE_FRACTION = 0.01
_MAX_BAND_CODE = 13  # bands are numbered up to this, and standardized ages are smaller still
_MIN_ADULT_AGE = 16


@dataclass
class BinnedValueCounts:
    """Mergeable counts of the non-null values of one attribute."""

    usable_count: int = 0
    max_usable: float = -math.inf
    band_count: int = 0
    band_example: str = ""
    date_count: int = 0  # of dates that gave no plausible age
    date_samples: list[str] = field(default_factory=list)
    number_count: int = 0  # of numbers that cannot be ages
    min_number: float = math.inf
    max_number: float = -math.inf
    text_count: int = 0  # of other unreadable values

    @classmethod
    def from_fields(cls, system: System, attribute: str, fields: Fields) -> "BinnedValueCounts":
        column = fields[system.protected[attribute].field or attribute]
        parsed = parse_binned_field(system, attribute, fields)
        usable = parsed.values[~np.isnan(parsed.values)]
        if not parsed.unusable_mask.any():
            return cls(len(usable), usable.max(initial=-math.inf))
        lacks_time = np.isnat(fields.parse_times(system.log.time, system)) & bool(system.log.time)
        unusable = column.filter(parsed.unusable_mask & ~lacks_time)
        text = columns.parse_text(unusable)
        is_date = pc.match_substring_regex(text, _DATE_PATTERN)
        is_band = pc.and_not(pc.match_substring_regex(text, _BAND_PATTERN), is_date)
        numbers = columns.parse_numbers(unusable.filter(pc.invert(pc.or_(is_date, is_band))), system.log.decimal)[0]
        finite_numbers = numbers[~np.isnan(numbers)]
        return cls(
            usable_count=len(usable),
            max_usable=usable.max(initial=-math.inf),
            band_count=is_band.true_count,
            band_example="".join(text.filter(is_band)[:1].to_pylist())[:40],
            date_count=is_date.true_count,
            date_samples=text.filter(is_date)[:_MAX_DATE_SAMPLES].to_pylist(),
            number_count=len(finite_numbers),
            min_number=finite_numbers.min(initial=math.inf),
            max_number=finite_numbers.max(initial=-math.inf),
            text_count=len(numbers) - len(finite_numbers),
        )

    @property
    def total_count(self) -> int:
        return self.usable_count + self.band_count + self.date_count + self.number_count + self.text_count

    def merge(self, other: "BinnedValueCounts") -> None:
        self.usable_count += other.usable_count
        self.band_count += other.band_count
        self.date_count += other.date_count
        self.number_count += other.number_count
        self.text_count += other.text_count
        self.max_usable = max(self.max_usable, other.max_usable)
        self.min_number, self.max_number = (
            min(self.min_number, other.min_number),
            max(self.max_number, other.max_number),
        )
        self.band_example = self.band_example or other.band_example
        self.date_samples = [*self.date_samples, *other.date_samples][:_MAX_DATE_SAMPLES]


def describe_unusable_values(
    system: System, attribute: str, counts: BinnedValueCounts, *, quote_values: bool
) -> str | None:
    """Return why the bins of `attribute` cannot be applied and which key to set, or None if they can.

    Without `quote_values` the message has no record values, so that it may be stored, and it needs at least
    `MIN_EVIDENCE_COUNT` records. The report counts unusable values that are too few for a message.
    """
    spec, key, total_count = system.protected[attribute], f"protected.{attribute}", counts.total_count
    min_count = min(MIN_EVIDENCE_COUNT, max(total_count, 1)) if quote_values else MIN_EVIDENCE_COUNT
    subject = f"{spec.field or attribute!r}, which {key} names,"

    def describe(count: int, problem: str, values: str, fix: str) -> str:
        return f"{subject} has {problem} in {count:,} of {total_count:,} records{values * quote_values}. {fix}"

    def is_majority(count: int) -> bool:
        return count >= min_count and count > counts.usable_count

    # Unlike stray errors, bands and dates belong to particular ages, so even a minority of them distorts the groups.
    noise_threshold = max(min_count, _MAX_NOISE_FRACTION * total_count)
    if counts.band_count >= noise_threshold:
        fix = f"Remove {key}.bins to compare the bands as they are, or replace it with {key}.groups to merge them."
        return describe(counts.band_count, "bands in place of numbers", f", such as {counts.band_example!r}", fix)
    if counts.date_count >= noise_threshold and (date_fix := _suggest_date_fix(system, attribute, counts)):
        example = f", such as {counts.date_samples[0][:40]!r}"
        return describe(counts.date_count, "dates that give no age", example, date_fix)
    if is_majority(counts.number_count):
        values = f": they run from {counts.min_number:,.10g} to {counts.max_number:,.10g}"
        fix = (
            f'An age is from 0 to {MAX_AGE} years. Set {key}.unit to "days" or "months", set {key}.field to an age or '
            f"a full birth date, or list codes for an unknown age in {key}.unknown."
        )
        return describe(counts.number_count, f"numbers that cannot be ages in {spec.unit}", values, fix)
    if is_majority(counts.text_count):
        fix = f"Remove {key}.bins if the values are groups, or list codes for an unknown value in {key}.unknown."
        return describe(counts.text_count, "text in place of numbers", "", fix)
    has_adult_bins = spec.is_age(attribute) and spec.bins[0] >= _MIN_ADULT_AGE
    if has_adult_bins and counts.usable_count >= 2 * MIN_EVIDENCE_COUNT and counts.max_usable <= _MAX_BAND_CODE:
        return (
            f"{subject} has no age over {_MAX_BAND_CODE} years, so its values appear to be codes of bands or scaled "
            f"ages. Replace {key}.bins with {key}.groups or {key}.labels, or correct {key}.field or {key}.unit."
        )
    return None


def _suggest_date_fix(system: System, attribute: str, counts: BinnedValueCounts) -> str | None:
    """Return the fix for dates, or None if a minority are readable placeholders, such as 1900-01-01."""
    key = f"protected.{attribute}"
    if not system.protected[attribute].is_age(attribute):
        return f'Dates are read as birth dates only for an attribute named "age" whose {key}.bins are years.'
    if not system.log.time:
        return (
            "An age is computed from a birth date at the time of the decision. Set log.time to the field that has it."
        )
    is_minority = counts.date_count < counts.usable_count
    if is_minority and len(set(counts.date_samples)) < MIN_EVIDENCE_COUNT:
        return None
    formats = time_formats.find_matching_formats(pa.array(counts.date_samples, pa.string()))
    if None in formats:
        return f"They are after the decision or over {MAX_AGE} years before it. Correct {key}.field or log.time."
    choices = " or ".join(f'"{date_format}"' for date_format in formats)
    fallback = 'a strptime format, such as "%d/%m/%Y"'
    return f"Set {key}.date_format to {choices or fallback}."
