"""Counts and recodes categorical columns whose rows are in several partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.config import System
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.records.parsing import columns

CodeCounts = NDArray[np.intp]  # of the nulls, and then of each category


@dataclass(frozen=True)
class Recoding:
    """Maps the codes of one categorical type to those of another."""

    lookup_table: NDArray[np.signedinteger]  # the last element is for null
    dtype: pd.CategoricalDtype

    @classmethod
    def from_function(
        cls, dtype: pd.CategoricalDtype, codes: NDArray[np.intp], recode: Callable[[pd.Categorical], pd.Categorical]
    ) -> Self:
        """Tabulate what `recode` returns for a categorical with each of the distinct `codes`."""
        recoded = recode(pd.Categorical.from_codes(codes, dtype=dtype, validate=False))
        lookup_table = np.full(len(dtype.categories) + 1, -1, recoded.codes.dtype)
        lookup_table[codes] = recoded.codes
        return cls(lookup_table, recoded.dtype)

    def recode_values(self, values: pd.Categorical) -> pd.Categorical:
        return pd.Categorical.from_codes(self.lookup_table.take(values.codes), dtype=self.dtype, validate=False)


def recode_columns(rows: pd.DataFrame, recodings: Mapping[str, Recoding]) -> pd.DataFrame:
    columns_by_name = {name: column.values for name, column in rows.items()}
    recoded = {name: recoding.recode_values(columns_by_name[name]) for name, recoding in recodings.items()}
    return pd.DataFrame(columns_by_name | recoded, rows.index, copy=False)


def get_categorical_dtypes(rows: pd.DataFrame) -> dict[str, pd.CategoricalDtype]:
    return {name: dtype for name, dtype in rows.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)}


def count_codes(values: pd.Categorical, row_mask: NDArray[np.bool_] | None = None) -> CodeCounts:
    codes = values.codes if row_mask is None else values.codes[row_mask]
    return np.bincount(codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)


def plan_spellings(
    system: System, column_name: str, dtype: pd.CategoricalDtype, counts: CodeCounts, spellings: Sequence[str] = ()
) -> Recoding:
    """Return the recoding that gives equivalent categories one spelling, and drops those without a count.

    A declared spelling is preferred to one of `spellings`, and that to the most frequent one.
    """
    prefix, _, name = column_name.partition(":")
    codes = np.flatnonzero(counts) - 1

    def unify_spellings(values: pd.Categorical) -> pd.Categorical:
        preferred = [*spellings, *_list_declared_spellings(system, prefix, name)]
        values = columns.unify_spellings(values, preferred, counts[codes + 1].astype(float))
        return _sort_groups(system, name, values) if prefix == "group" else values

    return Recoding.from_function(dtype, codes, unify_spellings)


def _list_declared_spellings(system: System, prefix: str, name: str) -> list[str]:
    if prefix == "group":
        spec = system.protected[name]
        return [*filter(None, [spec.reference]), *spec.bin_labels, *spec.groups, UNKNOWN_GROUP]
    if prefix == "decision" and system.decision:
        return [*system.decision.favourable, *system.decision.unfavourable]
    return list(system.models) if prefix == "version" else []


def _sort_groups(system: System, attribute: str, values: pd.Categorical) -> pd.Categorical:
    """Return `values` with the declared groups first, and with UNKNOWN_GROUP last and in place of nulls."""
    spec = system.protected[attribute]
    names = dict.fromkeys([*spec.bin_labels, *spec.groups, *values.categories])
    known = [name for name in names if name in values.categories and name != UNKNOWN_GROUP]
    return values.set_categories([*known, UNKNOWN_GROUP]).fillna(UNKNOWN_GROUP).remove_unused_categories()
