"""The Python API that explains profiles and decisions from a system file, without a server."""

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

from lookback import pipeline
from lookback.analysis import AuditContext
from lookback.analysis.explanations.single_explanation import (
    explain_changed_decision,
    explain_logged_decision,
    explain_profile,
    require_explainer,
    resolve_model_name,
)
from lookback.analysis.scoring.call_budget import require_call_budget
from lookback.config import Bundle
from lookback.errors import InputError
from lookback.records.decision_log import DecisionLog
from lookback.records.record_keys import parse_record_id
from lookback.results.explanation import Explanation
from lookback.results.notice import Notice
from lookback.services.audits.file_audit import load_audit_context
from lookback.services.audits.file_input import RecordSource, iter_sources
from lookback.services.explanations.notices import build_notice, require_notice_spec
from lookback.settings import install_settings


class Explainer:
    """Loads a system once, and then explains each profile in milliseconds. An instance is thread-safe.

    The background is drawn from the system file's `reference` or, if there is none, from `log`.
    """

    @install_settings()
    def __init__(
        self, system: str | PathLike[str], *, log: RecordSource | None = None, model: str | None = None
    ) -> None:
        self.bundle, self._model_name, self._log = Bundle.load(Path(system)), model, log
        default_model = resolve_model_name(self.bundle.system, model)
        if log is None:
            self._context = build_record_context(self.bundle, [])
        else:
            self._context, _ = load_audit_context(self.bundle, log, None, None, {}, None)
        initialize_explainer(self._context, default_model)

    def explain(self, profile: Mapping[str, Any], *, recourse: bool = True, alternatives: bool = False) -> Explanation:
        """Explain `profile`. `alternatives` adds DiCE's counterfactuals, which takes tens of milliseconds."""
        reset_call_budgets(self._context)
        return explain_profile(self._context, profile, self._model_name, recourse=recourse, alternatives=alternatives)

    def explain_id(
        self,
        record_id: object,
        *,
        overrides: Mapping[str, Any] | None = None,
        recourse: bool = True,
        alternatives: bool = False,
    ) -> Explanation:
        """Explain the decision in `log` whose id is `record_id`, or its profile with the values in `overrides`."""
        if not self.bundle.system.log.id:
            raise InputError("Looking up a decision by id requires log.id in the system file.")
        reset_call_budgets(self._context)
        id_text = parse_record_id(self.bundle.system, str(record_id))
        options = {"recourse": recourse, "alternatives": alternatives}
        if overrides:
            return explain_changed_decision(self._context, id_text, overrides, self._model_name, **options)
        return explain_logged_decision(self._context, id_text, self._model_name, **options)

    @install_settings()
    def build_notice(
        self,
        record_id: object,
        *,
        addressee: Sequence[str] = (),
        issued_on: date | None = None,
        confirm_protected: bool = False,
    ) -> Notice:
        """Return the adverse-action notice for the decision `record_id` in `log`. See `notices.build_notice`."""
        require_notice_spec(self.bundle.system)
        if self._model_name is not None:
            raise InputError("A notice gives the reasons of the model that made the decision. Do not select a model.")
        explanation = self.explain_id(record_id, recourse=False)
        batches = (batch for _, batches in iter_sources(self._log, self.bundle.system) for batch in batches)
        return build_notice(
            self.bundle.system,
            self._context,
            explanation,
            batches,
            addressee=addressee,
            issued_on=issued_on,
            confirm_protected=confirm_protected,
        )

    def render_notice(self, notice: Notice, file_format: str = "pdf") -> bytes:
        """Render `notice` for the applicant. `file_format` is "pdf", "html" or "txt"."""
        from lookback.rendering.notice import render_notice

        return render_notice(notice, self.bundle, file_format)

    def pdf(self, explanation: Explanation) -> bytes:
        """Render `explanation` as a one-page PDF for the subject of the decision."""
        from lookback.rendering.explanation import render_explanation_pdf

        return render_explanation_pdf(explanation, self.bundle.system.report)


def explain(
    system: str | PathLike[str],
    profile: Mapping[str, Any],
    *,
    log: RecordSource | None = None,
    model: str | None = None,
    recourse: bool = True,
    alternatives: bool = False,
) -> Explanation:
    """Explain one profile. To explain several, reuse an `Explainer`."""
    return Explainer(system, log=log, model=model).explain(profile, recourse=recourse, alternatives=alternatives)


def build_record_context(bundle: Bundle, records: list[bytes]) -> AuditContext:
    """Return a context without a period, whose log holds only `records`."""
    log = DecisionLog.from_batches(bundle.system, [records])
    return pipeline.build_audit_context(bundle, log.load_partitions, None)


@require_call_budget()
def initialize_explainer(context: AuditContext, model_name: str) -> None:
    """Build the lazy SHAP method and search, so that the first explanation is as fast as later ones."""
    explainer = require_explainer(context, model_name)
    explainer.shap_explainer.compute_attributions(explainer.population[:1], explainer.population_scores[:1])
    _ = explainer.counterfactual_search


def reset_call_budgets(context: AuditContext) -> None:
    """Apply `max_calls` to each explanation separately. A long-running process would otherwise exhaust it."""
    for model in context.models.values():
        model.reset_call_budget()
