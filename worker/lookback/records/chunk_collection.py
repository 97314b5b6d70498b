"""Collects the chunks of a log, and gives them common categories and outcome labels."""

from collections import Counter, defaultdict
from itertools import chain

import numpy as np
import pandas as pd

from lookback import spill
from lookback.config import System
from lookback.config.classes import get_class_codes, has_outcome_classes
from lookback.records.categories import Recoding, get_categorical_dtypes, recode_columns
from lookback.records.chunks import Chunk, get_max_row_count
from lookback.records.kinds import Kind
from lookback.records.label_mapping import LabelMapping
from lookback.records.multi_select import merge_choice_orders
from lookback.records.multiplicity import get_repeat_counts
from lookback.records.parsing import columns
from lookback.records.partitions import assign_columns, map_partitions
from lookback.records.rows import get_category_labels


class ChunkCollection:
    """The rows of chunks by kind. Those beyond the first `shard_rows` are spilled."""

    def __init__(self, system: System, shard_rows: int) -> None:
        self.system = system
        self.frames: dict[Kind, list[pd.DataFrame]] = defaultdict(list)
        self.field_names: set[str] = set()  # of the decisions
        self._shard_rows = shard_rows
        self._row_counts = Counter[Kind]()
        self._value_counts = {"decision": Counter[str](), "outcome": Counter[str]()}

    def add_chunk(self, chunk: Chunk) -> None:
        rows = chunk.rows
        if chunk.kind == "decisions":
            self.field_names |= chunk.field_names
        for name in self._value_counts.keys() & set(rows.columns):
            self._value_counts[name].update(columns.count_categories(rows[name].array, get_repeat_counts(rows)))
        is_spilled = self._row_counts[chunk.kind] >= get_max_row_count(self._shard_rows, len(rows.columns))
        self._row_counts[chunk.kind] += len(rows)
        self.frames[chunk.kind].append(spill.store_value(rows) if is_spilled else rows)
        spill.release_pages()

    def get_label_mappings(self) -> dict[str, LabelMapping]:
        """Return the mapping of the "decision" and of the "outcome", which inline and separate outcomes share."""
        tables = {"decision": self.system.decision, "outcome": self.system.outcome}
        return {name: LabelMapping(self.system, t, self._value_counts[name]) for name, t in tables.items() if t}

    def pop_frames(self, kind: Kind) -> list[pd.DataFrame]:
        """Remove and return the frames of `kind`, with equal dtypes and with labels for the outcomes."""
        frames = self.frames.pop(kind)
        mapping = self.get_label_mappings().get("outcome")
        dtypes = [get_categorical_dtypes(rows) for rows in frames]
        recodings = {name: self._merge_categories(name, [frame[name] for frame in dtypes]) for name in dtypes[0]}

        def convert_frame(index: int) -> pd.DataFrame:
            rows = recode_columns(frames[index], {name: recoding[index] for name, recoding in recodings.items()})
            return _label_outcomes(self.system, rows, mapping)

        return map_partitions(convert_frame, range(len(frames)))

    def _merge_categories(self, column_name: str, dtypes: list[pd.CategoricalDtype]) -> list[Recoding]:
        """Return a recoding from each of `dtypes` to one type that has the categories of all."""
        names = list(dict.fromkeys(chain.from_iterable(dtype.categories.tolist() for dtype in dtypes)))
        categories = pd.Index(names, dtype="str")
        merged = pd.Categorical.from_codes(np.append(np.arange(len(names)), -1), categories, validate=False)
        prefix, _, name = column_name.partition(":")
        if prefix == "group" and not (attribute := self.system.protected[name]).bins:
            merged = merge_choice_orders(merged, attribute, get_category_labels(column_name, self.system))
        if len(dtypes) == 1:
            return [Recoding(merged.codes, merged.dtype)]
        indices = (np.append(categories.get_indexer(dtype.categories), -1) for dtype in dtypes)
        return [Recoding(merged.codes[category_indices], merged.dtype) for category_indices in indices]


def _label_outcomes(system: System, rows: pd.DataFrame, mapping: LabelMapping | None) -> pd.DataFrame:
    if mapping is None:
        return rows.assign(outcome=np.nan)
    values = rows["outcome"].array
    labels = mapping.map_values(values)
    if has_outcome_classes(system):
        class_codes = get_class_codes(system)
        codes = columns.map_categories(values, lambda key: class_codes.get(key, -1))
        rows = assign_columns(rows, outcome_class=np.where(labels >= 0, codes, np.nan))
    return rows.assign(outcome=labels)
