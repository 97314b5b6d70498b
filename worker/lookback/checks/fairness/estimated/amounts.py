"""Compares amounts and scores between estimated groups: their means, and how often they are in the harmful tail."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.estimated.margins import EstimatedMargin, Variable, list_estimated_margins
from lookback.checks.fairness.amounts.means import (
    NumericOutput,
    OutputKind,
    compute_output_confidence,
    compute_output_median,
    compute_usable_proportion,
    get_output_values,
    has_enough_values,
    iter_numeric_outputs,
)
from lookback.checks.fairness.amounts.ranks import mark_harmful_tail
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast
from lookback.checks.fairness.process.ratios import MIN_PROCESS_RATE
from lookback.results import MIN_CELL_SIZE, Estimate
from lookback.results.details.amount_ranks import TailRatioDetail
from lookback.results.details.fairness import GroupMeanDetail, MeanDifferenceDetail
from lookback.stats.arrays import FloatArray


def compare_estimated_amounts(context: AuditContext) -> Iterator[RawMeasure]:
    for margin in list_estimated_margins(context):
        for output in filter(partial(has_enough_values, context), iter_numeric_outputs(context)):
            contrast = build_output_contrast(margin, output)
            yield from contrast.measure(partial(_measure_mean_differences, output))
            if margin.recorded:
                continue
            above_median = replace(contrast, variable=Variable(_mark_above_median, (output.kind,)))
            yield from above_median.measure(partial(_measure_above_median_rates, output, contrast))
            if output.kind == "amount" and output.sign:
                tail = replace(contrast, variable=Variable(mark_harmful_tail, (-output.sign,))).select_references(-1)
                yield from tail.measure(partial(_measure_tail_ratios, output))


def build_output_contrast(margin: EstimatedMargin, output: NumericOutput) -> EstimatedContrast:
    variable = Variable(get_output_values, (output.kind,), is_binary=False)
    contrast = EstimatedContrast(margin, variable, compute_output_confidence(margin, output), output.population)
    contrast = contrast.select_references(output.sign or 1)
    return contrast if output.sign else replace(contrast, better_index=None)


def _measure_mean_differences(output: NumericOutput, contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    differences = contrast.means.estimate_differences(contrast.reference_indices, contrast.confidence)
    spreads, harm_sign = contrast.corrected_means.compute_spreads(contrast.reference_indices), -(output.sign or 1)
    has_comparison = any(map(contrast.is_compared, contrast.list_indices()))
    build_difference = partial(contrast.build_group_measure, "mean_difference", feature=output.field)
    for index in contrast.list_indices():
        if contrast.is_compared(index):
            value, low, high = np.array(differences)[:, index] / spreads[index]
            fields = contrast.get_comparison_fields(index) | {
                "usable": compute_usable_proportion(contrast.margin, output),
                "gap": Estimate(harm_sign * value, *sorted([harm_sign * low, harm_sign * high])),
                "detail": MeanDifferenceDetail(float(f"{differences.value[index]:.6g}"), output.kind, within=[]),
                "descriptive": output.sign is None,
            }
            yield build_difference(index, value=value, low=low, high=high, unit="standard deviations", **fields)
        elif not contrast.comparable_mask[index] or not (contrast.margin.recorded or has_comparison):
            yield build_difference(index)


def _mark_above_median(shard: Shard, kind: OutputKind) -> FloatArray:
    values = get_output_values(shard, kind)
    return np.where(np.isnan(values), np.nan, values > compute_output_median(shard.context, kind))


def _measure_above_median_rates(
    output: NumericOutput, amounts: EstimatedContrast, contrast: EstimatedContrast
) -> Iterator[RawMeasure]:
    intervals = contrast.means.compute_intervals()
    for index in range(len(contrast.margin.groups)):
        detail = GroupMeanDetail(float(f"{amounts.means.values[index]:.6g}"))
        fields = intervals.get_fields(index)
        yield contrast.build_group_measure("above_median_rate", index, feature=output.field, **fields, detail=detail)


def _measure_tail_ratios(output: NumericOutput, contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    """As for recorded groups, a reference's count is raised to a floor, and a group's is its `subject_count`."""
    means, sizes = contrast.means, contrast.corrected_means.row_counts
    for index in filter(contrast.is_compared, contrast.list_indices()):
        reference_index, rates = contrast.reference_indices[index], means.values.copy()
        rates[reference_index] = max(rates[reference_index], MIN_PROCESS_RATE, MIN_CELL_SIZE / sizes[reference_index])
        floored = replace(means, values=rates)
        fields = contrast.get_comparison_fields(index) | {
            **floored.estimate_ratios(contrast.reference_indices, contrast.confidence).get_fields(index),
            "p": floored.compute_p_values(contrast.reference_indices)[index],
            "usable": compute_usable_proportion(contrast.margin, output),
        }
        measure = contrast.build_group_measure(
            "harmful_tail_ratio", index, feature=output.field, **fields, omit_if_suppressed=True
        )
        measure.detail = TailRatioDetail(
            tail="highest" if output.sign == -1 else "lowest",
            overall_rate=round(means.overall_mean, 3),
            rate=round(float(rates[index]), 6),
            reference_rate=round(float(rates[reference_index]), 6),
            is_reference_floored=bool(rates[reference_index] > means.values[reference_index]),
        )
        if contrast.corrected_means.values[index] * sizes[index] >= MIN_CELL_SIZE:
            yield measure
