"""Rules that compare the field names and value types of one file with its system file.

The messages quote record values, so they are shown only to the user who supplied the file, and never stored.
"""

import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from lookback.config import Bundle, System
from lookback.config.values import normalize_field_name
from lookback.errors import InputError
from lookback.records import readers
from lookback.records.batch import Batch, Fields
from lookback.records.declared_fields import OPTIONAL_KEY_PREFIXES, get_declared_fields, get_numeric_fields
from lookback.records.kinds import Kind
from lookback.records.parsing import decimal_separator, time_formats
from lookback.records.record_keys import REJECT_REASONS
from lookback.records.validation.binned_values import describe_unusable_values
from lookback.records.validation.estimation_inputs import describe_unusable_inputs
from lookback.records.validation.field_statistics import TIME_KEYS, FieldStatistics, ParseCounts, get_filter_keys
from lookback.records.validation.label_values import check_unambiguous_labels
from lookback.records.validation.missing_fields import describe_missing_fields

_KEY_PREFIXES_IGNORED_IN_REFERENCE = ("log.", "outcome.time")
_MIN_INVALID_COUNT = 20
_MAX_LISTED_FIELDS = 30
_MAX_RETAINED_CELLS = 25_000_000  # of a reference file; about 400 MB


@dataclass(frozen=True)
class _Schema:
    """The fields that a file is expected to have."""

    kind: Kind
    field_by_key: dict[str, str]
    optional_prefixes: tuple[str, ...]  # of the keys whose fields may be absent


def validate_batches(
    source_name: str,
    batches: Iterable[Batch],
    system: System,
    kind: Kind,
    filter_fields: Collection[str] = (),
    totals: FieldStatistics | None = None,
) -> Iterator[Fields]:
    """Yield the fields of one file's batches, and raise `InputError` as soon as a rule fails.

    After the last batch, merge the file's statistics into `totals`.
    """
    field_by_key = get_declared_fields(system, kind) | get_filter_keys(filter_fields)
    schema = _Schema(kind, field_by_key, OPTIONAL_KEY_PREFIXES if kind == "decisions" else ())
    statistics = FieldStatistics(system, source_name, detailed=True)
    for fields in statistics.observe_batches(batches, kind, filter_fields):
        _check_partial_file(statistics, schema, has_header=isinstance(fields.batch, pa.Table))
        yield fields
    _check_complete_file(statistics, schema)
    if totals is not None:
        totals.merge(statistics)


def check_filter(system: System, field_names: Collection[str], filter_fields: Collection[str]) -> None:
    """Raise `InputError` if a filter field is not in `field_names`. The message has no values, so it may be stored."""
    messages = describe_missing_fields("The log", system, field_names, get_filter_keys(filter_fields), ())
    if field_names and messages:
        raise InputError("\n".join(messages))


def check_reference(bundle: Bundle) -> None:
    """Validate the reference file. It may omit declared fields, but must have at least one and misspell none.

    Unless it is large, its fields are kept on `bundle` for the next `read_reference`.
    """
    system = bundle.system
    if not (name := system.reference):
        return
    field_by_key = {
        key: field
        for key, field in get_declared_fields(system).items()
        if not key.startswith(_KEY_PREFIXES_IGNORED_IN_REFERENCE)
    }
    schema = _Schema("decisions", field_by_key, optional_prefixes=("",))
    statistics = FieldStatistics(system, f"The reference {name}", detailed=True)
    validated_batches, cell_count = [], 0
    for fields in statistics.observe_batches(_read_bundle_file(bundle, name), "decisions"):
        _check_partial_file(statistics, schema, has_header=isinstance(fields.batch, pa.Table))
        cell_count += len(fields) * len(fields.names)
        validated_batches.append(fields)
        if cell_count > _MAX_RETAINED_CELLS:
            validated_batches.clear()
    if not statistics.record_counts["decisions"].valid_count:
        raise InputError(f"The reference {name} has no records.")
    _check_complete_file(statistics, schema)
    check_unambiguous_labels(statistics)
    bundle.validated_batches[name] = validated_batches


def read_reference(bundle: Bundle, name: str, filter_fields: Collection[str]) -> Iterable[Batch | Fields]:
    """Return the batches of the reference file `name`, which is not read again if `check_reference` has kept them."""
    validated_batches: list[Fields] = bundle.validated_batches.pop(name, [])
    if not validated_batches:
        return _read_bundle_file(bundle, name)
    return [fields.batch for fields in validated_batches] if filter_fields else validated_batches


def _read_bundle_file(bundle: Bundle, name: str) -> Iterator[Batch]:
    return readers.read_stream(name, io.BytesIO(bundle.files[name]), bundle.system)


def _check_partial_file(statistics: FieldStatistics, schema: _Schema, *, has_header: bool) -> None:
    """Apply the rules whose failure no later batch can reverse."""
    if has_header:
        _check_field_names(statistics, schema)
    if statistics.truncated_id and "log.id" in schema.field_by_key:
        problem = f"has {statistics.truncated_id!r}, an id in scientific notation that has lost its last digits"
        raise _build_field_error(statistics, schema, "log.id", problem, "Export the ids as text.")
    for key, value in statistics.swapped_dates.items():
        if key in schema.field_by_key:
            fix = f'Set log.time_format = "{time_formats.swap_day_and_month(statistics.system.log.time_format)}".'
            raise _build_field_error(statistics, schema, key, f"has {value!r}, with day and month swapped", fix)


def _check_complete_file(statistics: FieldStatistics, schema: _Schema) -> None:
    record_counts = statistics.record_counts[schema.kind]
    if _is_mostly_invalid(record_counts):
        # A whole record would show a name.
        example = "" if statistics.system.estimated else f", such as {record_counts.invalid_example}"
        raise InputError(
            f"{statistics.source_name}: {_format_invalid_count(record_counts)} records are {REJECT_REASONS[1]}"
            f"{example}. A row needs a cell for every column, with quotes around a cell that "
            "contains the delimiter. A JSON record must be one object."
        )
    if not record_counts.valid_count:
        return
    _check_field_names(statistics, schema)
    for field, value in statistics.separators.find_ambiguous_values().items():
        raise decimal_separator.build_ambiguity_error(statistics.source_name, field, value)
    _check_ids(statistics, schema)
    _check_numbers(statistics, schema)
    _check_times(statistics, schema)
    _check_binned_values(statistics)
    _check_estimation_inputs(statistics)


def _check_field_names(statistics: FieldStatistics, schema: _Schema) -> None:
    names = list(statistics.field_names[schema.kind])
    messages = describe_missing_fields(
        statistics.source_name, statistics.system, names, schema.field_by_key, schema.optional_prefixes
    )
    if not messages:
        return
    may_be_record = set(map(normalize_field_name, names)).isdisjoint(
        map(normalize_field_name, schema.field_by_key.values())
    )
    lacks_suggestion = not all(message.endswith("?") for message in messages)
    if lacks_suggestion and not (may_be_record and statistics.system.estimated):
        listed_names = [repr(name[:40]) for name in names[:_MAX_LISTED_FIELDS]]
        messages.append(f"Its fields are {', '.join(listed_names)}{', ...' * (len(names) > _MAX_LISTED_FIELDS)}.")
    if may_be_record:
        messages.append("If it has no header, name its columns in log.columns. Fixed-width text cannot be read.")
    raise InputError("\n".join(messages))


def _check_ids(statistics: FieldStatistics, schema: _Schema) -> None:
    counts = statistics.parse_counts["log.id"]
    if "log.id" in schema.field_by_key and _is_mostly_invalid(counts):
        problem = f"is empty in {_format_invalid_count(counts)} records"
        raise _build_field_error(statistics, schema, "log.id", problem, "Set log.id to a field that every record has.")


def _check_numbers(statistics: FieldStatistics, schema: _Schema) -> None:
    for key in get_numeric_fields(statistics.system):
        counts = statistics.parse_counts[key]
        if key in schema.field_by_key and _is_mostly_invalid(counts):
            problem = f"is not a number in {_format_invalid_count(counts)} records, such as {counts.invalid_example!r}"
            fix = "List missing-value codes in log.missing"
            fix += ', or give the feature type = "category".' if key.startswith("features.") else "."
            raise _build_field_error(statistics, schema, key, problem, fix)


def _check_binned_values(statistics: FieldStatistics) -> None:
    for attribute, counts in statistics.binned_counts.items():
        if message := describe_unusable_values(statistics.system, attribute, counts, quote_values=True):
            raise InputError(f"{statistics.source_name}: {message}")


def _check_estimation_inputs(statistics: FieldStatistics) -> None:
    for attribute, counts in statistics.match_counts.items():
        for message in describe_unusable_inputs(statistics.system, attribute, counts):
            raise InputError(f"{statistics.source_name}: {message}")


def _check_times(statistics: FieldStatistics, schema: _Schema) -> None:
    time_format = statistics.system.log.time_format
    for key in filter(schema.field_by_key.__contains__, TIME_KEYS):
        counts = statistics.parse_counts[key]
        if key == "log.time" and not counts.total_count:
            fix = "Set log.time to the field that has the time of each decision."
            raise _build_field_error(statistics, schema, key, "is empty in every record", fix)
        if _is_mostly_invalid(counts):
            problem = (
                f"is not {repr(time_format) if time_format else 'ISO 8601'} in {_format_invalid_count(counts)} "
                f"records, such as {counts.invalid_example!r}"
            )
            fix = _suggest_time_format(time_format, statistics.invalid_times[key])
            raise _build_field_error(statistics, schema, key, problem, fix)


def _suggest_time_format(current_format: str | None, invalid_times: list[str]) -> str:
    matching_formats = time_formats.find_matching_formats(pa.array(invalid_times, pa.string()))
    if current_format and None in matching_formats:
        return "Remove log.time_format."
    choices = " or ".join(f'"{time_format}"' for time_format in matching_formats if time_format)
    fallback = 'a strptime format, such as "%d/%m/%Y %H:%M"'
    return f"Set log.time_format to {choices or fallback}."


def _is_mostly_invalid(counts: ParseCounts) -> bool:
    """Return whether the file appears to be misread. A minority of invalid values is only counted in the report."""
    is_majority = counts.invalid_count > counts.valid_count
    return is_majority and (counts.invalid_count >= _MIN_INVALID_COUNT or not counts.valid_count)


def _format_invalid_count(counts: ParseCounts) -> str:
    return f"{counts.invalid_count:,} of {counts.total_count:,}"


def _build_field_error(statistics: FieldStatistics, schema: _Schema, key: str, problem: str, fix: str) -> InputError:
    return InputError(f"{statistics.source_name}: {schema.field_by_key[key]!r}, which {key} names, {problem}. {fix}")
