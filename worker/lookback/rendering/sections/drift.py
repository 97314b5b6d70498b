"""The drift section: observed shifts, and the effects of simulated ones."""

from dataclasses import dataclass

from lookback.formatting import capitalize_first, format_percent
from lookback.rendering.chart_geometry import HALF_WIDTH
from lookback.rendering.charts import Chart, build_paired_bar_chart
from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    EVALUATED_STATUSES,
    find_inconclusive_reason,
    format_measure_value,
    get_feature_label,
    get_value,
    group_by,
    list_finding_sentences,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Table, build_measure_table, build_table
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.details.drift import DriftDetail, PairedChangeDetail
from lookback.results.metrics import get_metric_definition
from lookback.results.series import OverlaysData

TITLE = "Drift"

_MAX_ROWS = 6
_MAX_CHARTS = _MAX_FINDINGS = 2
_MAX_EXPLANATIONS = 3
_FEATURE_METRICS = ["ks", "psi", "missing_rate_change", "missing_code_change", "new_category_rate", "rare_value_ratio"]
_SUBJECT_BY_METRIC = {
    "score_ks": "scores",
    "score_tail_ratio": "scores",
    "amount_ks": "amounts",
    "amount_tail_ratio": "amounts",
    "favourable_rate_change": "decisions",
    "favourable_rate_ratio": "decisions",
    "group_mix_psi": "groups",
}
_OUTPUT_LABEL_BY_METRIC = {"score_ks": "Score", "amount_ks": "Amount"}


@dataclass(frozen=True)
class Baseline:
    name: str
    is_reference_file: bool  # otherwise the previous period
    subjects: list[str]  # what is compared with it, such as "inputs"


@dataclass(frozen=True)
class ObservedDriftView:
    finding_sentences: list[str]
    has_inconclusive: bool
    baselines: list[Baseline]
    feature_count: int
    shifted_features: list[str]
    inconclusive_feature_count: int
    inconclusive_reason: str | None
    exempt_features: list[str]  # declared with drift = false
    explanations: list[str]  # a sentence for each column whose shift is benign
    omitted_explanation_count: int
    charts: list[Chart | None]
    table: Table | None


@dataclass(frozen=True)
class SimulatedDriftView:
    case_count: int | None
    table: Table | None


@dataclass(frozen=True)
class DriftView:
    observed: ObservedDriftView | None
    observed_not_assessed: NotAssessedNote | None
    simulated: SimulatedDriftView | None
    simulated_not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> DriftView:
    observed = filter_measures(measures, scenario=None)
    simulated = [m for m in measures if m.scenario is not None]
    return DriftView(
        observed=_build_observed_view(result, observed),
        observed_not_assessed=build_not_assessed_note(result, observed),
        simulated=_build_simulated_view(simulated),
        simulated_not_assessed=build_not_assessed_note(result, simulated),
    )


def _build_observed_view(result: Result, measures: list[Measure]) -> ObservedDriftView | None:
    evaluated = sort_by_severity(filter_measures(measures, status=EVALUATED_STATUSES))
    if not evaluated:
        return None
    by_feature = group_by(filter_measures(evaluated, metric=_FEATURE_METRICS), lambda m: m.feature)
    worst_per_feature = [feature_measures[0] for feature_measures in by_feature.values()]
    explanations = _list_explanations(evaluated)
    # A ratio that passes adds nothing to the column's other measure, and an explained shift has its own sentence.
    tabulated = [m for m in evaluated if not (_is_explained(m) or (m.metric.endswith("_ratio") and m.status == "pass"))]
    return ObservedDriftView(
        finding_sentences=list_finding_sentences(result, "drift", _MAX_FINDINGS),
        has_inconclusive=any(m.status == "inconclusive" for m in evaluated),
        baselines=_list_baselines(result, measures),
        feature_count=len(worst_per_feature),
        shifted_features=[get_feature_label(result, m.feature) for m in worst_per_feature if m.status == "fail"],
        inconclusive_feature_count=sum(m.status == "inconclusive" for m in worst_per_feature),
        inconclusive_reason=find_inconclusive_reason(measures),
        exempt_features=[get_feature_label(result, m.feature) for m in measures if m.descriptive],
        explanations=explanations[:_MAX_EXPLANATIONS],
        omitted_explanation_count=len(explanations[_MAX_EXPLANATIONS:]),
        charts=_build_overlay_charts(
            result, sorted(evaluated, key=lambda m: (m.status != "fail", not _is_explained(m)))
        ),
        table=build_measure_table(
            result, tabulated, title="The largest shifts, against their limits", max_rows=_MAX_ROWS
        ),
    )


def _is_explained(measure: Measure) -> bool:
    detail = measure.find_detail(DriftDetail)
    return bool(detail and detail.explained_by)


def _list_explanations(measures: list[Measure]) -> list[str]:
    """Return the sentence of each column's explained measure of highest priority, in order of priority."""
    explained = [m for m in measures if _is_explained(m) and m.metric != "joint_auc"]
    explained.sort(key=lambda m: -get_metric_definition(m).priority)
    by_column = group_by(explained, lambda m: (_SUBJECT_BY_METRIC.get(m.metric), m.feature))
    return [column_measures[0].reason or "" for column_measures in by_column.values()]


def _list_baselines(result: Result, measures: list[Measure]) -> list[Baseline]:
    subjects_by_baseline: dict[str, list[str]] = {}
    for measure in select_with_value(measures):
        detail = measure.find_detail(DriftDetail)
        if measure.status and detail and detail.against:
            subjects_by_baseline.setdefault(detail.against, []).append(_SUBJECT_BY_METRIC.get(measure.metric, "inputs"))
    return [
        Baseline(name, name in result.manifest.files, list(dict.fromkeys(subjects)))
        for name, subjects in subjects_by_baseline.items()
    ]


def _build_overlay_charts(result: Result, ranked_measures: list[Measure]) -> list[Chart | None]:
    """Return the distributions of the first `_MAX_CHARTS` of `ranked_measures` that have one."""
    data = result.find_series_data(OverlaysData)
    overlays = {(overlay.metric, overlay.feature): overlay for overlay in data.columns} if data else {}
    keys = [(m.metric, m.feature) for m in ranked_measures if (m.metric, m.feature) in overlays]
    charts = []
    for overlay in (overlays[key] for key in keys[:_MAX_CHARTS]):
        label = _OUTPUT_LABEL_BY_METRIC.get(overlay.metric) or get_feature_label(result, overlay.feature)
        title, baseline_label = f"{capitalize_first(label)}: share of records", overlay.against or "Reference"
        charts.append(
            build_paired_bar_chart(
                overlay.bins,
                overlay.then,
                overlay.now,
                title,
                baseline_label=baseline_label,
                width=HALF_WIDTH,
                max_rows=7,
            )
        )
    return charts


def _build_simulated_view(measures: list[Measure]) -> SimulatedDriftView | None:
    rates = filter_measures(measures, metric="simulated_rate_change", missing=None)
    if not rates:
        return None
    rows = []
    for rate in rates:
        in_scenario = filter_measures(measures, scenario=rate.scenario)
        largest_shift = max(select_with_value(in_scenario, metric="ks"), key=get_value, default=None)
        accuracy = find_measure(in_scenario, metric="accuracy_change", model=rate.model)
        shift_text = format_measure_value(largest_shift, "fine")
        rows.append([rate.scenario, rate.model, shift_text, _format_change(rate), _format_change(accuracy)])
    headers = ["Scenario", "Model", "Largest shift (KS)", "Favourable rate", "Accuracy"]
    return SimulatedDriftView(rates[0].n, build_table(headers, rows, max_rows=_MAX_ROWS, text_column_count=2))


def _format_change(measure: Measure | None) -> str:
    if measure is None or measure.value is None:
        return format_measure_value(measure)
    detail = measure.get_detail(PairedChangeDetail)
    return f"{format_percent(detail.before)} → {format_percent(detail.after)}"
