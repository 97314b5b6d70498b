"""How often adverse decisions have a counterfactual and what it costs, overall and by group, with case studies."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.explanations.explainers import get_active_explainers
from lookback.analysis.scoring.scores import MISSING_MODEL
from lookback.checks.recourse.composites import build_case_studies
from lookback.checks.recourse.counterfactuals import measure_counterfactuals
from lookback.explainability.explainer import ModelExplainer


def compute_measures(context: AuditContext) -> CheckOutput:
    active_explainers = get_active_explainers(context).values()
    explainers = [explainer for explainer in active_explainers if explainer.cutoff]
    if not explainers:
        missing = "the cut-off, as score.favourable" if active_explainers else MISSING_MODEL
        yield RawMeasure("recourse", "recourse_rate", missing=missing)
        return
    missing_by_model = {explainer.model_name: _describe_missing_recourse(explainer) for explainer in explainers}
    if not any(explainer.counterfactual_search or missing_by_model[explainer.model_name] for explainer in explainers):
        yield RawMeasure("recourse", "recourse_rate", missing="recourse on the features that a person can change")
    for explainer in explainers:
        if missing_key := missing_by_model[explainer.model_name]:
            yield RawMeasure("recourse", "recourse_rate", model=explainer.model_name, missing=missing_key)
        elif explainer.counterfactual_search:
            yield from measure_counterfactuals(context, explainer.counterfactual_search)
    if not missing_by_model[explainers[0].model_name]:
        yield from build_case_studies(context, explainers[0])


def _describe_missing_recourse(explainer: ModelExplainer) -> str | None:
    """Return the key to set if a derived feature has `recourse`, but none of its sources has."""
    specs, links = explainer.scorer.system.features, explainer.scorer.links
    for derivation in links.derivations:
        name, sources = derivation.name, links.list_ancestors(derivation.name)
        if specs[name].recourse and not any(specs[source].recourse for source in sources):
            return (
                f"recourse on {' or '.join(sources)}: {name} is {derivation.expression.text}, and cannot change alone. "
                f"If it can, set features.{name}.derived = false"
            )
    return None
