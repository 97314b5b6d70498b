"""Encoding of one feature into its columns of an input tensor."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config.models import Encoding
from lookback.config.values import normalize_category, to_canonical_text
from lookback.models.base import Column

_NULL_CATEGORY_NAMES = ("", "nan", "none")  # the strings that a null may have become when the encoder was fitted

Mask = NDArray[np.bool_]
# The encoded value of each category code, and the mask of unencodable codes. The last entry (code -1) is for nulls.
LookupTable = tuple[NDArray[Any], Mask]


class FeatureEncoder:
    def __init__(
        self, feature: str, encoding: Encoding, dtype: np.dtype[Any], model_categories: dict[str, list[str]]
    ) -> None:
        """`model_categories` maps each normalized category to its spellings in the graph's encoder nodes."""
        self.feature, self.dtype = feature, dtype
        self.is_text = dtype.kind == "O"
        self.width = len(encoding.one_hot) if encoding.one_hot else 1
        self._encoding, self._model_categories = encoding, model_categories
        # The training categories in a model's file may differ only in letter case, so an exact spelling comes first.
        self._index_by_spelling = {value: index for index, value in enumerate(encoding.one_hot or encoding.codes or ())}
        self._category_indices = {normalize_category(value): index for value, index in self._index_by_spelling.items()}
        self._cached_table: tuple[pd.CategoricalDtype, LookupTable] | None = None

    @property
    def categories(self) -> set[str]:
        """The normalized categories that the model is known to accept."""
        return set(self._category_indices or self._model_categories)

    def encode(self, column: Column) -> tuple[NDArray[Any], Mask]:
        """Return an array of shape (row count, `width`), and the mask of values that `dtype` cannot represent."""
        values, unencodable_mask = self._map_values(column)
        values = values[:, None]
        if self.is_text:
            return values, unencodable_mask
        if self._encoding.one_hot:
            values = values == np.arange(self.width)
        if self._encoding.center or self._encoding.scale != 1:
            values = self._encoding.apply_scaling(values)
        if self.dtype.kind != "f" and values.dtype.kind == "f":
            # A plain cast would convert NaN to an integer and truncate 23.9 to 23.
            in_range = np.abs(values) <= (1 if self.dtype.kind == "b" else np.iinfo(self.dtype).max // 2 * 2)
            values, unencodable_mask = np.where(in_range, np.rint(values), 0), unencodable_mask | ~in_range.all(axis=1)
        return values, unencodable_mask

    def _map_values(self, column: Column) -> tuple[NDArray[Any], Mask]:
        if isinstance(column, pd.Categorical):
            cache_entry = self._cached_table  # read once, because chunks are encoded in concurrent threads
            if cache_entry is None or cache_entry[0] is not column.dtype:
                cache_entry = self._cached_table = column.dtype, self._build_lookup_table(column.categories.tolist())
            codes, (values, unencodable_mask) = column.codes, cache_entry[1]
        elif self.is_text or self._category_indices:  # a numeric feature that the model treats as categorical
            codes, unique_values = pd.factorize(column)
            categories = [to_canonical_text(value) for value in unique_values.tolist()]
            values, unencodable_mask = self._build_lookup_table(categories)
        else:
            return column, np.zeros(len(column), bool)
        codes = codes.astype(np.intp, copy=False)
        return values.take(codes), unencodable_mask.take(codes)

    def _build_lookup_table(self, categories: list[str]) -> LookupTable:
        keys = [normalize_category(category) for category in categories]
        if self.is_text:
            # Encoder nodes are case-sensitive, and the log may use a different case.
            strings = []
            for category, key in zip(categories, keys, strict=True):
                spellings = self._model_categories.get(key, [category])
                strings.append(category if category in spellings else spellings[0])
            null_string = next(
                (self._model_categories[key][0] for key in _NULL_CATEGORY_NAMES if key in self._model_categories), ""
            )
            return np.array([*strings, null_string], object), np.zeros(len(categories) + 1, bool)
        if self._category_indices:
            default_index = -1 if self._encoding.one_hot else np.nan
            values = [
                self._index_by_spelling.get(category, self._category_indices.get(key, default_index))
                for category, key in zip(categories, keys, strict=True)
            ]
        else:
            numeric_strings = pd.Series(keys, dtype=object).replace({"true": "1", "false": "0"})
            values = pd.to_numeric(numeric_strings, errors="coerce").tolist()
        return np.array([*values, np.nan], float), np.append(np.isnan(np.array(values, float)), False)
