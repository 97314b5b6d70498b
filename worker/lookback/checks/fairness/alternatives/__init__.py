"""Searches for a less discriminatory model at the same favourable rate. See docs/methods/alternatives.md."""

from collections.abc import Sequence

from lookback.analysis import AuditContext, CheckOutput
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.checks.fairness.alternatives.output import METRIC
from lookback.checks.fairness.alternatives.search import run_searches
from lookback.checks.fairness.contrasts import build_measure
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import Measure, filter_measures

_MAX_SEARCHES = 3


def search_alternatives(context: AuditContext, measures: Sequence[Measure]) -> CheckOutput:
    """Yield a search for the disadvantaged groups that have a failure among the evaluated `measures`."""
    main_ratios = filter_measures(
        measures, metric="impact_ratio", target=None, segment=None, method=None, scenario=None
    )
    ratios = [
        ratio
        for ratio in main_ratios
        if ratio.group and ratio.reference not in (None, ratio.group) and ratio.value is not None
        if UNKNOWN_GROUP not in (*ratio.group.values(), *(ratio.reference or {}).values())
    ]
    # A ranking favours the top of each query, which no single cut-off reproduces.
    if not context.system.ranking and (searched_ratios := _select_searched_ratios(ratios, measures)):
        single_ratios = [ratio for ratio in ratios if not ratio.is_subgroup]
        output = run_searches(context, searched_ratios, single_ratios)
        yield from guard_model_measures(context, output, build_measure(METRIC))


def _select_searched_ratios(ratios: Sequence[Measure], measures: Sequence[Measure]) -> list[Measure]:
    """Return the ratio of each attribute's group with the largest shortfall, or else that of one intersection."""
    failed_groups = [failure.group for failure in filter_measures(measures, status="fail")]
    disadvantaged = [
        ratio
        for ratio in ratios
        if ratio.group in failed_groups and (ratio.value or 0) < 1 and (ratio.significant or ratio.status != "pass")
    ]
    ratio_by_attributes: dict[tuple[str, ...], Measure] = {}
    for ratio in sorted(disadvantaged, key=lambda ratio: (ratio.is_subgroup, -getattr(ratio.detail, "shortfall", 0))):
        if not (ratio.is_subgroup and ratio_by_attributes):
            ratio_by_attributes.setdefault(tuple(ratio.group or ()), ratio)
    return list(ratio_by_attributes.values())[:_MAX_SEARCHES]
