"""The name and read options of an input, and block-wise text decoding."""

import gzip
import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, time
from tempfile import TemporaryFile
from typing import BinaryIO

from lookback.config import System
from lookback.config.log import Log
from lookback.config.values import normalize_category, normalize_field_name
from lookback.errors import InputError
from lookback.records.batch import normalize_synonyms
from lookback.records.declared_fields import get_declared_fields, get_numeric_fields
from lookback.records.label_mapping import get_binary_label_tables
from lookback.records.parsing.messages import MAX_RECORD_BYTES

BLOCK_CHARACTERS = 4 << 20


@dataclass(frozen=True)
class Source:
    name: str
    log: Log
    fields: frozenset[str] = frozenset()  # normalized names of the declared fields
    numeric_fields: frozenset[str] = frozenset()  # the numeric subset of `fields`
    # The normalized values that the system file names, for each categorical field that no model receives.
    declared_values: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def from_system(cls, name: str, system: System) -> "Source":
        aliases = system.log.aliases
        fields = normalize_synonyms(get_declared_fields(system).values(), aliases)
        numeric_fields = normalize_synonyms((name for name, _ in get_numeric_fields(system).values()), aliases)
        excluded_fields = numeric_fields | normalize_synonyms(map(system.get_feature_field, system.features), aliases)
        declared_values = {
            key: values for key, values in _collect_declared_values(system).items() if key not in excluded_fields
        }
        return cls(name, system.log, fields, numeric_fields, declared_values)

    def format_date_cell(self, cell: date) -> str:
        """Return a typed date or time in a form of ISO 8601 that `log.time_format` does not match."""
        if not self.log.has_year_day_month_format:
            return cell.isoformat()
        instant = cell if isinstance(cell, datetime) else datetime.combine(cell, time.min)
        return instant.isoformat(timespec="microseconds")

    def build_size_error(self) -> InputError:
        return InputError(
            f"{self.name} has a record of more than {MAX_RECORD_BYTES >> 20} MB, which is the limit. "
            "Export it without its longest fields, or fix an unclosed quote or bracket."
        )


def _collect_declared_values(system: System) -> dict[str, frozenset[str]]:
    fields_and_values = [(table.field, table.declared_values) for table in get_binary_label_tables(system).values()]
    fields_and_values += [(spec.field or name, spec.declared_values) for name, spec in system.protected.items()]
    values_by_key: dict[str, frozenset[str]] = {}
    for field_name, values in fields_and_values:
        key = normalize_field_name(field_name)
        values_by_key[key] = values_by_key.get(key, frozenset()).union(map(normalize_category, values))
    return values_by_key


@contextmanager
def ensure_seekable_stream(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Yield `stream`, or a temporary copy of a pipe or of gzipped data, in which each backward seek starts over."""
    if stream.seekable() and not isinstance(stream, gzip.GzipFile):
        yield stream
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy


def read_text_blocks(source: Source, stream: BinaryIO) -> Iterator[str]:
    """Yield decoded blocks that end at a line boundary, unless the line exceeds MAX_RECORD_BYTES."""
    with io.TextIOWrapper(stream, encoding=source.log.encoding) as text:
        while block := text.read(BLOCK_CHARACTERS):
            yield block + text.readline(MAX_RECORD_BYTES + 1)
