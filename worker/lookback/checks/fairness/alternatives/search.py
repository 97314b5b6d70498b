"""Runs the search for each group: chooses its records, lists the candidates and reports the confirmed one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lookback.analysis import AuditContext, CheckOutput
from lookback.analysis.cohorts.outcomes import find_missing_error_rate_input
from lookback.analysis.cohorts.periods import Cohort, get_mature_cohort
from lookback.analysis.context import to_group_key
from lookback.analysis.estimated.membership import get_estimated_groups
from lookback.analysis.explanations.explainers import build_explainer, get_active_explainers
from lookback.analysis.scoring.scores import MISSING_CUTOFF, MISSING_MODEL, get_active_models
from lookback.checks.fairness.alternatives.blinded_model import BlindedModel
from lookback.checks.fairness.alternatives.candidates import list_blends, list_caps, list_drops, list_reweightings
from lookback.checks.fairness.alternatives.estimates import Comparison
from lookback.checks.fairness.alternatives.output import METRIC, SearchRecord, build_output
from lookback.checks.fairness.alternatives.refits import list_refits
from lookback.checks.fairness.alternatives.screening import (
    MAX_CHANGED_FEATURES,
    MAX_SCREENED_FEATURES,
    OutcomeModel,
    rank_gap_drivers,
    select_associated_columns,
)
from lookback.checks.fairness.alternatives.selection import Evaluation, Objective, select_candidate
from lookback.checks.fairness.alternatives.splits import (
    Split,
    compute_min_group_size,
    draw_split_samples,
    score_split,
)
from lookback.checks.fairness.contrasts import build_measure
from lookback.results import MIN_CELL_SIZE, Measure
from lookback.stats.multiple_testing import get_bonferroni_confidence
from lookback.stats.native_threads import disable_native_threads

_ALPHA = 0.05  # two-sided, and shared by all searches of an audit
_MAX_OTHER_COMPARISONS = 40
_MAX_REMOTE_SAMPLE_SIZE = 6_000
_REMOTE_BUDGET_PROPORTION = 0.1  # of `max_calls`; the later checks need the rest
# An upper bound on the model calls of one search, if each split fits in one batch. Every split is scored as logged
# and blinded; the fit split for each screened feature; the others for each changed feature and its four caps.
_MAX_PASSES = 3 * 2 + MAX_SCREENED_FEATURES + MAX_CHANGED_FEATURES * (5 + 1)
_LARGEST_SPLIT_PROPORTION = 0.45  # with a margin for the randomness of the sample's size

_MISSING_RECORDS = "a longer period: the search needs about 50 people in each of the two groups, scored by the model"


@dataclass(frozen=True)
class _Splits:
    cohort: Cohort
    has_outcomes: bool
    fit: Split
    selection: Split
    confirmation: Split


def run_searches(context: AuditContext, ratios: Sequence[Measure], other_ratios: Sequence[Measure]) -> CheckOutput:
    """Yield one search for each of the impact `ratios`. No candidate may make one of `other_ratios` clearly worse."""
    explainer = next(iter(get_active_explainers(context).values()), None)
    if explainer is None or explainer.cutoff is None:
        yield build_measure(METRIC, missing=MISSING_CUTOFF if explainer else MISSING_MODEL)
        return
    model, challengers = BlindedModel(context, explainer), list(_load_challengers(context))
    size, limiting_model = _get_sample_size(context, [model, *challengers], len(ratios))
    largest_ratios = sorted(other_ratios, key=lambda ratio: -(ratio.n or 0))[:_MAX_OTHER_COMPARISONS]
    other_comparisons = list(map(_to_comparison, largest_ratios))
    splits_by_basis: dict[bool, _Splits] = {}
    for comparison in map(_to_comparison, ratios):
        if (splits := _find_splits(context, model, size, comparison, splits_by_basis)) is None:
            missing = _MISSING_RECORDS
            if size < context.decision_count:
                key = f"models.{limiting_model}.max_calls or batch" if limiting_model else "samples.alternatives"
                missing = f"a higher {key}: the search's sample has too few people in one of the two groups"
            yield build_measure(METRIC, comparison.group, missing=missing)
            continue
        settings = context.system.alternatives
        objective = Objective(
            comparison,
            [
                other
                for other in other_comparisons
                if other != comparison and _is_comparable(splits.cohort.context, other)
            ],
            splits.has_outcomes,
            settings.tolerance if splits.has_outcomes else round(1 - settings.min_agreement, 12),
            get_bonferroni_confidence(_ALPHA, len(ratios)),
        )
        yield from splits.cohort.label_output(build_output(_run_search(splits, objective, challengers)))


def _run_search(splits: _Splits, objective: Objective, challengers: Sequence[BlindedModel]) -> SearchRecord:
    fit, selection, comparison = splits.fit, splits.selection, objective.comparison
    screened_columns = select_associated_columns(fit, comparison)
    columns = rank_gap_drivers(fit, comparison, screened_columns)
    if splits.has_outcomes:
        with disable_native_threads():
            outcome_model = OutcomeModel.from_outcomes(fit, columns)
        fit_labels, selection_labels = map(outcome_model.predict_probabilities, (fit, selection))
    else:
        outcome_model, fit_labels, selection_labels = OutcomeModel.from_decisions(fit), fit.labels, selection.labels
    candidates = [
        *list_drops(fit.model, columns),
        *list_caps(fit.model, columns),
        *list_blends(challengers),
        *list_reweightings(fit, comparison, columns, fit_labels),
        *list_refits(fit, comparison, screened_columns, outcome_model),
    ]
    evaluations = [Evaluation.from_candidate(candidate, selection, objective) for candidate in candidates]
    selected = select_candidate(evaluations, selection_labels)
    return SearchRecord(
        objective,
        (fit, selection, splits.confirmation),
        [challenger.explainer.model_name for challenger in challengers],
        evaluations,
        Evaluation.from_candidate(selected, splits.confirmation, objective) if selected else None,
    )


def _find_splits(
    context: AuditContext, model: BlindedModel, size: int, comparison: Comparison, cache: dict[bool, _Splits]
) -> _Splits | None:
    """Return the splits of the mature cohort if its outcomes give an accuracy, or else those of the audited period.

    Return None if neither has enough subjects in both groups. `cache` is keyed by `_Splits.has_outcomes`.
    """
    for cohort, has_outcomes in ((get_mature_cohort(context), True), (Cohort(None, context), False)):
        if has_outcomes and find_missing_error_rate_input(cohort.context):
            continue
        if not _is_comparable(cohort.context, comparison):
            continue
        if has_outcomes not in cache:
            samples = draw_split_samples(cohort.context, model.explainer.model_name, size, has_outcomes=has_outcomes)
            if compute_min_group_size(samples, comparison) < MIN_CELL_SIZE:
                continue
            scored_splits = (score_split(model, sample, has_outcomes=has_outcomes) for sample in samples)
            cache[has_outcomes] = _Splits(cohort, has_outcomes, *scored_splits)
        splits = cache[has_outcomes]
        scored_samples = [split.sample for split in (splits.fit, splits.selection, splits.confirmation)]
        if compute_min_group_size(scored_samples, comparison) >= MIN_CELL_SIZE:
            return splits
    return None


def _is_comparable(context: AuditContext, comparison: Comparison) -> bool:
    """Return whether both groups may have figures in `context`, which may be an earlier cohort."""
    return context.suppressed_groups.isdisjoint(map(to_group_key, comparison)) and all(
        name in get_estimated_groups(context, attribute).names
        for group in comparison
        for attribute, name in group.items()
        if attribute in context.system.estimated
    )


def _load_challengers(context: AuditContext) -> Iterator[BlindedModel]:
    for name, spec in context.system.models.items():
        is_challenger = spec.challenger and name not in get_active_models(context)
        if is_challenger and (explainer := build_explainer(context, name)) and explainer.sign:
            yield BlindedModel(context, explainer)


def _get_sample_size(
    context: AuditContext, models: Sequence[BlindedModel], search_count: int
) -> tuple[int, str | None]:
    """Return the size of the sample, and the name of the remote model whose call budget limits it, if one does."""
    sizes: list[tuple[int, str | None]] = [(context.system.samples.alternatives, None)]
    for model in models:
        if model.scorer.is_remote:
            spec = context.system.models[name := model.explainer.model_name]
            calls_per_pass = int(spec.max_calls * _REMOTE_BUDGET_PROPORTION / (_MAX_PASSES * search_count))
            size = int(calls_per_pass * spec.batch / _LARGEST_SPLIT_PROPORTION)
            sizes.append((size, name))
            if "alternatives" not in context.system.samples.model_fields_set:
                sizes.append((_MAX_REMOTE_SAMPLE_SIZE, None))
    return min(sizes, key=lambda pair: pair[0])


def _to_comparison(ratio: Measure) -> Comparison:
    assert ratio.group is not None
    assert ratio.reference is not None
    return Comparison(ratio.group, ratio.reference)
