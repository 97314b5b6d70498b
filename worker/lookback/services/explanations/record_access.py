"""A remote user's access to one stored decision. Each call is an event, and its errors omit the record's values."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from lookback.analysis import AuditContext
from lookback.analysis.explanations.single_explanation import explain_changed_decision
from lookback.config import Bundle, System
from lookback.database import engine, systems
from lookback.results.explanation import Explanation
from lookback.results.notice import Notice
from lookback.services.explanations.redaction import redact_errors
from lookback.services.explanations.stored_decision import build_stored_notice, load_stored_decision


def look_up_decision(
    system_name: str,
    record_id: str,
    *,
    actor: str,
    overrides: Mapping[str, Any] | None = None,
    model: str | None = None,
    alternatives: bool = False,
) -> tuple[Explanation, AuditContext]:
    """Explain the decision `record_id`, or its profile with the features in `overrides`. Also return its context."""
    with redact_errors(_get_system(system_name)):
        if not overrides:
            decision = load_stored_decision(
                system_name, record_id, model, actor=actor, recourse=True, alternatives=alternatives
            )
            return decision.explanation, decision.context
        decision = load_stored_decision(system_name, record_id, model, actor=actor, recourse=False)
        assert decision.explanation.logged is not None
        stored_id = decision.explanation.logged.id
        explanation = explain_changed_decision(decision.context, stored_id, overrides, model, alternatives=alternatives)
        return explanation, decision.context


def issue_notice(
    system_name: str,
    record_id: str,
    *,
    actor: str,
    addressee: Sequence[str] = (),
    issued_on: date | None = None,
    confirm_protected: bool = False,
) -> tuple[Notice, Bundle]:
    """Return the adverse-action notice for `record_id`, and the bundle that renders it."""
    with redact_errors(_get_system(system_name)):
        return build_stored_notice(
            system_name,
            record_id,
            actor=actor,
            addressee=addressee,
            issued_on=issued_on,
            confirm_protected=confirm_protected,
        )


def _get_system(system_name: str) -> System:
    with engine.begin_transaction() as db:
        return systems.get_system(db, system_name).system
