"""`Table`, the view of a table of formatted cells, and its builders."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap

from lookback.formatting import POINTS_SUFFIX, SUPPRESSED_TEXT, UNDEFINED_TEXT, format_integer
from lookback.rendering.components import Footnote
from lookback.rendering.drawing import estimate_text_width
from lookback.rendering.measures import format_measure_label, sort_by_severity
from lookback.results import Measure, Result
from lookback.results.limits import format_limit_symbolically, format_on_limit_scale

_MAX_UNBROKEN_ROWS = 8
_CELL_PADDING = 12  # pixels
_WIDTH_FACTOR = 1.25  # of a cell in bold or in capitals, over a chart label
_GAP_LABEL_BY_METRIC = {
    "calibration_slope": "Calibration slope minus 1",
    "expected_borderline_accuracy": "Borderline cases: accuracy below the expected",
    "observed_expected_ratio": "Observed-to-expected ratio, either way",
    "impact_ratio": "Adverse impact ratio among those who competed",
    "adverse_ratio": "Refusal ratio among those who competed",
    "segment_bad_rate_ratio": "Bad rate over expected, either way",
    "new_category_rate": "New values, above the expected",
}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    status: str | None = None  # shown as a badge before the text
    is_bold: bool = False


@dataclass(frozen=True)
class Column:
    header: str
    is_numeric: bool


@dataclass(frozen=True)
class Row:
    cells: list[Cell]
    tooltip: str | None


@dataclass(frozen=True)
class Table:
    title: str | None
    columns: list[Column]
    rows: list[Row]
    footnote: Footnote
    allows_page_break: bool

    def estimate_min_width(self) -> float:
        """Return a generous estimate of the pixels that the table needs if no word and no numeric cell is broken."""

        def estimate_column_width(index: int, column: Column) -> float:
            parts = column.header.split()
            for row in self.rows:
                cell = row.cells[index]
                parts += [cell.text] if column.is_numeric else cell.text.split()
                if cell.status:
                    parts.append(f"O {cell.status} {cell.text if column.is_numeric else ''}")
            return _CELL_PADDING + _WIDTH_FACTOR * max(map(estimate_text_width, parts), default=0)

        return sum(starmap(estimate_column_width, enumerate(self.columns)))


CellValue = Cell | str | None  # None is shown as a dash


def build_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[CellValue]],
    *,
    title: str | None = None,
    max_rows: int = 8,
    text_column_count: int = 1,
    total_row_count: int = 0,
    tooltips: Sequence[str | None] = (),
) -> Table | None:
    """Return a table of the first `max_rows` rows without its empty columns, or None if there are no rows.

    The columns after the first `text_column_count` are numeric. Pass `total_row_count` if `rows` is already truncated.
    """
    cell_rows = [[_to_cell(value) for value in row] for row in rows[:max_rows]]
    if not cell_rows:
        return None
    empty_cells = (Cell(), Cell(UNDEFINED_TEXT))
    indices = [i for i in range(len(headers)) if any(cells[i] not in empty_cells for cells in cell_rows)]
    return Table(
        title=title,
        columns=[Column(headers[i], is_numeric=i >= text_column_count) for i in indices],
        rows=[
            Row([cells[i] for i in indices], tooltips[row_index] if tooltips else None)
            for row_index, cells in enumerate(cell_rows)
        ],
        footnote=Footnote(
            omitted_count=max(total_row_count, len(rows)) - len(cell_rows),
            has_withheld_values=any(Cell(SUPPRESSED_TEXT) in cells for cells in cell_rows),
        ),
        allows_page_break=len(cell_rows) > _MAX_UNBROKEN_ROWS,
    )


def build_measure_table(
    result: Result,
    measures: Iterable[Measure],
    *,
    title: str | None = None,
    max_rows: int = 8,
    subject_header: str = "Of",
    style: str | None = None,
) -> Table | None:
    """Return a table of the assessed `measures`, most severe first. A measure with a `gap` shows the gap.

    `style` is a style of `format_value`; the default comes from each metric's definition.
    """
    assessed = sort_by_severity(m for m in measures if m.status != "not_assessed")
    visible = assessed[:max_rows]
    subjects = _format_subjects(result, visible)
    # A single metric is named once, in the header of the value column.
    has_single_metric = any(subjects) and len({m.metric for m in visible}) == 1
    rows: list[list[CellValue]] = [
        [
            "" if has_single_metric else _get_metric_label(result, m),
            subject or "all" * has_single_metric,
            SUPPRESSED_TEXT if m.withheld else Cell(format_on_limit_scale(m, (m.gap or m).value, style), is_bold=True),
            format_interval(m, style),
            format_integer(m.n),
            "" if m.limit is None else format_limit_symbolically(m, style),
            Cell(status=m.status),
        ]
        for m, subject in zip(visible, subjects, strict=True)
    ]
    value_header = _get_metric_label(result, visible[0]) if has_single_metric else "Value"
    return build_table(
        ["Measure", subject_header, value_header, "Confidence interval", "Records", "Limit", "Result"],
        rows,
        title=title,
        max_rows=max_rows,
        text_column_count=2,
        total_row_count=len(assessed),
        tooltips=[m.reason for m in visible],
    )


def format_interval(measure: Measure, style: str | None) -> str:
    """Return the confidence interval of the measure or its gap, or "" if it has no lower bound or zero width."""
    estimate = measure.gap or measure
    if estimate.low is None or estimate.low == estimate.high:
        return ""
    low = format_on_limit_scale(measure, estimate.low, style).removesuffix(POINTS_SUFFIX)
    if estimate.high is None:
        return f"{low} or more"
    return f"{low} to {format_on_limit_scale(measure, estimate.high, style)}"


def _to_cell(value: CellValue) -> Cell:
    return value if isinstance(value, Cell) else Cell(UNDEFINED_TEXT if value is None else value)


def get_metric_label(metric: str, label: str, *, is_gap: bool) -> str:
    return _GAP_LABEL_BY_METRIC.get(metric, f"{label}: the gap") if is_gap else label


def _get_metric_label(result: Result, measure: Measure) -> str:
    return get_metric_label(measure.metric, result.manifest.labels[measure.metric], is_gap=measure.gap is not None)


def _format_subjects(result: Result, measures: Sequence[Measure]) -> list[str]:
    """Return a label for each measure. It includes the model and scenario only if `measures` differ in them."""
    variants = [format_model_and_scenario(m) for m in measures]
    has_several_variants = len(set(filter(None, variants))) > 1
    return [
        ", ".join(
            filter(None, [format_measure_label(m, result.system.features), variant if has_several_variants else ""])
        )
        for m, variant in zip(measures, variants, strict=True)
    ]


def format_model_and_scenario(measure: Measure) -> str:
    # A stress measure's scenario is the identifier of a band or an error level, which its section explains.
    scenario = None if measure.check == "stress" else measure.scenario
    scenario = "trailing 12 months" if scenario == "trailing_12_months" else scenario
    return ", ".join(filter(None, [measure.model and f"model {measure.model}", scenario]))
