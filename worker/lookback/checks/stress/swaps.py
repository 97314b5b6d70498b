"""Measures how often a decision changes when only a protected attribute that the model reads is changed."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.categories import RARE_CATEGORY
from lookback.analysis.context import aggregate_shards
from lookback.analysis.contingency import MAX_ATTRIBUTE_GROUPS, Margin, get_contingency_table
from lookback.analysis.features.links import expand_changes, get_attribute_features, get_feature_links
from lookback.analysis.features.perturbation import PerturbationBaseline, compute_perturbation_baseline
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.scoring.scores import (
    MISSING_CUTOFF,
    apply_cutoff,
    get_active_models,
    get_model_cutoff,
    rescore_rows,
)
from lookback.explainability.links import OneHotSet
from lookback.results.details.stress import SwapDetail
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.distribution import Distribution
from lookback.stats.weighted_counts import select_weight_terms

_MAX_TARGET_GROUPS = 10  # the largest groups, which are substituted for each subject's own


def measure_swaps(context: AuditContext, model: str) -> CheckOutput:
    is_challenger = model not in get_active_models(context)
    margins = {margin.attributes[0]: margin for margin in get_contingency_table(context).single_margins}
    inputs = set(get_feature_links(context).add_ancestors(context.models[model].features))
    for attribute, features in get_attribute_features(context).items():
        if inputs.isdisjoint(features):
            continue
        build_measure = partial(RawMeasure, "stress", feature=attribute, model=model)
        baseline, margin = compute_perturbation_baseline(context, model), margins.get(attribute)
        if baseline is None or margin is None or len(_select_target_groups(margin)) < 2:
            if not is_challenger:
                yield build_measure("swap_rate", missing=_describe_missing_input(context, model, attribute))
            continue
        changes, membership = _flag_changed_decisions(baseline, margin, features), get_membership(baseline.sample)
        yield build_measure(
            "swap_rate",
            usable=baseline.usable_proportion * np.mean(~np.isnan(changes)),
            descriptive=is_challenger,
            detail=SwapDetail(len(_select_target_groups(margin))),
            **estimate_overall(context, membership.sum_values(changes)),
        )
        if is_challenger:
            continue
        for metric, values in (("swap_rate", changes), ("swap_gain_rate", changes * ~baseline.favourable_mask)):
            for group, fields in estimate_by_group(context, membership.sum_values(values)):
                if attribute in group and fields["n"]:
                    yield build_measure(metric, group, descriptive=True, **fields)


def _describe_missing_input(context: AuditContext, model: str, attribute: str) -> str:
    if get_model_cutoff(context, model) is None:
        return MISSING_CUTOFF
    if (attribute,) in get_contingency_table(context).oversized_margins:
        return f"bins or groups for {attribute}, which has over {MAX_ATTRIBUTE_GROUPS:,} values"
    return f"scorable decisions on two groups of {attribute}"


def _select_target_groups(margin: Margin) -> list[int]:
    """Return the indices of the largest groups, without the unknown and the pooled one."""
    by_size = np.argsort(-margin.decision_counts, kind="stable").tolist()
    named = [
        index for index in by_size if margin.known_mask[index] and RARE_CATEGORY not in margin.groups[index].values()
    ]
    return named[:_MAX_TARGET_GROUPS]


def _mark_members(shard: Shard, margin: Margin, group_index: int) -> BoolArray:
    return np.asarray((margin.group_codes == group_index)[get_membership(shard).cell_codes])


def _flag_changed_decisions(baseline: PerturbationBaseline, margin: Margin, features: list[str]) -> FloatArray:
    """Return 1 for each sampled row whose decision changes with another group's typical `features`, else 0 or NaN."""
    sample, changes = baseline.sample, np.full(len(baseline.sample), np.nan)
    links = get_feature_links(sample.context)
    sets = [one_hot_set for one_hot_set in links.sets if one_hot_set.members[0] in features]
    levels = [aggregate_shards(sample.context, partial(_count_levels_by_group, margin, item)) for item in sets]
    distributions = {
        name: _count_values_by_group(sample.context, margin, name) for name in features if name not in links.set_members
    }
    for group_index in _select_target_groups(margin):
        rows = np.flatnonzero(~_mark_members(sample, margin, group_index))
        overrides = {
            name: _repeat_typical_value(by_group[group_index], sample.decisions.features[name].dtype, len(rows))
            for name, by_group in distributions.items()
        }
        for one_hot_set, by_group in zip(sets, levels, strict=True):
            overrides |= one_hot_set.decode_levels(np.full(len(rows), _find_mode(by_group[group_index])))
        overrides = expand_changes(sample, rows, overrides)
        decisions = apply_cutoff(baseline.cutoff, rescore_rows(sample, baseline.model, rows, overrides))
        changes[rows] = np.fmax(changes[rows], np.abs(decisions - baseline.favourable_mask[rows]))
    return changes


@statistic
def _count_values_by_group(shard: Shard, margin: Margin, feature: str) -> dict[int, Distribution]:
    """Return the distribution of the values of `feature`, or of its category codes, in each target group."""
    column = shard.decisions.features[feature]
    values = column.array.codes.astype(float) if column.dtype == "category" else column.to_numpy()
    return _tabulate_by_group(shard, margin, values)


def _count_levels_by_group(margin: Margin, one_hot_set: OneHotSet, shard: Shard) -> dict[int, Distribution]:
    levels = one_hot_set.encode_levels(shard.decisions.features)
    return _tabulate_by_group(shard, margin, np.where(np.isinf(levels), np.nan, levels))


def _tabulate_by_group(shard: Shard, margin: Margin, values: FloatArray) -> dict[int, Distribution]:
    masks = ((index, _mark_members(shard, margin, index)) for index in _select_target_groups(margin))
    return {
        index: Distribution.from_values(values[mask], select_weight_terms(shard.weight_terms, mask))
        for index, mask in masks
    }


def _find_mode(distribution: Distribution) -> float:
    return float(distribution.values[distribution.weights.argmax()]) if distribution.size else np.nan


def _repeat_typical_value(distribution: Distribution, dtype: Any, row_count: int) -> Any:
    """Return `row_count` copies of the most frequent category, or of the lower median, which is an observed value."""
    if dtype == "category":
        return pd.Categorical.from_codes(np.full(row_count, int(_find_mode(distribution))), dtype=dtype)
    weights = distribution.cumulative_weights
    median = distribution.values[np.searchsorted(weights, weights[-1] / 2) - 1] if distribution.size else np.nan
    return np.full(row_count, median)
