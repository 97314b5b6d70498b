"""Header detection in the first rows of a text file or worksheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from lookback.config.values import format_category, normalize_field_name
from lookback.records.readers import hmda_register
from lookback.records.readers.source import Source

HEADER_SEARCH_ROWS = 100
MAX_COLUMNS = 16_384  # Excel's limit

_GENERATED_NAME = re.compile(r"(\w|var|col|column|field|unnamed:)?[ _]?\d*", re.IGNORECASE)  # such as X1 or Y

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    names: list[str]  # one for each cell of a row; empty for an unnamed column
    skip_rows: int  # rows before the first record
    declared_field_count: int  # names that the system file declares


def find_header(source: Source, rows: Rows) -> Header | None:
    """Return the row with the most declared fields, or else the first full row. Return None if `rows` are empty."""
    rows = [row[: MAX_COLUMNS + 1] for row in rows]
    if not any(map(_count_non_empty_cells, rows)):
        return None
    if names := source.log.columns:
        return _apply_configured_names(rows, names, source.fields | set(map(normalize_field_name, names)))
    if (first_record_index := hmda_register.find_first_record(rows)) is not None:
        return Header(_fit_names_to_rows(hmda_register.COLUMNS, rows), first_record_index, len(hmda_register.COLUMNS))
    # A declared field such as age#2 refers to one of several columns named age.
    expected_names = source.fields | {field.rpartition("#")[0] for field in source.fields}
    match_counts = [len(_normalize_cells(_get_merged_row(rows, i)) & expected_names) for i in range(len(rows))]
    min_match_count = 2 if len(source.fields) > 1 else 1
    if max(match_counts) >= min_match_count:
        return _build_header(rows, match_counts.index(max(match_counts)), expected_names)
    index = _find_first_full_row(rows)
    return _build_header(rows, index + _is_upper_header_row(rows, index), expected_names)


def _apply_configured_names(rows: Rows, names: list[str], expected_names: frozenset[str]) -> Header:
    """Return a header of `names` (log.columns), unless `rows` has a header, as the system's reference file may."""
    for index, row in enumerate(rows):
        cells = _normalize_cells(row)
        if len(cells & expected_names) > max(len(cells) / 2, 1):
            return _build_header(rows, index, expected_names)
    if not any(len(row) >= len(names) for row in rows):
        return Header(_fit_names_to_rows(names, rows), skip_rows=0, declared_field_count=0)
    # The first records may omit trailing cells, so only a row with at most half the cells counts as a title.
    skip_rows = next(index for index, row in enumerate(rows) if len(row) > len(names) / 2)
    return Header(_fit_names_to_rows(names, rows), skip_rows, declared_field_count=len(names))


def _find_first_full_row(rows: Rows) -> int:
    """Return the index of the first row that is not a title. A title has fewer non-empty cells than a header."""
    cell_counts = list(map(_count_non_empty_cells, rows))
    modal_count = Counter(filter(None, cell_counts)).most_common(1)[0][0]
    return next(i for i, count in enumerate(cell_counts) if count >= modal_count or count > max(cell_counts) * 2 / 3)


def _is_upper_header_row(rows: Rows, index: int) -> bool:
    """Return whether the row at `index` has group titles, descriptions or names such as X1, above the real names."""
    if len(rows) < index + 3:
        return False
    # A column that neither row names, such as an index or what follows a final delimiter, is no evidence.
    columns = [column for column in zip_longest(*rows[index:], fillvalue="") if (column[0] + column[1]).strip()]
    upper_row, lower_row, width = [column[0] for column in columns], [column[1] for column in columns], len(columns)
    values_by_name = {name.strip(): values for _, name, *values in columns if name.strip()}
    if (
        len(_normalize_cells(_get_merged_row([upper_row, lower_row], 1))) < width
        or not all(name[0].isalpha() and name not in values for name, values in values_by_name.items())
        # A record has numbers where the others do.
        or not any(any(values) and not re.search(r"[^\W\d]", "".join(values)) for values in values_by_name.values())
    ):
        return False
    is_generated = sum(bool(_GENERATED_NAME.fullmatch(cell.strip())) for cell in upper_row) > width / 2
    has_group_titles = len(_normalize_cells(upper_row)) < width - 1 or (
        len(values_by_name) < width and not all(map(str.strip, upper_row))
    )
    has_descriptions = "_" in "".join(lower_row) and "_" not in "".join(upper_row) and " " in "".join(upper_row)
    return is_generated or has_group_titles or has_descriptions


def _get_merged_row(rows: Rows, index: int) -> Sequence[str]:
    """Return the row at `index`, with empty cells filled from the row above, as for cells that span both rows."""
    row, upper_row = rows[index], rows[index - 1] if index else []
    if len(upper_row) != len(row) or _count_non_empty_cells(upper_row) < 2 or not _count_non_empty_cells(row):
        return row
    return [cell if cell.strip() else upper_cell for upper_cell, cell in zip(upper_row, row, strict=True)]


def _build_header(rows: Rows, index: int, expected_names: frozenset[str]) -> Header:
    row = _get_merged_row(rows, index)
    names = _fit_names_to_rows(list(map(format_category, row)), rows[index + 1 :])
    return Header(names, skip_rows=index + 1, declared_field_count=len(_normalize_cells(row) & expected_names))


def _normalize_cells(row: Sequence[str]) -> set[str]:
    return {normalize_field_name(cell[:200]) for cell in row} - {""}


def _count_non_empty_cells(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _fit_names_to_rows(names: list[str], rows: Rows) -> list[str]:
    """Add or drop empty trailing names if only the rows, or only the header, end with a delimiter."""
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    modal_width = width_counts.most_common(1)[0][0] if width_counts else len(names)
    if any(names[modal_width:]):
        return names
    if any(cell.strip() for row in rows if len(row) == modal_width for cell in row[len(names) :]):
        return names
    return [*names, *[""] * modal_width][:modal_width]
