"""The subsection on error rates by group."""

from dataclasses import dataclass

from lookback.formatting import format_group_label
from lookback.rendering.measures import (
    aggregate_status,
    find_limit,
    format_measure_value,
    select_top_groups,
    select_with_value,
)
from lookback.rendering.tables import Cell, CellValue, Table, build_measure_table, build_table
from lookback.results import Group, Measure, Result, filter_measures, find_measure

_MAX_GROUPS = 12


@dataclass(frozen=True)
class ErrorRatesView:
    table: Table | None  # None if no error rate has a value
    earlier_cohort: str | None  # None if the outcomes are of the audited period
    false_negative_limit: float | None
    coverage_table: Table | None  # shown if there is no `table`


def build_error_rates_view(result: Result, by_group: list[Measure]) -> ErrorRatesView:
    false_negatives = filter_measures(by_group, metric="false_negative_rate")
    rates = false_negatives + filter_measures(by_group, metric="false_positive_rate")
    coverages = filter_measures(by_group, metric="outcome_coverage")
    table, coverage_table = None, None
    if select_with_value(rates):
        groups = select_top_groups(rates, _MAX_GROUPS)
        is_partial = any(m.value != 1 for m in select_with_value(coverages))
        table = build_table(
            [
                "Group",
                "Outcome known",
                "False negative rate (wrongly refused)",
                "False positive rate (wrongly favoured)",
                "Result",
            ],
            [_build_row(m.group, rates, coverages if is_partial else []) for m in false_negatives if m.group in groups],
            max_rows=_MAX_GROUPS,
            total_row_count=len(false_negatives),
        )
    elif select_with_value(coverages):
        coverage_table = build_measure_table(result, coverages, subject_header="Group")
    cohort = next((m.cohort for m in rates if m.cohort), None)
    return ErrorRatesView(
        table=table,
        earlier_cohort=None if cohort == result.period.title else cohort,
        false_negative_limit=find_limit(false_negatives),
        coverage_table=coverage_table,
    )


def _build_row(group: Group | None, rates: list[Measure], coverages: list[Measure]) -> list[CellValue]:
    group_rates = filter_measures(rates, group=group)
    is_reference = any(m.reference == group for m in group_rates) and not any(m.status for m in group_rates)
    return [
        format_group_label(group),
        format_measure_value(find_measure(coverages, group=group)),
        format_measure_value(find_measure(group_rates, metric="false_negative_rate")),
        format_measure_value(find_measure(group_rates, metric="false_positive_rate")),
        "reference" if is_reference else Cell(status=aggregate_status(m for m in group_rates if m.status)),
    ]
