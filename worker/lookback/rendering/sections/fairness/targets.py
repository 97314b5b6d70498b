"""The subsections on the stages of a funnel and on a ranking."""

from dataclasses import dataclass

from lookback.config.stages import OVERALL_TARGET
from lookback.formatting import (
    SUPPRESSED_TEXT,
    capitalize_first,
    format_group_label,
    format_integer,
    format_value,
    humanize_identifier,
)
from lookback.rendering.chart_geometry import BarRow
from lookback.rendering.charts import Chart, build_bar_chart
from lookback.rendering.measures import (
    find_limit,
    format_measure_value,
    group_by,
    select_top_groups,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_table, format_interval
from lookback.results import Group, Measure, Result, filter_measures, find_measure
from lookback.results.details.fairness import RateComparisonDetail
from lookback.results.details.rankings import ExposureDetail, NdklDetail

_MAX_GROUPS = 8
_MAX_TABLE_ROWS = 45
_MAX_BARS = 16
_RATE_METRICS = ["favourable_rate", "impact_ratio", "adverse_ratio"]


@dataclass(frozen=True)
class TargetsView:
    chart: Chart | None
    table: Table | None
    stratum_kind: str | None  # "requisitions" or "queries", if some ratio is evaluated within those
    has_significant_inconclusive: bool
    has_unstratified: bool  # whether some ratio is not within those
    adverse_failure_reason: str | None  # of the worst refusal ratio that fails where the impact ratio does not


@dataclass(frozen=True)
class RankingView:
    cuts: TargetsView | None
    exposure_table: Table | None
    ndkl_table: Table | None


def build_stages_view(result: Result, measures: list[Measure]) -> TargetsView | None:
    labels = {name: capitalize_first(humanize_identifier(name)) for name in result.system.stages}
    if not (labels or result.system.requisition):
        return None
    labels[OVERALL_TARGET] = "End to end" if labels else "Overall"
    title = "Adverse impact ratio at each stage"
    headers = ["Stage and group", "Decisions", "Passed"] if result.system.stages else ["Group", "Decisions", "Selected"]
    return _build_targets_view(result, measures, labels, headers, title)


def build_ranking_view(result: Result, measures: list[Measure]) -> RankingView | None:
    if not (labels := {f"top_{count}": f"Top {count}" for count in result.system.top}):
        return None
    title = "Adverse impact ratio in the top ranks"
    return RankingView(
        _build_targets_view(result, measures, labels, ["Ranks and group", "Records", "In them"], title),
        _build_exposure_table([m for m in filter_measures(measures, metric="exposure_ratio") if not m.missing]),
        _build_ndkl_table(select_with_value(measures, metric="ndkl")),
    )


def _build_targets_view(
    result: Result, measures: list[Measure], labels: dict[str, str], headers: list[str], chart_title: str
) -> TargetsView | None:
    measures = filter_measures(measures, metric=_RATE_METRICS, target=list(labels), scenario=None, method=None)
    rates, ratios, adverse_ratios = (filter_measures(measures, metric=metric) for metric in _RATE_METRICS)
    if not rates:
        return None
    compared = [m for m in ratios if m.find_detail(RateComparisonDetail)]
    stratum_kinds = {m.get_detail(RateComparisonDetail).stratum_kind for m in compared}
    stratum_kind = next(filter(None, stratum_kinds), None)
    max_groups = min(_MAX_GROUPS, max(_MAX_TABLE_ROWS // len(labels) - 1, 2))
    # A group that is the reference at one stage may be the one that fails at another.
    groups = [m.group for m in sort_by_severity(filter_measures(measures, status="fail"))]
    groups += [group for group in select_top_groups(measures, max_groups) if group not in groups]
    groups = list({str(group): group for group in groups}.values())[:max_groups]
    rows = []
    for target, target_rates in group_by(rates, lambda m: m.target).items():
        rows.append(_build_row(Cell(labels[str(target)], is_bold=True), find_measure(target_rates, group=None), None))
        rows += [
            _build_row(format_group_label(rate.group), rate, find_measure(ratios, target=target, group=rate.group))
            for rate in filter_measures(target_rates, group=groups)
        ]
    adverse_failures = [
        m
        for m in sort_by_severity(filter_measures(adverse_ratios, status="fail"))
        if not find_measure(ratios, target=m.target, group=m.group, status="fail")
    ]
    ratio_headers = ["Adverse impact ratio", f"Within {stratum_kind}", "z-score", "Fixed-places shortfall", "Result"]
    return TargetsView(
        chart=_build_chart(result, compared, labels, chart_title, stratum_kind),
        table=build_table([*headers, *ratio_headers], rows, max_rows=len(rows), total_row_count=len(rates)),
        stratum_kind=stratum_kind,
        has_significant_inconclusive=any(m.status == "inconclusive" and m.significant for m in compared),
        has_unstratified=None in stratum_kinds,
        adverse_failure_reason=adverse_failures[0].reason if adverse_failures else None,
    )


def _build_row(label: CellValue, rate: Measure | None, ratio: Measure | None) -> list[CellValue]:
    cells = [label, format_integer(rate.n) if rate and not rate.withheld else "", format_measure_value(rate)]
    if ratio and ratio.detail.is_withheld_failure:
        return [*cells, SUPPRESSED_TEXT, "", "", "", Cell(status=ratio.status)]
    if ratio is None or rate is None or rate.withheld:
        return [*cells, *[""] * 5]
    if (detail := ratio.find_detail(RateComparisonDetail)) is None:
        return [*cells, SUPPRESSED_TEXT if ratio.withheld else "reference", *[""] * 4]
    return [
        *cells,
        Cell(format_measure_value(ratio), is_bold=not ratio.gap),
        Cell(format_value(ratio.gap.value, limit=ratio.limit), is_bold=True) if ratio.gap else "",
        format_value(detail.z),
        format_value(detail.fixed_places_shortfall, "integer"),
        Cell(status=ratio.status),
    ]


def _build_chart(
    result: Result, ratios: list[Measure], labels: dict[str, str], title: str, stratum_kind: str | None
) -> Chart | None:
    if len(labels) < 2:
        return None
    rows = [
        BarRow(f"{labels[str(m.target)]}: {format_group_label(m.group)}", e.value, e.low, e.high, m.status)
        for m in _select_plotted_ratios(ratios)
        if (e := m.gap or m)
    ]
    note = f"Ratios are within {stratum_kind} where the table gives one. " if stratum_kind else ""
    note += "A group has no bar where it is the reference, or where its ratio is withheld."
    return build_bar_chart(result, rows, title, max_rows=len(rows), limit=find_limit(ratios), max_value=1.5, note=note)


def _select_plotted_ratios(ratios: list[Measure]) -> list[Measure]:
    """Return the ratios of the most severe groups that fit: by attribute, and then in the order of the targets."""
    groups: list[Group | None] = []
    for group_ratios in group_by(sort_by_severity(ratios), lambda m: str(m.group)).values():
        if not groups or len(filter_measures(ratios, group=groups)) + len(group_ratios) <= _MAX_BARS:
            groups.append(group_ratios[0].group)
    attributes = [list(group or ()) for group in groups]
    return sorted(filter_measures(ratios, group=groups), key=lambda m: attributes.index(list(m.group or ())))


def _build_exposure_table(ratios: list[Measure]) -> Table | None:
    rows: list[list[CellValue]] = []
    for ratio in sort_by_severity(ratios):
        detail = ratio.find_detail(ExposureDetail)
        rows.append(
            [
                format_group_label(ratio.group),
                format_group_label(ratio.reference) if ratio.reference else "",
                format_measure_value(ratio),
                Cell(format_value(ratio.gap.value, limit=ratio.limit), is_bold=True) if ratio.gap else "",
                format_interval(ratio, None),
                format_value(detail.z) if detail else "",
                Cell(status=ratio.status),
            ]
        )
    headers = ["Group", "Compared with", "Exposure ratio", "Within queries", "Confidence interval", "z-score", "Result"]
    return build_table(headers, rows, max_rows=_MAX_GROUPS, text_column_count=2)


def _build_ndkl_table(measures: list[Measure]) -> Table | None:
    rows = [
        [
            capitalize_first(humanize_identifier(m.feature or "")),
            format_integer(m.get_detail(NdklDetail).query_count),
            format_value(m.value, "fine"),
            format_value(m.get_detail(NdklDetail).expected, "fine"),
            "Yes" if m.significant else "No",
        ]
        for m in measures
    ]
    return build_table(["Attribute", "Queries", "NDKL", "In random order", "Significantly higher"], rows)
