"""Accuracy and AUC of the log and of each model on the same decisions, as far as the known outcomes allow."""

from functools import partial

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import (
    DECISION_CLASSES,
    DecisionClass,
    compute_correctness,
    count_outcomes,
    find_missing_error_rate_input,
    find_unobserved_decision_class,
    has_usable_outcomes,
)
from lookback.analysis.cohorts.ranking import find_ranking_source
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.proportions import MeasureFields, estimate_overall
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.analysis.scoring.scores import (
    MISSING_CUTOFF,
    apply_cutoff,
    compute_model_scores,
    get_active_models,
    get_model_cutoff,
    list_compared_models,
)
from lookback.analysis.targets import get_main_target
from lookback.checks.performance.calibration import (
    measure_logged_calibration,
    measure_model_calibration,
    measure_reference_ratio,
)
from lookback.checks.performance.ranking import measure_auc
from lookback.config.values import Cutoff
from lookback.results.details.performance import BaselineAccuracyDetail
from lookback.stats.arrays import BoolArray
from lookback.stats.rates import estimate_weighted_proportion
from lookback.stats.weighted_counts import WeightedRate

_build_measure = partial(RawMeasure, "performance", population="labelled")


def measure_classification(context: AuditContext) -> CheckOutput:
    system = context.system
    if system.amount and system.amount.actual and not (system.outcome or system.decision or system.score):
        return  # a system of amounts only has regression errors instead
    if missing_input := find_missing_error_rate_input(context):
        yield from (_build_measure(metric, missing=missing_input) for metric in ("accuracy", "auc"))
    if not has_usable_outcomes(context):
        yield _build_measure("calibration_error", missing=missing_input)
        return
    unobserved_class = find_unobserved_decision_class(context)
    for decision_class in DECISION_CLASSES:
        counts = count_outcomes(context)[decision_class]
        if decision_class != unobserved_class and counts.decision_count:
            fields = _estimate_constant_accuracy(context, decision_class, decision_class)
            yield _build_measure("side_accuracy", scenario=decision_class, **fields)
    if not unobserved_class:
        yield from _measure_logged_accuracy(context)
    if source := find_ranking_source(context, None):
        yield from measure_auc(context, source)
    elif not unobserved_class:
        yield _build_measure("auc", missing="the score and its cut-off, under [score]")
    if system.score or not get_active_models(context):
        yield from measure_logged_calibration(context)
    yield from measure_reference_ratio(context)
    for model in list_compared_models(context):
        yield from guard_model_measures(
            context, _measure_model(context, model), _build_measure("accuracy", model=model)
        )


def _measure_logged_accuracy(context: AuditContext) -> CheckOutput:
    system = context.system
    if system.decision or system.score:
        yield _build_measure("accuracy", **_estimate_accuracy(context, _sum_logged_correctness(context)))
        good_rate = _compute_good_rates(context)[None]
        majority_class: DecisionClass = "unfavourable" if good_rate.k < good_rate.n / 2 else "favourable"
        fields = _estimate_constant_accuracy(context, None, majority_class)
        yield _build_measure("baseline_accuracy", **fields, detail=BaselineAccuracyDetail(majority_class))


def _measure_model(context: AuditContext, model: str) -> CheckOutput:
    system, cutoff = context.system, get_model_cutoff(context, model)
    if not find_unobserved_decision_class(context):
        build_measure = partial(_build_measure, model=model, descriptive=model not in get_active_models(context))
        if cutoff:
            yield build_measure(
                "accuracy", **_estimate_accuracy(context, _sum_model_correctness(context, model, cutoff))
            )
        elif system.decision or system.score:
            yield _build_measure("accuracy", model=model, missing=MISSING_CUTOFF)
    if source := find_ranking_source(context, model):
        yield from measure_auc(context, source)
        yield from measure_model_calibration(context, model, source.sign)


@statistic
def _sum_logged_correctness(shard: Shard) -> GroupedSums:
    return sum_overall(shard, compute_correctness(get_main_target(shard).values, shard.decisions.get_column("outcome")))


@statistic
def _sum_model_correctness(shard: Shard, model: str, cutoff: Cutoff) -> GroupedSums:
    decisions = apply_cutoff(cutoff, compute_model_scores(shard, model))
    return sum_overall(shard, compute_correctness(decisions, shard.decisions.get_column("outcome")))


def _estimate_accuracy(context: AuditContext, correctness: GroupedSums) -> MeasureFields:
    fields = estimate_overall(context, correctness)
    return fields | {"usable": fields["n"] / context.decision_count}


@statistic
def _compute_good_rates(shard: Shard) -> dict[DecisionClass | None, WeightedRate]:
    """Return the rate of favourable outcomes in each decision class, and in all decisions under None."""
    target, outcomes = get_main_target(shard), shard.decisions.get_column("outcome")
    masks: dict[DecisionClass | None, BoolArray] = {
        None: np.ones(len(shard), bool),
        "favourable": target.favourable,
        "unfavourable": target.adverse,
    }
    good_mask, labelled_mask = outcomes == 1, ~np.isnan(outcomes)
    return {
        name: WeightedRate(shard.count_rows(mask & good_mask), shard.count_rows(mask & labelled_mask))
        for name, mask in masks.items()
    }


def _estimate_constant_accuracy(
    context: AuditContext, cases: DecisionClass | None, decision: DecisionClass
) -> MeasureFields:
    """Estimate the accuracy of making the same `decision` in the decision class `cases`, or in all for None."""
    counts, good_rate = count_outcomes(context)[cases], _compute_good_rates(context)[cases]
    rate = good_rate.get_complement() if decision == "unfavourable" else good_rate
    return estimate_weighted_proportion(rate, design_effect=compute_design_effect(context)) | {
        "usable": counts.labelled_count / counts.decision_count,
        "subject_count": counts.labelled_subject_count,
    }
