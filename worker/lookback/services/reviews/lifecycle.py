"""The rules that derive a finding's status from the evidence of all its runs. Responses have no part in them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from msgspec.structs import replace

from lookback.evaluation.findings.trends import (
    collect_failure_keys,
    get_cause_key,
    get_primary_causes,
    update_inactive_findings,
)
from lookback.period import Period
from lookback.results import Finding, Result
from lookback.results.metrics import load_metric_registry

# "merged": another finding includes its failures. "retired": what failed is not measured any more.
# "withdrawn": revisions replaced every report in which it failed.
FindingStatus = Literal["open", "unconfirmed", "resolved", "merged", "retired", "withdrawn"]
OPEN_STATUSES = ("open", "unconfirmed")

parse_period = cache(Period.parse)  # indexing a run parses the period of every earlier one


@dataclass(frozen=True)
class Observation:
    """The status that one run's evidence gives a finding. "open" is a failure."""

    run_id: int
    period: Period
    status: FindingStatus
    superseded_by: int | None = None


@dataclass(frozen=True)
class FindingState:
    status: FindingStatus
    first_run_id: int  # while it is open, of the first failure that no later run has closed
    last_run_id: int  # of the last such failure
    closed_run_id: int | None


def get_printed_status(entries: Sequence[Finding]) -> FindingStatus:
    """Return the most severe status of the entries that one report prints for a finding."""
    if any(entry.is_open for entry in entries):
        return "open"
    return "unconfirmed" if any(entry.trend == "unconfirmed" for entry in entries) else "resolved"


def assess_entries(entries: Sequence[Finding], result: Result) -> FindingStatus:
    """Return the status that the measures of `result` give to `entries`, which its report does not print."""
    failure_keys = collect_failure_keys(result.open_findings)
    inactive_entries = [
        replace(entry, trend="unconfirmed")
        for entry in entries
        if failure_keys.isdisjoint(get_cause_key(entry, cause) for cause in get_primary_causes(entry))
    ]
    updated_entries = list(update_inactive_findings(inactive_entries, result.measures, load_metric_registry()))
    if any(entry.trend == "unconfirmed" for entry in updated_entries):
        return "unconfirmed"
    if len(inactive_entries) < len(entries):
        return "merged"
    return "resolved" if len(updated_entries) == len(entries) else "retired"


def can_close(period: Period, failed_period: Period, scheduled_cadences: Collection[str]) -> bool:
    """Return whether the evidence of `period` can close a failure in `failed_period`.

    It must be later and at least as long, so that one good day does not resolve a quarter. No such period may follow
    an unscheduled cadence, so there a scheduled one is enough.
    """
    return period.start >= failed_period.end and (
        (period.cadence is not None and period.cadence == failed_period.cadence)
        or period.end - period.start >= failed_period.end - failed_period.start
        or (period.cadence in scheduled_cadences and failed_period.cadence not in scheduled_cadences)
    )


def list_outstanding_failures(
    observations: Sequence[Observation], scheduled_cadences: Collection[str]
) -> list[Observation]:
    """Return the failures that are neither superseded nor closed. `observations` are in order of their periods."""
    current = [item for item in observations if not item.superseded_by]
    closures = [item for item in reversed(current) if item.status not in OPEN_STATUSES]
    return [
        item
        for item in current
        if item.status == "open"
        and not any(can_close(closure.period, item.period, scheduled_cadences) for closure in closures)
    ]


def derive_state(observations: Sequence[Observation], scheduled_cadences: Collection[str]) -> FindingState:
    """Return the state of a finding. `observations` are in order of their periods, and include a failure."""
    current = [item for item in observations if not item.superseded_by]

    def iter_later_observations(failure: Observation, candidates: Sequence[Observation]) -> Iterator[Observation]:
        return (item for item in candidates if can_close(item.period, failure.period, scheduled_cadences))

    if outstanding := list_outstanding_failures(observations, scheduled_cadences):
        is_confirmed = not all(any(iter_later_observations(item, current[::-1])) for item in reversed(outstanding))
        status: FindingStatus = "open" if is_confirmed else "unconfirmed"
        return FindingState(status, outstanding[0].run_id, outstanding[-1].run_id, None)
    if failures := [item for item in current if item.status == "open"]:
        closures = [item for item in current if item.status not in OPEN_STATUSES]
        closure = next(iter_later_observations(failures[-1], closures))
        return FindingState(closure.status, failures[0].run_id, failures[-1].run_id, closure.run_id)
    failures = [item for item in observations if item.status == "open"]
    return FindingState("withdrawn", failures[0].run_id, failures[-1].run_id, failures[-1].superseded_by)
