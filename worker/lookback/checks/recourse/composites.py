"""Case studies: composite profiles of MIN_CELL_SIZE similar subjects, scored and explained by the model."""

from contextlib import suppress

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, CheckOutput, RawCase, Shard, statistic
from lookback.analysis.categories import CategoricalColumn, count_by_category, find_rare_categories
from lookback.analysis.explanations.sampled_explanations import ScoredSample, sample_adverse_decisions
from lookback.analysis.subjects import count_subjects, mark_first_per_subject
from lookback.explainability.explainer import ModelExplainer
from lookback.explainability.explanation import UnexplainableError, explain_row
from lookback.explainability.matrix_scorer import Matrix
from lookback.explainability.recourse.actionable_features import get_change_mask, list_common_codes
from lookback.records.missing_codes import restore_codes
from lookback.results import MIN_CELL_SIZE
from lookback.results.explanation import FeatureValue

_CANDIDATE_COUNT = 40
_REMOTE_CANDIDATE_COUNT = 4
_NEIGHBOUR_COUNT = MIN_CELL_SIZE  # the subjects in one composite


def build_case_studies(context: AuditContext, explainer: ModelExplainer) -> CheckOutput:
    """Yield up to three distinct adverse composites: a typical one, a borderline one and one without recourse."""
    scorer, cutoff, search = explainer.scorer, explainer.cutoff, explainer.counterfactual_search
    assert cutoff is not None
    adverse = sample_adverse_decisions(context, explainer.model_name)
    adverse = adverse.select_rows(mark_first_per_subject(adverse.sample))
    if len(adverse.cases) < _NEIGHBOUR_COUNT:
        return
    profiles = _build_composite_profiles(context, explainer, adverse)
    scores = scorer.score_rows(profiles)
    unfavourable_mask = np.isfinite(scores) & ~cutoff.is_favourable(scores)
    profiles, scores = profiles[unfavourable_mask], scores[unfavourable_mask]
    unsolved_mask = ~search.find_cheapest(profiles, scores).found_mask if search else np.zeros(len(scores), bool)

    # Each case takes the candidate with the lowest sort key. NaN rules a candidate out.
    sort_keys_by_name = {
        "typical": np.abs(scores - np.median(adverse.scores)),
        "borderline": -scores * cutoff.sign,
        "no way out": np.where(unsolved_mask, -scores * cutoff.sign, np.nan),
    }
    used_indices: set[int] = set()
    for name, sort_keys in sort_keys_by_name.items():
        for index in np.argsort(sort_keys, kind="stable")[: np.isfinite(sort_keys).sum()].tolist():
            if index not in used_indices and not _is_identifying(context, explainer, profiles[index]):
                used_indices.add(index)
                with suppress(UnexplainableError):
                    explanation = explain_row(explainer, profiles[index], scores[index], alternatives=True)
                    yield RawCase("recourse", name, explanation, subject_count=_NEIGHBOUR_COUNT)
                break


def _build_composite_profiles(context: AuditContext, explainer: ModelExplainer, adverse: ScoredSample) -> Matrix:
    """Return the distinct composites of the nearest neighbours of some cases, which are evenly spaced by score rank."""
    scorer, cases, scores = explainer.scorer, adverse.cases, adverse.scores
    quantities = np.where(scorer.mark_special_codes(cases), np.nan, cases)
    standard_deviations = pd.DataFrame(quantities).std(ddof=0).to_numpy()
    standard_deviations = np.where(standard_deviations > 0, standard_deviations, 1)
    candidate_count = _REMOTE_CANDIDATE_COUNT if scorer.is_remote else _CANDIDATE_COUNT
    ranks = np.unique(np.linspace(0, len(cases) - 1, candidate_count).astype(int))
    allowed_codes = {name: _list_common_category_codes(context, explainer, name) for name in scorer.categories}
    profiles = []
    for centre in np.argsort(scores, kind="stable")[ranks]:
        # A different category, or a null or a special code on one side only, has distance 1.
        differences = np.where(scorer.numeric_mask, np.abs(quantities - quantities[centre]) / standard_deviations, 1)
        distances = (np.nan_to_num(differences, nan=1) * get_change_mask(cases, cases[centre])).sum(axis=1)
        distances += np.abs(scores - scores[centre]) / (scores.std() or 1)
        neighbours = np.argsort(distances, kind="stable")[:_NEIGHBOUR_COUNT]
        profiles.append(
            [
                _compute_mode(values, allowed_codes[name])
                if name in allowed_codes
                else _compute_typical_number(values, numbers, scorer.system.features[name].type)
                for name, values, numbers in zip(
                    scorer.feature_names, cases[neighbours].T, quantities[neighbours].T, strict=True
                )
            ]
        )
    return np.array(pd.DataFrame(profiles).drop_duplicates(), float)


def _list_common_category_codes(context: AuditContext, explainer: ModelExplainer, feature: str) -> list[int | None]:
    """Return the codes of the categories of `feature` that are not rare, by descending number of decisions."""
    scorer = explainer.scorer
    if feature in scorer.sets:
        return list(list_common_codes(explainer.population[:, scorer.feature_names.index(feature)]).astype(int))
    column = CategoricalColumn("features", feature)
    counts = count_by_category(context, column)["decisions"].sort_values(ascending=False, kind="stable")
    rare_categories = find_rare_categories(context, column)
    return [scorer.get_category_code(feature, name) for name in counts.index if name not in rare_categories]


def _compute_mode(values: Matrix, allowed_codes: list[int | None]) -> float | None:
    return max(allowed_codes, key=values.tolist().count, default=None)


def _compute_typical_number(values: Matrix, quantities: Matrix, feature_type: str) -> float:
    """Return the 20% trimmed mean of `quantities` or, if half are NaN, the most frequent code or null in `values`.

    Unlike a median, that mean is not one subject's value. Unlike a mean, it does not reveal an outlier.
    """
    known_values = np.sort(quantities[~np.isnan(quantities)])
    if len(known_values) <= len(values) // 2:
        return float(pd.Series(values[np.isnan(quantities)]).mode(dropna=False)[0])
    trim_count = len(known_values) // 5
    mean = known_values[trim_count : len(known_values) - trim_count].mean()
    return round(mean) if feature_type == "integer" else float(f"{mean:.4g}")


def _is_identifying(context: AuditContext, explainer: ModelExplainer, profile: Matrix) -> bool:
    """Return whether `profile` equals the features of at least one subject, but of fewer than MIN_CELL_SIZE."""
    (values,) = explainer.scorer.decode_inputs(profile[None])
    free_values = tuple(item for item in values.items() if not explainer.scorer.links.list_ancestors(item[0]))
    return 0 < _count_matching_subjects(context, free_values, explainer.null_features) < MIN_CELL_SIZE


@statistic
def _count_matching_subjects(
    shard: Shard, profile: tuple[tuple[str, FeatureValue], ...], null_features: frozenset[str]
) -> int:
    inputs, match_mask = restore_codes(shard.system, shard.decisions, null_features), np.ones(len(shard), bool)
    for name, value in profile:
        column = inputs[name]
        match_mask &= (column.isna() if value is None else column == value).to_numpy(bool)
    return count_subjects(shard, match_mask)
