"""Writes tables of typed values as a formatted xlsx workbook."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill
from openpyxl.styles.fonts import DEFAULT_FONT
from openpyxl.utils import get_column_letter

from lookback.formatting import escape_spreadsheet_formula, format_code_point
from lookback.services.file_output import replace_private_file

INTEGER_FORMAT, DECIMAL_FORMAT, PERCENT_FORMAT = "#,##0", "#,##0.000", "0.0%"

_MIN_WIDTH, _MAX_WIDTH = 9, 60  # in characters; longer text wraps
_MAX_HEADER_WIDTH = 16
_WIDTH_SAMPLE_ROWS = 1_000
_NON_XML_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_XML_ESCAPE_PATTERN = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # Excel decodes _x0041_ as "A"
_COLOUR_BY_STYLE = {"header": "DDE3EA", "highlight": "FFF2CC", "plain": None}

Value = str | int | float | bool | date | datetime | None  # None and a non-finite number give an empty cell


@dataclass(frozen=True)
class Cell:
    """A value whose appearance differs from its column's."""

    value: Value
    number_format: str | None = None
    style: str = "plain"  # or "header" or "highlight"


@dataclass(frozen=True)
class Column:
    header: str
    number_format: str | None = None  # an Excel format code
    width: int | None = None  # None fits the content


@dataclass(frozen=True)
class Sheet:
    name: str  # at most 31 characters, none of them in []:*?/\
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value | Cell]]
    frozen_column_count: int = 0
    has_filter: bool = True


def write_workbook(path: Path, sheets: Sequence[Sheet]) -> None:
    """Write `sheets` to `path`, atomically and with mode 0600."""
    with replace_private_file(path) as temporary_path:
        temporary_path.write_bytes(build_workbook(sheets))


def build_workbook(sheets: Sequence[Sheet]) -> bytes:
    """Return an xlsx file. A string is always stored as text, and a datetime as its local time without a zone."""
    workbook = Workbook(write_only=True)
    workbook.properties.creator = "Lookback"
    for name, colour in _COLOUR_BY_STYLE.items():
        font = Font(DEFAULT_FONT.name, DEFAULT_FONT.size, bold=name == "header")
        fill = PatternFill("solid", colour) if colour else PatternFill()
        workbook.add_named_style(NamedStyle(name, font, fill, alignment=Alignment(vertical="top", wrap_text=True)))
    for sheet in sheets:
        _add_sheet(workbook, sheet)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def get_cell_value(cell: Value | Cell) -> Value:
    value = cell.value if isinstance(cell, Cell) else cell
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _add_sheet(workbook: Any, sheet: Sheet) -> None:
    worksheet = workbook.create_sheet(sheet.name)
    worksheet.freeze_panes = f"{get_column_letter(sheet.frozen_column_count + 1)}2"
    worksheet.print_title_rows = "1:1"
    worksheet.sheet_properties.pageSetUpPr.fitToPage = True
    worksheet.page_setup.orientation, worksheet.page_setup.fitToHeight = "landscape", 0
    if sheet.has_filter:
        worksheet.auto_filter.ref = f"A1:{get_column_letter(len(sheet.columns))}{len(sheet.rows) + 1}"
    for index, column in enumerate(sheet.columns):
        worksheet.column_dimensions[get_column_letter(index + 1)].width = column.width or _compute_width(sheet, index)
    writers = [_ColumnWriter(worksheet, column) for column in sheet.columns]
    for row in [[Cell(column.header, style="header") for column in sheet.columns], *sheet.rows]:
        worksheet.append([writer.fill_cell(content) for writer, content in zip(writers, row, strict=True)])


def _compute_width(sheet: Sheet, index: int) -> int:
    values = (get_cell_value(row[index]) for row in sheet.rows[:_WIDTH_SAMPLE_ROWS])
    lengths = [len(f"{value:,.3f}" if isinstance(value, int | float) else str(value or "")) for value in values]
    # A long header wraps, and the filter's button covers two characters.
    header_length = min(len(sheet.columns[index].header), _MAX_HEADER_WIDTH) + 2 * sheet.has_filter
    return min(max(_MIN_WIDTH, header_length, *lengths) + 2, _MAX_WIDTH)


class _ColumnWriter:
    """Reuses one openpyxl cell for each appearance, because styling a cell is slow and `append` writes it at once."""

    def __init__(self, worksheet: Any, column: Column) -> None:
        self._worksheet, self._column = worksheet, column
        self._cells: dict[tuple[object, ...], Any] = {}

    def fill_cell(self, content: Value | Cell) -> Any:
        spec, value = content if isinstance(content, Cell) else Cell(content), get_cell_value(content)
        is_formula = isinstance(value, str) and escape_spreadsheet_formula(value) != value
        key = spec.style, spec.number_format, type(value), is_formula
        if (cell := self._cells.get(key)) is None:
            cell = self._cells[key] = WriteOnlyCell(self._worksheet)
            cell.style = spec.style
            if isinstance(value, str):
                cell.quotePrefix = is_formula  # it stays text when the cell is edited
            elif number_format := spec.number_format or self._column.number_format:
                cell.number_format = number_format
        if isinstance(value, str):
            text = _NON_XML_PATTERN.sub(lambda match: format_code_point(match[0]), value)
            cell.value = _XML_ESCAPE_PATTERN.sub("_x005F_", text)
            cell.data_type = "s"  # openpyxl infers a formula from "=", and an error from "#N/A"
        else:
            cell.value = value.replace(tzinfo=None) if isinstance(value, datetime) else value
        return cell
