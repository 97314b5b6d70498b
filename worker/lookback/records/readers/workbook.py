"""Reader for spreadsheets. It uses calamine, which loads a whole sheet into memory."""

import io
import zipfile
from collections.abc import Iterator
from datetime import date
from itertools import islice, repeat
from typing import Any, BinaryIO

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from lookback.config.values import normalize_category
from lookback.errors import InputError, format_suggestion
from lookback.records.batch import Batch
from lookback.records.parsing import raw_columns
from lookback.records.readers import header, table_cleaning, zero_padding
from lookback.records.readers.header import Header
from lookback.records.readers.source import Source

MAX_WORKBOOK_BYTES = 2 << 30  # uncompressed; a million rows of 30 fields take about half of this


def read_workbook(source: Source, stream: BinaryIO) -> Iterator[Batch]:
    data = io.BytesIO(stream.read())
    try:
        if zipfile.is_zipfile(data) and sum(f.file_size for f in zipfile.ZipFile(data).infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{source.name} exceeds {MAX_WORKBOOK_BYTES >> 30} GB uncompressed. Save it as CSV.")
        data.seek(0)
        sheets = _select_sheets(source, CalamineWorkbook.from_filelike(data))
        widths_by_sheet = [_get_padded_widths(data, sheet, sheet_header) for sheet, sheet_header in sheets]
    # openpyxl raises built-in exception types for a corrupt workbook.
    except (
        CalamineError,
        zipfile.BadZipFile,
        NotImplementedError,
        ValueError,
        TypeError,
        LookupError,
        SyntaxError,
    ) as error:
        raise InputError(
            f"Cannot read {source.name} as a workbook: {error}. Extract it if it is a zip archive, or save it as CSV."
        ) from None
    for (sheet, sheet_header), widths in zip(sheets, widths_by_sheet, strict=True):
        yield from table_cleaning.clean_tables(
            source,
            _iter_tables(source, sheet, sheet_header, widths),
            default_separator=None,
            may_have_non_data_rows=True,
        )


def _select_sheets(source: Source, workbook: CalamineWorkbook) -> list[tuple[CalamineSheet, Header]]:
    """Return the sheets in log.sheet, or else the one with the most declared fields, each with its header."""
    name_by_key = {
        normalize_category(sheet.name): sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }
    for name in source.log.sheet:
        # log.sheet does not apply to a workbook with a single sheet, such as a reference.
        if normalize_category(name) not in name_by_key and len(name_by_key) > 1:
            raise InputError(
                f"{source.name} has no sheet {name!r}, which log.sheet names."
                f"{format_suggestion(name, name_by_key.values())}"
            )
    configured_names = [
        name_by_key[key] for key in dict.fromkeys(map(normalize_category, source.log.sheet)) if key in name_by_key
    ]
    sheets = []
    for name in configured_names or name_by_key.values():
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        first_rows = [list(map(str, row)) for row in islice(_iter_rows(sheet), header.HEADER_SEARCH_ROWS)]
        if sheet_header := header.find_header(source, first_rows):
            sheets.append((sheet, sheet_header))
    if configured_names or not sheets:
        return sheets

    def get_rank(sheet: CalamineSheet, sheet_header: Header) -> tuple[bool, int, int]:
        return (
            sheet.height > sheet_header.skip_rows,
            sheet_header.declared_field_count,
            0 if sheet_header.declared_field_count else sum(map(bool, sheet_header.names)),
        )

    top_ranked_sheets = [sheet for sheet in sheets if get_rank(*sheet) == max(get_rank(*other) for other in sheets)]
    if len(top_ranked_sheets) > 1:
        choices = ", ".join(f'"{sheet.name}"' for sheet, _ in top_ranked_sheets)
        raise InputError(
            f"{source.name} has several sheets that could be the log. "
            f"Set log.sheet in the system file (--sheet for init) to one or all of [{choices}]."
        )
    return top_ranked_sheets


def _iter_rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """Iterate over the rows of the sheet's used range."""
    return islice(sheet.iter_rows(preserve_errors=True), sheet.start[0], None) if sheet.start else iter(())


def _get_padded_widths(data: BinaryIO, sheet: CalamineSheet, sheet_header: Header) -> dict[int, int]:
    """Return the width of each zero-padded column, by column index in the used range."""
    first_row, first_column = sheet.start or (0, 0)
    return {
        column - first_column: width
        for column, width in zero_padding.read_padded_widths(
            data, sheet.name, first_row + sheet_header.skip_rows
        ).items()
    }


def _iter_tables(
    source: Source, sheet: CalamineSheet, sheet_header: Header, padded_widths: dict[int, int]
) -> Iterator[pa.Table]:
    rows = islice(_iter_rows(sheet), sheet_header.skip_rows, None)
    while chunk := list(islice(rows, 20_000)):
        arrays = [
            raw_columns.build_array(list(map(_convert_cell, repeat(source), column, repeat(padded_widths.get(index)))))
            for index, column in enumerate(zip(*chunk, strict=True))
        ]
        names = [*sheet_header.names, *[""] * len(arrays)][: len(arrays)]
        yield pa.Table.from_arrays(arrays, names)


def _convert_cell(source: Source, cell: Any, padded_width: int | None) -> Any:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, date):
        return source.format_date_cell(cell)
    if padded_width and type(cell) in (int, float) and 0 <= cell < 1e15 and cell % 1 == 0:
        return f"{cell:0{padded_width}.0f}"
    return None if cell == "" else cell
