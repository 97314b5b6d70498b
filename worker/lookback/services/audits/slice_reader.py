"""Turns a slice of stored bodies into its output: typed chunks, field statistics and hashes."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import msgspec

from lookback.analysis.scoring.prescoring import prescore_chunk
from lookback.analysis.summaries.statistic_encoding import decode_value, encode_value
from lookback.config import Bundle, System
from lookback.database import engine
from lookback.database.checksums import InputChecksum
from lookback.database.record_reader import Snapshot
from lookback.database.tables import TABLE_BY_KIND
from lookback.models.loader import load_local_models
from lookback.parallel import map_on_threads
from lookback.records.chunks import Chunk, parse_chunks
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.settings import get_settings

_KIND_BY_TABLE = {table: kind for kind, table in TABLE_BY_KIND.items()}
_SLICES_PER_SHARD = 4  # in one process, so that a period of one shard also uses several cores


@dataclass(frozen=True)
class SliceOutput:
    """It contains personal data."""

    chunks: list[Chunk]
    statistics: FieldStatistics
    checksum: InputChecksum

    def to_bytes(self) -> bytes:
        chunks = [chunk.to_bytes() for chunk in self.chunks]
        return msgspec.msgpack.encode((chunks, encode_value(self.statistics.get_state()), self.checksum))

    @classmethod
    def from_bytes(cls, system: System, data: bytes) -> Self:
        chunks, state, checksum = msgspec.msgpack.decode(data, type=tuple[list[bytes], bytes, InputChecksum])
        statistics = FieldStatistics.from_state(system, decode_value(state))
        return cls(list(map(Chunk.from_bytes, chunks)), statistics, checksum)


@dataclass(frozen=True)
class SliceReader:
    """Reads slices of the period from `start` up to `end`. Several threads may use it at once."""

    system: System
    start: datetime
    end: datetime
    where: Mapping[str, str]
    checksum_key: bytes | None = field(repr=False)  # None skips the hashes
    scoring_bundle: Bundle | None = field(repr=False)  # its local models score each chunk; None skips that

    def read_slice(self, table: str, batches: Iterable[list[bytes]]) -> SliceOutput:
        kind = _KIND_BY_TABLE[table]
        checksum, statistics = InputChecksum(self.start, self.end), FieldStatistics(self.system)
        if self.checksum_key:
            batches = checksum.hash_chunks(table, self.checksum_key, batches)
        filter_fields = self.where if kind == "decisions" else ()
        fields = statistics.observe_batches(batches, kind, filter_fields)
        chunks = list(parse_chunks(self.system, fields, kind, filter_fields))
        if self.scoring_bundle and kind == "decisions":
            # A model remembers the values that it rejects, so no other slice, and no check, may share these instances.
            models = load_local_models(self.scoring_bundle)
            chunks = [prescore_chunk(self.system, models, chunk) for chunk in chunks]
        return SliceOutput(chunks, statistics, checksum)

    def iter_outputs(self, snapshot: Snapshot) -> Generator[SliceOutput, None, None]:
        """Read the whole period in this process, and store nothing. One thread fetches while the others parse."""
        slice_rows = get_settings().shard_rows / _SLICES_PER_SHARD
        with engine.begin_transaction() as db:
            slices = (
                (table, batches)
                for table in _KIND_BY_TABLE
                for batches in _group_batches(snapshot.iter_bodies(db, table, self.start, self.end), slice_rows)
            )
            with closing(slices):  # its cursor must close before the connection returns to the pool
                yield from map_on_threads(lambda item: self.read_slice(*item), slices)


def _group_batches(batches: Iterable[list[bytes]], min_row_count: float) -> Iterator[list[list[bytes]]]:
    group = []
    for batch in batches:
        group.append(batch)
        if sum(map(len, group)) >= min_row_count:
            yield group
            group = []
    if group:
        yield group
