"""Measures how often recording errors of the declared size change a model's decisions."""

from functools import partial
from typing import Literal

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.cohorts.outcomes import compute_correctness, find_missing_error_rate_input
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.features.perturbation import (
    ERROR_MULTIPLIERS,
    PerturbationBaseline,
    compute_perturbation_baseline,
    estimate_flip_probabilities,
    get_perturbable_features,
    search_worst_case,
)
from lookback.analysis.grouped_sums import sum_overall
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.scoring.scores import MISSING_CUTOFF, get_active_models, get_model_cutoff
from lookback.results.details.stress import PerturbationDetail


def measure_flips(context: AuditContext, model: str, confidence: float) -> CheckOutput:
    """Yield the measures of each error level. An active model's main level is evaluated at `confidence`."""
    is_challenger = model not in get_active_models(context)
    baseline = compute_perturbation_baseline(context, model) if get_perturbable_features(context, model) else None
    if baseline is None:
        if not is_challenger:
            missing = _describe_missing_input(context, model)
            yield RawMeasure("stress", "flip_rate", model=model, scenario="main", missing=missing)
        return
    worst_case = search_worst_case(context, model)
    for level in ERROR_MULTIPLIERS:
        build_measure = partial(RawMeasure, "stress", model=model, scenario=level, usable=baseline.usable_proportion)
        is_evaluated = level == "main" and not is_challenger
        for metric, flips in (
            ("flip_rate", estimate_flip_probabilities(context, model, level)),
            ("worst_case_flip_rate", worst_case.flips_by_level[level]),
        ):
            sums = get_membership(baseline.sample).sum_values(flips)
            overall = estimate_overall(context, sums, confidence if is_evaluated else 0.95)
            yield build_measure(metric, descriptive=is_challenger, **overall)
            if is_evaluated:
                for group, fields in estimate_by_group(context, sums):
                    if fields["n"]:
                        yield build_measure(metric, group, descriptive=True, **fields)
        yield _measure_stressed_rate(baseline, level, "stressed_favourable_rate")

    for feature, flip_mask in worst_case.flips_by_feature.items():
        fields = estimate_overall(context, sum_overall(baseline.sample, flip_mask))
        yield RawMeasure(
            "stress", "feature_flip_rate", None, feature, model, "main", descriptive=is_challenger, **fields
        )

    cohort = get_mature_cohort(context)
    if find_missing_error_rate_input(cohort.context):
        return
    if cohort_baseline := compute_perturbation_baseline(cohort.context, model):
        yield from cohort.label_output(
            _measure_stressed_rate(cohort_baseline, level, "stressed_accuracy") for level in ERROR_MULTIPLIERS
        )


def _measure_stressed_rate(
    baseline: PerturbationBaseline, level: str, metric: Literal["stressed_favourable_rate", "stressed_accuracy"]
) -> RawMeasure:
    """Return the rate under random errors, with the unperturbed rate as its detail."""
    sample, context, is_accuracy = baseline.sample, baseline.sample.context, metric == "stressed_accuracy"
    unperturbed = baseline.favourable_mask.astype(float)
    if is_accuracy:
        unperturbed = compute_correctness(unperturbed, sample.decisions.get_column("outcome"))
    perturbed = np.abs(unperturbed - estimate_flip_probabilities(context, baseline.model, level))
    unperturbed_rate = estimate_overall(context, sum_overall(sample, unperturbed)).get("value")
    return RawMeasure(
        "stress",
        metric,
        model=baseline.model,
        scenario=level,
        usable=baseline.usable_proportion * np.mean(~np.isnan(unperturbed)),
        descriptive=baseline.model not in get_active_models(context),
        detail=PerturbationDetail(unperturbed_rate and round(unperturbed_rate, 6)),
        population="labelled" if is_accuracy else "all",
        **estimate_overall(context, sum_overall(sample, perturbed)),
    )


def _describe_missing_input(context: AuditContext, model: str) -> str:
    if get_model_cutoff(context, model) is None:
        return MISSING_CUTOFF
    if not get_perturbable_features(context, model):
        return "an error, such as error = 0.05, for the model's inputs that can be recorded wrongly"
    return f"records that the model {model} can score"
