"""The typed result of an audit (results.json), its diff and the metric registry."""

from lookback.results.controls import Control, ControlStatus
from lookback.results.details import Detail
from lookback.results.findings import Cause, Finding
from lookback.results.manifest import Manifest, PeriodDescription, SystemDescription
from lookback.results.measures import MIN_CELL_SIZE, Estimate, Group, Measure, Status, filter_measures, find_measure
from lookback.results.result import FORMAT_VERSION, Case, Counts, HistoricalResult, Result
from lookback.results.series import Series

__all__ = [
    "FORMAT_VERSION",
    "MIN_CELL_SIZE",
    "Case",
    "Cause",
    "Control",
    "ControlStatus",
    "Counts",
    "Detail",
    "Estimate",
    "Finding",
    "Group",
    "HistoricalResult",
    "Manifest",
    "Measure",
    "PeriodDescription",
    "Result",
    "Series",
    "Status",
    "SystemDescription",
    "filter_measures",
    "find_measure",
]
