"""Decides whether an endpoint takes a feature's numeric category codes as JSON numbers or as strings.

A log does not keep that type: a CSV file has none. MLflow casts either to the type in a model's signature. Without a
signature, the wrong type is rejected, or is scored as an unknown category.
"""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from lookback.models.base import Column, Columns, Scores, get_row_count, take_rows

_NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")  # a code such as "007" is text
_BASE_ROW_COUNT, _MAX_LEVEL_COUNT = 10, 10

# Scores rows in which the named features are sent as numbers. A rejected row scores NaN.
ProbeScorer = Callable[[Columns, Collection[str]], Scores]


class _ProbeResult(NamedTuple):
    is_accepted: bool
    difference_count: int  # distinct scores among the levels, less one, summed over the base rows


def has_numeric_codes(values: Column) -> bool:
    return (
        isinstance(values, pd.Categorical)
        and bool((values.codes >= 0).any())
        and all(map(_NUMBER_PATTERN.fullmatch, values.categories.tolist()))
    )


def parse_code(category: str) -> int | float | str:
    if not _NUMBER_PATTERN.fullmatch(category):
        return category
    return float(category) if "." in category else int(category)


def find_number_features(columns: Columns, candidates: list[str], score_probes: ProbeScorer) -> set[str]:
    """Return the `candidates` to send as numbers: all but those whose levels the model distinguishes as strings."""
    base_rows = _build_base_rows(columns)

    def is_accepted(number_features: Collection[str]) -> bool:
        return not np.isnan(score_probes(base_rows, number_features)).all()

    def probe_levels(name: str, number_features: Collection[str]) -> _ProbeResult:
        codes = _list_frequent_codes(columns[name])[:_MAX_LEVEL_COUNT]
        rows = take_rows(base_rows, np.arange(_BASE_ROW_COUNT).repeat(len(codes)))
        rows[name] = pd.Categorical.from_codes(np.tile(codes, _BASE_ROW_COUNT), dtype=columns[name].dtype)
        scores = score_probes(rows, number_features).reshape(_BASE_ROW_COUNT, -1)
        return _ProbeResult(not np.isnan(scores).all(), sum(len(np.unique(row)) - 1 for row in scores))

    all_numbers = set(candidates)
    choices = [all_numbers, set(), *(all_numbers - {name} for name in candidates), *({name} for name in candidates)]
    number_features = next(filter(is_accepted, choices), all_numbers)
    for name in candidates:
        as_number, as_text = probe_levels(name, number_features | {name}), probe_levels(name, number_features - {name})
        # Strings win a tie between varying scores: MLflow would cast 1 to "1.0" in a string column that has a null.
        if as_text > as_number or (as_text == as_number and as_text.difference_count):
            number_features = number_features - {name}
        elif as_number.is_accepted or as_text.is_accepted:
            number_features = number_features | {name}
    return number_features


def _build_base_rows(columns: Columns) -> Columns:
    """Return rows that a model is likely to accept: without nulls, and with each feature's most frequent category."""
    base_rows = take_rows(columns, np.linspace(0, get_row_count(columns) - 1, _BASE_ROW_COUNT).astype(int))
    for name, values in columns.items():
        if isinstance(values, pd.Categorical):
            code = next(iter(_list_frequent_codes(values)), -1)
            base_rows[name] = pd.Categorical.from_codes([code] * _BASE_ROW_COUNT, dtype=values.dtype)
        elif len(known_values := values[~np.isnan(values)]):
            base_rows[name] = np.where(np.isnan(base_rows[name]), known_values[0], base_rows[name])
    return base_rows


def _list_frequent_codes(values: pd.Categorical) -> list[int]:
    codes, counts = np.unique(values.codes[values.codes >= 0], return_counts=True)
    return list(codes[np.argsort(-counts, kind="stable")].tolist())
