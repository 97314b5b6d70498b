"""Chart primitives: scales, shapes and labels. Coordinates are CSS pixels."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

_MEAN_CHARACTER_WIDTH = 5.7  # pixels, in the font of chart labels


def format_tick(value: float, style: str) -> str:
    if style == "percent":
        text = f"{value * 100:,.6g}%"
    elif abs(value) >= 1e6:
        text = f"{value / 1e6:,.6g}M"
    else:
        text = f"{value + 0:,.6g}"
    return text.replace("-", "\N{MINUS SIGN}")


def estimate_text_width(text: str) -> float:
    return _MEAN_CHARACTER_WIDTH * sum(1.8 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def truncate_middle(text: str, max_width: float) -> str:
    """Shorten `text` to `max_width` with an ellipsis in the middle, since similar names often differ at the end."""
    if estimate_text_width(text) <= max_width:
        return text
    length = max(int(len(text) * max_width / estimate_text_width(text)) - 1, 2)
    return text[: length - length // 2] + "\N{HORIZONTAL ELLIPSIS}" + text[-(length // 2) :]


@dataclass(frozen=True)
class Scale:
    """A linear map from values to pixels. Values outside the range of `ticks` are clamped."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def from_values(cls, values: Iterable[float | None], start: float, end: float, max_intervals: int = 5) -> "Scale":
        numbers = [value for value in values if value is not None] or [0.0]
        low, high = min(numbers), max(numbers)
        if high - low < 1e-9:
            high = low + (abs(low) or 1)
        power = 10.0 ** math.floor(math.log10((high - low) / max_intervals))
        step = next(n * power for n in (1, 2, 2.5, 5, 10) if n * power * max_intervals >= (high - low) * (1 - 1e-9))
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls([n * step for n in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return round(self.start + (min(max(value, low), high) - low) / (high - low) * (self.end - self.start), 1)


class Shape(NamedTuple):
    tag: str
    attributes: dict[str, Any]
    tooltip: str


class Label(NamedTuple):
    text: str
    full_text: str  # before truncation
    css_classes: str
    left: float
    top: float
    width: float


class LegendEntry(NamedTuple):
    name: str
    css_border: str  # draws the swatch


@dataclass
class Drawing:
    """SVG shapes with an overlay of HTML labels.

    Labels are not SVG text because WeasyPrint lays that out glyph by glyph, which is slow and breaks Arabic, Hebrew
    and Indic scripts.
    """

    width: float
    height: float
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    legend: list[LegendEntry] = field(default_factory=list)

    def add_rectangle(self, x1: float, x2: float, y: float, height: float, fill: str, tooltip: str) -> None:
        """Add a rectangle from `x1` to `x2` that is vertically centered on `y`."""
        corner = {"x": round(min(x1, x2), 1), "y": round(y - height / 2, 1)}
        size = {"width": round(max(abs(x2 - x1), 0.6), 1), "height": height}
        self.shapes.append(Shape("rect", {**corner, **size, "fill": fill}, tooltip))

    def add_path(self, path_data: str, color: str, stroke_width: float = 1, dash_pattern: str | None = None) -> None:
        stroke = {"stroke": color, "stroke-width": stroke_width, "stroke-dasharray": dash_pattern}
        self.shapes.append(Shape("path", {"d": path_data, "fill": "none", **stroke}, ""))

    def add_polyline(
        self, points: Sequence[tuple[float, float, str] | None], color: str, dash_pattern: str | None = None
    ) -> None:
        """Add a line with a marker at each (x, y, tooltip) of `points`. None leaves a gap in the line."""
        pairs = pairwise([None, *points])
        if commands := [f"{'L' if previous else 'M'}{point[0]} {point[1]}" for previous, point in pairs if point]:
            self.add_path("".join(commands), color, 1.6, dash_pattern)
        for x, y, tooltip in filter(None, points):
            self.add_marker(x, y, color, tooltip)

    def add_marker(self, x: float, y: float, fill: str, tooltip: str, radius: float = 2.6) -> None:
        # Two arcs, since WeasyPrint draws a small <circle> with corners.
        arc = f"a{radius} {radius} 0 1 0"
        path_data = f"M{x - radius:.1f} {y}{arc} {2 * radius} 0{arc} {-2 * radius} 0"
        self.shapes.append(Shape("path", {"d": path_data, "fill": fill}, tooltip))

    def add_label(self, text: str, x: float, y: float, width: float, css_classes: str = "", max_lines: int = 1) -> None:
        """Add a label with its left edge at `x` and its vertical center at `y`, truncated to `max_lines`."""
        max_lines = min(max_lines, math.ceil(estimate_text_width(text) / width) or 1)
        truncated = truncate_middle(text, width * (1 if max_lines == 1 else 0.9 * max_lines))
        if max_lines > 1:
            css_classes += " multiline"
        self.labels.append(
            Label(truncated, text, css_classes, round(x, 1), round(y - 6 * max_lines, 1), round(width, 1))
        )
