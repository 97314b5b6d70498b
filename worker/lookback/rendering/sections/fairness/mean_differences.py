"""The subsections on the mean score and the mean amount of each group."""

from dataclasses import dataclass

from lookback.formatting import (
    capitalize_first,
    format_group_label,
    format_percent,
    format_quantity,
    format_rate,
    format_value,
)
from lookback.rendering.chart_geometry import BarRow
from lookback.rendering.charts import Chart, build_bar_chart
from lookback.rendering.measures import (
    get_feature_label,
    group_by,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_table
from lookback.results import Measure, Result
from lookback.results.details.amount_ranks import RankGapDetail, TailRatioDetail
from lookback.results.details.fairness import MeanDifferenceDetail

_MAX_ROWS = 6
_MAX_RANK_ROWS = 4


@dataclass(frozen=True)
class MeanDifferencesView:
    subject: str  # "Score", or the label of the amount
    limit: float | None
    table: Table | None
    chart: Chart | None
    rank_table: Table | None


def build_mean_differences_views(result: Result, by_group: list[Measure]) -> list[MeanDifferencesView]:
    differences = select_with_value(by_group, metric="mean_difference")
    has_impact_ratios = bool(select_with_value(by_group, metric="impact_ratio"))
    return [
        _build_view(result, kind, sort_by_severity(measures), has_impact_ratios)
        for kind, measures in group_by(differences, lambda m: _get_detail(m).kind).items()
    ]


def select_difference_style(largest: float) -> str:
    """Return the `format_value` style for differences whose greatest magnitude is `largest`."""
    return "integer" if largest >= 100 else "number" if largest >= 1 else "fine"


def _get_detail(measure: Measure) -> MeanDifferenceDetail:
    return measure.get_detail(MeanDifferenceDetail)


def _build_view(result: Result, kind: str, measures: list[Measure], has_impact_ratios: bool) -> MeanDifferencesView:
    worst, visible = measures[0], measures[:_MAX_ROWS]
    largest = max(abs(_get_detail(m).difference or 0) for m in visible)
    style = select_difference_style(largest)
    rows: list[list[CellValue]] = []
    bars = []
    for m in visible:
        detail, label = _get_detail(m), format_group_label(m.group)
        rows.append(
            [
                label,
                format_group_label(m.reference),
                format_value(detail.difference, style, signed=True),
                format_value(m.value, signed=True, limit=m.limit),
                f"{format_value(m.low, signed=True)} to {format_value(m.high, signed=True)}",
                Cell(status=m.status),
            ]
        )
        if m.gap:
            bars.append(BarRow(label, m.gap.value, m.gap.low, m.gap.high, m.status))
    chart = None
    if worst.status and not has_impact_ratios:  # otherwise the impact ratios are the section's chart
        chart = build_bar_chart(
            result, bars, "Standardised mean difference (SMD): further right is worse for the group", limit=worst.limit
        )
    headers = ["Group", "Against", "Difference", "SMD", "Confidence interval", "Result"]
    return MeanDifferencesView(
        subject="Score" if kind == "score" else capitalize_first(get_feature_label(result, worst.feature)),
        limit=worst.limit,
        table=build_table(headers, rows, text_column_count=2, total_row_count=len(measures)),
        chart=chart,
        rank_table=_build_rank_table(result) if kind == "amount" else None,
    )


def _build_rank_table(result: Result) -> Table | None:
    measures = sort_by_severity(select_with_value(result.measures, metric=["amount_rank_gap", "harmful_tail_ratio"]))
    rows: list[list[CellValue]] = [
        [
            format_group_label(m.group),
            format_group_label(m.reference),
            *_describe_rank_comparison(m),
            format_value(m.value, signed=m.gap is not None, limit=m.limit),
            Cell(status=m.status),
        ]
        for m in measures[:_MAX_RANK_ROWS]
    ]
    headers = ["Group", "Against", "Compared by rank", "Theirs", "Reference", "SMD or ratio", "Result"]
    return build_table(headers, rows, text_column_count=3, total_row_count=len(measures))


def _describe_rank_comparison(measure: Measure) -> tuple[str, str, str]:
    """Return what is compared, and its values in the group and in the reference group."""
    if gap := measure.find_detail(RankGapDetail):
        return "Median, about", format_quantity(gap.median), format_quantity(gap.reference_median)
    tail = measure.get_detail(TailRatioDetail)
    reference_rate = f"{'at most ' if tail.is_reference_floored else ''}{format_percent(tail.reference_rate)}"
    return f"{tail.tail.capitalize()} {format_rate(tail.overall_rate)}", format_percent(tail.rate), reference_rate
