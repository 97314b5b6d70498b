"""Mergeable statistics of the declared fields of a set of records. The validation rules read only these."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config import System
from lookback.records.batch import Batch, Fields, extract_fields
from lookback.records.declared_fields import get_declared_fields, get_numeric_fields, get_numeric_text_columns
from lookback.records.kinds import Kind
from lookback.records.label_mapping import LabelMapping, get_binary_label_tables
from lookback.records.multiplicity import parse_repeat_counts
from lookback.records.multiplicity_detection import MultiplicityTracker
from lookback.records.parsing import columns, raw_columns, time_formats
from lookback.records.parsing.decimal_separator import SeparatorTracker
from lookback.records.validation.binned_values import BinnedValueCounts
from lookback.records.validation.estimation_inputs import MatchCounts, count_matches

MAX_DISTINCT_VALUES = 10_000  # of one field; its value counts are incomplete from this size
TIME_KEYS = ("log.time", "outcome.time")
_NUMBER_SAMPLE_SIZE = 5_000  # valid numbers after which a mostly valid field is not parsed further
_MAX_TIME_SAMPLES = 1_000
_SCIENTIFIC_NOTATION = r"^\d(\.\d+)?[eE]\+\d\d$"


def get_filter_keys(filter_fields: Collection[str]) -> dict[str, str]:
    """Return `filter_fields` by the keys that stand for them in statistics and error messages."""
    return {f"--where {field}": field for field in filter_fields}


@dataclass
class ParseCounts:
    """The counts of valid and invalid values, and the first invalid value."""

    valid_count: int = 0
    invalid_count: int = 0
    invalid_example: str = ""

    @property
    def total_count(self) -> int:
        return self.valid_count + self.invalid_count

    def observe_masks(
        self, is_valid: NDArray[np.bool_], is_invalid: NDArray[np.bool_], get_value: Callable[[int], object]
    ) -> None:
        example = str(get_value(int(is_invalid.argmax())))[:80] if is_invalid.any() else ""
        self.merge(ParseCounts(int(is_valid.sum()), int(is_invalid.sum()), example))

    def merge(self, other: "ParseCounts") -> None:
        if not self.invalid_count:
            self.invalid_example = other.invalid_example
        self.valid_count += other.valid_count
        self.invalid_count += other.invalid_count


class FieldStatistics:
    """Counts and example values of the fields that `system` declares, by system-file key.

    With `detailed`, it also parses ids, numbers and times, and counts the values of protected attributes and filter
    fields. Only the rules for files read those, so a run on stored records does not pay for them.
    """

    def __init__(self, system: System, source_name: str = "", *, detailed: bool = False) -> None:
        self.system = system
        self.source_name = source_name
        self.detailed = detailed
        self._numeric_fields = get_numeric_fields(system) if detailed else {}
        self.record_counts: dict[Kind, ParseCounts] = defaultdict(ParseCounts)
        self.field_names: dict[Kind, dict[str, None]] = defaultdict(dict)  # ordered sets, including undeclared fields
        self.non_null_counts: Counter[str] = Counter()  # in decisions
        self.separators = SeparatorTracker()
        self.multiplicity = MultiplicityTracker(system)
        self.value_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.value_locations: dict[str, str] = {}  # the source and field in which a key first had a value
        self.parse_counts: dict[str, ParseCounts] = defaultdict(ParseCounts)
        self.invalid_times: dict[str, list[str]] = defaultdict(list)  # samples
        self.swapped_dates: dict[str, str] = {}  # an example from a batch that has day and month swapped
        self.binned_counts: dict[str, BinnedValueCounts] = defaultdict(BinnedValueCounts)  # by attribute
        self.match_counts: dict[str, MatchCounts] = defaultdict(Counter)  # by estimated attribute
        self.truncated_id: str | None = None  # an id in scientific notation

    def observe_batches(
        self, batches: Iterable[Batch], kind: Kind, filter_fields: Collection[str] = ()
    ) -> Iterator[Fields]:
        """Update the statistics with each batch and yield its fields, so that the caller need not decode it again."""
        field_by_key = get_declared_fields(self.system, kind) | get_filter_keys(filter_fields)
        for batch in batches:
            fields = extract_fields(batch, field_by_key.values(), self.system.log.aliases)
            self.field_names[kind] |= dict.fromkeys(fields.names)
            self._count_records(fields, kind)
            if kind == "decisions":
                self.non_null_counts.update({key: _count_non_null(fields[name]) for key, name in field_by_key.items()})
                self._count_binned_values(fields)
                for name, attribute in self.system.estimated.items():
                    count_matches(self.system, attribute, fields, self.match_counts[name])
                self.multiplicity.observe_fields(fields)
                if not isinstance(batch, pa.Table):  # the reader has already resolved a table's separators
                    self.separators.observe_columns(get_numeric_text_columns(self.system, fields))
            for key in self._get_categorical_keys(filter_fields):
                if key in field_by_key:
                    self._count_values(key, field_by_key[key], fields)
            if self.detailed:
                self._parse_fields(fields, field_by_key)
            yield fields

    def merge(self, other: "FieldStatistics") -> None:
        """Add the statistics of `other`, which has the same system. Examples already present take precedence."""
        for kind, counts in other.record_counts.items():
            self.record_counts[kind].merge(counts)
        for kind, names in other.field_names.items():
            self.field_names[kind] |= names
        self.non_null_counts.update(other.non_null_counts)
        self.separators.merge(other.separators)
        self.multiplicity.merge(other.multiplicity)
        for key, value_counts in other.value_counts.items():
            self.value_counts[key].update(value_counts)
        self.value_locations = other.value_locations | self.value_locations
        for key, counts in other.parse_counts.items():
            self.parse_counts[key].merge(counts)
        for key, values in other.invalid_times.items():
            self._add_invalid_times(key, values)
        for attribute, binned_counts in other.binned_counts.items():
            self.binned_counts[attribute].merge(binned_counts)
        for attribute, match_counts in other.match_counts.items():
            self.match_counts[attribute].update(match_counts)
        self.swapped_dates = other.swapped_dates | self.swapped_dates
        self.truncated_id = self.truncated_id or other.truncated_id

    def get_state(self) -> dict[str, Any]:
        """Return what has been observed, without the parts that come from the system file."""
        state = {name: value for name, value in vars(self).items() if name not in ("system", "_numeric_fields")}
        return state | {"multiplicity": self.multiplicity.values_by_field}

    @classmethod
    def from_state(cls, system: System, state: dict[str, Any]) -> Self:
        statistics = cls(system, detailed=state["detailed"])
        statistics.multiplicity.values_by_field = state["multiplicity"]
        vars(statistics).update(state, multiplicity=statistics.multiplicity)
        return statistics

    def get_label_mappings(self) -> dict[str, LabelMapping]:
        """Return the label mappings of the [decision] and [outcome] tables, by table name."""
        return {
            name: LabelMapping(self.system, table, self.value_counts[f"{name}.field"])
            for name, table in get_binary_label_tables(self.system).items()
        }

    def _get_categorical_keys(self, filter_fields: Collection[str]) -> Iterator[str]:
        """Yield the keys whose value counts some rule reads."""
        for name, table in get_binary_label_tables(self.system).items():
            if self.detailed or not table.unfavourable:
                yield f"{name}.field"
        if self.detailed:
            for name, attribute in self.system.protected.items():
                if (attribute.groups or attribute.reference) and not attribute.bins:
                    yield f"protected.{name}"
            yield from get_filter_keys(filter_fields)

    def _count_records(self, fields: Fields, kind: Kind) -> None:
        self.record_counts[kind].observe_masks(
            ~fields.malformed_mask, fields.malformed_mask, lambda index: repr(fields.batch[index][:70])[1:]
        )

    def _count_binned_values(self, fields: Fields) -> None:
        for name, attribute in self.system.protected.items():
            if attribute.bins:
                self.binned_counts[name].merge(BinnedValueCounts.from_fields(self.system, name, fields))

    def _count_values(self, key: str, field: str, fields: Fields) -> None:
        if len(self.value_counts[key]) >= MAX_DISTINCT_VALUES:
            return
        if counts := columns.count_categories(
            columns.to_categorical(fields.encode_text(field)), parse_repeat_counts(fields, self.system)
        ):
            self.value_counts[key].update(counts)
            self.value_locations.setdefault(key, f"{self.source_name}: {field!r}")

    def _parse_fields(self, fields: Fields, field_by_key: dict[str, str]) -> None:
        if "log.id" in field_by_key:
            self._parse_ids(fields.parse_text(field_by_key["log.id"]), fields.malformed_mask)
        for key, (field, missing_codes) in self._numeric_fields.items():
            if key in field_by_key and not key.startswith("protected."):
                self._parse_numbers(key, field, fields, missing_codes)
        for key in TIME_KEYS:
            if key in field_by_key:
                self._parse_times(key, field_by_key[key], fields)

    def _parse_ids(self, ids: pa.Array, malformed_mask: NDArray[np.bool_]) -> None:
        is_valid = ids.is_valid().to_numpy(zero_copy_only=False)
        self.parse_counts["log.id"].observe_masks(is_valid, ~is_valid & ~malformed_mask, lambda index: "")
        if self.truncated_id is None and raw_columns.contains_any(ids, "+"):
            truncated_ids = ids.filter(pc.match_substring_regex(ids, _SCIENTIFIC_NOTATION))
            self.truncated_id = truncated_ids[0].as_py() if len(truncated_ids) else None

    def _parse_numbers(self, key: str, field: str, fields: Fields, missing_codes: list[str]) -> None:
        counts = self.parse_counts[key]
        if counts.valid_count < max(_NUMBER_SAMPLE_SIZE, counts.invalid_count):
            values, is_invalid = fields.parse_numbers(field, self.system.log.decimal, missing_codes)
            counts.observe_masks(~np.isnan(values), is_invalid, lambda index: fields[field][index].as_py())

    def _parse_times(self, key: str, field: str, fields: Fields) -> None:
        is_valid = ~np.isnat(fields.parse_times(field, self.system))
        if is_valid.all():
            self.parse_counts[key].valid_count += len(fields)
            return
        text = fields.parse_text(field)
        is_invalid = ~is_valid & text.is_valid().to_numpy(zero_copy_only=False)
        if is_invalid.any():
            is_null_token = pc.is_in(pc.utf8_lower(text), pa.array(columns.NULL_NUMBER_TOKENS))
            is_invalid &= ~is_null_token.to_numpy(zero_copy_only=False)
        self.parse_counts[key].observe_masks(is_valid, is_invalid, lambda index: text[index].as_py())
        if not is_invalid.any():
            return
        self._add_invalid_times(key, text.filter(is_invalid).unique()[:_MAX_TIME_SAMPLES].to_pylist())
        # With day and month swapped, days 1 to 12 parse to wrong dates, so the invalid count understates the error.
        # The formats are compared within a batch, so that a correct start of a file cannot outvote a swapped end.
        if swapped_format := time_formats.swap_day_and_month(self.system.log.time_format):
            is_valid_swapped = ~np.isnat(columns.parse_times_in_zone(text, swapped_format, self.system.timezone))
            requires_swap = is_valid_swapped & is_invalid
            if requires_swap.any() and requires_swap.sum() >= (is_valid & ~is_valid_swapped).sum():
                self.swapped_dates.setdefault(key, text[int(requires_swap.argmax())].as_py())

    def _add_invalid_times(self, key: str, values: list[str]) -> None:
        self.invalid_times[key] = list(dict.fromkeys([*self.invalid_times[key], *values]))[:_MAX_TIME_SAMPLES]


def _count_non_null(column: pa.Array) -> int:
    # A union array has no validity bitmap, so its null_count is always 0.
    return len(column) - int((columns.parse_text(column) if raw_columns.is_mixed(column) else column).null_count)
