"""Gives one spelling to the values of a protected attribute that list the same choices, such as "White;Black"."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import pandas as pd

from lookback.config.log import Protected
from lookback.config.values import CHOICE_SEPARATOR, normalize_category
from lookback.records.parsing import columns

_LIST_SEPARATOR = re.compile(r"[;|]")
# These also occur within one choice, as in "Asian/Pacific Islander".
_AMBIGUOUS_SEPARATOR = re.compile(r"[,/+&]| and ")
_JSON_ARRAY = re.compile(r"""\[(?:(?:"[^"]*"|'[^']*'|\d+)(?:, ?|(?=\])))*\]""")
_JSON_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|(\d+)""")


def merge_choice_orders(
    values: pd.Categorical, attribute: Protected, group_by_key: Mapping[str, str | None]
) -> pd.Categorical:
    """Return `values` with each list of choices sorted, so that its spelling is the same in every period.

    `group_by_key` has the group of each declared value, by normalized value, or None if the value means unknown. A list
    that the system file names gets the spelling or the group that it has there.
    """
    names = values.categories.tolist()
    single_keys = {*map(normalize_category, names), *group_by_key}
    declared_names = [*filter(None, [attribute.reference]), *attribute.not_reference, *attribute.labels]
    declared_groups = {normalize_category(name): name for name in declared_names} | dict(group_by_key)
    spelling_counts = Counter(_get_choice_key(_AMBIGUOUS_SEPARATOR.split(key)) for key in single_keys)

    def split_choices(name: str) -> list[str]:
        if _JSON_ARRAY.fullmatch(name):
            return ["".join(groups) for groups in _JSON_ITEM.findall(name)]
        if _LIST_SEPARATOR.search(name):
            return _LIST_SEPARATOR.split(name)
        key = _get_choice_key(choices := _AMBIGUOUS_SEPARATOR.split(name))
        return choices if len(key) > 1 and (key <= single_keys or spelling_counts[key] > 1) else [name]

    group_by_choices = {_get_choice_key(split_choices(key)): group for key, group in declared_groups.items()}

    def get_group(name: str) -> str | None:
        if (choices := split_choices(name)) == [name] or name in attribute.groups:
            return name
        if (key := _get_choice_key(choices)) in group_by_choices:
            return group_by_choices[key]
        groups = (group_by_key.get(normalize_category(choice), choice.strip()) for choice in choices)
        spelling_by_key = {normalize_category(group): group for group in groups if group}
        return CHOICE_SEPARATOR.join(spelling for _, spelling in sorted(spelling_by_key.items())) or None

    return columns.relabel_categories(values, get_group)


def _get_choice_key(choices: Collection[str]) -> frozenset[str]:
    return frozenset(map(normalize_category, choices)) - {""}
