"""Counts the decisions that were made by no model under [models]."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.categories import RARE_CATEGORY, VERSION_COLUMN, count_by_category, find_rare_categories
from lookback.analysis.proportions import build_exact_fields
from lookback.analysis.scoring.scores import get_active_models
from lookback.results.details.coverage import UnregisteredVersionDetail

_MAX_LISTED_VERSIONS = 5


def measure_unregistered_versions(context: AuditContext) -> CheckOutput:
    system, active_models = context.system, get_active_models(context)
    # With no models or only challengers, the deciding model was not supplied, so no version is expected to match.
    if all(spec.challenger for spec in system.models.values()) and not active_models:
        return
    if system.log.model_version:
        attributed_count = int(count_by_category(context, VERSION_COLUMN)["decisions"].sum())
        versions = _list_unregistered_versions(context)
    elif any(spec.since for spec in system.models.values()):
        attributed_count, versions = context.decision_count, []
    else:
        return
    yield RawMeasure(
        "coverage",
        "unregistered_version_rate",
        usable=attributed_count / context.decision_count,
        detail=UnregisteredVersionDetail(versions),
        population="records",
        **build_exact_fields(attributed_count - sum(active_models.values()), context.decision_count),
    )


def _list_unregistered_versions(context: AuditContext) -> list[str]:
    """Return the most frequent ones. Rare versions are pooled, because their names could identify a subject."""
    counts = count_by_category(context, VERSION_COLUMN)["decisions"].drop(list(context.system.models), errors="ignore")
    rare_mask = counts.index.isin(find_rare_categories(context, VERSION_COLUMN))
    pooled_counts = counts[~rare_mask].to_dict() | {RARE_CATEGORY: counts[rare_mask].sum()}
    by_count = sorted(pooled_counts, key=lambda name: -pooled_counts[name])
    return [name for name in by_count if pooled_counts[name]][:_MAX_LISTED_VERSIONS]
