"""Decides whether the difference between a report and those already emailed would disclose too few subjects."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self

from sqlalchemy import Connection

from lookback.config import System
from lookback.database import checksums, runs, systems
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.period import Period
from lookback.records.decision_log import DecisionLog
from lookback.records.decisions import Decisions
from lookback.results import MIN_CELL_SIZE, Result
from lookback.services.notifications.changed_subjects import find_isolated_ids
from lookback.services.notifications.period_changes import PeriodChanges
from lookback.services.notifications.published_runs import (
    get_latest_snapshot,
    list_additive_measures,
    list_published_runs,
)


@dataclass
class Report:
    """The figures of a run, which may not be stored yet."""

    run: Run
    result: Result
    input_checksums: checksums.InputChecksums
    _is_disclosive_by_run_id: dict[int, bool] = field(default_factory=dict)

    @classmethod
    def from_run(cls, db: Connection, run: Run) -> Self:
        return cls(run, runs.load_result(db, run.id), checksums.deserialize_checksums(run.inputs))

    def is_disclosive_to_email(self, db: Connection) -> bool:
        """Return whether these figures, less those already emailed, may disclose too few subjects.

        The comparison with a revision reads the records of both, and is cached. So call this before taking the
        system's lock, and again with the lock for what was emailed in between.
        """
        run, published_runs = self.run, list_published_runs(db, self.run.system_id)
        if any(other.id == run.id for other in published_runs):
            return False
        for other in published_runs:
            if _get_scope(other) == _get_scope(run) and other.id not in self._is_disclosive_by_run_id:
                self._is_disclosive_by_run_id[other.id] = _is_disclosive_revision(
                    db, Report.from_run(db, other), self
                ) or _is_disclosive_beside_later_report(db, other, run, published_runs)
        if any(self._is_disclosive_by_run_id.values()):
            return True
        latest_by_scope = {_get_scope(other): other for other in [*published_runs, run]}
        load_result = cache(lambda run_id: self.result if run_id == run.id else runs.load_result(db, run_id))
        system = systems.get_system(db, run.name).system
        return any(
            _has_undersized_remainder(system, load_result(whole.id), [load_result(part.id) for part in parts])
            for whole, parts in _iter_nested_runs(list(latest_by_scope.values()))
            if any(other.id == run.id for other in (whole, *parts))
        )


def select_history_runs(db: Connection, system_id: int, latest_run_ids: Sequence[int]) -> list[int]:
    """Return the run to quote in a later report's trends for each of `latest_run_ids`.

    That is the run itself unless it is disclosive to email, and then its emailed revision if it has one.
    """
    published_by_scope = {_get_scope(run): run for run in list_published_runs(db, system_id)}
    run_ids = []
    for run in (runs.get_run(db, run_id) for run_id in latest_run_ids):
        published = published_by_scope.get(_get_scope(run))
        is_known = not published_by_scope or (published and published.id == run.id)
        if is_known or not Report.from_run(db, run).is_disclosive_to_email(db):
            run_ids.append(run.id)
        elif published:
            run_ids.append(published.id)
    return run_ids


def _get_scope(run: Run) -> Hashable:
    return run.period, frozenset(run.filter.items())


def _iter_nested_runs(candidates: Sequence[Run]) -> Iterator[tuple[Run, list[Run]]]:
    """Yield each run with disjoint runs that it contains: each one alone, and all of a cadence or a filter's fields."""
    cadences = {run.id: Period.parse(run.period).cadence for run in candidates}
    scopes = [(run, run.starts_at, run.ends_at, run.filter.items()) for run in candidates]
    for whole, start, end, conditions in scopes:
        parts_by_kind = defaultdict(list)
        for part, part_start, part_end, part_conditions in scopes:
            if part is not whole and start <= part_start and part_end <= end and conditions <= part_conditions:
                yield whole, [part]
                parts_by_kind[cadences[part.id] or part.period, frozenset(part.filter)].append(part)
        yield from ((whole, parts) for parts in parts_by_kind.values() if len(parts) > 1)


def _has_undersized_remainder(system: System, whole: Result, parts: Sequence[Result]) -> bool:
    """Return whether a figure of `whole`, less those of `parts`, is of fewer than MIN_CELL_SIZE decisions.

    An amendment changes `count` and not `n`. A count that is weighted or relative to a median does not add up.
    """
    cutoff = system.score and system.score.favourable
    has_additive_counts = not (system.log.weight or (cutoff and cutoff.value is None))
    measures_by_key = [{measure.key: measure for measure in list_additive_measures(part)} for part in parts]
    for measure in list_additive_measures(whole):
        published = [measures[measure.key] for measures in measures_by_key if measure.key in measures]
        size = (measure.n or 0) - sum(part.n or 0 for part in published)
        count = (measure.count or 0) - sum(part.count or 0 for part in published)
        is_additive = has_additive_counts and measure.metric == "favourable_rate"
        if published and _is_undersized(size or (count if is_additive else 0)):
            return True
    return False


def _is_undersized(count: int) -> bool:
    return 0 < abs(count) < MIN_CELL_SIZE


def _is_disclosive_revision(db: Connection, published: Report, revision: Report) -> bool:
    """Return whether two runs of one scope differ by too few subjects, overall or in a group that both publish."""
    registered = systems.get_system(db, revision.run.name)
    if _has_undersized_remainder(registered.system, revision.result, [published.result]):
        return True
    if _count_erased_rows(published.run) != _count_erased_rows(revision.run):  # deleted rows cannot be compared
        return True
    old_keys = {measure.key for measure in list_additive_measures(published.result)}
    groups = [{}, *(m.group for m in list_additive_measures(revision.result) if m.group and m.key in old_keys)]
    system = systems.load_bundle(db, revision.run.version_id).system
    for label, checksum in published.input_checksums.items():
        if revision.input_checksums.get(label, checksum).tallies == checksum.tallies:
            continue
        if registered.expired_before and checksum.start < registered.expired_before and label == revision.run.period:
            return True
        before, after = (_read_decisions(db, system, report, label) for report in (published, revision))
        if _is_undersized(after[0].counts.received - before[0].counts.received):
            return True
        if find_isolated_ids(before, after, groups):
            return True
    return False


def _is_disclosive_beside_later_report(
    db: Connection, published: Run, revision: Run, published_runs: Sequence[Run]
) -> bool:
    """Return whether too few subjects separate `revision` from its period as a report since `published` read it."""
    later_runs = [
        run
        for run in published_runs
        if run.last_batch > published.last_batch and _get_scope(run) != _get_scope(revision)
        if run.filter in ({}, revision.filter) and _has_read_period(run, revision)
    ]
    if not later_runs:
        return False
    latest = get_latest_snapshot(later_runs)
    system = systems.load_bundle(db, revision.version_id).system
    base, snapshot = sorted([latest, Snapshot(revision.system_id, revision.last_batch)], key=lambda s: s.last_batch)
    return bool(PeriodChanges(db, system, published, base, snapshot).find_isolated_ids())


def _has_read_period(run: Run, other: Run) -> bool:
    inputs = checksums.deserialize_checksums(run.inputs).values()
    return any(checksum.start < other.ends_at and other.starts_at < checksum.end for checksum in inputs)


def _count_erased_rows(run: Run) -> int:
    """Return the number of rows that `run` read and that were erased on request since."""
    erased_checksums = checksums.deserialize_checksums(run.erased).values()
    return sum(multiset_hash.count for checksum in erased_checksums for multiset_hash in checksum.tallies.values())


def _read_decisions(db: Connection, system: System, report: Report, period_label: str) -> list[Decisions]:
    run, checksum = report.run, report.input_checksums[period_label]
    snapshot = Snapshot(run.system_id, run.last_batch)
    records, outcomes = (
        snapshot.iter_bodies(db, table, checksum.start, checksum.end) for table in ("records", "outcomes")
    )
    log = DecisionLog.from_batches(system, records, outcomes, run.filter)
    return log.load_partitions(Period.parse(period_label))
