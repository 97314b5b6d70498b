"""The SQLAlchemy engine, transactions and schema migrations."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial
from importlib.resources import files
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, create_engine, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from lookback.errors import InputError, ServiceError
from lookback.settings import get_settings

# Without these timeouts, a worker would block for hours on a server that failed without closing the connection.
_CONNECT_ARGUMENTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,  # keepalives are not sent while data is unacknowledged
    "client_encoding": "UTF8",
    "prepare_threshold": None,  # behind a pooler, the next transaction may run in another server session
}
# Settings that Lookback requires, overriding the server's defaults. They are set for each transaction, because a pooler
# shares server sessions between its clients.
_TRANSACTION_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    # A run that exceeds a timeout is retried, and would exceed it on every attempt.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "lock_timeout": "0",
    # Release the locks of a client host that fails during a batch.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    # Statement parameters and error details can contain record values.
    "log_parameter_max_length_on_error": "0",
}
_SUPERUSER_SETTINGS = {"log_parameter_max_length": "0", "log_error_verbosity": "terse"}
# Skips settings that the server version lacks, without pg_settings, which takes a millisecond to scan. A batch is
# deleted from Redis as soon as its commit returns, and every level of synchronous_commit but "off" flushes to disk.
_APPLY_TRANSACTION_SETTINGS = """
    SELECT set_config(key, value, true) FROM jsonb_each_text(%s) WHERE current_setting(key, true) IS NOT NULL
    UNION ALL SELECT set_config(key, value, true) FROM jsonb_each_text(%s) WHERE current_setting('is_superuser') = 'on'
    UNION ALL SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
_OUTDATED_SCHEMA_ERRORS = psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn
_PERMISSION_ERRORS = psycopg.errors.ReadOnlySqlTransaction | psycopg.errors.InsufficientPrivilege


class PostgresDownError(ServiceError):
    """Postgres is unavailable, for a reason unrelated to the statement or its data."""


@cache
def _get_engine(url: str, process_id: int) -> Engine:
    """Return the engine for `url`, cached by `process_id` because pooled connections are not fork-safe."""
    try:
        driver_url = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise InputError("LOOKBACK_DATABASE_URL must have the form postgresql://USER:PASSWORD@HOST/DATABASE.") from None
    return create_engine(
        driver_url,
        isolation_level="READ COMMITTED",  # to see rows committed during a wait for a lock
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args=_CONNECT_ARGUMENTS,
        json_serializer=partial(json.dumps, ensure_ascii=False),  # an SQL_ASCII database rejects \u escapes
    )


@contextmanager
def begin_transaction() -> Iterator[Connection]:
    """Yield a connection in a transaction. Database errors are raised as `PostgresDownError` or `ServiceError`."""
    engine = _get_engine(get_settings().require_database_url(), os.getpid())
    with _translate_errors(engine), engine.begin() as connection:
        connection.exec_driver_sql(
            _APPLY_TRANSACTION_SETTINGS, (json.dumps(_TRANSACTION_SETTINGS), json.dumps(_SUPERUSER_SETTINGS))
        )
        yield connection


@contextmanager
def connect_autocommit() -> Iterator[Connection]:
    """Yield a connection without a transaction or its settings, which cost more than a lookup by index.

    Use it only for short reads that send no record value and do not depend on the time zone.
    """
    engine = _get_engine(get_settings().require_database_url(), os.getpid())
    with _translate_errors(engine), engine.connect() as connection:
        yield connection.execution_options(isolation_level="AUTOCOMMIT")


@contextmanager
def _translate_errors(engine: Engine) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, psycopg.Error) as error:
        cause = getattr(error, "orig", error)
        if isinstance(cause, psycopg.errors.ReadOnlySqlTransaction):
            engine.dispose()  # after a failover, the pooled connections may lead to a standby
        raise (PostgresDownError if _is_outage(cause) else ServiceError)(_format_error(cause, engine)) from None


def get_current_time(db: Connection) -> datetime:
    """Return the database server's time, so that all hosts use the same clock."""
    current_time: datetime = db.execute(select(func.clock_timestamp())).scalar_one()
    return current_time


def _is_outage(error: Any) -> bool:
    if isinstance(error, psycopg.OperationalError):
        return not (error.sqlstate or "").startswith("54")  # SQLSTATE class 54: program limit exceeded
    return isinstance(error, _OUTDATED_SCHEMA_ERRORS | _PERMISSION_ERRORS | psycopg.InterfaceError)


def _format_error(error: Any, engine: Engine) -> str:
    """Return a message for `error`. A statement's error text can contain record values, so it is omitted."""
    if isinstance(error, _OUTDATED_SCHEMA_ERRORS):
        return "The database's schema is not current. Run: lookback migrate"
    if isinstance(error, psycopg.OperationalError) and error.sqlstate is None:
        return (
            f"Cannot reach Postgres at {engine.url.host}:{engine.url.port or 5432}: "
            f"{str(error).splitlines()[0]}. Check the server and LOOKBACK_DATABASE_URL."
        )
    message = f"Postgres returned an error: {type(error).__name__} (SQLSTATE {error.sqlstate})."
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return f"{message} The role in LOOKBACK_DATABASE_URL should own the database and its tables."
    if isinstance(error, psycopg.errors.ProtocolViolation):
        return f"{message} PgBouncer returns this when it has no server connection: see its log."
    return message


def apply_migrations(revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    with begin_transaction() as connection:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):  # SQL_ASCII stores UTF-8 bytes unchanged
            raise InputError(
                f"The database encoding must be UTF8 to store any id, got {encoding}. Create a UTF8 database."
            )
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("lookback").joinpath("migrations")).replace("%", "%%"))
        try:
            command.upgrade(config, revision)
        except CommandError as error:
            raise ServiceError(f"Cannot migrate: {error}. Is the database from a newer Lookback?") from None
