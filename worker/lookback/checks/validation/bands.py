"""The observed and expected bad rate of each score band, and breaks in their order."""

from collections.abc import Iterator, Sequence

import numpy as np

from lookback.analysis import RawMeasure
from lookback.analysis.cohorts.ranking import get_ranking_confidence
from lookback.analysis.cohorts.score_bands import ScoreBands, sum_band_outcomes
from lookback.analysis.effective_rates import compute_effective_rates
from lookback.analysis.output import CellSubset
from lookback.checks.validation.outcome_tables import Accounts
from lookback.checks.validation.partitions import Partition
from lookback.results.details.validation import BadRateDetail, RankOrderDetail
from lookback.stats.calibration import MIN_PROBABILITY, run_binomial_test
from lookback.stats.comparisons import run_equal_rates_test
from lookback.stats.multiple_testing import TABLE_LEVEL, get_bonferroni_confidence
from lookback.stats.rate_counts import Rate
from lookback.stats.rates import estimate_proportion

_MIN_RANKED_BANDS = 3
_MIN_RANKED_OUTCOMES = 30  # of each kind; with fewer, the absence of a break shows nothing


def build_band_partition(bands: ScoreBands) -> Partition:
    return Partition([{"scenario": label} for label in bands.labels], bands.get_codes)


def measure_bands(
    accounts: Accounts, bands: ScoreBands, partition: Partition, subsets: Sequence[CellSubset]
) -> Iterator[RawMeasure]:
    measures = accounts.measure_bad_rates("band_bad_rate", partition, subsets)
    rates = compute_effective_rates(accounts.context, sum_band_outcomes(accounts.context, bands))
    confidence = get_bonferroni_confidence(TABLE_LEVEL, len(measures))
    for index, measure in enumerate(measures):
        detail, rate = measure.get_detail(BadRateDetail), rates.select_groups(np.array([index]))
        detail.is_ranked = index >= bands.first_ranked_index
        interval = estimate_proportion(rate.k[0], rate.n[0], confidence)
        measure.low, measure.high, measure.confidence = interval["low"], interval["high"], confidence
        if bands.reference:  # its rate is an estimate too, which the binomial test would take for exact
            measure.p = _compare_rates(rate, bands.reference.rates.select_groups(np.array([index])))
        elif detail.expected is not None:
            expected = np.clip(detail.expected, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            measure.p = float(run_binomial_test(rate.k, rate.n, expected)[0])
    yield from measures
    ranked_rates = rates.select_groups(np.arange(bands.first_ranked_index, len(measures)))
    yield from _measure_breaks(accounts, measures[bands.first_ranked_index :], ranked_rates)


def _measure_breaks(accounts: Accounts, measures: Sequence[RawMeasure], rates: Rate) -> Iterator[RawMeasure]:
    """Mark each band whose bad rate exceeds that of the band before it, and count the significant ones."""
    if len(measures) < _MIN_RANKED_BANDS:
        return
    confidence = get_bonferroni_confidence(1 - get_ranking_confidence(accounts.context), len(measures) - 1)
    p_values, labels = [1.0], []
    for index in (np.flatnonzero(np.diff([measure.value or 0 for measure in measures]) > 0) + 1).tolist():
        p_values.append(_compare_rates(*(rates.select_groups(np.array([i])) for i in (index, index - 1))))
        is_significant = p_values[-1] < 1 - confidence
        measures[index].get_detail(BadRateDetail).reversal = "significant" if is_significant else "chance"
        labels += [measures[index].scenario or ""] if is_significant else []
    if min(rates.k.sum(), rates.get_complement().k.sum()) >= _MIN_RANKED_OUTCOMES:
        yield accounts.build_measure(
            "rank_order_breaks",
            **dict.fromkeys(("value", "low", "high"), len(labels)),
            n=sum(measure.n or 0 for measure in measures),
            p=min(p_values),
            confidence=confidence,
            omit_if_suppressed=True,
            detail=RankOrderDetail(labels),
        )


def _compare_rates(rate: Rate, other: Rate) -> float:
    if rate.k[0] * other.n[0] == other.k[0] * rate.n[0]:
        return 1.0
    return float(run_equal_rates_test(rate, other)[1][0])
