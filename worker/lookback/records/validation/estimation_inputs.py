"""Rules that detect a misdeclared field of an estimated attribute. The messages have counts and no record values."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lookback.config import System
from lookback.config.estimated import AREA_KEYS, EstimatedAttribute
from lookback.records.batch import Fields
from lookback.records.estimation.names import match_names
from lookback.records.estimation.row_columns import match_field
from lookback.records.estimation.supplied import parse_probabilities
from lookback.records.estimation.tables import BLANK_INDEX, get_table_names
from lookback.records.parsing import columns

MatchCounts = Counter[tuple[str, str]]  # by a key of the attribute, and by what its values were found to be

_SAMPLE_SIZE = 5_000  # matched values after which a field is not examined further
_MIN_EVIDENCE_COUNT = 20
_MIN_MATCH_PROPORTION = 0.2
_MAX_FULL_NAME_PROPORTION = 0.9  # a lower proportion may be compound names
_MAX_INVALID_PROBABILITY_PROPORTION = 0.05
_EXPECTED_VALUES = {
    "surname": "US surnames, in Latin letters and not hashed",
    "first_name": "US first names, in Latin letters and not hashed",
    "zip": "five-digit US ZIP codes",
    "tract": "11-digit census tracts: state, county and tract",
}


def count_matches(system: System, attribute: EstimatedAttribute, fields: Fields, counts: MatchCounts) -> None:
    """Add the values of one batch to `counts`."""
    if attribute.probabilities:
        probabilities, invalid_mask = parse_probabilities(system, fields, attribute.probabilities.values())
        counts["probabilities", "valid"] += int(probabilities.any(axis=1).sum())
        counts["probabilities", "invalid"] += int(invalid_mask.sum())
        return
    table_names = get_table_names(attribute)
    if all(counts[key, "matched"] >= _SAMPLE_SIZE for key in table_names):
        return
    step = max(len(fields) // _SAMPLE_SIZE, 1)
    for key in table_names:
        column = columns.parse_text(fields[attribute.field_by_key[key]].take(pa.arange(0, len(fields), step)))
        indices = match_field(system, attribute, key, column)
        counts[key, "present"] += int((indices != BLANK_INDEX).sum())
        counts[key, "matched"] += int((indices >= 0).sum())
        if key not in AREA_KEYS:
            counts[key, "several words"] += pc.match_substring_regex(column, r"\pL\pL.*[\s,]\pL\pL").true_count
        if key == "surname" and attribute.first_name:
            counts[key, "first name"] += int((match_names(column, table_names["first_name"]) >= 0).sum())


def describe_unusable_inputs(system: System, name: str, counts: MatchCounts) -> Iterator[str]:
    """Yield a message for each field of the attribute `name` that cannot hold what its key says."""
    attribute = system.estimated[name]
    if attribute.probabilities:
        yield from _describe_invalid_probabilities(name, counts)
        return
    for key, field in attribute.field_by_key.items():
        present_count, subject = counts[key, "present"], f"{field!r}, which protected.{name}.{key} names,"
        if present_count < _MIN_EVIDENCE_COUNT:
            continue
        if counts[key, "several words"] > _MAX_FULL_NAME_PROPORTION * present_count:
            yield f"{subject} appears to hold full names. Export the surname and the first name as separate fields."
        elif _are_names_swapped(counts) and key == "surname":
            yield f"{subject} appears to hold first names. Swap the fields of surname and first_name."
        elif counts[key, "matched"] < _MIN_MATCH_PROPORTION * present_count:
            yield (
                f"{subject} matches the census tables in {counts[key, 'matched']:,} of {present_count:,} sampled "
                f"records. Set the key to a field of {_EXPECTED_VALUES[key]}."
            )


def _are_names_swapped(counts: MatchCounts) -> bool:
    """Return whether most surnames are in the table of first names, and most first names are not."""
    return (
        counts["surname", "first name"] > counts["surname", "present"] / 2
        and counts["first_name", "matched"] < counts["first_name", "present"] / 2
    )


def _describe_invalid_probabilities(name: str, counts: MatchCounts) -> Iterator[str]:
    valid_count, invalid_count = counts["probabilities", "valid"], counts["probabilities", "invalid"]
    total_count = valid_count + invalid_count
    is_frequent = invalid_count > _MAX_INVALID_PROBABILITY_PROPORTION * total_count
    if is_frequent and (invalid_count >= _MIN_EVIDENCE_COUNT or not valid_count):
        yield (
            f"The fields of protected.{name}.probabilities are not non-negative numbers that sum to 1 or to 100 in "
            f"{invalid_count:,} of {total_count:,} records. List a field for every group, including the remainder, "
            "and list missing-value codes in log.missing."
        )
