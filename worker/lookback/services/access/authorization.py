"""Authorization of a principal for a system, or for the run or finding that belongs to one."""

from lookback.database import engine, runs, systems
from lookback.errors import NotFoundError
from lookback.services.access.roles import (
    ROLES_BY_PERMISSION,
    SYSTEM_NAME_PATTERN,
    AuthorizationError,
    Permission,
    Principal,
)
from lookback.services.reviews.findings import get_finding_row
from lookback.services.reviews.portfolio import ReportSummary

_MAX_RUN_ID_LENGTH = 10


def require_permission(principal: Principal, permission: Permission, system_name: str | None = None) -> None:
    if not principal.has_permission(permission, system_name):
        scope = "" if system_name is None else " on this system"
        raise AuthorizationError(f"This requires the role {' or '.join(ROLES_BY_PERMISSION[permission])}{scope}.")


def authorize_system(principal: Principal, permission: Permission, system_name: str) -> str:
    """Return `system_name`. The error for a system outside the principal's does not say whether it is registered."""
    require_permission(principal, permission, system_name)
    if not (SYSTEM_NAME_PATTERN.fullmatch(system_name) and _is_registered(system_name)):
        raise NotFoundError("No system of this name is registered.")
    return system_name


def authorize_run(principal: Principal, permission: Permission, run_id: str) -> str:
    """Return the name of the run's system. A run that the principal cannot read is reported as missing."""
    is_well_formed = run_id.isascii() and run_id.isdecimal() and len(run_id) <= _MAX_RUN_ID_LENGTH
    with engine.begin_transaction() as db:
        run = runs.find_run(db, int(run_id)) if is_well_formed else None
    return _authorize_owner(principal, permission, run.name if run else None, "run")


def authorize_finding(principal: Principal, permission: Permission, finding_id: str) -> str:
    """Return the name of the finding's system. A finding that the principal cannot read is reported as missing."""
    try:
        with engine.begin_transaction() as db:
            system_name = get_finding_row(db, finding_id).name
    except NotFoundError:
        system_name = None
    return _authorize_owner(principal, permission, system_name, "finding")


def can_read_report(principal: Principal, report: ReportSummary) -> bool:
    """Return whether `principal` may read the documents of `report`, and not only its verdicts.

    A superseded or filtered report, subtracted from the period's current one, can disclose a few people's decisions.
    """
    permission = Permission.REVIEW if report.superseded_by or report.where else Permission.READ
    return principal.has_permission(permission, report.system)


def require_report_access(principal: Principal, report: ReportSummary) -> None:
    if not can_read_report(principal, report):
        raise AuthorizationError("A superseded or filtered report requires the role reviewer on this system.")


def _is_registered(system_name: str) -> bool:
    with engine.connect_autocommit() as db:
        return bool(systems.list_system_names(db, [system_name]))


def _authorize_owner(principal: Principal, permission: Permission, system_name: str | None, noun: str) -> str:
    if system_name is None or not any(
        principal.has_permission(candidate, system_name) for candidate in (permission, Permission.READ)
    ):
        raise NotFoundError(f"There is no such {noun}.")
    require_permission(principal, permission, system_name)
    return system_name
