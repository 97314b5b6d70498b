"""Scores records where they are read, before the parameters of their period are known.

Each score is stored with a hash of the model's inputs, and is used only for a row whose inputs still have that hash.
The period may yet change a spelling, or show that the model takes a declared code as a null.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from lookback.config import System
from lookback.config.values import normalize_category
from lookback.models.base import Model, Scores
from lookback.period import get_day_start
from lookback.records.chunks import Chunk
from lookback.records.missing_codes import fill_codes
from lookback.records.parsing.columns import map_categories
from lookback.records.partitions import assign_columns
from lookback.records.row_hashes import hash_columns
from lookback.records.rows import select_prefixed_columns
from lookback.stats.arrays import BoolArray
from lookback.stats.hashing import Keys


def match_models(system: System, log: pd.DataFrame) -> dict[str, BoolArray]:
    """Return, for every declared model, the mask of the rows whose `version` or `time` says that it made them."""
    if system.log.model_version:
        versions = log["version"].array
        return {name: map_categories(versions, normalize_category(name).__eq__) == 1 for name in system.models}
    serving = [(index, spec.since) for index, spec in enumerate(system.models.values()) if not spec.challenger]
    model_codes = np.full(len(log), next((index for index, since in serving if since is None), -1))
    for start_date, index in sorted((since, index) for index, since in serving if since):
        model_codes[log["time"] >= get_day_start(start_date, system.timezone).replace(tzinfo=None)] = index
    return {name: model_codes == index for index, name in enumerate(system.models)}


def prescore_chunk(system: System, models: Mapping[str, Model], chunk: Chunk) -> Chunk:
    """Return `chunk` with the scores of the local models that made any of its decisions, and of their challengers."""
    if chunk.kind != "decisions":
        return chunk
    features, code_indices = (select_prefixed_columns(chunk.rows, prefix) for prefix in ("feature", "missing_code"))
    columns: dict[str, Scores | Keys] = {}
    for name, row_mask in match_models(system, chunk.rows).items():
        if (model := models.get(name)) is None or model.is_remote:
            continue
        spec = system.models[name]
        inputs = fill_codes(system, features, code_indices, code_indices.columns if spec.missing_as == "null" else ())
        is_scored = spec.challenger or row_mask.any()
        columns[f"model:score:{name}"] = model.score(inputs) if is_scored else np.full(len(inputs), np.nan)
        columns[f"model:inputs:{name}"] = _hash_inputs(model, inputs) if is_scored else np.zeros(len(inputs), np.uint64)
    return replace(chunk, rows=assign_columns(chunk.rows, **columns))


def score_inputs(model: Model, inputs: pd.DataFrame, log: pd.DataFrame) -> Scores:
    """Return `model.score(inputs)`, with the scores of `prescore_chunk` that `log` has for the same inputs."""
    if f"model:score:{model.name}" not in log:
        return model.score(inputs)
    scores: Scores = log[f"model:score:{model.name}"].to_numpy()
    # A row without a score is tried again, because that is how the model records which features it rejects.
    stale_mask = np.isnan(scores) | (log[f"model:inputs:{model.name}"].to_numpy() != _hash_inputs(model, inputs))
    if stale_mask.any():
        # The model finds those features by changing a row that it accepts, so one is included.
        accepted_rows, stale_rows = np.flatnonzero(~stale_mask)[:1], np.flatnonzero(stale_mask)
        scores = scores.copy()
        scores[stale_rows] = model.score(inputs.take(np.append(accepted_rows, stale_rows)))[len(accepted_rows) :]
    return scores


def _hash_inputs(model: Model, inputs: pd.DataFrame) -> Keys:
    return hash_columns((inputs[name] for name in model.features), len(inputs))
