"""`Measure`, the type of every statistic in a result, and functions that filter measures."""

import math
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from msgspec import Struct, field

from lookback.results.details import Detail
from lookback.results.details.fairness import RateComparisonDetail
from lookback.results.details.segments import ProcessRatioDetail

MIN_CELL_SIZE = 10  # a report shows neither the outcomes nor the name of a group with fewer subjects
MIN_USABLE_PROPORTION = 0.9  # of the records, for a measure to pass
DATE_FIELD = "decision date"  # the key of `Measure.segment` for a window of dates

Status = Literal["pass", "fail", "inconclusive", "not_assessed"]
Group = dict[str, str]  # protected attribute -> category

DetailT = TypeVar("DetailT", bound=Detail)


def _normalize_float(value: float | None) -> float | None:
    """Return `value` rounded to 12 significant digits, or None if it is not finite.

    Rounding drops the last bits of a sum, which depend on the order of summation.
    """
    return float(f"{value:.12g}") if value is not None and math.isfinite(value) else None


class Estimate(Struct):
    """A point estimate and the bounds of its confidence interval."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        self.value, self.low, self.high = map(_normalize_float, (self.value, self.low, self.high))


class Measure(Struct):
    """One statistic, keyed by the fields of `key`. Evaluation sets `limit` and `status`; a check sets the rest."""

    check: str
    metric: str
    group: Group | None = None
    feature: str | None = None
    model: str | None = None  # set if the value comes from calling a model
    scenario: str | None = None
    target: str | None = None  # the decision that is measured, if not the main one
    segment: dict[str, str] | None = None  # field -> value, if the measure covers only that part of the decisions
    method: str | None = None  # set for an alternative estimate of a metric; the evaluated estimate has none
    value: float | None = None
    low: float | None = None
    high: float | None = None
    count: int | None = None  # with sampling weights, the weighted rate times `n`
    n: int | None = None
    reference: Group | None = None
    p: float | None = None  # uncorrected; significant if below 1 - confidence
    confidence: float = 0.95  # level of the evaluated interval, corrected for multiple comparisons
    gap: Estimate | None = None  # if set, the limit applies to this instead of `value`
    usable: float | None = None  # the proportion of the requested records that the check could use
    grid_steps: int | None = None  # set if there were too many distinct values, and they were rounded to so many steps
    unit: str | None = None
    cohort: str | None = None  # the period whose outcomes were used
    descriptive: bool = False  # not evaluated, even if the metric has a limit
    missing: str | None = None  # the input to supply, if the value could not be computed
    withheld: bool = False  # suppressed: it would disclose a small cell, directly or by subtraction
    detail: Detail = field(default_factory=Detail)
    limit: float | None = None
    status: Status | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        for name in ("value", "low", "high", "p", "usable"):
            setattr(self, name, _normalize_float(getattr(self, name)))
        self.count = None if self.count is None else round(float(self.count))
        self.n = None if self.n is None else int(self.n)

    @property
    def key(self) -> tuple[Any, ...]:
        group, segment = (tuple(part.items()) if part else None for part in (self.group, self.segment))
        return (
            self.check,
            self.metric,
            group,
            self.feature,
            self.model,
            self.scenario,
            self.target,
            segment,
            self.method,
        )

    @property
    def is_subgroup(self) -> bool:
        """Whether it is about an intersection or a segment. Those are numerous and often small."""
        return len(self.group or ()) > 1 or self.segment is not None

    @property
    def models(self) -> list[str]:
        """The names of all models that were called to compute the measure."""
        return [*filter(None, [self.model]), *(self.detail.models or ())]

    @property
    def significant(self) -> bool:
        return self.p is not None and self.p < 1 - self.confidence

    @property
    def compared_rates(self) -> tuple[float, float]:
        """The rates of the group and of its reference, for a measure whose detail has the reference's counts."""
        assert isinstance(self.detail, RateComparisonDetail | ProcessRatioDetail)
        detail = self.detail
        return detail.weighted_rates or ((self.count or 0) / (self.n or 1), detail.reference_count / detail.reference_n)

    def find_detail(self, detail_type: type[DetailT]) -> DetailT | None:
        """Return `detail` if it is a `detail_type`, else None. A measure without a value may have only a `Detail`."""
        return self.detail if isinstance(self.detail, detail_type) else None

    def get_detail(self, detail_type: type[DetailT]) -> DetailT:
        """Return `detail`. Raise `TypeError` if it is not a `detail_type`."""
        if not isinstance(self.detail, detail_type):
            raise TypeError(
                f"The detail of {self.metric} must be {detail_type.__name__}, got {type(self.detail).__name__}."
            )
        return self.detail


def filter_measures(measures: Iterable[Measure], **criteria: Any) -> list[Measure]:
    """Return the measures whose attributes equal `criteria`. A list matches any of its items."""
    matches = list(measures)
    for name, criterion in criteria.items():
        accepted_values = criterion if isinstance(criterion, list) else [criterion]
        matches = [measure for measure in matches if getattr(measure, name) in accepted_values]
    return matches


def find_measure(measures: Iterable[Measure], **criteria: Any) -> Measure | None:
    """Return the first measure that matches `criteria`, or None."""
    return next(iter(filter_measures(measures, **criteria)), None)
