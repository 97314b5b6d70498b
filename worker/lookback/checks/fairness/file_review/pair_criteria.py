"""The criteria on which the approval of a matched pair is no better than its refusal. See docs/file-review.md."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard, cache_per_audit
from lookback.analysis.membership import get_protected_groups
from lookback.analysis.sampling import draw_uniform_sample, mark_representative_rows
from lookback.analysis.scoring.score_scale import get_score_sign
from lookback.analysis.scoring.scores import (
    get_active_models,
    get_logged_cutoffs,
    get_logged_score_masks,
    get_model_masks,
)
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.adjusted.factors import get_factors
from lookback.config.values import normalize_category
from lookback.records.parsing.columns import map_categories
from lookback.records.undeclared_codes import get_undeclared_codes
from lookback.stats.arrays import BoolArray, FloatArray, mask_values
from lookback.stats.directions import infer_directions

_SAMPLE_SIZE = 20_000
_TOLERANCE_IN_SCALES = 0.5
_COMPETITION_COLUMNS = ["requisition", "query"]  # hashes that are equal for people who compete with each other
_MAX_Z_SCORE = 3  # bounds one factor's part in a file's strength
_NORMAL_INTERQUARTILE_RANGE = 1.349


@dataclass(frozen=True)
class Criterion:
    kind: Literal["score", "factor", "segment", "model", "competition"]
    name: str
    rule: Literal["ordered", "similar", "equal"]
    sign: int = 1  # of an ordered criterion: -1 if lower values are better
    center: float = 0  # of the signed values
    scale: float = 1

    @property
    def tolerance(self) -> float:
        """The largest difference between similar values."""
        return float(f"{_TOLERANCE_IN_SCALES * self.scale:.2g}")


@dataclass(frozen=True)
class Coordinates:
    """A shard's files as points, with a row for each dimension. A null is -inf, and matches only a null."""

    points: FloatArray
    extents: FloatArray  # for each dimension, how far below and above a refusal's coordinate a match may be
    scales: FloatArray
    strengths: FloatArray  # the sum of the z-scores of the ordered criteria; NaN if all of them are null

    def get_bounds(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the lowest and highest coordinates of the approvals that match the refusals at `points`."""
        lows = np.maximum(points - self.extents[:, :1], np.minimum(points, np.finfo(float).min))
        return lows, points + self.extents[:, 1:]


@cache_per_audit
def list_criteria(context: AuditContext) -> list[Criterion]:
    """Return the criteria, or an empty list if none is ordered: nothing then says which file is the better one."""
    system, empty_shard = context.system, context.create_empty_shard()
    if not system.decision or not context.decision_count:
        return []
    factors, declared = get_factors(empty_shard), system.fairness.directions
    undeclared_names = [name for name in factors.select_dtypes("number") if name not in declared]
    score_sign = get_score_sign(context)
    if not (score_sign or declared or undeclared_names):
        return []
    sample = draw_uniform_sample(context, "file review", _SAMPLE_SIZE, _mark_sampled_rows)
    signs = {name: -1 if direction == "lower" else 1 for name, direction in declared.items()}
    if undeclared_names:
        signs = _infer_signs(sample) | signs
    criteria = [Criterion("score", "score", "ordered", score_sign)] if score_sign else []
    for name in factors:
        rule: Literal["ordered", "similar", "equal"] = "similar" if name in signs else "equal"
        criteria.append(Criterion("factor", name, "ordered" if signs.get(name) else rule, signs.get(name) or 1))
    if system.fairness.segments:
        criteria += [Criterion("segment", name, "equal") for name in empty_shard.decisions.segments]
    if system.log.model_version or len(get_active_models(context)) > 1:
        criteria.append(Criterion("model", "model", "equal"))
    criteria += [
        Criterion("competition", name, "equal") for name in empty_shard.decisions.log.filter(_COMPETITION_COLUMNS)
    ]
    if not any(criterion.rule == "ordered" for criterion in criteria):
        return []
    return [criterion if criterion.rule == "equal" else _standardize(sample, criterion) for criterion in criteria]


@cache_per_audit
def get_coordinates(shard: Shard) -> Coordinates:
    rows, extents, scales = [], [], []
    strengths, ranked_mask = np.zeros(len(shard)), np.zeros(len(shard), bool)
    for criterion in list_criteria(shard.context):
        values = _get_criterion_values(shard, criterion)
        if criterion.rule == "ordered":
            z_scores = ((values - criterion.center) / criterion.scale).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
            known_mask = ~np.isnan(values)
            np.add(strengths, z_scores, out=strengths, where=known_mask)
            ranked_mask |= known_mask
        tolerance = criterion.tolerance if criterion.rule == "similar" else 0
        rows.append(np.fmax(values, -np.inf))
        extents.append((np.inf if criterion.rule == "ordered" else tolerance, tolerance))
        scales.append(criterion.scale)
        for codes in _iter_null_codes(shard, criterion):
            rows.append(np.where(np.isnan(values), np.nan_to_num(codes), 0))
            extents.append((0, 0))
            scales.append(1)
    return Coordinates(
        np.array(rows, float), np.array(extents, float), np.array(scales), mask_values(strengths, ranked_mask)
    )


def _get_criterion_values(shard: Shard, criterion: Criterion) -> FloatArray:
    """Return each row's value, or NaN if it has none. On an ordered criterion, higher is better."""
    decisions = shard.decisions
    if criterion.kind == "score":
        signs = np.full(len(shard), criterion.sign)
        for model, cutoff in get_logged_cutoffs(shard.context).items():
            signs[get_logged_score_masks(shard)[model]] = cutoff.sign
        return np.asarray(decisions.get_column("score") * signs)
    if criterion.kind == "competition":
        return np.asarray(decisions.log[criterion.name], float)
    if criterion.kind == "model" and not shard.system.log.model_version:
        return np.asarray(np.argmax(list(get_model_masks(shard).values()), axis=0), float)
    if criterion.rule == "equal":
        frame = {"factor": decisions.strata, "segment": decisions.segments, "model": decisions.log}[criterion.kind]
        return np.asarray(frame["version" if criterion.kind == "model" else criterion.name].array.codes, float)
    return _get_factor_values(shard, criterion.name) * criterion.sign


def _get_factor_values(shard: Shard, name: str) -> FloatArray:
    """Return a factor as numbers: its values, or the ranks of its categories in `fairness.directions`."""
    column, direction = shard.decisions.strata[name], shard.system.fairness.directions.get(name)
    if isinstance(direction, list):
        rank_by_key = {normalize_category(value): rank for rank, value in enumerate(direction)}
        return map_categories(column.array, lambda key: rank_by_key.get(key, np.nan))
    if column.dtype == "category":
        labels = column.array.categories.str.replace(shard.system.log.decimal or ".", ".", regex=False)
        values = np.append(pd.to_numeric(labels, errors="coerce").to_numpy(float), np.nan)[column.array.codes]
    else:
        values = column.to_numpy(float)
    return np.where(np.isfinite(values) & ~np.isin(values, _list_undeclared_codes(shard, name)), values, np.nan)


def _list_undeclared_codes(shard: Shard, name: str) -> list[float]:
    return list(get_undeclared_codes(shard.system, shard.decisions, name)) if name in shard.system.features else []


def _iter_null_codes(shard: Shard, criterion: Criterion) -> Iterator[FloatArray]:
    """Yield the columns that tell apart the rows without a value: special codes, and categories without a rank."""
    decisions, name = shard.decisions, criterion.name
    if criterion.kind == "score" and "score_code" in decisions.log:
        yield decisions.get_column("score_code")
    if criterion.kind != "factor":
        return
    if name in decisions.missing_codes:
        yield decisions.missing_codes[name].to_numpy(float)
    if decisions.strata[name].dtype != "category":
        if _list_undeclared_codes(shard, name):
            yield decisions.strata[name].to_numpy(float)
    elif criterion.rule != "equal":
        yield decisions.strata[name].array.codes


def _mark_sampled_rows(shard: Shard) -> BoolArray:
    return mark_representative_rows(shard) & get_main_target(shard).eligible


def _infer_signs(sample: Shard) -> dict[str, int]:
    """Infer the directions within the protected groups, so that a gap between groups does not give a factor one."""
    factors = get_factors(sample)
    numbers = pd.DataFrame({name: _get_factor_values(sample, name) for name in factors.select_dtypes("number")})
    controls = pd.concat([factors.select_dtypes("category"), get_protected_groups(sample)], axis=1)
    return infer_directions(numbers, controls, get_main_target(sample).values)


def _standardize(sample: Shard, criterion: Criterion) -> Criterion:
    """Return `criterion` with the sample's median, and a standard deviation that outliers do not inflate."""
    values = _get_criterion_values(sample, criterion)
    if not len(values := values[~np.isnan(values)]):
        return criterion
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return replace(
        criterion, center=median, scale=(high - low) / _NORMAL_INTERQUARTILE_RANGE or float(values.std()) or 1
    )
