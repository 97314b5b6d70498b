"""SQL expressions for the leases that workers hold on runs, slices and outbox emails."""

from typing import Any

from sqlalchemy import Table, func

from lookback.settings import get_settings

MAX_ATTEMPTS = 5  # of a run, and of each of its slices


def build_expiry_expression() -> Any:
    return func.now() + get_settings().lease_duration


def build_available_condition(table: Table, leased_state: str) -> Any:
    """Return a condition for due rows that are waiting, or are in `leased_state` with an expired lease.

    Leases cannot be renewed while Postgres is down, so none expires until one lease duration after a restart.
    """
    restart_grace_elapsed = func.pg_postmaster_start_time() + get_settings().lease_duration <= func.now()
    return (table.c.available_at <= func.now()) & (
        (table.c.state == "waiting") | ((table.c.state == leased_state) & restart_grace_elapsed)
    )
