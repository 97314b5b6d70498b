"""Applies `log.count` and `log.weight`, which say how many decisions a record stands for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.errors import InputError
from lookback.records.batch import Fields
from lookback.records.record_keys import REJECT_REASONS

MAX_EXPANDED_ROWS = 10_000_000
MAX_EXPANDED_CELLS = 400_000_000

# Indexed by reject code. Ingestion sets those of REJECT_REASONS, and an audit the others.
AUDIT_REJECT_REASONS = (
    *REJECT_REASONS,
    "a count that is blank, negative or not a whole number",
    "a weight that is blank, negative or not a number",
)
_INVALID_COUNT_CODE, _INVALID_WEIGHT_CODE = len(REJECT_REASONS), len(REJECT_REASONS) + 1


def get_repeat_counts(rows: Mapping[str, Any] | pd.DataFrame) -> NDArray[np.float64] | None:
    """Return the number of decisions in each row, or None without a `count` column. An invalid count is one reject."""
    return np.where(_mark_valid_counts(rows["count"]), rows["count"], 1) if "count" in rows else None


def parse_repeat_counts(fields: Fields, system: System) -> NDArray[np.float64] | None:
    """Return `get_repeat_counts` of raw records."""
    log = system.log
    if not log.count:
        return None
    return get_repeat_counts({"count": fields.parse_numbers(log.count, log.decimal, log.missing)[0]})


def count_decisions(rows: pd.DataFrame, row_mask: NDArray[np.bool_]) -> int:
    """Return the number of decisions that the rows in `row_mask` stand for."""
    repeat_counts = get_repeat_counts(rows)
    return int(np.count_nonzero(row_mask) if repeat_counts is None else repeat_counts[row_mask].sum())


def check_expanded_size(decision_count: int, row_count: int, column_count: int) -> None:
    """Raise `InputError` if `row_count` rows, which stand for `decision_count` decisions, are too many to expand."""
    max_row_count = max(min(MAX_EXPANDED_ROWS, MAX_EXPANDED_CELLS // column_count), row_count)
    if decision_count > max_row_count:
        raise InputError(
            f"The counts in log.count add up to more than {max_row_count:,} decisions, the limit for one period with "
            "these fields. Audit a shorter period. If the field is a sampling weight, declare it as log.weight."
        )


def expand_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each row `count` times, without that column. A record's rows get consecutive keys."""
    if (repeat_counts := get_repeat_counts(rows)) is None:
        return rows
    rows = _reject_rows(rows, ~_mark_valid_counts(rows["count"]), _INVALID_COUNT_CODE).drop(columns="count")
    indices = np.repeat(np.arange(len(rows)), repeat_counts.astype(np.intp))
    occurrences = np.arange(len(indices)) - (repeat_counts.cumsum() - repeat_counts)[indices]
    rows = rows.take(indices).reset_index(drop=True)
    return rows.assign(key=rows["key"].to_numpy() + occurrences.astype(np.uint64))


def reject_invalid_weights(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with a reject code wherever `weight` is null or negative."""
    return _reject_rows(rows, ~(rows["weight"].to_numpy() >= 0), _INVALID_WEIGHT_CODE)


def _mark_valid_counts(counts: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((counts >= 0) & (counts == np.rint(counts)))


def _reject_rows(rows: pd.DataFrame, row_mask: NDArray[np.bool_], reject_code: int) -> pd.DataFrame:
    return rows.assign(reject_code=rows["reject_code"].mask(row_mask & (rows["reject_code"] == 0), reject_code))
