"""Simulated drift: the effect on each model of the shifts under `[scenarios]`, with outcomes held fixed."""

from functools import partial

import numpy as np
from scipy import special

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, cache_per_audit, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import find_missing_error_rate_input
from lookback.analysis.cohorts.periods import Cohort, get_mature_cohort
from lookback.analysis.features.links import expand_changes, get_feature_links
from lookback.analysis.proportions import MeasureFields
from lookback.analysis.sampling import draw_uniform_sample, get_weights, hash_rows
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.analysis.scoring.scores import (
    MISSING_CUTOFF,
    MISSING_MODEL,
    clip_to_feature_range,
    compute_model_scores,
    get_model_cutoff,
    list_compared_models,
    rescore_rows,
)
from lookback.analysis.subjects import count_subjects
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.distribution import Distribution
from lookback.stats.two_sample import estimate_ks_distance, estimate_paired_change, tabulate_float32


def measure_scenarios(context: AuditContext) -> CheckOutput:
    for scenario in context.system.scenarios:
        yield from _measure_feature_shifts(context, scenario)
        if not context.models:
            yield RawMeasure("drift", "accuracy_change", scenario=scenario, missing=MISSING_MODEL)
        for model in list_compared_models(context):
            fallback = RawMeasure("drift", "accuracy_change", model=model, scenario=scenario)
            yield from guard_model_measures(context, _measure_model_effects(context, scenario, model), fallback)


def _measure_feature_shifts(context: AuditContext, scenario: str) -> CheckOutput:
    for name, shifted in _tabulate_shifted_features(context, scenario).items():
        logged, subject_count = _tabulate_logged_feature(context, name)
        if logged.size:
            yield RawMeasure(
                "drift",
                "ks",
                feature=name,
                scenario=scenario,
                descriptive=True,
                subject_count=subject_count,
                omit_if_suppressed=True,
                **estimate_ks_distance(shifted, logged),
            )


@statistic
def _tabulate_shifted_features(shard: Shard, scenario: str) -> dict[str, Distribution]:
    return {
        name: tabulate_float32(values, shard.weight_terms) for name, values in _shift_features(shard, scenario).items()
    }


@statistic
def _tabulate_logged_feature(shard: Shard, name: str) -> tuple[Distribution, int]:
    """Return the distribution of a feature over all decisions, and the number of subjects with a value."""
    values = shard.decisions.features[name].to_numpy()
    return tabulate_float32(values, shard.weight_terms), count_subjects(shard, ~np.isnan(values))


def _shift_features(shard: Shard, scenario: str) -> dict[str, FloatArray]:
    """Return the shifted features, and those derived from them. A one-hot set is a category, and never shifts."""
    shifted_columns, set_members = {}, get_feature_links(shard.context).set_members
    for name, shift in shard.system.scenarios[scenario].items():
        if name in set_members:
            continue
        values = shard.decisions.features[name].to_numpy()
        # All scenarios and models share the noise, so that they differ only in their parameters.
        noise = special.ndtri(hash_rows(shard, f"scenario noise {name}")) if shift.noise else 0
        shifted = values * shift.factor * (1 + shift.noise * noise)
        shifted_columns[name] = clip_to_feature_range(shard.system.features[name], values, shifted)
    return expand_changes(shard, np.arange(len(shard)), shifted_columns)


def _measure_model_effects(context: AuditContext, scenario: str, model: str) -> CheckOutput:
    """Use the mature cohort if its outcomes are usable. Otherwise use the audited period, and omit accuracy."""
    build_measure = partial(RawMeasure, "drift", model=model, scenario=scenario)
    cohort = get_mature_cohort(context)
    if missing_input := find_missing_error_rate_input(cohort.context):
        cohort = Cohort(None, context)
    cutoff = get_model_cutoff(cohort.context, model)
    if cutoff is None:
        yield build_measure("accuracy_change", missing=MISSING_CUTOFF)
        return
    sample = _draw_scenario_sample(cohort.context)
    scores = compute_model_scores(sample, model)
    shifted_scores = rescore_rows(sample, model, np.arange(len(sample)), _shift_features(sample, scenario))
    scored_mask = ~np.isnan(scores + shifted_scores)
    before, after = cutoff.is_favourable(scores), cutoff.is_favourable(shifted_scores)
    rate_fields = _estimate_change(sample, before, after, scored_mask)
    yield from cohort.label_output([build_measure("simulated_rate_change", **rate_fields)])
    if missing_input:
        yield build_measure("accuracy_change", missing=missing_input)
        return
    outcomes = sample.decisions.get_column("outcome")
    accuracy_fields = _estimate_change(sample, before == outcomes, after == outcomes, scored_mask & ~np.isnan(outcomes))
    yield from cohort.label_output([build_measure("accuracy_change", population="labelled", **accuracy_fields)])


@cache_per_audit
def _draw_scenario_sample(context: AuditContext) -> Shard:
    return draw_uniform_sample(context, "scenarios", context.system.samples.stress)


def _estimate_change(sample: Shard, before: BoolArray, after: BoolArray, usable_mask: BoolArray) -> MeasureFields:
    design_effect, weights = compute_design_effect(sample.context), get_weights(sample)[usable_mask]
    fields = estimate_paired_change(before[usable_mask], after[usable_mask], design_effect, weights)
    return fields | {"usable": fields["n"] / max(len(sample), 1), "subject_count": count_subjects(sample, usable_mask)}
