"""The subsection on overrides, withdrawals and unusable records by group."""

from dataclasses import dataclass

from lookback.formatting import format_group_label, format_percent
from lookback.rendering.measures import format_measure_value, group_by, select_with_value, sort_by_severity
from lookback.rendering.tables import Cell, CellValue, Table, build_table
from lookback.results import Measure, filter_measures
from lookback.results.limits import format_limit

_MAX_ROWS = 8
_EVENT_BY_METRIC = {
    "adverse_override_ratio": "Favourable score, but refused",
    "favourable_override_ratio": "Unfavourable score, but favoured",
    "withdrawal_ratio": "Withdrawn",
    "unusable_record_ratio": "Record unusable",
    "completion_ratio": "Completed with a usable decision",
}


@dataclass(frozen=True)
class ProcessView:
    has_overrides: bool
    has_attrition: bool
    table: Table | None


def build_process_view(measures: list[Measure]) -> ProcessView | None:
    """Return a view of every failed ratio, and of the worst ratio of each metric that has no failure."""
    ratios = sort_by_severity(select_with_value(measures, metric=list(_EVENT_BY_METRIC)))
    if not ratios:
        return None
    by_metric = group_by(ratios, lambda m: m.metric)
    visible = [m for ranked in by_metric.values() for m in filter_measures(ranked, status="fail") or ranked[:1]]
    return ProcessView(
        has_overrides=any("override" in metric for metric in by_metric),
        has_attrition=any("override" not in metric for metric in by_metric),
        table=build_table(
            ["What happened", "Group", "Rate", "Reference group", "Limit", "Ratio"],
            list(map(_build_row, visible)),
            max_rows=_MAX_ROWS,
            text_column_count=2,
            total_row_count=len(ratios),
        ),
    )


def _build_row(ratio: Measure) -> list[CellValue]:
    rate, reference_rate = ratio.compared_rates
    return [
        _EVENT_BY_METRIC[ratio.metric] + (f" or pending at {ratio.target}" if ratio.target else ""),
        format_group_label(ratio.group),
        format_percent(rate),
        f"{format_group_label(ratio.reference)}: {format_percent(reference_rate)}",
        format_limit(ratio),
        Cell(format_measure_value(ratio), ratio.status, is_bold=True),
    ]
