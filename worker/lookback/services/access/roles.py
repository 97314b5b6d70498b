"""Roles, their permissions, and the principal that holds them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from lookback.errors import InputError, LookbackError

SYSTEM_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")


class Role(StrEnum):
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    UNDERWRITER = "underwriter"
    OPERATOR = "operator"
    EMITTER = "emitter"


class Permission(StrEnum):
    SIGNED_IN = "signed_in"  # routes that hold no system's data
    READ = "read"  # systems, runs, reports, findings and metrics
    REVIEW = "review"  # responses, sign-offs, and superseded or filtered reports
    OPERATE = "operate"  # starting runs; health, rejects and events
    VIEW_RECORD = "view_record"  # a stored decision, and its notice
    EXPLAIN = "explain"  # a profile that the caller supplies
    SEND = "send"  # decisions and outcomes


ROLES_BY_PERMISSION = {
    Permission.SIGNED_IN: tuple(Role),
    Permission.READ: (Role.VIEWER, Role.REVIEWER, Role.OPERATOR),
    Permission.REVIEW: (Role.REVIEWER,),
    Permission.OPERATE: (Role.OPERATOR,),
    Permission.VIEW_RECORD: (Role.UNDERWRITER,),
    Permission.EXPLAIN: (Role.UNDERWRITER, Role.EMITTER),
    Permission.SEND: (Role.EMITTER,),
}


class AuthenticationError(LookbackError):
    """There is no credential, or it is unknown, expired or revoked."""


class AuthorizationError(LookbackError):
    """The principal lacks a permission."""


@dataclass(frozen=True)
class Grant:
    role: Role
    systems: tuple[str, ...] | None = None  # None is every system, including those registered later

    def __str__(self) -> str:
        return self.role if self.systems is None else f"{self.role}:{','.join(self.systems)}"


@dataclass(frozen=True)
class Principal:
    name: str  # the actor in events, responses and sign-offs
    grants: tuple[Grant, ...]

    def get_system_names(self, permission: Permission) -> frozenset[str] | None:
        """Return the systems on which the principal has `permission`. None is every system."""
        scopes = [grant.systems for grant in self.grants if grant.role in ROLES_BY_PERMISSION[permission]]
        return None if None in scopes else frozenset(name for scope in scopes for name in scope or ())

    def has_permission(self, permission: Permission, system_name: str | None = None) -> bool:
        """Return whether the principal has `permission` on `system_name` or, if that is None, on any system."""
        names = self.get_system_names(permission)
        return names is None or (bool(names) if system_name is None else system_name in names)


def build_grants(roles: Iterable[str], system_names: Iterable[str] | None = None) -> tuple[Grant, ...]:
    """Return a grant of each of `roles` on `system_names`. None is every system."""
    scope = None if system_names is None else tuple(sorted(set(system_names)))
    for name in scope or ():
        if not SYSTEM_NAME_PATTERN.fullmatch(name):
            raise InputError(f"{name!r} is not a system name, which has only letters, digits, _ and -.")
    roles = list(dict.fromkeys(roles))
    for role in roles:
        if role not in tuple(Role):
            raise InputError(f"The role must be one of {', '.join(Role)}, got {role!r}.")
    return tuple(Grant(Role(role), scope) for role in roles)


def parse_grant(text: str) -> Grant:
    """Parse ROLE or ROLE:SYSTEM,SYSTEM, the form of `str(grant)`."""
    role, separator, names = text.partition(":")
    return build_grants([role.strip()], map(str.strip, names.split(",")) if separator else None)[0]
