"""The checksum of record bodies is a released format."""

from hashlib import sha256

from lookback.database.checksums import MultisetHash


def test_total_is_the_sum_of_the_keyed_digests_modulo_2_to_the_256():
    bodies = [b"x" * size for size in range(300)]
    expected_total = sum(int(sha256(b"key" + body).hexdigest(), 16) for body in bodies) % 2**256
    assert MultisetHash.from_chunks(b"key", [bodies[:7], [], bodies[7:]]) == MultisetHash(300, f"{expected_total:x}")
