"""The loaded explainers of registered systems, which explain a live profile in milliseconds."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Lock, Thread
from typing import Any

from cachetools import LRUCache

from lookback import spill
from lookback.analysis import AuditContext
from lookback.analysis.explanations.explainers import build_explainer
from lookback.analysis.explanations.single_explanation import explain_profile, resolve_model_name
from lookback.analysis.scoring.call_budget import require_call_budget
from lookback.database import engine, lookup, systems
from lookback.errors import InputError, LookbackError
from lookback.period import Period
from lookback.results.explanation import Explanation
from lookback.services.explanations.explainer import initialize_explainer, reset_call_budgets
from lookback.services.explanations.redaction import redact_errors
from lookback.services.explanations.stored_decision import build_background_context, get_audit_period
from lookback.settings import Settings, install_settings

logger = logging.getLogger(__name__)

MAX_CACHED_SYSTEMS = 16
_REFRESH_INTERVAL_SECONDS = 10
_MAX_LOG_BACKGROUND_AGE_SECONDS = 3_600
# Each combination of categories that the background lacks adds an explainer to the context's memo.
_MAX_ADDED_MEMO_ENTRIES = 100


@dataclass(frozen=True)
class _Entry:
    context: AuditContext
    data_version: object
    loaded_at: float
    max_memo_size: int

    def is_current(self, data_version: object) -> bool:
        return data_version == self.data_version and len(self.context.cache) <= self.max_memo_size

    def needs_newer_background(self) -> bool:
        return self.context.period is not None and time.monotonic() - self.loaded_at > _MAX_LOG_BACKGROUND_AGE_SECONDS


class ExplainerCache:
    """A thread-safe LRU cache by system. Each use checks Postgres for a later registration, erasure or expiry."""

    def __init__(self, settings: Settings, max_size: int = MAX_CACHED_SYSTEMS) -> None:
        self._settings = settings
        self._entries: LRUCache[str, _Entry] = LRUCache(max_size)
        self._entries_lock, self._load_locks = Lock(), defaultdict[str, Lock](Lock)
        self._is_preload_requested = False

    def explain_profile(
        self,
        system_name: str,
        profile: Mapping[str, Any],
        *,
        model: str | None = None,
        recourse: bool = True,
        alternatives: bool = False,
    ) -> Explanation:
        """Explain `profile`, which may be a whole record, with the system's current version. Nothing is stored."""
        context = self.get_context(system_name)
        reset_call_budgets(context)
        with redact_errors(context.system):
            return explain_profile(context, profile, model, recourse=recourse, alternatives=alternatives)

    def get_context(self, system_name: str) -> AuditContext:
        data_version = _get_data_version(system_name)
        with self._entries_lock:
            entry, load_lock = self._entries.get(system_name), self._load_locks[system_name]
        if entry and entry.is_current(data_version):
            return entry.context
        with load_lock:  # concurrent requests wait for one load
            with self._entries_lock:
                entry = self._entries.get(system_name)
            if not (entry and entry.is_current(_get_data_version(system_name))):
                with self._entries_lock:
                    self._entries.pop(system_name, None)
                entry = self._load_entry(system_name)
        return entry.context

    def list_cached_systems(self) -> list[str]:
        with self._entries_lock:
            return list(self._entries)

    def request_preload(self) -> None:
        """Make the background thread start by loading the systems whose models are all files."""
        self._is_preload_requested = True

    @spill.release_unused_arrays()  # also those of finished requests
    def refresh_entries(self) -> None:
        """Reload outdated entries, so that an erased record also leaves the memory of a server that is idle."""
        with self._entries_lock:  # popping keeps the order of use, which `items` would reset
            entries = [self._entries.popitem() for _ in range(len(self._entries))]
            self._entries.update(entries)
        for name, entry in entries:
            with _log_errors(name):
                if not entry.is_current(_get_data_version(name)):
                    self.get_context(name)
                elif entry.needs_newer_background():
                    self._load_entry(name)

    @contextmanager
    def refresh_in_background(self) -> Iterator[None]:
        stop_event = Event()

        @install_settings(self._settings)
        def refresh_until_stopped() -> None:
            with _log_errors(None):
                names = _list_preloadable_systems()[: int(self._entries.maxsize)] if self._is_preload_requested else []
                for name in names:
                    with _log_errors(name):
                        self.get_context(name)
            while not stop_event.wait(_REFRESH_INTERVAL_SECONDS):
                self.refresh_entries()

        Thread(target=refresh_until_stopped, name="explainers", daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    def _load_entry(self, system_name: str) -> _Entry:
        data_version = _get_data_version(system_name)  # read first, so that an erasure during the load outdates it
        context = _load_context(system_name)
        entry = _Entry(context, data_version, time.monotonic(), len(context.cache) + _MAX_ADDED_MEMO_ENTRIES)
        with self._entries_lock:
            self._entries[system_name] = entry
        return entry


def _get_data_version(system_name: str) -> object:
    with engine.connect_autocommit() as db:
        return lookup.get_data_version(db, system_name)


@require_call_budget()
def _load_context(system_name: str) -> AuditContext:
    """Return the context of the last ended period that has records, or else of the current one."""
    with engine.begin_transaction() as db:
        registered, now = systems.get_system(db, system_name), engine.get_current_time(db)
        system = registered.system
        model_name, bundle = resolve_model_name(system), systems.load_bundle(db, registered.version_id)
        period_start, _ = get_audit_period(system, now.astimezone(system.timezone).date()).get_bounds(system.timezone)
        last_time = lookup.find_last_record_time(db, registered.id, period_start) or now
    day = Period.from_date(last_time.astimezone(system.timezone).date(), "day")
    context = build_background_context(bundle, registered.id, [], day)
    if build_explainer(context, model_name, is_linked=True) is None:
        raise InputError(
            f"An explanation requires background rows that the model {model_name} can score, and there are none. "
            "Set reference in the system file to a file with all of its features, or send decisions first."
        )
    initialize_explainer(context, model_name)
    return context


def _list_preloadable_systems() -> list[str]:
    names = []
    with engine.begin_transaction() as db:
        for row in systems.list_latest_versions(db, None):
            with _log_errors(row.name):
                models = systems.build_registered_system(row).system.models
                if models and all(spec.file for spec in models.values()):
                    names.append(row.name)
    return names


@contextmanager
def _log_errors(system_name: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        level = logging.INFO if isinstance(error, LookbackError) else logging.ERROR  # a request would report the former
        logger.log(level, "explainer not loaded", exc_info=True, extra={"system": system_name})
