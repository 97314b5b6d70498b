"""The layout of each chart type, as a `Drawing`."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from lookback import formatting
from lookback.rendering.drawing import Drawing, LegendEntry, Scale, estimate_text_width, format_tick
from lookback.rendering.measures import format_measure_label
from lookback.results import Measure, Result

FULL_WIDTH, HALF_WIDTH = 640, 310  # pixels: the text block, and one of two columns

_FOREGROUND_COLOR, _GRID_COLOR, _MUTED_COLOR, _PALE_BLUE = "#16212e", "#e3e7ec", "#8794a3", "#b9c8d8"
_BLUE, _STEEL_BLUE, _ORANGE, _RED, _AMBER = "#27557f", "#7f9dbb", "#d08a2c", "#b3261e", "#d9a441"
_STATUS_COLORS = {"fail": _RED, "inconclusive": _AMBER}
# Dash patterns distinguish the lines in greyscale print.
_LINE_STYLES = ((_BLUE, None), (_ORANGE, "6 3"), ("#5aa39a", "2 2"), ("#7b5c96", "8 2 2 2"))
_GUIDE_DASH_PATTERN = "3 2"  # for limits, cutoffs and the diagonal
_TOP_MARGIN, _BOTTOM_MARGIN = 14, 18  # for the label of a limit, and for the x-axis labels
_BAR_HEIGHT = 11

Values = Sequence[float | None]


class BarRow(NamedTuple):
    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    status: str | None = None
    suppressed: bool = False


class _BarLayout(NamedTuple):
    drawing: Drawing
    x_scale: Scale
    row_centers: list[float]


def build_bar_row(measure: Measure, features: Mapping[str, str]) -> BarRow:
    label = format_measure_label(measure, features) or "everyone"
    return BarRow(label, measure.value, measure.low, measure.high, measure.status, measure.withheld)


def draw_bar_chart(
    rows: Sequence[BarRow],
    style: str = "number",
    limit: float | None = None,
    width: int = FULL_WIDTH,
    max_value: float | None = None,
) -> Drawing:
    value_texts = [
        formatting.SUPPRESSED_TEXT if row.suppressed else formatting.format_value(row.value, style, limit=limit)
        for row in rows
    ]
    value_width = max(map(estimate_text_width, value_texts), default=0) + 4
    status_width = (84 if width > HALF_WIDTH else 16) if any(row.status for row in rows) else 0
    drawing, x, row_centers = _build_bar_layout(
        [row.label for row in rows],
        _compute_axis_extent(rows, style, limit, max_value),
        style,
        width,
        row_height=18,
        top_margin=0 if limit is None else _TOP_MARGIN,
        right_margin=value_width + status_width + 12,
    )
    for row, value_text, y in zip(rows, value_texts, row_centers, strict=True):
        drawing.add_label(
            value_text, width - status_width - value_width, y, value_width, "right" if row.suppressed else "right bold"
        )
        if row.status:
            status_text = formatting.humanize_identifier(row.status).capitalize() if width > HALF_WIDTH else ""
            drawing.add_label(status_text, width - status_width + 6, y, 90, f"status {row.status}")
        if row.value is None:
            continue
        bounds = [bound for bound in (row.low, row.high) if bound is not None]
        interval_text = (
            f" ({formatting.format_value(row.low, style)} to {formatting.format_value(row.high, style)})"
            if bounds
            else ""
        )
        drawing.add_rectangle(
            x(0),
            x(row.value),
            y,
            _BAR_HEIGHT,
            _STATUS_COLORS.get(row.status or "", _STEEL_BLUE),
            f"{row.label}: {value_text}{interval_text}",
        )
        if bounds:
            left, right = x.start if row.low is None else x(row.low), x.end if row.high is None else x(row.high)
            # A bound outside the axis range gets no cap.
            caps = "".join(f"M{x(end)} {y - 3}v6" for end in bounds if x.ticks[0] <= end <= x.ticks[-1])
            drawing.add_path(f"M{left} {y}H{right}{caps}", _FOREGROUND_COLOR)
    if limit is not None:
        _draw_vertical_guide(drawing, x(limit), f"limit {format_tick(limit, style)}")
    return drawing


def _compute_axis_extent(
    rows: Sequence[BarRow], style: str, limit: float | None, max_value: float | None
) -> list[float]:
    """Return the values that the axis of a bar chart must include, capped at `max_value`."""
    values = [0, limit or 0, *(row.value or 0 for row in rows)]
    if style == "percent":
        values.append(0.01)  # otherwise proportions that are formatted as 0.0% would fill the chart
    low, high = min(values), max(values)
    max_overhang = (high - low) / 2 or 1  # limits how far one wide interval can stretch the axis
    bounds = [
        min(max(end, low - max_overhang), high + max_overhang)
        for row in rows
        for end in (row.low, row.high)
        if end is not None
    ]
    return [value if max_value is None else min(value, max_value) for value in values + bounds]


def draw_paired_bar_chart(
    labels: Sequence[str],
    baseline: Values,
    current: Values,
    baseline_label: str,
    style: str = "percent",
    width: int = FULL_WIDTH,
) -> Drawing:
    drawing, x, row_centers = _build_bar_layout(
        labels, [0, *baseline, *current], style, width, row_height=2 * _BAR_HEIGHT + 8, top_margin=0, right_margin=46
    )
    for name, values, fill, y_offset in (
        (baseline_label, baseline, _PALE_BLUE, -_BAR_HEIGHT / 2),
        ("This period", current, _BLUE, _BAR_HEIGHT / 2),
    ):
        drawing.legend.append(LegendEntry(name, f"7px solid {fill}"))
        for label, value, row_center in zip(labels, values, row_centers, strict=True):
            value_text, y = formatting.format_value(value, style), row_center + y_offset
            if value is not None:
                drawing.add_rectangle(x(0), x(value), y, _BAR_HEIGHT - 1, fill, f"{label}, {name}: {value_text}")
            drawing.add_label(value_text, x(max(value or 0, 0)) + 3, y, 70, "tick")
    return drawing


def draw_waterfall_chart(
    base_value: float,
    steps: Sequence[tuple[str, float]],
    final_label: str,
    style: str = "number",
    width: int = FULL_WIDTH,
    cutoff: float | None = None,
    lower_is_better: bool = False,
) -> Drawing:
    levels = list(accumulate((change for _, change in steps), initial=base_value))
    labels = ["Average", *(label for label, _ in steps), final_label]
    top_margin = 0 if cutoff is None else _TOP_MARGIN
    drawing, x, row_centers = _build_bar_layout(
        labels, [*levels, cutoff], style, width, row_height=17, top_margin=top_margin, right_margin=56
    )
    for level, (above, below) in zip(levels, pairwise(row_centers), strict=True):
        drawing.add_path(f"M{x(level)} {above}V{below}", _MUTED_COLOR, 0.75)
    for (label, change), (before, after), y in zip(steps, pairwise(levels), row_centers[1:-1], strict=True):
        value_text, is_adverse = formatting.format_value(change, style, signed=True), (change < 0) != lower_is_better
        drawing.add_rectangle(
            x(before), x(after), y, _BAR_HEIGHT, _ORANGE if is_adverse else _BLUE, f"{label}: {value_text}"
        )
        drawing.add_label(value_text, width - 70, y, 70, "right")
    for i in (0, -1):
        value_text = formatting.format_value(levels[i], style)
        drawing.add_marker(x(levels[i]), row_centers[i], _FOREGROUND_COLOR, f"{labels[i]}: {value_text}", 4)
        drawing.add_label(value_text, width - 70, row_centers[i], 70, "right bold")
    if cutoff is not None:
        _draw_vertical_guide(drawing, x(cutoff), "cut-off")
    return drawing


def _build_bar_layout(
    labels: Sequence[str],
    values: Values,
    style: str,
    width: int,
    *,
    row_height: float,
    top_margin: float,
    right_margin: float,
) -> _BarLayout:
    """Return a drawing with the row labels and the grid of a horizontal bar chart, its x scale and its rows."""
    max_label_width = max(map(estimate_text_width, labels), default=0) + 1
    label_width = min(max_label_width, width * (0.38 if width > HALF_WIDTH else 0.45))
    if max_label_width > label_width:
        row_height = max(row_height, 24)  # for two lines
    row_centers = [top_margin + row_height * (i + 0.5) for i in range(len(labels))]
    bottom = top_margin + row_height * len(labels) + 2
    drawing = Drawing(width, bottom + _BOTTOM_MARGIN)
    x = Scale.from_values(values, label_width + 12, width - right_margin, 6 if width > HALF_WIDTH else 3)
    for tick in x.ticks:
        drawing.add_path(f"M{x(tick)} {top_margin}V{bottom}", _MUTED_COLOR if tick == 0 else _GRID_COLOR, 0.75)
        drawing.add_label(format_tick(tick, style), x(tick) - 30, bottom + 9, 60, "center tick")
    for label, y in zip(labels, row_centers, strict=True):
        drawing.add_label(label, 0, y, label_width, max_lines=2)
    return _BarLayout(drawing, x, row_centers)


def _draw_vertical_guide(drawing: Drawing, x: float, label: str) -> None:
    drawing.add_path(
        f"M{x} {_TOP_MARGIN - 2}V{drawing.height - _BOTTOM_MARGIN}", _FOREGROUND_COLOR, 1, _GUIDE_DASH_PATTERN
    )
    drawing.add_label(label, x - 40, 5, 80, "center tick")


def draw_calibration_chart(predicted: Sequence[float], observed: Values, width: int = FULL_WIDTH) -> Drawing:
    """Draw `observed` against `predicted`. Both axes span the range of the two, so that a rare outcome is legible."""
    drawing, y, left = _draw_y_axis([*predicted, *observed], "percent", width, 130)
    x = Scale(y.ticks, left + 6, width - 14)
    _draw_x_axis_labels(drawing, [format_tick(tick, "percent") for tick in x.ticks], [x(tick) for tick in x.ticks])
    drawing.add_path(f"M{x.start} {y.start}L{x.end} {y.end}", _MUTED_COLOR, 1, _GUIDE_DASH_PATTERN)
    points = [
        None
        if observed_rate is None
        else (
            x(probability),
            y(observed_rate),
            f"{formatting.format_percent(observed_rate)}, against {formatting.format_percent(probability)}",
        )
        for probability, observed_rate in zip(predicted, observed, strict=True)
    ]
    drawing.add_polyline(points, _BLUE)
    return drawing


class FrontierPoint(NamedTuple):
    loss: float
    ratio: float
    label: str


def draw_frontier_chart(
    baseline: FrontierPoint, candidates: Sequence[FrontierPoint], selected: FrontierPoint | None, tolerance: float
) -> Drawing:
    """Draw each candidate's ratio against its loss, with a line through those that no other beats on both."""
    points = [baseline, *candidates]
    drawing, y, left = _draw_y_axis([point.ratio for point in points], "number", HALF_WIDTH, 118)
    x = Scale.from_values([tolerance, *(point.loss for point in points)], left + 8, HALF_WIDTH - 16)
    _draw_x_axis_labels(drawing, [format_tick(tick, "percent") for tick in x.ticks], [x(tick) for tick in x.ticks])
    frontier: list[FrontierPoint] = []
    for point in sorted(points, key=lambda point: (point.loss, -point.ratio)):
        if not frontier or point.ratio > frontier[-1].ratio:
            frontier.append(point)
        else:
            drawing.add_marker(x(point.loss), y(point.ratio), _PALE_BLUE, point.label, 2)
    drawing.add_polyline([(x(point.loss), y(point.ratio), point.label) for point in frontier], _STEEL_BLUE)
    drawing.add_path(f"M{x(tolerance)} {y.end}V{y.start}", _FOREGROUND_COLOR, 1, _GUIDE_DASH_PATTERN)
    for marked, name, color in ((baseline, "In use", _FOREGROUND_COLOR), (selected, "Selected", _ORANGE)):
        if marked:
            drawing.add_marker(x(marked.loss), y(marked.ratio), color, marked.label, 4.5)
            drawing.legend.append(LegendEntry(name, f"7px solid {color}"))
    drawing.legend.append(LegendEntry("Frontier", f"2px solid {_STEEL_BLUE}"))
    drawing.legend.append(LegendEntry("Tolerance", f"1px dashed {_FOREGROUND_COLOR}"))
    return drawing


def draw_trend_chart(result: Result, measures: Sequence[Measure], max_periods: int = 12) -> Drawing:
    """Draw a line for each of up to four `measures` over the last `max_periods`, and the limit of the first."""
    history, limit = result.history[-(max_periods - 1) :], measures[0].limit
    period_labels = [*(entry.period for entry in history), result.period.label]
    values_by_period = [{m.key: m.value for m in entry.measures} for entry in history]
    time_series = [[*(values.get(m.key) for values in values_by_period), m.value] for m in measures]
    extent = [0, limit and limit * 1.1, *(value for series in time_series for value in series)]
    drawing, y, left = _draw_y_axis(extent, "number", FULL_WIDTH, 120)
    x_positions = [
        round(left + (FULL_WIDTH - left) * (i + 0.5) / len(period_labels), 1) for i in range(len(period_labels))
    ]
    _draw_x_axis_labels(drawing, period_labels, x_positions)
    if limit is not None:
        drawing.add_path(f"M{left} {y(limit)}H{FULL_WIDTH}", _RED, 1, _GUIDE_DASH_PATTERN)
        drawing.add_label(f"limit {format_tick(limit, 'number')}", left + 2, y(limit) - 7, 90, "tick")
    for measure, series, (color, dash) in zip(measures, time_series, _LINE_STYLES, strict=False):
        label = format_measure_label(measure, result.system.features)
        drawing.legend.append(_build_line_legend(label, color, dash))
        points = [
            None if value is None else (x, y(value), f"{label}, {name}: {formatting.format_value(value)}")
            for x, name, value in zip(x_positions, period_labels, series, strict=True)
        ]
        drawing.add_polyline(points, color, dash)
    return drawing


def draw_history_chart(rows: Sequence[BarRow], style: str, limits: Sequence[float]) -> Drawing:
    """Draw one measure over at least two periods, which label the `rows`, with its intervals and statuses."""
    axis_style = "percent" if style == "percent" else "number"
    multiplier = 100 if style == "points" else 1
    limit = max(limits, default=None)
    extent = [value * multiplier for value in (*_compute_axis_extent(rows, style, limit, None), *limits)]
    drawing, y, left = _draw_y_axis(extent, axis_style, HALF_WIDTH, 130)
    x_positions = [round(left + (HALF_WIDTH - left) * (i + 0.5) / len(rows), 1) for i in range(len(rows))]
    _draw_x_axis_labels(drawing, [row.label for row in rows], x_positions)
    for bound in limits:
        drawing.add_path(f"M{left} {y(bound * multiplier)}H{HALF_WIDTH}", _RED, 1, _GUIDE_DASH_PATTERN)
    points = [
        None
        if row.value is None
        else (x, y(row.value * multiplier), f"{row.label}: {formatting.format_value(row.value, style, limit=limit)}")
        for x, row in zip(x_positions, rows, strict=True)
    ]
    drawing.add_polyline(points, _STEEL_BLUE)
    for row, point in zip(rows, points, strict=True):
        if point and row.low is not None and row.high is not None:
            drawing.add_path(f"M{point[0]} {y(row.low * multiplier)}V{y(row.high * multiplier)}", _FOREGROUND_COLOR)
        if point:
            drawing.add_marker(*point[:2], _STATUS_COLORS.get(row.status or "", _BLUE), point[2])
    return drawing


def draw_line_chart(x_labels: list[str], values_by_name: Mapping[str, Values], style: str = "percent") -> Drawing:
    """Draw up to eight lines over at least two `x_labels`. A line may be shorter than they are."""
    extent = [0, *(value for values in values_by_name.values() for value in values)]
    drawing, y, left = _draw_y_axis(extent, style, FULL_WIDTH, 170)
    x_positions = [round(left + (FULL_WIDTH - left) * (i + 0.5) / len(x_labels), 1) for i in range(len(x_labels))]
    _draw_x_axis_labels(drawing, x_labels, x_positions)
    # The last line has the first style, which is the most prominent.
    styles = (*_LINE_STYLES, (_RED, "6 3"), (_STEEL_BLUE, None), (_FOREGROUND_COLOR, "2 2"), (_PALE_BLUE, "6 3"))
    for (name, values), (color, dash) in zip(values_by_name.items(), styles[: len(values_by_name)][::-1], strict=True):
        drawing.legend.append(_build_line_legend(name, color, dash))
        points = [
            None if value is None else (x, y(value), f"{name}, {label}: {formatting.format_value(value, style)}")
            for x, label, value in zip(x_positions, x_labels, values, strict=False)
        ]
        drawing.add_polyline(points, color, dash)
    return drawing


def _build_line_legend(name: str, color: str, dash: str | None) -> LegendEntry:
    stroke = "solid" if dash is None else "dotted" if dash.startswith("2") else "dashed"
    return LegendEntry(name, f"2px {stroke} {color}")


def _draw_y_axis(values: Values, style: str, width: int, height: int) -> tuple[Drawing, Scale, float]:
    """Return a drawing with a y axis and its grid, the y scale, and the x coordinate where the plot area starts."""
    drawing = Drawing(width, height)
    y = Scale.from_values(values, height - _BOTTOM_MARGIN, 8, 4)
    left = max(estimate_text_width(format_tick(tick, style)) for tick in y.ticks) + 8
    for tick in y.ticks:
        drawing.add_path(f"M{left} {y(tick)}H{width}", _MUTED_COLOR if tick == y.ticks[0] else _GRID_COLOR, 0.75)
        drawing.add_label(format_tick(tick, style), 0, y(tick), left - 5, "right tick")
    return drawing, y, left


def _draw_x_axis_labels(drawing: Drawing, labels: list[str], positions: list[float]) -> None:
    """Draw every nth of `labels`, including the last, with the smallest n that avoids overlap."""
    spacing = positions[1] - positions[0]
    label_width = min(max(map(estimate_text_width, labels)), 80) + 6
    stride = int(label_width // spacing) + 1
    for name, position in list(zip(labels, positions, strict=True))[::-stride]:
        drawing.add_label(name, position - label_width / 2, drawing.height - 8, label_width, "center tick")
