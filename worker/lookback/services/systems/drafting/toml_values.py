"""Keys, values and comments of a draft, in TOML."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from lookback.config.values import format_category, format_toml_key, format_toml_value
from lookback.results import MIN_CELL_SIZE
from lookback.services.systems.drafting import role_inference
from lookback.services.systems.drafting.profiling import ColumnProfile


def format_frequent_values(column: ColumnProfile, max_values: int = role_inference.MAX_DECISION_VALUES) -> str:
    listed_counts = dict(islice(column.frequent_values.items(), max_values))
    if not listed_counts:
        return f"{column.distinct_count:,} values"
    omitted_count = column.distinct_count - len(listed_counts)
    return format_value_counts(listed_counts) + (f", {omitted_count:,} more" if omitted_count else "")


def format_value_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{format_toml_value(value[:60])} ({count:,})" for value, count in counts.items())


def format_trimmed_range(numbers: np.ndarray[tuple[int], np.dtype[np.float64]]) -> str:
    """Return the range from the `MIN_CELL_SIZE`-th smallest to the `MIN_CELL_SIZE`-th largest of `numbers`.

    The range is trimmed and rounded to two significant digits because an extreme value could identify a person.
    """
    non_null_numbers = np.sort(numbers[~np.isnan(numbers)])
    if len(non_null_numbers) < 2 * MIN_CELL_SIZE:
        return f"{len(non_null_numbers)} numbers"
    low, high = (float(f"{value:.2g}") for value in non_null_numbers[[MIN_CELL_SIZE - 1, -MIN_CELL_SIZE]])
    return f"mostly {low:.10g} to {high:.10g}"


def format_comment(text: str) -> Iterator[str]:
    return (f"# {line}" for line in textwrap.wrap(format_category(text), 116, break_on_hyphens=False))


def format_key_value(key: str, value: object) -> str:
    return f"{format_toml_key(key)} = {format_toml_value(value)}"


def get_distinct_labels(column: ColumnProfile) -> dict[str, str]:
    """Return the value labels, with the code appended to a label that several codes share."""
    labels = {code: label[:150] for code, label in column.value_labels.items()}
    label_counts = Counter(labels.values())
    return {code: f"{label} ({code})" if label_counts[label] > 1 else label for code, label in labels.items()}
