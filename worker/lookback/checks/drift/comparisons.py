"""The statistic of each drift metric, from two summaries of one column."""

from collections.abc import Callable

from lookback.analysis.proportions import MeasureFields
from lookback.analysis.summaries.column_summaries import FAVOURABLE, ColumnSummary
from lookback.checks.drift import categories, rare_values
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.drift import DistributionShiftDetail
from lookback.stats import two_sample
from lookback.stats.distribution import Distribution

NULL_AWARE_METRICS = ("missing_rate_change", "missing_code_change", "rare_value_ratio")
# The others name a rare value or a threshold, so they need counts that never exceed the subjects behind them.
_EFFECTIVE_METRICS = (
    "ks", "score_ks", "amount_ks", "psi", "group_mix_psi", "new_category_rate", "favourable_rate_change",
    "favourable_rate_ratio",
)  # fmt: skip


def _count_compared_subjects(metric: str, current: ColumnSummary, baseline: ColumnSummary) -> int:
    """Return the number of subjects that `metric` uses on the smaller side."""
    return min(side.row_count if metric in NULL_AWARE_METRICS else side.non_null_count for side in (current, baseline))


def can_compare(metric: str, current: ColumnSummary, baseline: ColumnSummary) -> bool:
    has_inputs = metric != "missing_code_change" or rare_values.has_comparable_codes(current, baseline)
    return has_inputs and _count_compared_subjects(metric, current, baseline) >= MIN_CELL_SIZE


def compare_summaries(metric: str, current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    """Return the fields of a `RawMeasure` of `metric`. `can_compare` must hold."""
    sides = (current.effective, baseline.effective) if metric in _EFFECTIVE_METRICS else (current, baseline)
    fields = _COMPARISON_BY_METRIC[metric](*sides, confidence)
    if current.weighted:
        rate = current.weighted.non_null_rate
        fields["n"] = (rate.trials if metric in NULL_AWARE_METRICS else rate.events).rows
        if "count" in fields:
            fields["count"] = fields["value"] * fields["n"]
    return fields | {"subject_count": _count_compared_subjects(metric, current, baseline)}


def _compare_numbers(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    assert isinstance(current.values, Distribution)
    assert isinstance(baseline.values, Distribution)
    fields = two_sample.estimate_ks_distance(current.values, baseline.values, confidence)
    return fields | {"detail": DistributionShiftDetail()}


def _compare_categories(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    counts = categories.align_category_counts(current.values, baseline.values)
    return two_sample.estimate_psi(counts.current, counts.baseline, confidence)


def _compare_new_categories(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    counts = categories.align_category_counts(current.values, baseline.values)
    rows = (side.weighted.category_rows if side.weighted else side.values for side in (current, baseline))
    return categories.estimate_new_category_rate(counts, categories.align_category_counts(*rows), confidence)


def _compare_null_rates(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    return two_sample.estimate_rate_change(*_count_nulls(current), *_count_nulls(baseline), confidence)


def _count_nulls(summary: ColumnSummary) -> tuple[float, float]:
    """Return the effective numbers of nulls and of rows."""
    if summary.weighted is None:
        return summary.null_count, summary.row_count
    rate = summary.weighted.non_null_rate.get_complement().apply_design_effect(1)
    return float(rate.k), float(rate.n)


def _compare_favourable_rates(current: ColumnSummary, baseline: ColumnSummary, confidence: float) -> MeasureFields:
    count, baseline_count = (side.count_category(FAVOURABLE) for side in (current, baseline))
    return two_sample.estimate_rate_change(
        count, current.non_null_count, baseline_count, baseline.non_null_count, confidence
    )


_COMPARISON_BY_METRIC: dict[str, Callable[[ColumnSummary, ColumnSummary, float], MeasureFields]] = {
    "ks": _compare_numbers,
    "score_ks": _compare_numbers,
    "amount_ks": _compare_numbers,
    "psi": _compare_categories,
    "group_mix_psi": _compare_categories,
    "new_category_rate": _compare_new_categories,
    "missing_rate_change": _compare_null_rates,
    "missing_code_change": rare_values.compare_missing_codes,
    "rare_value_ratio": rare_values.compare_rare_values,
    "score_tail_ratio": rare_values.compare_tails,
    "amount_tail_ratio": rare_values.compare_tails,
    "favourable_rate_change": _compare_favourable_rates,
    "favourable_rate_ratio": rare_values.compare_decision_rates,
}
