"""The fairness section. Its larger subsections have their own modules."""

from dataclasses import dataclass

from lookback.formatting import format_group_label
from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_inconclusive_reason,
    format_measure_value,
    get_feature_label,
    get_value,
    list_finding_sentences,
    select_single_attribute,
    select_with_value,
)
from lookback.rendering.sections.fairness.adjusted import AdjustedView, build_adjusted_view
from lookback.rendering.sections.fairness.alternatives import AlternativesView, build_alternatives_view
from lookback.rendering.sections.fairness.decision_classes import DecisionClassesView, build_decision_classes_view
from lookback.rendering.sections.fairness.error_rates import ErrorRatesView, build_error_rates_view
from lookback.rendering.sections.fairness.estimation import EstimationView, build_estimation_view
from lookback.rendering.sections.fairness.file_review import FileReviewView, build_file_review_view
from lookback.rendering.sections.fairness.mean_differences import MeanDifferencesView, build_mean_differences_views
from lookback.rendering.sections.fairness.process import ProcessView, build_process_view
from lookback.rendering.sections.fairness.segments import SegmentsView, build_segments_view
from lookback.rendering.sections.fairness.selection_rates import SelectionRatesView, build_selection_rates_view
from lookback.rendering.sections.fairness.targets import RankingView, TargetsView, build_ranking_view, build_stages_view
from lookback.rendering.tables import Cell, CellValue, Table, build_table
from lookback.results import Measure, Result, filter_measures

TITLE = "Fairness"

_MAX_FINDINGS = 2
_MIN_PROXY_STRENGTH = 0.55  # a proxy is listed if the lower bound of its AUC exceeds this


@dataclass(frozen=True)
class FairnessView:
    finding_sentences: list[str]
    has_inconclusive: bool
    has_pass: bool
    inconclusive_reason: str | None
    selection_rates: SelectionRatesView
    estimation: EstimationView | None
    has_stages: bool
    stages: TargetsView | None
    ranking: RankingView | None
    error_rates: ErrorRatesView
    mean_differences: list[MeanDifferencesView]
    adjusted: AdjustedView | None
    decision_classes: DecisionClassesView | None
    segments: SegmentsView | None
    process: ProcessView | None
    file_review: FileReviewView
    alternatives: AlternativesView | None
    has_proxy_measures: bool
    proxy_table: Table | None
    not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> FairnessView:
    main_measures = filter_measures(measures, target=None, segment=None, method=None)
    by_group = filter_measures(select_single_attribute(main_measures), scenario=None)
    of_any_target = filter_measures(select_single_attribute(measures), scenario=None, segment=None, method=None)
    proxies = sorted(select_with_value(measures, metric="proxy_strength"), key=get_value, reverse=True)
    return FairnessView(
        finding_sentences=list_finding_sentences(result, "fairness", _MAX_FINDINGS),
        has_inconclusive=bool(select_with_value(of_any_target, status="inconclusive")),
        has_pass=any(m.status == "pass" for m in of_any_target),
        inconclusive_reason=find_inconclusive_reason(measures),
        selection_rates=build_selection_rates_view(result, main_measures, by_group),
        estimation=build_estimation_view(result, measures, by_group),
        has_stages=bool(result.system.stages),
        stages=build_stages_view(result, measures),
        ranking=build_ranking_view(result, measures),
        error_rates=build_error_rates_view(result, by_group),
        mean_differences=build_mean_differences_views(result, by_group),
        adjusted=build_adjusted_view(result, by_group),
        decision_classes=build_decision_classes_view(measures, by_group),
        segments=build_segments_view(result, measures),
        process=build_process_view(measures),
        file_review=build_file_review_view(result, measures),
        alternatives=build_alternatives_view(result),
        has_proxy_measures=bool(proxies),
        proxy_table=_build_proxy_table(result, proxies),
        not_assessed=build_not_assessed_note(result, measures),
    )


def _build_proxy_table(result: Result, proxies: list[Measure]) -> Table | None:
    rows: list[list[CellValue]] = [
        [
            get_feature_label(result, m.feature) or "All inputs together",
            format_group_label(m.group),
            format_measure_value(m),
            Cell(status=m.status),
        ]
        for m in proxies
        if (m.low or 0) > _MIN_PROXY_STRENGTH
    ]
    return build_table(["Input", "Proxy for", "AUC", "Result"], rows, max_rows=5, text_column_count=2)
