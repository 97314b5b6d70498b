"""Counters of what became of the ingested messages."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# The day on which a stored row arrived is not needed, so the rows are counted on the system's first day.
_COUNT_STORED_ROWS = """
    UPDATE arrivals SET (first_versions, amendments) = (
        SELECT count(*) FILTER (WHERE NOT amendment), count(*) FILTER (WHERE amendment)
        FROM {table} WHERE system_id = arrivals.system_id
    ), rejected = (
        SELECT count(*) FROM rejects WHERE system_id = arrivals.system_id AND kind = arrivals.kind AND refiled IS NULL
    )
    WHERE kind = '{kind}' AND (system_id, kind, day) IN (SELECT system_id, kind, min(day) FROM arrivals GROUP BY 1, 2)
"""


def upgrade() -> None:
    for name in ("first_versions", "amendments", "rejected"):
        op.add_column("arrivals", sa.Column(name, sa.BigInteger(), server_default="0", nullable=False))
    for kind, table in (("decisions", "records"), ("outcomes", "outcomes")):
        op.execute(_COUNT_STORED_ROWS.format(kind=kind, table=table))
