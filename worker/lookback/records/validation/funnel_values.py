"""Rules that compare the stages and the ranking of a system file with the records of a file audit.

The messages quote record values, so they are shown only to the user who supplied the files, and never stored.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from lookback import formatting
from lookback.config import System
from lookback.config.values import normalize_category
from lookback.errors import InputError
from lookback.records.funnels import get_stage_fields, list_declared_values
from lookback.records.label_mapping import IGNORED_LABEL, LabelMapping, get_noise_threshold
from lookback.records.parsing import columns
from lookback.records.partitions import aggregate_partitions
from lookback.records.shuffle import shuffle_frames

_MAX_LISTED_VALUES = 8


def check_stage_values(system: System, partitions: Sequence[pd.DataFrame], mapping: LabelMapping | None) -> None:
    """Raise `InputError` if a stage's field has unlisted values beyond noise, since each would leave a denominator."""

    def count_values(key: str, rows: pd.DataFrame) -> Counter[str]:
        values = rows[f"funnel:{key}"].array
        if system.log.stage and mapping:
            values = values[mapping.map_values(rows["decision"].array) != IGNORED_LABEL]
        return columns.count_categories(values)

    for key, declared_values in list_declared_values(system).items():
        known_keys = set(map(normalize_category, [*declared_values, *columns.NULL_TOKENS, *system.log.missing]))
        counts = Counter(aggregate_partitions(partial(count_values, key), partitions))
        unlisted = Counter({v: counts[v] for v in sorted(counts) if normalize_category(v) not in known_keys})
        if unlisted.total() >= get_noise_threshold(counts.total()):
            values = [f"{value[:40]!r} ({count:,})" for value, count in unlisted.most_common()]
            fix = "in reached, favourable, unfavourable or ignore of its stage"
            raise InputError(
                f"{get_stage_fields(system)[key]!r}, which {key} names, has values that [[stages]] does not list: "
                f"{formatting.format_list(values, _MAX_LISTED_VALUES)}. "
                f"List each {'as the name of a stage, or in its reached' if system.log.stage else fix}."
            )


def check_ranks(system: System, partitions: Sequence[pd.DataFrame]) -> None:
    """Raise `InputError` if ranks are invalid beyond noise, or in most queries, as rank 0 is in a zero-based log."""
    if not (ranking := system.ranking):
        return
    record_count, invalid_count, ranked_count = aggregate_partitions(_count_ranks, partitions)
    if not record_count:
        return
    if invalid_count >= get_noise_threshold(record_count) or (invalid_count and _is_in_most_queries(partitions)):
        raise InputError(
            f"In {invalid_count:,} of {record_count:,} records, {ranking.query!r} (ranking.query) is blank or "
            f"{ranking.rank!r} (ranking.rank) is not a whole number of at least {ranking.first_rank}. If the best rank "
            "is 0, set ranking.first_rank = 0. List a code for unranked records in log.missing."
        )
    if not ranked_count:
        raise InputError(f"{ranking.rank!r}, which ranking.rank names, is empty in every record.")


def _count_ranks(rows: pd.DataFrame) -> tuple[int, int, int]:
    ranks = rows["rank"].to_numpy()[rows["reject_code"] == 0]
    return len(ranks), int(np.isnan(ranks).sum()), int(np.isfinite(ranks).sum())


def _is_in_most_queries(partitions: Sequence[pd.DataFrame]) -> bool:
    """Return whether most queries have an invalid rank."""
    records = (rows[["query", "rank"]][rows["reject_code"] == 0] for rows in partitions)
    query_count = invalid_count = 0
    for rows in shuffle_frames(records, lambda rows: rows["query"].to_numpy(), len(partitions)):
        query_count += rows["query"].nunique()
        invalid_count += rows["query"][rows["rank"].isna()].nunique()
    return 2 * invalid_count > max(query_count, 2)
