"""Error handling that keeps a failure in one system or message from affecting the others."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lookback.database import engine, systems, task_failures
from lookback.database.engine import PostgresDownError
from lookback.errors import LookbackError
from lookback.redis_queue import RedisDownError

logger = logging.getLogger(__name__)

OUTAGE_ERRORS = (PostgresDownError, RedisDownError)
_MAX_FAILING_MESSAGES = 20  # more failures in one batch indicate a bug, so the batch stays in Redis


def list_system_names() -> list[str]:
    with engine.begin_transaction() as db:
        return systems.list_system_names(db)


@contextmanager
def isolate_errors(log_message: str, **log_fields: str) -> Iterator[None]:
    """Report and suppress any exception except `OUTAGE_ERRORS`, which affect every system and so propagate."""
    try:
        yield
    except OUTAGE_ERRORS:
        raise
    except Exception as error:
        report_failure(error, log_message, **log_fields)


def report_failure(error: Exception, log_message: str, **log_fields: str) -> None:
    """Log `error`, and count it for `lookback status` if Postgres is available."""
    # Only the messages of `OUTAGE_ERRORS` are known to contain no record values.
    if isinstance(error, OUTAGE_ERRORS):
        error_text = str(error)
        logger.error(log_message, extra={**log_fields, "problem": error_text})
    else:
        error_text = f"{type(error).__name__}: see the workers' log."
        logger.error(log_message, extra=log_fields, exc_info=error)
    with suppress(LookbackError), engine.begin_transaction() as db:
        task_failures.record_failure(db, f"{log_message} ({', '.join(log_fields.values())})", error_text)


def bisect_failing_messages(messages: list[bytes], process_messages: Callable[[list[bytes]], None]) -> list[bytes]:
    """Return the messages for which `process_messages` raises, found by bisection. All others are processed."""
    failing_messages, stack = [], [messages]
    while stack:
        chunk = stack.pop()
        try:
            process_messages(chunk)
        except (*OUTAGE_ERRORS, MemoryError):
            raise
        except Exception:
            if len(chunk) > 1:
                stack += [chunk[len(chunk) // 2 :], chunk[: len(chunk) // 2]]
                continue
            failing_messages += chunk
            if len(failing_messages) > _MAX_FAILING_MESSAGES:
                raise
            logger.error("message not indexed", exc_info=True)
    return failing_messages
