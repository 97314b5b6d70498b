import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookback.rendering import chart_geometry
from lookback.rendering.charts import build_bar_chart
from lookback.rendering.drawing import Scale, estimate_text_width, truncate_middle
from lookback.rendering.environment import get_template_environment
from lookback.rendering.pages.explanation import build_explanation_view
from lookback.rendering.pdf import render_pdf
from lookback.results import Counts, HistoricalResult
from lookback.results.explanation import Contribution, Explanation
from tests.support.reports import extract_page_texts, make_impact_ratio, make_result

values = st.none() | st.floats(-1e9, 1e9)
labels = st.text(max_size=120)


def assert_within_bounds(drawing):
    for tag, attributes, _ in drawing.shapes:
        assert not re.search("nan|inf", str(attributes))
        if tag == "rect":
            assert 0 <= attributes["x"] <= attributes["x"] + attributes["width"] <= drawing.width + 1
            assert 0 <= attributes["y"] <= attributes["y"] + attributes["height"] <= drawing.height


@given(st.lists(st.tuples(labels, values, values, values), max_size=20), st.sampled_from([310, 640]), values)
def test_shapes_stay_within_chart_bounds(rows, width, limit):
    names, first, second = ([row[i] for row in rows] for i in range(3))
    assert_within_bounds(
        chart_geometry.draw_bar_chart([chart_geometry.BarRow(*row) for row in rows], limit=limit, width=width)
    )
    assert_within_bounds(chart_geometry.draw_paired_bar_chart(names, first, second, "Before", width=width))
    assert_within_bounds(
        chart_geometry.draw_waterfall_chart(
            0.5, [(name, change or 0) for name, change, *_ in rows], "End", width=width, cutoff=limit
        )
    )


@given(st.lists(st.floats(-1e9, 1e9), min_size=1))
def test_a_scale_covers_its_values_with_few_ticks(numbers):
    ticks = Scale.from_values(numbers, 0, 100).ticks
    tolerance = (ticks[-1] - ticks[0]) * 1e-6
    assert ticks[0] - tolerance <= min(numbers) <= max(numbers) <= ticks[-1] + tolerance
    assert 2 <= len(ticks) <= 8


def test_bar_widths_and_limit_position_are_proportional_to_values():
    drawing = chart_geometry.draw_bar_chart(
        [chart_geometry.build_bar_row(m, {}) for m in (make_impact_ratio("fail", 0.5), make_impact_ratio("pass", 1.0))],
        limit=0.8,
    )
    half, full = (attributes for tag, attributes, _ in drawing.shapes if tag == "rect")
    (limit,) = (attributes["d"] for _, attributes, _ in drawing.shapes if attributes.get("stroke-dasharray"))
    assert half["width"] == pytest.approx(full["width"] / 2, abs=0.2)
    assert float(limit[1:].split()[0]) == pytest.approx(full["x"] + 0.8 * full["width"], abs=0.2)
    assert {"Fail", "Pass"} <= {label.text for label in drawing.labels}


def test_waterfall_sums_to_score_when_steps_are_merged():
    explanation = Explanation(
        system="loans", title="Loans", model="v1", score=0.8, cutoff=None, favourable=None, higher_is_better=None,
        reasons=[], contributions=[Contribution("x", "x", i, 0.01) for i in range(30)], base=0.5, unit="score",
        cutoff_in_unit=None, method="additive", exact=True, background=100, recourse="not_searched",
    )  # fmt: skip
    drawing = build_explanation_view(explanation, max_steps=4).waterfall.drawing
    tooltips = [tooltip for *_, tooltip in drawing.shapes]
    assert {"27 others: +0.27", "This profile: 0.80"} <= set(tooltips)


def test_a_missing_value_breaks_the_line():
    result = make_result()
    earlier = [[make_impact_ratio("pass")], [make_impact_ratio("pass")], [], [make_impact_ratio("pass")]]
    result.history = [HistoricalResult(f"2026-0{n}", Counts(), measures) for n, measures in enumerate(earlier, 1)]
    drawing = chart_geometry.draw_trend_chart(result, [make_impact_ratio("fail", 0.5)])
    (line,) = (attributes["d"] for _, attributes, _ in drawing.shapes if attributes.get("stroke-width") == 1.6)
    assert re.sub(r"[^ML]", "", line) == "MLML"


def test_truncation_keeps_prefix_and_suffix():
    truncated = truncate_middle("region " + "north " * 30 + "east", 120)
    assert (truncated[:6], truncated[-4:]) == ("region", "east")
    assert estimate_text_width(truncated) <= 120


def test_labels_are_rendered_verbatim():
    names = ["$5 to $6", "<b>&amp;", "Côte d'Ivoire", "Ελλάδα"]
    page = get_template_environment().from_string(
        '{% autoescape true %}{% import "components.html" as ui %}<html lang="en"><title>x</title>'
        '<style>{% include "report.css" %}</style>{{ ui.render_chart(chart) }}{% endautoescape %}'
    )
    chart = build_bar_chart(make_result(), [chart_geometry.BarRow(name, 1) for name in names], "Title")
    (text,) = extract_page_texts(render_pdf(page.render(chart=chart), {}))
    assert all(name in text for name in names)
