"""The types of `Measure.detail`, one for each family of metrics. Each module maps its metrics in `DETAIL_TYPES`.

Field names are keys of results.json. A field with a default is omitted from the JSON while it has that value. JSON
encodes a non-finite number as null, so a float that can overflow or be undefined is typed `float | None`.
"""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules

import msgspec

from lookback.results.details.base import Detail

__all__ = ["DETAIL_TYPE_BY_METRIC", "Detail", "decode_detail"]

# A metric that uses only the fields of `Detail` needs no entry.
DETAIL_TYPE_BY_METRIC: Mapping[str, type[Detail]] = {
    metric: detail_type
    for module in iter_modules(__path__)
    if module.name != "base"
    for metric, detail_type in import_module(f"{__name__}.{module.name}").DETAIL_TYPES.items()
}


def decode_detail(metric: str, fields: Mapping[str, object]) -> Detail:
    """Return `fields` as the detail type of `metric`, or as a `Detail` if there are only common fields.

    Raise `msgspec.ValidationError` if there are other fields and `metric` has no detail type.
    """
    specific_names = fields.keys() - Detail.__struct_fields__
    if specific_names and metric not in DETAIL_TYPE_BY_METRIC:
        raise msgspec.ValidationError(
            f"The detail of {metric} has the fields {sorted(specific_names)}, but DETAIL_TYPE_BY_METRIC has no entry."
        )
    return msgspec.convert(fields, DETAIL_TYPE_BY_METRIC[metric] if specific_names else Detail)
