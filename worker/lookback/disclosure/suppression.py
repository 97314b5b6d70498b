"""The one stage through which every measure, series and case passes on its way from a check to the result."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lookback.analysis import AuditContext, RawCase, RawMeasure, RawSeries, cache_per_audit
from lookback.analysis.categories import RARE_CATEGORY
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.output import MeasureFunction, RawItem, compute_additive_measures
from lookback.analysis.subjects import count_period_subjects
from lookback.disclosure.estimated import is_about_estimated_group, suppress_estimated_measures
from lookback.disclosure.masking import is_masked
from lookback.disclosure.segments import suppress_segments, suppress_subsets
from lookback.disclosure.significance import may_be_finding, suppress_estimates
from lookback.disclosure.stages import suppress_stages
from lookback.disclosure.subpopulations import suppress_derivable_measures
from lookback.results import MIN_CELL_SIZE, Case, Measure, Series
from lookback.results.details import Detail

Published = TypeVar("Published", bound=Struct)

# The fields that a suppressed measure keeps. They say which measure it is, and nothing about its value.
_IDENTIFYING_FIELDS = (
    "check",
    "metric",
    "group",
    "feature",
    "model",
    "scenario",
    "target",
    "segment",
    "method",
    "unit",
    "cohort",
    "descriptive",
)


def apply_disclosure(context: AuditContext, output: Iterable[RawItem]) -> Iterator[Measure | Series | Case]:
    """Yield one check's output with everything that would disclose too few subjects suppressed or left out."""
    items = list(output)
    _suppress_measures(context, items)
    for item in items:
        if isinstance(item, RawMeasure):
            if is_masked(item.group):
                continue
            if not item.withheld:
                yield _convert(item, Measure)
            elif item.keeps_failure or not item.omit_if_suppressed:
                yield _build_placeholder(item)
        elif _count_subjects(item.source or context, item) >= MIN_CELL_SIZE:
            yield _convert(item, Series) if isinstance(item, RawSeries) else _convert(item, Case)


def _suppress_measures(context: AuditContext, items: Iterable[RawItem]) -> list[RawMeasure]:
    """Return the measures among `items` that were computed, with `withheld` set."""
    measures = [item for item in items if isinstance(item, RawMeasure) and not item.missing]
    for measure in measures:
        measure.withheld = _is_disclosive(measure.source or context, measure)
    recorded = [measure for measure in measures if not is_about_estimated_group(context, measure)]
    recorded = suppress_stages(context, recorded)
    suppress_segments(context, measures)
    suppress_subsets(recorded)
    suppress_derivable_measures(context, recorded, _recompute_measures)
    for partition in _find_partitions(recorded):
        _suppress_complement(context, partition)
    for measure in measures:
        measure.withheld |= any(source.withheld for source in measure.derived_from)
    suppress_estimated_measures(context, measures)
    return measures


@cache_per_audit
def _recompute_measures(subperiod: AuditContext, compute: MeasureFunction) -> list[RawMeasure]:
    """Return the measures of `compute` as the report on `subperiod` has them."""
    return _suppress_measures(subperiod, compute_additive_measures(subperiod, compute))


def _is_disclosive(context: AuditContext, measure: RawMeasure) -> bool:
    if measure.population == "records":
        return False
    if measure.population == "statutory":
        return RARE_CATEGORY in (measure.group or {}).values()
    cites_suppressed_group = any(
        to_group_key(group) in context.suppressed_groups for group in (measure.group, measure.reference)
    )
    return cites_suppressed_group or _count_subjects(context, measure) < MIN_CELL_SIZE


def _count_subjects(context: AuditContext, item: RawMeasure | RawSeries | RawCase) -> int:
    """Return the least of the counts that bound the number of subjects behind `item`."""
    bounds = [count_period_subjects(context), item.subject_count]
    if isinstance(item, RawMeasure):
        bounds += [item.n, _count_subjects_by_group(context).get(to_group_key(item.group))]
    return int(min(bound for bound in bounds if bound is not None))


@cache_per_audit
def _count_subjects_by_group(context: AuditContext) -> dict[GroupKey, int]:
    return {
        to_group_key(group): int(count)
        for margin in get_contingency_table(context).single_margins
        for group, count in zip(margin.groups, margin.subject_counts, strict=True)
    }


def _find_partitions(measures: Sequence[RawMeasure]) -> Iterable[list[RawMeasure]]:
    """Return the sets of measures that divide a published total among one attribute's groups, or among scenarios."""
    totals = {measure.key for measure in measures if measure.group is None and not measure.withheld}
    attributes_by_total: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    for measure in measures:
        if measure.group and len(measure.group) == 1 and measure.count is not None and not measure.reference:
            attributes_by_total[replace(measure, group=None).key].update(measure.group)
    # The counts of one attribute's groups add up to the total of another attribute's.
    totals.update(key for key, attributes in attributes_by_total.items() if len(attributes) > 1)
    partitions: dict[Hashable, list[RawMeasure]] = defaultdict(list)
    for measure in measures:
        total_key = replace(measure, group=None).key
        if measure.is_scenario_partition:
            partitions[replace(measure, scenario=None).key].append(measure)
        elif measure.group and len(measure.group) == 1 and total_key in totals:
            partitions[total_key, *measure.group].append(measure)
    return partitions.values()


def _suppress_complement(context: AuditContext, partition: Sequence[RawMeasure]) -> None:
    """Also suppress the smallest published part, if the total less the published parts would isolate too few.

    A part that may be a finding is chosen last.
    """

    def count_subjects(measure: RawMeasure) -> int:
        return _count_subjects(measure.source or context, measure)

    published = [measure for measure in partition if not measure.withheld]
    if published and 0 < sum(count_subjects(measure) for measure in partition if measure.withheld) < MIN_CELL_SIZE:
        suppress_estimates(context, min(published, key=lambda m: (may_be_finding(context, m), count_subjects(m))))


def _build_placeholder(measure: RawMeasure) -> Measure:
    fields: dict[str, Any] = {name: getattr(measure, name) for name in _IDENTIFYING_FIELDS}
    if measure.keeps_failure:
        fields |= {"reference": measure.reference, "detail": Detail(is_withheld_failure=True)}
    return Measure(**fields, n=measure.n if measure.population in ("all", "statutory") else None, withheld=True)


def _convert(item: RawItem, published_type: type[Published]) -> Published:
    return published_type(**{name: getattr(item, name) for name in published_type.__struct_fields__})
