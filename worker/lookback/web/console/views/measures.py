"""Tables and charts of measure summaries."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from lookback.formatting import POINTS_SUFFIX, format_value
from lookback.rendering.chart_geometry import BarRow, draw_history_chart
from lookback.rendering.charts import Chart
from lookback.rendering.measures import group_by
from lookback.rendering.tables import Cell, CellValue, Table, build_table, get_metric_label
from lookback.results.metrics import load_metric_registry
from lookback.services.reviews.portfolio import MeasureHistory
from lookback.services.reviews.summaries import MeasureSummary

_SEVERITY_BY_STATUS = {"fail": 2, "inconclusive": 1}
_LIMIT_PREFIX_BY_DIRECTION = {"higher_is_better": "at least ", "lower_is_better": "at most ", "two_sided": "within ±"}


@dataclass(frozen=True)
class HistoryChart:
    measure: MeasureSummary
    label: str
    status: str | None  # None if the latest report lacks it, as when its group has become the reference
    chart: Chart


def build_summary_table(measures: Sequence[MeasureSummary]) -> Table | None:
    rows: list[list[CellValue]] = [
        [
            _get_label(measure),
            measure.subject,
            Cell(format_value(measure.value, measure.style, limit=measure.limit), is_bold=True),
            _format_interval(measure),
            _format_limit(measure),
            Cell(status=measure.status),
        ]
        for measure in measures
    ]
    headers = ["Measure", "Of", "Value", "Confidence interval", "Limit", "Result"]
    return build_table(headers, rows, max_rows=len(rows), text_column_count=2)


def build_history_charts(
    histories: Sequence[MeasureHistory], max_charts: int, keys: Collection[str] | None = None
) -> list[HistoryChart]:
    """Chart the most severe measures, taking each check and metric in turn so that one does not fill the page.

    `keys` limits the measures, and None is all of them.
    """
    periods = sorted({point.period for history in histories for point in history.points})
    candidates = [item for item in histories if len(item.points) > 1 and (keys is None or item.latest.key in keys)]
    ranked = sorted(candidates, key=_get_severity, reverse=True)
    ranked = _merge_round_robin(
        _merge_round_robin(ranked, lambda item: item.latest.metric), lambda item: item.latest.check
    )
    return [_build_history_chart(history, periods) for history in ranked[:max_charts]]


def _merge_round_robin(
    histories: list[MeasureHistory], get_key: Callable[[MeasureHistory], str]
) -> list[MeasureHistory]:
    """Return the first of each key, then the second of each, and so on."""
    return [item for items in zip_longest(*group_by(histories, get_key).values()) for item in items if item]


def _get_severity(history: MeasureHistory) -> tuple[int, int]:
    failure_count = sum(point.status == "fail" for point in history.points)
    return failure_count, _SEVERITY_BY_STATUS.get(history.latest.status or "", 0)


def _build_history_chart(history: MeasureHistory, periods: list[str]) -> HistoryChart:
    measure = history.latest
    rows_by_period = {p.period: BarRow(p.period, p.value, p.low, p.high, p.status) for p in history.points}
    rows = [rows_by_period.get(period, BarRow(period, None)) for period in periods]
    limits = [] if measure.limit is None else [measure.limit]
    if _get_direction(measure) == "two_sided" and any((point.low or point.value or 0) < 0 for point in history.points):
        limits += [-limit for limit in limits]
    drawing = draw_history_chart(rows, measure.style, limits)
    values = "; ".join(f"{point.period}: {format_value(point.value, measure.style)}" for point in history.points)
    title = f"{', '.join(filter(None, [_get_label(measure), measure.subject]))}. {values}"
    label = _get_label(measure) + " (percentage points)" * (measure.style == "points")
    return HistoryChart(measure, label, rows[-1].status, Chart(title, drawing))


def _get_label(measure: MeasureSummary) -> str:
    return get_metric_label(measure.metric, measure.label, is_gap=measure.is_gap)


def _get_direction(measure: MeasureSummary) -> str:
    """Return "" for a metric of an earlier release that this one does not define."""
    definition = load_metric_registry().get((measure.check, measure.metric))
    return definition.direction if definition else ""


def _format_limit(measure: MeasureSummary) -> str | None:
    if measure.limit is None:
        return None
    prefix = _LIMIT_PREFIX_BY_DIRECTION.get(_get_direction(measure), "")
    return prefix + format_value(measure.limit, measure.style, limit=measure.limit)


def _format_interval(measure: MeasureSummary) -> str:
    if measure.low is None or measure.low == measure.high:
        return ""
    low = format_value(measure.low, measure.style).removesuffix(POINTS_SUFFIX)
    return f"{low} or more" if measure.high is None else f"{low} to {format_value(measure.high, measure.style)}"
