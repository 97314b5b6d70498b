"""The performance section: accuracy, ranking, calibration, weak slices and estimated accuracy."""

from dataclasses import dataclass

from lookback.formatting import format_integer, format_percent
from lookback.rendering.chart_geometry import FULL_WIDTH, HALF_WIDTH, BarRow, draw_calibration_chart
from lookback.rendering.charts import Chart, build_bar_chart
from lookback.rendering.class_table import build_class_table
from lookback.rendering.components import Footnote, NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_inconclusive_reason,
    format_measure_value,
    get_value,
    list_finding_sentences,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_measure_table, build_table
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.details.performance import (
    AucChangeDetail,
    BaselineAccuracyDetail,
    EstimatedAccuracyDetail,
    RegressionErrorDetail,
    SliceDetail,
)
from lookback.results.measures import MIN_USABLE_PROPORTION
from lookback.results.series import CalibrationData, SliceSearchData, ValidationData

TITLE = "Performance"

_MAX_MODEL_BARS = 5
# Shown in the table even if they have no limit.
_MAIN_METRICS = ["accuracy", "auc", "side_auc", "mean_absolute_error", "mean_error"]


@dataclass(frozen=True)
class MeasuredView:
    earlier_cohort: str | None  # None if the outcomes are of the audited period
    inconclusive_reason: str | None
    charts: list[Chart | None]


@dataclass(frozen=True)
class SlicesView:
    search: SliceSearchData
    table: Table | None
    has_status: bool


@dataclass(frozen=True)
class EstimateView:
    accuracy: float | None
    score_validation: str  # "checked", "corrected" or "unchecked"
    cohort: str | None


@dataclass(frozen=True)
class PerformanceView:
    accuracy: Measure | None
    baseline_accuracy: Measure | None
    baseline_decision: str | None
    side_accuracy: Measure | None
    absolute_error: Measure | None
    baseline_error: float | None
    auc: Measure | None
    finding_sentence: str
    measured: MeasuredView | None  # None without outcomes
    table: Table | None
    auc_change: AucChangeDetail | None
    observed_expected: Measure | None
    class_table: Table | None
    slices: SlicesView | None
    estimate: EstimateView | None
    has_booked_tables: bool  # the validation section has bad rates, for lack of the outcomes of refused people
    not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> PerformanceView:
    computed = select_with_value(measures, missing=None)
    logged = filter_measures(computed, model=None)
    accuracy, baseline = find_measure(logged, metric="accuracy"), find_measure(logged, metric="baseline_accuracy")
    error = find_measure(logged, metric="mean_absolute_error")
    auc_change = find_measure(computed, metric="auc_change")
    table_measures = [m for m in computed if m.status and m.metric != "slice_accuracy"]
    table_measures += filter_measures(logged, status=None, metric=_MAIN_METRICS)
    validation = result.find_series_data(ValidationData)
    has_booked_tables = bool(
        validation
        and validation.decision_class == "favourable"
        and select_with_value(result.measures, check="validation", metric="bad_rate", scenario=None)
    )
    listed = [m for m in measures if not (has_booked_tables and m.metric in ("accuracy", "auc") and not m.model)]
    measured = None
    if primary := accuracy or next((m for m in computed if m.metric != "estimated_accuracy"), None):
        measured = MeasuredView(
            earlier_cohort=None if primary.cohort == result.period.title else primary.cohort,
            inconclusive_reason=find_inconclusive_reason(measures),
            charts=_build_charts(result, computed, accuracy, baseline),
        )
    return PerformanceView(
        accuracy=accuracy,
        baseline_accuracy=baseline,
        baseline_decision=baseline.get_detail(BaselineAccuracyDetail).always if baseline else None,
        side_accuracy=find_measure(logged, metric="side_accuracy"),
        absolute_error=error,
        baseline_error=error.get_detail(RegressionErrorDetail).baseline if error else None,
        auc=find_measure(logged, metric="auc"),
        finding_sentence=" ".join(list_finding_sentences(result, "performance", 1)),
        measured=measured,
        table=build_measure_table(result, table_measures, max_rows=8),
        auc_change=auc_change.get_detail(AucChangeDetail) if auc_change else None,
        observed_expected=find_measure(computed, metric="observed_expected_ratio"),
        class_table=build_class_table(measures),
        slices=_build_slices_view(result, filter_measures(logged, metric="slice_accuracy")),
        estimate=_build_estimate_view(result, find_measure(logged, metric="estimated_accuracy"), accuracy),
        has_booked_tables=has_booked_tables,
        not_assessed=build_not_assessed_note(result, listed),
    )


def _build_charts(
    result: Result, measures: list[Measure], accuracy: Measure | None, baseline: Measure | None
) -> list[Chart | None]:
    curves = (series.data for series in result.series if isinstance(series.data, CalibrationData))
    curve = next((curve for curve in curves if curve.model is None and len(curve.n) > 1), None)
    width = HALF_WIDTH if accuracy and curve else FULL_WIDTH
    charts = []
    if accuracy:
        models = [(f"Model “{m.model}”", m) for m in filter_measures(measures, metric="accuracy") if m.model]
        bars = [("As logged", accuracy), *models[:_MAX_MODEL_BARS]]
        if baseline:
            bars.append((f"Always {baseline.get_detail(BaselineAccuracyDetail).always}", baseline))
        rows = [BarRow(label, m.value, m.low, m.high) for label, m in bars]
        charts.append(build_bar_chart(result, rows, "Accuracy on the same decisions", style="percent", width=width))
    if curve:
        drawing = draw_calibration_chart(curve.predicted, curve.observed, width)
        footnote = Footnote(text="Rates of favourable outcomes. Calibrated scores follow the diagonal.")
        charts.append(Chart("Calibration: observed (up) by predicted (across)", drawing, footnote))
    return charts


def _build_slices_view(result: Result, slices: list[Measure]) -> SlicesView | None:
    search = result.find_series_data(SliceSearchData)
    if search is None:
        return None
    rows: list[list[CellValue]] = []
    for m in sort_by_severity(sorted(slices, key=get_value)):
        detail = m.get_detail(SliceDetail)
        comparisons = map(format_percent, (detail.promised, detail.elsewhere))
        rows.append([m.scenario, format_integer(m.n), format_measure_value(m), *comparisons, Cell(status=m.status)])
    headers = ["Cases where", "Records", "Accuracy", "Expected", "Accuracy elsewhere", "Result"]
    return SlicesView(search, build_table(headers, rows, max_rows=4), any(m.status for m in slices))


def _build_estimate_view(result: Result, estimate: Measure | None, accuracy: Measure | None) -> EstimateView | None:
    """Return None if there is no estimate, or if accuracy was measured on enough of this period's decisions."""
    is_measured = (
        accuracy is not None
        and accuracy.cohort in (None, result.period.title)
        and (accuracy.usable or 0) >= MIN_USABLE_PROPORTION
    )
    if estimate is None or is_measured:
        return None
    return EstimateView(estimate.value, estimate.get_detail(EstimatedAccuracyDetail).scores, estimate.cohort)
