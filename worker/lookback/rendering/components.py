"""Small views that sections and pages share. Each has one macro in reports/templates/components.html."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from lookback.rendering.measures import format_measure_label, group_by
from lookback.results import Measure, Result, filter_measures

_MAX_REASONS = _MAX_MEASURE_NAMES = 3

ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class Heading:
    title: str
    status: str | None = None


@dataclass(frozen=True)
class SectionLink:
    anchor: str
    number: int


@dataclass(frozen=True)
class Footnote:
    """The note under a table or chart."""

    omitted_count: int = 0  # rows that are only in measures.csv
    has_withheld_values: bool = False
    text: str = ""


@dataclass(frozen=True)
class MissingInput:
    """One input to supply, and the measures that need it."""

    reason: str
    measure_names: list[str]
    omitted_count: int


@dataclass(frozen=True)
class NotAssessedNote:
    missing_inputs: list[MissingInput]
    is_truncated: bool


def build_not_assessed_note(result: Result, measures: Iterable[Measure]) -> NotAssessedNote | None:
    """Return a note on the `measures` that were not assessed, or None if all were."""
    measures_by_reason = group_by(filter_measures(measures, status="not_assessed"), lambda m: m.reason or "")
    missing_inputs = []
    for reason, unassessed in list(measures_by_reason.items())[:_MAX_REASONS]:
        labels = [
            (result.manifest.labels[m.metric], format_measure_label(m, result.system.features)) for m in unassessed
        ]
        names = list(dict.fromkeys(", ".join(filter(None, pair)) for pair in labels))
        missing_inputs.append(MissingInput(reason, *truncate_list(names, _MAX_MEASURE_NAMES)))
    return NotAssessedNote(missing_inputs, len(measures_by_reason) > _MAX_REASONS) if missing_inputs else None


def truncate_list(items: Sequence[ItemT], max_length: int) -> tuple[list[ItemT], int]:
    """Return the first `max_length` items and the number of omitted ones."""
    return list(items[:max_length]), len(items[max_length:])
