"""Compares error rates between estimated groups.

An outcome says something about the group too, so each rate is a ratio of two corrected totals. Applying the
probabilities as they are to the rows with one outcome would be biased.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.estimated.group_weights import describe_missing_record
from lookback.analysis.estimated.margins import (
    EstimatedMargin,
    Variable,
    list_estimated_margins,
    list_single_estimated_margins,
)
from lookback.analysis.scoring.score_scale import has_logged_probabilities
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import (
    ERROR_RATE_METRICS,
    build_measure,
    compute_corrected_confidence,
    split_alpha,
)
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast, measure_widest_gap
from lookback.checks.fairness.estimated.rates import MAIN_DECISIONS
from lookback.formatting import format_list
from lookback.results import Estimate
from lookback.results.details.fairness import ErrorRateDetail
from lookback.stats.arrays import FloatArray
from lookback.stats.multiple_testing import GROUP_ERRORS_ALPHA


def _get_decisions_with_outcome(shard: Shard, outcome: int) -> FloatArray:
    return np.where(shard.decisions.get_column("outcome") == outcome, get_main_target(shard).values, np.nan)


def _get_outcomes_of_favourable(shard: Shard) -> FloatArray:
    return np.where(get_main_target(shard).favourable, shard.decisions.get_column("outcome"), np.nan)


def _mark_labelled(shard: Shard) -> FloatArray:
    return (~np.isnan(shard.decisions.get_column("outcome"))).astype(float)


_VARIABLE_BY_METRIC = {
    "precision": Variable(_get_outcomes_of_favourable),
    "true_positive_rate": Variable(_get_decisions_with_outcome, (1,)),
    "false_negative_rate": Variable(_get_decisions_with_outcome, (1,)),
    "false_positive_rate": Variable(_get_decisions_with_outcome, (0,)),
}
_LABELLED = Variable(_mark_labelled)


def compare_estimated_error_rates(context: AuditContext, *, has_both_classes: bool) -> Iterator[RawMeasure]:
    """Yield the precision and, if favourable and adverse decisions both have outcomes, the error rates."""
    for margin in list_estimated_margins(context):
        metrics = _VARIABLE_BY_METRIC if has_both_classes else ["precision"]
        contrasts = {metric: _build_contrast(margin, metric) for metric in metrics}
        for metric, contrast in contrasts.items():
            yield from contrast.measure(partial(_measure_group_rates, metric))
        if has_both_classes and not margin.recorded:
            measure_gap = partial(measure_widest_gap, metric="equalised_odds_difference")
            gaps = [gap for metric in ERROR_RATE_METRICS for gap in contrasts[metric].measure(measure_gap)]
            if len(gaps) == len(ERROR_RATE_METRICS):
                yield max(gaps, key=lambda gap: gap.value or 0)
    for attribute in context.system.estimated if has_both_classes and has_logged_probabilities(context) else ():
        missing = describe_missing_record(format_list(context.system.estimated))
        yield build_measure("group_calibration_error", feature=attribute, missing=missing)


def measure_estimated_outcome_coverage(context: AuditContext) -> Iterator[RawMeasure]:
    for margin in list_single_estimated_margins(context):
        yield from EstimatedContrast(margin, _LABELLED).measure(_measure_coverage)


def _measure_coverage(contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    intervals = contrast.means.compute_intervals()
    for index in contrast.list_indices():
        fields = intervals.get_fields(index)
        yield contrast.build_group_measure("outcome_coverage", index, **fields, omit_if_suppressed=True)


def _build_contrast(margin: EstimatedMargin, metric: str) -> EstimatedContrast:
    """Return the contrast of `metric`. The reference is that of the impact ratios, if it has enough outcomes."""
    alpha = split_alpha(margin, GROUP_ERRORS_ALPHA) / len(ERROR_RATE_METRICS)
    contrast = EstimatedContrast(
        margin,
        _VARIABLE_BY_METRIC[metric],
        compute_corrected_confidence(margin, alpha),
        "labelled",
        is_complement=metric == "false_negative_rate",
    )
    reference_index = EstimatedContrast(margin, MAIN_DECISIONS).select_references().reference_index
    is_usable = reference_index is not None and contrast.comparable_mask[reference_index]
    return replace(contrast, reference_index=reference_index) if is_usable else contrast


def _measure_group_rates(metric: str, contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    means, reference_indices = contrast.means, contrast.reference_indices
    intervals, gaps = means.compute_intervals(), means.estimate_differences(reference_indices, contrast.confidence)
    for index in contrast.list_indices():
        fields = intervals.get_fields(index) | {"gap": Estimate(None)}
        if contrast.is_compared(index):
            fields |= contrast.get_comparison_fields(index) | {
                "gap": Estimate(**gaps.get_fields(index)),
                "usable": _compute_usable_proportion(contrast.margin, [index, reference_indices[index]]),
                "detail": ErrorRateDetail(round(float(means.values[reference_indices[index]]), 6)),
            }
        elif index == contrast.reference_index:
            fields |= {"reference": contrast.margin.groups[index], "descriptive": True}
        yield contrast.build_group_measure(metric, index, **fields)


def _compute_usable_proportion(margin: EstimatedMargin, indices: list[int]) -> float:
    coverage = margin.estimate_means(_LABELLED, "corrected").values[indices].min()
    return min(float(coverage), margin.known_proportion)
