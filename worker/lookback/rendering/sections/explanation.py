"""The explanation section: feature importance, principal reasons and the drivers of score gaps."""

from dataclasses import dataclass

from lookback.formatting import format_group_label, format_value
from lookback.rendering.chart_geometry import HALF_WIDTH
from lookback.rendering.charts import Chart, build_bar_chart, build_paired_bar_chart
from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_with_value,
    format_measure_value,
    get_feature_label,
    get_value,
    group_by,
    list_finding_sentences,
    select_with_value,
)
from lookback.rendering.pages.explanation import format_unit_suffix
from lookback.rendering.tables import Table, build_measure_table, build_table
from lookback.results import Group, Measure, Result, filter_measures
from lookback.results.details.explanation import DisparityDriverDetail, ImportanceChangeDetail
from lookback.results.series import ShapMethodData

TITLE = "What drives the decisions"

_MAX_BARS = 8
_MAX_ROWS = 6
_MAX_DRIVERS_PER_GROUP = 3
_NEGLIGIBLE_ADDITIVITY_ERROR = 0.001


@dataclass(frozen=True)
class MainDriver:
    """The feature that accounts for more than half of the widest gap in mean score."""

    feature_label: str
    group: Group | None
    reference: Group | None


@dataclass(frozen=True)
class ImportanceView:
    first_feature: str
    second_feature: str | None
    first_reason: str | None  # the feature that is most often the first reason
    first_reason_share: float | None
    reason_agreement: Measure | None
    importance_chart: Chart | None
    reason_chart: Chart | None
    main_driver: MainDriver | None
    driver_table: Table | None
    agreement_table: Table | None
    method: ShapMethodData
    additivity_error: float | None  # None if negligible
    has_other_models: bool


@dataclass(frozen=True)
class ExplanationSectionView:
    finding_sentence: str
    importance: ImportanceView | None
    protected_reason_table: Table | None
    has_withheld: bool
    not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> ExplanationSectionView:
    method = result.find_series_data(ShapMethodData)
    return ExplanationSectionView(
        finding_sentence=" ".join(list_finding_sentences(result, "explanation", 1)),
        importance=_build_importance_view(result, measures, method) if method else None,
        protected_reason_table=build_measure_table(
            result,
            filter_measures(measures, metric="protected_reason_rate"),
            title="Unfavourable decisions with a protected attribute among their principal reasons",
            max_rows=_MAX_ROWS,
        ),
        has_withheld=any(m.withheld for m in measures),
        not_assessed=build_not_assessed_note(result, measures),
    )


def _build_importance_view(result: Result, measures: list[Measure], method: ShapMethodData) -> ImportanceView | None:
    model_measures = filter_measures(measures, model=method.model)
    importances = select_with_value(model_measures, metric="importance")  # the check emits them in descending order
    if not importances:
        return None
    labels = [get_feature_label(result, m.feature) for m in importances]
    style = "number" if get_value(importances[0]) >= 0.2 else "fine"
    reasons = sorted(select_with_value(model_measures, metric="first_reason_share"), key=get_value, reverse=True)
    agreements = filter_measures(model_measures, metric="reason_agreement")
    drivers_by_group = _group_drivers(select_with_value(model_measures, metric="disparity_driver"))

    title = f"Average effect on the score{format_unit_suffix(method.unit)}"
    changes = select_with_value(model_measures, metric="importance_change")
    if len(changes) == len(importances):
        baseline = [m.get_detail(ImportanceChangeDetail).reference for m in changes]
        current, baseline_label = [m.value for m in importances], method.reference or "Reference"
        chart = build_paired_bar_chart(
            labels, baseline, current, title, baseline_label=baseline_label, style=style, width=HALF_WIDTH
        )
    else:
        chart = build_bar_chart(result, importances, title, style=style, width=HALF_WIDTH, max_rows=_MAX_BARS)
    reason_title = "First reason for unfavourable decisions"
    agreement_title = "Reasons given that are among the four that most drove the score"
    additivity_error = method.additivity_error or 0
    return ImportanceView(
        first_feature=labels[0],
        second_feature=labels[1] if len(labels) > 1 else None,
        first_reason=get_feature_label(result, reasons[0].feature) if reasons else None,
        first_reason_share=reasons[0].value if reasons else None,
        reason_agreement=find_with_value(agreements, group=None),
        importance_chart=chart,
        reason_chart=build_bar_chart(
            result, reasons, reason_title, style="percent", width=HALF_WIDTH, max_rows=_MAX_BARS
        ),
        main_driver=_find_main_driver(result, drivers_by_group[0]) if drivers_by_group else None,
        driver_table=_build_driver_table(result, drivers_by_group, style, method.unit),
        agreement_table=build_measure_table(result, agreements, title=agreement_title, max_rows=_MAX_ROWS),
        method=method,
        additivity_error=additivity_error if additivity_error > _NEGLIGIBLE_ADDITIVITY_ERROR else None,
        has_other_models=len({m.model for m in select_with_value(measures)}) > 1,
    )


def _get_total_gap(driver: Measure) -> float:
    return driver.get_detail(DisparityDriverDetail).whole_gap or 0


def _group_drivers(drivers: list[Measure]) -> list[list[Measure]]:
    """Return the drivers of each group with a negative gap: the widest gap first, and its most adverse driver first."""
    adverse = sorted((m for m in drivers if _get_total_gap(m) < 0), key=_get_total_gap)
    return [
        sorted(group_drivers, key=get_value) for group_drivers in group_by(adverse, lambda m: str(m.group)).values()
    ]


def _find_main_driver(result: Result, drivers: list[Measure]) -> MainDriver | None:
    driver = drivers[0]
    if (driver.high or 0) < 0 and get_value(driver) < _get_total_gap(driver) / 2:
        return MainDriver(get_feature_label(result, driver.feature), driver.group, driver.reference)
    return None


def _build_driver_table(result: Result, drivers_by_group: list[list[Measure]], style: str, unit: str) -> Table | None:
    rows = []
    for drivers in drivers_by_group:
        effects = [
            f"{get_feature_label(result, m.feature)} {text}"
            for m in drivers[:_MAX_DRIVERS_PER_GROUP]
            if (text := format_measure_value(m, style)).startswith("\N{MINUS SIGN}")  # negative after rounding
        ]
        groups = map(format_group_label, (drivers[0].group, drivers[0].reference))
        rows.append([*groups, "; ".join(effects), format_value(_get_total_gap(drivers[0]), style)])
    headers = ["Group", "Against", "What counts most against the group", "Whole gap"]
    title = f"What lies behind the gaps in average score{format_unit_suffix(unit)}"
    return build_table(headers, rows, title=title, max_rows=_MAX_ROWS, text_column_count=3)
