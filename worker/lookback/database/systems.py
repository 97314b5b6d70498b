"""Registered systems, and the versions of their system files."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from lookback.config import Bundle, System
from lookback.config.bundle import parse_system
from lookback.database import blobs, engine, tables
from lookback.database.tables import system_versions, systems
from lookback.errors import InputError, format_suggestion

_parse_system_cached = lru_cache(maxsize=1024)(partial(parse_system, is_stored=True))


@dataclass(frozen=True)
class RegisteredSystem:
    """A registered system with its latest version."""

    id: int
    version_id: int
    digest: str
    system: System
    registered_at: datetime  # of its first version
    cadences: dict[str, str]
    swept_to: datetime | None
    expired_before: datetime | None
    key: bytes = field(repr=False)


def list_system_names(db: Connection, scope: Collection[str] | None = None) -> list[str]:
    """Return the names of the registered systems in `scope`, sorted. None is every system."""
    query = select(systems.c.name).order_by(systems.c.name)
    return list(db.execute(query if scope is None else query.where(systems.c.name.in_(scope))).scalars())


def list_systems(db: Connection) -> list[Row[Any]]:
    return list(db.execute(select(systems).order_by(systems.c.name)))


def list_latest_versions(db: Connection, names: Collection[str] | None) -> list[Row[Any]]:
    """Return the rows of the systems called `names`, or of all if it is None, each with its latest version."""
    versions = system_versions.alias()
    latest_id = select(func.max(versions.c.id)).where(versions.c.system_id == systems.c.id).scalar_subquery()
    query = (
        select(systems, system_versions.c.id.label("version_id"), system_versions.c.digest, system_versions.c.text)
        .join_from(systems, system_versions, system_versions.c.id == latest_id)
        .order_by(systems.c.name)
    )
    return list(db.execute(query if names is None else query.where(systems.c.name.in_(names))))


def find_system(db: Connection, name: str, fallback: System | None = None) -> RegisteredSystem | None:
    """Return the system called `name`, or None. `fallback` replaces a stored system file that fails validation."""
    rows = list_latest_versions(db, [name])
    return build_registered_system(rows[0], fallback) if rows else None


def build_registered_system(row: Row[Any], fallback: System | None = None) -> RegisteredSystem:
    """Parse a row of `list_latest_versions`."""
    try:
        system = _parse_system_cached(row.text)
    except InputError:
        if fallback is None:
            raise
        system = fallback
    return RegisteredSystem(
        row.id,
        row.version_id,
        row.digest,
        system,
        row.registered_at,
        row.cadences,
        row.swept_to,
        row.expired_before,
        row.key,
    )


def get_system(db: Connection, name: str) -> RegisteredSystem:
    if (registered := find_system(db, name)) is None:
        raise _build_unknown_system_error(db, name)
    return registered


def get_system_id(db: Connection, name: str) -> int:
    system_id: int | None = db.execute(select(systems.c.id).where(systems.c.name == name)).scalar()
    if system_id is None:
        raise _build_unknown_system_error(db, name)
    return system_id


def get_cadences(db: Connection, system_id: int) -> list[str]:
    return list(db.execute(select(systems.c.cadences).where(systems.c.id == system_id)).scalar_one())


def _build_unknown_system_error(db: Connection, name: str) -> InputError:
    hint = format_suggestion(name, list_system_names(db)) or " Run: lookback register SYSTEM.toml"
    return InputError(f"No system {name!r} is registered.{hint}")


def lock_system(db: Connection, system_id: int) -> None:
    """Block the system's new runs, holds and deletions until this transaction ends. Ingestion is not blocked."""
    db.execute(select(systems.c.id).where(systems.c.id == system_id).with_for_update(key_share=True))


def try_lock_system(db: Connection, system_id: int) -> bool:
    """Take the lock of `lock_system` and return True, or return False if another transaction holds it."""
    query = select(systems.c.id).where(systems.c.id == system_id).with_for_update(key_share=True, skip_locked=True)
    return db.execute(query).first() is not None


def update_system(db: Connection, system_id: int, **values: Any) -> None:
    db.execute(update(systems).where(systems.c.id == system_id).values(**values))


def add_version(db: Connection, bundle: Bundle, stored_bundle: Bundle | None = None) -> int:
    """Store a new version and return the system id. `stored_bundle` is `bundle` without erased reference rows."""
    stored_bundle, name, schedule = stored_bundle or bundle, bundle.system.name, bundle.system.schedule
    db.execute(insert(systems).values(name=name, key=secrets.token_bytes(32), cadences={}).on_conflict_do_nothing())
    row = db.execute(select(systems).where(systems.c.name == name)).one()
    now = engine.get_current_time(db).isoformat()
    update_system(
        db,
        row.id,
        cadences={cadence: row.cadences.get(cadence, now) for cadence in (schedule.every if schedule else ())},
    )
    db.execute(
        insert(system_versions).values(system_id=row.id, digest=bundle.digest, **_store_contents(db, stored_bundle))
    )
    return int(row.id)


def list_version_ids(db: Connection, system_id: int) -> list[int]:
    return list(db.execute(select(system_versions.c.id).where(system_versions.c.system_id == system_id)).scalars())


def get_version(db: Connection, version_id: int) -> Row[Any]:
    return db.execute(select(system_versions).where(system_versions.c.id == version_id)).one()


def load_bundle(db: Connection, version_id: int, *, models_only: bool = False) -> Bundle:
    """`models_only` omits the other files, such as the reference data."""
    version = get_version(db, version_id)
    system = _parse_system_cached(version.text)
    # Iterate in the system file's order, because JSONB does not preserve key order.
    names = [spec.file for spec in system.models.values() if spec.file] if models_only else system.files
    return Bundle(system, version.text, {name: blobs.read_blob(db, version.files[name]) for name in names})


def replace_version_contents(db: Connection, version_id: int, stored_bundle: Bundle) -> None:
    """Replace a version's text and files after an erasure, and delete the blobs that became unreferenced."""
    previous_digests = set(get_version(db, version_id).files.values())
    db.execute(
        update(system_versions).where(system_versions.c.id == version_id).values(**_store_contents(db, stored_bundle))
    )
    referenced_digests = {
        digest for files in db.execute(select(system_versions.c.files)).scalars() for digest in files.values()
    }
    db.execute(delete(tables.blobs).where(tables.blobs.c.hash.in_(previous_digests - referenced_digests)))


def _store_contents(db: Connection, stored_bundle: Bundle) -> dict[str, Any]:
    return {
        "stored_digest": stored_bundle.digest,
        "text": stored_bundle.text,
        "files": blobs.write_blobs(db, stored_bundle.files),
    }
