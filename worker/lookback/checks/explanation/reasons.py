"""The principal reasons for adverse decisions, and their agreement with the logged reasons."""

from functools import partial

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.explanations.protected_reasons import get_protected_features, map_logged_reasons
from lookback.analysis.explanations.sampled_explanations import AttributedSample
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.sampling import get_weights, select_sample_rows
from lookback.analysis.subjects import count_subjects
from lookback.analysis.targets import get_main_target
from lookback.explainability.explainer import MAX_PRINCIPAL_REASONS, ModelExplainer, select_principal_reasons
from lookback.explainability.matrix_scorer import Matrix
from lookback.records.parsing.columns import map_categories
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray

_UNUSED_FEATURE_INDEX = -2  # a declared feature that the model does not read
_UNKNOWN_REASON_INDEX = -3  # a reason that maps to no feature


def measure_first_reasons(
    context: AuditContext, explainer: ModelExplainer, attributed: AttributedSample
) -> CheckOutput:
    """Yield, for each feature that is ever the first reason, the proportion of adverse decisions in which it is."""
    sample, contributions = _select_adverse_rows(explainer, attributed)
    first_columns = select_principal_reasons(contributions)[:, 0]
    for column in np.unique(first_columns[first_columns >= 0]):
        yield RawMeasure(
            "explanation",
            "first_reason_share",
            feature=explainer.reason_candidates.names[column],
            model=explainer.model_name,
            **estimate_overall(context, sum_overall(sample, first_columns == column)),
            population="adverse",
            omit_if_suppressed=True,
        )


def measure_reason_agreement(
    context: AuditContext, explainer: ModelExplainer, attributed: AttributedSample
) -> CheckOutput:
    """Yield the mean, over adverse decisions, of the proportion of logged reasons that are principal reasons."""
    build_measure = partial(
        RawMeasure, "explanation", "reason_agreement", model=explainer.model_name, population="adverse"
    )
    if not explainer.sign:
        yield build_measure(missing="score.favourable")
        return
    sample, contributions = _select_adverse_rows(explainer, attributed)
    logged_columns = _map_reasons_to_features(sample, explainer.scorer.input_names)
    mapped_counts = (~np.isnan(logged_columns) & (logged_columns != _UNKNOWN_REASON_INDEX)).sum(axis=1)
    # With fewer subjects, this message would disclose that some decision was adverse.
    if not mapped_counts.any() and count_subjects(sample) >= MIN_CELL_SIZE:
        yield build_measure(missing="log.reason_codes, which ties each logged reason to a feature")
        return

    principal_columns = select_principal_reasons(contributions, max(MAX_PRINCIPAL_REASONS, logged_columns.shape[1]))
    # A set's member or a derived feature is a principal reason if one of its source columns is.
    match_counts = np.zeros(len(sample), np.intp)
    for index, name in enumerate(explainer.scorer.input_names):
        if (reason_mask := logged_columns == index).any():
            columns = explainer.reason_candidates.list_indices([name])
            match_counts += reason_mask.sum(axis=1) * np.isin(principal_columns, columns).any(axis=1)
    sums = get_membership(sample).sum_values(match_counts / np.where(mapped_counts, mapped_counts, np.nan))
    mapped_proportion = float(np.average(mapped_counts > 0, weights=get_weights(sample))) if len(sample) else 0
    usable = attributed.scored.usable_proportion * mapped_proportion
    for group, fields in [(None, estimate_overall(context, sums)), *estimate_by_group(context, sums)]:
        yield build_measure(group, usable=usable, **fields)


def measure_protected_reasons(
    context: AuditContext, explainer: ModelExplainer, attributed: AttributedSample
) -> CheckOutput:
    """Yield, for each protected attribute that can be a reason, the proportion of adverse decisions in which it is.

    It is one if it is among the logged reasons, or among the principal reasons for an unfavourable score.
    """
    system, (sample, contributions) = context.system, _select_adverse_rows(explainer, attributed)
    principal_columns = select_principal_reasons(contributions)
    if explainer.cutoff:
        adverse_scores = attributed.scored.scores[get_main_target(attributed.scored.sample).adverse]
        principal_columns[explainer.cutoff.is_favourable(adverse_scores)] = -1
    for attribute, features in get_protected_features(context).items():
        columns = explainer.reason_candidates.list_indices(features)
        if not (columns or set(features) & set(system.log.reason_codes.values())):
            continue
        reason_mask = np.isin(principal_columns, columns).any(axis=1)
        if system.log.reasons:
            reason_mask |= (_map_reasons_to_features(sample, features) >= 0).any(axis=1)
        yield RawMeasure(
            "explanation",
            "protected_reason_rate",
            feature=attribute,
            model=explainer.model_name,
            usable=attributed.scored.usable_proportion,
            **estimate_overall(context, sum_overall(sample, np.asarray(reason_mask))),
            population="adverse",
        )


def measure_logged_protected_reasons(context: AuditContext) -> CheckOutput:
    """Yield `protected_reason_rate` by the logged reasons alone, which need neither a model nor a sample."""
    if not (context.system.log.reasons and context.decision_count):
        return
    for attribute, features in get_protected_features(context).items():
        sums = _sum_logged_reasons(context, tuple(features))
        if sums.totals.total or set(features) & set(context.system.log.reason_codes.values()):
            fields = estimate_overall(context, sums)
            yield RawMeasure("explanation", "protected_reason_rate", feature=attribute, **fields, population="adverse")


@statistic
def _sum_logged_reasons(shard: Shard, features: tuple[str, ...]) -> GroupedSums:
    reason_mask = (_map_reasons_to_features(shard, list(features)) >= 0).any(axis=1)
    return sum_overall(shard, np.where(get_main_target(shard).adverse, reason_mask, np.nan))


def _select_adverse_rows(explainer: ModelExplainer, attributed: AttributedSample) -> tuple[Shard, Matrix]:
    """Return the adverse decisions of the sample, and the weight of each candidate reason against them."""
    sample = attributed.scored.sample
    adverse_mask = get_main_target(sample).adverse
    rows, shap_values = attributed.scored.cases[adverse_mask], attributed.attributions.values[adverse_mask]
    weights = explainer.reason_candidates.compute_adverse_weights(rows, shap_values)
    return select_sample_rows(sample, adverse_mask), weights


def _map_reasons_to_features(sample: Shard, feature_names: list[str]) -> FloatArray:
    """Return each logged reason's index in `feature_names`, or NaN for null. A reason is a code, a name or a label."""
    system = sample.system
    column_by_feature = {
        name: feature_names.index(name) if name in feature_names else _UNUSED_FEATURE_INDEX for name in system.features
    }
    column_by_reason = {reason: column_by_feature[name] for reason, name in map_logged_reasons(system).items()}
    return np.column_stack(
        [
            map_categories(reasons.array, lambda reason: column_by_reason.get(reason, _UNKNOWN_REASON_INDEX))
            for _, reasons in sample.decisions.reasons.items()
        ]
    )
