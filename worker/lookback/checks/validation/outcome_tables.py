"""The bad rate, expected rate, Gini and KS of each part of a partition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.cohorts.outcomes import compute_labelled_proportion
from lookback.analysis.cohorts.ranking import RankingSource, get_source_scores
from lookback.analysis.cohorts.score_bands import get_bad_outcomes, get_expected_bad_rates
from lookback.analysis.context import aggregate_shards
from lookback.analysis.grouped_sums import GroupedSums, sum_by_code
from lookback.analysis.output import CellSubset
from lookback.analysis.proportions import MeasureFields, estimate_by_code
from lookback.analysis.scoring.score_scale import MAX_UNSCORED_PROPORTION
from lookback.checks.validation.partitions import Partition
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.validation import BadRateDetail
from lookback.stats.distribution import ScoresByOutcome, allocate_values, tabulate_outcomes_by_code
from lookback.stats.ranking import estimate_gini, estimate_separation


@dataclass(frozen=True)
class Accounts:
    """The accounts of `context` that have outcomes."""

    context: AuditContext
    source: RankingSource
    cohort: AuditContext  # the latest mature one, whose bands and scale give the expected rates

    def measure_bad_rates(
        self, metric: str, partition: Partition, subsets: Sequence[CellSubset] = ()
    ) -> list[RawMeasure]:
        """Return a measure for each part, also for an empty one."""

        def sum_outcomes(shard: Shard) -> tuple[GroupedSums, GroupedSums]:
            outcomes, codes = get_bad_outcomes(shard), partition.get_codes(shard)
            expected = np.where(np.isnan(outcomes), np.nan, get_expected_bad_rates(shard, self.cohort, self.source))
            sum_values = partial(sum_by_code, shard, codes=codes, code_count=len(partition.keys))
            return sum_values(outcomes), sum_values(expected)

        observed, expected = (
            estimate_by_code(self.context, sums) for sums in aggregate_shards(self.context, sum_outcomes)
        )
        return [
            self.build_measure(
                metric,
                descriptive=bool(key),
                subset=subsets[index] if subsets else None,
                detail=BadRateDetail(expected=_get_expected_rate(expected[index], observed[index])),
                **key | observed[index],
            )
            for index, key in enumerate(partition.keys)
        ]

    def measure_discrimination(
        self, partition: Partition, subsets: Sequence[CellSubset] = (), min_size: int = 1
    ) -> Iterator[RawMeasure]:
        """Yield the bad rate of each part of `min_size` accounts, and its Gini and KS if both outcomes are common."""

        def tabulate_scores(shard: Shard) -> list[ScoresByOutcome]:
            scores, codes = self.source.sign * get_source_scores(shard, self.source), partition.get_codes(shard)
            return tabulate_outcomes_by_code(scores, 1 - get_bad_outcomes(shard), codes, max_values, shard.weight_terms)

        rates = self.measure_bad_rates("bad_rate", partition, subsets)
        design_effect = compute_design_effect(self.context)
        max_values = allocate_values(np.array([rate.n or 0 for rate in rates]))
        for key, rate, scores in zip(
            partition.keys, rates, aggregate_shards(self.context, tabulate_scores), strict=True
        ):
            if (rate.n or 0) < min_size:
                continue
            yield rate
            if min(scores.positives.size, scores.negatives.size) < MIN_CELL_SIZE:
                continue
            for metric, estimate in (("gini", estimate_gini), ("score_separation", estimate_separation)):
                yield self.build_measure(
                    metric,
                    descriptive=bool(key),
                    subject_count=rate.subject_count,
                    subset=rate.subset,
                    derived_from=(rate,),
                    omit_if_suppressed=True,
                    **key | estimate(scores, design_effect=design_effect),
                )

    def build_measure(self, metric: str, **fields: Any) -> RawMeasure:
        """Return a measure of these accounts. If it is evaluated, it cannot pass while many outcomes are missing."""
        period = self.context.period
        if not fields.get("descriptive"):
            fields.setdefault("usable", compute_labelled_proportion(self.context))
        return RawMeasure(
            "validation",
            metric,
            model=self.source.model,
            population="labelled",
            source=self.context,
            cohort=period.title if period else None,
            **fields,
        )


def _get_expected_rate(expected: MeasureFields, observed: MeasureFields) -> float | None:
    """Return None if many of the accounts have no expected rate, since the two rates would be of different accounts."""
    is_comparable = expected["n"] >= (1 - MAX_UNSCORED_PROPORTION) * observed["n"]
    return round(float(expected["value"]), 9) if is_comparable and expected["subject_count"] >= MIN_CELL_SIZE else None
