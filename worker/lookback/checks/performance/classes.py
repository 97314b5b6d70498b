"""Recall and precision of each class, for a decision with three or more whose outcome is the true class."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.cohorts.outcomes import find_missing_error_rate_input
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.scoring.classes import (
    find_argmax_model,
    get_decision_codes,
    get_outcome_codes,
    predict_class_codes,
)
from lookback.analysis.scoring.scores import list_compared_models
from lookback.checks.performance.class_gaps import compare_class_recalls
from lookback.config.classes import has_outcome_classes, list_classes
from lookback.results import Group

_METRICS = ("class_recall", "class_precision")

_build_measure = partial(RawMeasure, "performance", population="labelled")
_SumsByClass = dict[tuple[str, str], GroupedSums]  # by metric and class


def measure_classes(context: AuditContext) -> CheckOutput:
    if not has_outcome_classes(context.system) or find_missing_error_rate_input(context):
        return
    for model in (None, *(name for name in list_compared_models(context) if find_argmax_model(context, name))):
        for (metric, name), sums in _sum_correctness(context, model).items():
            fields = estimate_overall(context, sums)
            yield _build_measure(metric, model=model, scenario=name, is_scenario_partition=True, **fields)
    logged_sums = _sum_correctness(context, None)
    recalls = list(_measure_group_recall(context, logged_sums))
    yield from recalls
    # The fairness check compares the recall of a class that is alone on its side, as a binary error rate.
    compared_sums = {
        name: sums
        for (metric, name), sums in logged_sums.items()
        if metric == "class_recall" and not _is_alone_on_side(context, name)
    }
    yield from compare_class_recalls(context, compared_sums, recalls)


def _is_alone_on_side(context: AuditContext, name: str) -> bool:
    decision = context.system.decision
    assert decision is not None
    return [name] in (decision.favourable, decision.unfavourable)


@statistic
def _sum_correctness(shard: Shard, model: str | None) -> _SumsByClass:
    """Sum the correct decisions of `model`, or of the log for None, among each true class and each decided class."""
    assert shard.system.decision is not None
    outcomes = get_outcome_codes(shard)
    decisions = predict_class_codes(shard, model) if model else get_decision_codes(shard)
    correctness = np.where(np.isnan(decisions + outcomes), np.nan, decisions == outcomes)
    return {
        (metric, name): get_membership(shard).sum_values(np.where(codes == code, correctness, np.nan))
        for code, name in enumerate(list_classes(shard.system))
        if name not in shard.system.decision.ignore
        for metric, codes in zip(_METRICS, (outcomes, decisions), strict=True)
    }


def _measure_group_recall(context: AuditContext, sums_by_class: _SumsByClass) -> Iterator[RawMeasure]:
    """Withhold all recalls of a group with a small class, whose outcomes they and its decision rates would give."""
    estimates = {key: list(estimate_by_group(context, sums)) for key, sums in sums_by_class.items()}
    min_sizes: list[tuple[Group, int]] = [
        (row[0][0], min(filter(None, (fields["subject_count"] for _, fields in row)), default=0))
        for row in zip(*estimates.values(), strict=True)
    ]
    for (metric, name), class_estimates in estimates.items():
        for (group, fields), (_, size) in zip(class_estimates, min_sizes, strict=True):
            if metric == "class_recall" and fields["n"]:
                if _is_alone_on_side(context, name):  # the fairness check may withhold other groups of that rate
                    size = min(
                        other_size for other, other_size in min_sizes if other.keys() == group.keys() and other_size
                    )
                fields["subject_count"] = size
                yield _build_measure(metric, group, scenario=name, descriptive=True, **fields)
