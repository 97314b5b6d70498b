"""Looks up a sample's model scores in the shards, so that a remote model is not called twice for the same rows."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from lookback.analysis.context import Shard, aggregate_shards
from lookback.analysis.scoring.scores import compute_model_scores
from lookback.models.base import Scores


@dataclass(frozen=True)
class _KeyedScores:
    scores: pd.Series  # indexed by the decision's key

    def merge(self, other: Self) -> Self:
        return type(self)(pd.concat([self.scores, other.scores]))


def collect_model_scores(sample: Shard, model: str) -> Scores:
    """Return `compute_model_scores(sample, model)`, from the scores that the period's shards have cached."""
    sample_keys = pd.Index(sample.decisions.log["key"])

    def select_scores(shard: Shard) -> _KeyedScores:
        keys = shard.decisions.log["key"].to_numpy()
        sampled_mask = sample_keys.get_indexer(keys) >= 0
        return _KeyedScores(pd.Series(compute_model_scores(shard, model)[sampled_mask], keys[sampled_mask]))

    scores: Scores = aggregate_shards(sample.context, select_scores).scores.reindex(sample_keys).to_numpy()
    return scores
