"""Errors of the amounts against their actual values, for the log and for each model."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.distributions import compute_median
from lookback.analysis.proportions import MeasureFields
from lookback.analysis.sampling import get_weights
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.analysis.scoring.scores import compute_model_scores, get_active_models, list_compared_models
from lookback.analysis.subjects import count_subjects
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.performance import RegressionErrorDetail
from lookback.stats.arrays import FloatArray
from lookback.stats.exact_sums import ExactSums
from lookback.stats.weighted_counts import WeightedCounts
from lookback.stats.weights import compute_effective_size_scales


class _ErrorSums(NamedTuple):
    counts: WeightedCounts
    subject_count: int
    # Each is times the weight, and then times the squared weight.
    signed: list[ExactSums]
    absolute: list[ExactSums]
    squared: list[ExactSums]
    baseline_absolute: ExactSums  # of predicting the median, the constant with the least absolute error


def measure_regression(context: AuditContext) -> CheckOutput:
    system = context.system
    if system.amount is None or system.amount.actual is None:
        return
    yield from _measure_errors(context, None)
    if not (system.score or system.decision):  # otherwise the models output a score, not the amount
        for model in list_compared_models(context):
            fallback = RawMeasure("performance", "mean_absolute_error", model=model)
            yield from guard_model_measures(context, _measure_errors(context, model), fallback)


def _measure_errors(context: AuditContext, model: str | None) -> CheckOutput:
    is_challenger = model is not None and model not in get_active_models(context)
    build_measure = partial(RawMeasure, "performance", model=model, descriptive=is_challenger, population="labelled")
    sums = _sum_errors(context, model, compute_median(context, _get_actual_amounts, model) or 0)
    if sums.subject_count < MIN_CELL_SIZE:
        yield build_measure("mean_absolute_error", missing=f"the true amounts of at least {MIN_CELL_SIZE} people")
        return
    detail = RegressionErrorDetail(
        root_mean_square=round((sums.squared[0].total / float(sums.counts.weights)) ** 0.5, 6),
        baseline=round(sums.baseline_absolute.total / float(sums.counts.weights), 6),
    )
    fields = _estimate_mean(context, sums, sums.absolute)
    fields["low"] = max(fields["low"], 0)
    yield build_measure("mean_absolute_error", detail=detail, **fields)
    yield build_measure("mean_error", **_estimate_mean(context, sums, sums.signed))


def _estimate_mean(context: AuditContext, sums: _ErrorSums, totals: list[ExactSums]) -> MeasureFields:
    """Estimate the mean of the signed or the absolute errors from their `totals`, with a 95% t interval."""
    counts = sums.counts
    power_sums = np.array(
        [
            [counts.weights, counts.squared_weights],
            *([part.total for part in parts] for parts in (totals, sums.squared)),
        ]
    )
    _, mean, mean_square = power_sums[:, 0] / counts.weights
    variance = max(mean_square - mean**2, 0)
    effective_size = counts.weights * compute_effective_size_scales(power_sums[:, 0], power_sums[:, 1])
    degrees_of_freedom = effective_size / compute_design_effect(context) - 1
    margin = np.nan
    if degrees_of_freedom > 0:
        margin = stats.t.isf(0.025, degrees_of_freedom) * (variance / degrees_of_freedom) ** 0.5
    return {
        "value": mean,
        "low": mean - margin,
        "high": mean + margin,
        "n": counts.rows,
        "usable": counts.rows / context.decision_count,
        "subject_count": sums.subject_count,
    }


def _get_predicted_amounts(shard: Shard, model: str | None) -> FloatArray:
    return compute_model_scores(shard, model) if model else shard.decisions.get_column("amount")


def _get_actual_amounts(shard: Shard, model: str | None) -> FloatArray:
    """Return the actual amounts, with NaN where there is no predicted one."""
    return np.where(np.isnan(_get_predicted_amounts(shard, model)), np.nan, shard.decisions.get_column("actual"))


@statistic
def _sum_errors(shard: Shard, model: str | None, median: float) -> _ErrorSums:
    actual = _get_actual_amounts(shard, model)
    usable_mask = ~np.isnan(actual)
    errors = (_get_predicted_amounts(shard, model) - actual)[usable_mask]
    weights = get_weights(shard)[usable_mask]

    def sum_terms(terms: FloatArray) -> list[ExactSums]:
        total = ExactSums.from_values(weights * terms)
        return [total, ExactSums.from_values(weights**2 * terms) if shard.context.is_weighted else total]

    return _ErrorSums(
        shard.count_rows(usable_mask),
        count_subjects(shard, usable_mask),
        signed=sum_terms(errors),
        absolute=sum_terms(np.abs(errors)),
        squared=sum_terms(errors**2),
        baseline_absolute=ExactSums.from_values(weights * np.abs(actual[usable_mask] - median)),
    )
