"""Keeps identifiers out of a run's filter, which is stored with its report and which an erasure cannot change."""

from collections.abc import Collection

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.errors import InputError
from lookback.records.batch import list_synonyms


def check_filter_has_no_identifier(system: System, filter_fields: Collection[str]) -> None:
    """Raise `InputError` if `filter_fields` has `log.subject`, or every field of `log.id`."""
    filter_names = set(map(normalize_field_name, filter_fields))

    def is_filtered(field: str) -> bool:
        return not filter_names.isdisjoint(map(normalize_field_name, list_synonyms(field, system.log.aliases)))

    for key, fields in (("log.subject", [system.log.subject]), ("log.id", system.log.id_fields)):
        if fields and all(field and is_filtered(field) for field in fields):
            raise InputError(
                f"--where cannot select by {key}: the value would be stored in the report, where it cannot be erased. "
                "For one decision, use lookback explain."
            )
