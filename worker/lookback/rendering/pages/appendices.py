"""The view of the appendices: what was not assessed, framework gaps, method and manifest."""

from collections.abc import Mapping
from dataclasses import dataclass

from lookback.rendering.components import Footnote, SectionLink, truncate_list
from lookback.rendering.measures import EVALUATED_STATUSES, aggregate_status, group_by, select_with_value
from lookback.rendering.sections import Section, format_default_title
from lookback.results import MIN_CELL_SIZE, Measure, Result, filter_measures
from lookback.results.limits import format_limit

_MAX_REASONS = 15


@dataclass(frozen=True)
class BlockedCheck:
    title: str
    metric_labels: list[str]  # empty if the whole check is blocked


@dataclass(frozen=True)
class CrashedCheck:
    title: str
    error_type: str


@dataclass(frozen=True)
class MissingInputRow:
    reason: str
    checks: list[BlockedCheck]


@dataclass(frozen=True)
class GapCoverage:
    """The section that answers a question that the frameworks leave open, and the status of its measures."""

    link: SectionLink | None
    status: str


@dataclass(frozen=True)
class AppliedLimit:
    label: str
    text: str
    is_from_policy: bool


@dataclass(frozen=True)
class AppendicesView:
    crashed_checks: list[CrashedCheck]
    missing_inputs: list[MissingInputRow]
    missing_inputs_footnote: Footnote
    perturbation_coverage: GapCoverage
    borderline_coverage: GapCoverage
    drift_coverage: GapCoverage
    versions_coverage: GapCoverage
    publishes_small_groups: bool  # Local Law 144 tables include groups under MIN_CELL_SIZE
    limits: list[AppliedLimit]
    grid_steps: list[int]  # of each measure whose values were rounded to a grid
    period_bounds: list[str]  # start and end in ISO 8601; empty if the period is unbounded


def build_appendices_view(result: Result, sections: list[Section], links: Mapping[str, SectionLink]) -> AppendicesView:
    titles = {section.check: section.heading.title for section in sections}

    def get_title(check: str) -> str:
        return titles.get(check) or format_default_title(check)

    def build_blocked_check(check: str, measures: list[Measure]) -> BlockedCheck:
        metrics = dict.fromkeys(m.metric for m in measures if check in links)
        return BlockedCheck(get_title(check), [result.manifest.labels[metric] for metric in metrics])

    def build_coverage(check: str, **criteria: object) -> GapCoverage:
        status = aggregate_status(filter_measures(result.select(check=check), **criteria)) if check in links else None
        return GapCoverage(links.get(check), status or "not_assessed")

    rows = [
        MissingInputRow(reason, [build_blocked_check(*item) for item in group_by(measures, lambda m: m.check).items()])
        for reason, measures in group_by(result.select(status="not_assessed"), lambda m: m.reason or "").items()
    ]
    missing_inputs, omitted_count = truncate_list(rows, _MAX_REASONS)
    published = select_with_value(result.measures, check="local_law_144")
    return AppendicesView(
        crashed_checks=[CrashedCheck(get_title(check), error) for check, error in result.manifest.crashed.items()],
        missing_inputs=missing_inputs,
        missing_inputs_footnote=Footnote(omitted_count),
        perturbation_coverage=build_coverage("stress", metric=["flip_rate", "worst_case_flip_rate"]),
        borderline_coverage=build_coverage("stress", metric=["borderline_accuracy", "expected_borderline_accuracy"]),
        drift_coverage=build_coverage("drift"),
        versions_coverage=build_coverage("versions"),
        publishes_small_groups=any(m.group and m.n is not None and m.n < MIN_CELL_SIZE for m in published),
        limits=_list_applied_limits(result),
        grid_steps=[m.grid_steps for m in result.measures if m.grid_steps],
        period_bounds=[t.isoformat().replace("+00:00", "Z") for t in (result.period.start, result.period.end) if t],
    )


def _list_applied_limits(result: Result) -> list[AppliedLimit]:
    # A withheld measure has no `gap`, on which the wording of its limit depends, so the others take precedence.
    evaluated = sorted(result.select(status=EVALUATED_STATUSES), key=lambda m: m.withheld)
    return [
        AppliedLimit(result.manifest.labels[metric], format_limit(measures[0]), metric in result.system.policy)
        for metric, measures in group_by(evaluated, lambda m: m.metric).items()
    ]
