"""The special codes that a system file declares. They are parsed as nulls, and restored for a model."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_category
from lookback.records.decisions import Decisions
from lookback.records.parsing import columns


def list_missing_codes(system: System, feature: str) -> list[str]:
    return system.get_field_codes(system.get_feature_field(feature))


def list_output_codes(system: System, output: str) -> list[str]:
    """Return the codes of the "score" or the "amount"."""
    table = system.score if output == "score" else system.amount
    return system.get_field_codes(table.field) if table else []


def parse_numeric_codes(codes: list[str]) -> NDArray[np.float64]:
    """Return the number that each code spells, or NaN for text."""
    return columns.parse_numbers(pa.array(codes, pa.string()), ".")[0]


def index_missing_codes(
    column: pa.Array, codes: list[str], null_mask: NDArray[np.bool_] | None, decimal_separator: str | None
) -> NDArray[np.int16]:
    """Return the index in `codes` of each raw value, or -1. A numeric column has a `null_mask` of the rows to parse."""
    index_by_code = {normalize_category(code): index for index, code in enumerate(codes)}
    candidates = column if null_mask is None else column.filter(null_mask)
    matches = columns.map_categories(columns.parse_categories(candidates), lambda value: index_by_code.get(value, -1))
    if null_mask is not None:
        numbers = columns.parse_numbers(candidates, decimal_separator)[0]
        for index, number in enumerate(parse_numeric_codes(codes)):
            matches[numbers == number] = index
    indices = np.full(len(column), -1, np.int16)
    indices[slice(None) if null_mask is None else null_mask] = np.nan_to_num(matches, nan=-1)
    return indices


def restore_codes(system: System, decisions: Decisions, null_features: Collection[str] = ()) -> pd.DataFrame:
    """Return the features of `decisions`, with their logged codes in place of nulls, except in `null_features`."""
    return fill_codes(system, decisions.features, decisions.missing_codes, null_features)


def fill_codes(
    system: System, features: pd.DataFrame, code_indices: pd.DataFrame, null_features: Collection[str]
) -> pd.DataFrame:
    """Return `features` with the codes that `code_indices` has for them, except in `null_features`."""
    if code_indices.columns.empty:
        return features
    features = features.copy(deep=False)
    for name in code_indices.columns.difference(list(null_features)):
        indices, codes = code_indices[name].to_numpy(), list_missing_codes(system, name)
        if not (code_mask := indices >= 0).any():
            continue
        if system.features[name].is_numeric:
            features[name] = np.where(code_mask, parse_numeric_codes(codes)[indices], features[name])
        else:
            values = features[name].array
            category_codes = np.where(code_mask, len(values.categories) + indices.astype(np.intp), values.codes)
            features[name] = columns.build_categorical(category_codes, [*values.categories, *codes])
    return features
