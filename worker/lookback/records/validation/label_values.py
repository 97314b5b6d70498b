"""Rules that compare the category values in a system file with those in all the files of an audit.

The messages quote record values, so they are shown only to the user who supplied the files, and never stored.
"""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from lookback import formatting
from lookback.config.log import Protected
from lookback.config.values import normalize_category
from lookback.errors import InputError
from lookback.records.validation.field_statistics import MAX_DISTINCT_VALUES, FieldStatistics, get_filter_keys

_MAX_LISTED_VALUES = 8
_ANTONYMS = (
    ({"1"}, {"0"}),
    ({"true"}, {"false"}),
    ({"yes"}, {"no"}),
    ({"y"}, {"n"}),
    ({"good"}, {"bad"}),
    ({"approved", "accepted", "granted", "admitted", "hired"}, {"declined", "denied", "rejected", "refused"}),
)


def check_label_values(statistics: FieldStatistics, where: Mapping[str, str]) -> None:
    """Raise `InputError` if the declared labels, groups or `where` values do not match the observed values."""
    _check_favourable_values(statistics)
    check_unambiguous_labels(statistics)
    for name, attribute in statistics.system.protected.items():
        if _has_complete_value_counts(statistics, key := f"protected.{name}"):
            _check_groups(statistics, key, attribute)
    for key, field in get_filter_keys(where).items():
        if (
            normalize_category(where[field])
            and _has_complete_value_counts(statistics, key)
            and not _contains_any_value(statistics, key, [where[field]])
        ):
            raise InputError(_describe_absent_values(statistics, key, "--where", [where[field]]))


def check_unambiguous_labels(statistics: FieldStatistics) -> None:
    """Raise `InputError` if undeclared values do not determine the unfavourable one, as "withdrawn" does not."""
    for name, mapping in statistics.get_label_mappings().items():
        if mapping.is_ambiguous:
            key, ignore_key = f"{name}.field", "decision.ignore" if name == "decision" else "outcome.pending"
            problem = "has several values besides"
            if mapping.has_undecided_value:
                problem = f"has a value that means no {name}, and no unfavourable one, besides"
            raise InputError(
                f"{statistics.value_locations[key]} {problem} {name}.favourable. "
                f"{_describe_values(statistics, key)} List each in {name}.favourable, {name}.unfavourable or "
                f"{ignore_key}."
            )


def _check_favourable_values(statistics: FieldStatistics) -> None:
    for name, mapping in statistics.get_label_mappings().items():
        favourable_values = mapping.table.favourable
        if mapping.has_favourable or not mapping.undeclared_counts:
            continue
        if not _are_antonyms(mapping.undeclared_counts, favourable_values):
            problem = _describe_absent_values(statistics, f"{name}.field", f"{name}.favourable", favourable_values)
            raise InputError(
                f"{problem} Correct it or, if no {name} was favourable, list every value in {name}.unfavourable."
            )


def _are_antonyms(observed_values: Collection[str], favourable_values: Collection[str]) -> bool:
    """Return whether all `observed_values` are known opposites of a favourable value, as "no" is of "yes"."""
    observed = set(map(normalize_category, observed_values))
    favourable = set(map(normalize_category, favourable_values))
    return any(
        (favourable & positive and observed <= negative) or (favourable & negative and observed <= positive)
        for positive, negative in _ANTONYMS
    )


def _check_groups(statistics: FieldStatistics, key: str, attribute: Protected) -> None:
    members = [value for group, values in attribute.groups.items() for value in (group, *values)]
    if members and not _contains_any_value(statistics, key, members):
        problem = _describe_absent_values(statistics, key, f"{key}.groups", members)
        raise InputError(f"{problem} List the values as the log spells them.")
    # The reference group may be absent from a file, so its absence is an error only if a similar spelling occurs.
    reference = attribute.reference or ""
    spellings = {normalize_category(value): value for value in (*statistics.value_counts[key], *attribute.groups)}
    if len(reference) <= 3 or normalize_category(reference) in spellings:
        return
    if close_matches := get_close_matches(normalize_category(reference), spellings, 1, 0.85):
        problem = _describe_absent_values(statistics, key, f"{key}.reference", [reference])
        raise InputError(f"{problem} Did you mean {spellings[close_matches[0]]!r}?")


def _has_complete_value_counts(statistics: FieldStatistics, key: str) -> bool:
    return 0 < len(statistics.value_counts[key]) < MAX_DISTINCT_VALUES


def _contains_any_value(statistics: FieldStatistics, key: str, values: Collection[str]) -> bool:
    return not set(map(normalize_category, values)).isdisjoint(map(normalize_category, statistics.value_counts[key]))


def _describe_absent_values(statistics: FieldStatistics, key: str, option: str, values: Collection[str]) -> str:
    return (
        f"{statistics.value_locations[key]} is never {' or '.join(map(repr, values))}, which {option} names. "
        f"{_describe_values(statistics, key)}"
    )


def _describe_values(statistics: FieldStatistics, key: str) -> str:
    value_counts = statistics.value_counts[key]
    items = [f"{value[:40]!r} ({count:,})" for value, count in value_counts.most_common(_MAX_LISTED_VALUES)]
    if len(value_counts) > _MAX_LISTED_VALUES:
        items.append("others")
    return f"Its values are {formatting.format_list(items)}."
