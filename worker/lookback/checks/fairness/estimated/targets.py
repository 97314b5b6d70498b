"""Compares estimated groups on the named targets: decision classes and their cuts, stages and top ranks."""

from collections.abc import Iterator
from functools import partial

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.estimated.margins import EstimatedMargin, Variable, list_single_estimated_margins
from lookback.analysis.funnel import get_funnel_context
from lookback.analysis.targets import TargetKey, get_target, list_targets
from lookback.checks.fairness.contrasts import RATIO_METRICS
from lookback.checks.fairness.decisions.classes import (
    assign_cut_alphas,
    select_frequent_classes,
    split_compared_classes,
)
from lookback.checks.fairness.decisions.target_rates import (
    assign_target,
    count_target_by_cell,
    get_target_alpha,
)
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast
from lookback.checks.fairness.estimated.rates import MAIN_DECISIONS, build_rate_contrast, measure_rates
from lookback.stats.arrays import FloatArray
from lookback.stats.multiple_testing import GROUP_DECISIONS_ALPHA


def compare_estimated_targets(context: AuditContext) -> Iterator[RawMeasure]:
    if not context.system.estimated:
        return
    for key, alpha in _assign_alphas(context).items():
        source = get_funnel_context(context) if key.kind == "stage" else context
        favourable_count, eligible_count = (counts.rows.sum() for counts in count_target_by_cell(source, key))
        metrics = ("favourable_rate", *(RATIO_METRICS if 0 < favourable_count < eligible_count else ()))
        for margin in list_single_estimated_margins(source) if eligible_count else ():
            contrast = build_rate_contrast(margin, Variable(_get_target_values, (key,)), alpha)
            for measure in contrast.measure(partial(_measure_target, key, metrics)):
                measure.source = source
                yield measure
    for margin in list_single_estimated_margins(context) if context.system.decision else ():
        for name in select_frequent_classes(context):
            shares = EstimatedContrast(margin, Variable(_get_target_values, (TargetKey("class", name),)))
            yield from shares.measure(partial(_measure_class_shares, name))
        if list_targets(context, "class"):
            yield from _compare_unordered_classes(margin)


def _assign_alphas(context: AuditContext) -> dict[TargetKey, float]:
    """Return the targets on which more is better, each with its alpha. `overall` repeats the main target's tests."""
    alphas = assign_cut_alphas(context)
    for keys in (list_targets(context, "stage"), list_targets(context, "top")):
        alphas |= {key: get_target_alpha(context.system) / len(keys) for key in keys}
    return alphas | dict.fromkeys(list_targets(context, "overall"), GROUP_DECISIONS_ALPHA)


def _get_target_values(shard: Shard, key: TargetKey) -> FloatArray:
    return get_target(shard, key).values


def _get_other_classes(shard: Shard, key: TargetKey) -> FloatArray:
    return 1 - get_target(shard, key).values


def _measure_target(key: TargetKey, metrics: tuple[str, ...], contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    measures = (measure for measure in measure_rates(contrast) if measure.metric in metrics)
    return assign_target(contrast.margin.context.system, key, measures)


def _measure_class_shares(name: str, contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    intervals = contrast.means.compute_intervals()
    for index in range(len(contrast.margin.groups)):
        fields = intervals.get_fields(index)
        yield contrast.build_group_measure("decision_share", index, scenario=name, **fields, omit_if_suppressed=True)


def _compare_unordered_classes(margin: EstimatedMargin) -> Iterator[RawMeasure]:
    """Yield one ratio for each class and group, in the direction that `compare_decision_classes` takes for a harm."""
    favourable, unfavourable = split_compared_classes(margin.context)
    for name in (classes := [*favourable, *unfavourable]):
        key, is_best = TargetKey("class", name), name in favourable[:1]
        variable = Variable(_get_target_values if is_best else _get_other_classes, (key,))
        contrast = build_rate_contrast(margin, variable, get_target_alpha(margin.context.system) / len(classes))
        for measure in contrast.measure(
            partial(_measure_target, key, ("impact_ratio" if is_best else "adverse_ratio",))
        ):
            measure.descriptive |= name in favourable[1:] and _is_excess_from_refusals(margin, measure)
            yield measure


def _is_excess_from_refusals(margin: EstimatedMargin, measure: RawMeasure) -> bool:
    """Return whether the group has more of a favourable class mostly in place of unfavourable ones: an advantage."""
    if not measure.significant:
        return False
    indices = [margin.groups.index(group or {}) for group in (measure.group, measure.reference)]
    rate, reference_rate = margin.estimate_means(MAIN_DECISIONS, "corrected").values[indices]
    other_rate, reference_other_rate = measure.compared_rates
    return bool(0 < reference_other_rate - other_rate < 2 * (rate - reference_rate))
