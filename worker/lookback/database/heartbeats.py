"""The time of the scheduler's last tick."""

from datetime import datetime

from sqlalchemy import Connection, func, select
from sqlalchemy.dialects.postgresql import insert

from lookback.database.tables import heartbeats

_HEARTBEAT_NAME = "tick"


def record_heartbeat(db: Connection) -> None:
    db.execute(
        insert(heartbeats)
        .values(name=_HEARTBEAT_NAME)
        .on_conflict_do_update(index_elements=["name"], set_={"at": func.now()})
    )


def get_last_heartbeat(db: Connection) -> datetime | None:
    return db.execute(select(heartbeats.c.at).where(heartbeats.c.name == _HEARTBEAT_NAME)).scalar()
