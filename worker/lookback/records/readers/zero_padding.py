"""Detects zero-padded number formats, with which a workbook displays the number 742 as the code 00742.

calamine does not expose formats. openpyxl does but is slow, so it reads only the first rows, and only if the
workbook defines such a format.
"""

import re
import warnings
import zipfile
from typing import BinaryIO

from lookback.records.readers.header import HEADER_SEARCH_ROWS

_STYLES_PATH = "xl/styles.xml"
_ZERO_PADDED_FORMAT = r"0{2,40}"


def read_padded_widths(data: BinaryIO, sheet_name: str, first_row: int) -> dict[int, int]:
    """Return the digit count of each zero-padded column, by column index. Indices start at 0 in cell A1."""
    if not _has_zero_padded_format(data):
        return {}
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about parts that it would drop on saving
        workbook = openpyxl.load_workbook(data, read_only=True, data_only=True, keep_links=False)
        workbook[sheet_name].reset_dimensions()  # some writers store incorrect dimensions
        return {
            cell.column - 1: len(cell.number_format)
            for row in workbook[sheet_name].iter_rows(first_row + 1, first_row + HEADER_SEARCH_ROWS)
            for cell in row
            if cell.value is not None and re.fullmatch(_ZERO_PADDED_FORMAT, cell.number_format)
        }


def _has_zero_padded_format(data: BinaryIO) -> bool:
    if not zipfile.is_zipfile(data):
        return False
    with zipfile.ZipFile(data) as archive:
        return _STYLES_PATH in archive.namelist() and bool(
            re.search(f'formatCode="{_ZERO_PADDED_FORMAT}"'.encode(), archive.read(_STYLES_PATH))
        )
