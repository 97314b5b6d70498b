"""The sample of the search, split by subject into the parts that fit, select and confirm."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lookback.analysis import AuditContext, Shard
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.estimated.group_weights import get_group_weights
from lookback.analysis.explanations.sampled_explanations import score_sample
from lookback.analysis.sampling import (
    draw_stratified_sample,
    hash_subjects,
    mark_representative_rows,
    select_sample_rows,
)
from lookback.analysis.scoring.scores import get_active_models, get_model_masks, get_readable_mask
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.alternatives.blinded_model import BlindedModel
from lookback.explainability.matrix_scorer import Matrix
from lookback.records.missing_codes import restore_codes
from lookback.results import Group
from lookback.stats.arrays import BoolArray, FloatArray

_SPLIT_BOUNDARIES = (0, 0.25, 0.6, 1)


class SplitSamples(NamedTuple):
    fit: Shard
    selection: Shard
    confirmation: Shard


@dataclass(frozen=True, eq=False)
class Split:
    """The rows of one split that the model can score, in random order. Each model call is made on first use."""

    model: BlindedModel
    sample: Shard
    rows: Matrix  # blinded
    weights: FloatArray  # with a mean of 1
    decisions: BoolArray  # of the model in use
    labels: FloatArray  # the outcomes, or else `decisions`
    margins: FloatArray  # of the blinded model
    _effects: dict[int, FloatArray] = field(default_factory=dict)
    _challenger_margins: dict[str, FloatArray] = field(default_factory=dict)
    _group_weights: dict[GroupKey, FloatArray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def favourable_weight(self) -> float:
        return float(self.weights[self.decisions].sum())

    def decide_at_same_rate(self, margins: FloatArray) -> BoolArray:
        """Favour the highest `margins`, up to the favourable rate of the model in use. Ties are broken at random."""
        order = np.argsort(-margins, kind="stable")
        weights, decisions = self.weights[order], np.zeros(len(order), bool)
        decisions[order] = np.cumsum(weights) - weights / 2 < self.favourable_weight
        return decisions

    def get_group_weights(self, group: Group) -> FloatArray:
        """Return each row's weight in the rates of `group`."""
        if (key := to_group_key(group)) not in self._group_weights:
            self._group_weights[key] = self.weights * get_group_weights(self.sample, group)
        return self._group_weights[key]

    def rescore_column(self, column: int, values: FloatArray) -> FloatArray:
        """Return the margins with `column` set to `values`. A row that the model then rejects keeps its margin."""
        changed_mask = (values != self.rows[:, column]) & ~np.isnan(values)
        rows, margins = self.rows[changed_mask], self.margins.copy()
        rows[:, column] = values[changed_mask]
        margins[changed_mask] = self.model.compute_margins(rows)
        return np.where(np.isnan(margins), self.margins, margins)

    def compute_effect(self, column: int) -> FloatArray:
        """Return how much higher each margin is than with `column` at its typical value."""
        if column not in self._effects:
            values = np.full(len(self), self.model.find_typical_value(column), float)
            self._effects[column] = self.margins - self.rescore_column(column, values)
        return self._effects[column]

    def compute_challenger_margins(self, challenger: BlindedModel) -> FloatArray:
        """Return the margins of `challenger`. A row that it cannot score keeps its margin."""
        explainer = challenger.explainer
        if (name := explainer.model_name) not in self._challenger_margins:
            inputs = restore_codes(self.sample.system, self.sample.decisions, explainer.null_features)
            margins = challenger.compute_margins(challenger.mask_protected_columns(explainer.scorer.to_matrix(inputs)))
            usable_mask = ~np.isnan(margins) & get_readable_mask(self.sample, name)
            self._challenger_margins[name] = np.where(usable_mask, margins, self.margins)
        return self._challenger_margins[name]


def draw_split_samples(context: AuditContext, model_name: str, size: int, *, has_outcomes: bool) -> SplitSamples:
    """Draw one decision of each of about `size` subjects, and split them by a hash of the subject."""
    is_active = model_name in get_active_models(context)  # a mature cohort may predate the model

    def mark_candidate_rows(shard: Shard) -> BoolArray:
        row_mask = mark_representative_rows(shard) & get_main_target(shard).eligible
        if has_outcomes:
            row_mask &= ~np.isnan(shard.decisions.get_column("outcome"))
        return row_mask & get_model_masks(shard)[model_name] if is_active else row_mask

    sample = draw_stratified_sample(context, "alternatives", size, mark_candidate_rows)
    hashes = hash_subjects(sample, "alternatives-split")
    order = np.argsort(hashes, kind="stable")
    offsets = np.searchsorted(hashes[order], _SPLIT_BOUNDARIES)
    return SplitSamples(*(select_sample_rows(sample, order[start:stop]) for start, stop in pairwise(offsets)))


def score_split(model: BlindedModel, sample: Shard, *, has_outcomes: bool) -> Split:
    assert model.explainer.cutoff is not None
    scored = score_sample(model.explainer, sample)
    rows, weights = model.mask_protected_columns(scored.cases), scored.weights
    margins = model.compute_margins(rows) if model.protected_columns else model.to_margins(scored.scores)
    decisions = model.explainer.cutoff.is_favourable(scored.scores)
    return Split(
        model,
        scored.sample,
        rows,
        weights * len(weights) / (weights.sum() or 1),
        decisions,
        scored.sample.decisions.get_column("outcome") if has_outcomes else decisions.astype(float),
        np.where(np.isnan(margins), np.nanmin(margins, initial=0), margins),
    )


def compute_min_group_size(samples: Sequence[Shard], groups: Sequence[Group]) -> float:
    """Return the smallest effective size of any of `groups` in any of `samples`."""
    weights = [sample.apply_weights(get_group_weights(sample, group)) for sample in samples for group in groups]
    return min(float(max(item.sum(), 0) ** 2 / (np.square(item).sum() or 1)) for item in weights)
