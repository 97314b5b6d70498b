"""Parses a raw column to its declared type, with the same result for text and JSON input."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.log import NUMERIC_TIME_FORMATS
from lookback.config.values import format_category, normalize_category, to_canonical_text
from lookback.records.parsing import number_notation, raw_columns, timestamps

# Null markers of databases and spreadsheets. In a categorical feature they remain categories, which a model may use.
NULL_TOKENS = ("nan", "na", "n/a", "#n/a", "null", "\\n", "<na>")
NULL_NUMBER_TOKENS = (*NULL_TOKENS, "none", ".", "-")
_EMPTY_STRING = pa.scalar("")  # converting a Python string costs more than comparing a short column
_MAX_MAGNITUDE = float(np.finfo(np.float32).max)  # models take float32, and squares of anything larger overflow


def parse_text(column: pa.Array) -> pa.Array:
    """Return trimmed strings, with null for empty values."""
    column = raw_columns.to_raw_column(column)
    if raw_columns.is_mixed(column):
        return pc.coalesce(parse_text(column.field(0)), parse_text(column.field(1)))
    if pa.types.is_floating(column.type):
        encoded = column.dictionary_encode()
        texts = [None if value != value else to_canonical_text(value + 0) for value in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)
    trimmed = pc.utf8_trim_whitespace(column.cast(pa.string()))
    is_empty = pc.equal(trimmed, _EMPTY_STRING)
    return pc.if_else(is_empty, None, trimmed) if is_empty.true_count else trimmed


def encode_text(column: pa.Array) -> pa.DictionaryArray:
    """Return `parse_text` of `column`, dictionary-encoded in order of first occurrence. Parses each value once."""
    column = raw_columns.to_raw_column(column)
    if raw_columns.is_mixed(column):
        return parse_text(column).dictionary_encode()
    encoded = column.dictionary_encode()
    dictionary = parse_text(encoded.dictionary)
    return encoded if dictionary.equals(encoded.dictionary) else dictionary.dictionary_encode().take(encoded.indices)


def parse_identifiers(column: pa.Array) -> pa.Array:
    """Return strings in which 7, 7.0 and "7.0" are all "7"."""
    return normalize_identifiers(parse_text(column))


def normalize_identifiers(identifiers: pa.Array) -> pa.Array:
    """Return `parse_identifiers` of a column that `parse_text` has returned."""
    return (
        pc.replace_substring_regex(identifiers, r"^(-?\d+)\.0+$", r"\1")
        if raw_columns.contains_any(identifiers, ".")
        else identifiers
    )


def parse_numbers(
    column: pa.Array, decimal_separator: str | None = None, missing_codes: Collection[str] = ()
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the values (NaN if null, in `missing_codes` or unreadable) and a mask of the unreadable ones."""
    values = _parse_floats(raw_columns.to_raw_column(column), decimal_separator)
    if missing_codes:
        numeric_codes = _parse_floats(pa.array(list(missing_codes)), ".")
        is_missing = np.isin(values, numeric_codes[np.isfinite(numeric_codes)])
        if (is_text := np.isinf(values)).any():
            normalized_codes = set(map(normalize_category, missing_codes))
            is_missing[is_text] = (
                map_categories(parse_categories(column.filter(is_text)), normalized_codes.__contains__) == 1
            )
        values = np.where(is_missing, np.nan, values)
    unreadable_mask = np.abs(values) > _MAX_MAGNITUDE
    # Canonicalize NaN and -0.0, so that equal records have equal hashes.
    values = values + 0.0
    values[unreadable_mask | np.isnan(values)] = np.nan
    return values, unreadable_mask


def _parse_floats(column: pa.Array, decimal_separator: str | None) -> Any:
    """Return floats, with NaN for null values and infinity for unreadable ones."""
    if raw_columns.is_mixed(column):
        floats = _parse_floats(column.field(1), decimal_separator)
        return np.where(np.isnan(floats), _parse_floats(column.field(0), decimal_separator), floats)
    if not pa.types.is_string(column.type):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (
        decimal_separator != ","
        and _try_cast_to_float(column[:20]) is not None
        and (values := _try_cast_to_float(column)) is not None
    ):
        return values
    encoded = parse_text(column).dictionary_encode(null_encoding="encode")
    tokens = pc.utf8_lower(encoded.dictionary.fill_null("nan"))
    tokens = pc.replace_substring_regex(tokens, r"^[-+]?nan(\(\w*\))?$", "nan")
    token_values = pa.array([1.0, 0.0, *[np.nan] * len(NULL_NUMBER_TOKENS)])
    parsed_tokens = token_values.take(pc.index_in(tokens, pa.array(["true", "false", *NULL_NUMBER_TOKENS])))
    values = pc.coalesce(
        number_notation.parse_formatted_numbers(encoded.dictionary, decimal_separator), parsed_tokens, np.inf
    )
    return values.to_numpy()[encoded.indices.to_numpy()]


def _try_cast_to_float(column: pa.Array) -> Any:
    is_empty = pc.equal(column, _EMPTY_STRING)
    try:
        nullable_column = pc.if_else(is_empty, None, column) if is_empty.true_count else column
        return nullable_column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def parse_categories(column: pa.Array) -> pd.Categorical:
    return to_categorical(encode_text(column))


def to_categorical(encoded: pa.DictionaryArray) -> pd.Categorical:
    return build_categorical(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())


def count_categories(values: pd.Categorical, repeat_counts: NDArray[np.float64] | None = None) -> Counter[str]:
    """Return the frequency of each category. With `repeat_counts`, each value counts that many times."""
    known_mask = values.codes >= 0
    weights = None if repeat_counts is None else repeat_counts[known_mask]
    counts = np.bincount(values.codes[known_mask], weights, len(values.categories))
    return +Counter(dict(zip(values.categories.tolist(), map(int, counts.tolist()), strict=True)))


def build_categorical(codes: NDArray[np.integer[Any]], values: list[str]) -> pd.Categorical:
    """Return a categorical from `codes`, which are indices into `values`, or -1 for null."""
    return _build_merged_categorical(codes, [format_category(value) or None for value in values])


def relabel_categories(values: pd.Categorical, get_label: Callable[[str], str | None]) -> pd.Categorical:
    """Rename each category with `get_label`. Equal labels are merged, and a label of None becomes null."""
    return _build_merged_categorical(values.codes, [get_label(name) for name in values.categories.tolist()])


def _build_merged_categorical(
    codes: NDArray[np.integer[Any]], labels: list[str | None], *, sort: bool = False
) -> pd.Categorical:
    categories = [label for label in dict.fromkeys(labels) if label is not None]
    categories = sorted(categories) if sort else categories
    code_by_label = {None: -1} | dict(zip(categories, range(len(categories)), strict=True))
    lookup_table = np.array([*map(code_by_label.get, labels), -1], np.min_scalar_type(-len(categories) - 1))
    return pd.Categorical.from_codes(lookup_table[codes], pd.Index(categories, dtype="str"), validate=False)


def unify_spellings(
    values: pd.Categorical, preferred: list[str] | None = None, repeat_counts: NDArray[np.float64] | None = None
) -> pd.Categorical:
    """Merge equivalent categories under the `preferred` spelling, or else the most frequent, and sort them."""
    counts = count_categories(values, repeat_counts)
    rarest_first = sorted(counts, key=lambda name: (-counts[name], name), reverse=True)
    spelling_by_key = {normalize_category(name): name for name in (*rarest_first, *(preferred or ()))}
    names = values.categories.tolist()
    labels = [spelling_by_key[normalize_category(name)] if name in counts else None for name in names]
    return _build_merged_categorical(values.codes, labels, sort=True)


def map_categories(values: pd.Categorical, get_value: Callable[[str], float]) -> NDArray[np.float64]:
    """Return `get_value` of each value's normalized category, or NaN for null."""
    lookup_table = np.array([*(get_value(normalize_category(name)) for name in values.categories.tolist()), np.nan])
    result: NDArray[np.float64] = lookup_table[values.codes]
    return result


def parse_times(column: pa.Array, system: System) -> NDArray[np.datetime64]:
    """Return UTC timestamps, with NaT for unreadable values. A time without an offset is in `system.timezone`."""
    return parse_times_in_zone(column, system.log.time_format, system.timezone)


def parse_times_in_zone(column: pa.Array, time_format: str | None, zone: ZoneInfo) -> NDArray[np.datetime64]:
    if column.null_count == len(column):
        return np.full(len(column), timestamps.NULL_TIMESTAMP)
    if time_format is None:
        return timestamps.mask_out_of_range(timestamps.parse_iso(parse_text(column), zone))
    if time_format in NUMERIC_TIME_FORMATS:
        instants = timestamps.parse_epoch_offsets(parse_numbers(column)[0], time_format, zone)
    else:
        instants = timestamps.parse_with_format(parse_text(column), time_format, zone)
    if (is_unparsed := np.isnat(instants)).any():
        # Typed date cells arrive as ISO 8601 whatever `time_format` is. An invalid %Y-%d-%m value must not pass as one.
        unparsed_values = parse_text(column).filter(is_unparsed)
        is_iso = pc.match_substring_regex(
            unparsed_values, r"^\d{4}-\d\d-\d\d" + ("T" if time_format.startswith("%Y-%d") else "")
        )
        instants[is_unparsed] = timestamps.parse_iso(pc.if_else(is_iso, unparsed_values, None), zone)
    return timestamps.mask_out_of_range(instants)
