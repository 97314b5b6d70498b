"""The snapshots that omit a late record."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("records", sa.Column("deferred_in", sa.ARRAY(sa.BigInteger())))
    op.create_index("records_deferred", "records", ["system_id"], postgresql_where=sa.text("deferred_in IS NOT NULL"))
