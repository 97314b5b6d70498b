"""The accuracy that the period's scores predict, before its outcomes are known."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, cache_per_audit, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import compute_expected_correctness, find_missing_error_rate_input
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.sampling import get_weights
from lookback.analysis.scoring.score_scale import get_favourable_probabilities, has_logged_probabilities
from lookback.analysis.subjects import count_subjects
from lookback.analysis.targets import get_main_target
from lookback.checks.performance.calibration import is_undeclared_rank, tabulate_logged_probabilities
from lookback.results.details.performance import EstimatedAccuracyDetail
from lookback.stats.arrays import FloatArray, filter_rows
from lookback.stats.calibration import estimate_calibration_error
from lookback.stats.exact_sums import ExactSums
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.weighted_counts import WeightedCounts

_MIN_CALIBRATION_CASES = 300
_MISCALIBRATION_ALPHA = 0.05


class _Recalibration(NamedTuple):
    status: Literal["unchecked", "checked", "corrected"]
    transform: Callable[[FloatArray], FloatArray] | None = None
    effective_size: float = math.inf  # the independent cases that `transform` was fitted on, which add its error


class _ExpectedCorrectness(NamedTuple):
    counts: WeightedCounts
    subject_count: int
    probabilities: ExactSums  # that each decision is correct
    variances: ExactSums


def measure_estimated_accuracy(context: AuditContext) -> CheckOutput:
    if not has_logged_probabilities(context) or not (sums := _sum_expected_correctness(context)).counts.rows:
        return
    recalibration = _fit_recalibration(context)
    if not recalibration.transform and is_undeclared_rank(get_mature_cohort(context).context):
        return
    counts = sums.counts
    accuracy, mean_variance = sums.probabilities.total / counts.weights, sums.variances.total / counts.weights
    design_effect = compute_design_effect(context) * counts.weight_effect
    variance = mean_variance * (design_effect / counts.rows + 1 / recalibration.effective_size)
    margin = get_critical_value() * variance**0.5
    yield RawMeasure(
        "performance",
        "estimated_accuracy",
        value=accuracy,
        low=max(accuracy - margin, 0),
        high=min(accuracy + margin, 1),
        n=counts.rows,
        descriptive=True,  # it rests on no outcome of the period, so it can neither pass nor fail
        cohort=None if recalibration.status == "unchecked" else get_mature_cohort(context).name,
        detail=EstimatedAccuracyDetail(scores=recalibration.status),
        subject_count=sums.subject_count,
        omit_if_suppressed=True,
    )


@statistic
def _sum_expected_correctness(shard: Shard) -> _ExpectedCorrectness:
    target, probabilities = get_main_target(shard), get_favourable_probabilities(shard)
    usable_mask = target.eligible & ~np.isnan(probabilities)
    probabilities = filter_rows(probabilities, usable_mask)
    if len(probabilities) and (transform := _fit_recalibration(shard.context).transform):
        probabilities = transform(probabilities)
    expected = compute_expected_correctness(filter_rows(target.values, usable_mask), probabilities)
    weighted = expected * filter_rows(get_weights(shard), usable_mask)
    sums = map(ExactSums.from_values, (weighted, weighted * (1 - expected)))
    return _ExpectedCorrectness(shard.count_rows(usable_mask), count_subjects(shard, usable_mask), *sums)


@cache_per_audit
def _fit_recalibration(context: AuditContext) -> _Recalibration:
    """Test the scores on an earlier cohort, and fit an isotonic regression to it if they are miscalibrated."""
    cohort = get_mature_cohort(context).context
    if cohort is context or find_missing_error_rate_input(cohort) or not has_logged_probabilities(cohort):
        return _Recalibration("unchecked")
    probabilities, design_effect = tabulate_logged_probabilities(cohort).probabilities, compute_design_effect(cohort)
    distribution, positive_weights = probabilities.tabulate()
    effective_size = probabilities.size / design_effect / distribution.total.weight_effect
    if effective_size < _MIN_CALIBRATION_CASES:
        return _Recalibration("unchecked")
    if estimate_calibration_error(probabilities, design_effect=design_effect)["p"] >= _MISCALIBRATION_ALPHA:
        return _Recalibration("checked")
    from sklearn.isotonic import IsotonicRegression

    regression = IsotonicRegression(y_min=0, y_max=1, out_of_bounds="clip")
    regression.fit(distribution.values, positive_weights / distribution.weights, sample_weight=distribution.weights)
    return _Recalibration("corrected", regression.predict, effective_size)
