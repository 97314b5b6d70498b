"""Counters of task failures. A success writes nothing, so it cannot hide a task that fails intermittently."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, case, func, select
from sqlalchemy.dialects.postgresql import insert

from lookback.database.tables import task_failures

_MAX_FAILURE_INTERVAL = timedelta(minutes=10)  # within one series; twice the interval of the least frequent task
_MIN_FAILURE_COUNT = 3
_RECOVERY_INTERVAL_COUNT = 3
_MIN_RECOVERY_TIME = timedelta(seconds=15)


def record_failure(db: Connection, name: str, error: str) -> None:
    is_same_series = task_failures.c.last_at > func.now() - _MAX_FAILURE_INTERVAL
    updated_values = {
        "failure_count": case((is_same_series, task_failures.c.failure_count + 1), else_=1),
        "first_at": case((is_same_series, task_failures.c.first_at), else_=func.now()),
        "last_at": func.now(),
        "error": error,
    }
    statement = insert(task_failures).values(name=name, failure_count=1, error=error)
    db.execute(statement.on_conflict_do_update(index_elements=["name"], set_=updated_values))


def list_failing_tasks(db: Connection) -> list[Row[Any]]:
    """Return the series of at least `_MIN_FAILURE_COUNT` failures that have not ended.

    Tasks run at different rates, so a series ends after `_RECOVERY_INTERVAL_COUNT` times its own mean interval.
    """
    now = db.execute(select(func.now())).scalar_one()
    query = select(task_failures).where(
        task_failures.c.failure_count >= _MIN_FAILURE_COUNT, task_failures.c.last_at > now - _MAX_FAILURE_INTERVAL
    )
    return [
        row for row in db.execute(query.order_by(task_failures.c.name)) if now - row.last_at < _get_recovery_time(row)
    ]


def _get_recovery_time(series: Row[Any]) -> timedelta:
    mean_interval: timedelta = (series.last_at - series.first_at) / (series.failure_count - 1)
    return max(mean_interval * _RECOVERY_INTERVAL_COUNT, _MIN_RECOVERY_TIME)
