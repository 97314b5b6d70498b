"""The versions section: models compared on the same records, and the versions in the log."""

import math
from dataclasses import dataclass

from lookback.formatting import (
    format_group_label,
    format_integer,
    format_number,
)
from lookback.rendering.charts import Chart, build_group_rate_chart
from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_with_value,
    format_measure_value,
    get_value,
    select_with_value,
)
from lookback.rendering.tables import CellValue, Table, build_measure_table, build_table
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.details.versions import OutputChangeDetail
from lookback.results.series import (
    ModelComparisonData,
)

TITLE = "Versions and challengers"


@dataclass(frozen=True)
class ComparisonView:
    baseline_model: str | None  # None if the models are compared with the log
    record_count: int
    largest_change: Measure | None  # the highest rate of changed decisions
    rate_spread: Measure | None
    output_change: Measure | None  # used if the models make no decisions
    mean_absolute_change: float | None
    model_table: Table | None
    chart: Chart | None
    measure_table: Table | None


@dataclass(frozen=True)
class VersionsView:
    comparison: ComparisonView | None
    logged_version_table: Table | None
    not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> VersionsView:
    data = result.find_series_data(ModelComparisonData)
    return VersionsView(
        comparison=_build_comparison_view(result, measures, data) if data else None,
        logged_version_table=_build_logged_version_table(measures),
        not_assessed=build_not_assessed_note(result, measures),
    )


def _build_comparison_view(result: Result, measures: list[Measure], data: ModelComparisonData) -> ComparisonView:
    totals = filter_measures(measures, group=None)
    largest_change = max(select_with_value(totals, metric="changed_rate"), key=get_value, default=None)
    output_changes = select_with_value(totals, metric="mean_output_change")
    output_change = output_changes[0] if output_changes else None
    table, chart = None, None
    if largest_change:
        model = largest_change.model
        headers = ["Model", "Role", "Favourable", "Accuracy", "Decided differently", "Worst adverse impact ratio"]
        rows = [_build_decision_row(measures, name, role) for name, role in data.roles.items()]
        table = build_table(headers, rows, text_column_count=2)
        rates = filter_measures(measures, metric="newly_unfavourable_rate", model=model)
        title = f"Share of each group that the model “{model}” would turn from favourable to unfavourable"
        chart = build_group_rate_chart(result, rates, title)
    elif output_change:
        model = output_change.model
        headers = ["Model", "Role", "Mean before", "Mean change", "Goes up for"]
        rows = [_build_output_row(totals, change, data.roles[change.model or ""]) for change in output_changes]
        table = build_table(headers, rows, text_column_count=2)
        rates = filter_measures(measures, metric="raised_rate", model=model)
        chart = build_group_rate_chart(
            result, rates, f"Share of each group whose result the model “{model}” would raise"
        )
    return ComparisonView(
        baseline_model=data.base,
        record_count=data.n,
        largest_change=largest_change,
        rate_spread=find_with_value(totals, metric="approval_spread"),
        output_change=output_change,
        mean_absolute_change=output_change.get_detail(OutputChangeDetail).absolute if output_change else None,
        model_table=table,
        chart=chart,
        measure_table=build_measure_table(result, [m for m in measures if m.status]),
    )


def _build_decision_row(measures: list[Measure], model: str, role: str) -> list[CellValue]:
    totals = filter_measures(measures, model=model, group=None)
    metrics = ("model_favourable_rate", "model_accuracy", "changed_rate")
    ratios = select_with_value(measures, metric="model_impact_ratio", model=model)
    worst = min(ratios, key=lambda m: math.inf if m.high is None else m.high, default=None)
    gap = f"{format_measure_value(worst, 'number')} ({format_group_label(worst.group)})" if worst else None
    return [model, role, *(format_measure_value(find_measure(totals, metric=metric)) for metric in metrics), gap]


def _build_output_row(totals: list[Measure], change: Measure, role: str) -> list[CellValue]:
    before = format_number(change.get_detail(OutputChangeDetail).before)
    raised_rate = find_measure(totals, metric="raised_rate", model=change.model)
    return [change.model, role, before, format_measure_value(change), format_measure_value(raised_rate)]


def _build_logged_version_table(measures: list[Measure]) -> Table | None:
    rates = sorted((m for m in measures if m.metric == "logged_favourable_rate" and m.n), key=lambda m: -(m.n or 0))
    if len(rates) < 2:
        return None
    rows = [[m.scenario, format_integer(m.n), format_measure_value(m)] for m in rates]
    title = "Versions in the log, each on its own cases"
    return build_table(["Version", "Decisions", "Favourable"], rows, title=title, max_rows=5)
