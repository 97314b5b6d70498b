"""The tables of the accounts whose outcomes are mature: by band, cohort, override and segment, and the reference."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from lookback.analysis import AuditContext, RawMeasure, Shard
from lookback.analysis.cohorts.outcomes import find_missing_error_rate_input, has_usable_outcomes
from lookback.analysis.cohorts.periods import get_mature_cohort
from lookback.analysis.cohorts.ranking import compare_aucs, get_ranking_confidence
from lookback.analysis.cohorts.score_bands import (
    find_labelled_reference,
    find_validated_source,
    get_bad_outcomes,
    get_score_bands,
    has_promised_rates,
)
from lookback.checks.validation.bands import build_band_partition, measure_bands
from lookback.checks.validation.cohorts import CohortSet, list_mature_sets
from lookback.checks.validation.outcome_tables import Accounts
from lookback.checks.validation.overrides import list_override_partitions
from lookback.checks.validation.partitions import build_subsets, build_total_partition
from lookback.checks.validation.segments import list_segment_partitions, measure_segments
from lookback.checks.validation.vintages import find_missing_delay
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.validation import REFERENCE_SCENARIO
from lookback.stats.arrays import BoolArray

_MISSING_SCORE = "the score and its cut-off, under [score], or a model file"
_MISSING_EXPECTED_RATES = "score.scaling, or a reference file with scores and outcomes, for the expected bad rates"

_build_measure = partial(RawMeasure, "validation")


def measure_back_test(context: AuditContext) -> Iterator[RawMeasure]:
    cohort = get_mature_cohort(context).context
    if (bands := get_score_bands(cohort)) is None:
        missing_outcomes = None if has_usable_outcomes(cohort) else find_missing_error_rate_input(cohort)
        yield _build_measure("gini", missing=missing_outcomes or _MISSING_SCORE)
        return
    accounts = Accounts(cohort, bands.source, cohort)
    totals = list(accounts.measure_discrimination(build_total_partition()))
    yield from totals
    if len(totals) == 1:
        yield _build_measure("gini", missing=f"at least {MIN_CELL_SIZE} good and {MIN_CELL_SIZE} bad outcomes")
    yield from _measure_reference(accounts)

    cohort_sets = list_mature_sets(context)
    band_partition, overrides = build_band_partition(bands), list_override_partitions(context, cohort)
    segments = list_segment_partitions(cohort)
    partitions = [*overrides[::-1], band_partition, *(s.partition for s in cohort_sets[-1:]), *segments]
    subsets = build_subsets(cohort, partitions, _mark_labelled_rows)
    yield from measure_bands(accounts, bands, band_partition, subsets[band_partition])
    if not (bands.reference or has_promised_rates(cohort, bands.source)):
        yield _build_measure("band_bad_rate", missing=_MISSING_EXPECTED_RATES)

    if missing_delay := find_missing_delay(cohort):
        yield _build_measure("gini", scenario="by cohort", missing=missing_delay)
    elif sum(len(cohort_set.cohorts) for cohort_set in cohort_sets) > 1:
        for cohort_set in cohort_sets[:-1]:
            yield from _measure_earlier_cohorts(accounts, cohort_set)
        yield from accounts.measure_discrimination(cohort_sets[-1].partition, subsets[cohort_sets[-1].partition])
    for partition in overrides:
        yield from (m for m in accounts.measure_bad_rates("override_bad_rate", partition, subsets[partition]) if m.n)
    unscored_cells = subsets[band_partition][0].cell_indices if bands.has_null_band else ()
    yield from measure_segments(accounts, bands, {p: subsets[p] for p in segments}, frozenset(unscored_cells))


def _measure_reference(accounts: Accounts) -> Iterator[RawMeasure]:
    if (labelled_reference := find_labelled_reference(accounts.cohort, accounts.source)) is None:
        return
    reference, source = labelled_reference
    reference_accounts = Accounts(reference.context, source, accounts.cohort)
    yield from reference_accounts.measure_discrimination(build_total_partition(scenario=REFERENCE_SCENARIO))
    sides = (accounts.context, accounts.source), (reference.context, source)
    if fields := compare_aucs(*sides, reference.name, get_ranking_confidence(accounts.context)):
        detail = fields["detail"]
        fields["detail"] = replace(detail, now=round(2 * detail.now - 1, 6), then=round(2 * detail.then - 1, 6))
        fields |= {name: 2 * fields[name] for name in ("value", "low", "high")}
        yield accounts.build_measure("gini_change", omit_if_suppressed=True, **fields)


def _measure_earlier_cohorts(accounts: Accounts, cohort_set: CohortSet) -> Iterator[RawMeasure]:
    context, partition = cohort_set.context, cohort_set.partition
    if has_usable_outcomes(context) and find_validated_source(context) == accounts.source:
        subsets = build_subsets(context, [partition], _mark_labelled_rows)[partition]
        yield from Accounts(context, accounts.source, accounts.cohort).measure_discrimination(partition, subsets)


def _mark_labelled_rows(shard: Shard) -> BoolArray:
    return np.asarray(~np.isnan(get_bad_outcomes(shard)))
