"""Column statistics and type detection for a log that has no system file."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lookback.config.log import Log
from lookback.config.values import normalize_category
from lookback.errors import InputError
from lookback.records import readers
from lookback.records.batch import Batch, extract_fields
from lookback.records.parsing import columns, number_notation, raw_columns, time_formats
from lookback.records.parsing.messages import decode_message
from lookback.records.readers import hmda_register
from lookback.records.readers.source import Source
from lookback.results import MIN_CELL_SIZE
from lookback.services.systems.drafting import hmda_codebook

MAX_PROFILED_RECORDS = 100_000
MAX_CATEGORIES = 200
BIRTH_PATTERN = r"birth.*|dob|born"


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    name: str
    raw_values: pa.Array
    decimal_separator: str
    label: str | None = None
    value_labels: dict[str, str] = field(default_factory=dict)  # from the file's metadata, or a known code list

    @cached_property
    def name_tokens(self) -> list[str]:
        return re.findall(r"[^\W\d_]+|\d+", normalize_category(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name)))

    def has_name_token(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, token) for token in self.name_tokens)

    def has_name_suffix(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, token) for token in self.name_tokens[-1:])

    @property
    def is_unnamed(self) -> bool:
        return bool(re.fullmatch(r"column_\d+", self.name))

    @property
    def is_coded(self) -> bool:
        """Whether most values have labels, and not only a few special codes or the ends of a scale."""
        return sum(value in self.value_labels for value in self.value_counts) > len(self.value_counts) / 2

    @cached_property
    def text(self) -> pa.Array:
        return columns.parse_text(self.raw_values)

    @property
    def non_null_count(self) -> int:
        return int(len(self.text) - self.text.null_count)

    @cached_property
    def distinct_count(self) -> int:
        raw_distinct_count = int(pc.count_distinct(self.text).as_py())
        return raw_distinct_count if raw_distinct_count > MAX_CATEGORIES else len(self.categories.categories)

    @cached_property
    def categories(self) -> pd.Categorical:
        return columns.unify_spellings(columns.parse_categories(self.raw_values))

    @cached_property
    def value_counts(self) -> dict[str, int]:
        """Counts by value, in descending order. Empty if there are more than `MAX_CATEGORIES` distinct values."""
        if self.distinct_count > MAX_CATEGORIES:
            return {}
        return dict(columns.count_categories(self.categories).most_common())

    @property
    def frequent_values(self) -> dict[str, int]:
        """The `value_counts` of at least `MIN_CELL_SIZE`. A draft omits rarer values, which could identify a person."""
        return {value: count for value, count in self.value_counts.items() if count >= MIN_CELL_SIZE}

    @cached_property
    def _parsed_numbers(self) -> tuple[Any, Any]:
        return columns.parse_numbers(self.raw_values, self.decimal_separator)

    @property
    def numbers(self) -> Any:
        return self._parsed_numbers[0]

    @cached_property
    def non_numeric_counts(self) -> Counter[str]:
        """Counts of the values that fail to parse as numbers."""
        return columns.count_categories(columns.parse_categories(self.raw_values.filter(self._parsed_numbers[1])))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the values are numbers, apart from a few missing-value codes.

        False for zero-padded codes such as 007, for ranges and for booleans.
        """
        parsed_count, unparsed_count = np.isfinite(self.numbers).sum(), self._parsed_numbers[1].sum()
        if parsed_count <= unparsed_count:
            return False
        if unparsed_count > parsed_count / 20 and (
            len(self.non_numeric_counts) > 3 or any(re.search(r"\d", code) for code in self.non_numeric_counts)
        ):
            return False
        return not pc.match_substring_regex(self.text, r"^(0\d+|true|false)$", ignore_case=True).true_count

    @property
    def is_integer(self) -> bool:
        return self.is_numeric and not (self.numbers % 1 > 0).any()

    @cached_property
    def time_formats(self) -> list[str | None]:
        """The `log.time_format` values that parse the column.

        Any number parses as an epoch or Excel time, so a numeric column also needs a time-related name.
        """
        has_time_name = self.has_name_token(
            rf"at|on|ts|dt|.*date.*|.*time.*|datum|day|when|decided|created|month|period|yyyymm|{BIRTH_PATTERN}"
        )
        date_like_count = pc.match_substring_regex(
            self.text[:1000], r"\d[-/. ]?\w+[-/., ]+\d|\d\pL{3}\d|^\pL{3,9}[- ]?\d{2,4}$|^\d\d?[-/]\d{4}$"
        ).true_count
        if has_time_name or (date_like_count and not self.is_numeric):
            return time_formats.find_matching_formats(self.text)
        return []


@dataclass(frozen=True)
class LogProfile:
    columns: list[ColumnProfile]
    record_count: int
    is_complete: bool
    log_config: Log  # the options that the file was read with


def profile_log(path: Path, log_config: Log) -> LogProfile:
    """Profile the first `MAX_PROFILED_RECORDS` records. A file without a header gets the names column_1, column_2..."""
    with readers.ensure_seekable_path(path) as seekable_path:
        profile, has_header = _read_profile(Source(str(path), log_config), seekable_path)
        if has_header and not log_config.columns and _is_header_data_row(profile.columns):
            names = [f"column_{number}" for number in range(1, len(profile.columns) + 1)]
            headerless_config = log_config.model_copy(update={"columns": names})
            profile, _ = _read_profile(Source(str(path), headerless_config), seekable_path)
        with readers.open_input(seekable_path) as stream:
            labels_by_name = readers.read_variable_labels(Source(str(path), log_config), stream)
    names = [column.name for column in profile.columns]
    if names[: len(hmda_register.COLUMNS)] == hmda_register.COLUMNS:  # list the names, which the file does not show
        profile = replace(profile, log_config=log_config.model_copy(update={"columns": hmda_register.COLUMNS}))
    is_register = hmda_codebook.is_hmda_register(names)

    def add_labels(column: ColumnProfile) -> ColumnProfile:
        if labels := labels_by_name.get(column.name):
            column = replace(column, label=labels.label, value_labels=labels.value_labels)
        if is_register and not column.value_labels and column.is_numeric:
            column = replace(column, value_labels=hmda_codebook.get_value_labels(column.name))
        return column

    return replace(profile, columns=[add_labels(c) for c in profile.columns if c.non_null_count or not c.is_unnamed])


def _read_profile(source: Source, path: Path) -> tuple[LogProfile, bool]:
    """Return the profile, and whether the file has a tabular format."""
    batches: list[Batch] = []
    with readers.open_input(path) as stream:
        for batch in readers.read_batches(source, stream):
            batches.append(batch)
            if sum(map(len, batches)) > MAX_PROFILED_RECORDS:
                break
    tables = [batch for batch in batches if isinstance(batch, pa.Table)]
    names = list(dict.fromkeys(name for batch in tables or batches for name in _iter_field_names(batch)))
    batch_fields = [extract_fields(batch, names) for batch in tables or batches]
    record_count = sum(map(len, batch_fields))
    if not (names and record_count):
        raise InputError(f"{source.name} contains no readable records.")
    values_by_name = {
        name: raw_columns.concat_columns([fields[name] for fields in batch_fields])[:MAX_PROFILED_RECORDS]
        for name in names
    }
    field_count = sum(
        columns.parse_text(values).null_count < len(values) or not name.startswith("column_")
        for name, values in values_by_name.items()
    )
    if field_count == 1:
        raise InputError(
            f"{source.name} has only one field. If it is fixed-width text, export it as comma- or tab-separated text."
        )
    separators = set().union(
        *(
            number_notation.detect_decimal_separators(raw_columns.get_text_cells(column)[:1000])
            for column in values_by_name.values()
        )
    )
    decimal_separator = "," if separators == {","} else "."
    column_profiles = [ColumnProfile(name, column, decimal_separator) for name, column in values_by_name.items()]
    is_complete = record_count <= MAX_PROFILED_RECORDS
    return LogProfile(column_profiles, min(record_count, MAX_PROFILED_RECORDS), is_complete, source.log), bool(tables)


def _iter_field_names(batch: Batch) -> Iterator[str]:
    if isinstance(batch, pa.Table):
        yield from batch.column_names
        return
    for message in batch[:: max(1, len(batch) // 1000)]:
        yield from _iter_leaf_paths(decode_message(message) or {}, "")


def _iter_leaf_paths(record: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _iter_leaf_paths(value, f"{prefix}{name}.")
        elif name.isprintable():
            yield prefix + name


def _is_header_data_row(column_profiles: list[ColumnProfile]) -> bool:
    """Return whether the header is a data row: most column names are numeric or occur as values in their column."""

    def is_name_data_value(column: ColumnProfile) -> bool:
        name = column.name.partition("#")[0]
        return not re.search(r"[^\W\dT]", name) or normalize_category(name) in map(
            normalize_category, column.value_counts
        )

    named_columns = [column for column in column_profiles if not column.is_unnamed]
    return sum(map(is_name_data_value, named_columns)) > len(named_columns) / 2
