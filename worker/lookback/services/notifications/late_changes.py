"""Keeps a few late or amended decisions of an emailed period out of the reports on other periods.

Those reports read the period too, for drift and outcomes, so their figures less the emailed ones would be those few
decisions. A snapshot defers them until enough have accumulated.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from lookback.config import System
from lookback.database import arrivals, deferrals, engine, systems
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.period import Period
from lookback.records.decision_log import DecisionLog
from lookback.services.notifications.period_changes import PeriodChanges
from lookback.services.notifications.published_runs import get_latest_snapshot, list_published_runs

_Bounds = tuple[datetime, datetime]


class _Comparison(NamedTuple):
    """An emailed run, and the latest snapshot in which its readers may know its period."""

    run: Run
    base: Snapshot
    may_have_changed: bool

    @property
    def bounds(self) -> _Bounds:
        return self.run.starts_at, self.run.ends_at


def defer_isolated_changes(snapshot: Snapshot, system: System, audited: Period) -> None:
    """Defer in `snapshot`, which no run has read yet, what would isolate few subjects in a period besides `audited`."""
    start, end = audited_bounds = audited.get_bounds(system.timezone)
    with engine.begin_transaction() as db:
        candidates = list(_iter_comparisons(db, snapshot.system_id))
        bases = {item.base.last_batch: item.base for item in candidates}.values()
        deferred = [(base, deferrals.get_deferred_times(db, base)) for base in bases]
    candidates = [item for item in candidates if not (start <= item.run.starts_at and item.run.ends_at <= end)]
    id_times = [times for _, times_by_id in deferred for times in times_by_id.values()]
    comparisons = _select_comparisons(candidates, id_times, audited_bounds)
    bounds = [audited_bounds, *(item.bounds for item in comparisons)]
    for base, times_by_id in deferred:  # the other periods keep their deferrals
        _defer_ids(base, snapshot, {key for key, times in times_by_id.items() if not _is_any_within(times, bounds)})
    # Deferring one group's changes can leave too few in another.
    while sum(_defer_in_period(system, item.run, item.base, snapshot, audited) for item in comparisons):
        pass


def count_deferred_records(db: Connection, snapshot: Snapshot, bounds: Sequence[_Bounds]) -> int:
    return sum(_is_any_within(times, bounds) for times in deferrals.get_deferred_times(db, snapshot).values())


def _iter_comparisons(db: Connection, system_id: int) -> Iterator[_Comparison]:
    """Yield a comparison for each emailed period and filter."""
    published_runs = list_published_runs(db, system_id)
    for where in {frozenset(run.filter.items()) for run in published_runs}:
        known_runs = [run for run in published_runs if frozenset(run.filter.items()) in (where, frozenset())]
        base = get_latest_snapshot(known_runs)
        # Ingestion counts the changes of scheduled periods only.
        scheduled_periods = {run.period for run in known_runs if run.scheduled}
        unchanged_periods = scheduled_periods - arrivals.list_late_periods(db, system_id, base.last_batch)
        for run in {run.period: run for run in known_runs if run.filter == dict(where)}.values():
            yield _Comparison(run, base, run.period not in unchanged_periods)


def _select_comparisons(
    candidates: Sequence[_Comparison], id_times: Sequence[Sequence[datetime]], audited_bounds: _Bounds
) -> list[_Comparison]:
    """Return the `candidates` that may have changed, or that share a deferred id with those or the audited period.

    `id_times` has the times of the versions of each deferred id.
    """
    selected: list[_Comparison] = []
    while True:
        bounds = [audited_bounds, *(item.bounds for item in selected)]
        shared_times = [time for times in id_times if _is_any_within(times, bounds) for time in times]
        extended = [item for item in candidates if item.may_have_changed or _is_any_within(shared_times, [item.bounds])]
        if len(extended) == len(selected):
            return selected
        selected = extended


def _defer_in_period(system: System, run: Run, base: Snapshot, snapshot: Snapshot, audited: Period) -> int:
    """Defer the isolated changes in the period of `run` that leave `audited` whole. Return the count of versions."""
    with engine.begin_transaction() as db:
        changes = PeriodChanges(db, system, run, base, snapshot)
        if not (record_ids := changes.find_isolated_ids()):
            return 0
    record_ids -= _get_ids(changes.after, audited)  # such as those with a later stage
    formerly_audited_ids = record_ids & _get_ids(changes.before, audited)
    # An id that moved out of `audited` is in neither period only if all of its versions are deferred.
    moved_ids = formerly_audited_ids - _get_ids(changes.before, changes.period)
    moved_count = _defer_ids(Snapshot(base.system_id, 0), snapshot, moved_ids)
    return moved_count + _defer_ids(base, snapshot, record_ids - formerly_audited_ids)


def _get_ids(log: DecisionLog, period: Period) -> set[str]:
    """Return the ids of the decisions in `period`, whatever the filter of `log`."""
    shards = log.without_filter().load_partitions(period)
    return set(chain.from_iterable(shard.append_unfinished().log["id"] for shard in shards))


def _is_any_within(times: Iterable[datetime], bounds: Sequence[_Bounds]) -> bool:
    return any(start <= time < end for time in times for start, end in bounds)


def _defer_ids(base: Snapshot, snapshot: Snapshot, record_ids: set[str]) -> int:
    if not record_ids:
        return 0
    with engine.begin_transaction() as db:
        systems.lock_system(db, snapshot.system_id)
        return deferrals.defer_versions(db, base, snapshot, record_ids)
