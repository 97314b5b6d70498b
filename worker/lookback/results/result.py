"""`Result`, the content of results.json, and its JSON encoding."""

from typing import Any

import msgspec
from msgspec import Struct, field

from lookback.results.audit_steps import AuditStep
from lookback.results.controls import Control
from lookback.results.details import decode_detail
from lookback.results.explanation import Explanation
from lookback.results.findings import Finding
from lookback.results.manifest import Manifest, PeriodDescription, SystemDescription
from lookback.results.measures import Measure, filter_measures, find_measure
from lookback.results.series import Series, SeriesDataT, decode_series_data

FORMAT_VERSION = 1


class Case(Struct):
    """A case study: the explanation of a composite profile, never of a real person."""

    check: str
    name: str
    data: Explanation


class Counts(Struct):
    """Counts of distinct decisions: received = audited + ignored + rejected."""

    received: int = 0
    audited: int = 0
    ignored: int = 0
    rejected: int = 0
    conflicting: int = 0
    conflicting_outcomes: int = 0
    rejected_because: dict[str, int] = field(default_factory=dict)
    suppressed: int = 0  # audited, but in no measure: subtraction would disclose their groups of under ten subjects
    # By attribute, the audited decisions that are in the group `unknown` because `bins` cannot apply to their value.
    unusable_values: dict[str, int] = field(default_factory=dict)


class HistoricalResult(Struct):
    """The counts and evaluated measures of an earlier period, for trends."""

    period: str
    counts: Counts
    measures: list[Measure]


class Result(Struct, kw_only=True):
    """The output of one audit. The report is rendered from it."""

    format: int = FORMAT_VERSION
    system: SystemDescription
    period: PeriodDescription
    counts: Counts
    findings: list[Finding] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    history: list[HistoricalResult] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    audit_steps: list[AuditStep] = field(default_factory=list)
    manifest: Manifest

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_open]

    @property
    def open_finding_count(self) -> int:
        """The number of distinct keys in `open_findings`."""
        return len({finding.key for finding in self.open_findings})

    def select(self, **criteria: Any) -> list[Measure]:
        """Return the measures whose attributes equal `criteria`. A list matches any of its items."""
        return filter_measures(self.measures, **criteria)

    def find_measure(self, **criteria: Any) -> Measure | None:
        """Return the first measure that matches `criteria`, or None."""
        return find_measure(self.measures, **criteria)

    def find_series_data(self, data_type: type[SeriesDataT]) -> SeriesDataT | None:
        """Return the data of the first series whose data is a `data_type`, or None."""
        return next((series.data for series in self.series if isinstance(series.data, data_type)), None)

    def to_json(self) -> bytes:
        # Structs do not convert their arguments, so a field may hold a NumPy scalar.
        return msgspec.json.encode(self, enc_hook=lambda value: value.tolist())

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    @classmethod
    def from_json(cls, data: bytes) -> "Result":
        """Decode a results.json. Raise `msgspec.DecodeError` if `data` is not one.

        Use this instead of `msgspec.json.decode`, which reads only the base types of details and series data: the
        JSON has no type tags, so the subtypes are selected by metric name and series name.
        """
        document = msgspec.json.decode(data)
        result = msgspec.convert(document, cls)
        _decode_details(result.measures, document.get("measures", []))
        for historical_result, fields in zip(result.history, document.get("history", []), strict=True):
            _decode_details(historical_result.measures, fields["measures"])
        for series, fields in zip(result.series, document.get("series", []), strict=True):
            series.data = decode_series_data(series.name, fields["data"])
        return result


def _decode_details(measures: list[Measure], json_objects: list[dict[str, Any]]) -> None:
    """Set the `detail` of each measure from the JSON object at the same index."""
    for measure, fields in zip(measures, json_objects, strict=True):
        measure.detail = decode_detail(measure.metric, fields.get("detail", {}))
