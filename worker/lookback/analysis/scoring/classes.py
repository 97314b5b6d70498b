"""The logged, true and predicted class of each row, as codes of `config.classes.list_classes`. NaN is unknown."""

import numpy as np

from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.scoring.scores import get_model_inputs, get_readable_mask
from lookback.config.classes import get_class_codes
from lookback.models.multiclass import ArgmaxModel
from lookback.records.parsing.columns import map_categories
from lookback.stats.arrays import FloatArray


def find_argmax_model(context: AuditContext, model: str) -> ArgmaxModel | None:
    loaded_model = context.models[model]
    return loaded_model if isinstance(loaded_model, ArgmaxModel) else None


@cache_per_audit
def get_decision_codes(shard: Shard) -> FloatArray:
    code_by_key = get_class_codes(shard.system)
    return map_categories(shard.decisions.log["decision"].array, lambda key: code_by_key.get(key, np.nan))


def get_outcome_codes(shard: Shard) -> FloatArray:
    """Requires `has_outcome_classes`. An outcome that is no class of the decision has the code -1."""
    return shard.decisions.get_column("outcome_class")


@cache_per_audit
def predict_outputs(shard: Shard, model: str) -> FloatArray:
    """Return the index of the largest output of the argmax model `model`."""
    argmax_model = find_argmax_model(shard.context, model)
    assert argmax_model is not None
    return np.where(
        get_readable_mask(shard, model), argmax_model.predict_outputs(get_model_inputs(shard, model)), np.nan
    )


def predict_class_codes(shard: Shard, model: str) -> FloatArray:
    argmax_model, outputs = find_argmax_model(shard.context, model), predict_outputs(shard, model)
    assert argmax_model is not None
    return np.where(np.isnan(outputs), np.nan, argmax_model.class_codes[np.nan_to_num(outputs).astype(np.intp)])
