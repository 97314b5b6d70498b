"""Reader for text delimited by commas, semicolons, tabs, pipes or spaces. Every cell is read as a string."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
from pyarrow.csv import InvalidRow

from lookback.errors import InputError
from lookback.records.batch import Batch
from lookback.records.parsing.messages import MAX_RECORD_BYTES
from lookback.records.readers import table_cleaning
from lookback.records.readers.header import HEADER_SEARCH_ROWS, MAX_COLUMNS, Header, find_header
from lookback.records.readers.source import Source

_DELIMITERS = ",;\t| "  # in order of precedence
_COLUMNS_PER_BLOCK = 200  # each column of each batch has a fixed cost, so a wide file needs larger batches
# Lines that tools write around a table: separator lines and row counts.
_NON_DATA_LINE = re.compile(r"[\s\x00\x1a,;|+=\"-]*|\(?\d+ (rows?|records?)( \w+)?[.)]?\s*", re.IGNORECASE)


def read_delimited(source: Source, first_block: str, remaining_blocks: Iterator[str]) -> Iterator[Batch]:
    """Yield tables of valid rows, and lists of the lines that have the wrong cell count."""
    csv.field_size_limit(max(csv.field_size_limit(), 8 * MAX_RECORD_BYTES))
    layouts = [layout for delimiter in _DELIMITERS if (layout := _detect_layout(source, first_block, delimiter))]
    if not layouts:
        if any(block.strip(_DELIMITERS + "\n") for block in chain([first_block], remaining_blocks)):
            raise InputError(f"{source.name} has no header in its first {HEADER_SEARCH_ROWS} lines.")
        return
    layout = max(layouts, key=_Layout.get_rank)
    delimiter, names, skip_lines = layout.delimiter, layout.header.names, layout.skip_lines
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{source.name} has more than {MAX_COLUMNS:,} columns. Export it with fewer.")
    *skipped_lines, body = [*first_block.split("\n", skip_lines), ""][: skip_lines + 1]
    # The header line, if any, and the first data lines.
    sample_lines = [*skipped_lines[-1:], *body.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]]
    if (delimiter == " " or len(names) == 1) and _is_fixed_width(sample_lines):
        raise InputError(
            f"{source.name} is fixed-width text, in which an empty cell is indistinguishable from padding. "
            "Export it with commas or tabs between its fields."
        )
    _check_quotes(source, "\n".join(skipped_lines), delimiter, 0)
    blocks = _join_blocks(chain([body], remaining_blocks), 1 + len(names) // _COLUMNS_PER_BLOCK)
    if f"{delimiter} " in sample_lines[0]:
        # Arrow has no skipinitialspace option, and would read a quote after a space as part of the value.
        blocks = (re.sub(f'{re.escape(delimiter)} +"', f'{delimiter}"', block) for block in blocks)
    yield from table_cleaning.clean_tables(
        source,
        _parse_blocks(source, blocks, delimiter, names, skip_lines),
        default_separator="." if delimiter == "," else None,
        may_have_non_data_rows=True,
    )


@dataclass(frozen=True)
class _Layout:
    """The result of splitting the first lines of a file at one candidate delimiter."""

    delimiter: str
    header: Header
    skip_lines: int  # lines before the first record
    full_row_count: int  # sampled rows with as many cells as the header

    def get_rank(self) -> tuple[int, ...]:
        """Rank by declared fields, then by rows of equal width. The space ranks last, since any text contains it."""
        width, is_space = len(self.header.names), self.delimiter == " "
        full_row_count = self.full_row_count if width > (2 if is_space else 1) else 0
        return self.header.declared_field_count, full_row_count > 0, not is_space, full_row_count, width > 1


def _detect_layout(source: Source, text: str, delimiter: str) -> _Layout | None:
    reader = csv.reader(io.StringIO(text[: 2 * MAX_RECORD_BYTES]), delimiter=delimiter, skipinitialspace=True)
    end_lines, rows = [0], []
    for row in islice(reader, HEADER_SEARCH_ROWS):
        rows.append([] if row and row[0].startswith("sep=") else row)  # Excel's delimiter declaration
        end_lines.append(reader.line_num)
    if not (header := find_header(source, rows)):
        return None
    full_row_count = sum(len(row) == len(header.names) for row in rows[header.skip_rows :])
    return _Layout(delimiter, header, end_lines[header.skip_rows], full_row_count)


def _is_fixed_width(lines: list[str]) -> bool:
    """Return whether most lines have runs of spaces that are padding: split at each space, their widths differ."""
    lines = [line for line in lines if line.strip()]
    widths = [len(row) for row in csv.reader(lines, delimiter=" ")]
    padded_line_count = sum("  " in line.strip() for line in lines)
    return padded_line_count > len(lines) / 2 and widths.count(widths[0]) < len(lines) * 0.9


def _join_blocks(blocks: Iterator[str], block_count: int) -> Iterator[str]:
    while group := list(islice(blocks, block_count)):
        yield "".join(group)


def _parse_blocks(
    source: Source, blocks: Iterator[str], delimiter: str, names: list[str], line_offset: int
) -> Iterator[Batch]:
    """Yield a table for each block, followed by the block's lines that have the wrong cell count."""
    remainder, padder = "", _ShortRowPadder(delimiter, len(names))
    for block in blocks:
        block = remainder + block.removesuffix("\n") + "\n"
        table, invalid_rows, remainder = _parse_block(block, delimiter, len(names))
        parsed_text = block[: len(block) - len(remainder)]
        line_count = parsed_text.count("\n")
        if line_count > len(table) + len(invalid_rows) and '"' in parsed_text:
            _check_quotes(source, parsed_text, delimiter, line_offset)
        line_offset += line_count
        if len(remainder) > MAX_RECORD_BYTES:
            break
        if any(len(row.text) > MAX_RECORD_BYTES for row in invalid_rows):
            raise source.build_size_error()
        if padded_text := padder.pad_rows(parsed_text, table, invalid_rows):
            table, invalid_rows, _ = _parse_block(padded_text, delimiter, len(names))
        yield table.rename_columns(names)
        if rejected_lines := [row.text.encode() for row in invalid_rows if not _NON_DATA_LINE.fullmatch(row.text)]:
            yield rejected_lines
    if remainder:
        raise _build_unclosed_quote_error(source, line_offset + 1)


@dataclass
class _ShortRowPadder:
    """Restores trailing empty cells, which some writers omit. In any other file, a short row has lost a cell.

    Padding applies if the file has at least two short rows and no full row that ends in an empty cell.
    """

    delimiter: str
    width: int
    short_row_count: int = 0
    has_trailing_empty_cell: bool = False

    def pad_rows(self, block: str, table: pa.Table, invalid_rows: list[InvalidRow]) -> str | None:
        """Return `block` with its short rows padded to `width` cells, or None if padding does not apply."""
        if self.has_trailing_empty_cell or pc.any(pc.equal(table.columns[-1], "")).as_py():
            self.has_trailing_empty_cell = True
            return None
        # A row with at most half its cells is a footer, or a fragment of a row with an unquoted line break.
        short_rows = [
            row
            for row in invalid_rows
            if self.width / 2 < row.actual_columns < self.width and not _NON_DATA_LINE.fullmatch(row.text)
        ]
        self.short_row_count += len(short_rows)
        if not short_rows or self.short_row_count < 2:
            return None
        text, fragments, offset = f"\n{block}", [], 0
        for row in short_rows:
            # The search fails for a first row from which Arrow stripped a byte-order mark.
            if (start := text.find(f"\n{row.text}\n", offset)) >= 0:
                end = start + 1 + len(row.text)
                fragments += [text[offset:end], self.delimiter * (self.width - row.actual_columns)]
                offset = end
        return "".join([*fragments, text[offset:]])


def _parse_block(block: str, delimiter: str, width: int) -> tuple[pa.Table, list[InvalidRow], str]:
    """Return the rows with `width` cells, the other rows, and the text of a last row that ends inside a quote."""
    invalid_rows = []

    def collect_invalid_row(row: InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip"

    # The sentinel is too wide, so it is always the last invalid row. It closes any open quote and joins that row.
    sentinel = 'x"' + delimiter * (width + 1)
    data, names = (block + sentinel).encode(), list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=collect_invalid_row),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    remainder = invalid_rows.pop().text.removesuffix(sentinel)
    return table, invalid_rows, remainder


def _check_quotes(source: Source, block: str, delimiter: str, line_offset: int) -> None:
    """Raise `InputError` if an unbalanced quote joins lines into one cell, which would drop their records."""
    reader = csv.reader(io.StringIO(block), delimiter=delimiter, strict=True)
    while True:
        start_line = reader.line_num + 1
        try:
            if next(reader, None) is None:
                return
        except csv.Error:
            if reader.line_num > start_line:
                raise _build_unclosed_quote_error(source, line_offset + start_line) from None


def _build_unclosed_quote_error(source: Source, line_number: int) -> InputError:
    return InputError(
        f"{source.name}: a quote opens on line {line_number:,} and does not close at the end of its cell. "
        'Close it, or escape a quote inside a cell as "".'
    )
