"""Detects a multiclass model whose outputs stand for other decisions than its `classes` say."""

import json

import numpy as np

from lookback.analysis import AuditContext, Shard, statistic
from lookback.analysis.scoring.classes import get_decision_codes, predict_outputs
from lookback.analysis.scoring.scores import get_model_masks
from lookback.models.multiclass import ArgmaxModel
from lookback.stats.arrays import IntArray

_MIN_AGREEMENT = 0.8


def diagnose_class_order(context: AuditContext, model: ArgmaxModel) -> str | None:
    """Return a hint if assigning each output to its most frequent logged decision reproduces most of the log."""
    counts = _count_decisions_by_output(context, model.name, len(model.class_codes), len(model.classes))
    class_codes = counts.argmax(axis=1)
    unpredicted_mask = ~counts.any(axis=1)
    unused_codes = [code for code in model.class_codes if code not in class_codes[~unpredicted_mask]]
    class_codes[unpredicted_mask] = np.resize(
        unused_codes or model.class_codes[unpredicted_mask], unpredicted_mask.sum()
    )
    is_degenerate = len(set(class_codes)) < len(set(model.class_codes))
    if (
        is_degenerate
        or (class_codes == model.class_codes).all()
        or counts.max(axis=1).sum() < _MIN_AGREEMENT * counts.sum()
    ):
        return None
    classes = json.dumps([model.classes[code] for code in class_codes], ensure_ascii=False)
    return f"The model's outputs are in another order: set classes = {classes}."


@statistic
def _count_decisions_by_output(shard: Shard, model: str, output_count: int, class_count: int) -> IntArray:
    cells = (predict_outputs(shard, model) * class_count + get_decision_codes(shard))[get_model_masks(shard)[model]]
    counts = np.bincount(cells[~np.isnan(cells)].astype(np.intp), minlength=output_count * class_count)
    return counts.reshape(output_count, class_count)
