"""`Finding`, a set of related failed measures."""

from datetime import date
from typing import Literal

from msgspec import Struct, field

from lookback.results.measures import Group

NEW_ID_SUFFIX = " (new)"

ResponseState = Literal["investigating", "remediating", "accepted", "disputed"]


class Cause(Struct, omit_defaults=True):
    """The key of one failed measure, by which later reports track a finding."""

    metric: str
    group: Group | None = None
    feature: str | None = None
    model: str | None = None
    scenario: str | None = None
    target: str | None = None
    segment: dict[str, str] | None = None
    reference: Group | None = None
    limit: float | None = None  # the limit at the time of the failure
    finding_id: str | None = None  # for a consequence of another cause: the finding that it would form on its own


class QuotedResponse(Struct):
    """The response that was in force when the report was made."""

    state: ResponseState
    owner: str
    due: date  # for "accepted", the last day of the acceptance
    note: str
    actor: str
    recorded_on: date
    is_overdue: bool
    has_lapsed: bool  # an acceptance or dispute that this report ends, because a further group or feature fails


class Review(Struct):
    """A finding's entry in the service's review workflow."""

    id: str  # the argument of `lookback respond`
    response: QuotedResponse | None
    # With the trend "resolved": a period whose failure stays open, because this period is shorter or not later.
    unresolved_period: str | None = None


class Finding(Struct):
    """Related failed measures, reported as one item."""

    id: str  # stable across periods
    check: str
    sentence: str
    next_step: str
    people: int | None = None  # the estimated number of affected people
    related: int = 0  # the number of causes after the first
    trend: Literal["new", "continuing", "resolved", "unconfirmed"] = "new"
    causes: list[Cause] = field(default_factory=list)
    review: Review | None = None  # None in a file audit

    @property
    def key(self) -> str:
        """CHECK:SUBJECT. A report may print one key as two entries, such as a continuing group and a new one."""
        return self.id.removesuffix(NEW_ID_SUFFIX)

    @property
    def is_open(self) -> bool:
        return self.trend in ("new", "continuing")

    @property
    def displayed_trend(self) -> str:
        """The trend, except that a pass which leaves another period's failure open is "unconfirmed"."""
        return "unconfirmed" if self.review and self.review.unresolved_period else self.trend
