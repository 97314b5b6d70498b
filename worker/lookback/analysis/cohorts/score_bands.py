"""Score bands that are fixed from the reference, and the bad rate that each account is expected to have."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from lookback.analysis.cohorts.outcomes import find_labelled_class, has_usable_outcomes, mark_observed_rows
from lookback.analysis.cohorts.periods import ReferenceData, load_reference
from lookback.analysis.cohorts.ranking import (
    RankingSource,
    get_source_scores,
    is_probability_source,
    list_tested_sources,
)
from lookback.analysis.cohorts.validation_scope import is_validated
from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.distributions import compute_distribution, get_log_column
from lookback.analysis.effective_rates import compute_effective_rates
from lookback.analysis.grouped_sums import GroupedSums, sum_by_code
from lookback.analysis.scoring.score_scale import convert_to_probabilities, get_scaling
from lookback.analysis.scoring.scores import compute_model_scores, get_active_models, get_model_cutoff
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray, IntArray, mask_values
from lookback.stats.bins import compute_rounded_edges, format_bin_labels, merge_adjacent_bins
from lookback.stats.distribution import Distribution
from lookback.stats.rate_counts import Rate
from lookback.stats.two_sample import tabulate_float32

BAND_COUNT = 10
_NO_SCORE_LABEL = "no score"

_MIN_BAND_SIZE = 30  # subjects, in the cohort and in a reference that gives the expected rates
_MIN_SAME_SCORE_RATE = 0.99
_SAME_SCORE_TOLERANCE = 0.01  # relative, which allows for rounding in the log


class ReferenceRates(NamedTuple):
    name: str
    rates: Rate  # effective counts of bad outcomes, by band


@dataclass(frozen=True, eq=False)
class ScoreBands:
    """Bands from the least to the most favourable. Each is a run of bins, of which the first holds null scores."""

    source: RankingSource
    origin: Literal["declared", "reference", "cohort"]
    edges: FloatArray  # ascending; a bin includes its lower edge
    band_codes: IntArray  # of each bin
    labels: list[str]
    first_ranked_index: int = 0  # the bands before it hold null scores, or only overrides
    reference: ReferenceRates | None = None  # set if the score promises no rate

    @property
    def has_null_band(self) -> bool:
        """Whether the first band holds only null scores. If they are too few, they share it with the lowest scores."""
        return bool(self.band_codes[1])

    def get_codes(self, shard: Shard, source: RankingSource | None = None) -> IntArray:
        """Return each row's band, by the scores of `source` if that is given."""
        scores = get_source_scores(shard, source or self.source)
        indices = np.searchsorted(self.edges.astype(np.float32), scores.astype(np.float32), "right")
        bin_codes = 1 + (indices if self.source.sign > 0 else len(self.edges) - indices)
        return self.band_codes[np.where(np.isnan(scores), 0, bin_codes)]


def get_bad_outcomes(shard: Shard) -> FloatArray:
    """Return 1 for a bad outcome and 0 for a good one. It is NaN if unknown, or in an unobserved decision class."""
    return mask_values(1 - shard.decisions.get_column("outcome"), mark_observed_rows(shard))


def find_validated_source(context: AuditContext) -> RankingSource | None:
    """Return the logged score or else the most used model, unless that is remote: it would have to score history."""
    source = next(iter(list_tested_sources(context)), None)
    return None if source and source.model and context.models[source.model].is_remote else source


def find_reference_source(
    context: AuditContext, source: RankingSource, reference: ReferenceData
) -> RankingSource | None:
    """Return the scores of `reference` that are on the scale of `source`: its own, or those of the model in use."""
    if source.model is None and compute_distribution(reference.context, get_log_column, "score").size:
        return source
    model = source.model or next(iter(get_active_models(context)), None)
    if not model or context.models[model].is_remote or not set(context.models[model].features) <= {*reference.features}:
        return None
    if reference.is_file and context.models[model].find_tree_predictor():
        return None  # the file is often its training data, which trees fit far better than any later accounts
    is_same_scale = source.model or _count_same_scores(context, model) >= _MIN_SAME_SCORE_RATE * context.decision_count
    return source._replace(model=model) if is_same_scale else None


@statistic
def _count_same_scores(shard: Shard, model: str) -> int:
    logged, scores = shard.decisions.get_column("score"), compute_model_scores(shard, model)
    return int(np.count_nonzero(np.isnan(logged) | np.isclose(logged, scores, _SAME_SCORE_TOLERANCE, 0.005)))


def find_labelled_reference(context: AuditContext, source: RankingSource) -> tuple[ReferenceData, RankingSource] | None:
    """Return the reference file and its scores, if it has those and usable outcomes."""
    reference = load_reference(context) if context.system.reference else None
    if reference is None or not has_usable_outcomes(reference.context):
        return None
    reference_source = find_reference_source(context, source, reference)
    return (reference, reference_source) if reference_source else None


def has_promised_rates(context: AuditContext, source: RankingSource) -> bool:
    return get_scaling(context) is not None or is_probability_source(context, source)


@cache_per_audit
def get_score_bands(cohort: AuditContext) -> ScoreBands | None:
    """Return the bands of the accounts with outcomes, or None if the audit has no table of them."""
    if not (is_validated(cohort) and has_usable_outcomes(cohort) and (source := find_validated_source(cohort))):
        return None
    if not (scores := _tabulate_labelled_scores(cohort, source)).size:
        return None
    labelled_reference = find_labelled_reference(cohort, source)
    origin: Literal["declared", "reference", "cohort"] = "reference" if labelled_reference else "cohort"
    cutoff_edge = _find_cutoff_edge(cohort, source, scores)
    if cohort.system.validation and cohort.system.validation.bands:
        origin, edges = "declared", np.array(cohort.system.validation.bands)
    else:
        reference, reference_source = labelled_reference or (None, source)
        baseline = _tabulate_labelled_scores(reference.context, reference_source) if reference else scores
        edges = np.union1d(compute_rounded_edges(baseline, BAND_COUNT), [] if cutoff_edge is None else [cutoff_edge])

    bins = ScoreBands(source, origin, edges, np.arange(len(edges) + 2), [""] * (len(edges) + 2))
    sizes = [sum_band_outcomes(cohort, bins).subject_counts]
    rate_reference = None if has_promised_rates(cohort, source) else labelled_reference
    if rate_reference:
        reference_sizes = sum_band_outcomes(rate_reference[0].context, bins, rate_reference[1]).subject_counts
        rate_reference = rate_reference if reference_sizes.sum() >= _MIN_BAND_SIZE else None
        sizes += [reference_sizes] if rate_reference else []
    band_codes = merge_adjacent_bins(np.column_stack(sizes), lambda counts: counts.min() >= _MIN_BAND_SIZE)
    bands = replace(
        bins,
        band_codes=band_codes,
        labels=_format_band_labels(edges, band_codes, source.sign, scores, has_nulls=sizes[0][0] >= MIN_CELL_SIZE),
        first_ranked_index=int(band_codes[_count_unranked_bins(cohort, source, edges, cutoff_edge)]),
    )
    if not rate_reference:
        return bands
    reference, reference_source = rate_reference
    rates = compute_effective_rates(reference.context, sum_band_outcomes(reference.context, bands, reference_source))
    return replace(bands, reference=ReferenceRates(reference.name, rates))


def _find_cutoff_edge(context: AuditContext, source: RankingSource, scores: Distribution) -> float | None:
    """Return the edge that separates favourable from unfavourable scores, or None without a cut-off."""
    cutoff = get_model_cutoff(context, source.model) if source.model else context.logged_cutoff
    if cutoff is None or cutoff.value is None:
        return None
    if cutoff.operator in (">=", "<"):
        return cutoff.value
    if scores.is_integral:
        return math.floor(cutoff.value) + 1
    edge = np.float32(cutoff.value)
    higher_scores = scores.values[scores.values > edge]
    has_ties = edge in scores.values and len(higher_scores)
    return float(str(np.float32(higher_scores[0]))) if has_ties else cutoff.value


def _count_unranked_bins(
    context: AuditContext, source: RankingSource, edges: FloatArray, cutoff_edge: float | None
) -> int:
    """Count the bins of null scores and of overrides, which were selected on more than their score."""
    if cutoff_edge is None or find_labelled_class(context) != "favourable":
        return 1
    return 1 + int(np.count_nonzero(source.sign * edges <= source.sign * cutoff_edge))


def _format_band_labels(
    edges: FloatArray, band_codes: IntArray, sign: int, scores: Distribution, *, has_nulls: bool
) -> list[str]:
    kept_edges = edges[np.diff(band_codes[1:][::sign]) != 0]
    labels = format_bin_labels(kept_edges, scores)[::sign] if len(kept_edges) else ["any score"]
    if band_codes[1]:
        return [_NO_SCORE_LABEL, *labels]
    return [f"{labels[0]}, or {_NO_SCORE_LABEL}" if has_nulls else labels[0], *labels[1:]]


@statistic
def _tabulate_labelled_scores(shard: Shard, source: RankingSource) -> Distribution:
    return tabulate_float32(get_source_scores(shard, source)[~np.isnan(get_bad_outcomes(shard))])


@statistic
def sum_band_outcomes(shard: Shard, bands: ScoreBands, source: RankingSource | None = None) -> GroupedSums:
    return sum_by_code(shard, get_bad_outcomes(shard), bands.get_codes(shard, source), len(bands.labels))


def get_expected_bad_rates(shard: Shard, cohort: AuditContext, source: RankingSource) -> FloatArray:
    """Return each row's expected bad rate, on the terms of `cohort`. All are NaN if nothing gives one."""
    if has_promised_rates(cohort, source):
        return 1 - convert_to_probabilities(cohort, get_source_scores(shard, source), source.sign)
    if (bands := get_score_bands(cohort)) and bands.reference:
        return (bands.reference.rates.k / bands.reference.rates.n)[bands.get_codes(shard, source)]
    return np.full(len(shard), np.nan)


def list_band_ranks(cohort: AuditContext) -> list[int]:
    """Return the number of scored accounts up to the end of each band."""
    if (bands := get_score_bands(cohort)) is None:
        return []
    row_counts = sum_band_outcomes(cohort, bands).row_counts
    null_count = row_counts.sum() - _tabulate_labelled_scores(cohort, bands.source).size
    return [int(rank) for rank in row_counts.cumsum() - null_count]
