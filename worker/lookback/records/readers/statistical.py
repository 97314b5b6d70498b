"""Reader for SAS, Stata and SPSS files. It uses pyreadstat, one chunk of rows at a time.

Every kind of missing value (., .a to .z and SPSS's user-defined ones) is read as null.
"""

import codecs
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from lookback.config.values import format_category, normalize_category, normalize_field_name
from lookback.errors import InputError
from lookback.records.parsing import columns
from lookback.records.readers import statistical_dates
from lookback.records.readers.source import Source, ensure_seekable_stream

SIGNATURE_BYTES = 80
CHUNK_CELLS = 4_000_000  # pyreadstat returns a Python object for each cell, and scans from the start for each chunk
_XPORT_RECORD_BYTES = 80
_XPORT_MEMBER_HEADER = b"HEADER RECORD*******MEMB"
_ARROW_TYPES = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}


@dataclass(frozen=True)
class FileFormat:
    program: str
    function_name: str  # in pyreadstat
    signature: bytes  # a regular expression for the first bytes
    uses_log_encoding: bool  # whether its files record no encoding, or often a wrong one


_XPORT = FileFormat("SAS", "read_xport", rb"HEADER RECORD\*{7}LIB(RARY|V8) +HEADER RECORD", True)
_FORMATS = (
    _XPORT,
    FileFormat("SAS", "read_sas7bdat", rb"\0{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf", True),
    # Before Stata 13, a file starts with its format version, its byte order and the file type 1. UTF-8 came with 14.
    FileFormat("Stata", "read_dta", rb"<stata_dta><header><release>117|[\x68-\x73][\x01\x02]\x01", True),
    FileFormat("Stata", "read_dta", rb"<stata_dta>", False),
    FileFormat("SPSS", "read_sav", rb"\$FL[23]", False),
)


@dataclass(frozen=True)
class VariableLabels:
    """The label of a variable, and those of its values."""

    label: str | None
    value_labels: dict[str, str]


def detect_format(source: Source, first_bytes: bytes) -> FileFormat | None:
    if first_bytes.startswith(b"**COMPRESSED** **COMPRESSED**"):
        raise InputError(
            f"{source.name} was written by SAS's PROC CPORT, which only SAS reads. Export it as sas7bdat or CSV."
        )
    return next((file_format for file_format in _FORMATS if re.match(file_format.signature, first_bytes)), None)


def read_tables(source: Source, file_format: FileFormat, stream: BinaryIO) -> Iterator[pa.Table]:
    with ensure_seekable_stream(stream) as seekable_stream:
        if file_format is _XPORT:
            _check_transport_file(source, seekable_stream)
        _, metadata = _call_pyreadstat(source, file_format, seekable_stream, metadataonly=True)
        labels_by_name = _extract_labels(metadata)
        chunk_rows, row_offset = max(CHUNK_CELLS // max(metadata.number_columns, 1), 1), 0
        while not metadata.number_rows or row_offset < metadata.number_rows:
            values_by_name, _ = _call_pyreadstat(
                source, file_format, seekable_stream, row_offset=row_offset, row_limit=chunk_rows
            )
            arrays = {
                name: _apply_value_labels(
                    source, name, _build_array(file_format, metadata, name, values), labels_by_name[name].value_labels
                )
                for name, values in values_by_name.items()
            }
            if len(table := pa.table(arrays)):
                yield table
            row_offset += len(table)
            if len(table) < chunk_rows:
                break
        if row_offset < (metadata.number_rows or 0):
            raise InputError(
                f"{source.name} is truncated: it has {row_offset:,} of {metadata.number_rows:,} rows. Export it again."
            )


def read_labels(source: Source, file_format: FileFormat, stream: BinaryIO) -> dict[str, VariableLabels]:
    """Return the labels of each variable, by name."""
    with ensure_seekable_stream(stream) as seekable_stream:
        return _extract_labels(_call_pyreadstat(source, file_format, seekable_stream, metadataonly=True)[1])


def _check_transport_file(source: Source, stream: BinaryIO) -> None:
    """Raise `InputError` for a truncated file or for several data sets, both of which pyreadstat accepts."""
    stream.seek(0)
    member_count = 0
    while block := stream.read(_XPORT_RECORD_BYTES << 14):
        member_count += block.count(_XPORT_MEMBER_HEADER)
    if stream.tell() % _XPORT_RECORD_BYTES:  # the format has no row count
        raise InputError(f"{source.name} is a truncated SAS transport file. Export it again.")
    if member_count > 1:
        raise InputError(f"{source.name} has {member_count} data sets. Export each to a file of its own.")


def _call_pyreadstat(source: Source, file_format: FileFormat, stream: BinaryIO, **options: Any) -> tuple[Any, Any]:
    import pyreadstat

    encoding = codecs.lookup(source.log.encoding).name
    if file_format.uses_log_encoding and not encoding.startswith("utf-8"):
        options["encoding"] = encoding.replace("_", "-")  # as iconv spells it
    stream.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):  # about duplicate names, which it makes unique
            values_by_name, metadata = getattr(pyreadstat, file_format.function_name)(
                stream, output_format="dict", disable_datetime_conversion=True, **options
            )
    except UnicodeError:
        raise
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError, LookupError) as error:
        is_encoding_error = file_format.uses_log_encoding and re.search("encoding|character set", str(error))
        fix = "It may be corrupt or truncated. Export it again, or save it as CSV."
        if is_encoding_error:
            fix = 'Set log.encoding in the system file (--encoding for init), such as "cp1252".'
        raise InputError(f"Cannot read the {file_format.program} file {source.name}: {error}. {fix}") from None
    return values_by_name, metadata


def _extract_labels(metadata: Any) -> dict[str, VariableLabels]:
    def get_value_labels(name: str) -> dict[str, str]:
        is_text = metadata.readstat_variable_types[name] == "string"
        return {
            format_category(code): format_category(label)
            for code, label in metadata.variable_value_labels.get(name, {}).items()
            # In a numeric variable, a code that is a letter is a missing value such as .a.
            if isinstance(code, str) == is_text and format_category(code) and format_category(label)
        }

    return {
        name: VariableLabels(format_category(label or "") or None, get_value_labels(name))
        for name, label in metadata.column_names_to_labels.items()
    }


def _build_array(file_format: FileFormat, metadata: Any, name: str, values: list[Any]) -> pa.Array:
    array = pa.array(values, _ARROW_TYPES.get(metadata.readstat_variable_types[name], pa.int64()))
    if pa.types.is_string(array.type):
        return array
    display_format = metadata.original_variable_types[name] or ""
    if (dates := statistical_dates.convert_dates(array, file_format.program, display_format)) is not None:
        return dates
    return array


def _apply_value_labels(source: Source, name: str, array: pa.Array, value_labels: Mapping[str, str]) -> pa.Array:
    """Replace the codes of a decision, outcome or protected attribute by labels, unless the system file names one."""
    declared_values = source.declared_values.get(normalize_field_name(name))
    missing_codes = set(map(normalize_category, source.log.missing))
    label_by_key = {
        key: label for code, label in value_labels.items() if (key := normalize_category(code)) not in missing_codes
    }
    if declared_values is None or not label_by_key or not declared_values.isdisjoint(label_by_key):
        return array
    encoded = columns.parse_text(array).dictionary_encode()
    labels = [label_by_key.get(normalize_category(code), code) for code in encoded.dictionary.to_pylist()]
    return pa.array(labels, pa.string()).take(encoded.indices)
