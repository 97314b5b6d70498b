"""The tables of slices, which 0006 calls shards, and a new start for each unfinished run."""

from alembic import op

revision = "0008"
down_revision = "0007"

_CREATE_TRIGGER_FUNCTION = """
    CREATE OR REPLACE FUNCTION delete_slices() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        DELETE FROM slices WHERE run_id = NEW.id;
        RETURN NULL;
    END $$
"""
_CONSTRAINT_NAMES = {
    "slices": ("shards_pkey", "shards_run_id_fkey", "shards_run_id_period_number_key"),
    "slice_outputs": ("shard_outputs_pkey", "shard_outputs_shard_id_fkey"),
}
# A snapshot of 0.1.0 lacks the records that `migrate` recovers from rejects, and its earlier runs were selected without
# regard to disclosure. No worker holds a lease during an upgrade.
_RESET_UNFINISHED_RUNS = """
    UPDATE runs SET state = 'waiting', tries = 0, available_at = now(), last_batch = NULL WHERE finished_at IS NULL
"""


def upgrade() -> None:
    op.rename_table("shards", "slices")
    op.rename_table("shard_outputs", "slice_outputs")
    op.alter_column("slice_outputs", "shard_id", new_column_name="slice_id")
    for table, names in _CONSTRAINT_NAMES.items():
        for name in names:
            op.execute(f"ALTER TABLE {table} RENAME CONSTRAINT {name} TO {name.replace('shard', 'slice')}")
    op.execute("ALTER TRIGGER delete_shards ON runs RENAME TO delete_slices")
    op.execute("ALTER FUNCTION delete_shards RENAME TO delete_slices")
    op.execute(_CREATE_TRIGGER_FUNCTION)
    op.execute(_RESET_UNFINISHED_RUNS)
