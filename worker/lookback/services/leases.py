"""Lease renewal for claimed runs, slices and emails, and transaction retries during a Postgres outage."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import Connection

from lookback.database import engine
from lookback.errors import LookbackError, ServiceError
from lookback.settings import get_settings, install_settings

T = TypeVar("T")


@contextmanager
def renew_in_background(renew_lease: Callable[[Connection], None]) -> Iterator[threading.Event]:
    """Call `renew_lease` in a thread four times per lease duration. Yield an event that is set if a renewal fails."""
    stop_requested, renewal_failed = threading.Event(), threading.Event()
    settings = get_settings()

    @install_settings(settings)
    def renew_periodically() -> None:
        while not stop_requested.wait(settings.lease_duration.total_seconds() / 4):
            try:
                with engine.begin_transaction() as db:
                    renew_lease(db)
            except ServiceError:
                renewal_failed.set()

    thread = threading.Thread(target=renew_periodically, daemon=True)
    thread.start()
    try:
        yield renewal_failed
    finally:
        stop_requested.set()
        thread.join()


def describe_error(error: Exception) -> str:
    """Return the text to store for a failed attempt. Only a `LookbackError` is known to quote no record."""
    return str(error).replace("\0", "") if isinstance(error, LookbackError) else f"{type(error).__name__}: see the log."


def retry_until_committed(operation: Callable[[Connection], T]) -> T:
    """Run `operation` in a transaction. Retry every 0.5 s on `PostgresDownError`, with no timeout.

    Use it to store state that exists only in this process. Blocking is harmless: all other work needs Postgres too.
    """
    while True:
        try:
            with engine.begin_transaction() as db:
                return operation(db)
        except engine.PostgresDownError:
            time.sleep(0.5)
