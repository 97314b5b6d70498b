"""Parses a profile, one set of feature values that a user supplies, by the rules that apply to logged records."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from lookback.config import System
from lookback.config.values import normalize_category, normalize_field_name, to_canonical_text
from lookback.errors import InputError, format_suggestion
from lookback.formatting import format_list
from lookback.records.batch import Fields, extract_fields
from lookback.records.missing_codes import list_missing_codes
from lookback.records.parsing.columns import parse_numbers


def extract_profile_fields(system: System, profile: Mapping[str, Any]) -> Fields:
    """Return the features and the model version of `profile`. Other keys are ignored."""
    field_names = [*system.features, *map(system.get_feature_field, system.features), system.log.model_version or ""]
    return extract_fields([msgspec.json.encode(dict(profile), enc_hook=_to_json_value)], field_names)


def apply_overrides(system: System, profile: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `profile` with the features in `overrides` replaced, under whichever name either gives them."""
    feature_by_key = {normalize_field_name(system.get_feature_field(name)): name for name in system.features}
    feature_by_key |= {normalize_field_name(name): name for name in system.features}
    values = {}
    for key, value in overrides.items():
        if (feature := feature_by_key.get(normalize_field_name(key))) is None:
            raise InputError(f"{key!r} is not in [features].{format_suggestion(key, system.features)}")
        values[feature] = value
    kept_keys = (key for key in profile if feature_by_key.get(normalize_field_name(key)) not in values)
    return {key: profile[key] for key in kept_keys} | values


def parse_feature_values(
    system: System, required_names: list[str], names: list[str], fields: Fields, null_features: Collection[str]
) -> pd.DataFrame:
    """Return one row with each of `names`, given under its name or its field name. An absent optional one is null.

    Declared codes are kept, except in `null_features`.
    """
    keys_by_feature = {
        name: [key for key in (name, system.get_feature_field(name)) if normalize_field_name(key) in fields.columns]
        for name in names
    }
    if absent_names := [name for name in required_names if not keys_by_feature[name]]:
        raise InputError(f"The profile lacks {format_list(absent_names)}. Pass an empty value for a null feature.")
    columns: dict[str, Any] = {}
    for name, keys in keys_by_feature.items():
        key, codes = next(iter(keys), None), list_missing_codes(system, name)
        if system.features[name].is_numeric:
            values, (is_unreadable,) = parse_numbers(fields[key], system.log.decimal, codes)
            if is_unreadable:
                raise InputError(f"{name}: {get_text_field(fields, key)!r} is not a number.")
            may_be_kept_code = name not in null_features and np.isnan(values[0])
            columns[name] = parse_numbers(fields[key], system.log.decimal)[0] if may_be_kept_code else values
        else:
            text = get_text_field(fields, key)
            is_null_code = name in null_features and normalize_category(text) in map(normalize_category, codes)
            columns[name] = pd.Categorical([None if is_null_code else text])
    return pd.DataFrame(columns, copy=False)


def get_text_field(fields: Fields, key: str | None) -> str | None:
    value = fields[key][0].as_py()
    return None if value is None else to_canonical_text(value) or None


def _to_json_value(value: Any) -> Any:
    if value is pd.NA or value is pd.NaT:
        return None
    return value.item() if isinstance(value, np.generic) else str(value)
