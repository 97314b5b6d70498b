"""Error messages, with spelling suggestions, for declared fields that the records lack."""

from collections.abc import Collection
from difflib import get_close_matches
from string import digits

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.records.declared_fields import get_declared_fields


def describe_missing_fields(
    source_name: str,
    system: System,
    field_names: Collection[str],
    required_fields: dict[str, str],
    optional_prefixes: tuple[str, ...],
) -> list[str]:
    """Return a message for each of `required_fields` that is not in `field_names`.

    A field whose key starts with one of `optional_prefixes` is reported only if it appears to be misspelt.
    """
    name_by_key = {normalize_field_name(name): name for name in field_names}
    undeclared_names = sorted(name_by_key.keys() - set(map(normalize_field_name, get_declared_fields(system).values())))
    missing_fields = {
        key: field for key, field in required_fields.items() if normalize_field_name(field) not in name_by_key
    }
    all_missing = len(missing_fields) == len(required_fields) and any(
        key.startswith("features.") for key in required_fields
    )
    problems = []
    for key, field in missing_fields.items():
        is_required = all_missing or not key.startswith(optional_prefixes)
        candidates = name_by_key if key.startswith("--where") else undeclared_names
        close_matches = get_close_matches(normalize_field_name(field), candidates, 1, 0.6 if is_required else 0.8)
        if is_required or (close_matches and _is_likely_typo(normalize_field_name(field), close_matches[0])):
            hint = f" Did you mean {name_by_key[close_matches[0]]!r}?" if close_matches else ""
            problems.append(f"{source_name} has no field {field!r}, which {key} names.{hint}")
    return problems if len(problems) <= 4 else [*problems[:3], f"{len(problems) - 3} more fields are missing."]


def _is_likely_typo(name: str, candidate: str) -> bool:
    """Return False for similar but distinct names, such as age and wage, or reason_1 and reason_2."""
    return candidate[:1] == name[:1] and candidate.rstrip(digits) != name.rstrip(digits)
