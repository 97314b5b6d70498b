"""Logging as JSON lines on standard error, with no record values and no passwords.

An exception's message can contain record values, so only its class and stack frames are logged. Libraries pass such
messages as log arguments, so arguments are interpolated only for Lookback's own loggers.
"""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_MAX_TRACE_FRAMES = 12


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
        }
        package = record.name.partition(".")[0]
        if package == "lookback":
            entry["event"] = record.getMessage()
            entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        else:
            if package in ("celery", "kombu") and record.args and isinstance(record.msg, str):
                entry["event"] = record.msg.strip()  # the format string, without its arguments
            entry["place"] = _format_location(record.pathname, record.lineno, record.funcName)
        if record.exc_info and (error := record.exc_info[1]):
            frames = [
                _format_location(frame.f_code.co_filename, line_number, frame.f_code.co_name)
                for frame, line_number in traceback.walk_tb(error.__traceback__)
            ]
            entry |= {"error": type(error).__name__, "trace": frames[-_MAX_TRACE_FRAMES:]}
        return json.dumps(entry, default=str)


def _format_location(file_path: str, line_number: int, function_name: str) -> str:
    return f"{'/'.join(PurePath(file_path).parts[-3:])}:{line_number} {function_name}"


def configure_logging(application_level: int, library_level: int) -> None:
    """Log at `application_level` and above for Lookback's loggers, and at `library_level` and above for others."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLinesFormatter())
    logging.basicConfig(level=library_level, handlers=[handler], force=True)
    logging.captureWarnings(True)  # a warning's message can also contain record values
    logging.getLogger("lookback").setLevel(application_level)
