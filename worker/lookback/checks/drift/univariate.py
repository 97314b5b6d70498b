"""Drift of one column at a time: each feature, the score, the amount, the favourable rate and the group mix."""

from collections.abc import Sequence

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, RawSeries
from lookback.analysis.cohorts.periods import load_reference
from lookback.analysis.subjects import count_period_subjects
from lookback.analysis.summaries.column_summaries import ColumnSummary
from lookback.checks.drift import categories, overlays, shift_details
from lookback.checks.drift.column_pairs import ColumnPair
from lookback.checks.drift.comparisons import compare_summaries
from lookback.formatting import format_period_phrase
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.drift import DistributionShiftDetail, DriftDetail
from lookback.results.series import DistributionOverlay, OverlaysData
from lookback.stats.distribution import Distribution


def measure_column_drift(context: AuditContext, pairs: Sequence[ColumnPair], confidence: float) -> CheckOutput:
    if not pairs:
        yield RawMeasure("drift", "ks", missing=_describe_missing_input(context))
    measures, column_overlays = [], []
    has_repeated_subjects = count_period_subjects(context) < context.decision_count
    for pair in pairs:
        if not (pair.source and (baseline := pair.baseline)):
            missing_input = _describe_missing_reference(context) + ("" if pair.is_feature else ", or the period before")
            measures += [] if pair.is_descriptive else [pair.build_measure(pair.metrics[0], missing=missing_input)]
            continue
        column_measures = _compare_column(pair, baseline, confidence)
        for measure in column_measures:
            detail = measure.get_detail(DriftDetail)
            detail.against, detail.one_a_person = pair.source.name, has_repeated_subjects
            if isinstance(detail, DistributionShiftDetail) and (overlay := _describe_shift(pair, baseline, measure)):
                column_overlays.append(DistributionOverlay(measure.metric, pair.feature, pair.source.name, *overlay))
        measures += column_measures
    shift_details.annotate_most_shifted_input(measures, context.system)
    yield from measures
    if column_overlays:
        yield RawSeries("drift", "overlays", OverlaysData(column_overlays))


def _describe_missing_input(context: AuditContext) -> str:
    if not context.decision_count:
        return "decisions for this period"
    return f"{_describe_missing_reference(context)}, or the decisions of the period before"


def _describe_missing_reference(context: AuditContext) -> str:
    if load_reference(context):
        return "a reference that has this field"
    return "a reference file with records that --where selects" if context.where else "a reference file"


def _compare_column(pair: ColumnPair, baseline: ColumnSummary, confidence: float) -> list[RawMeasure]:
    current, primary_metric, metrics = pair.current, pair.metrics[0], pair.computable_metrics
    measures = [pair.build_measure(m, **compare_summaries(m, current, baseline, confidence)) for m in metrics]
    if primary_metric in metrics or pair.is_descriptive:
        return measures
    subject_count = min(current.row_count, baseline.row_count)
    if subject_count < MIN_CELL_SIZE:  # any value would be suppressed
        return [
            pair.build_measure(primary_metric, n=current.row_count, subject_count=subject_count, detail=DriftDetail())
        ]
    side_name = "this period" if current.non_null_count < MIN_CELL_SIZE else "the reference"
    missing_input = f"at least {MIN_CELL_SIZE} values of it {format_period_phrase(side_name)}"
    return [pair.build_measure(primary_metric, missing=missing_input, detail=DriftDetail()), *measures]


def _describe_shift(
    pair: ColumnPair, baseline: ColumnSummary, measure: RawMeasure
) -> overlays.BinnedProportions | None:
    """Add the medians and the most changed bin to the detail of `measure`, and return the bins."""
    detail, current = measure.get_detail(DistributionShiftDetail), pair.current
    if isinstance(current.values, Distribution):
        assert isinstance(baseline.values, Distribution)
        if pair.has_undeclared_codes:  # a median or a bin would mix them with the quantities
            return None
        detail.medians = shift_details.describe_median_shift(current.values, baseline.values, measure.value or 0)
        overlay = overlays.build_numeric_overlay(current.values, baseline.values)
    else:
        overlay = overlays.build_categorical_overlay(categories.align_category_counts(current.values, baseline.values))
    if overlay:
        shift_details.annotate_largest_bin_shift(detail, overlay, detail.moved or measure.value or 0)
    return overlay
