"""Legal holds. An active hold blocks all deletion of a system's data."""

from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from lookback.database.tables import holds


def _build_active_condition(system_id: int) -> Any:
    return (holds.c.system_id == system_id) & holds.c.released_at.is_(None)


def create_hold(db: Connection, system_id: int, reason: str) -> int:
    hold_id: int = db.execute(
        insert(holds).values(system_id=system_id, reason=reason).returning(holds.c.id)
    ).scalar_one()
    return hold_id


def release_hold(db: Connection, system_id: int, hold_id: int) -> None:
    db.execute(
        update(holds).where(_build_active_condition(system_id), holds.c.id == hold_id).values(released_at=func.now())
    )


def list_active_holds(db: Connection, system_id: int) -> list[dict[str, Any]]:
    query = select(holds.c.id.label("hold"), holds.c.placed_at, holds.c.reason).where(
        _build_active_condition(system_id)
    )
    return [row._asdict() for row in db.execute(query.order_by(holds.c.id))]
