"""Infers one-hot sets from a sample of the features, and which flags encode a protected attribute."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from lookback.config import System
from lookback.config.values import normalize_field_name
from lookback.explainability.links import OneHotSet, to_flags
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray, IntArray

# The number of rows in which independent flags would have been set together, for flags that never are.
_MIN_EXPECTED_OVERLAP, _MIN_EXPECTED_OVERLAP_WITH_PREFIX = 20, 5
_SEPARATORS = "_=.:- "
_PREFIX_END = re.compile(rf"(?<=[^{re.escape(_SEPARATORS)}])[{re.escape(_SEPARATORS)}]")


def select_flags(features: pd.DataFrame) -> dict[str, FloatArray]:
    """Return the features whose values are all 0, 1 or null."""
    flags = ((str(name), to_flags(column)) for name, column in features.items())
    return {name: values for name, values in flags if not (np.isinf(values).any() or np.isnan(values).all())}


def build_one_hot_set(name: str, members: list[str], features: pd.DataFrame, *, is_declared: bool) -> OneHotSet:
    dtypes = {}
    for member in members:
        if features[member].dtype == "category":
            is_boolean = features[member].array.categories.isin(["true", "false"]).any()
            dtypes[member] = pd.CategoricalDtype(pd.Index(["false", "true"] if is_boolean else ["0", "1"], dtype="str"))
    return OneHotSet(name, members, dtypes, is_declared)


def infer_one_hot_sets(system: System, features: pd.DataFrame) -> list[OneHotSet]:
    """Return the sets among the features that have no `one_hot` key."""
    candidates = [name for name, spec in system.features.items() if spec.one_hot is None and not spec.derived]
    flags = pd.DataFrame(select_flags(features[candidates])) == 1
    reserved_names = {*system.features, *(spec.one_hot for spec in system.features.values())}
    sets = []
    for members in _iter_exclusive_flags(flags):
        name = max(set.intersection(*(set(_list_prefixes(member)) for member in members)), key=len, default="")
        if name in reserved_names or name.lower() in ("", "is", "has", "flag"):
            name = "/".join(members)
        reserved_names.add(name)
        sets.append(build_one_hot_set(name, members, features, is_declared=False))
    return sets


def _list_prefixes(name: str) -> list[str]:
    return [name[: match.start()] for match in _PREFIX_END.finditer(name)]


def _iter_exclusive_flags(flags: pd.DataFrame) -> Iterator[list[str]]:
    """Yield disjoint sets: first by the shortest shared prefix, then among the remaining flags whatever their names."""
    members_by_prefix = defaultdict(list)
    for name in flags:
        for prefix in _list_prefixes(name):
            members_by_prefix[prefix].append(name)
    remaining = dict.fromkeys(flags)
    for prefix in sorted(members_by_prefix, key=len):
        members = [name for name in members_by_prefix[prefix] if name in remaining]
        if len(members) > 1 and flags[members].to_numpy().sum(axis=1).max() == 1:
            counts = flags[members].to_numpy().sum(axis=0)
            if (counts.sum() ** 2 - counts @ counts) / 2 / len(flags) >= _MIN_EXPECTED_OVERLAP_WITH_PREFIX:
                remaining = {name: None for name in remaining if name not in members}
                yield members

    names, values = list(remaining), flags[list(remaining)].to_numpy(np.float32)
    overlaps = values.T @ values
    counts, unused_mask = overlaps.diagonal(), np.ones(len(names), bool)
    for first in np.argsort(-counts, kind="stable").tolist():
        indices = [first]
        for index in np.flatnonzero(unused_mask & unused_mask[first] & (overlaps[first] == 0) & (counts > 0)).tolist():
            set_count = counts[indices].sum()
            is_complement = set_count + counts[index] == len(flags) and counts[index] >= MIN_CELL_SIZE
            is_unlikely = set_count * counts[index] / len(flags) >= _MIN_EXPECTED_OVERLAP
            if (is_unlikely or is_complement) and not overlaps[index, indices].any():
                indices.append(index)
        if len(indices) > 1:
            unused_mask[indices] = False
            yield [names[index] for index in sorted(indices)]


def matches_attribute_name(system: System, name: str, attribute: str) -> bool:
    """Return whether `name` is that of `attribute` or of its field, after any prefix of an encoder such as `cat__`."""
    attribute_names = map(normalize_field_name, (attribute, system.protected[attribute].field or attribute))
    return normalize_field_name(name.rpartition("__")[2]) in attribute_names


def matches_group_name(system: System, name: str, attribute: str, group_keys: Collection[str]) -> bool:
    """Return whether `name` is that of `attribute` followed by one of the normalized `group_keys`, as in sex_Male."""
    return any(
        matches_attribute_name(system, prefix, attribute)
        and normalize_field_name(name.removeprefix(prefix).lstrip(_SEPARATORS)) in group_keys
        for prefix in _list_prefixes(name)
    )


def is_encoding(levels: FloatArray, group_codes: IntArray) -> bool:
    """Return whether the level determines the group, or the group the level. A null or a code of -1 is skipped."""
    row_mask = np.isfinite(levels) & (group_codes >= 0)
    level_codes, group_codes = levels[row_mask].astype(np.intp), group_codes[row_mask]
    level_counts, group_counts = np.bincount(level_codes), np.bincount(group_codes)
    if min((level_counts >= MIN_CELL_SIZE).sum(), (group_counts >= MIN_CELL_SIZE).sum()) < 2:
        return False
    pair_count = np.count_nonzero(np.bincount(level_codes * len(group_counts) + group_codes))
    return pair_count in (np.count_nonzero(level_counts), np.count_nonzero(group_counts))
