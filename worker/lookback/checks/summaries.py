"""Computes the statistics of an audited period that the audits of later periods will ask for."""

from lookback.analysis import AuditContext
from lookback.analysis.cohorts.periods import get_mature_cohort, get_period_summary
from lookback.analysis.cohorts.validation_scope import is_validated
from lookback.analysis.explanations.explainers import summarize_background
from lookback.analysis.subjects import count_period_subjects
from lookback.analysis.summaries.column_summaries import summarize_features, summarize_groups, summarize_outputs
from lookback.checks.drift.multivariate import summarize_joint_reference
from lookback.checks.fairness.decisions.pooled_months import summarize_pooled_month
from lookback.checks.performance.ranking import summarize_auc_baseline
from lookback.checks.validation.stability import summarize_baseline


def summarize_audited_periods(context: AuditContext) -> None:
    """Add to the summaries of the audited period and of its cohort. Most statistics are already in their caches."""
    if context.period is None or (side := get_period_summary(context, context.period)) is context:
        return
    cohort = get_mature_cohort(context).context
    summarize_auc_baseline(context, cohort)
    summarize_features(side)
    summarize_outputs(side)
    summarize_groups(side.unfiltered or side)
    count_period_subjects(side)
    summarize_joint_reference(side)
    summarize_background(side)
    summarize_pooled_month(side)
    if is_validated(cohort):
        summarize_baseline(side)
