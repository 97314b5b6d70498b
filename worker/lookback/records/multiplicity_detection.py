"""Recognizes a field that looks like a count or a sampling weight, by its name and its values."""

import json
import re
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.errors import InputError
from lookback.records.batch import Fields, extract_fields
from lookback.records.declared_fields import get_declared_fields
from lookback.records.parsing import columns

MultiplicityKind = Literal["count", "weight"]

_UNITS = "(applicants|applications|candidates|cases|decisions|obs|observations|people|persons|records|rows)"
_UNIT = "(applicant|application|candidate|case|decision|head|obs|person|record|row)"
_NAME_PATTERNS: dict[MultiplicityKind, re.Pattern[str]] = {
    "count": re.compile(
        rf"n|cnt|counts?|freq|frequency|(freq|frequency|f)(weight|wt)|(n|no|num|number|count|total)?(of)?{_UNITS}"
        rf"|({_UNIT}|{_UNITS})(count|cnt)"
    ),
    "weight": re.compile(
        r"(sample|sampling|samp|survey|svy|design|case|record|row|person|per|household|hh|final|fnl|p|ipw?)?"
        r"(weights?|wt|wgt|wght)|ipw|pwgtp|wtfinl"
    ),
}
_SAMPLE_SIZE = 50_000  # values of one field
_MIN_VALID_PROPORTION = 0.9
_MIN_ROW_NUMBER_COUNT = 10  # fewer consecutive integers may be counts by chance
_BODY_WEIGHT_NAMES = ("weight", "wt")
_BODY_WEIGHT_MEDIANS = (40, 250)  # in kilograms or pounds
_MAX_BODY_WEIGHT_VARIATION = 0.35  # the standard deviation over the mean


def classify_multiplicity_field(name: str, values: NDArray[np.float64]) -> MultiplicityKind | None:
    """Return the key of [log] that the field probably belongs under. `values` is NaN where it is not a number."""
    kind, numbers = classify_field_name(name), values[values >= 0]
    if kind is None or len(numbers) < max(_MIN_VALID_PROPORTION * len(values), 1):
        return None
    if kind == "weight":
        return None if np.ptp(numbers) == 0 or _is_body_weight(name, numbers) else kind
    is_row_number = len(np.unique(numbers)) == len(numbers) == np.ptp(numbers) + 1 >= _MIN_ROW_NUMBER_COUNT
    is_integral = np.mean(numbers == np.rint(numbers)) >= _MIN_VALID_PROPORTION
    return kind if is_integral and (numbers != 1).any() and not is_row_number else None


@lru_cache(maxsize=16_384)
def classify_field_name(name: str) -> MultiplicityKind | None:
    """Return the kind that `name` suggests, whatever its case and separators."""
    return next((kind for kind, pattern in _NAME_PATTERNS.items() if pattern.fullmatch(_strip_name(name))), None)


def _strip_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_body_weight(name: str, values: NDArray[np.float64]) -> bool:
    low, high = _BODY_WEIGHT_MEDIANS
    has_body_values = low <= np.median(values) <= high and values.std() < _MAX_BODY_WEIGHT_VARIATION * values.mean()
    return _strip_name(name) in _BODY_WEIGHT_NAMES and bool(has_body_values)


class MultiplicityTracker:
    """Collects the first values of each undeclared field whose name suggests a count or a weight."""

    def __init__(self, system: System) -> None:
        self._log = system.log
        self._declared_keys = set(map(normalize_field_name, get_declared_fields(system).values()))
        self.values_by_field: dict[str, NDArray[np.float64]] = {}

    def observe_fields(self, fields: Fields) -> None:
        if self._log.count or self._log.weight:
            return
        names = [
            name
            for name in fields.names
            if (kind := classify_field_name(name)) and getattr(self._log, kind) is None
            if normalize_field_name(name) not in self._declared_keys
            if len(self.values_by_field.get(name, ())) < _SAMPLE_SIZE
        ]
        if names:
            candidates = extract_fields(fields.batch[:_SAMPLE_SIZE], names)
            for name in names:
                self._add_values(name, columns.parse_numbers(candidates[name], self._log.decimal)[0])

    def merge(self, other: "MultiplicityTracker") -> None:
        for name, values in other.values_by_field.items():
            self._add_values(name, values)

    def find_unused_fields(self) -> dict[str, MultiplicityKind]:
        """Return the kind of each field whose values also look like one."""
        kinds = {name: classify_multiplicity_field(name, values) for name, values in self.values_by_field.items()}
        return {name: kind for name, kind in sorted(kinds.items()) if kind}

    def _add_values(self, name: str, values: NDArray[np.float64]) -> None:
        self.values_by_field[name] = np.append(self.values_by_field.get(name, ()), values)[:_SAMPLE_SIZE]


def check_unused_multiplicity_fields(tracker: MultiplicityTracker) -> None:
    """Raise `InputError` if an undeclared field looks like a count or a weight."""
    for name, kind in tracker.find_unused_fields().items():
        meaning = "how many decisions each record stands for" if kind == "count" else "a sampling weight"
        raise InputError(
            f"The field {name!r} is not in the system file, but it looks like {meaning}. If it is, set log.{kind} = "
            f"{json.dumps(name, ensure_ascii=False)}. If it is not, set log.{kind} = false."
        )
