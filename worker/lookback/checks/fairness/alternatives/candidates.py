"""The candidates that need no training: dropped, capped and reweighted features, and blends with challengers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lookback.checks.fairness.alternatives.blinded_model import BlindedModel
from lookback.checks.fairness.alternatives.estimates import Comparison, compute_ratio, estimate_loss
from lookback.checks.fairness.alternatives.splits import Split
from lookback.results.alternatives import CandidateKind, ChangeAction, ModelChange
from lookback.stats.arrays import FloatArray

_CAP_QUANTILES: tuple[tuple[ChangeAction, float], ...] = (("cap", 0.9), ("cap", 0.75), ("floor", 0.1), ("floor", 0.25))
_BLEND_WEIGHTS = (0.25, 0.5, 0.75, 1.0)
_MAIN_DRIVER_WEIGHTS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
_WEIGHT_STEP = 0.25
_MAX_REWEIGHTING_STEPS = 12
_MAX_REWEIGHTED_FEATURES = 4
_MIN_STEP_LOSS = 2e-4  # steps that cost less are ranked by their gain alone


@dataclass(frozen=True)
class Candidate:
    """A variant of the model in use. It is a function of the blinded rows only."""

    kind: CandidateKind
    changes: list[ModelChange]  # in addition to the blinding
    compute_margins: Callable[[Split], FloatArray]


def list_drops(model: BlindedModel, columns: Sequence[int]) -> Iterator[Candidate]:
    if model.protected_columns:
        yield _build_reweighting(model, {})
    for column in columns:
        yield _build_reweighting(model, {column: 0})


def list_caps(model: BlindedModel, columns: Sequence[int]) -> Iterator[Candidate]:
    """Yield limits on either tail of each numeric column. A limit at the typical value is left to `list_drops`."""
    for column in filter(model.scorer.numeric_mask.__getitem__, columns):
        limits = dict.fromkeys((action, model.find_quantile(column, level)) for action, level in _CAP_QUANTILES)
        for action, limit in limits:
            if limit is not None and limit != model.find_typical_value(column):
                change = ModelChange(action, limit, model.scorer.feature_names[column])
                yield Candidate("cap", [change], partial(_compute_capped_margins, column, action, limit))


def list_reweightings(
    split: Split, comparison: Comparison, columns: Sequence[int], labels: FloatArray
) -> Iterator[Candidate]:
    """Yield the first column at several weights, the others at half, and the steps of a greedy path on `split`.

    A step lowers the weight that gains the most impact ratio for each unit of loss against `labels`.
    """
    single_weights = [{column: weight} for column in columns[:1] for weight in _MAIN_DRIVER_WEIGHTS]
    single_weights += [{column: 0.5} for column in columns[1:]]
    yield from (_build_reweighting(split.model, weights) for weights in single_weights)

    def evaluate_weights(weights: Mapping[int, float]) -> tuple[float, float]:
        decisions = split.decide_at_same_rate(_compute_reweighted_margins(weights, split))
        return compute_ratio(split, comparison, decisions), estimate_loss(split, decisions, labels).value

    weights: dict[int, float] = {}
    ratio, loss = evaluate_weights(weights)
    for _ in range(_MAX_REWEIGHTING_STEPS):
        steps = [
            weights | {column: weights.get(column, 1) - _WEIGHT_STEP}
            for column in (columns if len(weights) < _MAX_REWEIGHTED_FEATURES else weights)
            if weights.get(column, 1) > 0
        ]
        improvements = [(step, *values) for step in steps if (values := evaluate_weights(step))[0] > ratio]
        if not improvements or ratio >= 1:
            return
        efficiencies = [(item[1] - ratio) / max(item[2] - loss, _MIN_STEP_LOSS) for item in improvements]
        weights, ratio, loss = improvements[int(np.argmax(efficiencies))]
        if weights not in single_weights and list(weights.values()) != [0]:
            yield _build_reweighting(split.model, weights)


def list_blends(challengers: Sequence[BlindedModel]) -> Iterator[Candidate]:
    for challenger in challengers:
        for weight in _BLEND_WEIGHTS:
            change = ModelChange("blend", weight, model=challenger.explainer.model_name)
            yield Candidate("blend", [change], partial(_compute_blended_margins, challenger, weight))


def _build_reweighting(model: BlindedModel, weights: Mapping[int, float]) -> Candidate:
    """Return the candidate that multiplies the effects of some columns by `weights`. A single 0 drops its column."""
    is_drop = list(weights.values()) in ([], [0])
    changes = []
    for column, weight in weights.items():
        feature, typical_value = model.scorer.feature_names[column], model.find_typical_value(column)
        assert typical_value is not None
        origin = model.scorer.decode_value(column, typical_value)
        assert origin is not None
        changes.append(
            ModelChange("drop", origin, feature) if is_drop else ModelChange("reweight", weight, feature, origin)
        )
    return Candidate("drop" if is_drop else "reweight", changes, partial(_compute_reweighted_margins, weights))


def _compute_reweighted_margins(weights: Mapping[int, float], split: Split) -> FloatArray:
    margins = split.margins - sum((1 - weight) * split.compute_effect(column) for column, weight in weights.items())
    # Rounded, because the residue of subtracting an effect would break ties by the dropped feature.
    return np.asarray(margins.round(9))


def _compute_capped_margins(column: int, action: ChangeAction, limit: float, split: Split) -> FloatArray:
    values = split.rows[:, column]
    code_mask = split.model.scorer.mark_special_codes(values[:, None], [column])[:, 0]
    capped_values = np.minimum(values, limit) if action == "cap" else np.maximum(values, limit)
    return split.rescore_column(column, np.where(code_mask, values, capped_values))


def _compute_blended_margins(challenger: BlindedModel, weight: float, split: Split) -> FloatArray:
    return (1 - weight) * split.margins + weight * split.compute_challenger_margins(challenger)
