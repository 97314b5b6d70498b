"""Compares the accuracy of borderline cases with the overall accuracy, and with what their probabilities predict."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import compute_correctness, compute_expected_correctness
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.proportions import estimate_overall
from lookback.analysis.scoring.borderline import (
    BAND_MULTIPLIERS,
    flag_borderline_cases,
    flag_by_decision_score,
    get_voting_models,
    list_decision_scores,
)
from lookback.analysis.scoring.scores import apply_cutoff, get_active_models, get_logged_cutoffs
from lookback.analysis.targets import get_main_target
from lookback.results import Estimate
from lookback.results.details.stress import BorderlineGapDetail, ExpectedAccuracyDetail
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.exact_sums import ExactSums
from lookback.stats.rates import compute_binomial_cdf

_OWN_BAND = "own band"  # the main band of the decision score alone, where several models vote on the other bands

_MeasureBuilder = Callable[..., RawMeasure]


@dataclass(frozen=True)
class _BandSums:
    case_count: int
    correctness: GroupedSums  # over the cases with an outcome
    scored_correctness: GroupedSums  # over those that also have a probability
    expected_correctness: ExactSums  # over the same cases as `scored_correctness`


@dataclass(frozen=True)
class _AccuracySums:
    """Sums for the logged decisions, or for those that one model would make."""

    correctness: GroupedSums
    probability_count: int
    by_band: dict[str, _BandSums]


def measure_borderline_accuracy(context: AuditContext, confidence: float) -> CheckOutput:
    """Yield the measures of each band, for the logged decisions and for each voting model. `context` is a cohort's."""
    sums_by_model, is_voted = _sum_accuracy(context), bool(get_voting_models(context))
    # Without logged scores, the probabilities are a model's, and so the measure depends on that model's replay.
    probability_model = next(iter(_list_fallback_models(context)), None)

    for band in BAND_MULTIPLIERS:
        build_measure = partial(_build_measure, list_selecting_models(context), scenario=band)
        for model, sums in sums_by_model.items():
            yield from _measure_accuracy(
                context, partial(build_measure, model=model, descriptive=bool(model)), sums, band
            )
            build_expected = partial(build_measure, model=model if is_voted else probability_model)
            is_evaluated = band == "main" and not is_voted
            yield from _measure_expected_accuracy(
                context, build_expected, sums, band, confidence if is_evaluated else None
            )
    if is_voted:
        # Cases that other models select are hard in ways that the decision score does not capture, so even a calibrated
        # score falls short on them. It is evaluated only on the cases that it places in the band itself.
        build_expected = partial(
            _build_measure, _list_fallback_models(context), scenario=_OWN_BAND, model=probability_model
        )
        yield from _measure_expected_accuracy(context, build_expected, sums_by_model[None], _OWN_BAND, confidence)


def list_selecting_models(context: AuditContext) -> list[str]:
    """Return the models whose scores determine which cases are borderline."""
    return list(get_voting_models(context)) or _list_fallback_models(context)


def _list_fallback_models(context: AuditContext) -> list[str]:
    """Return the models whose scores are used because the log has none."""
    return [] if get_logged_cutoffs(context) else list(get_active_models(context))


def _build_measure(selecting_models: list[str], metric: str, **fields: Any) -> RawMeasure:
    measure = RawMeasure("stress", metric, population="labelled", **fields)
    measure.detail.models = selecting_models
    return measure


def _measure_accuracy(
    context: AuditContext, build_measure: _MeasureBuilder, sums: _AccuracySums, band: str
) -> CheckOutput:
    accuracy = estimate_overall(context, sums.by_band[band].correctness)
    yield build_measure("borderline_accuracy", **accuracy)
    if accuracy["n"]:
        overall_accuracy = sums.correctness.mean
        gap = overall_accuracy - accuracy["value"]
        yield build_measure(
            "borderline_gap",
            value=gap,
            low=overall_accuracy - accuracy["high"],
            high=overall_accuracy - accuracy["low"],
            gap=Estimate(gap, gap, gap),  # the audit step applies its limit to the point estimate
            n=accuracy["n"],
            detail=BorderlineGapDetail(round(overall_accuracy, 6)),
            subject_count=accuracy["subject_count"],
            omit_if_suppressed=True,
        )


def _measure_expected_accuracy(
    context: AuditContext, build_measure: _MeasureBuilder, sums: _AccuracySums, band: str, confidence: float | None
) -> CheckOutput:
    """Yield the accuracy that the probabilities predict. It is descriptive if `confidence` is None."""
    build_measure = partial(build_measure, "expected_borderline_accuracy", descriptive=confidence is None)
    if not sums.probability_count:
        if confidence:
            yield build_measure(missing="a score that is a probability, or score.scaling for points")
        return
    band_sums = sums.by_band[band]
    observed = estimate_overall(context, band_sums.scored_correctness, confidence or 0.95)
    if not observed["n"]:
        yield build_measure(**observed)
        return
    counts = band_sums.scored_correctness.counts[0]
    expected = band_sums.expected_correctness.total / float(counts.weights)
    # Unequal probabilities vary less than equal ones with the same mean (Hoeffding), so this test is conservative.
    design_effect = compute_design_effect(context) * counts.weight_effect
    lower_tail = compute_binomial_cdf(observed["value"] * observed["n"], observed["n"], expected, design_effect)
    yield build_measure(
        value=expected,
        n=observed["n"],
        gap=Estimate(expected - observed["value"], expected - observed["high"], expected - observed["low"]),
        p=min(2 * lower_tail, 1),
        confidence=observed["confidence"],
        usable=observed["n"] / band_sums.case_count,
        detail=ExpectedAccuracyDetail(round(observed["value"], 6)),
        subject_count=observed["subject_count"],
    )


@statistic
def _sum_accuracy(shard: Shard) -> dict[str | None, _AccuracySums]:
    """Return the sums for the logged decisions under None, then those for each voting model."""
    voting_models = get_voting_models(shard.context)
    case_masks = {band: flag_borderline_cases(shard, band) == 1 for band in BAND_MULTIPLIERS}
    own_band_mask = {_OWN_BAND: flag_by_decision_score(shard, "main") == 1} if voting_models else {}
    probabilities = np.full(len(shard), np.nan)
    for source in list_decision_scores(shard.context):
        probabilities = np.fmax(probabilities, source.get_probabilities(shard))  # the sources are disjoint
    sums: dict[str | None, _AccuracySums] = {
        None: _sum_decisions(shard, get_main_target(shard).values, probabilities, case_masks | own_band_mask)
    }
    for model, source in voting_models.items():
        decisions = apply_cutoff(source.cutoff, source.get_scores(shard))
        sums[model] = _sum_decisions(shard, decisions, source.get_probabilities(shard), case_masks)
    return sums


def _sum_decisions(
    shard: Shard, decisions: FloatArray, probabilities: FloatArray, case_masks: dict[str, BoolArray]
) -> _AccuracySums:
    correctness = compute_correctness(decisions, shard.decisions.get_column("outcome"))
    expected_correctness = compute_expected_correctness(decisions, probabilities)
    scored_mask = ~np.isnan(correctness + expected_correctness)
    by_band = {
        band: _BandSums(
            int(np.count_nonzero(case_mask)),
            sum_overall(shard, np.where(case_mask, correctness, np.nan)),
            sum_overall(shard, np.where(case_mask & scored_mask, correctness, np.nan)),
            ExactSums.from_values(shard.apply_weights(expected_correctness)[case_mask & scored_mask]),
        )
        for band, case_mask in case_masks.items()
    }
    return _AccuracySums(sum_overall(shard, correctness), int(np.count_nonzero(~np.isnan(probabilities))), by_band)
