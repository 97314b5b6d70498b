"""Hashes subject identifiers, so that decisions can be grouped by person without retaining the identifier."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.records.parsing import columns
from lookback.records.row_hashes import hash_texts

NULL_SUBJECT = 0


def hash_subjects(column: pa.Array, missing_codes: Collection[str]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each value, or NULL_SUBJECT for a null. Much cheaper than a large categorical."""
    identifiers = columns.parse_identifiers(column).fill_null("")
    null_tokens = pa.array([code.lower() for code in ("", *columns.NULL_TOKENS, *missing_codes)])
    is_null = pc.is_in(pc.utf8_lower(identifiers), null_tokens).to_numpy(zero_copy_only=False)
    return np.where(is_null, NULL_SUBJECT, hash_texts(identifiers))
