"""The summary of a report: its verdict by area, and its judged main measures."""

from dataclasses import dataclass
from typing import Any

import msgspec

from lookback.formatting import format_group_label, humanize_identifier
from lookback.rendering.overview import build_overview
from lookback.rendering.tables import format_model_and_scenario
from lookback.results import Measure, Result, Status
from lookback.results.limits import get_number_style
from lookback.results.metrics import load_metric_registry
from lookback.value_labels import ValueLabeller

_MAIN_IMPACT_RATIO = "fairness", "impact_ratio", None  # check, metric and target


@dataclass(frozen=True)
class AreaVerdict:
    """One line of "the result in each area" on page one."""

    check: str
    title: str
    status: str | None  # a measure's status, "assessed_in_part" or "for_information"


@dataclass(frozen=True)
class MeasureSummary:
    """A judged measure. `value`, `low` and `high` are those of its gap if `is_gap`, because the limit applies to it."""

    key: str  # the same in every report
    check: str
    metric: str
    label: str
    subject: str  # its group, feature, model and so on, with value labels; "" for the whole system
    style: str  # for `formatting.format_value`
    is_gap: bool
    value: float | None
    low: float | None
    high: float | None
    limit: float | None
    status: Status | None


def summarize_measure(result: Result, measure: Measure, labeller: ValueLabeller) -> MeasureSummary:
    labelled, estimate = labeller.apply(measure), measure.gap or measure
    subject_parts = [
        measure.feature and result.system.features.get(measure.feature, measure.feature),
        *(format_group_label(subset) for subset in (labelled.group, labelled.segment) if subset),
        format_model_and_scenario(measure),
        labelled.target and humanize_identifier(labelled.target),
    ]
    # An earlier release may have stored a metric that is not in the registry.
    style = get_number_style(measure) if (measure.check, measure.metric) in load_metric_registry() else "number"
    return MeasureSummary(
        key=msgspec.json.encode(measure.key).decode(),
        check=measure.check,
        metric=measure.metric,
        label=result.manifest.labels.get(measure.metric, measure.metric),
        subject=", ".join(filter(None, subject_parts)),
        style="points" if measure.gap and style == "percent" else style,
        is_gap=measure.gap is not None,
        value=estimate.value,
        low=estimate.low,
        high=estimate.high,
        limit=measure.limit,
        status=measure.status,
    )


def build_summary_columns(result: Result) -> dict[str, Any]:
    """Return the columns of `run_summaries` that come from `result`.

    Measures of single features are omitted, because a system may have thousands.
    """
    from lookback.rendering.sections import build_headings

    overview, labeller = build_overview(result), ValueLabeller.from_description(result.system)
    measures = [
        measure
        for measure in result.select(method=None, feature=None)
        if measure.status and measure.value is not None and not measure.is_subgroup
    ]
    impact_ratios = [m.value or 0 for m in measures if (m.check, m.metric, m.target) == _MAIN_IMPACT_RATIO]
    areas = [AreaVerdict(check, heading.title, heading.status) for check, heading in build_headings(result).items()]
    return {
        "status": overview.status,
        "headline": overview.headline,
        "audited": result.counts.audited,
        "min_impact_ratio": min(impact_ratios, default=None),
        "areas": msgspec.to_builtins(areas),
        "changes": result.manifest.replaces.reasons if result.manifest.replaces else [],
        "measures": msgspec.to_builtins([summarize_measure(result, measure, labeller) for measure in measures]),
    }
