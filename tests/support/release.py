"""Helpers for the tests of compatibility with release 0.1.0."""

import lzma
from functools import cache
from pathlib import Path

import msgspec

from tests.support.service import connect_redis, execute_sql

FIXTURES = Path(__file__).parents[1] / "integration" / "fixtures"


@cache
def read_released_dump():
    return lzma.decompress((FIXTURES / "released_database.sql.xz").read_bytes()).decode()


def restore_released_database():
    """Replace the test database with the dump of release 0.1.0, without migrating it."""
    execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    execute_sql(read_released_dump())


def restore_released_redis():
    """Add the keys that release 0.1.0 had in Redis when its database was dumped."""
    with connect_redis() as client:
        for command in msgspec.msgpack.decode(lzma.decompress((FIXTURES / "released_redis.msgpack.xz").read_bytes())):
            client.execute_command(*command)
