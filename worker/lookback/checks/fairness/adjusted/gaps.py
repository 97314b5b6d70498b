"""The gaps in decisions, amounts and scores between people who are alike in the `explained_by` factors."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.structs import replace

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.contingency import Grouping, Margin, get_contingency_table
from lookback.analysis.estimated.margins import EstimatedMargin, list_single_estimated_margins
from lookback.analysis.estimated.membership import Estimator
from lookback.analysis.reference_group import select_decision_reference, select_reference_index
from lookback.checks.fairness.adjusted.comparison import Comparison, GroupSummary, compare_pair, summarize_groups
from lookback.checks.fairness.adjusted.factors import Response
from lookback.checks.fairness.adjusted.regression import fit_regression, round_significant
from lookback.checks.fairness.adjusted.strata import compute_residual_design_effect, summarize_group_strata
from lookback.checks.fairness.amounts.means import (
    NumericOutput,
    compute_usable_proportion,
    iter_numeric_outputs,
    select_output_reference,
)
from lookback.checks.fairness.contrasts import build_measure, compute_corrected_confidence, mark_comparable_groups
from lookback.checks.fairness.estimated.adjusted import compare_estimated_pair, summarize_estimated_groups
from lookback.checks.fairness.estimated.amounts import build_output_contrast
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast, combine_estimators
from lookback.checks.fairness.estimated.rates import MAIN_DECISIONS
from lookback.config.values import normalize_category
from lookback.formatting import format_group_phrase, format_number, format_quantity
from lookback.results import Estimate
from lookback.results.details.adjusted import (
    AdjustedMeanDetail,
    AdjustedRateDetail,
    Adjustment,
    Regression,
    StratificationDetail,
    format_factor_phrase,
)
from lookback.results.details.amount_ranks import AmountRankDetail
from lookback.results.details.fairness import MeanDifferenceDetail, RateComparisonDetail
from lookback.stats.multiple_testing import ADJUSTED_GAPS_ALPHA, get_critical_value
from lookback.stats.partialling_out import standardize_odds_ratio
from lookback.stats.rate_counts import Rate
from lookback.stats.strata import estimate_common_odds_ratio
from lookback.value_labels import ValueLabeller

_NEGLIGIBLE_SIZE = 0.005  # of a gap in standard deviations or in the odds ratio; it is lost in rounding


@dataclass(frozen=True)
class _Family:
    """The comparisons of one response between the groups of one attribute."""

    margin: Margin | EstimatedMargin
    output: NumericOutput | None  # None for the decision
    confidence: float
    estimator: Estimator = "corrected"  # of an estimated attribute

    @property
    def response(self) -> Response:
        return self.output.kind if self.output else "decision"

    @property
    def sign(self) -> int:
        """1 if higher values are favourable, else -1."""
        return (self.output.sign if self.output else None) or 1

    @property
    def summary(self) -> GroupSummary:
        if isinstance(self.margin, EstimatedMargin):
            return summarize_estimated_groups(self.margin.context, self.margin, self.response)
        return summarize_groups(self.margin.context, self.margin, self.response)

    @property
    def comparable_indices(self) -> list[int]:
        return list(map(int, np.flatnonzero(mark_comparable_groups(self.margin, self.summary.subject_counts))))

    def compare(self, index: int, reference_index: int) -> Comparison | str:
        margin = self.margin
        if isinstance(margin, EstimatedMargin):
            return compare_estimated_pair(margin.context, margin, self.response, self.estimator, index, reference_index)
        return compare_pair(margin.context, margin, self.response, index, reference_index)

    def select_raw_reference(self) -> int | None:
        margin, output = self.margin, self.output
        if isinstance(margin, Margin):
            return select_output_reference(margin, output) if output else select_decision_reference(margin)
        if output:
            return build_output_contrast(margin, output).reference_index
        return EstimatedContrast(margin, MAIN_DECISIONS).select_references().reference_index


def measure_adjusted_gaps(context: AuditContext) -> Iterator[RawMeasure]:
    for _, families in groupby(_list_families(context), lambda family: family.response):
        pairs = [(family, *pair) for family in families for pair in _select_pairs(family)]
        # Exact strata need no sample, so one is drawn only for the regression table that the report prints.
        recorded_pairs = [pair for pair in pairs if isinstance(pair[0].margin, Margin)]
        worst_pair = min(recorded_pairs, key=lambda pair: _compute_advantage_z_score(*pair), default=None)
        for pair in pairs:
            if isinstance(margin := pair[0].margin, EstimatedMargin):
                yield from combine_estimators(margin, partial(_measure_estimated_pair, *pair))
            else:
                yield from _measure_pair(*pair, is_worst=pair is worst_pair)


def _measure_estimated_pair(
    family: _Family, index: int, reference_index: int, estimator: Estimator
) -> Iterator[RawMeasure]:
    return _measure_pair(dataclasses.replace(family, estimator=estimator), index, reference_index, is_worst=False)


def attach_adjusted_sentences(context: AuditContext, measures: Iterable[RawMeasure]) -> Iterator[RawMeasure]:
    """Yield `measures`. Each raw comparison of the whole period gets a sentence on its adjusted gap."""
    families = {
        (family.margin.attributes, family.output and family.output.field): family for family in _list_families(context)
    }
    for measure in measures:
        family = families.get((tuple(measure.group or ()), measure.feature))
        if (
            family
            and measure.metric
            in ("impact_ratio", "adverse_ratio", "mean_difference", "amount_rank_gap", "harmful_tail_ratio")
            and isinstance(measure.detail, RateComparisonDetail | MeanDifferenceDetail | AmountRankDetail)
            and not (measure.scenario or measure.target or measure.segment or measure.method)
        ):
            pair = [family.margin.groups.index(group or {}) for group in (measure.group, measure.reference)]
            measure.detail = replace(measure.detail, adjusted=_describe_adjusted_gap(family, *pair))
        yield measure


def _list_families(context: AuditContext) -> list[_Family]:
    system = context.system
    if not system.fairness.explained_by:
        return []
    outputs = [*([None] if system.decision or system.score else []), *iter_numeric_outputs(context)]
    margins: list[Margin | EstimatedMargin] = [*get_contingency_table(context).single_margins]
    margins += list_single_estimated_margins(context)
    return [
        _Family(margin, output, compute_corrected_confidence(margin, ADJUSTED_GAPS_ALPHA / len(outputs)))
        for output in outputs
        for margin in margins
    ]


def _select_pairs(family: _Family) -> list[tuple[int, int]]:
    """Return the index of each compared group, with that of its reference.

    The raw reference stays, unless another group clearly fares better among people who are alike. A declared reference
    stays even then, and is itself compared with that group.
    """
    margin, indices, reference_index = family.margin, family.comparable_indices, family.select_raw_reference()
    if reference_index is None or reference_index not in indices:
        return []
    pairs = [(index, reference_index) for index in indices if index != reference_index]
    lower_bounds = np.zeros(len(margin.groups))
    for index, _ in pairs:
        if isinstance(comparison := family.compare(index, reference_index), Comparison):
            lower_bounds[index] = family.sign * comparison.gap.difference - comparison.gap.get_margin(0.95)
    best_index = select_reference_index(margin, np.where(lower_bounds > 0, family.summary.row_counts, 0), lower_bounds)
    if best_index is None:
        return pairs
    if _is_declared_reference(margin, reference_index):
        return [*pairs, (reference_index, best_index)]
    return [(index, best_index) for index in indices if index != best_index]


def _is_declared_reference(margin: Grouping, index: int) -> bool:
    ((attribute, name),) = margin.groups[index].items()
    declared_name = margin.context.system.attributes[attribute].reference
    return declared_name is not None and normalize_category(declared_name) == normalize_category(name)


def _compute_advantage_z_score(family: _Family, index: int, reference_index: int) -> float:
    if isinstance(comparison := family.compare(index, reference_index), str):
        return np.inf
    return family.sign * comparison.gap.difference / comparison.gap.standard_error


def _measure_pair(family: _Family, index: int, reference_index: int, *, is_worst: bool) -> Iterator[RawMeasure]:
    margin, output, summary = family.margin, family.output, family.summary
    comparison, pair = family.compare(index, reference_index), [index, reference_index]
    fields: dict[str, Any] = {
        "group": margin.groups[index],
        "feature": output and output.field,
        "reference": margin.groups[reference_index],
        "subject_count": int(summary.subject_counts[pair].min()),
        "population": output.population if output else "all",
        "descriptive": output is not None and output.sign is None,
    }
    if isinstance(comparison, str):
        metric = "adjusted_mean_difference" if output else "standardised_odds_ratio"
        yield build_measure(metric, **fields, n=summary.row_counts[index], reason=comparison)
        return
    usable_proportion = compute_usable_proportion(margin, output, pair) if output else margin.known_proportion
    fields |= {
        "n": comparison.row_count,
        "p": comparison.gap.p,
        "confidence": family.confidence,
        "usable": min(comparison.overlap or 1, usable_proportion),
    }
    regression = None
    if isinstance(margin, Margin) and (is_worst or comparison.method == "cross_fitted"):
        regression = fit_regression(margin, family.response, index, reference_index, comparison.gap, family.confidence)
    row_count = comparison.row_count + comparison.reference_row_count
    sample_size = row_count if row_count < summary.row_counts[pair].sum() else None
    adjustment = Adjustment(comparison.method, _list_factor_labels(margin), comparison.overlap, sample_size, regression)
    if output:
        yield _measure_mean_difference(family, output, pair, comparison, adjustment, fields)
    else:
        yield from _measure_decision_gap(family, pair, comparison, adjustment, fields)


def _measure_decision_gap(
    family: _Family, pair: list[int], comparison: Comparison, adjustment: Adjustment, fields: dict[str, Any]
) -> Iterator[RawMeasure]:
    gap, factors = comparison.gap, family.margin.context.system.fairness.explained_by
    group_rate, reference_rate = map(round_significant, family.summary.means[pair])
    shortfall = max(round(-gap.difference * family.summary.row_counts[pair[0]] * (comparison.overlap or 1)), 0)
    detail = AdjustedRateDetail(
        factors, adjustment, round_significant(gap.difference), group_rate, reference_rate, shortfall
    )
    build_gap = partial(build_measure, **fields)
    yield build_gap("standardised_odds_ratio", **_standardize_odds_ratio(family, pair[0], comparison), detail=detail)
    half_width = gap.get_margin(family.confidence)
    yield build_gap(
        "adjusted_rate_difference",
        value=gap.difference,
        low=gap.difference - half_width,
        high=gap.difference + half_width,
        detail=replace(detail, adjustment=replace(adjustment, regression=None)),
    )
    if comparison.method == "strata":
        estimate = _estimate_mantel_haenszel(family, *pair)
        yield build_gap("adjusted_odds_ratio", **estimate, detail=StratificationDetail(factors))
    elif (regression := adjustment.regression) and regression.method != "ols":
        estimate = _convert_logit_to_odds_ratio(regression, family.confidence)
        yield build_gap("adjusted_odds_ratio", **estimate, detail=StratificationDetail(factors, regression.method))


def _measure_mean_difference(
    family: _Family,
    output: NumericOutput,
    pair: list[int],
    comparison: Comparison,
    adjustment: Adjustment,
    fields: dict[str, Any],
) -> RawMeasure:
    gap, factors = comparison.gap, family.margin.context.system.fairness.explained_by
    value, half_width = gap.difference / gap.spread, gap.get_margin(family.confidence) / gap.spread
    harm = -family.sign * value  # the limit applies to this
    group_mean, reference_mean = family.summary.means[pair]
    difference, raw_difference = map(round_significant, (gap.difference, group_mean - reference_mean))
    return build_measure(
        "adjusted_mean_difference",
        value=value,
        low=value - half_width,
        high=value + half_width,
        gap=Estimate(harm, harm - half_width, harm + half_width),
        unit="standard deviations",
        detail=AdjustedMeanDetail(difference, output.kind, factors, adjustment, raw_difference),
        **fields,
    )


def _describe_adjusted_gap(family: _Family, index: int, reference_index: int) -> str | None:
    """Return the sentence that follows that of the raw comparison of the same groups."""
    if not {index, reference_index} <= set(family.comparable_indices):
        return None
    if isinstance(comparison := family.compare(index, reference_index), str):
        return None
    labeller = ValueLabeller.from_system(family.margin.context.system)
    gap, reference = comparison.gap, format_group_phrase(labeller.label_group(family.margin.groups[reference_index]))
    if family.output:
        direction = "higher" if gap.difference > 0 else "lower"
        is_negligible = abs(gap.difference) < _NEGLIGIBLE_SIZE * gap.spread
        clause = "there was no gap" if is_negligible else f"it was {format_quantity(abs(gap.difference))} {direction}"
    else:
        ratio = _standardize_odds_ratio(family, index, comparison)["value"]
        is_negligible = abs(ratio - 1) < _NEGLIGIBLE_SIZE
        clause = f"their odds of a favourable decision were {format_number(ratio)} times those of {reference}"
    doubt = "" if is_negligible or gap.p < 1 - family.confidence else ", a gap that is not statistically significant"
    return f"Among people alike in {format_factor_phrase(_list_factor_labels(family.margin))}, {clause}{doubt}."


def _standardize_odds_ratio(family: _Family, index: int, comparison: Comparison) -> dict[str, Any]:
    rate = family.summary.means[index] if comparison.comparable_mean is None else comparison.comparable_mean
    sizes = comparison.row_count, comparison.reference_row_count
    return standardize_odds_ratio(comparison.gap, rate, *sizes, family.confidence)


def _estimate_mantel_haenszel(family: _Family, index: int, reference_index: int) -> dict[str, Any]:
    assert isinstance(family.margin, Margin)
    sides = (summarize_group_strata(family.margin, "decision", i).moments for i in (index, reference_index))
    group, reference = (Rate(np.rint(side.mean * side.n), side.n) for side in sides)
    design_effect = compute_residual_design_effect(family.margin.context, "decision")
    return estimate_common_odds_ratio(group, reference, family.confidence, design_effect)


@np.errstate(over="ignore")
def _convert_logit_to_odds_ratio(regression: Regression, confidence: float) -> dict[str, Any]:
    term = regression.terms[0]
    half_width = get_critical_value(confidence) * term.standard_error
    value, low, high = np.exp(term.coefficient + np.array([0, -half_width, half_width]))
    return {"value": value, "low": low, "high": high, "p": term.p}


def _list_factor_labels(margin: Grouping) -> list[str]:
    system = margin.context.system
    return list(map(system.get_field_label, system.fairness.explained_by))
