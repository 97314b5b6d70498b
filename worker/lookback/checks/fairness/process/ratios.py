"""Compares between groups the rate of a process event: an override, a withdrawal or an unusable record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.reference_group import MIN_REFERENCE_GROUP_SIZE, mark_reference_candidates
from lookback.checks.fairness.contrasts import build_measure, describe_reference
from lookback.config import System
from lookback.config.values import normalize_category
from lookback.results.details.segments import ProcessRatioDetail
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.comparisons import Intervals, compute_wilson_interval, estimate_rate_ratio, run_equal_rates_test
from lookback.stats.multiple_testing import GROUP_PROCESS_ALPHA, get_bonferroni_confidence
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedRate

# A lower rate counts as this one. Otherwise 0.3% against 0.1% would fail in a large log, and never pass in a small one.
MIN_PROCESS_RATE = 0.01
PROCESS_METRIC_ALPHA = GROUP_PROCESS_ALPHA / 5  # two metrics in overrides.py and three in attrition.py


@dataclass(frozen=True)
class EventRates:
    """The rate of one event in each group of `attribute`."""

    attribute: str
    names: list[str]
    rate: WeightedRate
    compared_mask: BoolArray
    design_effect: float


def compare_event_rates(
    context: AuditContext, metric: str, tables: Sequence[EventRates], *, is_adverse: bool, test_count: int = 1
) -> Iterator[RawMeasure]:
    """Yield the ratio of each compared group's rate to its reference's. `is_adverse` means that lower is better.

    `test_count` is the number of calls for `metric`, which share its alpha.
    """
    pair_count = sum(comb(np.count_nonzero(table.compared_mask), 2) for table in tables)
    confidence = get_bonferroni_confidence(PROCESS_METRIC_ALPHA, test_count * pair_count)
    known_proportions = {m.attributes[0]: m.known_proportion for m in get_contingency_table(context).single_margins}
    for table in tables:
        if not (pairs := _select_pairs(context.system, table, is_adverse)):
            continue
        group, reference = (table.rate.select_groups(side) for side in np.transpose(pairs))
        effective_rates = [rate.apply_design_effect(table.design_effect) for rate in (group, reference)]
        ratios = _estimate_floored_ratio(effective_rates[0], effective_rates[1], confidence)
        _, p_values = run_equal_rates_test(*effective_rates)
        excess_counts = (group.k - group.n * reference.k / reference.n) * (1 if is_adverse else -1)
        reference_fields = describe_reference(group, reference)
        for index, (group_index, reference_index) in enumerate(pairs):
            yield build_measure(
                metric,
                {table.attribute: table.names[group_index]},
                **ratios.get_fields(index),
                count=group.k[index],
                n=group.n[index],
                reference={table.attribute: table.names[reference_index]},
                p=p_values[index],
                confidence=confidence,
                usable=known_proportions.get(table.attribute),
                omit_if_suppressed=True,
                detail=ProcessRatioDetail(**reference_fields[index], affected=max(round(excess_counts[index]), 0)),
            )


def _select_pairs(system: System, table: EventRates, is_adverse: bool) -> list[tuple[int, int]]:
    """Return the index of each compared group with that of its reference.

    The reference is the declared one, or else the large group that fares best on this event. The declared reference
    is itself compared with that group.
    """
    spec, rate = system.protected[table.attribute], table.rate
    large_mask = table.compared_mask & (rate.n >= MIN_REFERENCE_GROUP_SIZE)
    candidates = np.flatnonzero(large_mask & mark_reference_candidates(spec, table.names)).tolist()
    if not candidates:
        return []
    lower_bounds = compute_wilson_interval((rate.get_complement() if is_adverse else rate).apply_design_effect(1)).low
    best_index = max(candidates, key=lambda index: lower_bounds[index])
    declared_name = normalize_category(spec.reference or "")
    reference_index = next((i for i in candidates if normalize_category(table.names[i]) == declared_name), best_index)
    indices = np.flatnonzero(table.compared_mask).tolist()
    return [(i, best_index if i == reference_index else reference_index) for i in indices if i != best_index]


@np.errstate(all="ignore")
def _estimate_floored_ratio(group: Rate, reference: Rate, confidence: float) -> Intervals:
    """Return the ratio of the two rates, each raised to at least MIN_PROCESS_RATE."""

    def apply_floor(ratios: FloatArray, numerators: FloatArray, denominators: FloatArray) -> FloatArray:
        # max(a, f) / max(b, f) equals max(min(a / b, a / f), min(f / b, 1)), which increases in each of its terms.
        return np.asarray(
            np.maximum(np.fmin(ratios, numerators / MIN_PROCESS_RATE), np.minimum(MIN_PROCESS_RATE / denominators, 1))
        )

    ratios = estimate_rate_ratio(group, reference, confidence)
    numerators, denominators = (compute_wilson_interval(side, confidence) for side in (group, reference))
    return Intervals(
        apply_floor(ratios.value, numerators.value, denominators.value),
        apply_floor(ratios.low, numerators.low, denominators.high),
        apply_floor(ratios.high, numerators.high, denominators.low),
    )
