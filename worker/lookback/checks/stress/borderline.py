"""Measures the proportion of borderline cases, overall and by group, and then their accuracy."""

from functools import partial

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, Shard, statistic
from lookback.analysis.cohorts.outcomes import count_outcomes, find_missing_error_rate_input, has_outcome_selection_bias
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.scoring.borderline import (
    BAND_MULTIPLIERS,
    flag_borderline_cases,
    get_band_bounds,
    get_voting_models,
    list_decision_scores,
)
from lookback.analysis.scoring.scores import MISSING_CUTOFF
from lookback.checks.stress.borderline_accuracy import list_selecting_models, measure_borderline_accuracy
from lookback.results.details import Detail
from lookback.results.details.stress import BorderlineBandDetail


def measure_borderline_cases(context: AuditContext, confidence: float) -> CheckOutput:
    """Yield the measures of each band. `confidence` is the level at which the accuracy shortfall is evaluated."""
    sums_by_band = _sum_borderline_flags(context)
    if not sums_by_band["main"].row_counts.any():
        yield RawMeasure("stress", "borderline_share", scenario="main", missing=_describe_missing_input(context))
        return
    models = list_selecting_models(context)
    for band, sums in sums_by_band.items():
        build_measure = partial(RawMeasure, "stress", "borderline_share", scenario=band)
        overall = estimate_overall(context, sums)
        detail = BorderlineBandDetail(_find_common_bounds(context, band), models=models)
        yield build_measure(usable=overall["n"] / context.decision_count, detail=detail, **overall)
        if band == "main":
            for group, fields in estimate_by_group(context, sums):
                if fields["n"]:
                    yield build_measure(group, descriptive=True, detail=Detail(models=models), **fields)

    cohort = get_mature_cohort(context)
    if not count_outcomes(cohort.context)[None].labelled_count or has_outcome_selection_bias(cohort.context):
        missing = find_missing_error_rate_input(cohort.context) or "outcomes"
        yield RawMeasure("stress", "expected_borderline_accuracy", scenario="main", missing=missing)
    else:
        yield from cohort.label_output(measure_borderline_accuracy(cohort.context, confidence))


@statistic
def _sum_borderline_flags(shard: Shard) -> dict[str, GroupedSums]:
    return {band: get_membership(shard).sum_values(flag_borderline_cases(shard, band)) for band in BAND_MULTIPLIERS}


def _describe_missing_input(context: AuditContext) -> str:
    if list_decision_scores(context):
        return "score.borderline, the range of scores that are borderline cases: these are not probabilities"
    return MISSING_CUTOFF if context.system.score or context.models else "a [score] with its cut-off, or a model"


def _find_common_bounds(context: AuditContext, band: str) -> list[float | None] | None:
    """Return the bounds of `band`, or None if they differ between the scores that select the cases."""
    sources = get_voting_models(context).values() or list_decision_scores(context)
    distinct_bounds = {bounds for source in sources if (bounds := get_band_bounds(context, source, band))}
    return [round(bound, 6) for bound in distinct_bounds.pop()] if len(distinct_bounds) == 1 else None
