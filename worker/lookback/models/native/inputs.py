"""Mapping of declared features to the columns of a booster, and construction of its input matrix."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.config.models import Encoding
from lookback.config.values import format_toml_key, normalize_category
from lookback.errors import InputError, format_suggestion
from lookback.models.base import Columns, get_row_count
from lookback.models.encoding import FeatureEncoder
from lookback.models.native.booster import Booster, CategoryError, ColumnDeclaration

_NULL_LEVEL = "nan"  # the suffix of the column that `get_dummies(dummy_na=True)` adds


class ColumnSource(NamedTuple):
    """The origin of one column of a model, or of several adjacent ones for a feature with `encode.one_hot`."""

    feature: str
    level: str | None = None  # for an indicator column, the key of its category


class ColumnMatcher:
    """Matches a model's column names to features: exactly, then by key, and then as `feature_category`."""

    def __init__(self, names_by_feature: Mapping[str, Iterable[str]], category_features: Iterable[str]) -> None:
        self._features, self._category_features = set(names_by_feature), set(category_features)
        self._features_by_key = defaultdict[str, list[str]](list)
        for feature, names in names_by_feature.items():
            for key in set(map(normalize_column_name, names)):
                self._features_by_key[key].append(feature)

    def find_sources(self, column_name: str) -> list[ColumnSource]:
        if column_name in self._features:
            return [ColumnSource(column_name)]
        key = normalize_column_name(column_name)
        if key in self._features_by_key:
            return list(map(ColumnSource, self._features_by_key[key]))
        for separator in reversed(list(re.finditer("_", key))):
            prefix, level = key[: separator.start()], key[separator.end() :]
            if features := self._category_features.intersection(self._features_by_key.get(prefix, ())):
                return [ColumnSource(feature, re.sub(r"^(\d+)\.0$", r"\1", level)) for feature in sorted(features)]
        return []


def normalize_column_name(name: object) -> str:
    """Return a key for matching names. LightGBM replaces each space with "_"."""
    return re.sub(r"[ -]", "_", normalize_category(name))


class MatrixBuilder:
    def __init__(self, model_name: str, booster: Booster, system: System) -> None:
        self._model_name, self._booster = model_name, booster
        self._system, self._spec = system, system.models[model_name]
        self._sources = self._match_features_to_columns()
        self.column_features = self._list_column_features(self._sources)
        self.features = list(dict.fromkeys(self.column_features))
        if unread_features := sorted(self._spec.encode.keys() - self.features):
            raise self._build_error(
                f"the model does not read {unread_features[0]}. Remove encode.{unread_features[0]}."
            )
        self.unencodable_features: set[str] = set()
        self._encoders: dict[int, FeatureEncoder] = {}  # by first column
        self._lenient_columns: set[int] = set()  # those in which an unseen category is a null
        self._indicators: dict[str, dict[str, list[int]]] = {}  # the indicator columns, by feature and level
        self._create_encoders(self._get_training_categories())
        self._is_zero_missing = booster.is_zero_missing(self._list_indicator_columns())

    def get_categories(self, feature: str) -> set[str]:
        categories = set(self._indicators.get(feature, ()))
        return categories.union(
            *(encoder.categories for encoder in self._encoders.values() if encoder.feature == feature)
        )

    def build_matrix(self, columns: Columns) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the input matrix, and the mask of the rows with a value that the model cannot take."""
        row_count = get_row_count(columns)
        transposed = np.empty((self._booster.column_count, row_count), self._booster.dtype)
        unencodable_mask = np.zeros(row_count, bool)
        with np.errstate(over="ignore"):
            for start, encoder in self._encoders.items():
                values, invalid_mask = encoder.encode(columns[encoder.feature])
                transposed[start : start + encoder.width] = values.T
                if start not in self._lenient_columns and invalid_mask.any():
                    unencodable_mask |= invalid_mask
                    self.unencodable_features.add(encoder.feature)
        for feature, columns_by_level in self._indicators.items():
            categorical = pd.Categorical(columns[feature])
            categories = [*categorical.categories.tolist(), _NULL_LEVEL]
            column_by_code = np.array([self._find_indicator_column(feature, category) for category in categories])
            for column in chain.from_iterable(columns_by_level.values()):
                transposed[column] = (column_by_code == column)[categorical.codes]
        if self._is_zero_missing:
            transposed[transposed == 0] = np.nan
        if (infinite_mask := np.isinf(transposed)).any():
            unencodable_mask |= infinite_mask.any(axis=0)
            self.unencodable_features.update(np.array(self.column_features)[infinite_mask.any(axis=1)].tolist())
            transposed[infinite_mask] = np.nan
        return np.ascontiguousarray(transposed.T), unencodable_mask

    def _find_indicator_column(self, feature: str, category: str) -> int:
        """Return the column that is 1 for `category`, or -1. Among those of its level, prefer its exact spelling."""
        columns = self._indicators[feature].get(normalize_column_name(category), [-1])
        names, suffix = self._booster.column_names or [], f"_{category}".replace(" ", "_")
        return next((column for column in columns if names[column].replace(" ", "_").endswith(suffix)), columns[0])

    def _list_indicator_columns(self) -> list[int]:
        """Return the columns that are always 0 or 1."""
        columns = [column for levels in self._indicators.values() for items in levels.values() for column in items]
        for start, encoder in self._encoders.items():
            encoding = self._get_encoding(encoder.feature)
            if encoding.one_hot and (encoding.center, encoding.scale) == (0, 1):
                columns += range(start, start + encoder.width)
        return columns

    def _get_encoding(self, feature: str) -> Encoding:
        return self._spec.encode.get(feature) or Encoding()

    def _get_width(self, source: ColumnSource) -> int:
        one_hot = None if source.level is not None else self._get_encoding(source.feature).one_hot
        return len(one_hot) if one_hot else 1

    def _list_column_features(self, sources: list[ColumnSource]) -> list[str]:
        return [source.feature for source in sources for _ in range(self._get_width(source))]

    def _match_features_to_columns(self) -> list[ColumnSource]:
        features, names = self._spec.features or list(self._system.features), self._booster.column_names or []
        for name, input_features in self._spec.inputs.items():
            if name not in names:
                raise self._build_error(f"inputs: the model has no column {name!r}.{format_suggestion(name, names)}")
            if len(input_features) != 1 or input_features[0] not in self._system.features:
                raise self._build_error(f"inputs.{name} must be one of [features], got {input_features}.")
        positional_sources = list(map(ColumnSource, features))
        width = len(positional_features := self._list_column_features(positional_sources))
        if not names:
            if width != self._booster.column_count:
                raise self._build_error(
                    f"the model has {self._booster.column_count} unnamed columns, got {width} from its features. "
                    "Set `features` in column order, and `encode` for each feature that was one-hot encoded."
                )
            return positional_sources

        matcher = ColumnMatcher(
            {feature: (feature, self._system.get_feature_field(feature)) for feature in features},
            (feature for feature in features if not self._system.features[feature].is_numeric),
        )
        # Explicit `features` give the order of columns with other names, unless a column's name contradicts it.
        is_positional = (self._spec.features and not self._spec.inputs and width == len(names)) and all(
            not (matches := matcher.find_sources(name)) or any(source.feature == feature for source in matches)
            for name, feature in zip(names, positional_features, strict=True)
        )
        sources = []
        for name in names:
            matches = list(map(ColumnSource, self._spec.inputs.get(name, ()))) or matcher.find_sources(name)
            if len(matches) != 1:
                if is_positional:
                    return positional_sources
                reason = (
                    f"matches several features: {', '.join(source.feature for source in matches)}."
                    if matches
                    else f"is not in [features].{format_suggestion(name, features)}"
                )
                raise self._build_error(
                    f"the model's column {name!r} {reason} Set inputs.{format_toml_key(name)} to its feature."
                )
            if self._get_width(matches[0]) > 1:
                raise self._build_error(f"the model reads {name!r} as one column. Remove one_hot from its encode.")
            sources += matches
        return sources

    def _get_training_categories(self) -> dict[int, list[Any]]:
        declarations = []
        for source in self._sources:
            encoding, is_numeric = self._get_encoding(source.feature), self._system.features[source.feature].is_numeric
            is_category = not is_numeric and source.level is None and not encoding.one_hot
            declarations += [ColumnDeclaration(is_category, encoding.codes)] * self._get_width(source)
        try:
            return self._booster.get_categories(declarations)
        except CategoryError as error:
            feature = self.column_features[error.column]
            raise self._build_error(
                f"the category codes of {feature} are unknown, because {error}. "
                f"Set encode.{format_toml_key(feature)} = {{ codes = [...] }} to the training column's "
                "cat.categories, in their order."
            ) from None

    def _create_encoders(self, categories_by_column: Mapping[int, list[Any]]) -> None:
        column = 0
        for source in self._sources:
            feature, encoding = source.feature, self._get_encoding(source.feature)
            if source.level is not None:
                self._indicators.setdefault(feature, {}).setdefault(source.level, []).append(column)
            else:
                self._validate_code_order(feature, encoding.codes or [], categories_by_column.get(column, []))
                if column in categories_by_column and not (encoding.codes or encoding.one_hot):
                    encoding = Encoding.model_construct(codes=categories_by_column[column])
                    if self._booster.is_unseen_category_null:
                        self._lenient_columns.add(column)
                numbers = pd.to_numeric(pd.Series(encoding.one_hot or encoding.codes, dtype=object), errors="coerce")
                if self._system.features[feature].is_numeric and numbers.isna().any():
                    raise self._build_error(
                        f'the model reads {feature} as categories, so features.{feature} needs type = "category".'
                    )
                self._encoders[column] = FeatureEncoder(feature, encoding, self._booster.dtype, {})
            column += self._get_width(source)

    def _validate_code_order(self, feature: str, codes: list[str], training_categories: list[Any]) -> None:
        """`codes` may rename the training categories, but not reorder them."""
        declared_keys, keys = (list(map(normalize_category, values)) for values in (codes, training_categories))
        if declared_keys != keys and sorted(declared_keys) == sorted(keys):
            raise self._build_error(
                f"encode.{feature}.codes lists the file's own categories in another order. Remove the key."
            )

    def _build_error(self, message: str) -> InputError:
        return InputError(f"models.{self._model_name}: {message}")
