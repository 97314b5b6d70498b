"""A run's stored records and earlier results, as inputs to the pipeline."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial
from itertools import chain, islice
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from lookback import pipeline
from lookback.analysis import AuditContext
from lookback.analysis.cohorts.periods import get_mature_period
from lookback.analysis.summaries.period_summaries import PeriodSummaries
from lookback.config import Bundle, System
from lookback.database import checksums, engine, runs, systems
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.database.tables import TABLE_BY_KIND
from lookback.errors import InputError
from lookback.period import Period
from lookback.records.chunks import Chunk
from lookback.records.decision_log import DecisionLog
from lookback.records.decisions import Decisions
from lookback.records.validation import schema_drift
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.records.validation.file_schema import check_filter
from lookback.records.validation.median_cutoff import check_median_cutoff
from lookback.results import Result
from lookback.services.audits.run_coordinator import RunCoordinator
from lookback.services.audits.slice_reader import SliceOutput, SliceReader
from lookback.services.privacy import retention

# Returns the stored statistics of the period with a label, if they are of the rows that a checksum describes.
StatisticsFinder = Callable[[Connection, str, checksums.InputChecksum], FieldStatistics | None]


@dataclass(frozen=True, kw_only=True)
class _FixedPeriod(Period):
    """A period with the bounds that a run stored, because a time zone's rules can change after the run."""

    fixed_bounds: tuple[datetime, datetime]

    def get_bounds(self, timezone: ZoneInfo) -> tuple[datetime, datetime]:
        return self.fixed_bounds


@dataclass(frozen=True)
class StoredLog:
    """The records of a snapshot. With `checksum_key`, each period that is read is hashed into `input_checksums`."""

    system: System
    snapshot: Snapshot
    where: Mapping[str, str]
    bounds_by_period: Mapping[str, tuple[datetime, datetime]] = field(default_factory=dict)
    checksum_key: bytes | None = field(default=None, repr=False)
    min_time: datetime | None = None  # earlier records are not read
    scoring_bundle_by_period: Mapping[str, Bundle] = field(default_factory=dict, repr=False)  # for the audited one
    coordinator: RunCoordinator | None = None  # without one, this process reads everything and stores nothing
    input_checksums: checksums.InputChecksums = field(default_factory=dict)
    field_statistics: dict[str, FieldStatistics] = field(default_factory=dict)

    def get_bounds(self, period: Period) -> tuple[datetime, datetime]:
        start, end = self.bounds_by_period.get(period.label) or period.get_bounds(self.system.timezone)
        return (max(start, self.min_time), max(end, self.min_time)) if self.min_time else (start, end)

    def is_before_first_record(self, period: Period) -> bool:
        return self._earliest_time is None or self.get_bounds(period)[1] <= self._earliest_time

    def read_decisions(self, period: Period | None) -> list[Decisions]:
        assert period is not None, "stored records are read by period"
        bounds = self.get_bounds(period)
        scoring_bundle = self.scoring_bundle_by_period.get(period.label)
        reader = SliceReader(self.system, *bounds, self.where, self.checksum_key, scoring_bundle)
        outputs = self._iter_outputs(period, reader)
        checksum, statistics = checksums.InputChecksum(*bounds), FieldStatistics(self.system)
        with closing(outputs):  # on an error, this ends their threads and their transaction
            chunks = _merge_outputs(outputs, checksum, statistics)
            first = list(islice(chunks, 1))
            log = DecisionLog.from_chunks(self.system, chain(first, chunks), self.where) if first else None
        if not self.input_checksums:
            check_filter(self.system, log.field_names if log else set(), self.where)
        self.input_checksums[period.label], self.field_statistics[period.label] = checksum, statistics
        if log is None:
            return self._empty_partitions
        return log.load_partitions(_FixedPeriod(period.start, period.end, period.cadence, fixed_bounds=bounds))

    def _iter_outputs(self, period: Period, reader: SliceReader) -> Generator[SliceOutput, None, None]:
        if self.is_before_first_record(period):
            return
        if self.coordinator:
            yield from self.coordinator.iter_outputs(period.label, reader, self.snapshot)
        else:
            yield from reader.iter_outputs(self.snapshot)

    @cached_property
    def _earliest_time(self) -> datetime | None:
        with engine.begin_transaction() as db:
            return self.snapshot.find_earliest_time(db)

    @cached_property
    def _empty_partitions(self) -> list[Decisions]:
        """Shared by the periods that have no record. A new system's audit reads eleven of them."""
        return DecisionLog.from_chunks(self.system, (), self.where).load_partitions(None)


@dataclass(frozen=True)
class RunInputs:
    """The system version and the record snapshot of a run."""

    run: Run
    bundle: Bundle
    log: StoredLog

    @classmethod
    def from_run(
        cls, db: Connection, run: Run, *, compute_checksums: bool = False, coordinator: RunCoordinator | None = None
    ) -> "RunInputs":
        bundle = systems.load_bundle(db, run.version_id)
        bounds = {
            label: (checksum.start, checksum.end)
            for label, checksum in checksums.deserialize_checksums(run.inputs).items()
        }
        bounds[run.period] = run.starts_at, run.ends_at
        key = systems.get_system(db, run.name).key if compute_checksums else None
        # A completed run has stored the bounds that it read, which later deletions must not change.
        min_time = None if run.inputs else _find_expired_cohort_end(db, run, bundle.system)
        snapshot = Snapshot(run.system_id, run.last_batch)
        log = StoredLog(bundle.system, snapshot, run.filter, bounds, key, min_time, {run.period: bundle}, coordinator)
        return cls(run, bundle, log)

    def build_context(self) -> AuditContext:
        return pipeline.build_audit_context(
            self.bundle,
            self.log.read_decisions,
            Period.parse(self.run.period),
            self.run.as_of,
            self.run.filter,
        )

    def run_audit(
        self,
        context: AuditContext,
        progress: pipeline.ProgressCallback = lambda step: None,
        summaries: PeriodSummaries | None = None,
    ) -> Result:
        with engine.begin_transaction() as db:
            previous_results = [runs.load_result(db, run_id) for run_id in self.run.earlier_runs]
        return pipeline.run_audit(context, previous_results=previous_results, progress=progress, summaries=summaries)

    def check_median_cutoff(self, context: AuditContext) -> None:
        check_median_cutoff(self.bundle.system, [shard.decisions for shard in context.shards])

    def check_schema_drift(self, find_statistics: StatisticsFinder) -> None:
        """Call this after the audit, which may also read the outcomes of earlier periods."""
        statistics_by_period = dict(self.log.field_statistics)
        schema_drift.check_schema_drift(
            statistics_by_period.pop(self.run.period),
            statistics_by_period.values(),
            cache(partial(self._compute_baseline_statistics, find_statistics)),
        )

    def _compute_baseline_statistics(self, find_statistics: StatisticsFinder) -> FieldStatistics:
        """Return the statistics of everything that the previous completed run read. Failed runs are no baseline."""
        statistics = FieldStatistics(self.bundle.system)
        with engine.begin_transaction() as db:
            if previous_run := runs.find_previous_completed_run(db, self.run):
                snapshot = Snapshot(previous_run.system_id, previous_run.last_batch)
                for label, checksum in checksums.deserialize_checksums(previous_run.inputs).items():
                    if stored_statistics := find_statistics(db, label, checksum):
                        statistics.merge(stored_statistics)
                        continue
                    for kind, table in TABLE_BY_KIND.items():
                        bodies = snapshot.iter_bodies(db, table, checksum.start, checksum.end)
                        deque(statistics.observe_batches(bodies, kind), maxlen=0)
        return statistics


def _merge_outputs(
    outputs: Iterable[SliceOutput], checksum: checksums.InputChecksum, statistics: FieldStatistics
) -> Iterator[Chunk]:
    """Yield the chunks of `outputs`, adding their hashes to `checksum` and their statistics to `statistics`."""
    for output in outputs:
        for table, multiset_hash in output.checksum.tallies.items():
            checksum.tallies[table] = checksum[table] + multiset_hash
        statistics.merge(output.statistics)
        yield from output.chunks


def _find_expired_cohort_end(db: Connection, run: Run, system: System) -> datetime | None:
    """Return the end of the run's outcome cohort if retention has deleted part of it. The rest would look complete."""
    period = Period.parse(run.period)
    cohort = get_mature_period(period, system.outcome.delay, run.as_of) if system.outcome else period
    if cohort.start < period.start:
        try:
            retention.check_period_not_expired(db, systems.get_system(db, run.name), cohort)
        except InputError:
            return cohort.get_bounds(system.timezone)[1]
    return None


def load_run_context(run_id: int) -> AuditContext:
    """Return the context that a completed run audited: its record snapshot, system file and models."""
    with engine.begin_transaction() as db:
        inputs = RunInputs.from_run(db, runs.get_completed_run(db, run_id))
    return inputs.build_context()
