"""Ranking and formatting of a measure relative to its limit."""

import math

from lookback import formatting
from lookback.results.details.fairness import RateComparisonDetail
from lookback.results.measures import Measure
from lookback.results.metrics import get_metric_definition


def is_headline_measure(measure: Measure) -> bool:
    """Return whether `measure` has a status and is not an inconclusive intersection or segment.

    Those are numerous and small, so some are nearly always inconclusive.
    """
    return measure.status is not None and not (measure.status == "inconclusive" and measure.is_subgroup)


def compute_relative_excess(measure: Measure) -> float:
    """Return the distance beyond the limit, relative to the size of the limit. Negative is within the limit."""
    value = (measure.gap or measure).value
    if value is None or measure.limit is None:
        return -math.inf
    definition = get_metric_definition(measure)
    excess = {
        "lower_is_better": value - measure.limit,
        "higher_is_better": measure.limit - value,
        "two_sided": abs(value) - measure.limit,
    }[definition.direction]
    origin = 0 if definition.style == "ratio" else definition.null_value  # a ratio scale starts at zero
    return excess / (abs(measure.limit - origin) or 1)


def get_number_style(measure: Measure) -> str:
    """Return the `formatting.format_value` style of the measure's value."""
    style = get_metric_definition(measure).style
    if style in ("percent", "points", "integer"):
        return style
    return "fine" if abs(measure.limit or measure.value or 1) < 0.1 else "number"


def format_on_limit_scale(measure: Measure, value: float | None, style: str | None = None) -> str:
    """Return `value` formatted on the scale of the measure's limit, which is that of its gap if it has one."""
    style = style or get_number_style(measure)
    return formatting.format_value(
        value, "points" if measure.gap and style == "percent" else style, limit=measure.limit
    )


def format_limit(measure: Measure) -> str:
    """Return the measure's limit with its direction, such as "at least 0.80"."""
    definition, limit = get_metric_definition(measure), format_on_limit_scale(measure, measure.limit)
    if definition.direction == "higher_is_better":
        return f"at least {limit}"
    return f"{get_gap_prefix(measure)}at most {limit}{' either way' if definition.direction == 'two_sided' else ''}"


def format_limit_symbolically(measure: Measure, style: str | None = None) -> str:
    """Return the measure's limit with a symbol for its direction, such as "≥ 0.80"."""
    symbols = {"higher_is_better": "≥ ", "lower_is_better": "≤ ", "two_sided": "±"}
    return symbols[get_metric_definition(measure).direction] + format_on_limit_scale(measure, measure.limit, style)


def get_gap_prefix(measure: Measure) -> str:
    """Return the words that precede a value on the scale of the measure's gap, or "" if it has no gap."""
    if not measure.gap or measure.find_detail(RateComparisonDetail):  # that gap is the same ratio within strata
        return ""
    return "a factor of " if get_metric_definition(measure).style == "ratio" else "a gap of "
