"""File readers that yield record batches. The format is detected from a file's first bytes."""

import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO

import pyarrow as pa

from lookback.config import System
from lookback.errors import InputError
from lookback.records.batch import Batch
from lookback.records.readers import delimited, json_text, parquet, statistical, table_cleaning
from lookback.records.readers.projection import Projection
from lookback.records.readers.source import Source, read_text_blocks

_JSON_PREFIX = re.compile(r"\s*(\{|\[\s*[{\[\]])")
_JSON_EXTENSION = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)  # for a file whose first line is malformed


def read_path(path: Path, system: System, projection: Projection | None = None) -> Iterator[Batch]:
    """Yield the batches of a file. A field that `projection` excludes may be null."""
    with open_input(path) as stream:
        yield from read_batches(Source.from_system(str(path), system), stream, projection)


def read_stream(name: str, stream: BinaryIO, system: System) -> Iterator[Batch]:
    return read_batches(Source.from_system(name, system), stream)


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def ensure_seekable_path(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a regular file, or else a temporary copy, since a pipe can be read only once."""
    if path.is_file():
        yield path
        return
    with NamedTemporaryFile() as copy:
        with open_input(path) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)


def read_batches(source: Source, stream: BinaryIO, projection: Projection | None = None) -> Iterator[Batch]:
    with _open_decompressed(source, stream) as decompressed:
        yield from _read_by_format(source, decompressed, projection)


def read_variable_labels(source: Source, stream: BinaryIO) -> dict[str, statistical.VariableLabels]:
    """Return the labels that a SAS, Stata or SPSS file stores, by field. Other formats have none."""
    with _open_decompressed(source, stream) as decompressed:
        file_format = statistical.detect_format(source, decompressed.peek(statistical.SIGNATURE_BYTES))
        return statistical.read_labels(source, file_format, decompressed) if file_format else {}


@contextmanager
def _open_decompressed(source: Source, stream: BinaryIO) -> Iterator[Any]:
    """Yield a stream that supports `peek`. Convert errors in reading it to `InputError`."""
    try:
        with io.BufferedReader(stream) as buffered:  # type: ignore[type-var]
            yield gzip.GzipFile(fileobj=buffered) if _starts_with(buffered, b"\x1f\x8b") else buffered
    except UnicodeError as error:
        detail = f" (invalid byte 0x{error.object[error.start]:02X})" if isinstance(error, UnicodeDecodeError) else ""
        raise InputError(
            f"{source.name} is not {source.log.encoding} text{detail}. Set log.encoding in the system file (--encoding "
            'for init), such as "cp1252" for Windows, "utf-16" for Unicode text or "cp037" for EBCDIC.'
        ) from None
    except (pa.ArrowException, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {source.name}, which may be corrupt or truncated: {error}") from None


def _starts_with(stream: Any, *signatures: bytes) -> bool:
    return bool(stream.peek(8).startswith(signatures))


def _read_by_format(source: Source, stream: Any, projection: Projection | None) -> Iterator[Batch]:
    if _starts_with(stream, b"PAR1\x15", b"PAR1\x26"):
        yield from table_cleaning.clean_tables(source, parquet.read_tables(stream, projection), default_separator=".")
    elif _starts_with(stream, b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        from lookback.records.readers import workbook

        yield from workbook.read_workbook(source, stream)
    elif file_format := statistical.detect_format(source, stream.peek(statistical.SIGNATURE_BYTES)):
        tables = statistical.read_tables(source, file_format, stream)
        yield from table_cleaning.clean_tables(source, tables, default_separator=".")
    else:
        blocks = read_text_blocks(source, stream)
        first_block = next(blocks, "").removeprefix("\ufeff")
        is_json = _JSON_PREFIX.match(first_block[:10_000]) or _JSON_EXTENSION.search(source.name)
        yield from (json_text.read_json if is_json else delimited.read_delimited)(source, first_block, blocks)
