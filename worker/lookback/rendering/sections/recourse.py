"""The recourse section: how often a counterfactual exists, its cost by group, and case studies."""

from dataclasses import dataclass

from lookback.rendering.chart_geometry import FULL_WIDTH, HALF_WIDTH
from lookback.rendering.charts import Chart, build_bar_chart
from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_with_value,
    format_measure_value,
    get_feature_label,
    get_value,
    select_single_attribute,
    select_with_value,
)
from lookback.rendering.pages.explanation import (
    ExplanationView,
    build_explanation_view,
)
from lookback.results import Measure, Result, filter_measures
from lookback.results.series import (
    RecourseSearchData,
)

TITLE = "Recourse and counterfactuals"

_MAX_BARS = 8
_TITLE_BY_CASE_NAME = {
    "typical": "A typical case",
    "borderline": "A borderline case",
    "no way out": "A case with no counterfactual found",
}


@dataclass(frozen=True)
class SearchView:
    model: str
    is_sampled: bool
    actionable_features: list[str]
    overall_rate: Measure | None
    most_changed_feature: str | None
    charts: list[Chart | None]
    has_uniform_rate: bool  # several groups, all with the same formatted rate
    uniform_cost: str | None  # the formatted cost, if several groups all have the same
    has_withheld_groups: bool


@dataclass(frozen=True)
class CaseStudy:
    title: str
    explanation: ExplanationView


@dataclass(frozen=True)
class RecourseView:
    search: SearchView | None
    not_assessed: NotAssessedNote | None
    case_studies: list[CaseStudy]


def build_view(result: Result, measures: list[Measure]) -> RecourseView:
    search = result.find_series_data(RecourseSearchData)
    return RecourseView(
        search=_build_search_view(result, filter_measures(measures, model=search.model), search) if search else None,
        not_assessed=build_not_assessed_note(result, measures),
        case_studies=[
            CaseStudy(
                _TITLE_BY_CASE_NAME[case.name],
                build_explanation_view(case.data, width=HALF_WIDTH, max_steps=5, max_counterfactuals=2, max_changes=4),
            )
            for case in result.cases
            if case.check == "recourse"
        ],
    )


def _build_search_view(result: Result, measures: list[Measure], search: RecourseSearchData) -> SearchView:
    by_group = select_single_attribute(measures)
    rates = sorted(select_with_value(by_group, metric="recourse_rate"), key=get_value)
    costs = sorted(select_with_value(by_group, metric="recourse_cost"), key=get_value, reverse=True)
    # Equal bars are replaced by a sentence.
    rates_differ = len({format_measure_value(m) for m in rates}) > 1
    costs_differ = len({format_measure_value(m, "number") for m in costs}) > 1
    width = HALF_WIDTH if rates_differ and costs_differ else FULL_WIDTH
    charts = []
    if rates_differ:
        title = "Share with a counterfactual, lowest first"
        charts.append(build_bar_chart(result, rates, title, style="percent", width=width, max_rows=_MAX_BARS))
    if costs_differ:
        title = "Median size of the change needed, highest first"
        charts.append(build_bar_chart(result, costs, title, width=width, max_rows=_MAX_BARS))
    most_changed = max(select_with_value(measures, metric="change_share"), key=get_value, default=None)
    return SearchView(
        model=search.model,
        is_sampled=search.sampled,
        actionable_features=[get_feature_label(result, feature) for feature in search.movable],
        overall_rate=find_with_value(measures, metric="recourse_rate", group=None),
        most_changed_feature=get_feature_label(result, most_changed.feature) if most_changed else None,
        charts=charts,
        has_uniform_rate=len(rates) > 1 and not rates_differ,
        uniform_cost=format_measure_value(costs[0], "number") if len(costs) > 1 and not costs_differ else None,
        has_withheld_groups=any(m.withheld for m in by_group),
    )
