"""The summaries of periods, which later runs read instead of the records."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0007"
down_revision = "0006"

_TIMESTAMP = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "period_summaries",
        sa.Column("system_id", sa.Integer(), sa.ForeignKey("systems.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("period", sa.Text(), primary_key=True),
        sa.Column("filter", JSONB(), primary_key=True),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("starts_at", _TIMESTAMP, nullable=False),
        sa.Column("ends_at", _TIMESTAMP, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("stored_at", _TIMESTAMP, server_default=sa.func.now(), nullable=False),
    )
    op.execute("ALTER TABLE period_summaries ALTER data SET STORAGE EXTERNAL")  # it is already compressed
