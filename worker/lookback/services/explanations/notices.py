"""Builds the adverse-action notice for one logged decision."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime

from lookback.analysis import AuditContext
from lookback.analysis.explanations.adverse_action import AdverseAction, determine_adverse_action
from lookback.analysis.scoring.call_budget import require_call_budget
from lookback.compliance.notice_wording import format_notice_date, format_reason, get_action_text, to_party
from lookback.config import System
from lookback.config.notice import NoticeSpec
from lookback.errors import InputError, ProtectedReasonError
from lookback.explainability.explainer import MAX_PRINCIPAL_REASONS
from lookback.explainability.shap_values import REMOTE_BACKGROUND_SIZE
from lookback.formatting import format_list, replace_unprintable
from lookback.records.batch import Batch
from lookback.records.record_lookup import find_record
from lookback.results.explanation import Explanation
from lookback.results.notice import Notice, NoticeContent
from lookback.services.explanations.notice_record import NoticeRecord

_NOTICE_DEADLINE_DAYS = 30  # 12 CFR 1002.9(a)(1)


def require_notice_spec(system: System) -> NoticeSpec:
    if system.notice is None:
        raise InputError(
            "A notice requires a [notice] table in the system file, with creditor, federal_agency, action, "
            "reporting_agencies and other_source. See docs/notices.md."
        )
    return system.notice


@require_call_budget()
def build_notice(
    system: System,
    context: AuditContext,
    explanation: Explanation,
    batches: Iterable[Batch],
    *,
    addressee: Sequence[str] = (),
    issued_on: date | None = None,
    confirm_protected: bool = False,
) -> Notice:
    """Return the notice for the logged decision of `explanation`, whose record is in `batches`.

    `system` is the current version, which may be later than that of `context`. `addressee` replaces the lines from the
    record, and `issued_on` defaults to today. Raise `ProtectedReasonError` if a protected attribute is a principal
    reason, unless `confirm_protected`, and `InputError` if there must be no notice or an item is missing.
    """
    spec, action = require_notice_spec(system), determine_adverse_action(context, explanation)
    logged, issued_on = action.decision, issued_on or datetime.now(system.timezone).date()
    attributes = _list_protected_attributes(system, action)
    if attributes and not confirm_protected:
        raise ProtectedReasonError(
            f"The principal reasons for decision {logged.id!r} include a protected attribute: "
            f"{format_list(attributes)}. No notice was written. The notice must give that reason and no substitute, "
            "so have counsel review the decision. To write it as it is, pass --confirm-protected.",
            attributes,
        )
    if (selected := find_record(system, batches, logged.id, list(spec.record_fields.values()))) is None:
        raise InputError(f"The record of decision {logged.id!r} changed while it was read. Try again.")
    if selected.is_ambiguous:
        raise InputError(
            f"Decision {logged.id!r} has different versions with the same revision and time, so the final one is "
            "unknown. Log it again with a later time or a higher log.revision."
        )
    record = NoticeRecord(system, spec, logged.id, selected.fields)
    agencies = record.read_reporting_agencies()
    reasons = list(dict.fromkeys(format_reason(spec, reason) for reason in action.reasons))
    if len(reasons) > MAX_PRINCIPAL_REASONS:
        raise InputError(
            f"Decision {logged.id!r} has {len(reasons)} logged reasons, and a notice gives at most "
            f"{MAX_PRINCIPAL_REASONS}. Log only the principal ones in the fields that log.reasons names."
        )
    content = NoticeContent(
        creditor=to_party(spec.creditor),
        date=format_notice_date(spec, issued_on),
        addressee=list(map(replace_unprintable, addressee or record.read_addressee())),
        reference=replace_unprintable(logged.id),
        action=get_action_text(spec, logged.decision),
        reasons=reasons,
        consumer_report_statement=spec.statements.consumer_report if agencies else None,
        reporting_agencies=list(map(to_party, agencies)),
        credit_score=record.read_credit_score(agencies),
        other_source_statement=spec.statements.other_source if spec.other_source else None,
        ecoa_statement=spec.statements.ecoa,
        federal_agency=to_party(spec.federal_agency),
    )
    warnings = _check_timing(action, issued_on)
    if selected.is_conflicting:
        warnings.append("The log has several versions of this decision. The notice uses the one with the latest time.")
    if explanation.background <= REMOTE_BACKGROUND_SIZE and not action.is_override:
        warnings.append(
            f"The reasons come from SHAP values on only {explanation.background} background rows, so "
            "features of similar weight may be in the wrong order. Compare their values with lookback explain."
        )
    if action.unconfirmed_logged_reasons:
        warnings.append(
            "The notice gives the model's principal reasons. It omits these logged reasons, which are not among them: "
            f"{format_list(action.unconfirmed_logged_reasons)}."
        )
    if spec.reporting_agencies and not agencies:
        warnings.append("The record names no reporting agency, so the notice mentions no consumer report.")
    elif spec.credit_score and not content.credit_score:
        warnings.append("The record has no credit score, so the notice discloses none.")
    return Notice(
        content=content,
        issued_on=issued_on,
        reason_source="log" if action.is_override else "model",
        protected_attributes=attributes,
        warnings=warnings,
    )


def _list_protected_attributes(system: System, action: AdverseAction) -> list[str]:
    """Return the attributes among the reasons, including any that `system` declared after the decision's audit."""
    features = {reason.feature for reason in action.reasons}
    declared = [name for name in system.protected if features.intersection(system.get_source_features(name))]
    detected = [name for reason in action.reasons for name in reason.protected_attributes]
    return list(dict.fromkeys([*detected, *declared]))


def _check_timing(action: AdverseAction, issued_on: date) -> list[str]:
    """Return a warning if the notice is late. Raise `InputError` if it predates the decision."""
    if not action.decision.time:
        return []
    decided_on = date.fromisoformat(action.decision.time[:10])
    if (elapsed_days := (issued_on - decided_on).days) < 0:
        raise InputError(f"The notice's date, {issued_on}, is before the decision's, {decided_on}. Set --notice-date.")
    if elapsed_days <= _NOTICE_DEADLINE_DAYS:
        return []
    return [
        f"The notice is dated {elapsed_days:,} days after the decision. Regulation B allows "
        f"{_NOTICE_DEADLINE_DAYS} days from the complete application."
    ]
