"""The discrimination of the score within each segment, and each segment's bad outcomes against those expected."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.ranking import get_ranking_confidence
from lookback.analysis.cohorts.score_bands import ScoreBands, get_bad_outcomes
from lookback.analysis.context import aggregate_shards
from lookback.analysis.output import CellSubset
from lookback.analysis.segments import list_large_values, list_segment_fields
from lookback.checks.validation.outcome_tables import Accounts
from lookback.checks.validation.partitions import Partition, tabulate_pairs
from lookback.results.details.validation import BadRateDetail
from lookback.stats.arrays import IntArray
from lookback.stats.calibration import estimate_promised_ratio, estimate_standardized_ratio
from lookback.stats.multiple_testing import get_bonferroni_confidence
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedCounts

_MAX_SEGMENTS_PER_FIELD = 30
_MIN_SEGMENT_SIZE = 100


def list_segment_partitions(context: AuditContext) -> list[Partition]:
    return [_build_partition(context, field) for field in list_segment_fields(context)]


def _build_partition(context: AuditContext, field: str) -> Partition:
    values = list_large_values(context, field)[:_MAX_SEGMENTS_PER_FIELD]

    def get_codes(shard: Shard) -> IntArray:
        return np.asarray(shard.decisions.segments[field].array.set_categories(values).codes, np.intp)

    return Partition([{"segment": {field: value}} for value in values], get_codes)


def measure_segments(
    accounts: Accounts,
    bands: ScoreBands,
    subsets: Mapping[Partition, Sequence[CellSubset]],
    unscored_cells: frozenset[int],
) -> Iterator[RawMeasure]:
    """Yield each segment's discrimination, and its ratio without the band of null scores, which is `unscored_cells`."""
    segment_count = sum(len(partition.keys) for partition in subsets)
    confidence = get_bonferroni_confidence(1 - get_ranking_confidence(accounts.context), segment_count)
    for partition, partition_subsets in subsets.items():
        measures = list(accounts.measure_discrimination(partition, partition_subsets, _MIN_SEGMENT_SIZE))
        yield from measures
        scored_partition = _drop_null_band(partition, bands)
        scored_subsets = [
            CellSubset(table, tuple(index for index in indices if index not in unscored_cells))
            for table, indices in partition_subsets
        ]
        band_counts = _count_by_band(accounts.context, bands, scored_partition)
        for index, rate in enumerate(accounts.measure_bad_rates("bad_rate", scored_partition, scored_subsets)):
            if (rate.n or 0) >= _MIN_SEGMENT_SIZE and rate.get_detail(BadRateDetail).expected:
                ratio = _measure_ratio(accounts, bands, rate, band_counts[index], confidence)
                ratio.derived_from = tuple(m for m in measures if (m.metric, m.segment) == ("bad_rate", rate.segment))
                yield ratio
    for field in list_segment_fields(accounts.context):
        if (value_count := len(list_large_values(accounts.context, field))) > _MAX_SEGMENTS_PER_FIELD:
            missing = (
                f"a coarser field than {field} under fairness.segments: the back-test covers only the "
                f"{_MAX_SEGMENTS_PER_FIELD} largest of its {value_count} segments"
            )
            yield RawMeasure("validation", "segment_bad_rate_ratio", feature=field, missing=missing)


def _drop_null_band(partition: Partition, bands: ScoreBands) -> Partition:
    if not bands.has_null_band:
        return partition
    return Partition(partition.keys, lambda shard: np.where(bands.get_codes(shard), partition.get_codes(shard), -1))


def _count_by_band(context: AuditContext, bands: ScoreBands, partition: Partition) -> WeightedCounts:
    """Return the accounts by part, then by band."""

    def count_accounts(shard: Shard) -> WeightedCounts:
        codes = np.where(np.isnan(get_bad_outcomes(shard)), -1, partition.get_codes(shard))
        return tabulate_pairs(shard, (codes, bands.get_codes(shard)), (len(partition.keys), len(bands.labels)))

    return aggregate_shards(context, count_accounts)


def _measure_ratio(
    accounts: Accounts, bands: ScoreBands, bad_rate: RawMeasure, band_counts: WeightedCounts, confidence: float
) -> RawMeasure:
    total, expected = band_counts.sum_first_axis(), bad_rate.get_detail(BadRateDetail).expected
    size = np.array([total.rows / total.weight_effect / compute_design_effect(accounts.context)])
    rate = Rate((bad_rate.value or 0) * size, size)
    if bands.reference:
        fields = estimate_standardized_ratio(
            rate, band_counts.weights / total.weights, bands.reference.rates, confidence
        )
    else:
        fields = estimate_promised_ratio(rate, expected or 0, confidence)
    return accounts.build_measure(
        "segment_bad_rate_ratio",
        segment=bad_rate.segment,
        count=bad_rate.count,
        n=bad_rate.n,
        subject_count=bad_rate.subject_count,
        subset=bad_rate.subset,
        omit_if_suppressed=True,
        detail=BadRateDetail(expected=expected),
        **fields,
    )
