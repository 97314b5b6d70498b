"""Measures the favourable rate, the impact ratios and the accuracy of each compared model, on the same records."""

from functools import partial

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.cohorts.outcomes import compute_correctness, find_missing_error_rate_input
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.effective_rates import compute_effective_rates
from lookback.analysis.grouped_sums import GroupedSums, sum_overall
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.reference_group import select_reference_index
from lookback.checks.versions.outputs import Comparison, compute_common_outputs, compute_outputs
from lookback.results import MIN_CELL_SIZE
from lookback.results.details import Detail
from lookback.stats.comparisons import estimate_rate_ratio
from lookback.stats.rate_counts import Rate

_RatesByGroup = dict[GroupKey, RawMeasure]


def measure_favourable_rates(context: AuditContext, comparison: Comparison) -> CheckOutput:
    overall_rates, group_rates = {}, {}
    for model, sums in _sum_favourable(context, comparison).items():
        build_rate = partial(RawMeasure, "versions", "model_favourable_rate", model=model, descriptive=True)
        overall_rates[model] = build_rate(**estimate_overall(context, sums))
        group_rates[model] = {
            to_group_key(group): build_rate(group, **fields) for group, fields in estimate_by_group(context, sums)
        }
    # The first model's reference groups serve for all, so that the models' ratios are comparable.
    first_model, margins = comparison.models[0], get_contingency_table(context).single_margins
    reference_indices = {margin: _select_reference(margin, group_rates[first_model]) for margin in margins}
    for model, rates in group_rates.items():
        yield overall_rates[model]
        yield from (rate for rate in rates.values() if rate.n)
        for margin, reference_index in reference_indices.items():
            if reference_index is not None:
                effective_rates = compute_effective_rates(context, _sum_favourable(context, comparison)[model], margin)
                margin_rates = [rates[to_group_key(group)] for group in margin.groups]
                yield from _measure_impact_ratios(margin_rates, effective_rates, reference_index)
    values = [rate.value for rate in overall_rates.values() if rate.value is not None]
    if len(values) > 1:
        yield RawMeasure(
            "versions",
            "approval_spread",
            value=max(values) - min(values),
            n=overall_rates[first_model].n,
            descriptive=True,
            detail=Detail(models=list(comparison.models)),
            subject_count=overall_rates[first_model].subject_count,
            omit_if_suppressed=True,
        )


@statistic
def _sum_favourable(shard: Shard, comparison: Comparison) -> dict[str, GroupedSums]:
    decisions = compute_common_outputs(shard, comparison)
    return {model: get_membership(shard).sum_values(decisions[model]) for model in comparison.models}


def _select_reference(margin: Margin, rates_by_group: _RatesByGroup) -> int | None:
    rates = [rates_by_group[to_group_key(group)] for group in margin.groups]
    sizes = [rate.n or 0 if (rate.subject_count or 0) >= MIN_CELL_SIZE else 0 for rate in rates]
    return select_reference_index(margin, sizes, [rate.low or 0 for rate in rates])


def _measure_impact_ratios(rates: list[RawMeasure], effective_rates: Rate, reference_index: int) -> CheckOutput:
    """Yield each group's ratio to the reference. `rates` and `effective_rates` are those of one margin's groups."""
    reference = rates[reference_index]
    for index, rate in enumerate(rates):
        if rate.n and rate is not reference:
            numerator, denominator = (effective_rates.select_groups(np.array([i])) for i in (index, reference_index))
            yield RawMeasure(
                "versions",
                "model_impact_ratio",
                rate.group,
                model=rate.model,
                count=rate.count,
                n=rate.n,
                reference=reference.group,
                descriptive=True,
                derived_from=(rate, reference),
                omit_if_suppressed=True,
                **estimate_rate_ratio(numerator, denominator, 0.95).get_fields(0),
            )


def measure_accuracy(context: AuditContext, models: tuple[str, ...]) -> CheckOutput:
    cohort = get_mature_cohort(context)
    if find_missing_error_rate_input(cohort.context):
        return
    build_measure = partial(RawMeasure, "versions", "model_accuracy", descriptive=True, population="labelled")
    yield from cohort.label_output(
        build_measure(model=model, **estimate_overall(cohort.context, sums))
        for model, sums in _sum_correctness(cohort.context, models).items()
    )


@statistic
def _sum_correctness(shard: Shard, models: tuple[str, ...]) -> dict[str, GroupedSums]:
    """Sum each model's correctness over the rows that have an outcome and a decision from every model."""
    outcomes = shard.decisions.get_column("outcome")
    correctness = {
        model: compute_correctness(compute_outputs(shard, model, has_cutoff=True), outcomes) for model in models
    }
    incomplete_mask = np.isnan(sum(correctness.values()))
    return {
        model: sum_overall(shard, np.where(incomplete_mask, np.nan, values)) for model, values in correctness.items()
    }
