"""Order-independent checksums of the records that a run read."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct, field

_MODULUS = 1 << 256


class MultisetHash(Struct):
    """The count of record bodies and the sum of their keyed hashes, in hexadecimal.

    The hash is additive: after an erasure, the remaining records plus the erased ones equal the run's input.
    """

    count: int = 0
    total: str = "0"

    def __add__(self, other: "MultisetHash") -> "MultisetHash":
        return MultisetHash(self.count + other.count, f"{(int(self.total, 16) + int(other.total, 16)) % _MODULUS:x}")

    @classmethod
    def from_chunks(cls, key: bytes, chunks: Iterable[list[bytes]]) -> "MultisetHash":
        multiset_hash = cls()
        for bodies in chunks:
            multiset_hash += cls(len(bodies), f"{_sum_keyed_digests(key, bodies):x}")
        return multiset_hash


def _sum_keyed_digests(key: bytes, bodies: list[bytes]) -> int:
    """Return the sum of SHA-256(`key` + body) as big-endian integers. NumPy sums their 32-bit words."""
    import numpy as np

    words = np.frombuffer(b"".join([sha256(key + body).digest() for body in bodies]), ">u4").reshape(-1, 8)
    word_sums: list[int] = words.sum(axis=0, dtype=np.uint64).tolist()
    return sum(word_sum << 32 * index for index, word_sum in enumerate(reversed(word_sums)))


class InputChecksum(Struct):
    """The hashes of the bodies that were read for one period, from `start` up to `end`."""

    start: datetime
    end: datetime
    tallies: dict[str, MultisetHash] = field(default_factory=dict)  # by table: "records" and "outcomes"

    def __getitem__(self, table: str) -> MultisetHash:
        return self.tallies.get(table, MultisetHash())

    def hash_chunks(self, table: str, key: bytes, chunks: Iterable[list[bytes]]) -> Iterator[list[bytes]]:
        """Yield `chunks` unchanged, adding each to the hash of `table`."""
        for bodies in chunks:
            self.tallies[table] = self[table] + MultisetHash.from_chunks(key, [bodies])
            yield bodies

    def to_summary(self) -> dict[str, Any]:
        """Return the count and digest of each table, for the report's manifest."""
        return {
            table: {"count": multiset_hash.count, "digest": compute_digest(multiset_hash)}
            for table, multiset_hash in self.tallies.items()
        }


InputChecksums = dict[str, InputChecksum]  # by period label


def deserialize_checksums(serialized: Mapping[str, Any] | None) -> InputChecksums:
    return msgspec.convert(serialized or {}, InputChecksums)


def serialize_checksums(checksums: InputChecksums) -> dict[str, Any]:
    serialized: dict[str, Any] = msgspec.to_builtins(checksums)
    return serialized


def compute_digest(value: Any) -> str:
    return sha256(json.dumps(msgspec.to_builtins(value), sort_keys=True).encode()).hexdigest()
