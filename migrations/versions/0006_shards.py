"""The shards of unfinished runs with their outputs, and the progress of a run."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0006"
down_revision = "0005"

_TIMESTAMP = sa.DateTime(timezone=True)
_CREATE_TRIGGER_FUNCTION = """
    CREATE FUNCTION delete_shards() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        DELETE FROM shards WHERE run_id = NEW.id;
        RETURN NULL;
    END $$
"""
_CREATE_TRIGGER = """
    CREATE TRIGGER delete_shards AFTER UPDATE OF finished_at, last_batch ON runs FOR EACH ROW
    WHEN (NEW.finished_at IS NOT NULL OR NEW.last_batch IS DISTINCT FROM OLD.last_batch)
    EXECUTE FUNCTION delete_shards()
"""


class _TupleId(sa.types.UserDefinedType[str]):
    def get_col_spec(self, **_: object) -> str:
        return "tid"


def upgrade() -> None:
    op.add_column("runs", sa.Column("progress", JSONB()))
    op.create_table(
        "shards",
        sa.Column("id", sa.Uuid(), primary_key=True, server_default=sa.text("gen_random_uuid()")),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("last_batch", sa.BigInteger(), nullable=False),
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("starts_at", _TIMESTAMP, nullable=False),
        sa.Column("ends_at", _TIMESTAMP, nullable=False),
        sa.Column("code_version", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("row_count", sa.BigInteger(), nullable=False),
        sa.Column("tuple_ids", sa.ARRAY(_TupleId())),
        sa.Column("storage_version", sa.Text(), nullable=False),
        sa.Column("min_batch", sa.BigInteger()),
        sa.Column("max_batch", sa.BigInteger()),
        sa.Column("state", sa.Text(), nullable=False, server_default="waiting"),
        sa.Column("attempt", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("tries", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("available_at", _TIMESTAMP, server_default=sa.func.now(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.UniqueConstraint("run_id", "period", "number"),
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "shard_outputs",
        sa.Column("shard_id", sa.Uuid(), sa.ForeignKey("shards.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("start", sa.BigInteger(), primary_key=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        prefixes=["UNLOGGED"],
    )
    # Postgres's compression would make a write five times as slow.
    op.execute("ALTER TABLE shards ALTER tuple_ids SET STORAGE EXTERNAL")
    op.execute("ALTER TABLE shard_outputs ALTER data SET STORAGE EXTERNAL")
    op.execute(_CREATE_TRIGGER_FUNCTION)
    op.execute(_CREATE_TRIGGER)
