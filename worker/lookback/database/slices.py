"""Queries on the leases and outputs of slices.

Whoever locks both a run's row and its slices must lock the run first, as the trigger that deletes them does.
"""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import BigInteger, Connection, Row, Select, and_, delete, func, select, update

from lookback.database import leases
from lookback.database.tables import runs, slice_outputs, slices

Slice = Row[Any]
_PART_SIZE = 4 << 20  # bytes; a value cannot exceed 1 GB, and the server copies it several times


@dataclass(frozen=True)
class SlicePlan:
    """The columns that the slices of one period of a run share."""

    run_id: int
    last_batch: int
    period: str
    starts_at: datetime
    ends_at: datetime
    code_version: str


@dataclass(frozen=True)
class SliceSummary:
    total_count: int
    done_count: int
    stale_count: int
    failed_count: int
    row_count: int
    is_slice_done: bool


def _match_plan(plan: SlicePlan) -> Any:
    return and_(*(slices.c[name] == value for name, value in asdict(plan).items()))


def _select_slices() -> Select[Any]:
    columns = (column for column in slices.c if column is not slices.c.tuple_ids)
    return select(*columns, runs.c.system_id).join_from(slices, runs)


def _build_claimable_condition() -> Any:
    return leases.build_available_condition(slices, "running") & (slices.c.tries < leases.MAX_ATTEMPTS)


def _build_failed_condition() -> Any:
    is_exhausted = leases.build_available_condition(slices, "running") & (slices.c.tries >= leases.MAX_ATTEMPTS)
    return is_exhausted | (slices.c.state == "failed")


def count_claimable(db: Connection) -> int:
    return db.execute(select(func.count()).where(_build_claimable_condition())).scalar_one()


def summarize_slices(db: Connection, plan: SlicePlan, number: int = 1) -> SliceSummary:
    """Return counts of the slices of `plan`, and whether the slice `number` is done."""
    is_done = slices.c.state == "done"
    query = select(
        func.count().label("total_count"),
        func.count().filter(is_done).label("done_count"),
        func.count().filter(slices.c.state == "stale").label("stale_count"),
        func.count().filter(_build_failed_condition()).label("failed_count"),
        func.coalesce(func.sum(slices.c.row_count), 0).cast(BigInteger).label("row_count"),
        (func.count().filter(is_done, slices.c.number == number) > 0).label("is_slice_done"),
    )
    return SliceSummary(**db.execute(query.where(_match_plan(plan))).one()._asdict())


def count_output_bytes(db: Connection, plan: SlicePlan) -> int:
    query = select(func.sum(func.octet_length(slice_outputs.c.data))).join_from(slice_outputs, slices)
    return int(db.execute(query.where(_match_plan(plan))).scalar() or 0)


def find_failed_slice(db: Connection, run_id: int) -> Slice | None:
    """Return a slice of the run that has rejected its input or used all its attempts."""
    query = _select_slices().where(slices.c.run_id == run_id, _build_failed_condition())
    return db.execute(query.order_by(slices.c.number).limit(1)).first()


def delete_slices(db: Connection, run_id: int, period: str) -> None:
    db.execute(delete(slices).where(slices.c.run_id == run_id, slices.c.period == period))


def claim_slice(db: Connection, code_version: str, plan: SlicePlan | None = None) -> Slice | None:
    """Lease a slice of `plan`, by default of any run. The lowest number goes first, which favours small runs."""
    candidates = select(slices.c.id).where(_build_claimable_condition(), slices.c.code_version == code_version)
    if plan:
        candidates = candidates.where(_match_plan(plan))
    first = candidates.order_by(slices.c.number, slices.c.run_id).limit(1).with_for_update(skip_locked=True)
    statement = (
        update(slices)
        .where(slices.c.id == first.scalar_subquery())
        .values(
            state="running",
            attempt=slices.c.attempt + 1,
            tries=slices.c.tries + 1,
            available_at=leases.build_expiry_expression(),
        )
    )
    slice_id = db.execute(statement.returning(slices.c.id)).scalar_one_or_none()
    return None if slice_id is None else db.execute(_select_slices().where(slices.c.id == slice_id)).one()


def update_claimed_slice(db: Connection, row_slice: Slice, **values: Any) -> bool:
    """Update `row_slice`. Return False, with no update, if the caller has lost the lease or the slice was deleted."""
    is_claimed = (slices.c.id == row_slice.id) & (slices.c.attempt == row_slice.attempt) & (slices.c.state == "running")
    return bool(db.execute(update(slices).where(is_claimed).values(**values)).rowcount)


def renew_lease(db: Connection, row_slice: Slice) -> None:
    update_claimed_slice(db, row_slice, available_at=leases.build_expiry_expression())


def reschedule_slice(db: Connection, row_slice: Slice, delay: timedelta, **values: Any) -> None:
    update_claimed_slice(db, row_slice, state="waiting", available_at=func.now() + delay, **values)


def finish_slice(db: Connection, row_slice: Slice, output: bytes) -> bool:
    """Store the slice's output. Return False, with nothing stored, if the caller has lost the lease."""
    if not update_claimed_slice(db, row_slice, state="done", error=None):
        return False
    driver_connection: Any = db.connection.driver_connection
    for start in range(0, len(output), _PART_SIZE):
        part = memoryview(output)[start : start + _PART_SIZE]
        driver_connection.execute("INSERT INTO slice_outputs VALUES (%s, %s, %b)", (row_slice.id, start, part))
    return True


def read_output(db: Connection, plan: SlicePlan, number: int) -> bytes:
    """Return the output of a slice that is done. It is empty if the slice was deleted."""
    slice_id = db.execute(select(slices.c.id).where(_match_plan(plan), slices.c.number == number)).scalar()
    driver_connection: Any = db.connection.driver_connection
    query = f"SELECT data FROM {slice_outputs.name} WHERE slice_id = %s ORDER BY start"
    return b"".join(part for (part,) in driver_connection.execute(query, (slice_id,), binary=True))
