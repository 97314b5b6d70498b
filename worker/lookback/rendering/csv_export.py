"""The CSV attachments of a report: all measures and all controls."""

import csv
import io
from collections.abc import Iterable

from msgspec.structs import asdict

from lookback import formatting
from lookback.results import Control, Measure, Result
from lookback.value_labels import label_result

_MEASURE_COLUMNS = [
    "check", "metric", "label", "group", "feature", "model", "scenario", "value", "low", "high", "confidence",
    "count", "n", "reference", "gap", "p", "limit", "status", "withheld", "reason", "target", "segment", "method",
]  # fmt: skip
_CONTROL_COLUMNS = ["framework", "control", "title", "asks", "status", "evidence", "next_step", "source", "checked"]


def render_measures_csv(result: Result) -> bytes:
    labels, features = result.manifest.labels, result.system.features

    def build_row(measure: Measure) -> dict[str, object]:
        return asdict(measure) | {
            "label": labels.get(measure.metric),
            "group": measure.group and formatting.format_group_label(measure.group, names_race=True),
            "feature": measure.feature and features.get(measure.feature, measure.feature),
            "reference": measure.reference and formatting.format_group_label(measure.reference, names_race=True),
            "gap": measure.gap and measure.gap.value,
            "segment": measure.segment and formatting.format_group_label(measure.segment),
        }

    return encode_csv(_MEASURE_COLUMNS, map(build_row, label_result(result).measures))


def render_controls_csv(result: Result) -> bytes:
    def build_row(control: Control) -> dict[str, object]:
        return (
            asdict(control.detail) | asdict(control) | {"control": control.id, "evidence": " ".join(control.evidence)}
        )

    return encode_csv(_CONTROL_COLUMNS, map(build_row, result.controls))


def encode_csv(columns: list[str], rows: Iterable[dict[str, object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [columns, *([formatting.escape_spreadsheet_formula(row[name]) for name in columns] for row in rows)]
    )
    return buffer.getvalue().encode("utf-8-sig")  # without a byte order mark, Excel misreads non-ASCII text
