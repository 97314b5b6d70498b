"""Builds the table of the per-decision file: logged values, flags, SHAP values and counterfactuals.

The table is not part of a report. It includes the subjects that the disclosure stage excludes, and reads shards
directly. It is built in batches that do not depend on the shard size, because the size of a batch selects the tree
algorithm, which changes the last digits of SHAP values.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard
from lookback.analysis.explanations.explainers import get_active_explainers
from lookback.analysis.explanations.sampled_explanations import (
    ScoredSample,
    compute_sample_attributions,
    find_sample_counterfactuals,
    mark_adverse_decisions,
    score_adverse_sample,
    score_sample,
)
from lookback.analysis.features.perturbation import (
    compute_perturbation_baseline,
    flag_worst_case_flips,
    get_perturbable_features,
)
from lookback.analysis.sampling import select_sample_rows
from lookback.analysis.scoring.borderline import flag_borderline_cases
from lookback.analysis.scoring.call_budget import require_call_budget
from lookback.analysis.scoring.scores import compute_model_scores, get_active_models, get_model_masks
from lookback.analysis.targets import get_main_target
from lookback.explainability.explainer import ModelExplainer, select_principal_reasons
from lookback.explainability.matrix_scorer import Matrix, MatrixScorer
from lookback.explainability.recourse.search import CounterfactualBatch, CounterfactualSearch
from lookback.explainability.shap_values import Attributions, compute_base_values
from lookback.records.decisions import Decisions
from lookback.records.missing_codes import restore_codes
from lookback.services.exports.decision_batches import iter_sorted_batches
from lookback.stats.arrays import IntArray

_MAX_BATCH_ROWS, _MAX_BATCH_CELLS = 100_000, 2_000_000  # a cell is one feature of one decision
_MAX_ENUMERATION_BUDGETS = 20  # multiples of `row_budget`; enumerating a large log could take hours
_DECODED_ROWS = 1_000  # at once, as dicts
_FLAG_COLUMNS = ("favourable", "borderline", "flips")


class _TableBuilder:
    """Columns with a row for each decision of `batch`, which are filled in from it and from samples by `log["key"]`."""

    def __init__(self, batch: Shard) -> None:
        self.batch = batch
        self._keys = pd.Index(batch.decisions.log["key"])
        self._computed_columns: dict[str, Any] = {}

    def find_rows(self, sample: Shard) -> IntArray:
        """Return the table's row index for each row of `sample`, or -1 if it is in another batch."""
        return np.asarray(self._keys.get_indexer(sample.decisions.log["key"]))

    def set_values(self, column_name: str, rows: IntArray, values: Any, dtype: type = object) -> None:
        """Set `rows` of a column. A new column is appended, with nulls of `dtype` in the other rows."""
        if column_name not in self._computed_columns:  # its extra element takes the values for index -1
            self._computed_columns[column_name] = np.full(len(self.batch) + 1, None, dtype)
        self._computed_columns[column_name][rows] = values

    def build_frame(self) -> pd.DataFrame:
        """Return the table, with the per-feature columns last."""
        computed_columns = pd.DataFrame({name: values[:-1] for name, values in self._computed_columns.items()})
        frame = pd.concat([_build_logged_columns(self.batch), computed_columns], axis=1)
        text_names = frame.columns[frame.dtypes == "object"]
        frame = frame.astype(dict.fromkeys(text_names, "str") | dict.fromkeys(_FLAG_COLUMNS, "boolean"))
        return frame[sorted(frame.columns, key=lambda name: (name.startswith("value_"), name.startswith("shap_")))]


def iter_decision_tables(context: AuditContext, batch_rows: int | None = None) -> Iterator[pd.DataFrame]:
    """Yield a row for each decision, sorted by time and id, in at least one table. All have the same columns."""
    batch_rows = batch_rows or min(_MAX_BATCH_ROWS, _MAX_BATCH_CELLS // max(len(context.system.features), 1))
    with require_call_budget():
        yield from map(_build_table, iter_sorted_batches(context, _append_shard_results, batch_rows))


def _append_shard_results(shard: Shard) -> Decisions:
    """Return the decisions, with the cached results of `shard` in their log. A batch would call the models again."""
    scores = np.full(len(shard), np.nan)
    for model in get_active_explainers(shard.context):
        np.copyto(scores, compute_model_scores(shard, model), where=get_model_masks(shard)[model])
    log = shard.decisions.log.assign(borderline=flag_borderline_cases(shard), model_score=scores)
    return replace(shard.decisions, log=log)


def _build_table(batch: Shard) -> pd.DataFrame:
    table = _TableBuilder(batch)
    _add_flips(table)
    for explainer in get_active_explainers(batch.context).values():
        _add_model_scores(table, explainer.model_name)
        _add_attributions(table, explainer, *_compute_attributions(batch, explainer))
        if explainer.counterfactual_search:
            _add_recourse(table, explainer, explainer.counterfactual_search)
    return table.build_frame()


def _build_logged_columns(batch: Shard) -> pd.DataFrame:
    system, log = batch.system, batch.decisions.log
    columns: dict[str, Any] = {}
    if system.log.id:
        columns["id"] = log["id"].astype("str")
    if system.log.time:
        columns["time"] = log["time"].dt.tz_localize("UTC").dt.tz_convert(system.timezone)
    for name, spec in (("decision", system.decision), ("score", system.score), ("amount", system.amount)):
        if spec:
            columns[name] = log[name].astype("str" if name == "decision" else float)
    columns |= {"favourable": get_main_target(batch).values, "borderline": log["borderline"]}
    if not system.log.id:  # the feature values are then the only way to identify a decision
        for name, column in restore_codes(system, batch.decisions).items():
            columns[f"value_{name}"] = column if system.features[name].is_numeric else column.astype("str")
    return pd.DataFrame(columns)


def _add_flips(table: _TableBuilder) -> None:
    """Search every decision or, to stay within an endpoint's call budget, only the report's samples."""
    context, searched_shards = table.batch.context, [table.batch]
    if any(context.models[model].is_remote for model in get_active_models(context)):
        models = [model for model in get_active_models(context) if get_perturbable_features(context, model)]
        baselines = (compute_perturbation_baseline(context, model) for model in models)
        searched_shards = [baseline.sample for baseline in baselines if baseline] or [context.create_empty_shard()]
    for shard in searched_shards:
        table.set_values("flips", table.find_rows(shard), flag_worst_case_flips(shard), float)


def _add_model_scores(table: _TableBuilder, model: str) -> None:
    rows = np.flatnonzero(get_model_masks(table.batch)[model])
    scores = table.batch.decisions.get_column("model_score")[rows]
    table.set_values("model", rows, model)
    table.set_values("model_score", rows, scores, float)
    table.set_values("explained", rows, np.where(np.isnan(scores), "not scored", "not in the sample"))


def _compute_attributions(batch: Shard, explainer: ModelExplainer) -> tuple[ScoredSample, Attributions]:
    """Return exact SHAP values for the model's decisions in `batch` if possible, else those of the report's sample."""
    model, method = explainer.model_name, explainer.shap_explainer.exact_method
    decision_count = get_active_models(batch.context)[model]
    if method and (method.name != "enumeration" or decision_count <= _MAX_ENUMERATION_BUDGETS * method.row_budget):
        scored = score_sample(explainer, select_sample_rows(batch, get_model_masks(batch)[model]))
        if attributions := explainer.shap_explainer.compute_exact(scored.cases, scored.scores):
            return scored, attributions
    attributed = compute_sample_attributions(batch.context, model)
    return attributed.scored, attributed.attributions


def _add_attributions(
    table: _TableBuilder, explainer: ModelExplainer, scored: ScoredSample, attributions: Attributions
) -> None:
    rows, feature_names = table.find_rows(scored.sample), explainer.scorer.feature_names
    table.set_values("explained", rows, "exact" if attributions.is_exact else "estimated")
    reason_mask = ~get_main_target(scored.sample).favourable  # in a system of amounts, every decision has reasons
    candidates = explainer.reason_candidates
    weights = candidates.compute_adverse_weights(scored.cases[reason_mask], attributions.values[reason_mask])
    reason_names = np.array([*candidates.names, None], object)[
        select_principal_reasons(weights)
    ]  # the padding -1 selects None
    for rank, names in enumerate(reason_names.T, 1):
        table.set_values(f"reason_{rank}", rows[reason_mask], names)
    table.set_values("unit", rows, attributions.method.scale.unit)
    table.set_values("base", rows, compute_base_values(attributions.method, scored.cases), float)
    for name, values in zip(feature_names, attributions.values.T, strict=True):
        table.set_values(f"shap_{name}", rows, values, float)


def _add_recourse(table: _TableBuilder, explainer: ModelExplainer, search: CounterfactualSearch) -> None:
    """Search every adverse decision or, for an endpoint, only the report's sample."""
    batch, model, scorer = table.batch, explainer.model_name, explainer.scorer
    rows = np.flatnonzero(mark_adverse_decisions(batch, model))
    scores = batch.decisions.get_column("model_score")[rows]
    conditions = [np.isnan(scores), search.cutoff.is_favourable(scores)]
    table.set_values(
        "recourse", rows, np.select(conditions, ["not scored", "score is favourable"], "not in the sample")
    )
    if scorer.is_remote:
        _add_counterfactuals(table, scorer, *find_sample_counterfactuals(batch.context, model))
    else:
        scored = score_adverse_sample(explainer, select_sample_rows(batch, rows))
        _add_counterfactuals(table, scorer, scored, search.find_cheapest(scored.cases, scored.scores))


def _add_counterfactuals(
    table: _TableBuilder, scorer: MatrixScorer, scored: ScoredSample, counterfactuals: CounterfactualBatch
) -> None:
    rows = table.find_rows(scored.sample)
    table.set_values("recourse", rows, np.where(counterfactuals.found_mask, "found", "none found"))
    table.set_values("recourse_changes", rows, _format_changes(scorer, scored.cases, counterfactuals.rows))
    table.set_values("recourse_score", rows, counterfactuals.scores, float)
    table.set_values("recourse_cost", rows, counterfactuals.costs, float)


def _format_changes(scorer: MatrixScorer, cases: Matrix, counterfactuals: Matrix) -> list[str | None]:
    """Return, for each of `cases`, the declared features that its counterfactual changes, with both values."""
    texts = []
    for start in range(0, len(cases), _DECODED_ROWS):
        sides = (scorer.decode_inputs(rows[start : start + _DECODED_ROWS]) for rows in (cases, counterfactuals))
        for before, after in zip(*sides, strict=True):
            changes = (f"{name}: {value} -> {after[name]}" for name, value in before.items() if value != after[name])
            texts.append("; ".join(changes) or None)
    return texts
