"""Checks that Redis keeps queued records, and removal of erased records from its files."""

import logging
import time
from typing import Any

import redis

from lookback.errors import InputError, LookbackError
from lookback.redis_queue.connection import RedisCommandError, connect_redis
from lookback.settings import get_settings

logger = logging.getLogger(__name__)

_REWRITE_TIMEOUT_SECONDS = 10  # for a rewrite that is already in progress


def _get_server_info() -> dict[str, Any] | None:
    """Return the reply to INFO, or None if the command is forbidden. Managed servers always forbid CONFIG."""
    try:
        with connect_redis() as client:
            return dict(client.info())
    except RedisCommandError:
        return None


def find_durability_risks() -> list[str]:
    """Return a message for each Redis setting that can lose records. Raise `RedisCommandError` if INFO is forbidden."""
    if (info := _get_server_info()) is None:
        raise RedisCommandError("Redis's persistence and eviction policy were not checked: its user may not run INFO.")
    risks = []
    is_replicated = info.get("connected_slaves") or info.get("role") == "slave"  # managed servers have no AOF
    if not (info.get("aof_enabled", True) or is_replicated):
        risks.append("Redis does not persist: a restart loses queued records. Set appendonly yes.")
    if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
        risks.append("Redis can evict a whole queue when it is full. Set maxmemory-policy noeviction.")
    return risks


def require_durability() -> None:
    """Raise `InputError` if Redis is known to be able to lose records, unless the settings allow that."""
    if get_settings().allow_redis_data_loss:
        return
    try:
        risks = find_durability_risks()
    except LookbackError as error:
        logger.warning("Redis not checked", extra={"problem": str(error)})
        return
    if risks:
        raise InputError(f"{' '.join(risks)} To accept the risk instead, set LOOKBACK_ALLOW_REDIS_DATA_LOSS=true.")


def rewrite_append_only_file() -> list[str]:
    """Start a rewrite of the append-only file, which contains every message pushed since the last rewrite.

    Return a message for each Redis file that can still contain deleted messages afterwards.
    """
    info, remaining_copies = _get_server_info() or {}, []
    if not info.get("aof_enabled", True):
        remaining_copies.append("If Redis saves snapshots, its last one can contain the records until the next BGSAVE.")
    elif not _start_rewrite():
        remaining_copies.append(
            "Redis refused BGREWRITEAOF, so its append-only file contains the records until its next rewrite. "
            "Ask its administrator to run that command."
        )
    if info.get("connected_slaves"):
        remaining_copies.append("The files of Redis's replicas can contain the records. Run BGREWRITEAOF on each.")
    return remaining_copies


def _start_rewrite() -> bool:
    """Return whether a new rewrite started. One that is in progress may have started before the deletion."""
    deadline = time.monotonic() + _REWRITE_TIMEOUT_SECONDS
    with connect_redis() as client:
        while True:
            try:
                client.bgrewriteaof()
            except redis.ResponseError as error:
                if "already in progress" not in str(error) or time.monotonic() > deadline:
                    return False
                time.sleep(0.1)
            else:
                return True
