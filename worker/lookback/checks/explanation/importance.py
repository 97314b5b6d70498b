"""Each feature's mean absolute SHAP value, its change from the reference, and the description of the SHAP method."""

from functools import partial

import numpy as np

from lookback.analysis import CheckOutput, RawMeasure, RawSeries
from lookback.analysis.explanations.sampled_explanations import AttributedSample
from lookback.analysis.sampling import is_partial
from lookback.analysis.subjects import count_subjects
from lookback.explainability.explainer import ModelExplainer
from lookback.results.details.explanation import ImportanceChangeDetail
from lookback.results.series import ShapMethodData
from lookback.stats.weights import estimate_mean, estimate_mean_difference


def measure_importance(explainer: ModelExplainer, attributed: AttributedSample) -> CheckOutput:
    """Yield `importance` for each feature in descending order, then `importance_change` in the same order."""
    scored, feature_names = attributed.scored, explainer.scorer.feature_names
    subject_count, reference_count = count_subjects(scored.sample), len(attributed.reference_values)
    build_measure = partial(
        RawMeasure,
        "explanation",
        model=explainer.model_name,
        n=len(scored.sample),
        unit=attributed.attributions.method.scale.unit,
        usable=scored.usable_proportion,
    )
    current = estimate_mean(np.abs(attributed.attributions.values), scored.weights)
    ranked_columns = np.argsort(-current.mean, kind="stable")
    for column in ranked_columns:
        yield build_measure(
            "importance", feature=feature_names[column], value=current.mean[column], subject_count=subject_count
        )

    if not reference_count:
        return
    baseline = estimate_mean(np.abs(attributed.reference_values), np.ones(reference_count))
    changes = estimate_mean_difference(current, baseline)
    for column in ranked_columns:
        yield build_measure(
            "importance_change",
            feature=feature_names[column],
            **changes.get_fields(column),
            detail=ImportanceChangeDetail(round(float(baseline.mean[column]), 9)),
            subject_count=min(subject_count, reference_count),  # the reference sample has one row per subject
            omit_if_suppressed=True,
        )


def build_method_series(explainer: ModelExplainer, attributed: AttributedSample) -> RawSeries:
    sample, attributions = attributed.scored.sample, attributed.attributions
    data = ShapMethodData(
        model=explainer.model_name,
        method=attributions.method.name,
        exact=attributions.is_exact,
        unit=attributions.method.scale.unit,
        base=round(attributions.method.base_value, 9),
        background=len(attributions.method.background),
        reference=explainer.reference_name,
        explained=len(sample),
        sampled=is_partial(sample),
        additivity_error=float(f"{attributions.max_additivity_error:.1e}"),
        is_scorecard=explainer.reason_candidates.scorecard is not None,
    )
    return RawSeries("explanation", "shap_method", data, subject_count=count_subjects(sample))
