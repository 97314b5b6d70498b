"""Database migration, and registration of system versions."""

from datetime import date, timedelta
from pathlib import Path

from lookback.config import Bundle, System
from lookback.config.values import format_duration
from lookback.database import engine, events, record_writer, systems
from lookback.errors import InputError
from lookback.period import ONE_DAY, Cadence, Period
from lookback.redis_queue import require_durability
from lookback.services.error_isolation import isolate_errors, list_system_names
from lookback.services.ingestion.reindex import reindex_batched_rejects
from lookback.services.privacy import tombstones
from lookback.services.privacy.erasure import replay_missing_erasures
from lookback.services.systems import index_changes
from lookback.settings import get_settings

_MAX_DAYS_BY_CADENCE = {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}
_LEAP_CYCLE = Period(date(2024, 1, 1), date(2028, 1, 1))


def migrate_database() -> int:
    """Apply the migrations. Return the count of records that were recovered from rejects."""
    from lookback.services.reviews.indexing import index_existing_runs

    engine.apply_migrations()
    replay_missing_erasures()
    index_existing_runs()
    recovered_count = 0
    for name in list_system_names():
        with isolate_errors("rejects not recovered", system=name):
            recovered_count += reindex_batched_rejects(name)
    return recovered_count


def register_system(path: Path) -> tuple[str, bool]:
    """Register the system file at `path`. Return the system's name and whether a new version was stored."""
    from lookback import pipeline

    bundle = Bundle.load(path)
    system = bundle.system
    _validate_service_requirements(path, system)
    require_durability()
    pipeline.validate_bundle(bundle)
    with engine.begin_transaction() as db:
        current = systems.find_system(db, system.name, fallback=system)
        if current and current.digest == bundle.digest:
            return system.name, False
        watermark = record_writer.allocate_batch_watermark(db, current.id) if current else 0
    with engine.begin_transaction() as db:
        stored_bundle = bundle
        if current:
            # The full scan runs concurrently with ingestion. Only the batches stored during it are scanned under lock.
            index_changes.validate_index_unchanged(db, path, current, system, 0)
            systems.lock_system(db, current.id)
            record_writer.lock_ingestion(db, current.id)
            index_changes.validate_index_unchanged(db, path, current, system, watermark)
            index_changes.apply_extended_id(db, path, current, system)
            if system_tombstones := tombstones.load_tombstones(db, current):
                stored_bundle, _ = system_tombstones.filter_reference_rows(
                    bundle, system.log.subject or current.system.log.subject
                )
        system_id = systems.add_version(db, bundle, stored_bundle)
        events.record_event(db, system_id, "register", actor=get_settings().actor, system_hash=bundle.digest)
    return system.name, True


def _validate_service_requirements(path: Path, system: System) -> None:
    if not (system.log.id and system.log.time):
        raise InputError(
            f"{path}: registration requires log.id and log.time, the id and time fields of a decision. Without an id, "
            "a record that is sent twice would count twice. log.id may be a list of fields that are unique together."
        )
    if system.schedule and (maximum := system.retention.maximum):
        for cadence in system.schedule.every:
            if maximum < timedelta(days=_MAX_DAYS_BY_CADENCE[cadence]) + system.schedule.grace:
                raise InputError(
                    f"{path}: retention.maximum would delete records before the report of their {cadence} is due. "
                    f"It must be at least {_MAX_DAYS_BY_CADENCE[cadence]} days plus schedule.grace."
                )
    _validate_outcome_retention(path, system)


def _validate_outcome_retention(path: Path, system: System) -> None:
    maximum, schedule = system.retention.maximum, system.schedule
    if not (maximum and system.outcome and (delay := system.outcome.delay)):
        return
    cadences: list[Cadence] = schedule.every if schedule and schedule.every else ["day"]
    required = max(_compute_max_cohort_age(cadence, delay) for cadence in cadences)
    required += schedule.grace if schedule else timedelta(0)
    if maximum < required:
        raise InputError(
            f'{path}: retention.maximum = "{format_duration(maximum)}" would delete decisions before a report uses '
            f'their outcomes. With outcome.delay = "{format_duration(delay)}", '
            f'it must be at least "{-(-required // ONE_DAY)}d".'
        )


def _compute_max_cohort_age(cadence: Cadence, delay: timedelta) -> timedelta:
    """Return the longest time from the start of an outcome cohort to the end of the period that reports on it."""
    from lookback.analysis.cohorts.periods import get_mature_period

    days = (_LEAP_CYCLE.start + offset * ONE_DAY for offset in range((_LEAP_CYCLE.end - _LEAP_CYCLE.start).days))
    periods = {Period.from_date(day, cadence) for day in days}
    return max(period.end - get_mature_period(period, delay).start for period in periods)
