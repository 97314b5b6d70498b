"""Intake of the records in a request's body, for emitters that cannot use Redis."""

import math
import re
import time
from dataclasses import dataclass

from lookback.errors import InputError, ServiceError
from lookback.records.kinds import Kind
from lookback.records.parsing.messages import MAX_RECORD_BYTES, MAX_RECORD_DEPTH, decode_messages, split_message
from lookback.redis_queue import RecordQueue, RedisFullError, require_durability
from lookback.services.ingestion.backpressure import ThrottledWriter
from lookback.services.ingestion.push import get_receiving_system

MAX_RECORDS_PER_REQUEST = 100_000
_FULL_REDIS_TIMEOUT_SECONDS = 2
_DURABILITY_CHECK_INTERVAL_SECONDS = 10
_EMPTY_ARRAY_PATTERN = re.compile(rb"\s*\[\s*]\s*")


class IntakeRefusedError(ServiceError):
    """Redis is full or can lose records. The emitter should keep the records, and send them again later."""


@dataclass(frozen=True)
class IntakeReceipt:
    accepted: int  # messages that Redis holds
    malformed: int  # those of them that are not a JSON object within the limits, and will be stored as rejects


class RecordIntake:
    def __init__(self) -> None:
        self._durability_checked_at = -math.inf

    def push_body(self, system_name: str, kind: Kind, body: bytes) -> IntakeReceipt:
        """Queue each record of `body` unchanged for a registered system. Return once Redis has them all."""
        if kind == "outcomes":  # every system takes decisions
            get_receiving_system(system_name, kind)
        messages = [] if _EMPTY_ARRAY_PATTERN.fullmatch(body) else split_message(body)
        if len(messages) > MAX_RECORDS_PER_REQUEST:
            raise InputError(f"A request takes at most {MAX_RECORDS_PER_REQUEST:,} records, got {len(messages):,}.")
        malformed_count = decode_messages(messages)[0].count(None)
        if messages and malformed_count == len(messages):
            raise InputError(
                "The body has no record. Send one JSON object, an array of objects or JSON lines, in UTF-8. A record "
                f"has at most {MAX_RECORD_BYTES:,} bytes and {MAX_RECORD_DEPTH} levels."
            )
        self._check_durability()
        writer = ThrottledWriter(
            RecordQueue(system_name, kind), len(messages), lambda step: None, _FULL_REDIS_TIMEOUT_SECONDS
        )
        try:
            writer.push_messages(messages)
        except RedisFullError as error:
            raise IntakeRefusedError(str(error)) from None
        return IntakeReceipt(len(messages), malformed_count)

    def _check_durability(self) -> None:
        if time.monotonic() - self._durability_checked_at > _DURABILITY_CHECK_INTERVAL_SECONDS:
            try:
                require_durability()
            except InputError as error:
                raise IntakeRefusedError(str(error)) from None
            self._durability_checked_at = time.monotonic()
