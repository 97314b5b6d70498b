"""Feature importance, the features behind score gaps between groups, and the accuracy of logged reasons."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.explanations.explainers import get_active_explainers
from lookback.analysis.explanations.sampled_explanations import compute_sample_attributions
from lookback.analysis.scoring.scores import MISSING_MODEL
from lookback.analysis.subjects import count_subjects
from lookback.checks.explanation.disparity_drivers import measure_disparity_drivers
from lookback.checks.explanation.importance import build_method_series, measure_importance
from lookback.checks.explanation.reasons import (
    measure_first_reasons,
    measure_logged_protected_reasons,
    measure_protected_reasons,
    measure_reason_agreement,
)
from lookback.results import MIN_CELL_SIZE

_MISSING_DECISIONS = "decisions that the model can score, on at least ten people"


def compute_measures(context: AuditContext) -> CheckOutput:
    is_assessed, is_explained_in_full = False, False
    gives_notices = bool(context.system.notice) or "regulation-b" in context.system.frameworks
    for model, explainer in get_active_explainers(context).items():
        attributed = compute_sample_attributions(context, model)
        if count_subjects(attributed.scored.sample) < MIN_CELL_SIZE:
            continue
        is_assessed = True
        yield from measure_importance(explainer, attributed)
        yield build_method_series(explainer, attributed)
        if explainer.sign:
            yield from measure_disparity_drivers(context, explainer, attributed)
            yield from measure_first_reasons(context, explainer, attributed)
            if gives_notices:
                is_explained_in_full |= len(attributed.scored.sample) == context.decision_count
                yield from measure_protected_reasons(context, explainer, attributed)
        if context.system.log.reasons:
            yield from measure_reason_agreement(context, explainer, attributed)
    if gives_notices and not is_explained_in_full:
        yield from measure_logged_protected_reasons(context)
    if not is_assessed:
        yield RawMeasure("explanation", "importance", missing=_MISSING_DECISIONS if context.models else MISSING_MODEL)
