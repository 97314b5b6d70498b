"""Value types, text normalization and the base class for the tables of a system file."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    PlainValidator,
    StringConstraints,
    model_validator,
)

from lookback.errors import format_suggestion

SCORE_TOLERANCE = 1e-6  # the approximate rounding error of a score summed in float32
DRAFT_PLACEHOLDER = "FILL IN"  # written by `lookback init` for values that it cannot infer
CHOICE_SEPARATOR = ";"  # in a group of people who selected several values
_INTEGRAL_FLOAT_PATTERN = re.compile(r"(-?\d+)\.0+")
_WHITESPACE_PATTERN = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
T = TypeVar("T")


def to_canonical_text(value: object) -> str:
    """Return `value` as text without surrounding whitespace. 1, 1.0 and "1" all become "1"."""
    text = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return match[1] if (match := _INTEGRAL_FLOAT_PATTERN.fullmatch(text)) else text


def format_category(value: object) -> str:
    """Return the display form of the category `value`: NFC-normalized, with whitespace collapsed to single spaces."""
    text = to_canonical_text(unicodedata.normalize("NFC", _WHITESPACE_PATTERN.sub(" ", str(value))))
    return text.lower() if text.lower() in ("true", "false") else text


def normalize_category(value: object) -> str:
    """Return the comparison key of the category `value`: case-folded NFKC, without a final "." after a letter."""
    key = unicodedata.normalize("NFKC", format_category(value)).casefold()
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


@lru_cache(maxsize=16_384)
def normalize_field_name(name: str) -> str:
    """Return the comparison key of the field `name`. "Loan Amount" becomes "loan_amount"."""
    return re.sub(r"[ _-]+", "_", normalize_category(name))


def format_toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else format_toml_value(key)


def format_toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = [f"{format_toml_key(key)} = {format_toml_value(item)}" for key, item in value.items()]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    # JSON strings and arrays are valid TOML, except that TOML requires U+007F to be escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class ConfigTable(BaseModel):
    """A table of the system file. The docstring of each key is its entry in the JSON Schema and in docs/reference.

    A docstring ends with "Default: ..." if the default value does not show what applies without the key.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in valid_keys:
                hint = format_suggestion(key, valid_keys) or f" Valid keys: {', '.join(valid_keys)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return data


@dataclass(frozen=True)
class Cutoff:
    """The condition that a favourable score satisfies. A `value` of None means the median score of the period."""

    operator: str
    value: float | None

    @property
    def sign(self) -> int:
        """1 if higher scores are favourable, -1 if lower scores are."""
        return 1 if self.operator.startswith(">") else -1

    def is_favourable(self, scores: ArrayLike) -> NDArray[np.bool_]:
        assert self.value is not None, "a median cut-off must be resolved to a number before it is applied"
        margin: NDArray[np.float64] = (np.asarray(scores, dtype=float) - self.value) * self.sign
        return margin >= -SCORE_TOLERANCE if self.operator.endswith("=") else margin > SCORE_TOLERANCE

    def __str__(self) -> str:
        return f"{self.operator} {'median' if self.value is None else f'{self.value:g}'}"


def _parse_category_value(value: object) -> str:
    if isinstance(value, list | dict) or not format_category(value):
        raise ValueError(f'expected a non-empty scalar such as "approved", 1 or true, got {value!r}.')
    return format_category(value)


def parse_cutoff(text: object) -> Cutoff:
    if not (match := re.fullmatch(r"\s*([<>]=?)\s*(median|-?\d*\.?\d+)\s*", str(text))):
        raise ValueError(
            f'{text!r} is not a cut-off. Expected an operator and a threshold, such as "> 0.5", "<= 4" or "> median".'
        )
    return Cutoff(match[1], None if match[2] == "median" else float(match[2]))


def _parse_duration(text: object) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,7})\s*([smhd])|0", str(text).strip())):
        raise ValueError(f'{text!r} is not a duration. Expected an integer and a unit (s, m, h or d), such as "90d".')
    return timedelta(seconds=int(match[1] or 0) * _SECONDS_BY_UNIT[match[2] or "s"])


def format_duration(duration: timedelta) -> str:
    """Return `duration` in system-file notation, in the largest unit that divides it, such as "90d"."""
    seconds = int(duration.total_seconds())
    unit = next(unit for unit, unit_seconds in _SECONDS_BY_UNIT.items() if seconds % unit_seconds == 0)
    return f"{seconds // _SECONDS_BY_UNIT[unit]}{unit}"


def is_email_address(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)*", text, re.ASCII))


def _parse_email_address(text: object) -> str:
    if not is_email_address(str(text)):
        raise ValueError(f"{text!r} is not an email address. Expected an address such as compliance@example.com.")
    return str(text)


def _validate_value_labels(labels: dict[str, str]) -> dict[str, str]:
    """Raise `ValueError` unless values and labels are distinct, since a report could not tell them apart."""
    value_by_label: dict[str, str] = {}
    for value, label in labels.items():
        if not format_category(label):
            raise ValueError(f"the label of {value!r} is empty.")
        if (first_value := value_by_label.setdefault(label, value)) != value:
            raise ValueError(f"{first_value!r} and {value!r} both have the label {label!r}. Labels must be distinct.")
    if len(set(map(normalize_category, labels))) < len(labels):
        raise ValueError(f"each value must have one label, got the values {list(labels)}.")
    return labels


def _build_one_or_many_schema(core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    list_schema = handler(core_schema)
    return {"anyOf": [list_schema, list_schema["items"]]}


OneOrMany = Annotated[
    list[T],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    GetPydanticSchema(get_pydantic_json_schema=_build_one_or_many_schema),
]
CategoryValue = Annotated[str, PlainValidator(_parse_category_value, json_schema_input_type=str | float | bool)]
CategoryValues = OneOrMany[CategoryValue]
FavourableCutoff = Annotated[Cutoff, PlainValidator(parse_cutoff, json_schema_input_type=str)]
Duration = Annotated[timedelta, PlainValidator(_parse_duration, json_schema_input_type=str)]
EmailAddress = Annotated[str, PlainValidator(_parse_email_address, json_schema_input_type=str)]
SingleLineText = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f-\x9f\u2028\u2029]*$", max_length=200)]
LabelByValue = Annotated[dict[str, SingleLineText], AfterValidator(_validate_value_labels)]
