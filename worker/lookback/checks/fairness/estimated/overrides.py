"""Compares between estimated groups how often a score is overridden, in each direction."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.estimated.margins import Variable, list_single_estimated_margins
from lookback.analysis.scoring.overrides import get_implied_decisions
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import compute_corrected_confidence
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast
from lookback.checks.fairness.process.overrides import Direction, list_override_directions
from lookback.checks.fairness.process.ratios import MIN_PROCESS_RATE, PROCESS_METRIC_ALPHA
from lookback.results.details.segments import ProcessRatioDetail
from lookback.stats.arrays import FloatArray


def compare_estimated_overrides(context: AuditContext) -> Iterator[RawMeasure]:
    for margin in list_single_estimated_margins(context):
        for direction in list_override_directions(context):
            variable = Variable(_mark_overrides, (direction.implied_decision,))
            confidence = compute_corrected_confidence(margin, PROCESS_METRIC_ALPHA)
            contrast = EstimatedContrast(margin, variable, confidence, "adverse").select_references(direction.sign)
            yield from contrast.measure(partial(_measure_overrides, direction))


def _mark_overrides(shard: Shard, implied_decision: int) -> FloatArray:
    overridden = np.abs(get_main_target(shard).values - implied_decision)
    return np.where(get_implied_decisions(shard) == implied_decision, overridden, np.nan)


def _mark_scored(shard: Shard) -> FloatArray:
    return np.asarray(~np.isnan(get_implied_decisions(shard)), float)


def _measure_overrides(direction: Direction, contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    margin, means, reference_indices = contrast.margin, contrast.means, contrast.reference_indices
    floored = replace(means, values=np.maximum(means.values, MIN_PROCESS_RATE))
    intervals, ratios = means.compute_intervals(), floored.estimate_ratios(reference_indices, contrast.confidence)
    scored_proportions = margin.estimate_means(Variable(_mark_scored), "corrected").values
    build_group_measure = partial(contrast.build_group_measure, omit_if_suppressed=True)
    for index in contrast.list_indices():
        yield build_group_measure(direction.rate_metric, index, **intervals.get_fields(index))
        if contrast.is_compared(index):
            excess = direction.sign * (means.values[reference_indices[index]] - means.values[index])
            affected_count = max(round(excess * contrast.get_row_count(index)), 0)
            fields = ratios.get_fields(index) | contrast.get_comparison_fields(index)
            fields["usable"] = min(scored_proportions[index], margin.known_proportion)
            detail = ProcessRatioDetail(**contrast.get_reference_fields(index), affected=affected_count)
            yield build_group_measure(direction.ratio_metric, index, **fields, detail=detail)
