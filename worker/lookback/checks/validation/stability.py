"""The stability index of the score (PSI) and of each characteristic (CSI), on bands fixed from the baseline."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard, statistic
from lookback.analysis.cohorts.booked import has_only_booked, select_booked
from lookback.analysis.cohorts.outcomes import count_outcomes
from lookback.analysis.cohorts.periods import ReferenceData, load_previous_period, load_reference
from lookback.analysis.cohorts.ranking import RankingSource, get_source_scores
from lookback.analysis.cohorts.score_bands import find_reference_source, find_validated_source
from lookback.analysis.sampling import mark_representative_rows
from lookback.analysis.self_weighting import get_max_weight
from lookback.analysis.summaries.column_summaries import ColumnSummary, summarize_features, summarize_outputs
from lookback.checks.validation.cohorts import find_latest_cohort, select_cohort
from lookback.checks.validation.scorecard_bins import summarize_bins
from lookback.checks.validation.stability_bands import build_stability_bands
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.validation import StabilityDetail
from lookback.stats.distribution import Distribution
from lookback.stats.multiple_testing import TABLE_LEVEL, get_bonferroni_confidence
from lookback.stats.two_sample import compute_psi_terms, estimate_table_psi, tabulate_float32
from lookback.stats.weighted_counts import select_weight_terms

_NULL_LABEL, _NO_BIN_LABEL = "null", "in no bin"


class _Comparison(NamedTuple):
    current: AuditContext
    baseline: ReferenceData
    is_booked_only: bool
    scenario: str | None  # the title of the latest cohort, if `current` holds only that


def measure_stability(context: AuditContext) -> Iterator[RawMeasure]:
    if (reference := load_reference(context) or load_previous_period(context)) is None:
        yield RawMeasure("validation", "score_psi", missing="a reference file, or the decisions of the period before")
        return
    comparisons = _list_comparisons(context, reference)
    confidence = get_bonferroni_confidence(TABLE_LEVEL, (len(reference.features) + 1) * len(comparisons))
    yield from _measure_score_stability(context, reference, confidence)
    for comparison, name in product(comparisons, reference.features):
        contexts = [comparison.current, reference.context]
        binned_sides = summarize_bins(context, contexts, name)
        sides = binned_sides or [summarize_features(side)[name] for side in contexts]
        null_label = _NO_BIN_LABEL if binned_sides else _NULL_LABEL
        if measure := _compare_column("characteristic_psi", comparison, sides, (), confidence, null_label):
            measure.feature, measure.descriptive = name, not context.system.features[name].drift
            yield measure


def summarize_baseline(side: AuditContext) -> None:
    """Compute the statistics that `measure_stability` needs of the previous period."""
    count_outcomes(side)
    baseline = ReferenceData("", side, list(side.system.features))
    if (source := find_validated_source(side)) and (source := find_reference_source(side, source, baseline)):
        _summarize_scores(side, source)
    for name in () if side.system.reference else baseline.features:
        summarize_bins(side, [side], name)


def _measure_score_stability(
    context: AuditContext, reference: ReferenceData, confidence: float
) -> Iterator[RawMeasure]:
    if (source := find_validated_source(context)) is None:
        return
    baseline: ReferenceData | None = reference
    if not (baseline_source := find_reference_source(context, source, reference)):
        baseline = load_previous_period(context)
        baseline_source = find_reference_source(context, source, baseline) if baseline else None
    if not (baseline and baseline_source):
        yield RawMeasure("validation", "score_psi", missing="a reference file with scores, or the period before")
        return
    edges = context.system.validation.bands if context.system.validation else ()
    for comparison in _list_comparisons(context, baseline):
        sides = [_summarize_scores(comparison.current, source), _summarize_scores(baseline.context, baseline_source)]
        if measure := _compare_column("score_psi", comparison, sides, edges, confidence):
            measure.model = source.model
            yield measure


def _list_comparisons(context: AuditContext, baseline: ReferenceData) -> list[_Comparison]:
    """Compare the audited period and, if it has several cohorts, the latest one, whose shift the others would dilute.

    Each has all applicants, unless the baseline has only booked accounts, as a development sample often does.
    """
    is_booked_only = has_only_booked(context, baseline)
    sides: dict[str | None, AuditContext] = {None: context}
    if cohort := find_latest_cohort(context):
        sides[cohort.title] = select_cohort(context, cohort)
    return [
        _Comparison(select_booked(side) if is_booked_only else side, baseline, is_booked_only, scenario)
        for scenario, side in sides.items()
    ]


def _summarize_scores(context: AuditContext, source: RankingSource) -> ColumnSummary:
    logged = summarize_outputs(context)["score"]
    if source.model is None:
        return logged
    scores = _tabulate_scores(context, source)
    counts = np.diff(np.rint(scores.cumulative_weights / get_max_weight(context))).astype(np.int64)
    values = Distribution(scores.values[counts > 0], counts[counts > 0], scores.truncated_bits)
    return ColumnSummary(max(logged.row_count, values.size), values)


@statistic
def _tabulate_scores(shard: Shard, source: RankingSource) -> Distribution:
    row_mask = mark_representative_rows(shard)
    return tabulate_float32(
        get_source_scores(shard, source)[row_mask], select_weight_terms(shard.weight_terms, row_mask)
    )


def _compare_column(
    metric: str,
    comparison: _Comparison,
    sides: Sequence[ColumnSummary],
    edges: Sequence[float],
    confidence: float,
    null_label: str = _NULL_LABEL,
) -> RawMeasure | None:
    """Return the index of the current and the baseline summary in `sides`, or None if one has too few subjects."""
    if (subject_count := min(side.row_count for side in sides)) < MIN_CELL_SIZE:
        return None
    bands = build_stability_bands(sides, edges, null_label)
    table = np.column_stack([counts for _, counts in bands])
    detail = StabilityDetail(
        against=comparison.baseline.name,
        is_booked_only=comparison.is_booked_only,
        bands=[label for label, _ in bands],
        now=table[0].tolist(),
        then=table[1].tolist(),
        terms=compute_psi_terms(table).round(9).tolist(),
    )
    fields = estimate_table_psi(table, confidence)
    fields["detail"] = detail
    return RawMeasure("validation", metric, scenario=comparison.scenario, subject_count=subject_count, **fields)
