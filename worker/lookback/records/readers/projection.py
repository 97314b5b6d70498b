"""The columns of a file that an audit reads. A columnar reader skips the others."""

from collections.abc import Collection

import pyarrow as pa

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.records.batch import extract_fields, normalize_synonyms
from lookback.records.declared_fields import get_declared_fields
from lookback.records.kinds import Kind
from lookback.records.multiplicity_detection import classify_field_name
from lookback.records.record_keys import extract_record_keys, list_key_fields


class Projection:
    def __init__(self, system: System, kind: Kind, extra_fields: Collection[str]) -> None:
        self._system, self._kind = system, kind
        keys = normalize_synonyms([*get_declared_fields(system).values(), *extra_fields], system.log.aliases)
        # A field such as age#2 is one of several columns named age, and column_3 is one with no name.
        self._keys = {*keys, *(key.rpartition("#")[0] for key in keys), ""}

    def needs_field(self, name: str) -> bool:
        """Return whether the field is declared, or is one that validation may report as a count or a weight."""
        return normalize_field_name(name) in self._keys or classify_field_name(name) is not None

    def needs_whole_records(self, table: pa.Table) -> bool:
        """Return whether `table` has a reject, which is identified by the digest of all its fields."""
        fields = extract_fields(table, list_key_fields(self._system, self._kind), self._system.log.aliases)
        return bool(extract_record_keys(fields, self._system, self._kind).reject_codes.any())
