"""Accuracy of weak slices, which are searched for among some subjects and tested on all the others."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, RawSeries, Shard, cache_per_audit, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import compute_expected_correctness
from lookback.analysis.proportions import MeasureFields
from lookback.analysis.sampling import draw_uniform_sample, hash_subjects
from lookback.analysis.scoring.score_scale import MAX_UNSCORED_PROPORTION, get_favourable_probabilities
from lookback.analysis.subjects import count_subjects
from lookback.analysis.targets import get_main_target
from lookback.checks.performance.significance import SLICE_ALPHA
from lookback.checks.performance.slice_search import (
    CANDIDATES_PER_CRITERION,
    MIN_SLICE_SIZE,
    Slice,
    find_candidate_slices,
)
from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.performance import SliceDetail
from lookback.results.series import SliceSearchData
from lookback.stats.arrays import BoolArray, filter_rows
from lookback.stats.calibration import PROBABILITY_CLIP
from lookback.stats.exact_sums import ExactSums
from lookback.stats.multiple_testing import get_bonferroni_confidence
from lookback.stats.rates import compute_binomial_cdf, estimate_weighted_proportion
from lookback.stats.two_sample import estimate_rate_change
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

_CONFIRMATION_ALPHA = 0.05 / CANDIDATES_PER_CRITERION  # one-sided, against the accuracy outside the slice
_MAX_SEARCH_ROWS = 50_000
_MIN_SEARCH_SUBJECTS = 2 * MIN_SLICE_SIZE


class _AccuracyCounts(NamedTuple):
    accuracy: WeightedRate
    subject_count: int


class _SliceCounts(NamedTuple):
    inside: _AccuracyCounts
    outside: _AccuracyCounts
    scored_counts: WeightedCounts  # the rows inside that have a probability
    expected_correct: ExactSums  # over those rows


class _HeldOutCounts(NamedTuple):
    counts: WeightedCounts
    slices: list[_SliceCounts]  # one for each candidate
    differences: dict[tuple[int, int], int]  # the subjects in exactly one of two candidates, by their ascending indices


def measure_slices(context: AuditContext) -> CheckOutput:
    labelled_count, labelled_subject_count = _count_labelled(context)
    if not context.system.features or labelled_subject_count < 2 * _MIN_SEARCH_SUBJECTS:
        return
    candidates, searched_count = _search_slices(context)
    held_out = _count_held_out(context)
    confidence = get_bonferroni_confidence(SLICE_ALPHA, len(candidates))
    reported_indices: list[int] = []
    for index, (candidate, counts) in enumerate(zip(candidates, held_out.slices, strict=True)):
        subject_count = min(counts.inside.subject_count, counts.outside.subject_count)
        # A near-duplicate adds nothing, and subtraction would disclose the few subjects in only one of the two slices.
        is_duplicate = any(held_out.differences[other, index] < MIN_CELL_SIZE for other in reported_indices)
        if subject_count < MIN_SLICE_SIZE or is_duplicate:
            continue
        estimated_size = round(counts.inside.accuracy.trials.weights / held_out.counts.weights * labelled_count)
        if fields := _test_slice(counts, estimated_size, confidence, compute_design_effect(context)):
            reported_indices.append(index)
            yield RawMeasure(
                "performance",
                "slice_accuracy",
                feature=candidate.first_feature,
                scenario=candidate.describe(context.system),
                usable=labelled_count / context.decision_count,
                population="labelled",
                subject_count=subject_count,
                omit_if_suppressed=True,
                **fields,
            )
    yield RawSeries(
        "performance", "slices", SliceSearchData(searched_count, int(held_out.counts.rows), len(candidates))
    )


def _mark_labelled(shard: Shard) -> BoolArray:
    return get_main_target(shard).eligible & ~np.isnan(shard.decisions.get_column("outcome"))


@statistic
def _count_labelled(shard: Shard) -> tuple[int, int]:
    """Return the number of decisions with an outcome, and of their subjects."""
    labelled_mask = _mark_labelled(shard)
    return int(np.count_nonzero(labelled_mask)), count_subjects(shard, labelled_mask)


@cache_per_audit
def _mark_search_side(shard: Shard) -> BoolArray:
    """Return the labelled rows of half of the subjects, or of fewer if they supply _MAX_SEARCH_ROWS rows."""
    row_count, subject_count = _count_labelled(shard.context)
    proportion = min(0.5, max(_MAX_SEARCH_ROWS / row_count, _MIN_SEARCH_SUBJECTS / subject_count))
    return _mark_labelled(shard) & (hash_subjects(shard, "slices") < proportion)


@cache_per_audit
def _search_slices(context: AuditContext) -> tuple[list[Slice], int]:
    """Return the candidate slices, and the number of rows that were searched."""
    sample = draw_uniform_sample(context, "slice search", _MAX_SEARCH_ROWS, _mark_search_side)
    return find_candidate_slices(sample), len(sample)


@statistic
def _count_held_out(shard: Shard) -> _HeldOutCounts:
    decisions, held_out_mask = get_main_target(shard).values, _mark_labelled(shard) & ~_mark_search_side(shard)
    correct_mask = decisions == shard.decisions.get_column("outcome")
    expected = shard.apply_weights(compute_expected_correctness(decisions, get_favourable_probabilities(shard)))

    def count_accuracy(row_mask: BoolArray) -> _AccuracyCounts:
        accuracy = WeightedRate(shard.count_rows(row_mask & correct_mask), shard.count_rows(row_mask))
        return _AccuracyCounts(accuracy, count_subjects(shard, row_mask))

    def count_slice(slice_mask: BoolArray) -> _SliceCounts:
        scored_mask = slice_mask & ~np.isnan(expected)
        inside, outside = count_accuracy(slice_mask), count_accuracy(held_out_mask & ~slice_mask)
        return _SliceCounts(
            inside, outside, shard.count_rows(scored_mask), ExactSums.from_values(filter_rows(expected, scored_mask))
        )

    candidates, _ = _search_slices(shard.context)
    masks = [held_out_mask & candidate.mark_rows(shard) for candidate in candidates]
    differences = {
        (first, second): count_subjects(shard, masks[first] ^ masks[second])
        for first, second in combinations(range(len(masks)), 2)
    }
    return _HeldOutCounts(shard.count_rows(held_out_mask), list(map(count_slice, masks)), differences)


def _test_slice(
    counts: _SliceCounts, estimated_size: int, confidence: float, design_effect: float
) -> MeasureFields | None:
    """Return the fields of a slice's measure, or None if the held-out `counts` do not show it to be weak.

    Only a shortfall from the predicted accuracy is evaluated, since a calibrated model also has hard cases.
    """
    accuracy, outside_accuracy = counts.inside.accuracy, counts.outside.accuracy
    fields = estimate_weighted_proportion(accuracy, confidence, design_effect)
    fields["detail"] = detail = SliceDetail(elsewhere=outside_accuracy.k / outside_accuracy.n, cases=estimated_size)
    inside, outside = (side.apply_design_effect(design_effect) for side in (accuracy, outside_accuracy))
    difference = estimate_rate_change(*map(float, (*inside, *outside)))
    is_below_rest = difference["value"] < 0 and difference["p"] / 2 < _CONFIRMATION_ALPHA
    if (accuracy.trials - counts.scored_counts).weights / accuracy.trials.weights > MAX_UNSCORED_PROPORTION:
        return fields | {"descriptive": True} if is_below_rest else None
    predicted = counts.expected_correct.total / float(counts.scored_counts.weights)
    p_value = compute_binomial_cdf(inside.k, inside.n, min(predicted, 1 - PROBABILITY_CLIP))
    if not is_below_rest and p_value >= 1 - confidence:
        return None
    detail.promised = round(predicted, 6)
    return fields | {"p": p_value, "gap": Estimate(*(predicted - fields[name] for name in ("value", "high", "low")))}
