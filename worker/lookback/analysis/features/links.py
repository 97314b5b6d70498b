"""The linked features of a period, declared or inferred, and the propagation of changes along them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lookback.analysis.cohorts.periods import load_reference
from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.features.derivations import fit_derivation, infer_derivations
from lookback.analysis.features.one_hot_sets import (
    build_one_hot_set,
    infer_one_hot_sets,
    is_encoding,
    matches_attribute_name,
    matches_group_name,
    select_flags,
)
from lookback.analysis.sampling import draw_uniform_sample
from lookback.analysis.scoring.special_codes import keep_codes, list_numeric_codes
from lookback.config.links import get_declared_expressions, get_declared_sets
from lookback.config.values import normalize_field_name
from lookback.explainability.links import Derivation, FeatureLinks, OneHotSet
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.records.missing_codes import restore_codes
from lookback.stats.arrays import IntArray

SAMPLE_SIZE = 5_000
_MIN_PERIOD_SIZE = 200  # the links of a smaller period come from the reference, if that is larger
_MIN_APPLIED_AGREEMENT = 0.9  # a declared link that fewer rows obey is wrong, and is not applied


class LinkAgreement(NamedTuple):
    link: OneHotSet | Derivation
    consistent_count: int
    row_count: int


@cache_per_audit
def list_link_agreements(context: AuditContext) -> list[LinkAgreement]:
    """Return every declared or inferred link, with the number of sampled decisions that obey it."""
    system, sample = context.system, _draw_link_sample(context)
    inputs = restore_codes(system, sample.decisions)
    codes = {name: list_numeric_codes(sample, name) for name, spec in system.features.items() if spec.is_numeric}
    links: list[OneHotSet | Derivation] = [
        *(
            build_one_hot_set(name, members, inputs, is_declared=True)
            for name, members in get_declared_sets(system.features).items()
        ),
        *infer_one_hot_sets(system, inputs),
        *infer_derivations(system, inputs, codes),
        *(
            fit_derivation(name, expression, inputs, codes, is_declared=True)
            for name, expression in get_declared_expressions(system.features).items()
        ),
    ]
    return [LinkAgreement(link, int(link.mark_consistent_rows(inputs).sum()), len(inputs)) for link in links]


@cache_per_audit
def get_feature_links(context: AuditContext) -> FeatureLinks:
    agreements = list_link_agreements(context)
    links = [link for link, count, row_count in agreements if count >= _MIN_APPLIED_AGREEMENT * row_count]
    return FeatureLinks(
        [link for link in links if isinstance(link, OneHotSet)],
        [link for link in links if isinstance(link, Derivation)],
    )


@cache_per_audit
def get_attribute_features(context: AuditContext) -> dict[str, list[str]]:
    """Return, for each protected attribute, the features that hold it or that encode it as flags."""
    system, decisions, links = context.system, _draw_link_sample(context).decisions, get_feature_links(context)
    flags = select_flags(decisions.features.drop(columns=list(links.set_members)))
    levels = [one_hot_set.encode_levels(decisions.features) for one_hot_set in links.sets]
    features_by_attribute = {}
    for attribute, column in decisions.groups.items():
        groups = np.where(column == UNKNOWN_GROUP, -1, column.array.codes).astype(np.intp)
        group_keys = set(map(normalize_field_name, column.array.categories))
        names = set(system.get_source_features(attribute))
        names.update(
            name
            for name, values in flags.items()
            if is_encoding(values, groups) or matches_group_name(system, name, attribute, group_keys)
        )
        for one_hot_set, values in zip(links.sets, levels, strict=True):
            if (
                not names.isdisjoint(one_hot_set.members)
                or matches_attribute_name(system, one_hot_set.name, attribute)
                or is_encoding(values, groups)
            ):
                names.update(one_hot_set.members)
        features_by_attribute[attribute] = [name for name in system.features if name in names]
    return features_by_attribute


def expand_changes(shard: Shard, rows: IntArray, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `changes` to the features of `rows`, with codes held constant and derived features following.

    A derived feature moves by as much as its expression does, so an unchanged row keeps its logged value.
    """
    features = shard.decisions.features
    propagated = {
        name: values if isinstance(values, pd.Categorical) else keep_codes(shard, name, rows, values)
        for name, values in changes.items()
    }
    for derivation in get_feature_links(shard.context).derivations:
        name, sources = derivation.name, derivation.expression.sources
        if not propagated.keys().isdisjoint(sources):
            logged = {source: features[source].to_numpy()[rows] for source in sources}
            differences = derivation.compute_values(logged | propagated) - derivation.compute_values(logged)
            values = features[name].to_numpy()[rows] + np.nan_to_num(differences)
            propagated[name] = keep_codes(shard, name, rows, values)
    return propagated


@cache_per_audit
def _draw_link_sample(context: AuditContext) -> Shard:
    reference = load_reference(context) if context.decision_count < _MIN_PERIOD_SIZE else None
    if reference and reference.context.decision_count > context.decision_count:
        has_all_features = len(reference.features) == len(context.system.features)
        context = reference.context if has_all_features or not context.decision_count else context
    return draw_uniform_sample(context, "links", SAMPLE_SIZE)
