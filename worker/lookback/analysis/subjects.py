"""Counts subjects, the distinct people behind decisions.

Without `log.subject`, each decision has its own, unless subjects were inferred from repeated profiles.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis.context import Shard, cache_per_audit, statistic
from lookback.records import subject_partitions
from lookback.records.decisions import Decisions
from lookback.stats.arrays import BoolArray, IntArray, filter_rows, to_narrow_codes
from lookback.stats.hashing import Keys


def has_subjects(shard: Shard) -> bool:
    """Return whether a subject can have more than one decision."""
    return "subject" in shard.decisions.log


def get_subject_keys(decisions: Decisions) -> Keys:
    return subject_partitions.get_subject_keys(decisions.log)


def get_subject_codes(shard: Shard) -> IntArray:
    """Return each row's subject, numbered from 0 within the shard."""
    return _factorize_subjects(shard).astype(np.intp) if has_subjects(shard) else np.arange(len(shard))


@cache_per_audit
def _factorize_subjects(shard: Shard) -> NDArray[np.signedinteger]:
    return to_narrow_codes(pd.factorize(get_subject_keys(shard.decisions))[0], len(shard))


def mark_first_per_subject(shard: Shard, row_mask: BoolArray | None = None) -> BoolArray:
    """Return the mask of each subject's first row among those in `row_mask`, which defaults to all rows."""
    row_mask = np.ones(len(shard), bool) if row_mask is None else row_mask
    if not has_subjects(shard):
        return np.array(row_mask)
    rows, first_rows = np.flatnonzero(row_mask), np.full(len(shard), len(shard))
    np.minimum.at(first_rows, _factorize_subjects(shard).take(rows), rows)
    first_mask = np.zeros(len(shard) + 1, bool)  # the last element is for the subjects without a row
    first_mask[first_rows] = True
    return first_mask[:-1]


def mark_latest_per_subject(shard: Shard, row_mask: BoolArray) -> BoolArray:
    """Return the mask of each subject's latest row among those in `row_mask`. An adverse decision wins a tie."""
    rows = shard.decisions.log[["time", "favourable", "key"]].assign(subject=get_subject_codes(shard))[row_mask]
    ordered = rows.sort_values(["time", "favourable", "key"], ascending=[False, True, True])
    return np.asarray(shard.decisions.log.index.isin(ordered.drop_duplicates("subject").index))


def count_subjects(shard: Shard, row_mask: BoolArray | None = None) -> int:
    return int(np.count_nonzero(mark_first_per_subject(shard, row_mask)))


def count_subjects_by_code(
    shard: Shard, codes: NDArray[Any], code_count: int, row_mask: BoolArray | None = None
) -> IntArray:
    """Return the number of subjects with each code. A subject counts under its first row; code -1 is skipped."""
    coded_mask = codes >= 0 if row_mask is None else (codes >= 0) & row_mask
    return np.bincount(filter_rows(codes, mark_first_per_subject(shard, coded_mask)), minlength=code_count)


@statistic
def count_period_subjects(shard: Shard) -> int:
    return count_subjects(shard)
