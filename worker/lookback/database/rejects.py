"""Queries on rejects: messages that could not be indexed, stored with their bytes and a reason."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, func, select, tuple_, update

from lookback.database.tables import rejects

_PAGE_SIZE = 2_000


def _build_unresolved_condition(system_id: int) -> Any:
    return (rejects.c.system_id == system_id) & rejects.c.refiled.is_(None)


def count_by_reason(db: Connection, system_id: int) -> list[dict[str, Any]]:
    query = (
        select(
            rejects.c.kind,
            rejects.c.reason,
            func.count().label("messages"),
            func.min(rejects.c.received_at).label("first"),
            func.max(rejects.c.received_at).label("last"),
        )
        .where(_build_unresolved_condition(system_id))
        .group_by(rejects.c.kind, rejects.c.reason)
        .order_by(func.count().desc(), rejects.c.kind, rejects.c.reason)
    )
    return [row._asdict() for row in db.execute(query)]


def count_rejects(db: Connection, system_id: int) -> tuple[int, int]:
    """Return the count of unresolved rejects, and the count of those received in the last 24 hours."""
    count_recent = func.count().filter(rejects.c.received_at > func.now() - timedelta(days=1))
    total_count, recent_count = db.execute(
        select(func.count(), count_recent).where(_build_unresolved_condition(system_id))
    ).one()
    return total_count, recent_count


def list_latest_bodies(
    db: Connection, system_id: int, kind: str, reason: str, limit: int, max_bytes: int
) -> list[bytes]:
    """Return the first `max_bytes` bytes of each of the newest `limit` rejects with this `kind` and `reason`."""
    query = select(func.substring(rejects.c.body, 1, max_bytes)).where(
        _build_unresolved_condition(system_id), rejects.c.kind == kind, rejects.c.reason == reason
    )
    return list(db.execute(query.order_by(rejects.c.batch.desc()).limit(limit)).scalars())


def get_page(
    db: Connection,
    system_id: int,
    kind: str,
    cursor: tuple[int, bytes],
    last_batch: int,
    reasons: Collection[str | None] | None = None,
) -> list[Row[Any]]:
    """Return the unresolved rejects that follow `cursor`, a (batch, digest) pair, and have one of `reasons`.

    All rows of a page are from one batch, so the batch size limit also bounds the page.
    """
    order = (rejects.c.batch, rejects.c.digest)
    is_remaining = (
        _build_unresolved_condition(system_id)
        & (rejects.c.kind == kind)
        & (tuple_(*order) > cursor)
        & (rejects.c.batch <= last_batch)
    )
    if reasons is not None:
        is_remaining &= rejects.c.reason.in_(reasons)
    batch = select(func.min(rejects.c.batch)).where(is_remaining).scalar_subquery()
    return list(
        db.execute(select(rejects).where(is_remaining, rejects.c.batch == batch).order_by(*order).limit(_PAGE_SIZE))
    )


def mark_reindexed(db: Connection, system_id: int, kind: str, digests: Collection[bytes], batch: int) -> int:
    condition = _build_unresolved_condition(system_id) & (rejects.c.kind == kind) & rejects.c.digest.in_(digests)
    return db.execute(update(rejects).where(condition).values(refiled=batch)).rowcount
