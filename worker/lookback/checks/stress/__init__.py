"""Measures the stability of decisions: near the cut-off, under recording errors, and under attribute swaps."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.analysis.scoring.scores import MISSING_MODEL, get_active_models, list_compared_models
from lookback.checks.stress.borderline import measure_borderline_cases
from lookback.checks.stress.flips import measure_flips
from lookback.checks.stress.swaps import measure_swaps
from lookback.stats.multiple_testing import OTHER_ALPHA, get_bonferroni_confidence


def compute_measures(context: AuditContext) -> CheckOutput:
    if not context.decision_count:
        yield RawMeasure("stress", "flip_rate", scenario="main", missing="decisions for this period")
        return
    # The evaluated measures are one accuracy shortfall, and two flip rates for each active model.
    confidence = get_bonferroni_confidence(OTHER_ALPHA, 1 + 2 * len(get_active_models(context)))
    fallback = RawMeasure("stress", "borderline_share", scenario="main")
    yield from guard_model_measures(context, measure_borderline_cases(context, confidence), fallback)
    if not get_active_models(context):
        yield RawMeasure("stress", "flip_rate", scenario="main", missing=MISSING_MODEL)
    for model in list_compared_models(context):
        fallback = RawMeasure("stress", "flip_rate", model=model, scenario="main")
        yield from guard_model_measures(context, measure_flips(context, model, confidence), fallback)
        fallback = RawMeasure("stress", "swap_rate", model=model)
        yield from guard_model_measures(context, measure_swaps(context, model), fallback)
