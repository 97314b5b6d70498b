"""The fairness figures that an estimated attribute cannot give, each with its reason."""

from collections.abc import Iterator
from itertools import combinations

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.contingency import MAX_INTERSECTION_GROUPS, get_contingency_table
from lookback.analysis.estimated.group_weights import describe_missing_record
from lookback.analysis.estimated.margins import is_oversized
from lookback.analysis.estimated.membership import EstimatedGroups, get_estimated_groups
from lookback.checks.fairness.amounts.means import iter_numeric_outputs
from lookback.checks.fairness.contrasts import build_measure
from lookback.formatting import format_list
from lookback.results import MIN_CELL_SIZE


def report_unassessed_figures(context: AuditContext, main_metric: str) -> Iterator[RawMeasure]:
    """Yield `main_metric` for each group that is not compared, and each metric that needs recorded groups."""
    system, attribute_list = context.system, format_list(context.system.estimated)
    for attribute in system.estimated:
        estimated = get_estimated_groups(context, attribute)
        yield from _report_uncompared_groups(context, estimated, main_metric)
        for metric in _list_unsupported_metrics(context):
            yield build_measure(metric, feature=attribute, missing=describe_missing_record(attribute_list))
        for strata, is_declared in (("requisitions", system.log.requisition), ("queries", system.ranking)):
            if is_declared:
                missing = describe_missing_record(attribute_list, f"those are not compared within {strata}")
                yield build_measure(main_metric, feature=attribute, scenario=f"within_{strata}", missing=missing)
        for recorded in get_contingency_table(context).single_margins:
            if is_oversized(estimated, recorded):
                missing = f"bins or groups that leave a combination at most {MAX_INTERSECTION_GROUPS} groups"
                yield build_measure(
                    main_metric, dict.fromkeys((attribute, *recorded.attributes), "any"), missing=missing
                )
    for pair in combinations(system.estimated, 2):
        reason = f"the errors of estimated {pair[0]} and estimated {pair[1]} are related, so the two cannot be crossed"
        missing = describe_missing_record(pair[1], reason)
        yield build_measure(main_metric, dict.fromkeys(pair, "any"), missing=missing)


def _report_uncompared_groups(context: AuditContext, estimated: EstimatedGroups, metric: str) -> Iterator[RawMeasure]:
    attribute = estimated.attribute
    label_by_name = context.system.estimated[attribute].value_labels
    labels = format_list(f"“{label_by_name.get(name, name)}”" for name in estimated.unreliable_names)
    missing = describe_missing_record(attribute, f"the estimate identifies {labels} too poorly for a verdict")
    usable = round(estimated.compared_proportion, 2)
    for name in estimated.unreliable_names:
        yield build_measure(metric, {attribute: name}, missing=missing, usable=usable)
    for name in estimated.undersized_names:
        yield build_measure(metric, {attribute: name}, subject_count=0)
    if not estimated.known_proportion:
        fields = ", ".join(context.system.estimated[attribute].field_by_key.values())
        missing = f"values in {fields} from which to estimate {attribute}"
        yield build_measure(metric, {attribute: "any"}, missing=missing, usable=usable)


def _list_unsupported_metrics(context: AuditContext) -> list[str]:
    """Return the metrics that a recorded attribute would have in this audit, and an estimated one lacks."""
    system, counts = context.system, context.counts
    is_applicable_by_metric = {
        "amount_rank_gap": any(output.kind == "amount" and output.sign for output in iter_numeric_outputs(context)),
        "withdrawal_ratio": counts.ignored >= MIN_CELL_SIZE,
        "unusable_record_ratio": counts.rejected >= MIN_CELL_SIZE,
        "exposure_ratio": system.ranking,
        "proxy_strength": system.features,
        "adjusted_odds_ratio": system.fairness.explained_by and (system.decision or system.score),
    }
    return [metric for metric, is_applicable in is_applicable_by_metric.items() if is_applicable]
