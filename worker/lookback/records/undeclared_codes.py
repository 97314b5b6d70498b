"""Finds the special codes that the system file does not declare, and keeps them out of decisions and groups."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.records.decisions import Decisions, UndeclaredCodes
from lookback.records.declared_fields import get_segment_fields
from lookback.records.missing_codes import parse_numeric_codes
from lookback.records.partitions import (
    aggregate_partitions,
    assign_columns,
    get_row_keys,
    iter_results,
    map_partitions,
    mark_sampled_keys,
)
from lookback.stats.special_codes import find_special_codes

_MaskedRows = tuple[pd.DataFrame, NDArray[np.bool_]]

# Above these sizes, a hash sample of the records is searched. A code that is found applies to all of them.
MAX_FEATURE_VALUES = 50_000
MAX_OTHER_VALUES = 1_000_000


def find_undeclared_codes(
    system: System, partitions: Sequence[pd.DataFrame], mark_rows: Callable[[pd.DataFrame], NDArray[np.bool_]]
) -> dict[str, UndeclaredCodes]:
    """Return the codes in the rows that `mark_rows` marks, by normalized field name."""
    real_values = defaultdict(set)
    for field, values in (
        *((table.field, table.not_missing) for table in (system.score, system.amount) if table),
        *((spec.field or name, spec.not_missing) for name, spec in system.features.items()),
        *((spec.field or name, spec.not_missing) for name, spec in system.protected.items()),
    ):
        real_values[normalize_field_name(field)].update(values)

    numeric_columns = list(_iter_numeric_columns(system))
    masked_partitions = list(zip(partitions, map_partitions(mark_rows, partitions), strict=True))
    row_count = aggregate_partitions(lambda partition: int(np.count_nonzero(partition[1])), masked_partitions)

    def sample_values(partition: _MaskedRows) -> list[NDArray[np.float64]]:
        rows, row_mask = partition
        feature_indices, other_indices = (
            np.flatnonzero(row_mask & mark_sampled_keys(get_row_keys(rows), size, row_count))
            for size in (MAX_FEATURE_VALUES, MAX_OTHER_VALUES)
        )
        return [
            rows[column].to_numpy()[feature_indices if column.startswith("feature:") else other_indices]
            for column, _, _ in numeric_columns
        ]

    samples = zip(*iter_results(sample_values, masked_partitions), strict=True)
    codes_by_field = {}
    for (column, field, key), parts in zip(numeric_columns, samples, strict=True):
        if (normalized_field := normalize_field_name(field)) in codes_by_field:
            continue
        candidates = find_special_codes(np.concatenate(parts))
        if codes := [code for code in candidates if code not in real_values[normalized_field]]:
            record_count = aggregate_partitions(partial(_count_codes, column, codes), masked_partitions)
            codes_by_field[normalized_field] = UndeclaredCodes(field, key, codes, record_count, row_count)
    return codes_by_field


def _count_codes(column: str, codes: list[float], partition: _MaskedRows) -> int:
    rows, row_mask = partition
    return int(np.count_nonzero(np.isin(rows[column].to_numpy(), codes) & row_mask))


def get_undeclared_codes(system: System, decisions: Decisions, feature: str) -> list[float]:
    codes = decisions.undeclared_codes.get(normalize_field_name(system.get_feature_field(feature)))
    return codes.values if codes else []


def mask_undeclared_codes(
    system: System, rows: pd.DataFrame, codes_by_field: Mapping[str, UndeclaredCodes]
) -> pd.DataFrame:
    """Return `rows` with nulls for the codes in every column except the features, which a model reads."""
    field_by_column = {
        **{name: table.field for name, table in (("score", system.score), ("amount", system.amount)) if table},
        **{f"group:{name}": spec.field or name for name, spec in system.protected.items()},
        **{f"segment:{name}": field for name, field in get_segment_fields(system).items()},
        **{
            f"stratum:{name}": system.get_feature_field(name) if name in system.features else name
            for name in system.fairness.explained_by
        },
    }
    masked_columns = {}
    for column, field in field_by_column.items():
        if (codes := codes_by_field.get(normalize_field_name(field))) is None:
            continue
        name = column.partition(":")[2]
        values = rows[column if column in rows else f"feature:{name}"]
        numbers = rows[f"binned:{name}"] if column.startswith("group:") and system.protected[name].bins else values
        if numbers.dtype == "category":
            categories = numbers.array.categories
            code_mask = numbers.isin(categories[np.isin(parse_numeric_codes(categories.tolist()), codes.values)])
        else:
            code_mask = numbers.isin(codes.values)
        masked_columns[column] = values.mask(code_mask)
    return assign_columns(rows, **masked_columns)


def _iter_numeric_columns(system: System) -> Iterator[tuple[str, str, str]]:
    """Yield the column name, the field, and the system-file key that declares the codes."""
    for name, table in (("score", system.score), ("amount", system.amount)):
        if table:
            yield name, table.field, f"{name}.missing"
    for name, feature in system.features.items():
        if feature.is_numeric:
            yield f"feature:{name}", system.get_feature_field(name), f"features.{name}.missing"
    for name, attribute in system.protected.items():
        if attribute.bins:
            yield f"binned:{name}", attribute.field or name, f"protected.{name}.unknown"
