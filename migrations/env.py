"""The Alembic environment. It uses the connection that `apply_migrations` passes in."""

from alembic import context

from lookback.database.tables import metadata

connection = context.config.attributes["connection"]
connection.exec_driver_sql("SELECT pg_advisory_xact_lock(4998722)")  # serializes concurrent migrations
connection.exec_driver_sql("SET LOCAL lock_timeout = '30s'")
context.configure(connection=connection, target_metadata=metadata)
context.run_migrations()
