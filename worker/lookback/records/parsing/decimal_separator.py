"""Resolves ambiguous numbers such as 1,234 and 1.234 from the other values of their field, or else of all fields."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping

import pyarrow as pa

from lookback.errors import InputError
from lookback.records.parsing import number_notation, raw_columns

DECIMAL_HINT = 'Set log.decimal to "." or "," in the system file.'


@dataclasses.dataclass
class SeparatorTracker:
    """Tracks the decimal separators and the ambiguous values in the text of numeric fields."""

    _detected_separators: dict[str, set[str]] = dataclasses.field(default_factory=lambda: defaultdict(set))
    # The first ambiguous value and the count of such values, by field and separator.
    _ambiguous_examples: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    _ambiguous_counts: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)

    def observe_columns(self, columns: Mapping[str, pa.Array]) -> None:
        for field, column in columns.items():
            if self._needs_scan(field, column):
                self._detected_separators[field] |= number_notation.detect_decimal_separators(column)
            if self._needs_scan(field, column):
                for separator in ".,":
                    if len(values := column.filter(number_notation.is_ambiguous_number(column, separator))):
                        self._ambiguous_examples.setdefault((field, separator), values[0].as_py())
                        self._ambiguous_counts[field, separator] += len(values)

    def merge(self, other: "SeparatorTracker") -> None:
        for field, separators in other._detected_separators.items():
            self._detected_separators[field] |= separators
        for key, example in other._ambiguous_examples.items():
            self._ambiguous_examples.setdefault(key, example)
        self._ambiguous_counts.update(other._ambiguous_counts)

    def _needs_scan(self, field: str, column: pa.Array) -> bool:
        """Return False in the common cases: a column with no separator, or only points in a field known to use them."""
        return raw_columns.contains_any(column, ",") or (
            "." not in self._detected_separators[field] and raw_columns.contains_any(column, ".")
        )

    def _get_separators(self, field: str) -> set[str]:
        return self._detected_separators[field] or set().union(*self._detected_separators.values())

    def find_ambiguous_values(self, tolerated_count: int = 0) -> dict[str, str]:
        """Return, by field, a value that a record parsed in isolation would misread or leave unreadable.

        The report counts unreadable values, so up to `tolerated_count` of them are allowed in each field.
        """
        return {
            field: value
            for (field, separator), value in self._ambiguous_examples.items()
            if (
                self._ambiguous_counts[field, separator] > tolerated_count
                if separator == ","
                else not self._uses_decimal_point(field)
            )
        }

    def _uses_decimal_point(self, field: str) -> bool:
        return "." in self._detected_separators[field] or self._get_separators(field) == {"."}


class TableSeparatorNormalizer(SeparatorTracker):
    """Also rewrites a table's ambiguous numbers, so that each row can be parsed in isolation, as on the queue."""

    def __init__(self, source_name: str, default_separator: str | None) -> None:
        super().__init__()
        self._source_name = source_name
        self._default_separator = default_separator  # assumed if no value determines the separator
        self._applied_separators: dict[str, str] = {}

    def normalize_columns(self, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Return the rewritten columns. Raise `InputError` if a separator is undetermined or inconsistent."""
        self.observe_columns(columns)
        for (field, separator), value in self._ambiguous_examples.items():
            candidates = self._get_separators(field) or ({separator} if separator == self._default_separator else set())
            if len(candidates) != 1 or self._applied_separators.setdefault(field, min(candidates)) not in candidates:
                raise build_ambiguity_error(self._source_name, field, value)
        return {
            field: number_notation.normalize_numbers(columns[field], separator)
            for field, separator in self._applied_separators.items()
            if field in columns
        }


def build_ambiguity_error(source_name: str, field: str, value: str) -> InputError:
    return InputError(
        f"{source_name}: {field!r} has {value.strip()!r}, in which the separator may be a decimal or a "
        f"thousands separator. {DECIMAL_HINT}"
    )
