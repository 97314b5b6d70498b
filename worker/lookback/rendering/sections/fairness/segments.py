"""The subsection on comparisons within segments."""

from dataclasses import dataclass

from lookback.formatting import capitalize_first, format_group_label, format_integer, format_percent
from lookback.rendering.measures import (
    format_measure_value,
    get_feature_label,
    group_by,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_table
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.measures import DATE_FIELD

_MAX_ROWS = 6


@dataclass(frozen=True)
class SegmentsView:
    heading_noun: str  # the field's label, or "segment" if there are several fields
    has_date_windows: bool
    segment_count: int
    compared_count: int
    failed_count: int
    inconclusive_count: int  # of the comparisons that did not fail
    withheld_count: int
    table: Table | None  # the failed comparisons


def build_segments_view(result: Result, measures: list[Measure]) -> SegmentsView | None:
    within_segments = [m for m in measures if m.segment and not m.missing]
    if not select_with_value(within_segments, metric="impact_ratio"):
        return None
    comparisons = group_by(sort_by_severity(within_segments), lambda m: str((m.segment, m.group))).values()
    failed = [pair for pair in comparisons if pair[0].status == "fail"]
    # A date window has a measure only if its gap stands out, so the counts omit the windows.
    declared = [m for m in within_segments if DATE_FIELD not in (m.segment or ())]
    compared = select_with_value(declared, metric="impact_ratio")
    statuses = [
        {m.status for m in pair}
        for pair in comparisons
        if DATE_FIELD not in (pair[0].segment or ()) and not pair[0].withheld
    ]
    first_field, *other_fields = {field for m in within_segments for field in m.segment or ()}
    return SegmentsView(
        heading_noun="segment" if other_fields or not compared else get_feature_label(result, first_field),
        has_date_windows=len(declared) < len(within_segments),
        segment_count=len({str(m.segment) for m in compared}),
        compared_count=len(compared),
        failed_count=sum("fail" in pair for pair in statuses),
        inconclusive_count=sum("inconclusive" in pair and "fail" not in pair for pair in statuses),
        withheld_count=len(filter_measures(declared, withheld=True)),
        table=build_table(
            ["Segment", "Group", "Compared with", "Decisions", "Favourable", "Adverse impact ratio", "Refusal ratio"],
            [_build_row(result, pair) for pair in failed],
            max_rows=_MAX_ROWS,
            text_column_count=3,
        ),
    )


def _build_row(result: Result, pair: list[Measure]) -> list[CellValue]:
    impact, adverse = (find_measure(pair, metric=metric) for metric in ("impact_ratio", "adverse_ratio"))
    assert impact is not None
    assert adverse is not None
    ((field, value),), (rate, reference_rate) = (impact.segment or {}).items(), impact.compared_rates
    return [
        f"{capitalize_first(get_feature_label(result, field))}: {value}",
        format_group_label(impact.group),
        format_group_label(impact.reference),
        format_integer(impact.n),
        f"{format_percent(rate, 0)} against {format_percent(reference_rate, 0)}",
        *(Cell(format_measure_value(m), m.status, is_bold=True) for m in (impact, adverse)),
    ]
