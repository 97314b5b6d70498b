"""The scores that are tested, their AUC, and the spread of those that have outcomes."""

from typing import NamedTuple

import numpy as np
from scipy import special

from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import (
    count_outcomes,
    find_labelled_class,
    find_observed_decision_class,
    mark_observed_rows,
)
from lookback.analysis.cohorts.validation_scope import is_validated
from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.distributions import compute_distribution, get_log_column
from lookback.analysis.proportions import MeasureFields
from lookback.analysis.scoring.score_scale import are_probabilities, get_amount_sign, get_score_sign
from lookback.analysis.scoring.scores import (
    compute_model_scores,
    get_active_models,
    get_logged_cutoffs,
    get_model_cutoff,
)
from lookback.analysis.subjects import count_subjects
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.performance import AucChangeDetail
from lookback.stats.arrays import FloatArray, mask_values
from lookback.stats.calibration import MIN_PROBABILITY
from lookback.stats.distribution import Distribution, ScoresByOutcome
from lookback.stats.multiple_testing import PERFORMANCE_ALPHA, get_bonferroni_confidence
from lookback.stats.ranking import (
    compute_mean_difference,
    compute_normal_scores,
    estimate_auc,
    estimate_auc_change,
    scale_auc,
)

RANKING_ALPHA = PERFORMANCE_ALPHA * 3 / 8

_NARROWED_SPREAD_RATIO = 0.95
_TESTS_PER_SCORE = 2  # the AUC and its change
_VALIDATION_TESTS = 3  # the change from the reference, the order of the bands, and the segments


class RankingSource(NamedTuple):
    """A model's scores, or a column of the log."""

    model: str | None
    sign: int  # 1 if higher values are favourable, -1 if lower ones are
    column: str = "score"


_ScoredPeriod = tuple[AuditContext, RankingSource]


def find_ranking_source(context: AuditContext, model: str | None) -> RankingSource | None:
    """Return the source for `model`, or for the log if that is None. Return None if its direction is unknown."""
    cutoff = get_model_cutoff(context, model) if model else None
    if sign := cutoff.sign if cutoff else get_score_sign(context):
        return RankingSource(model, sign)
    if model is None and (amount := context.system.amount):
        return RankingSource(None, get_amount_sign(amount), "amount")
    return None


@cache_per_audit
def list_tested_sources(context: AuditContext) -> list[RankingSource]:
    """Return the sources that have default limits: the logged score if it is on one scale, else the active models."""
    sign, cutoffs = get_score_sign(context), set(get_logged_cutoffs(context).values())
    if sign and len(cutoffs) <= 1 and all(cutoff.sign == sign for cutoff in cutoffs):
        return [RankingSource(None, sign)]
    return list(filter(None, (find_ranking_source(context, model) for model in get_active_models(context))))


def get_ranking_confidence(context: AuditContext) -> float:
    test_count = _TESTS_PER_SCORE * len(list_tested_sources(context)) + _VALIDATION_TESTS * is_validated(context)
    return get_bonferroni_confidence(RANKING_ALPHA, test_count)


def compute_relative_spread(context: AuditContext, source: RankingSource) -> float | None:
    """Return the spread of the labelled scores over that of all scores. None if the log omits the other class.

    The scale is the normal scores of the ranks or, for probabilities, the log-odds if they give a lower ratio.
    """
    if (decision_class := find_labelled_class(context)) is None:
        return 1
    all_scores = compute_distribution(context, _get_signed_scores, source)
    if context.decision_count - count_outcomes(context)[decision_class].decision_count < MIN_CELL_SIZE:
        return None
    if len(all_scores.values) < 2:
        return 1
    labelled, all_scores = _get_labelled_scores(context, source).align_with(all_scores)
    labelled_weights = np.diff(labelled.sum_weights_below(all_scores.values, "right"), prepend=0)
    scales = [compute_normal_scores(all_scores)]
    if is_probability_source(context, source):
        scales.append(_to_signed_log_odds(all_scores.values, source.sign))
    spreads = [[compute_mean_difference(scale, n) for n in (labelled_weights, all_scores.weights)] for scale in scales]
    return min(1, *(labelled_spread / spread for labelled_spread, spread in spreads if spread))


def compare_aucs(cohort: _ScoredPeriod, baseline: _ScoredPeriod, name: str, confidence: float) -> MeasureFields | None:
    """Return the fields of the AUC of `cohort` minus that of `baseline`, or None if either has no AUC.

    If selection has narrowed the labelled scores since `baseline`, its AUC is first scaled to the same spread.
    """
    current, previous = (estimate_source_auc(*side, confidence) for side in (cohort, baseline))
    if "value" not in current or "value" not in previous:
        return None
    spread_ratio = _compute_spread_ratio(cohort, baseline)
    previous = scale_auc(previous, spread_ratio)
    return estimate_auc_change(current, previous) | {
        "usable": current["usable"],
        "subject_count": min(current["subject_count"], previous["subject_count"]),
        "detail": AucChangeDetail(
            now=round(current["value"], 6),
            then=round(previous["value"], 6),
            against=name,
            spread_ratio=round(spread_ratio, 2),
            is_range_narrowed=bool(round(spread_ratio, 2) < _NARROWED_SPREAD_RATIO),
        ),
    }


def _compute_spread_ratio(cohort: _ScoredPeriod, baseline: _ScoredPeriod) -> float:
    """Return the factor, at most 1, by which selection has narrowed the labelled scores since `baseline`."""
    spread, baseline_spread = (compute_relative_spread(*side) for side in (cohort, baseline))
    # Selection explains no more narrowing than it causes in `cohort`. The rest is a score that has lost information.
    min_ratio = spread or 0
    # A reference file without decisions may hold only the accounts that were booked.
    is_selection_unknown = baseline[0].period is None and not count_outcomes(baseline[0])["unfavourable"].decision_count
    if spread is None or baseline_spread is None or is_selection_unknown:
        spread, baseline_spread = (_compute_labelled_spread(*side) for side in (cohort, baseline))
    return max(spread / baseline_spread, min_ratio) if spread < baseline_spread else 1


def _compute_labelled_spread(context: AuditContext, source: RankingSource) -> float:
    scores = _get_labelled_scores(context, source)
    values = (
        _to_signed_log_odds(scores.values, source.sign) if is_probability_source(context, source) else scores.values
    )
    return compute_mean_difference(values, scores.weights)


def is_probability_source(context: AuditContext, source: RankingSource) -> bool:
    if source.model:
        return are_probabilities(context, compute_model_scores, source.model)
    return are_probabilities(context, get_log_column, source.column)


def _to_signed_log_odds(signed_scores: FloatArray, sign: int) -> FloatArray:
    return np.asarray(sign * special.logit((sign * signed_scores).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)))


def _get_labelled_scores(context: AuditContext, source: RankingSource) -> Distribution:
    scores, _ = _tabulate_signed_scores(context, source)
    return scores.positives.merge(scores.negatives)


def estimate_source_auc(context: AuditContext, source: RankingSource, confidence: float) -> MeasureFields:
    scores, subject_count = _tabulate_signed_scores(context, source)
    return estimate_auc(scores, confidence, compute_design_effect(context)) | {
        "p": None,  # it tests against 0.5, which says nothing about the limit
        "usable": scores.size / count_outcomes(context)[find_observed_decision_class(context)].decision_count,
        "subject_count": subject_count,
    }


def get_source_scores(shard: Shard, source: RankingSource) -> FloatArray:
    return compute_model_scores(shard, source.model) if source.model else get_log_column(shard, source.column)


def _get_signed_scores(shard: Shard, source: RankingSource) -> FloatArray:
    return source.sign * get_source_scores(shard, source)


@statistic
def _tabulate_signed_scores(shard: Shard, source: RankingSource) -> tuple[ScoresByOutcome, int]:
    """Return the distributions of the signed scores by observed outcome, and the number of their subjects."""
    scores = _get_signed_scores(shard, source)
    outcomes = mask_values(shard.decisions.get_column("outcome"), mark_observed_rows(shard))
    return ScoresByOutcome.from_values(scores, outcomes, shard.weight_terms), count_subjects(
        shard, ~np.isnan(scores + outcomes)
    )
