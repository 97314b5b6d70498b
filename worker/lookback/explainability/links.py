"""Features that cannot change independently: the members of a one-hot set, and a feature derived from others."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config.expressions import Expression
from lookback.config.values import normalize_category
from lookback.models.base import Columns, ModelInputs

NO_MEMBER_LEVEL = "other"
_FLAG_BY_CATEGORY = {"0": 0, "1": 1, "false": 0, "true": 1}
_RELATIVE_TOLERANCE = 1e-3  # a derived value may have been computed before its sources were rounded

_Values = NDArray[np.float64]


def to_flags(column: Any) -> _Values:
    """Return a numeric or categorical `column` as 0 and 1, with NaN for null and infinity for any other value."""
    if column.dtype == "category":
        values = pd.Categorical(column)
        flags = [_FLAG_BY_CATEGORY.get(normalize_category(name), np.inf) for name in values.categories.tolist()]
        return np.asarray(np.array([*flags, np.nan])[values.codes])
    numbers = np.asarray(column, float)
    return np.where((numbers == 0) | (numbers == 1) | np.isnan(numbers), numbers, np.inf)


@dataclass(frozen=True)
class OneHotSet:
    """0/1 features of which at most one is set. A level is the index of that member, or `len(members)` for none."""

    name: str
    members: list[str]
    dtypes: Mapping[str, pd.CategoricalDtype]  # of the categorical members: their spellings of 0 and 1
    is_declared: bool

    @cached_property
    def level_names(self) -> list[str]:
        names = [name.removeprefix(self.name).lstrip("_=.:- ") or name for name in self.members]
        return [*names, "none of these" if NO_MEMBER_LEVEL in map(str.lower, names) else NO_MEMBER_LEVEL]

    def encode_levels(self, inputs: ModelInputs) -> _Values:
        """Return each row's level: NaN if all members are null, and infinity if they are no level."""
        flags = np.column_stack([to_flags(inputs[name]) for name in self.members])
        sums = flags.sum(axis=1)
        conditions = [sums == 1, sums == 0, np.isnan(flags).all(axis=1)]
        return np.select(conditions, [flags.argmax(axis=1), len(self.members), np.nan], np.inf)

    def decode_levels(self, levels: _Values) -> Columns:
        columns: Columns = {}
        for index, name in enumerate(self.members):
            flags = np.where(np.isnan(levels), np.nan, levels == index)
            dtype = self.dtypes.get(name)
            columns[name] = (
                flags if dtype is None else pd.Categorical.from_codes(np.fmax(flags, -1).astype(np.int8), dtype=dtype)
            )
        return columns

    def mark_consistent_rows(self, inputs: ModelInputs) -> NDArray[np.bool_]:
        return ~np.isinf(self.encode_levels(inputs))


@dataclass(frozen=True)
class Derivation:
    """How the logged values of the feature `name` follow from other features."""

    name: str
    expression: Expression
    is_declared: bool
    decimal_count: int | None = None  # None if the logged values are not rounded
    is_truncated: bool = False
    source_codes: Mapping[str, list[float]] = field(default_factory=dict)  # that make the value undefined
    undefined_value: float = np.nan  # logged for a null source or a division by zero

    def evaluate(self, inputs: ModelInputs) -> _Values:
        """Return the unrounded values, with NaN where they are undefined."""
        sources = {name: np.asarray(inputs[name], float) for name in self.expression.sources}
        for name, codes in self.source_codes.items():
            sources[name] = np.where(np.isin(sources[name], codes), np.nan, sources[name])
        return self.expression.evaluate(sources)

    def compute_values(self, inputs: ModelInputs) -> _Values:
        """Return the values as they would be logged."""
        values = self.evaluate(inputs)
        if self.decimal_count is not None:
            scale = 10.0**self.decimal_count
            values = (np.trunc(values * scale * (1 + 1e-12)) if self.is_truncated else np.rint(values * scale)) / scale
        return np.where(np.isnan(values), self.undefined_value, values)

    def mark_consistent_rows(self, inputs: ModelInputs) -> NDArray[np.bool_]:
        step = 0 if self.decimal_count is None else 10.0**-self.decimal_count
        logged, computed = np.asarray(inputs[self.name], float), self.compute_values(inputs)
        # A value halfway between two steps may have been rounded either way.
        is_rounded = np.abs(logged - self.evaluate(inputs)) <= step * 0.501
        return np.asarray(is_rounded | np.isclose(logged, computed, _RELATIVE_TOLERANCE, 1e-9, equal_nan=True))


@dataclass(frozen=True)
class FeatureLinks:
    sets: list[OneHotSet] = field(default_factory=list)
    derivations: list[Derivation] = field(default_factory=list)  # each after those of its sources

    @cached_property
    def set_members(self) -> set[str]:
        return {name for one_hot_set in self.sets for name in one_hot_set.members}

    @cached_property
    def _sources_by_feature(self) -> dict[str, tuple[str, ...]]:
        return {derivation.name: derivation.expression.sources for derivation in self.derivations}

    def list_ancestors(self, feature: str) -> list[str]:
        """Return the features from which `feature` is derived, directly or not."""
        sources = self._sources_by_feature.get(feature, ())
        return list(dict.fromkeys(name for source in sources for name in (source, *self.list_ancestors(source))))

    def add_ancestors(self, features: Collection[str]) -> list[str]:
        return list(dict.fromkeys([*features, *(name for item in features for name in self.list_ancestors(item))]))

    def select_for_model(self, model_features: Collection[str], actionable_features: Collection[str]) -> Self:
        """Return the links that tie an input of a model to another input, or to an actionable feature."""
        anchors = {*model_features, *actionable_features}
        linked_features = [name for name in model_features if not anchors.isdisjoint(self.list_ancestors(name))]
        required_features = set(self.add_ancestors(linked_features))
        inputs = required_features.union(model_features)
        sets = [replace(item, members=[name for name in item.members if name in inputs]) for item in self.sets]
        return type(self)(
            [item for item in sets if len(item.members) > 1],
            [derivation for derivation in self.derivations if derivation.name in required_features],
        )

    def mark_consistent_rows(self, inputs: pd.DataFrame) -> NDArray[np.bool_]:
        consistent_mask = np.ones(len(inputs), bool)
        links: list[OneHotSet | Derivation] = [*self.sets, *self.derivations]
        for link in links:
            consistent_mask &= link.mark_consistent_rows(inputs)
        return consistent_mask

    def update_row(self, row: pd.DataFrame, changes: pd.DataFrame) -> pd.DataFrame:
        """Return the single `row` with `changes`. The linked features that are not in `changes` follow them."""
        columns, changed_names = dict(row.items()), set(changes)
        for one_hot_set in self.sets:
            for level, name in enumerate(one_hot_set.members):
                if name in changes and to_flags(changes[name])[0] == 1:
                    columns |= one_hot_set.decode_levels(np.array([float(level)]))
        columns |= dict(changes.items())
        for derivation in self.derivations:
            if derivation.name not in changes and changed_names.intersection(derivation.expression.sources):
                columns[derivation.name] = derivation.compute_values(columns)
                changed_names.add(derivation.name)
        return pd.DataFrame(columns)
