"""The metadata of a result: the audited system, the period and the provenance of the run."""

from datetime import date, datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field


class AttestationDescription(Struct):
    """One entry of report.attestations in the system file."""

    framework: str
    controls: list[str]
    by: str
    on: date
    until: date
    document: str


class ValueLabels(Struct, omit_defaults=True):
    """The `labels` of the system file. Each innermost dict maps a logged value to its label."""

    features: dict[str, dict[str, str]] = {}
    protected: dict[str, dict[str, str]] = {}
    decision: dict[str, str] = {}
    estimated: list[str] = []  # the protected attributes whose labels must say that they are estimated


class SystemDescription(Struct, kw_only=True):
    """The settings of the system file that the report needs."""

    name: str
    title: str
    timezone: str
    features: dict[str, str]  # name -> label
    protected: list[str]
    labels: ValueLabels = field(default_factory=ValueLabels)
    stages: list[str] = []  # those of a funnel that have a decision, in order
    requisition: str | None = None  # the field that `log.requisition` names
    top: list[int] = []  # `ranking.top`
    is_decided_by_rank: bool = False  # whether the main target is the first of `top`
    frameworks: list[str]
    policy: dict[str, float]  # metric -> limit
    organisation: str | None
    logo: str | None
    paper: Literal["A4", "Letter"]
    role: Literal["provider", "deployer"] | None
    attestations: list[AttestationDescription]


class PeriodDescription(Struct, kw_only=True):
    """The audited period, from `start` (inclusive) to `end` (exclusive), and the record filter."""

    label: str
    title: str
    start: datetime | None = None
    end: datetime | None = None
    as_of: date | None = None
    where: dict[str, str] = {}


class ReplacedRun(Struct):
    """The run that a revision replaces, and sentences on how their inputs differ."""

    run: int
    revision: int
    reasons: list[str]


class InputSummary(Struct):
    """The row count and digest of what a run read from one table for one period."""

    count: int
    digest: str


class LateArrivals(Struct):
    """The number of records that arrived after the report on their period."""

    period: str
    records: int


class RepeatedRecords(Struct, frozen=True):
    """Repeats of an id that are dated in the period, which has `Counts.received` + `total` records."""

    same_period: int = 0  # copies and versions of the period's decisions
    earlier_period: int = 0  # those of decisions that belong to an earlier period
    reused: int = 0  # of all the period's records, those whose id is evidently also that of a different decision
    # Under `log.stage`, the records that are merged with an earlier one of their application. A result has None in
    # place of a positive count, which less the published stages would give the passes of the suppressed groups.
    later_stages: int | None = 0

    @property
    def total(self) -> int:
        return self.same_period + self.earlier_period + (self.later_stages or 0)


class Manifest(Struct, omit_defaults=True, kw_only=True):
    """The inputs and software that produced a result. A file audit has none of `run` to `erasures`."""

    checks: list[str]
    crashed: dict[str, str]  # check -> name of the exception type
    recomputable: bool
    labels: dict[str, str]  # metric -> label
    system_hash: str
    files: dict[str, str]  # name -> digest
    samples: dict[str, int]  # the [samples] table, and the samples of a fixed size that this period needed
    libraries: dict[str, str]  # distribution -> version
    tables: dict[str, str] | None = None  # name -> digest, of the packaged tables that estimated groups come from
    record_files: dict[str, str] | None = None  # in a file audit: SHA-256 -> name, of each log and file of outcomes
    shards: int | None = None  # the number of shards of the audited period
    weight: str | None = None  # the field that `log.weight` names
    run: int | None = None
    revision: int | None = None
    replaces: ReplacedRun | UnsetType | None = UNSET  # null in a first revision; absent in a file audit
    last_batch: int | None = None
    earlier_runs: list[int] | None = None
    input_digest: str | None = None
    inputs: dict[str, dict[str, InputSummary]] | None = None  # period label -> table -> summary
    late: list[LateArrivals] | None = None
    deferred: int | None = None  # late or amended records of emailed periods, whose changes were not read
    unused_fields: dict[str, Literal["count", "weight"]] | None = None  # undeclared field -> what it looks like
    erasures: int | None = None
    undated: int | None = None  # rejected records that have no readable time
    undated_new: int | None = None  # those of them that arrived since the previous scheduled run
    misdated: int | None = None  # decisions whose time is in the future or implausibly old
    other_periods: int | None = None  # in a file audit, the decisions that are dated outside the period
    repeated: RepeatedRecords | None = None
    inferred_unfavourable: dict[str, str] | None = None  # table -> the unlisted value that was read as unfavourable
