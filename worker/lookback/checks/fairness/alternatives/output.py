"""Turns a search into measures and a series.

Many candidates differ from each other by a few decisions, and the swaps in equal the swaps out. So every figure is
rounded, and no count can be recovered from the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lookback.analysis import CheckOutput, RawMeasure, RawSeries
from lookback.checks.fairness.alternatives.estimates import compute_ratio
from lookback.checks.fairness.alternatives.selection import Evaluation, Objective
from lookback.checks.fairness.alternatives.splits import Split
from lookback.checks.fairness.contrasts import build_measure
from lookback.results import MIN_CELL_SIZE
from lookback.results.alternatives import CandidateSummary, Confirmation, SwapCounts
from lookback.results.details import Detail
from lookback.results.details.alternatives import AlternativeDetail
from lookback.results.series import AlternativeSearchData
from lookback.stats.arrays import FloatArray
from lookback.stats.multiple_testing import get_critical_value

METRIC = "alternative_impact_ratio"


@dataclass(frozen=True)
class SearchRecord:
    objective: Objective
    splits: tuple[Split, Split, Split]  # fit, selection and confirmation
    challenger_names: Sequence[str]
    evaluations: Sequence[Evaluation]  # of every candidate, on the selection split
    held_out: Evaluation | None  # of the selected candidate, on the confirmation split


def build_output(record: SearchRecord) -> CheckOutput:
    """Yield the number of candidates, the impact ratio of a confirmed one, and the series."""
    (group, reference), (fit, selection, confirmation_split) = record.objective.comparison, record.splits
    model, held_out = fit.model, record.held_out
    confirmation = _build_confirmation(record, held_out) if held_out else None
    yield build_measure(
        "alternatives",
        group,
        model=model.explainer.model_name,
        value=len(record.evaluations),
        reference=reference,
        descriptive=True,
        detail=Detail(models=list(record.challenger_names) or None),
    )
    if held_out and confirmation and not confirmation.rejection:
        yield _measure_alternative(record, held_out)
    baseline_ratio = compute_ratio(selection, record.objective.comparison, selection.decisions)
    data = AlternativeSearchData(
        group=group,
        reference=reference,
        model=model.explainer.model_name,
        basis="accuracy" if record.objective.has_outcomes else "agreement",
        tolerance=record.objective.tolerance,
        fit_count=len(fit),
        selection_count=len(selection),
        confirmation_count=len(confirmation_split),
        blinded_features=[model.scorer.feature_names[column] for column in model.protected_columns],
        baseline_ratio=round(baseline_ratio, 2),
        candidate_count=len(record.evaluations),
        candidates=[_summarize_candidate(item) for item in record.evaluations if item.is_publishable],
        confirmation=confirmation,
    )
    yield RawSeries("fairness", "alternative_search", data)


def _measure_alternative(record: SearchRecord, held_out: Evaluation) -> RawMeasure:
    split, ratio, loss, critical_value = held_out.split, held_out.ratio, held_out.loss, get_critical_value()
    accuracy_change, accuracy_change_low, accuracy_change_high = (
        round(sign * critical_value * loss.error - loss.value, 4) if record.objective.has_outcomes else None
        for sign in (0, -1, 1)
    )
    return build_measure(
        METRIC,
        record.objective.comparison.group,
        model=split.model.explainer.model_name,
        value=round(ratio.value, 3),
        low=round(max(ratio.value - critical_value * ratio.value_error, 0), 3),
        high=round(ratio.value + critical_value * ratio.value_error, 3),
        n=len(split),
        reference=record.objective.comparison.reference,
        descriptive=True,
        detail=AlternativeDetail(
            changes=held_out.candidate.changes,
            baseline_ratio=round(ratio.baseline, 3),
            gain_low=round(held_out.gain_low, 3),
            agreement=round(float((split.weights * (held_out.decisions == split.decisions)).mean()), 3),
            accuracy_change=accuracy_change,
            accuracy_change_low=accuracy_change_low,
            accuracy_change_high=accuracy_change_high,
            models=list(record.challenger_names) or None,
        ),
    )


def _summarize_candidate(evaluation: Evaluation) -> CandidateSummary:
    return CandidateSummary(
        kind=evaluation.candidate.kind,
        changes=evaluation.candidate.changes,
        impact_ratio=round(evaluation.ratio.value, 2),
        loss=round(evaluation.loss.value, 3),
    )


def _build_confirmation(record: SearchRecord, held_out: Evaluation) -> Confirmation:
    selected = next(item for item in record.evaluations if item.candidate is held_out.candidate)
    rejection = held_out.find_rejection()
    swaps = [] if rejection else _count_swaps(held_out)
    return Confirmation(candidate=_summarize_candidate(selected), rejection=rejection, swaps=swaps)


def _count_swaps(evaluation: Evaluation) -> list[SwapCounts]:
    split, groups = evaluation.split, evaluation.objective.comparison
    weights = [split.get_group_weights(group) for group in groups]
    other_weights = split.weights - weights[0] - weights[1]
    swap_masks = (evaluation.decisions & ~split.decisions, ~evaluation.decisions & split.decisions)
    return [
        SwapCounts(group, *(_round_count(group_weights[mask]) for mask in swap_masks))
        for group, group_weights in [*zip(groups, weights, strict=True), (None, other_weights)]
        if group or other_weights.sum() >= MIN_CELL_SIZE
    ]


def _round_count(weights: FloatArray) -> int | None:
    """Return the sum of `weights` to the nearest ten, or None if it or their effective number is below ten."""
    total = float(weights.sum())
    is_publishable = total > MIN_CELL_SIZE - 1e-9 and total**2 / (weights**2).sum() > MIN_CELL_SIZE - 1e-9
    return int(round(total, -1)) if is_publishable else None
