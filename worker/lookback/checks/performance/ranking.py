"""The AUC of the scores, its correction for range restriction, and its change since earlier cohorts."""

from collections.abc import Iterator
from functools import partial

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.cohorts.outcomes import (
    DecisionClass,
    find_labelled_class,
    find_observed_decision_class,
    has_usable_outcomes,
)
from lookback.analysis.cohorts.periods import get_period_summary
from lookback.analysis.cohorts.ranking import (
    RankingSource,
    compare_aucs,
    compute_relative_spread,
    estimate_source_auc,
    find_ranking_source,
    get_ranking_confidence,
    list_tested_sources,
)
from lookback.analysis.proportions import MeasureFields
from lookback.analysis.scoring.scores import get_active_models
from lookback.period import Period
from lookback.results.details.performance import AucDetail, CorrectedAucDetail
from lookback.stats.multiple_testing import get_bonferroni_confidence
from lookback.stats.ranking import scale_auc

_MIN_RELATIVE_SPREAD = 0.1  # below it, the observed scores are too similar to extrapolate from
_MIN_GOOD_AUC = 0.65
_MAX_BASELINE_LAG = 12  # periods before the cohort
_BASELINE_COUNT = 2  # the previous period and the oldest one

_build_measure = partial(RawMeasure, "performance", population="labelled")


def measure_auc(context: AuditContext, source: RankingSource) -> CheckOutput:
    """Yield `auc` if both decision classes have outcomes, and the AUC within one class if only that has any."""
    is_tested, decision_class = source in list_tested_sources(context), find_labelled_class(context)
    if not find_observed_decision_class(context):
        is_evaluated = is_tested and not decision_class
        has_policy = "auc" in context.system.policy and source.model in (None, *get_active_models(context))
        measure = _build_measure(
            "auc",
            model=source.model,
            descriptive=not (is_evaluated or has_policy),
            **estimate_source_auc(context, source, get_ranking_confidence(context) if is_evaluated else 0.95),
        )
        if source.column != "score":
            measure.detail = AucDetail(of=source.column)
        yield measure
    if is_tested and decision_class:
        yield from _measure_restricted_auc(context, source, decision_class)


def _measure_restricted_auc(context: AuditContext, source: RankingSource, decision_class: DecisionClass) -> CheckOutput:
    """A narrow range of scores lowers the AUC of a sound model, so evaluate the corrected AUC if there is one."""
    build_measure = partial(_build_measure, model=source.model, scenario=decision_class, omit_if_suppressed=True)
    fields, spread = (
        estimate_source_auc(context, source, get_ranking_confidence(context)),
        compute_relative_spread(context, source),
    )
    if "value" not in fields:
        return
    if spread is None:
        yield build_measure("side_auc", **fields)
        return
    yield build_measure("side_auc", descriptive=True, **estimate_source_auc(context, source, 0.95))
    if spread >= _MIN_RELATIVE_SPREAD:
        detail = CorrectedAucDetail(uncorrected=round(fields["value"], 6), relative_spread=round(spread, 2))
        yield build_measure("range_corrected_auc", detail=detail, **scale_auc(fields, 1 / spread))


def measure_auc_change(context: AuditContext, cohort: AuditContext) -> CheckOutput:
    """Yield the change from the period before `cohort` or, if that is a larger and significant fall, from the oldest.

    Adjacent periods alone would miss a slow decline, and would resolve a lasting fall in the next report.
    """
    if not (cohort.period and context.load_period):
        return
    periods = cohort.period.list_previous(_MAX_BASELINE_LAG)
    for source in _iter_comparable_sources(cohort):
        change = _compare_with_period(context, cohort, source, periods[0])
        # A log with at most one earlier period is not searched, since each empty period costs a query.
        if all(get_period_summary(context, period).decision_count for period in periods[:2]):
            changes = (_compare_with_period(context, cohort, source, period) for period in periods[:0:-1])
            long_change = next(filter(None, changes), None)
            if long_change and long_change["high"] < 0 and not (change and change["value"] <= long_change["value"]):
                change = long_change
        if change:
            scenario = find_labelled_class(cohort)
            yield _build_measure("auc_change", model=source.model, scenario=scenario, omit_if_suppressed=True, **change)


def summarize_auc_baseline(context: AuditContext, cohort: AuditContext) -> None:
    """Add the statistics that `measure_auc_change` needs of a baseline to the summary of `cohort`."""
    if cohort.period:
        for source in _iter_comparable_sources(cohort):
            _compare_with_period(context, cohort, source, cohort.period)


def _iter_comparable_sources(cohort: AuditContext) -> Iterator[RankingSource]:
    """Yield the tested sources that have an AUC. A remote model would spend its call budget on the other periods."""
    for source in list_tested_sources(cohort) if has_usable_outcomes(cohort) else ():
        is_remote = source.model and cohort.models[source.model].is_remote
        if not is_remote and "value" in estimate_source_auc(cohort, source, 0.95):
            yield source


def _compare_with_period(
    context: AuditContext, cohort: AuditContext, source: RankingSource, period: Period
) -> MeasureFields | None:
    baseline = get_period_summary(context, period)
    if not has_usable_outcomes(baseline) or source not in list_tested_sources(baseline):
        return None
    confidence = get_bonferroni_confidence(1 - get_ranking_confidence(cohort), _BASELINE_COUNT)
    return compare_aucs((cohort, source), (baseline, source), period.title, confidence)


def has_good_ranking(context: AuditContext) -> bool:
    """Return whether the logged score's range-corrected AUC is at least _MIN_GOOD_AUC, and significantly over 0.5."""
    source = find_ranking_source(context, None)
    if source is None or "value" not in (fields := estimate_source_auc(context, source, 0.95)):
        return False
    spread = max(compute_relative_spread(context, source) or 1, _MIN_RELATIVE_SPREAD)
    return bool(fields["low"] > 0.5 and scale_auc(fields, 1 / spread)["value"] >= _MIN_GOOD_AUC)
