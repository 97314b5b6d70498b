"""Matches one group's refusals with another group's approvals that are no better. See docs/file-review.md."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lookback.analysis import AuditContext, CheckOutput, RawSeries, Shard, cache_per_audit, statistic
from lookback.analysis.categories import RARE_CATEGORY
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.membership import get_membership
from lookback.analysis.reference_group import select_decision_reference
from lookback.analysis.subjects import count_subjects
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import build_measure
from lookback.checks.fairness.file_review.pair_criteria import get_coordinates, list_criteria
from lookback.results.details.file_review import MatchedPairsDetail
from lookback.results.series import FileReviewData
from lookback.stats.arrays import FloatArray, IntArray, to_narrow_codes
from lookback.stats.hashing import Keys
from lookback.stats.interval_index import IntervalIndex
from lookback.stats.weighted_counts import WeightedCounts

MAX_CANDIDATES = 2_000  # of a group's approvals, the weakest; of its matched refusals, the strongest
MAX_PAIRS = 100  # of one comparison
MAX_COMPARED_GROUPS = 10  # of one attribute, the largest


@dataclass(frozen=True)
class _Files:
    """The `limit` files with the lowest priorities, in that order. Keys break ties, so that shards do not matter."""

    keys: Keys
    priorities: FloatArray
    points: FloatArray
    limit: int

    @classmethod
    def from_rows(cls, keys: Keys, priorities: FloatArray, points: FloatArray, rows: IntArray, limit: int) -> Self:
        """Select among `rows` of `keys` and `points`. `priorities` has an element for each of `rows`."""
        if len(rows) > limit:
            kept = np.flatnonzero(priorities <= np.partition(priorities, limit)[limit])
            rows, priorities = rows[kept], priorities[kept]
        order = np.lexsort([keys[rows], priorities])[:limit]
        return cls(keys[rows[order]], priorities[order], points[:, rows[order]], limit)

    def merge(self, other: Self) -> Self:
        keys, priorities = np.append(self.keys, other.keys), np.append(self.priorities, other.priorities)
        points = np.hstack([self.points, other.points])
        return self.from_rows(keys, priorities, points, np.arange(len(keys)), self.limit)

    @cached_property
    def interval_index(self) -> IntervalIndex:
        return IntervalIndex(self.points)


class Refusals(NamedTuple):
    decision_count: int
    subject_count: int
    matched_count: int
    counts: WeightedCounts  # of the refusals without a match, and of those with one
    strongest_matched: _Files


class Approvals(NamedTuple):
    decision_count: int
    subject_count: int
    weakest: _Files


class Comparison(NamedTuple):
    """The refusals of one group of `margin`, against the approvals of another."""

    margin: Margin
    refused_index: int
    approved_index: int

    @property
    def refusals(self) -> Refusals:
        return _match_refusals(self.margin.context, self)

    @property
    def approvals(self) -> Approvals:
        return _select_approvals(self.margin.context, self.margin, self.approved_index)

    def swap_groups(self) -> "Comparison":
        return Comparison(self.margin, self.approved_index, self.refused_index)


def measure_matched_pairs(context: AuditContext) -> CheckOutput:
    """Yield the proportion of each group's refusals that have a match, with the counts in both directions."""
    if not (criteria := list_criteria(context)):
        return
    factors = [criterion.name for criterion in criteria if criterion.kind == "factor"]
    comparisons = list_comparisons(context)
    file_counts = [
        max(side.approvals.decision_count, side.refusals.matched_count)
        for comparison in comparisons
        for side in (comparison, comparison.swap_groups())
    ]
    limit = MAX_CANDIDATES if max(file_counts, default=0) > MAX_CANDIDATES else None
    data = FileReviewData(factors, criteria[0].kind == "score", list(context.system.estimated), limit)
    yield RawSeries("fairness", "file_review", data)
    for comparison in comparisons:
        reverse, refusals, groups = comparison.swap_groups(), comparison.refusals, comparison.margin.groups
        sides = refusals, reverse.refusals, comparison.approvals, reverse.approvals
        # The counts are in the detail: they are no part of a published total, so they need no complement suppressed.
        yield build_measure(
            "matched_refusal_share",
            groups[comparison.refused_index],
            scenario="file review",
            reference=groups[comparison.approved_index],
            value=refusals.counts.weights[1] / (refusals.counts.weights.sum() or 1),
            n=refusals.decision_count,
            detail=MatchedPairsDetail(
                matched_count=refusals.matched_count,
                reverse_matched_count=reverse.refusals.matched_count,
                reverse_n=reverse.refusals.decision_count,
                pair_count=count_disjoint_pairs(comparison),
                reverse_pair_count=count_disjoint_pairs(reverse),
            ),
            descriptive=True,
            population="adverse",
            subject_count=min(side.subject_count for side in sides),
        )


def list_comparisons(context: AuditContext) -> list[Comparison]:
    """Return a comparison of each recorded group with its reference. Unknown and pooled groups are not compared."""
    comparisons = []
    for margin in get_contingency_table(context).single_margins if list_criteria(context) else ():
        if (reference_index := select_decision_reference(margin)) is None:
            continue
        named_mask = np.array([RARE_CATEGORY not in group.values() for group in margin.groups])
        indices = np.flatnonzero(margin.known_mask & margin.publishable_mask & named_mask).tolist()
        indices = sorted(set(indices) - {reference_index}, key=lambda index: (-margin.decision_counts[index], index))
        comparisons += [Comparison(margin, index, reference_index) for index in indices[:MAX_COMPARED_GROUPS]]
    return comparisons


def count_disjoint_pairs(comparison: Comparison) -> int:
    """Return the size of a matching in which each file is used once, so that one exception cannot match everyone.

    It is greedy: the refusal with the fewest matches takes its strongest unused one. That is a maximum matching on one
    ordered criterion. SciPy's exact `maximum_bipartite_matching` takes minutes on two.
    """
    used_mask = np.zeros(len(comparison.approvals.weakest.keys), bool)
    for candidates in sorted(_list_matches(comparison, MAX_CANDIDATES), key=len):
        used_mask[candidates[~used_mask[candidates]][-1:]] = True
    return int(used_mask.sum())


def _list_matches(comparison: Comparison, refusal_count: int) -> Sequence[IntArray]:
    """Return the indices of the matching approvals, weakest first, for the `refusal_count` strongest refusals."""
    coordinates = get_coordinates(comparison.margin.context.create_empty_shard())
    bounds = coordinates.get_bounds(comparison.refusals.strongest_matched.points[:, :refusal_count])
    return comparison.approvals.weakest.interval_index.list_points(*bounds)


def iter_pairs(comparison: Comparison) -> Iterator[tuple[int, int]]:
    """Yield the keys of the strongest matched refusals, each with that of the nearest of its least used matches."""
    refusals, approvals = comparison.refusals.strongest_matched, comparison.approvals.weakest
    coordinates = get_coordinates(comparison.margin.context.create_empty_shard())
    matches = _list_matches(comparison, MAX_PAIRS)
    refused_points, approved_points = (
        np.nan_to_num(files.points.T, neginf=0) / coordinates.scales for files in (refusals, approvals)
    )
    use_counts = np.zeros(len(approvals.keys), int)
    for key, point, candidates in zip(refusals.keys[:MAX_PAIRS], refused_points[:MAX_PAIRS], matches, strict=True):
        distances = np.abs(approved_points[candidates] - point).sum(axis=1)
        nearest = candidates[np.lexsort([distances, use_counts[candidates]])[0]]
        use_counts[nearest] += 1
        yield key, approvals.keys[nearest]


@cache_per_audit
def _get_group_codes(shard: Shard, margin: Margin) -> NDArray[np.signedinteger]:
    return to_narrow_codes(margin.group_codes, len(margin.groups)).take(get_membership(shard).cell_codes)


@statistic
def _select_approvals(shard: Shard, margin: Margin, index: int) -> Approvals:
    row_mask = get_main_target(shard).favourable & (_get_group_codes(shard, margin) == index)
    coordinates, keys = get_coordinates(shard), shard.decisions.log["key"].to_numpy()
    rows = np.flatnonzero(row_mask & ~np.isnan(coordinates.strengths))
    weakest = _Files.from_rows(keys, coordinates.strengths[rows], coordinates.points, rows, MAX_CANDIDATES)
    return Approvals(int(np.count_nonzero(row_mask)), count_subjects(shard, row_mask), weakest)


@statistic
def _match_refusals(shard: Shard, comparison: Comparison) -> Refusals:
    row_mask = get_main_target(shard).adverse & (_get_group_codes(shard, comparison.margin) == comparison.refused_index)
    coordinates, keys = get_coordinates(shard), shard.decisions.log["key"].to_numpy()
    approvals = comparison.approvals.weakest
    # A refusal is at least as strong as each of its matches.
    rows = np.flatnonzero(row_mask & (coordinates.strengths >= approvals.priorities.min(initial=np.inf)))
    rows = rows[approvals.interval_index.mark_nonempty(*coordinates.get_bounds(coordinates.points[:, rows]))]
    limit = max(MAX_CANDIDATES, MAX_PAIRS)
    strongest = _Files.from_rows(keys, -coordinates.strengths[rows], coordinates.points, rows, limit)
    matched_mask = np.zeros(len(shard), bool)
    matched_mask[rows] = True
    counts = WeightedCounts.stack([shard.count_rows(row_mask & ~matched_mask), shard.count_rows(matched_mask)])
    return Refusals(int(np.count_nonzero(row_mask)), count_subjects(shard, row_mask), len(rows), counts, strongest)
