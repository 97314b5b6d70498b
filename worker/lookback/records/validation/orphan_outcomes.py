"""The rules for separately sent outcomes that match no decision of a file audit."""

import pandas as pd

from lookback.errors import InputError
from lookback.records.decision_log import DecisionLog
from lookback.records.partitions import get_row_keys, iter_results
from lookback.records.row_hashes import hash_texts
from lookback.records.shuffle import shuffle_frames


def check_orphan_outcomes(log: DecisionLog, source_name: str) -> None:
    """Raise `InputError` if no outcome matches a decision, or if an id differs only in leading zeros.

    Other unmatched outcomes are allowed, because their decisions may be in another file. An error quotes the lowest
    ids, which do not depend on the partitions.
    """
    sides = [[frame for frame in frames if len(frame)] for frames in (log.orphan_outcomes, log.partitions)]
    if not all(sides):
        return
    field = "|".join(log.system.log.id_fields)
    if not log.has_joined_outcomes:
        orphan_id, logged_id = (min(iter_results(lambda rows: rows["id"].min(), frames)) for frames in sides)
        raise InputError(
            f"{source_name}: no {field!r} is one of the log's. They are like {orphan_id!r}, "
            f"and the log's like {logged_id!r}. Export both the same way."
        )
    shuffled = (shuffle_frames(iter_results(_strip_zeros, side), get_row_keys, len(log.partitions)) for side in sides)
    matches = (orphans.merge(decisions, on="key") for orphans, decisions in zip(*shuffled, strict=True))
    if id_pairs := [min(zip(rows["id_x"], rows["id_y"], strict=True)) for rows in matches if len(rows)]:
        orphan_id, logged_id = min(id_pairs)
        raise InputError(
            f"{source_name}: {field!r} has {orphan_id!r} where the log has {logged_id!r}. "
            "Export both with their leading zeros, as text."
        )


def _strip_zeros(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[["id"]].assign(key=hash_texts(rows["id"].str.lstrip("0")))
