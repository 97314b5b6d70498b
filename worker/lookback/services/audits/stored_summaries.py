"""Finds the stored summaries that are valid for a run, and stores those that it adds to."""

import msgspec
from sqlalchemy import Connection

from lookback.analysis.summaries.period_summaries import PeriodSummaries, PeriodSummary
from lookback.analysis.summaries.statistic_encoding import decode_value, encode_value
from lookback.config import System
from lookback.database import checksums, engine, period_summaries
from lookback.database.checksums import InputChecksum
from lookback.period import Period
from lookback.records.estimation.tables import get_table_digests
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.services.audits.code_version import get_code_version
from lookback.services.audits.run_inputs import RunInputs

_MAX_SUMMARY_BYTES = 128 << 20


class _StoredSummary(msgspec.Struct):
    """A summary, with what reading its period would add to the run's `StoredLog`."""

    summary: PeriodSummary
    last_batch: int
    checksum: InputChecksum
    field_statistics: bytes

    def decode_field_statistics(self, system: System) -> FieldStatistics:
        return FieldStatistics.from_state(system, decode_value(self.field_statistics))


class SummaryStore:
    def __init__(self, inputs: RunInputs) -> None:
        self.summaries = PeriodSummaries(self._find_summary)
        self._log = inputs.log
        dependencies = [inputs.bundle.digest, get_table_digests(inputs.log.system), get_code_version()]
        self._scope = period_summaries.SummaryScope(
            inputs.run.system_id, inputs.run.filter, checksums.compute_digest(dependencies)
        )

    def store_changed(self, db: Connection) -> None:
        """Call this in the transaction that completes the run, which an erasure cannot overlap."""
        log = self._log
        period_summaries.delete_unusable_summaries(db, self._scope)
        for period, summary in self.summaries.iter_changed():
            checksum, statistics = log.input_checksums[period.label], log.field_statistics[period.label]
            stored = _StoredSummary(summary, log.snapshot.last_batch, checksum, encode_value(statistics.get_state()))
            if len(data := msgspec.msgpack.encode(stored)) <= _MAX_SUMMARY_BYTES:
                period_summaries.store_summary(db, self._scope, period.label, checksum, data)

    def find_field_statistics(self, db: Connection, label: str, checksum: InputChecksum) -> FieldStatistics | None:
        if (stored := self._load_summary(db, label)) and stored.checksum == checksum:
            return stored.decode_field_statistics(self._log.system)
        return None

    def _load_summary(self, db: Connection, label: str) -> _StoredSummary | None:
        data = period_summaries.find_summary(db, self._scope, label)
        return None if data is None else msgspec.msgpack.decode(data, type=_StoredSummary)

    def _find_summary(self, period: Period) -> PeriodSummary | None:
        log = self._log
        if log.is_before_first_record(period):
            return None
        with engine.begin_transaction() as db:
            stored = self._load_summary(db, period.label)
            if stored is None or (stored.checksum.start, stored.checksum.end) != log.get_bounds(period):
                return None
            if not period_summaries.has_same_rows(db, log.snapshot, stored.checksum, stored.last_batch):
                return None
        log.input_checksums.setdefault(period.label, stored.checksum)
        log.field_statistics.setdefault(period.label, stored.decode_field_statistics(log.system))
        return stored.summary
