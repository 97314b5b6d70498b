"""The linked features that a system file declares: one-hot sets and derived features."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from lookback.config.expressions import Expression
from lookback.config.log import Feature
from lookback.errors import format_suggestion


def get_declared_sets(features: Mapping[str, Feature]) -> dict[str, list[str]]:
    """Return the members of each one-hot set, by its name."""
    members_by_set: dict[str, list[str]] = {}
    for name, feature in features.items():
        if feature.one_hot:
            members_by_set.setdefault(feature.one_hot, []).append(name)
    return members_by_set


def get_declared_expressions(features: Mapping[str, Feature]) -> dict[str, Expression]:
    """Return the expression of each derived feature, after those of its sources. Raise `CycleError` for a cycle."""
    expressions = {name: spec.derived for name, spec in features.items() if isinstance(spec.derived, Expression)}
    order = TopologicalSorter({name: expression.sources for name, expression in expressions.items()}).static_order()
    return {name: expressions[name] for name in order if name in expressions}


def validate_links(features: Mapping[str, Feature]) -> None:
    """Raise `ValueError` for a set or an expression that cannot be applied."""
    for set_name, members in get_declared_sets(features).items():
        if set_name in features:
            raise ValueError(f"features.{members[0]}.one_hot: {set_name!r} is a feature. Give the set another name.")
        if len(members) < 2:
            raise ValueError(f"features.{members[0]}.one_hot: no other feature has one_hot = {set_name!r}.")
    try:
        expressions = get_declared_expressions(features)
    except CycleError as error:
        cycle = error.args[1]
        raise ValueError(f"features.{cycle[0]}.derived depends on itself: {' -> '.join(cycle)}.") from None
    for name, expression in expressions.items():
        for source in expression.sources:
            if source not in features:
                raise ValueError(
                    f"features.{name}.derived: {source!r} is not in [features].{format_suggestion(source, features)}"
                )
            if not features[source].is_numeric:
                raise ValueError(f'features.{name}.derived: {source!r} has type = "category", and must be numeric.')
