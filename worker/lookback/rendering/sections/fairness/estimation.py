"""The subsection on estimated groups: how they were estimated, what that assumes, and the weighted figures."""

from dataclasses import dataclass

from lookback.formatting import format_list, format_percent, format_value, humanize_identifier
from lookback.rendering.measures import format_measure_value, get_feature_label, select_with_value, sort_by_severity
from lookback.rendering.sections.fairness.adjusted import format_pair
from lookback.rendering.sections.fairness.mean_differences import select_difference_style
from lookback.rendering.tables import Cell, CellValue, Table, build_table, format_interval
from lookback.results import Measure, Result, find_measure
from lookback.results.details.fairness import MeanDifferenceDetail
from lookback.results.estimation import AttributeEstimation
from lookback.results.series import EstimationData

_MAX_ROWS = 8
_COMPARED_METRICS = ["impact_ratio", "adverse_ratio", "mean_difference"]
_SOURCE_BY_METHOD = {
    "bisg": "from names and where people live, by published tables (BISG)",
    "first_name": "from first names, by a census table",
    "supplied": "from the probabilities in the log",
}
_MATCH_PHRASES = {
    "surname": "{} of surnames",
    "first_name": "{} of first names",
    "area": "{} of areas",
    "wider_area": "a further {} by a wider area",
    "probabilities": "{} of records",
}


@dataclass(frozen=True)
class AttributeView:
    name: str
    source: str
    match_rates: str
    is_supplied: bool


@dataclass(frozen=True)
class EstimationView:
    attributes: list[AttributeView]
    assumption: str
    ranged_names: list[str]  # the attributes without an area
    table: Table | None  # each evaluated figure beside the weighted one


def build_estimation_view(result: Result, measures: list[Measure], by_group: list[Measure]) -> EstimationView | None:
    data = next((series.data for series in result.series if isinstance(series.data, EstimationData)), None)
    if data is None:
        return None
    weighted = select_with_value(measures, method="weighted")
    compared = [m for metric in _COMPARED_METRICS for m in sort_by_severity(select_with_value(by_group, metric=metric))]
    rows = [
        _build_row(result, measure, counterpart)
        for measure in sorted(compared, key=lambda m: m.status != "fail")
        if (counterpart := find_measure(weighted, metric=measure.metric, group=measure.group, feature=measure.feature))
    ]
    headers = ["Measure", "Group", "Weighted (CFPB)", "Corrected", "Its confidence interval", "Result"]
    table = build_table(headers, rows, max_rows=_MAX_ROWS, text_column_count=2)
    ranged_names = [humanize_identifier(a.attribute) for a in data.attributes if not a.has_area]
    scope = "one group" if len(ranged_names) == len(data.attributes) else "one group and one area"
    evidence = "a probability" if all(a.method == "supplied" for a in data.attributes) else "a name"
    assumption = f"within {scope}, {evidence} says nothing more about a decision"
    return EstimationView(list(map(_build_attribute_view, data.attributes)), assumption, ranged_names, table)


def _build_attribute_view(estimation: AttributeEstimation) -> AttributeView:
    phrases = [
        phrase.format(format_percent(rate))
        for key, phrase in _MATCH_PHRASES.items()
        if (rate := estimation.match_rates.get(key)) is not None and (rate or key != "wider_area")
    ]
    return AttributeView(
        name=humanize_identifier(estimation.attribute),
        source=_SOURCE_BY_METHOD[estimation.method],
        match_rates=format_list(phrases),
        is_supplied=estimation.method == "supplied",
    )


def _build_row(result: Result, measure: Measure, weighted: Measure) -> list[CellValue]:
    if detail := measure.find_detail(MeanDifferenceDetail):
        subject = "score" if detail.kind == "score" else get_feature_label(result, measure.feature)
        label, figures = f"Difference in {subject}", _format_differences(measure, weighted)
    else:
        label = result.manifest.labels[measure.metric]
        figures = format_measure_value(weighted), format_measure_value(measure), format_interval(measure, None)
    weighted_text, corrected_text, interval = figures
    return [
        label,
        format_pair(measure),
        weighted_text,
        Cell(corrected_text, is_bold=True),
        interval,
        Cell(status=measure.status),
    ]


def _format_differences(measure: Measure, weighted: Measure) -> tuple[str, str, str]:
    """Return the weighted difference, the corrected one and its interval, in the field's own unit."""
    weighted_difference, difference = (m.get_detail(MeanDifferenceDetail).difference or 0 for m in (weighted, measure))
    spread = difference / measure.value if measure.value else 0
    low, high = ((bound or 0) * spread for bound in (measure.low, measure.high))
    style = select_difference_style(max(abs(low), abs(high)))
    texts = [format_value(value, style, signed=True) for value in (weighted_difference, difference, low, high)]
    return texts[0], texts[1], f"{texts[2]} to {texts[3]}" if spread else ""
