"""Reads fields that audits ignore, such as a name and an address, from the record of one decision."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from lookback.config import System
from lookback.records.batch import Batch, Fields, extract_fields
from lookback.records.chunks import parse_chunks
from lookback.records.decision_log import DecisionLog
from lookback.records.parsing.columns import parse_text
from lookback.records.partitions import assign_columns
from lookback.records.record_keys import extract_record_keys, list_key_fields


class SelectedRecord(NamedTuple):
    fields: Fields  # with one row
    is_conflicting: bool  # another version has the same revision and different content
    is_ambiguous: bool  # another version has the same revision and time, and differs in its content or in `fields`


def find_record(
    system: System, batches: Iterable[Batch], record_id: str, field_names: Collection[str]
) -> SelectedRecord | None:
    """Return `field_names` of the version of `record_id` that an audit selects, or None if `batches` have none."""
    messages: list[bytes] = []
    for batch in batches:
        key_fields = extract_fields(batch, list_key_fields(system, "decisions"), system.log.aliases)
        keys = extract_record_keys(key_fields, system, "decisions")
        id_mask = pc.equal(keys.ids, record_id).fill_null(False).to_numpy(zero_copy_only=False)
        messages += key_fields.get_messages(np.flatnonzero(id_mask & (keys.reject_codes == 0)).tolist())
    if not messages:
        return None
    (chunk,) = parse_chunks(system, [messages := sorted(messages)])
    # The prefix excludes this column from the comparison of versions.
    versions = assign_columns(chunk.rows, **{"where:index": np.arange(len(messages))})
    rows = DecisionLog.from_chunks(system, [replace(chunk, rows=versions)]).rows
    fields = extract_fields([messages[rows["where:index"].iloc[0]]], field_names, system.log.aliases)
    latest = versions[~(versions["revision"].fillna(-np.inf) < versions["revision"].max())]
    latest = latest[~(latest["time"] < latest["time"].max())].reset_index(drop=True)
    latest_fields = extract_fields([messages[i] for i in latest["where:index"]], field_names, system.log.aliases)
    is_ambiguous = DecisionLog.from_chunks(system, [replace(chunk, rows=latest)]).rows["conflicting"].iloc[0] or any(
        len(parse_text(latest_fields[name]).unique()) > 1 for name in field_names
    )
    return SelectedRecord(fields, bool(rows["conflicting"].iloc[0]), bool(is_ambiguous))
