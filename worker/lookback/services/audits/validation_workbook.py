"""The validation tables as a workbook. It is built from a published result, so it has nothing that was withheld."""

from collections.abc import Sequence
from pathlib import Path

from lookback.errors import InputError
from lookback.formatting import SUPPRESSED_TEXT, capitalize_first
from lookback.rendering.measures import format_measure_label
from lookback.rendering.validation_tables import OutcomeRow, ValidationTables, build_validation_tables
from lookback.results import Estimate, Measure, Result
from lookback.results.details.drift import RateChangeDetail
from lookback.services.workbook import DECIMAL_FORMAT, INTEGER_FORMAT, Cell, Column, Sheet, Value, write_workbook
from lookback.value_labels import label_result

_RATE_FORMAT, _FINE_FORMAT = "0.00%", "0.0000"
_OUTCOME_COLUMNS = [
    *(Column(header, INTEGER_FORMAT) for header in ("Accounts", "Bad")),
    *(Column(header, _RATE_FORMAT) for header in ("Bad rate", "Bad rate, low", "Bad rate, high", "Expected rate")),
    Column("Observed / expected", DECIMAL_FORMAT),
]
_EXPECTED_RATE_SOURCES = {
    "score": "The score, which is a probability",
    "scaling": "The score's points, by score.scaling",
    "reference": "The bad rate of the same score band in the reference",
    None: "None: set score.scaling, or supply a reference with scores and outcomes",
}

_Row = list[Value | Cell]


def write_validation_workbook(result: Result, path: Path) -> None:
    """Write the validation tables of `result` to `path`. Raise `InputError` if it has none."""
    result = label_result(result)
    if (tables := build_validation_tables(result)) is None:
        raise InputError(
            f"{path} was not written, because the audit has no validation tables. "
            "They need a [validation] table in the system file, and a period with at least ten decisions."
        )
    cohorts = [row for row in (tables.reference, *tables.cohorts, tables.total) if row]
    sheets = [
        _build_about_sheet(result, tables),
        _build_test_sheet(result, tables),
        _build_discrimination_sheet("Cohorts", "Cohort", list({row.label: row for row in cohorts}.values())),
        _build_discrimination_sheet("Segments", "Segment", tables.segments),
        _build_band_sheet(tables),
        *_build_stability_sheets(tables),
        _build_vintage_sheet(tables),
        _build_override_sheet(tables),
    ]
    write_workbook(path, [sheet for sheet in sheets if sheet.rows])


def _build_about_sheet(result: Result, tables: ValidationTables) -> Sheet:
    data = tables.data
    rows: list[_Row] = [
        ["System", result.system.title],
        ["Period", result.period.title],
        ["Only records where", ", ".join(f"{field} is {value}" for field, value in result.period.where.items())],
        ["As of", result.period.as_of and result.period.as_of.isoformat()],
        ["Run", result.manifest.run and str(result.manifest.run)],
        ["Score", f"The model {data.model}" if data.model else "As logged"],
        ["Bad rates are of", capitalize_first(tables.population)],
        ["Latest mature cohort", tables.total.bad_rate.cohort if tables.total else None],
        ["Reference", data.reference],
        ["Expected rates", _EXPECTED_RATE_SOURCES[data.expected_from]],
        ["Weighted by", result.manifest.weight],
        ["Confidence intervals", "95%, except on Tests and Bands, which give their confidence level"],
        ["p", "Two-sided and uncorrected. The result beside it allows for the other rows of its sheet"],
        [capitalize_first(SUPPRESSED_TEXT), "It is about fewer than ten people, or would disclose such a measure"],
    ]
    for measure in result.select(check="validation", status="not_assessed"):
        rows.append(["Not assessed", f"{result.manifest.labels[measure.metric]}. {measure.reason}"])
    return Sheet("About", [Column("Item"), Column("Value")], [row for row in rows if row[1]], has_filter=False)


def _build_test_sheet(result: Result, tables: ValidationTables) -> Sheet:
    columns = [
        *map(Column, ("Measure", "Of")),
        *(Column(header, DECIMAL_FORMAT) for header in ("Value", "Low", "High", "Limit")),
        Column("p", _FINE_FORMAT),
        Column("Confidence", "0.000%"),
        Column("Result"),
        Column("Reason"),
    ]
    rows: list[_Row] = [
        [
            result.manifest.labels[m.metric],
            format_measure_label(m, result.system.features) or None,
            *_get_bounds(m),
            m.limit,
            m.p,
            m.confidence,
            m.status,
            m.reason,
        ]
        for m in tables.tests
    ]
    return Sheet("Tests", columns, rows, 1, has_filter=False)


def _get_bounds(estimate: Measure | Estimate | None) -> _Row:
    return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3


def _get_outcome_cells(row: OutcomeRow | None) -> _Row:
    if row is None or row.bad_rate.withheld:
        return [SUPPRESSED_TEXT if row else None] * len(_OUTCOME_COLUMNS)
    rate = row.bad_rate
    return [rate.n, rate.count, *_get_bounds(rate), row.detail.expected, row.observed_expected_ratio]


def _build_result_cell(text: str, *, is_notable: bool) -> Cell:
    return Cell(text or None, style="highlight" if is_notable else "plain")


def _build_discrimination_sheet(name: str, header: str, rows: Sequence[OutcomeRow]) -> Sheet:
    headers = [f"{statistic}{bound}" for statistic in ("AUC", "Gini", "KS") for bound in ("", ", low", ", high")]
    columns = [Column(header), *_OUTCOME_COLUMNS, *(Column(text, DECIMAL_FORMAT) for text in headers)]
    cells: list[_Row] = [
        [
            row.label,
            *_get_outcome_cells(row),
            *_get_bounds(row.auc),
            *_get_bounds(row.gini),
            *_get_bounds(row.separation),
        ]
        for row in rows
    ]
    return Sheet(name, columns, cells, 1)


def _build_band_sheet(tables: ValidationTables) -> Sheet:
    test_columns = [Column("p", _FINE_FORMAT), Column("Confidence", "0.000%"), Column("Test"), Column("Rank order")]
    rows: list[_Row] = [
        [
            row.label,
            *_get_outcome_cells(row),
            row.bad_rate.p,
            None if row.bad_rate.withheld else row.bad_rate.confidence,
            _build_result_cell(row.test_result, is_notable=row.bad_rate.significant),
            _build_result_cell(row.order_result, is_notable=row.detail.reversal == "significant"),
        ]
        for row in tables.bands
    ]
    return Sheet("Bands", [Column("Score"), *_OUTCOME_COLUMNS, *test_columns], rows, 1)


def _build_stability_sheets(tables: ValidationTables) -> list[Sheet]:
    indices = [*tables.stability, *(row.latest for row in tables.stability if row.latest)]
    columns = [
        *map(Column, ("Characteristic", "Cohort", "Of", "Against")),
        *(Column(header, _FINE_FORMAT) for header in ("Index", "p")),
        Column("Reading"),
    ]
    rows: list[_Row] = [
        [
            row.label,
            row.measure.scenario or "All",
            "Booked accounts" if row.detail.is_booked_only else "All applicants",
            row.detail.against,
            row.measure.value,
            row.measure.p,
            _build_result_cell(row.reading, is_notable=row.is_shifted),
        ]
        for row in indices
    ]
    band_columns = [
        *map(Column, ("Characteristic", "Cohort", "Band")),
        *(Column(header, INTEGER_FORMAT) for header in ("Baseline count", "Current count")),
        *(Column(header, _RATE_FORMAT) for header in ("Baseline share", "Current share")),
        Column("Contribution", _FINE_FORMAT),
    ]
    band_rows: list[_Row] = [
        [
            row.label,
            row.measure.scenario or "All",
            band,
            row.detail.then[index],
            row.detail.now[index],
            *shares,
            row.detail.terms[index],
        ]
        for row in indices
        for index, (band, shares) in enumerate(zip(row.detail.bands, row.proportions, strict=True))
    ]
    return [Sheet("Stability", columns, rows, 2), Sheet("Stability bands", band_columns, band_rows, 3)]


def _build_vintage_sheet(tables: ValidationTables) -> Sheet:
    month_count = max((len(row.rates) for row in tables.vintages), default=0)
    columns = [
        Column("Cohort"),
        *(Column(header, INTEGER_FORMAT) for header in ("Accounts", "Months on book", "Bad so far")),
        *(Column(header, _RATE_FORMAT) for header in ("Bad rate so far", "Earlier cohorts at that age")),
        Column("p", _FINE_FORMAT),
        Column("Test"),
        *(Column(f"Month {month}", _RATE_FORMAT) for month in range(1, month_count + 1)),
    ]
    rows: list[_Row] = []
    for row in tables.vintages:
        measure, change = row.measure, row.change
        cells: _Row = (
            [SUPPRESSED_TEXT] * 4 if measure.withheld else [measure.n, len(row.rates), measure.count, measure.value]
        )
        cells += [change.get_detail(RateChangeDetail).then, change.p] if change else [None, None]
        cells.append(_build_result_cell(row.test_result, is_notable=bool(change and change.significant)))
        rows.append([row.label, *cells, *row.rates, *[None] * (month_count - len(row.rates))])
    return Sheet("Vintages", columns, rows, 1)


def _build_override_sheet(tables: ValidationTables) -> Sheet:
    columns = [
        *map(Column, ("Direction", "By", "Value")),
        *(
            Column(header, INTEGER_FORMAT)
            for header in ("Overrides in the period", "Scores on that side of the cut-off")
        ),
        Column("Share overridden", _RATE_FORMAT),
        Column("Mature accounts", INTEGER_FORMAT),
        *_OUTCOME_COLUMNS[1:],
    ]
    rows: list[_Row] = []
    for row in tables.overrides:
        counts: _Row = [None] * 3
        if rate := row.rate:
            counts = [SUPPRESSED_TEXT] * 3 if rate.withheld else [rate.count, rate.n, rate.value]
        rows.append([row.direction, row.field or "All", row.value, *counts, *_get_outcome_cells(row.outcomes)])
    return Sheet("Overrides", columns, rows, 3)
