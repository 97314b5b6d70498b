"""The typed and counted decisions of one period."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config.values import Cutoff
from lookback.records.estimation.estimates import GroupEstimates
from lookback.results import Counts
from lookback.results.manifest import RepeatedRecords

UNKNOWN_GROUP = "unknown"

_FRAMES = ("log", "features", "unreadable", "missing_codes", "groups", "strata", "segments", "reasons")


class UndeclaredCodes(NamedTuple):
    """The values of one field that look like special codes."""

    field: str
    key: str  # of the system file, under which to declare them
    values: list[float]
    record_count: int  # the records that hold one
    searched_count: int


@dataclass(frozen=True)
class Decisions:
    """Audited decisions. All frames have the same rows, in an order that does not depend on the input's order.

    A subset keeps the categories, the `cutoff`, the `counts` and the `attrition` of the whole period.
    """

    # id, key, time, decision, score, amount and version; actual if declared; subject if declared or inferred.
    # outcome_time, override_reason and override_by, if declared.
    # score_code and amount_code, the index in `list_output_codes` or -1, if that field has codes.
    # weight and squared_weight, from `WeightGrid`, if `log.weight` is declared and its values are not all equal.
    # requisition and query, which are hashes, rank, and stage:NAME if declared: see `funnels` and `rankings`.
    # model:inputs:NAME and model:score:NAME, if the records were scored when they were read: see `prescoring`.
    # favourable and outcome are 1, 0 or NaN. key is a unique hash that identifies the decision in samples.
    log: pd.DataFrame
    features: pd.DataFrame  # float64 or category; NaN where null or unreadable
    unreadable: pd.DataFrame  # a boolean column for each numeric feature
    missing_codes: pd.DataFrame  # for each feature with codes, the index in `list_missing_codes`, or -1
    groups: pd.DataFrame  # a null value is UNKNOWN_GROUP
    strata: pd.DataFrame
    segments: pd.DataFrame  # a categorical column for each segment field
    reasons: pd.DataFrame
    cutoff: Cutoff | None  # of the logged score, with "median" resolved to a number
    counts: Counts
    attrition: Mapping[str, pd.DataFrame]  # `count_attrition` by attribute; empty if every record is audited
    undeclared_codes: Mapping[str, UndeclaredCodes] = field(default_factory=dict)  # by normalized field name
    weight_unit: float = 1.0  # the logged weight that a weight of 1 stands for
    load_whole: "Callable[[], list[Decisions]] | None" = None  # under a filter: the shards of the unfiltered period
    repeated: RepeatedRecords = field(default_factory=RepeatedRecords)  # of the whole period
    inferred_unfavourable: Mapping[str, str] = field(default_factory=dict)  # by table: "decision" or "outcome"
    estimates: Mapping[str, GroupEstimates] = field(default_factory=dict)  # by attribute of `System.estimated`
    unfinished: "Decisions | None" = None  # the partition's part of a funnel's withdrawn and pending applications

    def __len__(self) -> int:
        return len(self.log)

    def get_column(self, name: str) -> NDArray[np.float64]:
        values: NDArray[np.float64] = self.log[name].to_numpy()
        return values

    def get_weight_terms(self) -> NDArray[np.float64] | None:
        """Return each row's weight and squared weight, or None if the decisions are unweighted."""
        if "weight" not in self.log:
            return None
        return np.column_stack([self.get_column("weight"), self.get_column("squared_weight")])

    def select_rows(self, rows: slice | NDArray[Any]) -> Self:
        """Return the subset given by a slice, a boolean mask or indices. A slice copies nothing."""
        return self._replace_rows(
            lambda name: getattr(self, name).iloc[rows].reset_index(drop=True),
            lambda attribute: self.estimates[attribute].select_rows(rows),
        )

    def append_unfinished(self) -> "Decisions":
        return self if self.unfinished is None else Decisions.concat([self, self.unfinished])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Concatenate subsets of one period."""
        return parts[0]._replace_rows(
            lambda name: pd.concat([getattr(part, name) for part in parts], ignore_index=True),
            lambda attribute: GroupEstimates.concat([part.estimates[attribute] for part in parts]),
        )

    def _replace_rows(
        self, build_frame: Callable[[str], Any], build_estimates: Callable[[str], GroupEstimates]
    ) -> Self:
        estimates = {attribute: build_estimates(attribute) for attribute in self.estimates}
        return replace(self, estimates=estimates, **{name: build_frame(name) for name in _FRAMES})
