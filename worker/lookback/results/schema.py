"""The JSON Schema of results.json."""

from collections import defaultdict
from typing import Any

import msgspec

from lookback.results.details import DETAIL_TYPE_BY_METRIC, Detail
from lookback.results.result import Result
from lookback.results.series import DATA_TYPE_BY_SERIES, MODEL_SEPARATOR

JsonSchema = dict[str, Any]


def build_json_schema() -> JsonSchema:
    """Return the schema of `Result`, with the subtypes that `Result.from_json` selects as conditional subschemas."""
    metrics_by_detail_type: dict[type[Detail], list[str]] = defaultdict(list)
    for metric, detail_type in DETAIL_TYPE_BY_METRIC.items():
        metrics_by_detail_type[detail_type].append(metric)
    _, definitions = msgspec.json.schema_components([Result, *metrics_by_detail_type, *DATA_TYPE_BY_SERIES.values()])
    common_detail = {"propertyNames": {"enum": list(Detail.__struct_fields__)}}
    definitions["Measure"]["allOf"] = [
        {
            "if": {"properties": {"metric": {"enum": metrics}}},
            "then": {"properties": {"detail": {"anyOf": [_build_reference(detail_type), common_detail]}}},
        }
        for detail_type, metrics in metrics_by_detail_type.items()
    ]
    definitions["Series"]["allOf"] = [
        {
            "if": {"properties": {"name": {"pattern": f"^{name}($|{MODEL_SEPARATOR})"}}},
            "then": {"properties": {"data": _build_reference(data_type)}},
        }
        for name, data_type in DATA_TYPE_BY_SERIES.items()
    ]
    return {**_build_reference(Result), "$defs": definitions}


def _build_reference(struct_type: type) -> JsonSchema:
    return {"$ref": f"#/$defs/{struct_type.__name__}"}
