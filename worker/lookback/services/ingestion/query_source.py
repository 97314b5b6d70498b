"""The rows of an SQL query on another database, as the input of a push. No message contains a password."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from tempfile import TemporaryFile
from urllib.parse import quote

import msgspec
from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from lookback.config.values import normalize_field_name
from lookback.errors import InputError, ServiceError
from lookback.records.batch import Batch
from lookback.services.ingestion.push_sources import PushSource

_CHUNK_SIZE = 10_000
# A decimal is a number, because the separator in the text "1.234" would be ambiguous.
_encode_row = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


@contextmanager
def open_query_source(url: str, query: str, progress: Callable[[str], None]) -> Iterator[PushSource]:
    """Stream the rows of `query` to a temporary file, so that the database does not wait for Redis."""
    with TemporaryFile() as file:
        row_count = 0
        for messages in _iter_messages(_create_engine(url), query):
            file.writelines(message + b"\n" for message in messages)
            row_count += len(messages)
            progress(f"Fetched {row_count:,} rows")

        def read_batches() -> Iterator[Batch]:
            file.seek(0)
            while lines := list(islice(file, _CHUNK_SIZE)):
                yield [line[:-1] for line in lines]

        yield PushSource("The query's result", read_batches)


def _create_engine(url: str) -> Engine:
    try:
        parsed_url = make_url(url)
        if "@" in (parsed_url.host or "") or (parsed_url.host and "@" in (parsed_url.database or "")):
            raise ValueError("part of the password was parsed as the host")
    except (SQLAlchemyError, ValueError):
        raise InputError(
            "The source URL must have the form DIALECT://USER:PASSWORD@HOST/DATABASE. "
            "Percent-encode special characters in the password, such as %40 for @."
        ) from None
    if parsed_url.drivername in ("postgres", "postgresql"):
        parsed_url = parsed_url.set(drivername="postgresql+psycopg")
    try:
        return create_engine(parsed_url, poolclass=NullPool)
    except (SQLAlchemyError, ImportError, ValueError) as error:
        raise InputError(
            f"Cannot load the driver for {parsed_url.drivername}: {_describe_error(error, parsed_url)}. "
            "Install it in Lookback's environment, and name it in the URL, as in mysql+pymysql://."
        ) from None


def _iter_messages(engine: Engine, query: str) -> Iterator[list[bytes]]:
    """Yield chunks of rows as JSON objects. The transaction is rolled back."""
    try:
        connection = engine.connect()
    except (SQLAlchemyError, TypeError) as error:  # a driver raises TypeError for an unknown option in the URL
        raise ServiceError(f"Cannot connect to the source database: {_describe_error(error, engine.url)}.") from None
    try:
        with connection:
            # With `no_parameters`, a % or a colon in the query is literal.
            result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(query)
            names = list(result.keys())
            keys = list(map(normalize_field_name, names))
            if repeated_names := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
                raise InputError(f"--query returns several columns named {repeated_names[0]!r}. Rename them with AS.")
            for rows in result.partitions(_CHUNK_SIZE):
                yield [_encode_row(dict(zip(names, row, strict=True))) for row in rows]
    except SQLAlchemyError as error:
        raise InputError(f"--query failed, and nothing was pushed: {_describe_error(error, engine.url)}.") from None


def _describe_error(error: Exception, url: URL) -> str:
    """Return the first line of the driver's message, without the password and the options of `url`."""
    message = str(error.orig if isinstance(error, DBAPIError) else error)
    options = [value for values in url.normalized_query.values() for value in values]
    for secret in sorted(filter(None, [url.password, *options]), key=len, reverse=True):
        message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return message.strip().partition("\n")[0].rstrip(".")
