"""Content-addressed storage of models, reference data and reports. Workers share no file system."""

import hashlib
from collections.abc import Mapping

from sqlalchemy import Connection, select
from sqlalchemy.dialects.postgresql import insert

from lookback.database.tables import blobs
from lookback.errors import ServiceError

CHUNK_BYTES = 32 << 20  # Postgres can store a 512 MB value, but cannot send it as text or dump it


class CorruptBlobError(ServiceError):
    """A blob's content does not match the SHA-256 digest that it is stored under."""


def write_blobs(db: Connection, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store `files` and return the SHA-256 digest of each, by name."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    for name in sorted(files, key=hashes.__getitem__):  # a consistent lock order prevents deadlocks
        for start in range(0, len(files[name]) + 1, CHUNK_BYTES):
            chunk = {"hash": hashes[name], "start": start, "data": files[name][start : start + CHUNK_BYTES]}
            db.execute(insert(blobs).values(chunk).on_conflict_do_nothing())
    return hashes


def read_blob(db: Connection, digest: str) -> bytes:
    query = select(blobs.c.data).where(blobs.c.hash == digest).order_by(blobs.c.start)
    data = b"".join(db.execute(query).scalars())
    if hashlib.sha256(data).hexdigest() != digest:
        raise CorruptBlobError(f"The stored file {digest[:12]} was edited or deleted: its SHA-256 does not match.")
    return data


def read_blobs(db: Connection, hashes: Mapping[str, str]) -> dict[str, bytes]:
    return {name: read_blob(db, digest) for name, digest in hashes.items()}
