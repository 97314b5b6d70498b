"""Queries on stored decisions whose time is implausible, and which no scheduled report will therefore include."""

from datetime import datetime

from sqlalchemy import Connection, text

from lookback.database.tables import build_hour_bin_sql
from lookback.records.plausible_times import get_plausible_range

# The hour bins use the index. A decision has the earliest time of its versions, so one can correct a future time.
_COUNT_MISDATED = f"""
    SELECT count(*) FROM records first_version
    WHERE system_id = :system AND batch > :after_batch AND batch <= :last_batch AND NOT amendment
    AND ({build_hour_bin_sql("time")} >= :end OR {build_hour_bin_sql("time")} < :start) AND NOT EXISTS (
        SELECT FROM records WHERE system_id = :system AND id = first_version.id AND amendment AND batch <= :last_batch
        AND time >= :start AND time < :end AND first_version.time > time
    )
"""


def count_misdated_decisions(
    db: Connection, system_id: int, now: datetime, *, after_batch: int = 0, last_batch: int = 2**63 - 1
) -> int:
    start, end = get_plausible_range(now)
    parameters = {"system": system_id, "start": start, "end": end, "after_batch": after_batch, "last_batch": last_batch}
    return int(db.execute(text(_COUNT_MISDATED), parameters).scalar_one())
