"""Compares decisions, errors and amounts between protected groups, and looks for proxies and alternatives."""

from lookback.analysis import AuditContext, CheckOutput
from lookback.analysis.contingency import MAX_ATTRIBUTE_GROUPS, MAX_INTERSECTION_GROUPS, get_contingency_table
from lookback.analysis.output import compute_additive_measures
from lookback.analysis.reference_group import find_undersized_reference_groups
from lookback.checks.fairness.adjusted.gaps import attach_adjusted_sentences, measure_adjusted_gaps
from lookback.checks.fairness.alternatives import search_alternatives
from lookback.checks.fairness.amounts.means import compare_amounts
from lookback.checks.fairness.amounts.ranks import compare_amount_ranks
from lookback.checks.fairness.contrasts import build_measure
from lookback.checks.fairness.decisions.classes import compare_decision_classes
from lookback.checks.fairness.decisions.pooled_months import compute_follow_up
from lookback.checks.fairness.decisions.rankings import adjust_ranked_rates, compare_rankings
from lookback.checks.fairness.decisions.segments import compare_segments
from lookback.checks.fairness.decisions.selection_rates import compare_selection_rates
from lookback.checks.fairness.decisions.stages import compare_stages
from lookback.checks.fairness.estimated.amounts import compare_estimated_amounts
from lookback.checks.fairness.estimated.matches import describe_estimated_attributes
from lookback.checks.fairness.estimated.overrides import compare_estimated_overrides
from lookback.checks.fairness.estimated.rates import compare_estimated_rates
from lookback.checks.fairness.estimated.targets import compare_estimated_targets
from lookback.checks.fairness.estimated.unassessed import report_unassessed_figures
from lookback.checks.fairness.file_review.logged_reasons import measure_logged_reasons
from lookback.checks.fairness.file_review.matched_pairs import measure_matched_pairs
from lookback.checks.fairness.outcomes.error_rates import compare_error_rates
from lookback.checks.fairness.process.attrition import compare_attrition
from lookback.checks.fairness.process.overrides import compare_overrides
from lookback.checks.fairness.proxies import measure_proxy_strength
from lookback.results import MIN_CELL_SIZE

__all__ = ["compute_follow_up", "compute_measures", "search_alternatives"]


def compute_measures(context: AuditContext) -> CheckOutput:
    system = context.system
    has_decisions = bool(system.decision or system.score)
    main_metric = "impact_ratio" if has_decisions else "mean_difference"
    if not system.attributes or not context.decision_count:
        missing = "decisions for the period" if system.attributes else "the attributes to compare, under [protected]"
        yield build_measure(main_metric, missing=missing)
        return
    yield from _report_unusable_groups(context, main_metric)
    if has_decisions:
        rates = adjust_ranked_rates(context, list(compare_selection_rates(context)))
        yield from attach_adjusted_sentences(context, rates)
        yield from attach_adjusted_sentences(context, compare_estimated_rates(context))
        yield from compare_decision_classes(context)
        yield from compare_stages(context)
        yield from compare_rankings(context)
        yield from compare_estimated_targets(context)
        yield from compare_error_rates(context)
        yield from compare_segments(context)
        yield from compute_additive_measures(context, compare_overrides)
        yield from compare_estimated_overrides(context)
        yield from measure_matched_pairs(context)
        yield from compute_additive_measures(context, measure_logged_reasons)
    yield from attach_adjusted_sentences(context, compute_additive_measures(context, compare_amounts))
    yield from attach_adjusted_sentences(context, compare_amount_ranks(context))
    yield from attach_adjusted_sentences(context, compare_estimated_amounts(context))
    yield from measure_adjusted_gaps(context)
    yield from compare_attrition(context)
    yield from measure_proxy_strength(context)
    yield from report_unassessed_figures(context, main_metric)
    yield from describe_estimated_attributes(context)


def _report_unusable_groups(context: AuditContext, metric: str) -> CheckOutput:
    """Yield an unassessed `metric` for each oversized margin and each undersized declared reference group."""
    for attributes in get_contingency_table(context).oversized_margins:
        missing = (
            f"bins or groups that leave an attribute at most {MAX_ATTRIBUTE_GROUPS:,} groups, and a "
            f"combination {MAX_INTERSECTION_GROUPS}"
        )
        yield build_measure(metric, dict.fromkeys(attributes, "any"), missing=missing)
    for attribute, name in find_undersized_reference_groups(context).items():
        missing = (
            f"decisions on at least {MIN_CELL_SIZE} people in {name!r}, the declared reference for {attribute}, or "
            "correct its spelling. Until then, groups are compared with the one that fares best"
        )
        yield build_measure(metric, feature=attribute, missing=missing)
