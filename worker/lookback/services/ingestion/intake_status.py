"""What became of a system's messages, for `lookback status`."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from lookback.database import arrivals, lookup, misdated
from lookback.database.systems import RegisteredSystem
from lookback.records.kinds import KINDS
from lookback.records.plausible_times import get_plausible_range

_MIN_SAMPLE_SIZE = 10


def count_intake(db: Connection, system_id: int) -> dict[str, dict[str, int]]:
    """Return the counts of each kind of message. `messages` is the sum of the others."""
    counts_by_kind = {kind: arrivals.count_messages(db, system_id, kind) for kind in KINDS}
    return {kind: counts._asdict() | {"duplicates": counts.duplicates} for kind, counts in counts_by_kind.items()}


def count_recent_misdated_decisions(db: Connection, system_id: int, now: datetime) -> int:
    """Count those that arrived since the start of yesterday, in UTC."""
    after_batch = arrivals.get_last_batch_before(db, system_id, now.astimezone(UTC).date() - timedelta(days=1))
    return misdated.count_misdated_decisions(db, system_id, now, after_batch=after_batch)


def has_reused_ids(db: Connection, registered: RegisteredSystem, now: datetime) -> bool:
    """Return whether a sample of the latest decisions has ids that belong to several decisions."""
    bodies = lookup.sample_amended_versions(db, registered.id, get_plausible_range(now)[1])
    if len(bodies) < _MIN_SAMPLE_SIZE:
        return False
    from lookback.records.decision_log import DecisionLog
    from lookback.records.reconciliation import count_repeated_records

    log = DecisionLog.from_batches(registered.system, [bodies])
    return count_repeated_records(log.repeated_versions, None, {}, len(log.rows), len(bodies)).reused > 0
