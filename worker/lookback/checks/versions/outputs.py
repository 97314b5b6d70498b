"""The per-row outputs of the compared models."""

from typing import NamedTuple

import numpy as np

from lookback.analysis import Shard
from lookback.analysis.scoring.scores import apply_cutoff, compute_model_scores, get_model_cutoff
from lookback.analysis.targets import get_main_target
from lookback.stats.arrays import FloatArray, mask_values


class Comparison(NamedTuple):
    models: tuple[str, ...]
    baseline_model: str | None  # None to compare with the log
    has_cutoff: bool  # if true, the outputs are decisions; otherwise they are amounts


def compute_outputs(shard: Shard, model: str | None, *, has_cutoff: bool) -> FloatArray:
    """Return the decisions or amounts of `model`, or the logged ones if it is None. NaN marks a row without one."""
    if model is None:
        return get_main_target(shard).values if has_cutoff else shard.decisions.get_column("amount")
    if not has_cutoff:
        return compute_model_scores(shard, model)
    cutoff = get_model_cutoff(shard.context, model)
    return apply_cutoff(cutoff, compute_model_scores(shard, model)) if cutoff else np.full(len(shard), np.nan)


def compute_common_outputs(shard: Shard, comparison: Comparison) -> dict[str | None, FloatArray]:
    """Return the outputs of the baseline and of each model, with NaN in every row in which any of them has none."""
    outputs = {
        model: compute_outputs(shard, model, has_cutoff=comparison.has_cutoff)
        for model in (comparison.baseline_model, *comparison.models)
    }
    incomplete_mask = np.isnan(sum(outputs.values()))
    return {model: mask_values(values, ~incomplete_mask) for model, values in outputs.items()}
