"""Whether an audit has the validation tables."""

from lookback.analysis.cohorts.outcomes import find_observed_decision_class
from lookback.analysis.context import AuditContext
from lookback.config import System

_MODEL_RISK_FRAMEWORKS = frozenset({"sr-11-7", "sr-26-2", "pra-ss1-23", "osfi-e-23"})


def is_validation_requested(system: System) -> bool:
    """Return whether the system file has `[validation]` or, without it, a key that only those tables use."""
    if system.validation:
        return system.validation.enabled
    has_override_fields = system.log.override_reason or system.log.override_by
    return bool(has_override_fields or _MODEL_RISK_FRAMEWORKS.intersection(system.frameworks))


def is_validated(cohort: AuditContext) -> bool:
    """Return whether the tables are requested, or are not disabled and only favourable decisions have outcomes."""
    system = cohort.system
    if system.validation or not (system.outcome and (system.score or system.models)):
        return is_validation_requested(system)
    return is_validation_requested(system) or find_observed_decision_class(cohort) == "favourable"
