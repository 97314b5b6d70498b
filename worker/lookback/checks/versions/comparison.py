"""Selects the models to compare, and measures how their outputs differ from the baseline's on the same records."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, RawSeries, Shard, statistic
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.scoring.scores import get_active_models, get_model_cutoff, list_compared_models
from lookback.checks.versions.model_rates import measure_accuracy, measure_favourable_rates
from lookback.checks.versions.outputs import Comparison, compute_common_outputs, compute_outputs
from lookback.results.details.versions import OutputChangeDetail
from lookback.results.series import ModelComparisonData
from lookback.stats.exact_sums import ExactSums

_MIN_SCORED_PROPORTION = 0.5  # a model that scores fewer of the records would leave too few in common


@dataclass(frozen=True)
class _ChangeSums:
    """Sums of one model's differences from the baseline, over the common records."""

    by_metric: dict[str, GroupedSums]
    # For amounts only.
    differences: ExactSums | None = None
    absolute_differences: ExactSums | None = None
    baseline_outputs: ExactSums | None = None


def compare_models(context: AuditContext) -> CheckOutput:
    system, baseline_model = context.system, next(iter(get_active_models(context)), None)
    candidates = tuple(dict.fromkeys([*list_compared_models(context), *_find_predecessor(context)]))
    if not context.decision_count or not set(candidates) - {baseline_model}:
        missing = "a second version or a challenger, under [models]" if context.decision_count else "decisions"
        yield RawMeasure("versions", "changed_rate", missing=missing)
        return
    has_cutoff = bool(get_model_cutoff(context, baseline_model) if baseline_model else system.decision or system.score)
    models = []
    for model, row_count in _count_comparable_rows(context, Comparison(candidates, baseline_model, has_cutoff)).items():
        if row_count >= _MIN_SCORED_PROPORTION * context.decision_count:
            models.append(model)
        else:
            missing = f"for the model {model}, {'a cut-off and ' if has_cutoff else ''}records that it can score"
            yield RawMeasure("versions", "changed_rate", model=model, missing=missing)
    if set(models) - {baseline_model}:
        yield from _compare_on_common_records(context, Comparison(tuple(models), baseline_model, has_cutoff))


def _find_predecessor(context: AuditContext) -> list[str]:
    """Return the version before the oldest active one, if any, so that a change on the period's first day is seen."""
    start_dates = {name: spec.since or date.min for name, spec in context.system.models.items() if not spec.challenger}
    versions = sorted(start_dates, key=start_dates.__getitem__)
    oldest_index = next((index for index, name in enumerate(versions) if name in get_active_models(context)), 0)
    return versions[:oldest_index][-1:]


@statistic
def _count_comparable_rows(shard: Shard, comparison: Comparison) -> dict[str, int]:
    """Return, for each model, the number of rows in which both it and the baseline have an output."""
    baseline, *outputs = (
        compute_outputs(shard, model, has_cutoff=comparison.has_cutoff)
        for model in (comparison.baseline_model, *comparison.models)
    )
    row_counts = (int(np.count_nonzero(~np.isnan(values + baseline))) for values in outputs)
    return dict(zip(comparison.models, row_counts, strict=True))


def _compare_on_common_records(context: AuditContext, comparison: Comparison) -> CheckOutput:
    common_count, sums_by_model = _sum_changes(context, comparison)
    roles = {model: _get_model_role(context, model) for model in comparison.models}
    yield RawSeries("versions", "compared", ModelComparisonData(comparison.baseline_model, roles, common_count))
    for model, sums in sums_by_model.items():
        for measure in _measure_changes(context, sums):
            measure.model, measure.usable = model, round(common_count / context.decision_count, 6)
            measure.descriptive = bool(measure.group) or model not in get_active_models(context)
            measure.detail.models = [comparison.baseline_model] if comparison.baseline_model else []
            yield measure
    if comparison.has_cutoff:
        yield from measure_favourable_rates(context, comparison)
        yield from measure_accuracy(context, comparison.models)


def _get_model_role(context: AuditContext, model: str) -> str:
    if model in get_active_models(context):
        return "in use"
    return "challenger" if model in list_compared_models(context) else "earlier"


@statistic
def _sum_changes(shard: Shard, comparison: Comparison) -> tuple[int, dict[str, _ChangeSums]]:
    """Return the number of common records, and the sums for each model other than the baseline."""
    outputs, sum_values = compute_common_outputs(shard, comparison), get_membership(shard).sum_values
    baseline = outputs[comparison.baseline_model]
    common_mask, sums = ~np.isnan(baseline), {}
    for model in comparison.models:
        if model == comparison.baseline_model:
            continue
        differences = outputs[model] - baseline
        if comparison.has_cutoff:
            changed, newly_unfavourable = sum_values(np.abs(differences)), sum_values(np.maximum(-differences, 0))
            sums[model] = _ChangeSums({"changed_rate": changed, "newly_unfavourable_rate": newly_unfavourable})
        else:
            raised = sum_values(np.where(common_mask, differences > 0, np.nan))
            totals = (
                ExactSums.from_values(shard.apply_weights(terms)[common_mask])
                for terms in (differences, np.abs(differences), baseline)
            )
            sums[model] = _ChangeSums({"raised_rate": raised}, *totals)
    return int(np.count_nonzero(common_mask)), sums


def _measure_changes(context: AuditContext, sums: _ChangeSums) -> Iterator[RawMeasure]:
    if sums.differences and sums.absolute_differences and sums.baseline_outputs:
        common = estimate_overall(context, sums.by_metric["raised_rate"])
        counts = {"n": common["n"], "subject_count": common["subject_count"]}
        mean, absolute_mean, baseline_mean = (
            terms.total / (float(sums.by_metric["raised_rate"].counts.weights.sum()) or 1)
            for terms in (sums.differences, sums.absolute_differences, sums.baseline_outputs)
        )
        detail = OutputChangeDetail(before=float(f"{baseline_mean:.6g}"), absolute=float(f"{absolute_mean:.6g}"))
        yield RawMeasure("versions", "mean_output_change", value=mean, detail=detail, **counts)
    for metric, metric_sums in sums.by_metric.items():
        yield RawMeasure("versions", metric, **estimate_overall(context, metric_sums))
        for group, fields in estimate_by_group(context, metric_sums):
            if fields["n"]:
                yield RawMeasure("versions", metric, group, **fields)
