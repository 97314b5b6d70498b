"""The validation section: discrimination, back-testing by band, stability, vintages and overrides."""

from collections.abc import Sequence
from dataclasses import dataclass

from lookback.formatting import SUPPRESSED_TEXT, capitalize_first, format_integer, format_number, format_percent
from lookback.rendering.chart_geometry import draw_line_chart
from lookback.rendering.charts import Chart
from lookback.rendering.components import Footnote, NotAssessedNote, build_not_assessed_note
from lookback.rendering.measures import (
    find_inconclusive_reason,
    find_with_value,
    format_measure_value,
    group_by,
    list_finding_sentences,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_measure_table, build_table
from lookback.rendering.validation_tables import (
    OutcomeRow,
    OverrideRow,
    StabilityRow,
    ValidationTables,
    VintageRow,
    build_validation_tables,
)
from lookback.results import Measure, Result
from lookback.results.details.drift import RateChangeDetail
from lookback.results.details.performance import AucChangeDetail

TITLE = "Model validation"

_MAX_COHORTS, _MAX_SEGMENTS, _MAX_CHARACTERISTICS, _MAX_VINTAGES, _MAX_LINES = 12, 8, 10, 16, 8
_MAX_OVERRIDE_VALUES = 5  # of each field and direction
_MAX_VINTAGE_COLUMNS = 4
_OUTCOME_HEADERS = ["Accounts", "Bad", "Bad rate", "Expected"]


@dataclass(frozen=True)
class ValidationView:
    tables: ValidationTables | None
    not_assessed: NotAssessedNote | None
    finding_sentence: str = ""
    inconclusive_reason: str | None = None
    test_table: Table | None = None
    breaks: Measure | None = None
    worse_vintages: Sequence[str] = ()
    gini_change: AucChangeDetail | None = None
    cohort_table: Table | None = None
    segment_table: Table | None = None
    band_table: Table | None = None
    stability_table: Table | None = None
    stable_drifted_features: Sequence[str] = ()  # their index is stable, but a drift measure fails
    vintage_chart: Chart | None = None
    vintage_table: Table | None = None
    override_table: Table | None = None


def build_view(result: Result, measures: list[Measure]) -> ValidationView:
    not_assessed = build_not_assessed_note(result, measures)
    if (tables := build_validation_tables(result)) is None:
        return ValidationView(None, not_assessed)
    gini_change = find_with_value(measures, metric="gini_change")
    breaks = find_with_value(measures, metric="rank_order_breaks")
    drifted_features = {m.feature for m in result.select(check="drift", status="fail", scenario=None) if m.feature}
    cohort_rows = [tables.reference, *tables.cohorts[-_MAX_COHORTS:]]
    if tables.total and not any(row.label == tables.total.label for row in tables.cohorts):
        cohort_rows.append(tables.total)
    return ValidationView(
        tables=tables,
        not_assessed=not_assessed,
        finding_sentence=" ".join(list_finding_sentences(result, "validation", 1)),
        inconclusive_reason=find_inconclusive_reason(measures),
        test_table=build_measure_table(
            result, [m for m in tables.tests if m is not breaks and (m.status == "fail" or not m.segment)]
        ),
        breaks=breaks,
        worse_vintages=[row.label for row in tables.vintages if row.test_result == "Higher"],
        gini_change=gini_change.get_detail(AucChangeDetail) if gini_change else None,
        cohort_table=_build_discrimination_table(
            "Cohort", list(filter(None, cohort_rows)), tables, len(tables.cohorts[:-_MAX_COHORTS])
        ),
        segment_table=_build_discrimination_table(
            "Segment", tables.segments[:_MAX_SEGMENTS], tables, len(tables.segments[_MAX_SEGMENTS:])
        ),
        band_table=_build_band_table(tables),
        stability_table=_build_stability_table(tables.stability),
        stable_drifted_features=[
            row.label for row in tables.stability if row.reading == "Stable" and row.measure.feature in drifted_features
        ],
        vintage_chart=_build_vintage_chart([row for row in tables.vintages if row.rates]),
        vintage_table=_build_vintage_table(tables.vintages),
        override_table=_build_override_table(tables.overrides),
    )


def _format_outcomes(row: OutcomeRow) -> list[CellValue]:
    rate = row.bad_rate
    counts = map(format_integer, (rate.n, rate.count))
    return [*counts, format_measure_value(rate), format_percent(row.detail.expected)]


def _format_estimate(measure: Measure | None) -> str | None:
    if measure is None or measure.value is None:
        return None
    value, low, high = (
        format_number(bound).replace("-", "\N{MINUS SIGN}") for bound in (measure.value, measure.low, measure.high)
    )
    return f"{value} ({low} to {high})"


def _build_discrimination_table(
    header: str, rows: Sequence[OutcomeRow], tables: ValidationTables, omitted_count: int
) -> Table | None:
    cells: list[list[CellValue]] = [
        [
            Cell(row.label, is_bold=row is tables.total),
            *_format_outcomes(row),
            format_number(row.auc.value) if row.auc else None,
            *map(_format_estimate, (row.gini, row.separation)),
        ]
        for row in rows
    ]
    headers = [header, *_OUTCOME_HEADERS, "AUC", "Gini", "KS"]
    return build_table(headers, cells, max_rows=len(rows), total_row_count=len(rows) + omitted_count)


def _format_p_value(p_value: float | None) -> str | None:
    return None if p_value is None else "<0.001" if p_value < 0.001 else format_number(p_value, 3)


def _build_band_table(tables: ValidationTables) -> Table | None:
    if not (tables.bands and tables.total):
        return None
    rows: list[list[CellValue]] = [
        [
            capitalize_first(row.label),
            *_format_outcomes(row),
            format_number(row.observed_expected_ratio),
            _format_p_value(row.bad_rate.p),
            Cell(row.test_result, is_bold=row.bad_rate.significant),
            Cell(row.order_result, is_bold=row.detail.reversal == "significant"),
        ]
        for row in tables.bands
    ]
    total, ratio = tables.total, find_with_value(tables.tests, metric="observed_expected_ratio")
    rows.append(
        [
            Cell("All", is_bold=True),
            *_format_outcomes(total),
            format_number(total.observed_expected_ratio),
            _format_p_value(ratio.p if ratio else None),
            "",
            "",
        ]
    )
    return build_table(["Score", *_OUTCOME_HEADERS, "Ratio", "p-value", "Test", "Order"], rows, max_rows=len(rows))


def _build_stability_table(rows: Sequence[StabilityRow]) -> Table | None:
    cells: list[list[CellValue]] = []
    latest_titles = list({row.latest.measure.scenario or "" for row in rows if row.latest})
    # A characteristic that has shifted only in the latest cohort must not be cut off.
    ordered = sorted(rows, key=lambda row: bool(row.measure.feature) and not (row.latest and row.latest.is_shifted))
    for row in ordered[: _MAX_CHARACTERISTICS + 1]:
        index = row.detail.terms.index(max(row.detail.terms))
        is_score = row.measure.feature is None
        cells.append(
            [
                Cell(row.label, is_bold=is_score),
                row.detail.bands[index],
                *map(format_percent, row.proportions[index]),
                Cell(format_number(row.measure.value, 3), is_bold=True),
                Cell(row.reading, is_bold=row.is_shifted),
                *(_format_latest_index(row.latest) for _ in latest_titles),
            ]
        )
    headers = ["Of", "Band that moved most", "Its share then", "Now", "PSI or CSI", "Reading", *latest_titles]
    return build_table(headers, cells, max_rows=len(cells), text_column_count=2, total_row_count=len(rows))


def _format_latest_index(row: StabilityRow | None) -> Cell | None:
    return Cell(format_number(row.measure.value, 3), is_bold=row.is_shifted) if row else None


def _build_vintage_chart(rows: Sequence[VintageRow]) -> Chart | None:
    if (month_count := max((len(row.rates) for row in rows), default=0)) < 2:
        return None
    # Cohorts that differ from the earlier ones go first, and then the latest and others at even intervals.
    stride = -(-len(rows) // _MAX_LINES)
    notable_rows = [row for row in rows[::-1] if row.change and row.change.significant]
    labels = list(dict.fromkeys(row.label for row in (*notable_rows, *rows[::-stride])))[:_MAX_LINES]
    visible = [row for row in rows if row.label in labels]
    drawing = draw_line_chart(list(map(str, range(1, month_count + 1))), {row.label: row.rates for row in visible})
    note = f"{len(visible)} of the {len(rows)} cohorts are drawn." if len(visible) < len(rows) else ""
    return Chart("Cumulative bad rate (up) by months on book (across)", drawing, Footnote(text=note))


def _build_vintage_table(rows: Sequence[VintageRow]) -> Table | None:
    month_count = max((len(row.rates) for row in rows), default=0)
    step = next(step for step in (1, 3, 6, 12, 24) if month_count // step <= _MAX_VINTAGE_COLUMNS)
    months = range(step, month_count + 1, step)
    cells: list[list[CellValue]] = []
    for row in rows[-_MAX_VINTAGES:]:
        change = row.change.get_detail(RateChangeDetail) if row.change else None
        cells.append(
            [
                row.label,
                format_integer(row.measure.n),
                *(format_percent(row.rates[month - 1]) if month <= len(row.rates) else "" for month in months),
                f"{format_percent(row.rates[-1])} at {len(row.rates)}" if row.rates else SUPPRESSED_TEXT,
                format_percent(change.then) if change else "",
                Cell(row.test_result, is_bold=bool(row.change and row.change.significant)),
            ]
        )
    headers = ["Cohort", "Accounts", *(f"Month {month}" for month in months), "Latest", "Earlier ones", "Test"]
    return build_table(headers, cells, max_rows=_MAX_VINTAGES, total_row_count=len(rows))


def _build_override_table(rows: Sequence[OverrideRow]) -> Table | None:
    cells: list[list[CellValue]] = []
    for kind_rows in group_by(rows, lambda row: (row.direction, row.field)).values():
        visible = [row for row in kind_rows if not (row.field and row.is_withheld)]
        for row in visible[:_MAX_OVERRIDE_VALUES] or kind_rows[:1]:
            counts: list[CellValue] = [None, None]
            if row.rate:
                count = SUPPRESSED_TEXT if row.rate.withheld else format_integer(row.rate.count)
                counts = [count, format_percent(row.rate.value)]
            label = f"{row.field}: {row.value}" if row.field else Cell(row.direction, is_bold=True)
            cells.append([label, *counts, *(_format_outcomes(row.outcomes) if row.outcomes else [None] * 4)])
    headers = ["Overrides", "Number", "Of that side", "With outcomes", *_OUTCOME_HEADERS[1:]]
    return build_table(headers, cells, max_rows=len(cells), total_row_count=len(rows))
