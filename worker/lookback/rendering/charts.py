"""`Chart`, the view of a titled drawing, and its builders."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lookback.rendering.chart_geometry import FULL_WIDTH, BarRow, build_bar_row, draw_bar_chart, draw_paired_bar_chart
from lookback.rendering.components import Footnote, truncate_list
from lookback.rendering.drawing import Drawing
from lookback.rendering.measures import find_limit, rank_by_lower_bound
from lookback.results import Measure, Result

MAX_BARS = 14


@dataclass(frozen=True)
class Chart:
    title: str  # also the alternative text, so it must say what is plotted
    drawing: Drawing
    footnote: Footnote = field(default_factory=Footnote)


def build_bar_chart(
    result: Result,
    items: Sequence[Measure | BarRow],
    title: str,
    *,
    style: str = "number",
    width: int = FULL_WIDTH,
    max_rows: int = MAX_BARS,
    limit: float | None = None,
    max_value: float | None = None,
    note: str = "",
) -> Chart | None:
    """Return horizontal bars for the first `max_rows` items, or None if none of them has a non-zero value.

    `limit` defaults to the limit of the measures. `max_value` caps the axis.
    """
    visible, omitted_count = truncate_list(items, max_rows)
    rows = [build_bar_row(item, result.system.features) if isinstance(item, Measure) else item for item in visible]
    if not any(row.value for row in rows):
        return None
    limit = limit or find_limit(item for item in items if isinstance(item, Measure) and not item.gap)
    footnote = Footnote(omitted_count, any(row.suppressed for row in rows), note)
    return Chart(title, draw_bar_chart(rows, style, limit, width, max_value), footnote)


def build_group_rate_chart(
    result: Result, rates: Iterable[Measure], title: str, *, max_rows: int = 6, width: int = FULL_WIDTH
) -> Chart | None:
    """Return a bar chart of the `max_rows` groups whose `rates` have the highest lower bounds."""
    ranked = rank_by_lower_bound(rates, max_rows)
    return build_bar_chart(result, ranked, title, style="percent", width=width, max_rows=max_rows)


def build_paired_bar_chart(
    labels: Sequence[str],
    baseline: Sequence[float | None],
    current: Sequence[float | None],
    title: str,
    *,
    baseline_label: str,
    style: str = "percent",
    width: int = FULL_WIDTH,
    max_rows: int = 8,
) -> Chart | None:
    """Return a baseline bar and a current bar for each of the first `max_rows` labels, or None without labels."""
    visible, omitted_count = truncate_list(labels, max_rows)
    if not visible:
        return None
    drawing = draw_paired_bar_chart(visible, baseline[:max_rows], current[:max_rows], baseline_label, style, width)
    return Chart(title, drawing, Footnote(omitted_count))
