"""The record queues, and the batches claimed from them but not yet stored."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import msgspec

from lookback.redis_queue import scripts
from lookback.redis_queue.connection import connect_redis
from lookback.settings import get_settings

MAX_BATCH_RECORDS = 25_000
# Redis's allocator unmaps each freed block of 8 MB or more, and its buffers grow by doubling. A larger batch therefore
# doubles Redis's CPU time with page faults. It would also overflow Postgres's default temp_buffers.
MAX_BATCH_BYTES = 3_800_000
MAX_COUNTED_ENTRIES = 10_000  # Redis can count the entries in a range of a stream only by returning them
STALL_SECONDS = 5
_POLL_SECONDS = 0.05
_MSGPACK_HEADER_SIZES = {0xD9: 2, 0xDA: 3, 0xDB: 5}  # of a MessagePack string, by its first byte


@dataclass(frozen=True)
class PendingBatch:
    token: bytes
    messages: list[bytes]

    @classmethod
    def from_msgpack(cls, token: bytes, packed: bytes) -> "PendingBatch":
        # Lua packs all bytes as MessagePack strings. They may not be UTF-8, so strip the header instead of decoding.
        raw_strings = map(bytes, msgspec.msgpack.decode(packed, type=list[msgspec.Raw]))
        return cls(token, [raw[_MSGPACK_HEADER_SIZES.get(raw[0], 1) :] for raw in raw_strings])


@dataclass(frozen=True)
class Backlog:
    message_count: int  # queued, or claimed and not yet stored
    age_seconds: float | None  # upper bound on the oldest message's age; None if the queue was never drained


class RecordQueue:
    """The queue of one system's decisions or outcomes, stored as a Redis list or stream."""

    def __init__(self, system_name: str, kind: str) -> None:
        self.key = f"lookback:{system_name}:{kind}"
        self._pending_key, self._claimed_at_key, self._emptied_at_key = (
            f"{self.key}:{suffix}" for suffix in ("open", "opened", "emptied")
        )
        self.script_keys = self.key, self._pending_key, self._claimed_at_key, self._emptied_at_key

    def push_messages(self, messages: list[bytes]) -> None:
        with connect_redis(self.key) as client:
            if client.type(self.key) != b"stream":
                client.rpush(self.key, *messages)
                return
            pipeline = client.pipeline(transaction=False)
            for message in messages:
                pipeline.xadd(self.key, {"record": message})
            pipeline.execute()

    def get_length(self) -> int:
        """Return the count of unclaimed messages."""
        with connect_redis(self.key) as client:
            return _get_queue_length(client, self.key)

    def get_backlog(self) -> Backlog:
        queue_length = self.get_length()
        with connect_redis(self.key) as client:
            pending = [[int(part) for part in token.split(b":")[:2]] for token in client.hkeys(self._pending_key)]
            start_times = [claimed_at for claimed_at, _ in pending]
            if queue_length:
                # List entries have no timestamp, but each was pushed after the list was last empty.
                if (emptied_at := client.get(self._emptied_at_key)) is None:
                    return Backlog(queue_length + sum(count for _, count in pending), None)
                start_times.append(int(emptied_at))
            return Backlog(
                queue_length + sum(count for _, count in pending),
                client.time()[0] - min(start_times) if start_times else 0,
            )

    def list_lagging_groups(self) -> list[str]:
        """Return the other consumer groups for which the stream retains entries that Lookback has claimed."""
        with connect_redis(self.key) as client:
            if client.type(self.key) != b"stream":
                return []
            if not (claimed_entries := client.xrange(self.key, "-", _get_cursor(client, self.key), count=1)):
                return []
            first_id = _parse_entry_id(claimed_entries[0][0])
            return [
                group["name"].decode(errors="replace")
                for group in client.xinfo_groups(self.key)
                if group["pending"] or _parse_entry_id(group["last-delivered-id"]) < first_id
            ]

    def claim_batch(self) -> PendingBatch | None:
        reply = self._run_script(scripts.CLAIM_BATCH, uuid4().hex, MAX_BATCH_RECORDS, MAX_BATCH_BYTES)
        return PendingBatch.from_msgpack(*reply) if reply else None

    def reclaim_expired_batch(self) -> PendingBatch | None:
        """Claim a pending batch whose lease has expired. Return None if there is none."""
        reply = self._run_script(scripts.RECLAIM_BATCH, int(get_settings().lease_duration.total_seconds()))
        return PendingBatch.from_msgpack(*reply) if reply else None

    def iter_stalled_batches(self) -> Iterator[PendingBatch]:
        """Yield each pending batch that its worker has not acknowledged `STALL_SECONDS` after claiming it.

        A batch that two workers store has the same records, but its messages are counted twice.
        """
        with connect_redis(self.key) as client:
            for token in client.hkeys(self._pending_key):
                age_seconds = max(0, client.time()[0] - int(token.partition(b":")[0]))
                deadline = time.monotonic() + STALL_SECONDS - age_seconds
                while time.monotonic() < deadline and client.hexists(self._pending_key, token):
                    time.sleep(_POLL_SECONDS)
                if packed := client.hget(self._pending_key, token):
                    yield PendingBatch.from_msgpack(token, packed)

    def acknowledge_batch(self, batch: PendingBatch) -> None:
        """Delete `batch` from Redis. Call this only after Postgres has committed it."""
        self._run_script(scripts.ACKNOWLEDGE_BATCH, batch.token)

    def _run_script(self, script: str, *arguments: object) -> Any:
        with connect_redis(self.key) as client:
            return client.eval(script, len(self.script_keys), *self.script_keys, *arguments)


def poll_queues(queues: Sequence[RecordQueue]) -> list[bool]:
    """Return whether each queue may have a batch to claim, in one round trip. Record that the others are empty."""
    keys = [key for queue in queues for key in queue.script_keys]
    with connect_redis() as client:
        return list(map(bool, client.eval(scripts.POLL_QUEUES, len(keys), *keys)))


def _parse_entry_id(entry_id: bytes) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split(b"-")))


def _get_cursor(client: Any, key: str | bytes) -> bytes:
    """Return the id of the last entry that Lookback has claimed from the stream at `key`."""
    last_delivered_ids = {group["name"]: group["last-delivered-id"] for group in client.xinfo_groups(key)}
    return bytes(last_delivered_ids.get(scripts.CURSOR_GROUP.encode(), b"0-0"))


def _get_queue_length(client: Any, key: str | bytes) -> int:
    """Return the count of unclaimed messages.

    It is an upper bound if a shared stream has at least `MAX_COUNTED_ENTRIES` entries on each side of the cursor.
    """
    if client.type(key) != b"stream":
        return int(client.llen(key))
    cursor, length = _get_cursor(client, key), int(client.xlen(key))
    claimed_count = len(client.xrange(key, "-", cursor, count=MAX_COUNTED_ENTRIES))
    if claimed_count == MAX_COUNTED_ENTRIES:
        unclaimed_count = len(client.xrange(key, b"(" + cursor, "+", count=MAX_COUNTED_ENTRIES))
        if unclaimed_count < MAX_COUNTED_ENTRIES:
            return unclaimed_count
    return length - claimed_count


def get_queue_lengths() -> dict[str, int]:
    """Return the length of each list and stream that matches `lookback:*`, including those of unregistered systems."""
    with connect_redis() as client:
        keys = {key for key_type in ("list", "stream") for key in client.scan_iter("lookback:*", 1000, key_type)}
        return {key.decode(errors="replace"): _get_queue_length(client, key) for key in sorted(keys)}
