"""Rendering of one explanation, as a PDF page for the affected person and as terminal text."""

from typing import Any

import msgspec

from lookback import formatting
from lookback.config.report import Report
from lookback.rendering.environment import get_template_environment, render_template
from lookback.rendering.pages.explanation import build_explanation_view, draw_text_waterfall
from lookback.rendering.pdf import render_pdf
from lookback.results.explanation import Explanation


def render_explanation_pdf(explanation: Explanation, report: Report) -> bytes:
    view = build_explanation_view(
        _sanitize_explanation(explanation), max_steps=10, max_counterfactuals=2, max_changes=12
    )
    return render_pdf(render_template("explanation.html", view, report=report), {})


def render_explanation_text(explanation: Explanation) -> str:
    sanitized = _sanitize_explanation(explanation)
    template = get_template_environment().get_template("explanation.txt")
    return template.render(view=build_explanation_view(sanitized), waterfall_lines=draw_text_waterfall(sanitized))


def _sanitize_explanation(explanation: Explanation) -> Explanation:
    """Return a copy with `replace_unprintable` applied to every string."""
    return msgspec.convert(_sanitize_strings(msgspec.to_builtins(explanation)), Explanation)


def _sanitize_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sanitize_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sanitize_strings(item) for item in value]
    return formatting.replace_unprintable(value) if isinstance(value, str) else value
