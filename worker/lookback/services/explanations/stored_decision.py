"""Explains one decision that is stored in the database."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from sqlalchemy import Connection

from lookback import pipeline
from lookback.analysis import AuditContext
from lookback.analysis.cohorts.periods import load_reference
from lookback.analysis.explanations.single_explanation import explain_logged_decision
from lookback.config import Bundle, System
from lookback.database import engine, events, lookup, runs, systems
from lookback.database.record_reader import Snapshot
from lookback.errors import InputError, NotFoundError
from lookback.period import Period, get_day_start
from lookback.records.decision_log import DecisionLog
from lookback.records.record_keys import parse_record_id
from lookback.results.explanation import Explanation
from lookback.results.notice import Notice
from lookback.services.audits.run_inputs import StoredLog
from lookback.services.explanations.explainer import build_record_context
from lookback.services.explanations.notices import build_notice
from lookback.services.privacy.tombstones import compute_tombstone_hash
from lookback.settings import get_settings

_MAX_BATCH_NUMBER = 2**63 - 1


class StoredDecision(NamedTuple):
    explanation: Explanation
    context: AuditContext  # in which it was explained
    current_bundle: Bundle
    versions: list[bytes]  # of its record


def explain_stored_decision(
    system_name: str, record_id: str, model_name: str | None = None
) -> tuple[Explanation, Bundle]:
    """Return the explanation of the decision `record_id`, and the bundle that was used."""
    decision = load_stored_decision(
        system_name, record_id, model_name, actor=get_settings().actor, recourse=True, alternatives=True
    )
    return decision.explanation, decision.context.bundle


def build_stored_notice(
    system_name: str,
    record_id: str,
    *,
    actor: str | None = None,
    addressee: Sequence[str] = (),
    issued_on: date | None = None,
    confirm_protected: bool = False,
) -> tuple[Notice, Bundle]:
    """Return the adverse-action notice for `record_id`, and the current bundle, which words and renders it."""
    decision = load_stored_decision(
        system_name, record_id, None, actor=actor or get_settings().actor, action="write notice", recourse=False
    )
    notice = build_notice(
        decision.current_bundle.system,
        decision.context,
        decision.explanation,
        [decision.versions],
        addressee=addressee,
        issued_on=issued_on,
        confirm_protected=confirm_protected,
    )
    return notice, decision.current_bundle


def load_stored_decision(
    system_name: str,
    record_id: str,
    model_name: str | None,
    *,
    actor: str,
    action: str = "view decision",
    **options: bool,
) -> StoredDecision:
    """Load and explain the decision `record_id`. `options` are passed to `explain_row`.

    The event `action` is committed first, with a keyed hash of the id, even if there is no such decision.

    It is explained with the current bundle, unless its scoring configuration has changed since the decision was last
    audited and the audited bundle reproduces the decision.
    """
    with engine.begin_transaction() as connection:
        registered = systems.get_system(connection, system_name)
        record_id = parse_record_id(registered.system, record_id)
        id_hash = compute_tombstone_hash(registered.key, "id", record_id).hex()
        events.record_event(connection, registered.id, action, actor=actor, hash=id_hash)
    with engine.begin_transaction() as connection:
        bundle = systems.load_bundle(connection, registered.version_id)
        versions = lookup.list_record_versions(connection, registered.id, record_id) if record_id.isprintable() else []
        if (day := DecisionLog.from_batches(bundle.system, [versions]).get_time_span()) is None:
            raise NotFoundError(f"{system_name} has no stored decision {record_id!r}.")
        audited_bundle = _find_last_audited_bundle(connection, registered, day)

    def explain_with_bundle(bundle: Bundle) -> tuple[Explanation, AuditContext]:
        context = build_background_context(bundle, registered.id, versions, day)
        explanation = explain_logged_decision(context, record_id, model_name, **options)
        if context.period is None and _needs_log_precision(explanation):
            context = _build_period_context(bundle, registered.id, day)
            explanation = explain_logged_decision(context, record_id, model_name, **options)
        return explanation, context

    if model_name is None and audited_bundle and _get_scoring_config(audited_bundle) != _get_scoring_config(bundle):
        # Fall back to the current bundle if the audited one has no model, or one that was registered by mistake.
        with suppress(InputError):
            explanation, context = explain_with_bundle(audited_bundle)
            if explanation.logged and explanation.logged.reproduced:
                return StoredDecision(explanation, context, bundle, versions)
    return StoredDecision(*explain_with_bundle(bundle), bundle, versions)


def _needs_log_precision(explanation: Explanation) -> bool:
    """Return whether only coarse rounding could explain the difference between the logged score and the model's.

    One record does not show how the log is rounded: alone, a score of 0.7 would match anything from 0.65 to 0.8.
    """
    logged_score = explanation.logged.score if explanation.logged and not explanation.classes else None
    return logged_score is not None and not math.isclose(explanation.score, logged_score, rel_tol=1e-3, abs_tol=0.005)


def _find_last_audited_bundle(
    connection: Connection, registered: systems.RegisteredSystem, day: Period
) -> Bundle | None:
    start = get_day_start(day.start, registered.system.timezone)
    completed_runs = runs.list_completed_runs(connection, registered.id)
    covering_runs = [run for run in completed_runs if run.starts_at <= start < run.ends_at]
    last_run = max(covering_runs, key=lambda run: run.id, default=None)
    return systems.load_bundle(connection, last_run.version_id) if last_run else None


def _get_scoring_config(bundle: Bundle) -> object:
    """Return the parts of `bundle` that determine a score and whether it is favourable."""
    system = bundle.system
    files = [bundle.files[spec.file] for spec in system.models.values() if spec.file]
    return system.models, files, system.score, list(system.features)


def build_background_context(bundle: Bundle, system_id: int, record_versions: list[bytes], day: Period) -> AuditContext:
    """Return a context that holds `record_versions`, with the background of the audit of the period around `day`."""
    system = bundle.system
    context = build_record_context(bundle, record_versions)
    reference = load_reference(context)
    cutoffs = [system.score and system.score.favourable, *(spec.favourable for spec in system.models.values())]
    has_fixed_cutoffs = any(cutoffs) and all(cutoff.value is not None for cutoff in cutoffs if cutoff)
    has_complete_reference = reference and len(reference.features) == len(system.features)
    # Reading the whole period is slow, so do it only if the background or a cut-off depends on it.
    return context if has_complete_reference and has_fixed_cutoffs else _build_period_context(bundle, system_id, day)


def _build_period_context(bundle: Bundle, system_id: int, day: Period) -> AuditContext:
    stored_log = StoredLog(bundle.system, Snapshot(system_id, _MAX_BATCH_NUMBER), {})
    return pipeline.build_audit_context(bundle, stored_log.read_decisions, get_audit_period(bundle.system, day.start))


def get_audit_period(system: System, day: date) -> Period:
    return Period.from_date(day, system.schedule.every[0] if system.schedule else "month")
