"""The fields of a form for a profile: a model's inputs, their categories, and a decision's logged values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext
from lookback.analysis.explanations.single_explanation import find_decision, require_explainer, resolve_model_name
from lookback.config import System
from lookback.records.missing_codes import restore_codes
from lookback.records.record_keys import parse_record_id
from lookback.value_labels import find_label


@dataclass(frozen=True)
class ProfileField:
    name: str
    label: str
    categories: dict[str, str] | None  # label by value; None for a number
    logged_value: str  # as a profile spells it; "" for a null, or without a decision


def list_profile_fields(
    context: AuditContext, model_name: str | None = None, record_id: str | None = None
) -> list[ProfileField]:
    """Return a field for each input of the model, with the values of the decision `record_id` in `context`."""
    system = context.system
    explainer = require_explainer(context, resolve_model_name(system, model_name))
    logged_values: dict[str, str] = {}
    if record_id is not None:
        shard, row = find_decision(context, parse_record_id(system, record_id))
        inputs = restore_codes(system, shard.decisions.select_rows(slice(row, row + 1)), explainer.null_features)
        logged_values = {name: _format_value(system, column.iloc[0]) for name, column in inputs.items()}
    fields = []
    for name in explainer.scorer.input_names:
        feature, values = system.features[name], explainer.scorer.categories.get(name, ())
        categories = {value: find_label(feature.labels, value) or value for value in values}
        label, logged_value = feature.label or name, logged_values.get(name, "")
        fields.append(ProfileField(name, label, None if feature.is_numeric else categories, logged_value))
    return fields


def _format_value(system: System, value: str | float) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else np.format_float_positional(value, trim="-").replace(".", system.log.decimal or ".")
