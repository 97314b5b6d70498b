"""Resolves records to decisions, and selects those of a period."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
from msgspec import structs
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.period import Period
from lookback.records.batch import Batch, Fields
from lookback.records.chunk_collection import ChunkCollection
from lookback.records.chunks import Chunk, parse_chunks
from lookback.records.content_keys import assign_content_keys
from lookback.records.decisions import Decisions
from lookback.records.declared_fields import get_declared_fields
from lookback.records.label_mapping import LabelMapping
from lookback.records.multiplicity import count_decisions
from lookback.records.partitions import (
    aggregate_partitions,
    concat_frames,
    iter_results,
    map_partitions,
    select_rows,
)
from lookback.records.period_decisions import build_decisions
from lookback.records.reconciliation import count_repeated_records, match_filter, match_period
from lookback.records.resolution import ResolvedPartition, resolve_distinct_frames, resolve_frames
from lookback.records.versions import sort_rows
from lookback.settings import get_settings


@dataclass(frozen=True)
class DecisionLog:
    """Records with one resolved version for each id. Each list has a frame for each partition of the ids."""

    system: System
    partitions: list[pd.DataFrame]  # the resolved rows that match `where`
    unfiltered_partitions: list[pd.DataFrame]
    repeated_versions: list[pd.DataFrame]
    orphan_outcomes: list[pd.DataFrame]  # the `id` of each separately sent outcome that matches no decision
    has_joined_outcomes: bool  # whether any separately sent outcome matches a decision
    field_names: set[str]
    label_mapping: LabelMapping | None  # of the decision field
    inferred_unfavourable: dict[str, str]  # by table: "decision" or "outcome"
    where: Mapping[str, str]
    shard_rows: int

    @classmethod
    def from_batches(
        cls,
        system: System,
        records: Iterable[Batch | Fields],
        outcomes: Iterable[Batch | Fields] = (),
        where: Mapping[str, str] | None = None,
        shard_rows: int | None = None,
    ) -> Self:
        shard_rows = shard_rows or get_settings().shard_rows
        chunks = chain(
            parse_chunks(system, records, "decisions", where or (), shard_rows),
            parse_chunks(system, outcomes, "outcomes", (), shard_rows),
        )
        return cls.from_chunks(system, chunks, where, shard_rows)

    @classmethod
    def from_chunks(
        cls,
        system: System,
        chunks: Iterable[Chunk],
        where: Mapping[str, str] | None = None,
        shard_rows: int | None = None,
    ) -> Self:
        """Resolve `chunks`, of both kinds and in any order. `shard_rows` defaults to the setting."""
        where, shard_rows = where or {}, shard_rows or get_settings().shard_rows
        collection = ChunkCollection(system, shard_rows)
        for chunk in chunks:
            collection.add_chunk(chunk)
        for kind in ("decisions", "outcomes"):
            if not collection.frames[kind]:
                collection.add_chunk(next(parse_chunks(system, (), kind, where)))
        mappings = collection.get_label_mappings()
        partitions = _resolve_partitions(collection)
        rows = [partition.rows for partition in partitions]
        return cls(
            system,
            map_partitions(lambda frame: select_rows(frame, match_filter(frame, where)), rows) if where else rows,
            rows,
            [partition.repeated_versions for partition in partitions],
            [partition.orphan_outcomes for partition in partitions],
            any(partition.joined_outcome_count for partition in partitions),
            collection.field_names,
            mappings.get("decision"),
            {name: value for name, mapping in mappings.items() if (value := mapping.implied_spelling)},
            where,
            shard_rows,
        )

    @property
    def rows(self) -> pd.DataFrame:
        """All of `partitions` in memory and sorted by id, for a log that is known to be small."""
        return sort_rows(concat_frames(self.partitions), has_ids=self.system.log.id is not None)

    @property
    def undated_count(self) -> int:
        return self.count_decisions(lambda times: times.isna().to_numpy()) if self.system.log.time else 0

    def count_decisions(self, match_times: Callable[[pd.Series], NDArray[np.bool_]]) -> int:
        return aggregate_partitions(lambda rows: count_decisions(rows, match_times(rows["time"])), self.partitions)

    def get_time_span(self) -> Period | None:
        """Return the period from the day of the first record to that of the last, or None without times."""

        def get_extremes(partition: tuple[pd.DataFrame, pd.DataFrame]) -> pd.Series:
            rows, versions = partition
            times = rows["time"][rows["count"] != 0] if "count" in rows else rows["time"]
            return pd.concat([times, versions["time"][match_filter(versions, self.where)]]).agg(["min", "max"])

        times = pd.concat(iter_results(get_extremes, zip(self.partitions, self.repeated_versions, strict=True)))
        if (times := times.dropna()).empty:
            return None
        first, last = (t.tz_localize("UTC").tz_convert(self.system.timezone).date() for t in (times.min(), times.max()))
        if not self.system.log.has_month_resolution:
            return Period(first, Period.from_date(last, "day").end)
        first_month, last_month = Period.from_date(first, "month"), Period.from_date(last, "month")
        return first_month if first_month == last_month else Period(first_month.start, last_month.end)

    def load_partitions(self, period: Period | None) -> list[Decisions]:
        """Return the shards of the decisions made in `period`, or of all of them for None."""
        bounds = period.get_bounds(self.system.timezone) if period else None
        partitions = map_partitions(lambda rows: select_rows(rows, match_period(rows["time"], bounds)), self.partitions)
        id_count = sum(map(len, partitions))
        shards = self._build_shards(partitions) if id_count else self._empty_shards
        received_count = shards[0].counts.received
        merged_count = id_count - received_count if self.system.log.stage else 0
        repeated = count_repeated_records(
            self.repeated_versions, bounds, self.where, id_count, received_count + merged_count
        )
        repeated = structs.replace(repeated, later_stages=merged_count)
        load_whole = partial(self.without_filter().load_partitions, period) if self.where else None
        return [
            replace(shard, repeated=repeated, inferred_unfavourable=self.inferred_unfavourable, load_whole=load_whole)
            for shard in shards
        ]

    def without_filter(self) -> Self:
        return replace(self, partitions=self.unfiltered_partitions, where={}) if self.where else self

    def _build_shards(self, partitions: list[pd.DataFrame]) -> list[Decisions]:
        return build_decisions(self.system, partitions, self.label_mapping, self.shard_rows)

    @cached_property
    def _empty_shards(self) -> list[Decisions]:
        """Shared by the periods that have no decision. The audit of one month's log reads eleven of them."""
        return self._build_shards([self.partitions[0].iloc[:0]])


def read_reference_decisions(
    system: System, records: Iterable[Batch | Fields], where: Mapping[str, str]
) -> tuple[list[Decisions], set[str]]:
    """Return the shards of reference data, whose rows need no id, time or decision, and the names of its fields."""
    keyless_system = system.model_copy(update={"log": system.log.model_copy(update={"id": None, "time": None})})
    log = DecisionLog.from_batches(keyless_system, records, where=where)
    present = set(map(normalize_field_name, log.field_names))
    declared_names = {name for name in get_declared_fields(system).values() if normalize_field_name(name) in present}
    absent_columns = [name for name in ("count", "weight") if getattr(system.log, name) not in declared_names]
    partitions = [rows.drop(columns=absent_columns, errors="ignore") for rows in log.partitions]
    shards = build_decisions(keyless_system, partitions, log.label_mapping, log.shard_rows, require_decision=False)
    return shards, log.field_names | declared_names


def _resolve_partitions(collection: ChunkCollection) -> list[ResolvedPartition]:
    records = collection.pop_frames("decisions")
    if collection.system.log.id:
        return resolve_frames(records, collection.pop_frames("outcomes"))
    return resolve_distinct_frames(assign_content_keys(records, collection.get_label_mappings().get("decision")))
