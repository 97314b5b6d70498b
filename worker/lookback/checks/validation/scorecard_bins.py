"""The distribution of a characteristic over the bins of the scorecard in use."""

from typing import Protocol, cast, runtime_checkable

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard, statistic
from lookback.analysis.sampling import mark_representative_rows
from lookback.analysis.scoring.scores import get_active_models, get_null_features
from lookback.analysis.self_weighting import get_max_weight
from lookback.analysis.summaries.column_summaries import ColumnSummary, summarize_features
from lookback.models.base import ModelInputs
from lookback.records.missing_codes import restore_codes
from lookback.stats.weighted_counts import WeightedCounts, select_weight_terms


@runtime_checkable
class _BinnedModel(Protocol):
    def assign_bins(self, feature: str, features: ModelInputs) -> pd.Categorical: ...


def summarize_bins(context: AuditContext, sides: list[AuditContext], feature: str) -> list[ColumnSummary] | None:
    """Summarize `feature` on each of `sides` by bin, or return None unless the most used model has bins for it."""
    name = next(iter(get_active_models(context)), None)
    if name is None or not isinstance(model := context.models[name], _BinnedModel):
        return None
    if feature not in context.models[name].features:
        return None
    null_features, summaries = get_null_features(context, name), []
    labels = _assign_bins(context.create_empty_shard(), model, feature, null_features).categories
    for side in sides:
        weights = _count_bins(side, name, feature, null_features).weights
        counts = pd.Series(np.rint(weights / get_max_weight(side)).astype(np.int64), labels)
        summaries.append(ColumnSummary(max(summarize_features(side)[feature].row_count, int(counts.sum())), counts))
    return summaries


def _assign_bins(shard: Shard, model: _BinnedModel, feature: str, null_features: frozenset[str]) -> pd.Categorical:
    return model.assign_bins(feature, restore_codes(shard.system, shard.decisions, null_features))


@statistic
def _count_bins(shard: Shard, model_name: str, feature: str, null_features: frozenset[str]) -> WeightedCounts:
    model = cast(_BinnedModel, shard.context.models[model_name])
    bins, row_mask = _assign_bins(shard, model, feature, null_features), mark_representative_rows(shard)
    codes = bins.codes[row_mask].astype(np.intp) + 1  # 0 is no bin
    weight_terms = select_weight_terms(shard.weight_terms, row_mask)
    return WeightedCounts.from_codes(codes, len(bins.categories) + 1, weight_terms)[1:]
