"""The copy of each system's tombstones in Redis, which survives a restore of Postgres."""

from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256

from lookback.redis_queue.connection import connect_redis

# At maxmemory, Redis rejects a script whose first write may allocate memory, so the first write is a delete.
_ADD_TO_HASH_SCRIPT = """
redis.call('HDEL', KEYS[1], '')
for i = 1, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
"""


class TombstoneReplica:
    """A copy in Redis of a system's tombstone hashes. `hash_key` is stored only in Postgres."""

    def __init__(self, system_name: str, hash_key: bytes) -> None:
        # The same system name in another database has a different `hash_key`, and must not share these hashes.
        self.key = f"lookback:{system_name}:erased:{sha256(hash_key).hexdigest()[:8]}"

    def add_tombstones(self, erased_at: Mapping[bytes, datetime]) -> None:
        pairs = [part for digest, erasure_time in erased_at.items() for part in (digest, erasure_time.isoformat())]
        with connect_redis(self.key) as client:
            client.eval(_ADD_TO_HASH_SCRIPT, 1, self.key, *pairs)

    def read_tombstones(self) -> dict[bytes, datetime]:
        with connect_redis(self.key) as client:
            return {
                digest: datetime.fromisoformat(erasure_time.decode())
                for digest, erasure_time in client.hgetall(self.key).items()
            }
