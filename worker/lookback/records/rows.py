"""Parses a batch of records into typed columns, with one row for each version of a record.

Columns with the same role share a prefix: `feature:`, `unreadable:`, `missing_code:`, `group:`, `stratum:`,
`binned:`, `unusable:`, `segment:`, `funnel:`, `reason:`, `estimate:`, `where:` and `model:`.
"""

from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_category
from lookback.records import subjects
from lookback.records.ages import parse_binned_field
from lookback.records.batch import Fields
from lookback.records.declared_fields import (
    get_declared_fields,
    get_non_feature_strata,
    get_numeric_fields,
    get_segment_fields,
)
from lookback.records.estimation.row_columns import parse_estimate_columns
from lookback.records.funnels import parse_funnel_columns
from lookback.records.kinds import Kind
from lookback.records.missing_codes import index_missing_codes, list_missing_codes, list_output_codes
from lookback.records.parsing import columns
from lookback.records.rankings import parse_ranking_columns
from lookback.records.record_keys import RecordKeys, extract_record_keys

Columns = dict[str, Any]

_MAX_UNCOPIED_COLUMNS = 200


def parse_rows(system: System, fields: Fields, kind: Kind, filter_fields: Collection[str]) -> Columns:
    """Return `id` as Arrow text, other text as Arrow dictionary arrays, and the other columns as NumPy arrays."""
    record_keys = extract_record_keys(fields, system, kind)
    rows = {"id": _compute_row_ids(fields, record_keys).cast(pa.large_string())}
    return rows | dict(_parse_columns(fields, record_keys, system, kind, filter_fields))


def select_prefixed_columns(rows: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """Return the columns named `prefix:NAME` as a frame with columns NAME."""
    names = [name for name in rows.columns.tolist() if name.startswith(f"{prefix}:")]
    selected = {name.removeprefix(f"{prefix}:"): rows[name].values for name in names}
    # A copy joins the columns into one block. Without it, selecting rows has a fixed cost for each column.
    return pd.DataFrame(selected, index=rows.index, copy=len(selected) > _MAX_UNCOPIED_COLUMNS)


def _compute_row_ids(fields: Fields, record_keys: RecordKeys) -> pa.Array:
    """Return the record ids. A reject gets the digest of its bytes, so duplicates count once, as in the database."""
    reject_mask = record_keys.reject_codes > 0
    if not reject_mask.any():
        return record_keys.ids
    messages = fields.get_messages(np.flatnonzero(reject_mask).tolist())
    digests = [blake2b(message, digest_size=16).hexdigest() for message in messages]
    return pc.replace_with_mask(record_keys.ids, pa.array(reject_mask), pa.array(digests))


def _parse_columns(
    fields: Fields, record_keys: RecordKeys, system: System, kind: Kind, filter_fields: Collection[str]
) -> Iterator[tuple[str, NDArray[Any] | pa.Array]]:
    """Yield the name and values of each column: a typed NumPy array, or an Arrow dictionary array for text."""
    declared_fields, numeric_fields = get_declared_fields(system, kind), get_numeric_fields(system)

    def parse_numeric_field(key: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        if key not in numeric_fields:
            return np.full(len(fields), np.nan), np.zeros(len(fields), bool)
        field, missing_codes = numeric_fields[key]
        return fields.parse_numbers(field, system.log.decimal, missing_codes)

    yield "reject_code", record_keys.reject_codes
    yield "outcome", fields.encode_text(declared_fields.get("outcome.field"))
    yield "outcome_time", fields.parse_times(declared_fields.get("outcome.time"), system)
    if kind == "outcomes":
        return
    yield "time", record_keys.times
    if system.log.subject:
        yield "subject", subjects.hash_subjects(fields[system.log.subject], system.log.missing)
    yield "revision", parse_numeric_field("log.revision")[0]
    for name in ("count", "weight"):
        if f"log.{name}" in numeric_fields:
            yield name, parse_numeric_field(f"log.{name}")[0]
    for name in ("override_reason", "override_by"):
        if field := declared_fields.get(f"log.{name}"):
            yield name, fields.encode_text(field)
    yield "version", fields.encode_text(system.log.model_version)
    yield "decision", fields.encode_text(declared_fields.get("decision.field"))
    yield from parse_funnel_columns(fields, system)
    yield from parse_ranking_columns(fields, system)
    for name in ("score", "amount"):
        values = parse_numeric_field(f"{name}.field")[0]
        yield name, values
        if codes := list_output_codes(system, name):
            column = fields[declared_fields[f"{name}.field"]]
            yield f"{name}_code", index_missing_codes(column, codes, np.isnan(values), system.log.decimal)
    if "amount.actual" in numeric_fields:
        yield "actual", parse_numeric_field("amount.actual")[0]
    for name, feature in system.features.items():
        if feature.is_numeric:
            values, unreadable_mask = parse_numeric_field(f"features.{name}")
            yield f"feature:{name}", values
            yield f"unreadable:{name}", unreadable_mask
        else:
            yield f"feature:{name}", fields.encode_text(system.get_feature_field(name))
        if codes := list_missing_codes(system, name):
            null_mask = np.isnan(values) if feature.is_numeric else None
            column = fields[system.get_feature_field(name)]
            yield f"missing_code:{name}", index_missing_codes(column, codes, null_mask, system.log.decimal)
    for name, attribute in system.protected.items():
        if attribute.bins:
            binned = parse_binned_field(system, name, fields)
            yield f"unusable:{name}", binned.unusable_mask
            values = binned.values
            bin_codes = np.where(np.isnan(values), -1, np.searchsorted(attribute.bins, values, side="right"))
            yield f"group:{name}", bin_codes.astype(np.int16)
            yield f"binned:{name}", values
        else:
            yield f"group:{name}", fields.encode_text(attribute.field or name)
    yield from parse_estimate_columns(system, fields)
    yield from ((f"segment:{name}", fields.encode_text(field)) for name, field in get_segment_fields(system).items())
    for prefix, names in (
        ("stratum", get_non_feature_strata(system)),
        ("reason", system.log.reasons),
        ("where", filter_fields),
    ):
        yield from ((f"{prefix}:{name}", fields.encode_text(name)) for name in dict.fromkeys(names))


def apply_category_labels(column_name: str, values: Any, system: System) -> Any:
    """Apply the system file's bin labels, group definitions and missing-value codes to a column."""
    prefix, _, name = column_name.partition(":")
    if prefix == "group" and (attribute := system.protected[name]).bins:
        return columns.build_categorical(values, attribute.bin_labels)
    if not isinstance(values, pd.Categorical) or not (labels := get_category_labels(column_name, system)):
        return values
    return columns.relabel_categories(values, lambda value: labels.get(normalize_category(value), value))


def get_category_labels(column_name: str, system: System) -> dict[str, str | None]:
    """Return the label of each normalized value that the system file declares for a column, or None for a null."""
    prefix, _, name = column_name.partition(":")
    if prefix not in ("feature", "group", "stratum", "segment", "reason"):
        return {}
    spec = system.protected[name] if prefix == "group" else system.features.get(name)
    codes = system.get_field_codes((spec and spec.field) or name)
    labels: dict[str, str | None] = dict.fromkeys(map(normalize_category, codes))
    if prefix == "group":
        attribute = system.protected[name]
        # "NA" may mean Namibia or Native American, so it is null only if the system file lists it as such.
        labels |= dict.fromkeys(set(columns.NULL_TOKENS) - {"na", normalize_category(attribute.reference or "")})
        labels |= {normalize_category(group): group for group in attribute.groups}
        labels |= {normalize_category(value): group for group, members in attribute.groups.items() for value in members}
        labels |= dict.fromkeys(map(normalize_category, attribute.unknown))
    return labels
