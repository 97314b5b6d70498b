"""The `estimate:` columns of parsed rows, and their conversion to `GroupEstimates`.

A name or an area is replaced by its row in a table as soon as it is parsed, so no later step can print one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.estimated import AREA_KEYS, EstimatedAttribute
from lookback.records.batch import Fields
from lookback.records.estimation.areas import match_areas
from lookback.records.estimation.bisg import estimate_race, estimate_sex
from lookback.records.estimation.estimates import GroupEstimates
from lookback.records.estimation.names import match_names
from lookback.records.estimation.supplied import parse_probabilities
from lookback.records.estimation.tables import Indices, get_table_names


def parse_estimate_columns(system: System, fields: Fields) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield a column for each field of each estimated attribute: table indices, or supplied probabilities."""
    for name, attribute in system.estimated.items():
        raw_columns = {key: fields[field] for key, field in attribute.field_by_key.items()}
        if attribute.probabilities:
            values = list(parse_probabilities(system, fields, attribute.field_by_key.values())[0].T)
        else:
            values = [match_field(system, attribute, key, column) for key, column in raw_columns.items()]
        yield from zip((_get_column_name(name, key) for key in raw_columns), values, strict=True)


def match_field(system: System, attribute: EstimatedAttribute, key: str, column: pa.Array) -> Indices:
    """Return the table index of each value of the field that the attribute's `key` names."""
    match_values = match_areas if key in AREA_KEYS else match_names
    return match_values(column, get_table_names(attribute)[key], system.log.missing)


def build_estimates(system: System, rows: pd.DataFrame) -> dict[str, GroupEstimates]:
    estimates = {}
    for name, attribute in system.estimated.items():
        values_by_key = {key: rows[_get_column_name(name, key)].to_numpy() for key in attribute.field_by_key}
        if attribute.probabilities:
            probabilities = np.column_stack(list(values_by_key.values()))
            matches = {"probabilities": np.asarray(probabilities.any(axis=1))}
            estimates[name] = GroupEstimates(attribute.group_names, probabilities, matches)
        else:
            estimate_groups = estimate_race if attribute.estimate == "bisg" else estimate_sex
            estimates[name] = estimate_groups(attribute, values_by_key)
    return estimates


def _get_column_name(attribute: str, key: str) -> str:
    return f"estimate:{attribute}:{key}"
