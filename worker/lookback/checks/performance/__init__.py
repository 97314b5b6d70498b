"""Accuracy, ranking, calibration and regression error, on the latest cohort whose outcomes are mature."""

from lookback.analysis import AuditContext, CheckOutput
from lookback.analysis.cohorts.outcomes import find_missing_error_rate_input
from lookback.analysis.cohorts.periods import Cohort, get_mature_cohort
from lookback.checks.performance.censoring import measure_censoring
from lookback.checks.performance.classes import measure_classes
from lookback.checks.performance.classification import measure_classification
from lookback.checks.performance.estimated_accuracy import measure_estimated_accuracy
from lookback.checks.performance.ranking import measure_auc_change
from lookback.checks.performance.regression import measure_regression
from lookback.checks.performance.slices import measure_slices


def compute_measures(context: AuditContext) -> CheckOutput:
    cohort = get_mature_cohort(context)
    yield from cohort.label_output(_measure_cohort(context, cohort))
    yield from measure_estimated_accuracy(context)


def _measure_cohort(context: AuditContext, cohort: Cohort) -> CheckOutput:
    yield from measure_classification(cohort.context)
    yield from measure_auc_change(context, cohort.context)
    if not find_missing_error_rate_input(cohort.context):
        yield from measure_slices(cohort.context)
    yield from measure_classes(cohort.context)
    yield from measure_regression(cohort.context)
    yield from measure_censoring(cohort)
