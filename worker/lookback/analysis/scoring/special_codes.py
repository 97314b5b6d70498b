"""Holds special codes constant, and infers whether a model receives the declared ones as logged or as nulls."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.analysis.sampling import draw_uniform_sample
from lookback.analysis.scoring.rounding import count_matches_by_mode, infer_precision
from lookback.models.base import extract_columns, take_rows
from lookback.models.multiclass import ARGMAX_CUTOFF, ArgmaxModel
from lookback.records.missing_codes import list_missing_codes, parse_numeric_codes, restore_codes
from lookback.records.undeclared_codes import get_undeclared_codes
from lookback.stats.arrays import BoolArray, FloatArray, IntArray

_SAMPLE_SIZE, _REMOTE_SAMPLE_SIZE = 500, 50
_MAX_SEPARATE_FEATURES = 50  # for which the choice is made one by one; the others share one choice

_Mismatch = tuple[int, int, float]  # unscorable rows, rows that differ from the log, and the sum of the differences


def list_numeric_codes(shard: Shard, feature: str) -> list[float]:
    """Return the declared and the undeclared codes of the numeric `feature`."""
    declared = parse_numeric_codes(codes).tolist() if (codes := list_missing_codes(shard.system, feature)) else []
    undeclared = get_undeclared_codes(shard.system, shard.decisions, feature)
    return [code for code in (*declared, *undeclared) if not np.isnan(code)]


@cache_per_audit
def get_quantities(shard: Shard) -> pd.DataFrame:
    """Return the features with nulls for their undeclared codes, as they have for the declared ones."""
    system, features = shard.system, shard.decisions.features
    masked_columns = {
        name: features[name].mask(features[name].isin(codes))
        for name in features
        if (codes := get_undeclared_codes(system, shard.decisions, name)) and system.features[name].is_numeric
    }
    return features.assign(**masked_columns) if masked_columns else features


def keep_codes(shard: Shard, feature: str, rows: IntArray, values: FloatArray) -> FloatArray:
    """Return `values`, the changed `feature` of `rows`, with the change undone in rows that hold an undeclared code.

    A declared code is a null, which arithmetic leaves as it is.
    """
    if not (codes := get_undeclared_codes(shard.system, shard.decisions, feature)):
        return values
    logged = shard.decisions.features[feature].to_numpy()[rows]
    return np.where(np.isin(logged, codes), logged, values)


@cache_per_audit
def draw_coded_sample(context: AuditContext, model: str, mark_rows: Callable[[Shard, str], BoolArray]) -> Shard:
    """Draw from the rows that `mark_rows` selects and in which an input of `model` is a declared code."""
    loaded_model = context.models[model]

    def select_coded(shard: Shard) -> BoolArray:
        code_mask = (shard.decisions.missing_codes.filter(loaded_model.features).to_numpy() >= 0).any(axis=1)
        return np.asarray(code_mask & mark_rows(shard, model))

    size = _REMOTE_SAMPLE_SIZE if loaded_model.is_remote else _SAMPLE_SIZE
    return draw_uniform_sample(context, "special codes", size, select_coded)


def infer_null_features(sample: Shard, model: str, default: frozenset[str], *, is_replayed: bool) -> frozenset[str]:
    """Return the features whose codes `model` must receive as nulls. That is `default`, unless another set is better.

    A set is better if the model can score more of `sample` or, with `is_replayed`, reproduces more of it.
    """
    if not len(sample):
        return default
    loaded_model, codes = sample.context.models[model], sample.decisions.missing_codes
    with_nulls = extract_columns(sample.decisions.features, loaded_model.features)
    with_codes = extract_columns(restore_codes(sample.system, sample.decisions), loaded_model.features)

    def compute_mismatch(null_features: frozenset[str], row_mask: BoolArray) -> _Mismatch:
        columns = {name: with_nulls[name] if name in null_features else with_codes[name] for name in with_codes}
        scores = loaded_model.score(take_rows(columns, row_mask))
        mismatch_count, difference = _compare_with_log(sample, row_mask, model, scores) if is_replayed else (0, 0)
        return int(np.isnan(scores).sum()), mismatch_count, difference

    best, all_rows = default, np.ones(len(sample), bool)
    mismatch = compute_mismatch(best, all_rows)
    for candidate in (frozenset[str](), frozenset(codes)):
        if any(mismatch[:2]) and candidate != default and (other := compute_mismatch(candidate, all_rows)) < mismatch:
            best, mismatch = candidate, other
    if any(mismatch[:2]) and not loaded_model.is_remote:
        code_counts = (codes.filter(loaded_model.features) >= 0).sum()
        for name in code_counts[code_counts > 0].nlargest(_MAX_SEPARATE_FEATURES).index:
            row_mask = codes[name].to_numpy() >= 0
            if compute_mismatch(best ^ {name}, row_mask) < compute_mismatch(best, row_mask):
                best ^= {name}
    return best


def _compare_with_log(sample: Shard, row_mask: BoolArray, model: str, scores: FloatArray) -> tuple[int, float]:
    """Return the number of `scores` that differ from the most informative logged output, and their total distance."""
    cutoff = sample.system.models[model].favourable or sample.context.logged_cutoff
    outputs_by_column = {"score": scores, "amount": scores}
    if cutoff and cutoff.value is not None:
        outputs_by_column = {"score": scores, "favourable": cutoff.is_favourable(scores).astype(float)}
    if isinstance(sample.context.models[model], ArgmaxModel):
        outputs_by_column = {"favourable": ARGMAX_CUTOFF.is_favourable(scores).astype(float)}
    for column, outputs in outputs_by_column.items():
        logged = sample.decisions.get_column(column)[row_mask]
        if logged_count := int(np.count_nonzero(~np.isnan(logged))):
            match_count = max(count_matches_by_mode(logged, outputs, infer_precision(logged)))
            distance = float(np.nansum(np.abs(logged - outputs)))
            return (round(distance) if column == "favourable" else logged_count - match_count), distance
    return 0, 0
