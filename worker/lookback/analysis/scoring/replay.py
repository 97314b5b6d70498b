"""Counts the logged decisions that a model reproduces, allowing for the rounding of logged outputs and inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.sampling import draw_uniform_sample, hash_rows, select_sample_rows
from lookback.analysis.scoring.classes import find_argmax_model, get_decision_codes, predict_class_codes
from lookback.analysis.scoring.rounding import (
    Bounds,
    Precision,
    compute_unrounded_bounds,
    count_matches_by_mode,
    drop_zeros_and_nans,
    infer_precision,
)
from lookback.analysis.scoring.sampled_scores import collect_model_scores
from lookback.analysis.scoring.scores import (
    apply_cutoff,
    compute_model_scores,
    get_active_models,
    get_model_cutoff,
    get_model_masks,
    rescore_rows,
)
from lookback.analysis.targets import get_main_target
from lookback.models.base import Model, Scores, get_batch_size
from lookback.stats.arrays import BoolArray, FloatArray, IntArray, filter_rows

_PRECISION_SAMPLE_SIZE = 10_000
_PILOT_SAMPLE_SIZE = 10_000  # mismatches on which the number of rounding attempts is determined
_PILOT_PURPOSE = "replay mismatches"
_MIN_DISTINCT_VALUES = 10  # a feature with fewer is a count or a grade, and was not rounded
_MAX_ROUNDING_ATTEMPTS = 128  # each scores one random rounding error and its negation
_DISCRETE_COLUMNS = ("decision", "class")
_MIN_CLASS_AGREEMENT = 0.8  # below this, a matching score would hide outputs that stand for other classes
_MAX_STALLED_ATTEMPTS = 12  # consecutive attempts without a new match


@dataclass(frozen=True)
class ReplayResult:
    column: str  # the logged value that is compared: "score", "amount", "decision" or "class"
    compared_count: int  # the decisions that have both that value and a score from the model
    match_count: int
    rounding_match_count: int  # the matches that need inputs which only round to the logged ones


class _Comparison(NamedTuple):
    """What a model's outputs are compared with."""

    model: str
    column: str
    precision: Precision
    is_truncated: bool


@cache_per_audit
def replay_decisions(context: AuditContext, model: str) -> ReplayResult | None:
    """Replay all decisions of the active `model`. Return None if only decisions are logged and it has no cut-off."""
    if find_argmax_model(context, model):
        return _replay_classes(context, model)
    column = _select_column(context, model, _count_logged_values(context, model))
    return _replay_column(context, model, column) if column else None


def _replay_classes(context: AuditContext, model: str) -> ReplayResult:
    """Compare the argmax with the logged class. If the logged score matches more often, the others are overrides."""
    replays = [_replay_column(context, model, "class")]
    has_overrides = (
        _MIN_CLASS_AGREEMENT * replays[0].compared_count <= replays[0].match_count < replays[0].compared_count
    )
    if has_overrides and _count_logged_values(context, model)["score"]:
        replays.append(_replay_column(context, model, "score"))
    return max(replays, key=lambda replay: replay.match_count)


def _replay_column(context: AuditContext, model: str, column: str) -> ReplayResult:
    comparison = _infer_comparison(context, model, column)
    compared_count, mismatch_count = _count_mismatches(context, comparison)
    rounding_match_count = _count_rounding_matches(context, comparison, mismatch_count) if mismatch_count else 0
    match_count = compared_count - mismatch_count + rounding_match_count
    return ReplayResult(comparison.column, compared_count, match_count, rounding_match_count)


def sample_compared_decisions(context: AuditContext, model: str, column: str) -> tuple[Shard, FloatArray]:
    """Return a sample of the decisions of `model` that have a value in `column`, and those values."""
    sample = _draw_output_sample(context, model, column)
    return sample, _get_logged_values(sample, column)


def sample_replayed_values(context: AuditContext, model: str, column: str) -> tuple[Scores, Scores]:
    """Return the scores of `model` and the logged values of `column`, for a sample of the compared decisions."""
    sample, logged = sample_compared_decisions(context, model, column)
    predicted = collect_model_scores(sample, model)
    scored_mask = ~np.isnan(predicted)
    return predicted[scored_mask], logged[scored_mask]


def matches_logged_value(shard: Shard, model: str, row: int, predicted: float) -> bool:
    """Return whether the score or amount logged in `row` is consistent with `predicted`. True if it has neither.

    If the period has no other decision, the precisions are inferred from this row's own values.
    """
    context, decision = shard.context, select_sample_rows(shard, slice(row, row + 1))
    deciding_model = next((name for name, mask in get_model_masks(decision).items() if mask[0]), None)
    counts = _count_logged_values(context, deciding_model) if deciding_model else _count_non_null(decision, slice(None))
    column = _select_column(context, model, counts)
    if column is None or column == "decision" or np.isnan(logged := _get_logged_values(decision, column)).all():
        return True

    is_only_decision = context.decision_count == 1
    if is_only_decision and logged[0] in (0, 1):
        precision = Precision(0.01)  # alone, a probability of 0 would look unrounded, and one of 1 rounded to integers
    else:
        precision = (
            _infer_output_precision(context, deciding_model, column) if deciding_model else infer_precision(logged)
        )
    if any(count_matches_by_mode(logged, np.array([predicted]), precision)):
        return True

    outputs = np.array([predicted])
    if input_precisions := _infer_input_precisions(context, model, 1 if is_only_decision else _MIN_DISTINCT_VALUES):
        rng, rows = context.create_rng("rounded inputs"), np.zeros(_MAX_ROUNDING_ATTEMPTS, np.intp)
        rescored = _score_with_rounding_errors(decision, model, rows, input_precisions, lambda _: rng.random(len(rows)))
        outputs = np.append(outputs, rescored)
    low, high = compute_unrounded_bounds(logged, precision, is_truncated=False)
    return bool((outputs <= high).any() and (outputs >= low).any())


def _infer_comparison(context: AuditContext, model: str, column: str) -> _Comparison:
    if column in _DISCRETE_COLUMNS:
        return _Comparison(model, column, Precision(), is_truncated=False)
    precision = _infer_output_precision(context, model, column)
    rounded_count, truncated_count = _count_matches_by_mode(context, model, column, precision)
    return _Comparison(model, column, precision, is_truncated=truncated_count > rounded_count)


def _select_column(context: AuditContext, model: str, value_counts: Mapping[str, int]) -> str | None:
    """Return the most informative column that has values, by `value_counts`, and that `model` can be compared with."""
    columns = ["score", "decision", "amount"] if get_model_cutoff(context, model) else ["score", "amount"]
    return next((column for column in columns if value_counts[column]), None)


def _get_logged_values(shard: Shard, column: str) -> FloatArray:
    if column == "class":
        return get_decision_codes(shard)
    return get_main_target(shard).values if column == "decision" else shard.decisions.get_column(column)


def _get_output_model(context: AuditContext, model: str, column: str) -> Model | None:
    """Return the model whose score is compared with `column`, or None if that is `model` itself."""
    argmax_model = find_argmax_model(context, model)
    return argmax_model and (argmax_model.class_model if column == "class" else argmax_model.probability_model)


@cache_per_audit
def _compute_compared_scores(shard: Shard, model: str, column: str) -> Scores:
    if column == "class":
        return predict_class_codes(shard, model)
    if output_model := _get_output_model(shard.context, model, column):
        return rescore_rows(shard, model, np.arange(len(shard)), {}, output_model)
    return compute_model_scores(shard, model)


def _count_non_null(shard: Shard, rows: BoolArray | slice) -> dict[str, int]:
    return {
        column: int(np.count_nonzero(~np.isnan(_get_logged_values(shard, column))[rows]))
        for column in ("score", "decision", "amount")
    }


@statistic
def _count_logged_values(shard: Shard, model: str) -> dict[str, int]:
    return _count_non_null(shard, get_model_masks(shard)[model])


@cache_per_audit
def _draw_output_sample(context: AuditContext, model: str, column: str) -> Shard:
    def select_logged(shard: Shard) -> BoolArray:
        return np.asarray(get_model_masks(shard)[model] & ~np.isnan(_get_logged_values(shard, column)))

    return draw_uniform_sample(context, "logged precision", _PRECISION_SAMPLE_SIZE, select_logged)


def _infer_output_precision(context: AuditContext, model: str, column: str) -> Precision:
    return infer_precision(_get_logged_values(_draw_output_sample(context, model, column), column))


@cache_per_audit
def _infer_input_precisions(context: AuditContext, model: str, min_distinct_values: int) -> dict[str, Precision]:
    """Return the precision of each `number` input of `model` that looks rounded."""
    features = draw_uniform_sample(context, "logged precision", _PRECISION_SAMPLE_SIZE).decisions.features
    precisions = {}
    for name in context.models[model].features:
        if context.system.features[name].type == "number":
            values = drop_zeros_and_nans(features[name].to_numpy())
            if len(np.unique(values)) >= min_distinct_values and (precision := infer_precision(values)) != Precision():
                precisions[name] = precision
    return precisions


@statistic
def _count_matches_by_mode(shard: Shard, model: str, column: str, precision: Precision) -> tuple[int, int]:
    row_mask = get_model_masks(shard)[model]
    logged, predicted = (
        filter_rows(_get_logged_values(shard, column), row_mask),
        filter_rows(_compute_compared_scores(shard, model, column), row_mask),
    )
    return count_matches_by_mode(logged, predicted, precision)


def _get_match_bounds(shard: Shard, comparison: _Comparison) -> Bounds:
    """Return the range of outputs that match each row's logged value."""
    logged = _get_logged_values(shard, comparison.column)
    if comparison.column in _DISCRETE_COLUMNS:
        return Bounds(logged, logged)
    return compute_unrounded_bounds(logged, comparison.precision, is_truncated=comparison.is_truncated)


def _convert_to_outputs(context: AuditContext, comparison: _Comparison, scores: Scores) -> Scores:
    cutoff = get_model_cutoff(context, comparison.model) if comparison.column == "decision" else None
    return apply_cutoff(cutoff, scores) if cutoff else scores


@cache_per_audit
def _mark_mismatches(shard: Shard, comparison: _Comparison) -> BoolArray:
    """Return the mask of the model's decisions that do not match on their inputs as logged."""
    outputs = _convert_to_outputs(
        shard.context, comparison, _compute_compared_scores(shard, comparison.model, comparison.column)
    )
    low, high = _get_match_bounds(shard, comparison)
    return get_model_masks(shard)[comparison.model] & ((outputs < low) | (outputs > high))


@statistic
def _count_mismatches(shard: Shard, comparison: _Comparison) -> tuple[int, int]:
    """Return the number of compared decisions, and the number of mismatches among them."""
    sums = _compute_compared_scores(shard, comparison.model, comparison.column) + _get_logged_values(
        shard, comparison.column
    )
    compared_mask = get_model_masks(shard)[comparison.model] & ~np.isnan(sums)
    return int(np.count_nonzero(compared_mask)), int(np.count_nonzero(_mark_mismatches(shard, comparison)))


def _count_rounding_matches(context: AuditContext, comparison: _Comparison, mismatch_count: int) -> int:
    """Return how many mismatches match for some inputs that round to the logged ones.

    A pilot sample determines the number of attempts. Every other mismatch then gets up to that many.
    """
    model = comparison.model
    if not _infer_input_precisions(context, model, _MIN_DISTINCT_VALUES):
        return 0
    pilot = draw_uniform_sample(
        context, _PILOT_PURPOSE, _PILOT_SAMPLE_SIZE, lambda shard: _mark_mismatches(shard, comparison)
    )
    scores = (
        _compute_compared_scores(pilot, model, comparison.column)
        if find_argmax_model(context, model)
        else collect_model_scores(pilot, model)
    )
    search = _RoundingSearch(pilot, comparison, scores)
    weight, decision_count, stalled_count = mismatch_count / len(pilot), get_active_models(context)[model], 0
    while search.attempt_count < _MAX_ROUNDING_ATTEMPTS and stalled_count < _MAX_STALLED_ATTEMPTS:
        # If rounding is the cause, the true inputs are one more draw, which lies beyond 2t others about once in t.
        if weight * len(search.unmatched) > 2 * decision_count / (search.attempt_count + 1):
            break
        stalled_count = 0 if search.run_attempt() else stalled_count + 1
    if len(pilot) == mismatch_count:
        return search.match_count
    max_pilot_hash = float(hash_rows(pilot, _PILOT_PURPOSE).max())
    return search.match_count + _search_outside_pilot(context, comparison, max_pilot_hash, search.attempt_count)


@statistic
def _search_outside_pilot(shard: Shard, comparison: _Comparison, max_pilot_hash: float, attempt_count: int) -> int:
    row_mask = _mark_mismatches(shard, comparison) & (hash_rows(shard, _PILOT_PURPOSE) > max_pilot_hash)
    scores = _compute_compared_scores(shard, comparison.model, comparison.column)[row_mask]
    search = _RoundingSearch(select_sample_rows(shard, row_mask), comparison, scores)
    for _ in range(attempt_count):
        search.run_attempt()
    return search.match_count


class _RoundingSearch:
    """Rescores mismatches with random rounding errors in their inputs, until the output reaches the logged value."""

    def __init__(self, mismatches: Shard, comparison: _Comparison, scores: Scores) -> None:
        self.unmatched = mismatches
        self.attempt_count = self.match_count = 0
        self._comparison = comparison
        outputs = _convert_to_outputs(mismatches.context, comparison, scores)
        low, high = _get_match_bounds(mismatches, comparison)
        # An output that passes the logged value is a match too, so the far bound is dropped.
        self._bounds = Bounds(np.where(outputs > high, -np.inf, low), np.where(outputs > high, high, np.inf))
        if comparison.column == "class":  # codes have no order
            self._bounds = Bounds(low, high)

    def run_attempt(self) -> int:
        """Rescore the unmatched rows, and return the number of new matches."""
        self.attempt_count += 1
        shard, model, purpose = self.unmatched, self._comparison.model, f"rounded inputs {self.attempt_count}"
        if not len(shard):
            return 0
        precisions = _infer_input_precisions(shard.context, model, _MIN_DISTINCT_VALUES)
        scores = _score_with_rounding_errors(
            shard,
            model,
            np.arange(len(shard)),
            precisions,
            lambda name: hash_rows(shard, f"{purpose} {name}"),
            _get_output_model(shard.context, model, self._comparison.column),
        )
        outputs = _convert_to_outputs(shard.context, self._comparison, scores)
        unmatched_mask = np.logical_not(self._bounds.contains(outputs).any(axis=0))
        if new_match_count := len(shard) - int(np.count_nonzero(unmatched_mask)):
            self.unmatched = select_sample_rows(shard, unmatched_mask)
            self._bounds = Bounds(self._bounds.low[unmatched_mask], self._bounds.high[unmatched_mask])
            self.match_count += new_match_count
        return new_match_count


def _score_with_rounding_errors(
    shard: Shard,
    model: str,
    rows: IntArray,
    precisions: Mapping[str, Precision],
    draw_uniform: Callable[[str], FloatArray],
    output_model: Model | None = None,
) -> Scores:
    """Return two rows of scores: with a random rounding error in each input, and with the negated errors.

    `draw_uniform` takes a feature's name, and returns a number in [0, 1) for each of `rows`.
    """
    values, errors = {}, {}
    for name, precision in precisions.items():
        values[name] = shard.decisions.features[name].to_numpy()[rows]
        # Half of the errors are at the bounds, where a smooth model has its extremes. A tree's may lie between them.
        errors[name] = (4 * draw_uniform(name) - 2).clip(-1, 1) * precision.get_steps(values[name]) / 2
    scores, signs = np.empty((2, len(rows))), np.array([[1], [-1]])
    batch_size = get_batch_size(len(shard.context.models[model].features), 2)
    for start in range(0, len(rows), batch_size):
        batch = slice(start, start + batch_size)
        changes = {name: (values[name][batch] + signs * errors[name][batch]).ravel() for name in precisions}
        scores[:, batch] = rescore_rows(shard, model, np.tile(rows[batch], 2), changes, output_model).reshape(2, -1)
    return scores
