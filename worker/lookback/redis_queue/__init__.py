"""Redis access: the record queues, the tombstone replicas and the server's persistence."""

from lookback.redis_queue.connection import RedisCommandError, RedisDownError, RedisFullError
from lookback.redis_queue.persistence import find_durability_risks, require_durability, rewrite_append_only_file
from lookback.redis_queue.record_queue import (
    MAX_BATCH_RECORDS,
    PendingBatch,
    RecordQueue,
    get_queue_lengths,
    poll_queues,
)
from lookback.redis_queue.tombstone_replica import TombstoneReplica

__all__ = [
    "MAX_BATCH_RECORDS",
    "PendingBatch",
    "RecordQueue",
    "RedisCommandError",
    "RedisDownError",
    "RedisFullError",
    "TombstoneReplica",
    "find_durability_risks",
    "get_queue_lengths",
    "poll_queues",
    "require_durability",
    "rewrite_append_only_file",
]
