"""Calibration of the logged score and of each model's scores."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, RawSeries, Shard, cache_per_audit, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import (
    count_outcomes,
    find_observed_decision_class,
    has_usable_outcomes,
    mark_observed_rows,
)
from lookback.analysis.cohorts.score_bands import get_score_bands, list_band_ranks, sum_band_outcomes
from lookback.analysis.proportions import estimate_overall
from lookback.analysis.scoring.score_scale import (
    are_probabilities,
    get_declared_kind,
    get_favourable_probabilities,
    has_logged_probabilities,
    to_probabilities,
)
from lookback.analysis.scoring.scores import compute_model_scores, get_active_models, get_model_masks
from lookback.analysis.subjects import count_subjects
from lookback.analysis.targets import get_main_target
from lookback.checks.performance.ranking import has_good_ranking
from lookback.checks.performance.significance import CALIBRATION_ALPHA
from lookback.results import Estimate
from lookback.results.details.performance import ObservedExpectedDetail
from lookback.results.series import MODEL_SEPARATOR, CalibrationData
from lookback.stats.arrays import BoolArray, FloatArray, mask_values
from lookback.stats.calibration import (
    compute_calibration_curve,
    estimate_calibration_error,
    estimate_calibration_slope,
    estimate_observed_expected_ratio,
    estimate_standardized_ratio,
)
from lookback.stats.distribution import ScoresByOutcome
from lookback.stats.multiple_testing import get_bonferroni_confidence
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedRate

_TESTS_PER_SCORE = 3  # the error, the observed-to-expected ratio and the slope
_MIN_RANK_ERROR = 0.1  # a score of undeclared kind that ranks well with this calibration error is probably a rank

_build_measure = partial(RawMeasure, "performance", population="labelled")


class LabelledProbabilities(NamedTuple):
    """The probabilities of a favourable outcome, for the decisions whose outcome is usable."""

    probabilities: ScoresByOutcome
    subject_count: int
    adverse_count: int
    observable_count: int  # the decisions that can have an outcome, which refused applications cannot


def measure_logged_calibration(context: AuditContext) -> CheckOutput:
    if has_logged_probabilities(context):
        yield from _test_calibration(context, tabulate_logged_probabilities(context), None)
    else:
        yield _build_measure("calibration_error", missing=_describe_missing_probability(context))


def measure_reference_ratio(context: AuditContext) -> CheckOutput:
    """For a score that promises no rate, compare the bad outcomes with those at the reference's rate in each band."""
    bands = get_score_bands(context)
    if bands is None or bands.reference is None or not bands.reference.rates.k.any():
        return
    sums = sum_band_outcomes(context, bands)
    counts, overall = sums.counts, estimate_overall(context, sums)
    weight_effect = WeightedRate(sums.events.sum_first_axis(), counts.sum_first_axis()).weight_effect
    rate = Rate(np.array([sums.mean * overall["n"]]), np.array([overall["n"]], float))
    rate = rate.apply_design_effect(compute_design_effect(context) * weight_effect)
    proportions, reference = counts.weights / counts.weights.sum(), bands.reference
    confidence = get_bonferroni_confidence(CALIBRATION_ALPHA, 1)
    expected_count = round(float(proportions @ (reference.rates.k / reference.rates.n)) * overall["n"], 3)
    yield _build_measure(
        "observed_expected_ratio",
        model=bands.source.model,
        usable=overall["n"] / count_outcomes(context)[find_observed_decision_class(context)].decision_count,
        omit_if_suppressed=True,
        detail=ObservedExpectedDetail(outcome="unfavourable", expected=expected_count, against=reference.name),
        **overall | estimate_standardized_ratio(rate, proportions, reference.rates, confidence),
    )


def measure_model_calibration(context: AuditContext, model: str, sign: int) -> CheckOutput:
    """If the log has no score, test an active model on its own decisions. Otherwise describe it on all decisions."""
    is_tested = context.system.score is None and model in get_active_models(context)
    if not are_probabilities(context, compute_model_scores, model):
        if is_tested:
            yield _build_measure("calibration_error", model=model, missing=_describe_missing_probability(context))
        return
    labelled = _tabulate_model_probabilities(context, model, sign, own_decisions_only=is_tested)
    if is_tested:
        yield from _test_calibration(context, labelled, model)
    else:
        yield _build_measure(
            "calibration_error",
            model=model,
            descriptive=True,
            subject_count=labelled.subject_count,
            omit_if_suppressed=True,
            **estimate_calibration_error(labelled.probabilities, design_effect=compute_design_effect(context)),
        )


def _describe_missing_probability(context: AuditContext) -> str:
    if get_declared_kind(context) == "probability":
        return 'scores between 0 and 1, as score.kind = "probability" declares'
    if get_declared_kind(context) == "points":
        return "the odds that the points promise, as score.scaling"
    return "a score that is a probability: points and ranks promise no rate"


@cache_per_audit
def is_undeclared_rank(context: AuditContext) -> bool:
    """Return whether the logged score has no `score.kind`, and ranks well despite a large calibration error."""
    if get_declared_kind(context) or not (has_usable_outcomes(context) and has_logged_probabilities(context)):
        return False
    probabilities = tabulate_logged_probabilities(context).probabilities
    error = estimate_calibration_error(probabilities, design_effect=compute_design_effect(context))
    return error.get("value", 0) >= _MIN_RANK_ERROR and error["p"] < CALIBRATION_ALPHA and has_good_ranking(context)


def _test_calibration(context: AuditContext, labelled: LabelledProbabilities, model: str | None) -> CheckOutput:
    probabilities, subject_count, adverse_count, observable_count = labelled
    active_models, design_effect = get_active_models(context), compute_design_effect(context)
    confidence = get_bonferroni_confidence(CALIBRATION_ALPHA, _TESTS_PER_SCORE * (len(active_models) if model else 1))
    usable = probabilities.size / max(observable_count, 1)
    build_measure = partial(_build_measure, model=model, usable=usable, subject_count=subject_count)
    error = estimate_calibration_error(probabilities, confidence, design_effect)
    if model is None and is_undeclared_rank(context):
        error["detail"].suspected_rank = True
    yield build_measure("calibration_error", **error)
    if probabilities.size:
        ratio = estimate_observed_expected_ratio(probabilities, confidence, design_effect)
        yield build_measure("observed_expected_ratio", omit_if_suppressed=True, **ratio)
    slope = estimate_calibration_slope(probabilities, confidence, design_effect)
    if "value" in slope:
        gap = Estimate(*(slope[field] - 1 for field in ("value", "low", "high")))
        yield build_measure("calibration_slope", gap=gap, omit_if_suppressed=True, **slope)
    # side_accuracy publishes the outcomes of the adverse decisions, which have the lowest probabilities.
    published_ranks = [adverse_count, *list_band_ranks(context)]
    sizes, predicted, positives, *_ = compute_calibration_curve(probabilities, design_effect, published_ranks)
    curve = CalibrationData(model, sizes.tolist(), predicted.round(4).tolist(), (positives / sizes).round(4).tolist())
    name = f"calibration{MODEL_SEPARATOR}{model}" if model else "calibration"
    yield RawSeries("performance", name, curve, subject_count=subject_count)


@statistic
def tabulate_logged_probabilities(shard: Shard) -> LabelledProbabilities:
    return _tabulate_probabilities(shard, get_favourable_probabilities(shard))


@statistic
def _tabulate_model_probabilities(
    shard: Shard, model: str, sign: int, *, own_decisions_only: bool
) -> LabelledProbabilities:
    probabilities = to_probabilities(compute_model_scores(shard, model), sign)
    return _tabulate_probabilities(shard, probabilities, get_model_masks(shard)[model] if own_decisions_only else True)


def _tabulate_probabilities(
    shard: Shard, probabilities: FloatArray, row_mask: BoolArray | bool = True
) -> LabelledProbabilities:
    target, outcomes = get_main_target(shard), shard.decisions.get_column("outcome")
    # Selection on the score does not affect calibration, so it is valid in the observed class.
    observable_mask = mark_observed_rows(shard) & row_mask
    usable_mask = ~np.isnan(probabilities + outcomes) & observable_mask
    return LabelledProbabilities(
        ScoresByOutcome.from_values(probabilities, mask_values(outcomes, usable_mask), shard.weight_terms),
        count_subjects(shard, usable_mask),
        int(np.count_nonzero(usable_mask & target.adverse)),
        int(np.count_nonzero(observable_mask)),
    )
