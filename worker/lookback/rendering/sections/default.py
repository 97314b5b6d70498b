"""The section of a check that has no view module: a table of its measures."""

from dataclasses import dataclass

from lookback.rendering.components import NotAssessedNote, build_not_assessed_note
from lookback.rendering.tables import Table, build_measure_table
from lookback.results import Measure, Result

_MAX_ROWS = 20


@dataclass(frozen=True)
class DefaultView:
    measure_table: Table | None
    not_assessed: NotAssessedNote | None


def build_view(result: Result, measures: list[Measure]) -> DefaultView:
    return DefaultView(
        build_measure_table(result, measures, max_rows=_MAX_ROWS), build_not_assessed_note(result, measures)
    )
