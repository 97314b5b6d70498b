"""The stress section: attribute swaps, borderline cases, recording errors and the behavioural audit steps."""

from dataclasses import dataclass

from lookback.formatting import (
    capitalize_first,
    format_exact,
    format_group_phrase,
    format_integer,
    format_percent,
    format_value,
    humanize_identifier,
)
from lookback.rendering.chart_geometry import HALF_WIDTH
from lookback.rendering.charts import Chart, build_group_rate_chart
from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_with_value,
    format_measure_value,
    get_feature_label,
    get_value,
    rank_by_lower_bound,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_measure_table, build_table
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.audit_steps import AuditStep
from lookback.results.details.stress import BorderlineBandDetail
from lookback.results.limits import format_on_limit_scale

TITLE = "Sensitivity and borderline cases"

_MAX_BARS = 4
_LABEL_BY_BAND = {"main": "Close", "narrow": "Closer", "wide": "Less close"}
_LABEL_BY_ERROR_LEVEL = {"low": "Half", "main": "Declared", "high": "Twice"}
_HEADER_BY_ERROR_METRIC = {
    "flip_rate": "Changed",
    "worst_case_flip_rate": "At worst",
    "stressed_favourable_rate": "Favourable",
    "stressed_accuracy": "Accuracy",
}


@dataclass(frozen=True)
class BorderlineView:
    share: float | None
    model_count: int
    band: str | None  # such as "0.4 to 0.6"
    expected_accuracy: Measure | None
    has_separate_band: bool  # `expected_accuracy` uses the band of the deciding score alone
    table: Table | None
    chart: Chart | None


@dataclass(frozen=True)
class RecordingErrorView:
    flip_rate: Measure
    worst_case_flip_rate: Measure | None
    most_sensitive_feature: str | None
    feature_flip_rate: float | None
    table: Table | None
    chart: Chart | None


@dataclass(frozen=True)
class StressView:
    protected_inputs: list[str]  # protected attributes that a model reads
    measure_table: Table | None
    swap_table: Table | None
    borderline: BorderlineView | None
    recording_errors: RecordingErrorView | None
    audit_step_table: Table | None
    not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> StressView:
    totals = filter_measures(measures, group=None)
    swaps = sort_by_severity(select_with_value(totals, metric="swap_rate", descriptive=False))
    step_rows = [_build_audit_step_row(step) for step in result.audit_steps]
    return StressView(
        protected_inputs=list(dict.fromkeys(humanize_identifier(m.feature or "") for m in swaps)),
        measure_table=build_measure_table(result, [m for m in totals if m.status and m not in swaps], max_rows=6),
        swap_table=build_table(
            ["Attribute", "Model", "Decisions changed", "Would gain in another group", "Limit", "Result"],
            [_build_swap_row(measures, swap) for swap in swaps],
            text_column_count=2,
        ),
        borderline=_build_borderline_view(result, measures),
        recording_errors=_build_recording_error_view(result, measures),
        audit_step_table=build_table(
            ["Step", "Found", "Result"], step_rows, title="The four steps of a behavioural audit", text_column_count=3
        ),
        not_assessed=build_not_assessed_note(result, measures),
    )


def _build_swap_row(measures: list[Measure], swap: Measure) -> list[CellValue]:
    gains = filter_measures(measures, metric="swap_gain_rate", feature=swap.feature, model=swap.model)
    gain = next(iter(rank_by_lower_bound((m for m in gains if m.value), 1)), None)
    return [
        capitalize_first(humanize_identifier(swap.feature or "")),
        swap.model,
        format_measure_value(swap),
        f"{format_percent(gain.value)} of {format_group_phrase(gain.group)}" if gain else None,
        format_on_limit_scale(swap, swap.limit),
        Cell(status=swap.status),
    ]


def _build_borderline_view(result: Result, measures: list[Measure]) -> BorderlineView | None:
    totals, shares = (
        filter_measures(measures, group=None),
        filter_measures(measures, metric="borderline_share", missing=None),
    )
    main_share = find_with_value(shares, scenario="main", group=None)
    if main_share is None:
        return None
    rows = [
        [
            _format_band(share) or _LABEL_BY_BAND[share.scenario or "main"],
            format_integer(share.count),
            format_measure_value(
                find_measure(totals, metric="borderline_accuracy", scenario=share.scenario, model=None)
            ),
            format_measure_value(find_measure(totals, metric="expected_borderline_accuracy", scenario=share.scenario)),
        ]
        for share in filter_measures(shares, group=None)
    ]
    expected_accuracy = find_with_value(totals, metric="expected_borderline_accuracy", descriptive=False)
    chart_title = "Share of borderline cases, by group"
    return BorderlineView(
        share=main_share.value,
        model_count=len(main_share.detail.models or ()),
        band=_format_band(main_share),
        expected_accuracy=expected_accuracy,
        has_separate_band=expected_accuracy is not None and expected_accuracy.scenario == "own band",
        table=build_table(["Scores", "Cases", "Accuracy", "Expected"], rows, title="With a narrower and a wider band"),
        chart=build_group_rate_chart(result, shares, chart_title, max_rows=_MAX_BARS, width=HALF_WIDTH),
    )


def _format_band(share: Measure) -> str | None:
    detail = share.find_detail(BorderlineBandDetail)
    bounds = [bound for bound in detail.band or () if bound is not None] if detail else []
    return " to ".join(map(format_exact, bounds)) if len(bounds) == 2 else None


def _build_recording_error_view(result: Result, measures: list[Measure]) -> RecordingErrorView | None:
    flip_rate = find_with_value(measures, metric="flip_rate", scenario="main", group=None, descriptive=False)
    if flip_rate is None:
        return None
    model_measures = filter_measures(measures, model=flip_rate.model)
    worst_cases = filter_measures(model_measures, metric="worst_case_flip_rate")
    feature_rates = [m for m in filter_measures(model_measures, metric="feature_flip_rate") if m.value]
    most_sensitive = max(feature_rates, key=get_value, default=None)
    rows = []
    for level, label in _LABEL_BY_ERROR_LEVEL.items():
        totals = filter_measures(model_measures, scenario=level, group=None)
        rows.append([label, *(format_measure_value(find_measure(totals, metric=m)) for m in _HEADER_BY_ERROR_METRIC)])
    headers, chart_title = ["Error", *_HEADER_BY_ERROR_METRIC.values()], "Changed at worst, by group"
    return RecordingErrorView(
        flip_rate=flip_rate,
        worst_case_flip_rate=find_with_value(worst_cases, scenario="main", group=None, descriptive=False),
        most_sensitive_feature=get_feature_label(result, most_sensitive.feature) if most_sensitive else None,
        feature_flip_rate=most_sensitive.value if most_sensitive else None,
        table=build_table(headers, rows, title="Decisions, by the size of the error"),
        chart=build_group_rate_chart(result, worst_cases, chart_title, max_rows=_MAX_BARS, width=HALF_WIDTH),
    )


def _build_audit_step_row(step: AuditStep) -> list[CellValue]:
    match step.name:
        case "borderline_cases":
            label = "1. Identify the borderline cases"
            observation = f"{format_integer(step.count)} of {format_integer(step.n)}"
        case "borderline_accuracy":
            label = f"2. Document it if they are over {step.threshold * 100:g} pp less accurate than all decisions"
            observation = format_value(step.value, "points", limit=step.threshold)
        case "recording_errors":
            label = "3. Report any decision that a recording error changes"
            observation = format_percent(step.value)
        case "input_drift":
            label = f"4. Revalidate if an input has shifted (KS test, p < {step.threshold:g})"
            observation = f"{step.count} of {step.n} numeric inputs"
    return [
        label,
        None if step.status == "not_assessed" else observation,
        humanize_identifier(step.status).capitalize(),
    ]
