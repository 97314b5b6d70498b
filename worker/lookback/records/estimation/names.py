"""Matches names to the rows of a table, by the CFPB's rules."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.records.estimation.row_references import resolve_row_references
from lookback.records.estimation.tables import BLANK_INDEX, UNMATCHED_INDEX, Indices, expand_indices, read_table
from lookback.records.parsing import columns
from lookback.records.row_hashes import GOLDEN_RATIO_MULTIPLIER

_SUFFIXES = frozenset({"JR", "SR", "II", "III", "IV", "MD", "PHD", "DDS"})
# Words of a compound name that say little by themselves, although some are also surnames.
_PARTICLES = frozenset(
    {"AL", "BEN", "BIN", "DA", "DE", "DEL", "DEN", "DER", "DI", "DOS", "DU", "EL", "LA", "LAS", "LOS", "MAC", "MC"}
    | {"SAN", "ST", "VAN", "VON", "DR", "MR", "MRS", "MS"}
)
# Placeholders are blank only if the table lacks them: NULL and NAN are surnames.
_PLACEHOLDERS = pa.array([token.upper() for token in (*columns.NULL_TOKENS, "none", "unknown")])
# Letters that NFKD does not decompose, and the dashes and separators other than "-" and " ".
_REPLACEMENTS = str.maketrans(
    {"Æ": "AE", "Œ": "OE", "Ø": "O", "Ł": "L", "Đ": "D", "Ð": "D", "Þ": "TH", "ẞ": "SS", ",": " ", "/": "-"}
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-")
)
_IGNORED_TEXT = re.compile(r"^(?:[A-Z]\.\s*)+|[^A-Z\s-]+")  # leading initials, digits, punctuation and accents
_KEY_BYTES = 16  # more than the longest name of any table


def match_names(column: pa.Array, table_name: str, missing_codes: Collection[str] = ()) -> Indices:
    """Return each name's row in the table, `UNMATCHED_INDEX` or `BLANK_INDEX`."""
    encoded = columns.parse_text(column).dictionary_encode()
    names = pc.utf8_upper(encoded.dictionary)
    indices = _find_rows(names, table_name)
    is_blank = (indices == UNMATCHED_INDEX) & pc.is_in(names, _PLACEHOLDERS).to_numpy(False)
    is_blank |= pc.is_in(names, pa.array([code.upper() for code in missing_codes], pa.string())).to_numpy(False)
    indices[is_blank] = BLANK_INDEX
    needs_cleaning = (indices == UNMATCHED_INDEX) & ~pc.ascii_is_alpha(names).to_numpy(False)
    indices[needs_cleaning] = _match_candidates(names.filter(needs_cleaning).to_pylist(), table_name)
    indices = resolve_row_references(encoded.dictionary, table_name, len(_load_name_hashes(table_name)), indices)
    return expand_indices(indices, encoded)


def _match_candidates(names: list[str], table_name: str) -> Indices:
    """Return the row of each name's first candidate that is in the table."""
    candidates = pa.array([list(_iter_candidates(name)) for name in names], pa.list_(pa.string()))
    rows, name_indices = _find_rows(candidates.flatten(), table_name), pc.list_parent_indices(candidates).to_numpy()
    indices = np.full(len(names), BLANK_INDEX, np.int32)
    indices[name_indices[rows == UNMATCHED_INDEX]] = UNMATCHED_INDEX
    matched_names, first_positions = np.unique(name_indices[rows >= 0], return_index=True)
    indices[matched_names] = rows[rows >= 0][first_positions]
    return indices


def _find_rows(names: pa.Array, table_name: str) -> Indices:
    """Look up `names` as they are spelled. An empty name or an initial is blank."""
    rows = _load_name_hashes(table_name).get_indexer(_hash_names(names))
    rows = np.where(rows < 0, UNMATCHED_INDEX, rows)
    return np.where(pc.binary_length(names).to_numpy() < 2, BLANK_INDEX, rows).astype(np.int32)


@cache
def _load_name_hashes(table_name: str) -> pd.Index:
    """Return the hashes of the table's names, without its last row, which is for all other names."""
    return pd.Index(_hash_names(read_table(table_name)["name"].combine_chunks()[:-1]))


def _hash_names(names: pa.Array) -> NDArray[np.uint64]:
    """Hash the first `_KEY_BYTES` bytes of each name, which avoids creating a Python string for each."""
    keys = pc.binary_slice(pc.ascii_rpad(names, _KEY_BYTES).cast(pa.binary()), 0, _KEY_BYTES)
    words = np.frombuffer(keys.buffers()[2], np.uint64, 2 * len(keys)).reshape(-1, 2)
    return np.asarray(pd.util.hash_array(words[:, 0]) * GOLDEN_RATIO_MULTIPLIER + words[:, 1])


def _iter_candidates(name: str) -> Iterator[str]:
    """Yield the forms of the upper-case `name` in order of precedence: hyphenated parts, the whole, single words."""
    name = _IGNORED_TEXT.sub("", unicodedata.normalize("NFKD", name).translate(_REPLACEMENTS))
    parts = [words for part in name.split("-") if (words := part.split())]
    # A middle initial must not join the name: PAUL A is not PAULA.
    parts = [words[:1] + [word for word in words[1:] if len(word) > 1 and word not in _SUFFIXES] for words in parts]
    parts = parts[:1] + [words for words in parts[1:] if words[0] not in _SUFFIXES]
    yield from map("".join, parts)
    words = [word for part in parts for word in part]
    yield "".join(words)
    yield from (word for word in words if word not in _PARTICLES)
