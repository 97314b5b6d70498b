"""A model validator's tables: discrimination, back-testing by band, stability, vintages and overrides."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, RawSeries
from lookback.analysis.cohorts.outcomes import find_labelled_class
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.cohorts.score_bands import find_validated_source, get_score_bands, has_promised_rates
from lookback.analysis.cohorts.validation_scope import is_validated
from lookback.analysis.scoring.score_scale import get_scaling
from lookback.checks.validation.back_testing import measure_back_test
from lookback.checks.validation.overrides import measure_override_rates
from lookback.checks.validation.stability import measure_stability
from lookback.checks.validation.vintages import measure_vintages
from lookback.results.series import ValidationData


def compute_measures(context: AuditContext) -> CheckOutput:
    cohort = get_mature_cohort(context).context
    if not (context.decision_count and is_validated(cohort)):
        return
    back_test = list(measure_back_test(context))
    decision_class = find_labelled_class(cohort if cohort.decision_count else context)
    yield from back_test
    yield from measure_stability(context)
    yield from measure_vintages(context, decision_class, [item for item in back_test if isinstance(item, RawMeasure)])
    yield from measure_override_rates(context)

    source, bands, expected_from = find_validated_source(context), get_score_bands(cohort), None
    if bands and has_promised_rates(cohort, bands.source):
        expected_from = "scaling" if get_scaling(context) else "score"
    elif bands and bands.reference:
        expected_from = "reference"
    data = ValidationData(
        decision_class=decision_class,
        model=bands.source.model if bands else source.model if source else None,
        bands_from=bands.origin if bands else None,
        expected_from=expected_from,
        reference=context.system.reference,
    )
    yield RawSeries("validation", "validation", data)
