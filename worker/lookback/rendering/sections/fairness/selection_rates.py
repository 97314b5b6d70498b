"""The subsections on favourable rates: by group, pooled and by intersection."""

from dataclasses import dataclass

from msgspec.structs import replace

from lookback.formatting import (
    SUPPRESSED_TEXT,
    format_group_label,
    format_group_phrase,
    format_integer,
    humanize_identifier,
)
from lookback.rendering.chart_geometry import draw_trend_chart
from lookback.rendering.charts import MAX_BARS, Chart, build_bar_chart
from lookback.rendering.measures import (
    find_limit,
    format_measure_value,
    group_by,
    select_intersectional,
    select_single_attribute,
    select_top_groups,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_measure_table, build_table
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.details.fairness import RateComparisonDetail
from lookback.results.measures import MIN_USABLE_PROPORTION

_MAX_GROUPS = 16
_MAX_TREND_LINES = 4


@dataclass(frozen=True)
class RatioNotes:
    """Which notes apply to the table of rates."""

    adverse_ratio_limit: float | None
    compared_references: list[Measure]  # the impact ratio of each declared reference that another group surpasses
    has_low_coverage: bool
    incomplete_attributes: list[str]  # whose groups omit decisions that count in the total


@dataclass(frozen=True)
class IntersectionsView:
    compared_count: int
    failed_count: int
    withheld_count: int
    table: Table | None


@dataclass(frozen=True)
class SelectionRatesView:
    chart: Chart | None
    table: Table | None
    notes: RatioNotes | None
    significant_passing_groups: list[str]  # groups with a significant gap that is within the limit
    trend_chart: Chart | None
    pooled_cohort: str | None
    pooled_table: Table | None
    intersections: IntersectionsView | None


def build_selection_rates_view(result: Result, measures: list[Measure], by_group: list[Measure]) -> SelectionRatesView:
    """Return the view. `by_group` is the subset of `measures` with one attribute and no scenario."""
    if result.system.is_decided_by_rank:  # the subsection on the top ranks has the same rates
        by_group = []
    rates, ratios, adverse_ratios = (
        filter_measures(by_group, metric=metric) for metric in ("favourable_rate", "impact_ratio", "adverse_ratio")
    )
    compared = [m for m in ratios if m.low is not None]
    groups = select_top_groups(ratios + adverse_ratios + rates, _MAX_GROUPS)
    pooled = filter_measures(select_single_attribute(measures), scenario="trailing_12_months", withheld=False)
    pooled = [m for m in pooled if m.status]
    notes = RatioNotes(
        adverse_ratio_limit=find_limit(adverse_ratios),
        compared_references=[
            m
            for m in compared
            if any(other.reference == m.group for other in compared) and m.value is not None and m.value < 1
        ],
        incomplete_attributes=_list_incomplete_attributes(result, measures, rates),
        has_low_coverage=any(m.usable and m.usable < MIN_USABLE_PROPORTION for m in compared),
    )
    return SelectionRatesView(
        chart=build_bar_chart(
            result,
            sort_by_severity(compared) if len(compared) > MAX_BARS else compared,
            "Adverse impact ratio of each group",
            max_value=1.5,
            note="The thin line is the confidence interval.",
        ),
        table=build_table(
            ["Group", "Decisions", "Favourable", "Shortfall", "Adverse impact ratio", "Refusal ratio"],
            [_build_rate_row(rate, ratios, adverse_ratios) for rate in rates if rate.group in groups],
            max_rows=_MAX_GROUPS,
            total_row_count=len(rates),
        ),
        notes=notes if compared else None,
        significant_passing_groups=[
            format_group_phrase(m.group) for m in compared if m.status == "pass" and _is_significantly_lower(m)
        ],
        trend_chart=_build_trend_chart(result, select_with_value(ratios)),
        pooled_cohort=pooled[0].cohort if pooled else None,
        pooled_table=build_measure_table(result, pooled, subject_header="Group", max_rows=6),
        intersections=_build_intersections_view(result, select_intersectional(measures)),
    )


def _list_incomplete_attributes(result: Result, measures: list[Measure], rates: list[Measure]) -> list[str]:
    """Return the recorded attributes whose `rates` are all published, yet cover fewer decisions than the total."""
    total = find_measure(measures, metric="favourable_rate", group=None, scenario=None)
    return [
        humanize_identifier(attribute)
        for attribute, group_rates in group_by(rates, lambda m: next(iter(m.group or ()))).items()
        if attribute not in result.system.labels.estimated and all(m.value is not None for m in group_rates)
        if total and sum(m.n or 0 for m in group_rates) < (total.n or 0)
    ]


def _is_significantly_lower(ratio: Measure) -> bool:
    return ratio.significant and ratio.value is not None and ratio.value < 1


def _build_rate_row(rate: Measure, ratios: list[Measure], adverse_ratios: list[Measure]) -> list[CellValue]:
    ratio = find_measure(ratios, group=rate.group)
    return [
        format_group_label(rate.group),
        format_integer(rate.n),
        format_measure_value(rate),
        format_integer(ratio.get_detail(RateComparisonDetail).shortfall)
        if ratio and _is_significantly_lower(ratio)
        else "",
        "reference" if ratio and ratio.reference == rate.group else _build_ratio_cell(ratio),
        _build_ratio_cell(find_measure(adverse_ratios, group=rate.group)),
    ]


def _build_ratio_cell(ratio: Measure | None) -> CellValue:
    if ratio is None:
        return ""
    return SUPPRESSED_TEXT if ratio.withheld else Cell(format_measure_value(ratio), ratio.status, is_bold=True)


def _build_trend_chart(result: Result, ratios: list[Measure]) -> Chart | None:
    """Return the history of the ratios that fail, then of those that had a finding, then of the inconclusive ones.

    If there are none, return that of the worst ratio.
    """
    ranked = sort_by_severity(ratios)
    if not (result.history and any(m.low is not None for m in ranked)):
        return None
    groups_with_findings = [cause.group for f in result.findings if f.check == "fairness" for cause in f.causes]
    failed_keys = {m.key for entry in result.history for m in entry.measures if m.status == "fail"}
    candidates = [
        *filter_measures(ranked, status="fail"),
        *(m for m in ranked if m.group in groups_with_findings or m.key in failed_keys),
        *filter_measures(ranked, status="inconclusive"),
    ]
    plotted = list({m.key: m for m in candidates}.values())[:_MAX_TREND_LINES] or ranked[:1]
    plotted[0] = replace(plotted[0], limit=find_limit(ranked))  # a group that has become the reference has no limit
    return Chart("Adverse impact ratio, period by period", draw_trend_chart(result, plotted))


def _build_intersections_view(result: Result, measures: list[Measure]) -> IntersectionsView | None:
    compared = [m for m in select_with_value(measures, metric="impact_ratio") if m.status]
    if not compared:
        return None
    failed = filter_measures(measures, metric=["impact_ratio", "adverse_ratio"], status="fail")
    return IntersectionsView(
        compared_count=len(compared),
        failed_count=len({str(m.group) for m in failed}),
        withheld_count=len(filter_measures(measures, metric="favourable_rate", withheld=True)),
        table=build_measure_table(
            result, filter_measures(failed, metric="impact_ratio") or failed, subject_header="Group", max_rows=4
        ),
    )
