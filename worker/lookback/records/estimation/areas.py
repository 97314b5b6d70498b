"""Matches ZIP codes and census tracts to their adult populations by race."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.records.estimation.row_references import resolve_row_references
from lookback.records.estimation.tables import (
    BLANK_INDEX,
    UNMATCHED_INDEX,
    Indices,
    Matrix,
    expand_indices,
    get_race_columns,
    normalize_rows,
    read_table,
)
from lookback.records.parsing import columns

_ZERO_PSEUDOCOUNT = 0.5  # times a group's national share, where an area has none of that group
_PLACEHOLDERS = (*columns.NULL_NUMBER_TOKENS, "unknown")
_PLACEHOLDER_CODE = 99_999  # its prefix is in Alaska


@dataclass(frozen=True)
class _CodeFormat:
    # Each is a pattern and its replacement. Applied in order, they leave the digits of a valid code.
    rewrites: tuple[tuple[str, str], ...]
    divisors: tuple[int, ...]  # a code divided by each is its area, from the exact one to the widest


_FORMATS = {
    # ZIP+4, with or without a separator. The wider area is the three-digit prefix.
    "zcta": _CodeFormat(((r"^(?:(\d{3,5}) ?[- +] ?\d{0,4}|(\d{3,5})\d{4}|(\d+))(?:\.0+)?$", r"\1\2\3"),), (1, 100)),
    # The wider areas are the tracts with the same base number, the county and the state.
    "tract": _CodeFormat(
        (
            (r"^(?:\d{7}US)?(\d\d?)[- ]?(\d{3})[- ]?(\d{4})\.?(\d\d)(?:\.0+)?$", r"\1\2\3\4"),
            (r"^(?:(\d{11})\d|(\d{10,11})\d{4})(?:\.0+)?$", r"\1\2"),  # a block group or a block
        ),
        (1, 100, 10**6, 10**9),
    ),
}


@dataclass(frozen=True)
class AreaTable:
    """Rows for the exact areas, then for each level of wider areas, then twice for the nation."""

    codes_by_divisor: dict[int, NDArray[np.int64]]  # sorted
    shares: Matrix  # P(group | area)

    @property
    def exact_count(self) -> int:
        return len(self.codes_by_divisor[1])

    @property
    def national_shares(self) -> Matrix:
        return np.asarray(self.shares[BLANK_INDEX])


def match_areas(column: pa.Array, table_name: str, missing_codes: Collection[str] = ()) -> Indices:
    """Return the row of the smallest area that contains each code, `UNMATCHED_INDEX` or `BLANK_INDEX`."""
    encoded = columns.parse_text(column).dictionary_encode()
    codes = _parse_codes(encoded.dictionary, _get_format(table_name))
    blank_values = pa.array([*_PLACEHOLDERS, *map(str.lower, missing_codes)])
    is_blank = pc.is_in(pc.utf8_lower(encoded.dictionary), blank_values).to_numpy(False) | (codes == _PLACEHOLDER_CODE)
    indices, offset = np.where(is_blank, BLANK_INDEX, UNMATCHED_INDEX).astype(np.int32), 0
    for divisor, table_codes in load_area_table(table_name).codes_by_divisor.items():
        pending = np.flatnonzero(indices == UNMATCHED_INDEX)
        positions = np.searchsorted(table_codes, codes[pending] // divisor).clip(max=len(table_codes) - 1)
        is_match = table_codes[positions] == codes[pending] // divisor
        indices[pending[is_match]] = offset + positions[is_match]
        offset += len(table_codes)
    return expand_indices(resolve_row_references(encoded.dictionary, table_name, offset, indices), encoded)


@cache
def load_area_table(table_name: str) -> AreaTable:
    table = read_table(table_name)
    counts = get_race_columns(table)
    # As the CFPB does, spread "some other race" over the non-Hispanic groups, which come first, in proportion.
    counts[:, :-1] += normalize_rows(counts[:, :-1]) * table["other"].to_numpy()[:, None]
    is_populated = counts.any(axis=1)
    codes, counts = table["area"].to_numpy()[is_populated], counts[is_populated]
    codes_by_divisor, blocks = {}, []
    for divisor in _get_format(table_name).divisors:
        codes_by_divisor[divisor], starts = np.unique(codes // divisor, return_index=True)
        blocks.append(np.add.reduceat(counts, starts))
    totals = counts.sum(axis=0)
    counts = np.vstack([*blocks, totals, totals])
    smoothed_counts = np.where(counts > 0, counts, _ZERO_PSEUDOCOUNT * totals / totals.sum())
    return AreaTable(codes_by_divisor, normalize_rows(smoothed_counts))


def _get_format(table_name: str) -> _CodeFormat:
    return _FORMATS[table_name.partition("_")[0]]


def _parse_codes(texts: pa.Array, code_format: _CodeFormat) -> NDArray[np.int64]:
    """Return each code as an integer, so that leading zeros do not matter, or 0 if it is invalid."""
    texts = pc.utf8_trim(texts, "'\"=")  # spreadsheets mark text as '02139 or ="02139"
    for pattern, replacement in code_format.rewrites:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    is_valid = pc.and_(pc.ascii_is_decimal(texts), pc.less_equal(pc.binary_length(texts), 11))
    return np.asarray(pc.if_else(is_valid, texts, "0").cast(pa.int64()).to_numpy())
