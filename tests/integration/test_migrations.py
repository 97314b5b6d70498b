"""Migrations produce the declared schema, from an empty database and from one written by release 0.1.0."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lookback.database import engine
from lookback.database.tables import metadata
from lookback.errors import ServiceError
from lookback.services.systems.registration import migrate_database
from tests.support.release import restore_released_database
from tests.support.service import execute_sql


def find_schema_differences():
    with engine.begin_transaction() as db:
        return compare_metadata(MigrationContext.configure(db, opts={"compare_server_default": True}), metadata)


def get_indexes_and_sequences():
    """Return index definitions and sequence names: Alembic compares neither partial index predicates nor sequences."""
    indexes = execute_sql(
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'alembic_version'"
    )
    return sorted(indexes + execute_sql("SELECT sequencename::text FROM pg_sequences"))


@pytest.mark.parametrize("initial_database", ["empty", "released"])
def test_migrations_produce_the_declared_schema(service, initial_database):
    if initial_database == "released":
        restore_released_database()
    migrate_database()
    assert find_schema_differences() == []
    migrated_definitions = get_indexes_and_sequences()
    execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    with engine.begin_transaction() as db:
        metadata.create_all(db)
    assert migrated_definitions == get_indexes_and_sequences()


def test_database_from_a_newer_version_is_rejected(service):
    execute_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ServiceError, match="newer Lookback"):
        migrate_database()
