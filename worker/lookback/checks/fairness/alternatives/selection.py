"""Selects one candidate on the selection split, and tests it on the confirmation split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import ndtr

from lookback.checks.fairness.alternatives.candidates import Candidate
from lookback.checks.fairness.alternatives.estimates import (
    Comparison,
    Loss,
    RatioChange,
    compute_lottery_gain,
    estimate_loss,
    estimate_ratio_change,
)
from lookback.checks.fairness.alternatives.splits import Split
from lookback.results import MIN_CELL_SIZE
from lookback.results.alternatives import CandidateKind
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.multiple_testing import get_critical_value

_MIN_CLOSED_PROPORTION = 0.05  # of the gap between the model's ratio and 1
_MAX_LOSS_OVERSHOOT = 0.01  # of the loss's upper bound beyond the tolerance
_MIN_HARM = 0.02  # the decrease in another group's ratio that counts as making it worse
_AGREEMENT_MARGIN = 2  # in standard errors; a slightly smaller change gains nearly as much, and is confirmed
# A change that is harder to make and to explain must gain more.
_PREFERENCE_BY_KIND: dict[CandidateKind, float] = {"drop": 1, "cap": 0.9, "blend": 0.9, "reweight": 0.8, "refit": 0.65}
# For dropping an input that lowers the accuracy. A refit would gain more by reversing that input's effect.
_HARMFUL_INPUT_PREFERENCE = 3


@dataclass(frozen=True)
class Objective:
    comparison: Comparison
    other_comparisons: Sequence[Comparison]  # none of which may get clearly worse
    has_outcomes: bool  # whether a loss is of accuracy, or else of agreement
    tolerance: float
    confidence: float  # two-sided, of the interval of the gain


@dataclass(frozen=True)
class Evaluation:
    """A candidate's decisions on one split, compared with those of the model in use."""

    candidate: Candidate
    split: Split
    objective: Objective
    decisions: BoolArray
    ratio: RatioChange
    loss: Loss

    @classmethod
    def from_candidate(cls, candidate: Candidate, split: Split, objective: Objective) -> Self:
        decisions = split.decide_at_same_rate(candidate.compute_margins(split))
        ratio = estimate_ratio_change(split, objective.comparison, decisions)
        return cls(candidate, split, objective, decisions, ratio, estimate_loss(split, decisions, split.labels))

    @property
    def is_publishable(self) -> bool:
        """Whether it changes enough decisions that its difference from the model discloses nobody's."""
        changed_count = np.count_nonzero(self.decisions != self.split.decisions)
        return bool(changed_count >= MIN_CELL_SIZE and np.isfinite(self.ratio.gain))

    @property
    def gain_low(self) -> float:
        return self.ratio.gain - get_critical_value(self.objective.confidence) * self.ratio.gain_error

    @property
    def is_material(self) -> bool:
        baseline = self.ratio.baseline
        return self.is_publishable and baseline < 1 and self.ratio.gain >= _MIN_CLOSED_PROPORTION * (1 - baseline)

    def find_rejection(self) -> Literal["gain", "loss", "other_group"] | None:
        """Return the first condition of a confirmation that the candidate fails, or None."""
        loss, tolerance = self.loss, self.objective.tolerance
        if not (self.is_material and self.gain_low > 0):
            return "gain"
        if (
            loss.value > tolerance
            or loss.value + get_critical_value(0.9) * loss.error > tolerance + _MAX_LOSS_OVERSHOOT
        ):
            return "loss"
        if self.gain_low <= compute_lottery_gain(self.split, self.ratio.baseline, loss.value):
            return "gain"
        return "other_group" if self.is_harmful(get_critical_value()) else None

    def is_harmful(self, critical_value: float) -> bool:
        """Return whether another group's disparity grows materially, and by `critical_value` standard errors."""
        comparisons = self.objective.other_comparisons
        changes = (estimate_ratio_change(self.split, comparison, self.decisions) for comparison in comparisons)
        return any(-change.gain > max(_MIN_HARM, critical_value * change.gain_error) for change in changes)


def select_candidate(evaluations: Sequence[Evaluation], expected_labels: FloatArray) -> Candidate | None:
    """Return the candidate with the best gain, discounted for complexity and for the risk of failing confirmation.

    `expected_labels` are the predicted labels of the selection split.
    """
    utilities = [_compute_utility(evaluation, expected_labels) for evaluation in evaluations]
    for index in sorted(range(len(utilities)), key=utilities.__getitem__, reverse=True):
        if utilities[index] > 0 and not evaluations[index].is_harmful(get_critical_value(0.9)):
            return evaluations[index].candidate
    return None


def _compute_utility(evaluation: Evaluation, expected_labels: FloatArray) -> float:
    split, ratio, tolerance = evaluation.split, evaluation.ratio, evaluation.objective.tolerance
    if not evaluation.objective.has_outcomes:
        tolerance -= _AGREEMENT_MARGIN * evaluation.loss.error
    # The best of many observed losses is biased low. The predicted loss has no noise from outcomes.
    loss = (evaluation.loss.value + estimate_loss(split, evaluation.decisions, expected_labels).value) / 2
    lottery_gain = compute_lottery_gain(split, ratio.baseline, loss)
    if not evaluation.is_material or loss > tolerance or ratio.gain <= lottery_gain:
        return 0
    # Each estimate differs from that of the confirmation split by the errors of both. Half of `loss` is observed.
    loss_error, gain_error = max(1.25**0.5 * evaluation.loss.error, 1e-9), max(2**0.5 * ratio.gain_error, 1e-9)
    probability = ndtr((tolerance - loss) / loss_error) * ndtr((evaluation.gain_low - lottery_gain) / gain_error)
    kind, is_more_accurate = evaluation.candidate.kind, loss + get_critical_value() * evaluation.loss.error < 0
    preference = _HARMFUL_INPUT_PREFERENCE if kind == "drop" and is_more_accurate else _PREFERENCE_BY_KIND[kind]
    benefit = ratio.gain + (-loss if is_more_accurate else 0)
    return float(benefit * preference * probability)
