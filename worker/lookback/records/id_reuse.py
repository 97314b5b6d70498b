"""Distinguishes an id that is reused for different decisions from one whose decision was amended.

An amendment keeps the person and most inputs. Different decisions agree on an input only by chance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.records.partitions import assign_columns
from lookback.records.subjects import NULL_SUBJECT
from lookback.records.versions import normalize_rows

_INPUT_PREFIXES = ("feature:", "stratum:")
_MAX_AMENDED_INPUTS = 3  # an amendment may correct this many inputs at once, even if the log has no others
_MAX_AMENDMENTS = 4  # of the inputs of one decision, with no new revision
# Distances of the inputs of two versions, on a scale on which unrelated records average 1.
_MIN_OTHER_PERSON_DISTANCE = 0.5
_MIN_SAME_PERSON_DISTANCE = 0.75
_MIN_GROUP_ONLY_PROPORTION = 0.1  # of a period's records, if only a changed group can indicate reuse


class _Differences(NamedTuple):
    """For each row, how some columns differ from the previous row. A null is neither equal nor different."""

    differing_count: NDArray[np.int64]
    compared_count: NDArray[np.int64]
    distance: NDArray[np.float64]  # `differing_count` over its expected value for unrelated rows; 1 if that is 0


class _Comparison(NamedTuple):
    reused_mask: NDArray[np.bool_]
    has_inputs: bool
    other_group_count: int


@dataclass(frozen=True)
class ReuseDetector:
    """What the test of one id needs to know of all the repeated ids of a period."""

    probability_by_column: dict[str, float]  # that two unrelated records differ
    is_group_evidence: bool = True  # whether a changed group can indicate reuse

    @classmethod
    def from_versions(cls, versions: pd.DataFrame, record_count: float) -> Self:
        """Fit on every version of some ids. `record_count` is the number of records that they are taken from."""
        rows = _sort_distinct_versions(versions)
        detector = cls(
            {name: _compute_difference_probability(rows[name]) for name in chain(*_list_compared_columns(rows))}
        )
        comparison = detector._compare_versions(rows)
        has_many_groups = comparison.other_group_count >= _MIN_GROUP_ONLY_PROPORTION * record_count
        return replace(detector, is_group_evidence=comparison.has_inputs or has_many_groups)

    def find_reused_versions(self, versions: pd.DataFrame) -> tuple[pd.Index, int]:
        """Return the index labels of the `versions` whose id belongs to several decisions, without copies.

        Also return how many are not the first of their id. Fewer than MIN_EVIDENCE_COUNT in a period are noise.
        """
        rows = _sort_distinct_versions(versions)
        reused_mask = self._compare_versions(rows).reused_mask
        return rows.index[reused_mask], int(rows["id"][reused_mask].duplicated().sum())

    def _compare_versions(self, rows: pd.DataFrame) -> _Comparison:
        inputs, groups, subjects = (
            _compare_rows(rows[names], self.probability_by_column) for names in _list_compared_columns(rows)
        )
        is_later_version = rows["id"].duplicated().to_numpy()
        revisions = rows["revision"].fillna(-np.inf).to_numpy()
        is_unrevised = is_later_version & (revisions == np.roll(revisions, 1))
        has_other_time = (rows["time"].diff() != pd.Timedelta(0)).to_numpy()
        has_many_changes = inputs.differing_count > _MAX_AMENDED_INPUTS

        has_other_group = (groups.differing_count > 0) & (subjects.compared_count == 0)
        has_other_group &= (is_unrevised | has_many_changes) & self.is_group_evidence
        is_other_person = is_later_version & ((subjects.differing_count > 0) | has_other_group)
        is_other_person &= inputs.distance >= _MIN_OTHER_PERSON_DISTANCE
        is_other_decision = is_unrevised & has_other_time & has_many_changes
        is_other_decision &= inputs.distance >= _MIN_SAME_PERSON_DISTANCE
        is_changed = inputs.differing_count + groups.differing_count + subjects.differing_count > 0

        id_codes = np.cumsum(~is_later_version) - 1
        is_reused = np.bincount(id_codes, is_other_person | is_other_decision) > 0
        is_reused |= np.bincount(id_codes, is_unrevised & has_other_time & is_changed) > _MAX_AMENDMENTS
        return _Comparison(is_reused[id_codes], bool(inputs.compared_count.any()), int(has_other_group.sum()))


def _list_compared_columns(rows: pd.DataFrame) -> tuple[list[str], list[str], list[str]]:
    """Return the names of the inputs, of the groups and of the subject."""
    input_names = [name for name in rows if name.startswith(_INPUT_PREFIXES)] or ["score", "amount"]
    return input_names, [name for name in rows if name.startswith("group:")], ["subject"] if "subject" in rows else []


def _sort_distinct_versions(versions: pd.DataFrame) -> pd.DataFrame:
    """Sort by id, time and revision, in an order that does not depend on that of `versions`."""
    inputs, groups, subjects = _list_compared_columns(versions)
    rows = normalize_rows(versions[["id", "time", "revision", *subjects, *groups, *inputs]])
    rows = assign_columns(rows, hash=pd.util.hash_pandas_object(rows.drop(columns="id"), index=False))
    if subjects:
        rows["subject"] = rows["subject"].astype("UInt64").mask(rows["subject"] == NULL_SUBJECT)
    return rows.drop_duplicates(["id", "hash"]).sort_values(["id", "time", "revision", "hash"])


def _compute_difference_probability(column: pd.Series) -> float:
    codes = pd.factorize(column)[0]
    return float(1 - np.square(np.bincount(codes[codes >= 0]) / np.count_nonzero(codes >= 0)).sum())


def _compare_rows(rows: pd.DataFrame, probability_by_column: Mapping[str, float]) -> _Differences:
    differing_count, compared_count = np.zeros((2, len(rows)), np.int64)
    expected_count = np.zeros(len(rows))
    for name, column in rows.items():
        codes = pd.factorize(column)[0]
        previous_codes = np.roll(codes, 1)
        is_compared = (codes >= 0) & (previous_codes >= 0)
        differing_count += is_compared & (codes != previous_codes)
        compared_count += is_compared
        expected_count += is_compared * probability_by_column[name]
    distance = np.divide(differing_count, expected_count, out=np.ones(len(rows)), where=expected_count > 0)
    return _Differences(differing_count, compared_count, distance)
