"""What an examiner's pack covers: the runs in a range of periods, the periods without one, and the system versions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, Row

from lookback.database import engine, runs, systems
from lookback.database.runs import Run
from lookback.database.systems import RegisteredSystem
from lookback.errors import InputError
from lookback.period import Cadence, Period
from lookback.rendering.overview import build_overview
from lookback.results import Result

MAX_PERIODS = 4_000  # of one cadence: ten years of days

_REASON_BY_STATE = {"failed": "failed", "skipped": "was skipped", "waiting": "is queued", "running": "is running"}


class PackedRun(NamedTuple):
    run: Run
    result: Result
    superseded_by: int | None  # the latest completed revision of the same period and filter

    @property
    def directory(self) -> str:
        return f"periods/{self.run.period}/run-{self.run.id}"

    @property
    def headline(self) -> str:
        return build_overview(self.result).headline


class MissingPeriod(NamedTuple):
    period: str
    reason: str


@dataclass(frozen=True)
class PackScope:
    registered: RegisteredSystem
    span: Period
    runs: list[PackedRun]  # by period, then oldest first
    missing_periods: list[MissingPeriod]
    versions: dict[int, Row[Any]]  # by number; a system's first version is 1

    @classmethod
    def from_range(cls, db: Connection, system_name: str, first: Period, last: Period) -> Self:
        """Select every run whose period lies wholly in the range, whatever its cadence, filter or revision."""
        if last.start < first.start or last.end < first.end:
            raise InputError(f"FIRST and LAST must be in ascending order, got {first.label} and {last.label}.")
        registered, span = systems.get_system(db, system_name), Period(first.start, last.end)
        all_runs = sorted(
            runs.list_runs(db, [registered.system.name], 2**31), key=lambda run: (run.ends_at, run.period, run.id)
        )
        selected_runs = [run for run in all_runs if _is_within(Period.parse(run.period), span)]
        completed_runs = [run for run in selected_runs if run.state == "done"]
        if not completed_runs:
            raise InputError(f"{system_name} has no report within {span.title}. See: lookback runs {system_name}")
        latest_ids = {_get_revision_key(run): run.id for run in completed_runs}
        packed_runs = []
        for run in completed_runs:
            latest_id = latest_ids[_get_revision_key(run)]
            packed_runs.append(PackedRun(run, runs.load_result(db, run.id), None if latest_id == run.id else latest_id))
        schedule = registered.system.schedule
        cadences = [*(schedule.every if schedule else ()), first.cadence if first.cadence == last.cadence else None]
        periods = [period for cadence in dict.fromkeys(cadences) if cadence for period in _list_periods(span, cadence)]
        missing_periods = list(_find_missing_periods(db, registered, periods, selected_runs))
        return cls(
            registered, span, packed_runs, missing_periods, _select_versions(db, registered, span, completed_runs)
        )


def _get_revision_key(run: Run) -> tuple[str, frozenset[tuple[str, str]]]:
    return run.period, frozenset(run.filter.items())


def _is_within(period: Period, span: Period) -> bool:
    return span.start <= period.start and period.end <= span.end


def _list_periods(span: Period, cadence: Cadence) -> list[Period]:
    periods = [Period.from_date(span.start, cadence)]
    while periods[-1].end < span.end:
        if len(periods) == MAX_PERIODS:
            raise InputError(f"A pack covers at most {MAX_PERIODS:,} periods of one cadence, got {span.label}.")
        periods.append(periods[-1].get_next())
    return [period for period in periods if _is_within(period, span)]


def _find_missing_periods(
    db: Connection, registered: RegisteredSystem, periods: list[Period], selected_runs: list[Run]
) -> Iterator[MissingPeriod]:
    """Yield each of `periods` that has no completed run without a filter."""
    now, latest_runs = engine.get_current_time(db), {run.period: run for run in selected_runs if not run.filter}
    reported_labels = {run.period for run in selected_runs if run.state == "done" and not run.filter}
    for period in periods:
        if period.label in reported_labels:
            continue
        if run := latest_runs.get(period.label):
            yield MissingPeriod(period.label, f"Run {run.id} {_REASON_BY_STATE[run.state]}.")
        elif period.get_bounds(registered.system.timezone)[1] > now:
            yield MissingPeriod(period.label, "The period has not ended.")
        else:
            yield MissingPeriod(period.label, "No audit of the whole period was requested.")


def _select_versions(
    db: Connection, registered: RegisteredSystem, span: Period, completed_runs: list[Run]
) -> dict[int, Row[Any]]:
    """Return the versions that a run used, and those that were the latest one at some time in `span`."""
    start, end = span.get_bounds(registered.system.timezone)
    versions = [systems.get_version(db, id_) for id_ in sorted(systems.list_version_ids(db, registered.id))]
    replacement_times = [*(version.registered_at for version in versions[1:]), end]
    used_ids = {run.version_id for run in completed_runs}
    return {
        number: version
        for number, (version, replaced_at) in enumerate(zip(versions, replacement_times, strict=True), 1)
        if version.id in used_ids or (version.registered_at < end and replaced_at > start)
    }
