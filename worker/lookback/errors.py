"""User-facing exceptions. The CLI prints their message without a traceback and exits with `exit_status`."""

from collections.abc import Iterable
from difflib import get_close_matches


class LookbackError(Exception):
    exit_status = 1


class InputError(LookbackError):
    """A file, an argument or a setting is invalid."""

    exit_status = 2


class NotFoundError(InputError):
    """The system, run, finding or decision does not exist."""


class ConflictError(InputError):
    """The request is well-formed, but the state of its target does not allow it."""


class ProtectedReasonError(ConflictError):
    """A notice would give the protected `attributes` as reasons, and the operator has not confirmed that."""

    def __init__(self, message: str, attributes: list[str]) -> None:
        super().__init__(message)
        self.attributes = attributes


class ServiceError(LookbackError):
    """A server is unavailable, or an operation on it failed."""


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest match to `word` in `candidates`, or "" if none is close."""
    matches = get_close_matches(word, list(candidates), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
