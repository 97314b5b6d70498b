"""Samples drawn by a hash of the seed, the purpose and each decision's key.

A sample is a `Shard` with weights, whose rows are in the order of their hashes. It does not depend on how the period
is partitioned, and adding or removing one decision leaves nearly all of it unchanged.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lookback.analysis.context import AuditContext, Shard, aggregate_shards, cache_per_audit
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.membership import get_membership
from lookback.analysis.subjects import get_subject_codes, get_subject_keys, has_subjects
from lookback.records.decisions import Decisions
from lookback.stats.arrays import BoolArray, FloatArray, IntArray, filter_rows
from lookback.stats.hashing import Keys, hash_keys, to_unit_interval

RowSelector = Callable[[Shard], BoolArray]

_BALANCED_PROPORTION = 0.2  # of a stratified sample, which is spread evenly over the groups
_MAX_SAMPLE_PARTS = 64  # that wait to be concatenated; each has the overhead of its frames


@dataclass(frozen=True)
class _SmallestHashes:
    """The addresses of up to `limit` rows with the smallest hashes, in no order, of `population_size` candidates."""

    hashes: Keys
    shard_ids: IntArray
    rows: IntArray
    limit: int
    population_size: int

    def drop_excess(self) -> Self:
        if len(self.hashes) <= self.limit:
            return self
        kept = np.flatnonzero(self.hashes < np.partition(self.hashes, self.limit)[self.limit])
        return replace(self, hashes=self.hashes[kept], shard_ids=self.shard_ids[kept], rows=self.rows[kept])

    def merge(self, other: Self) -> Self:
        hashes, shard_ids = np.append(self.hashes, other.hashes), np.append(self.shard_ids, other.shard_ids)
        population_size = self.population_size + other.population_size
        return type(self)(
            hashes, shard_ids, np.append(self.rows, other.rows), self.limit, population_size
        ).drop_excess()


@dataclass(frozen=True)
class _SampleParts:
    """Disjoint parts of a sample, with the index in the sample of each of their rows."""

    parts: list[Decisions]
    indices: IntArray

    def merge(self, other: Self) -> Self:
        parts = self.parts + other.parts
        parts = [Decisions.concat(parts)] if len(parts) > _MAX_SAMPLE_PARTS else parts
        return type(self)(parts, np.append(self.indices, other.indices))

    def build_sample(self) -> Decisions:
        decisions = self.parts[0] if len(self.parts) == 1 else Decisions.concat(self.parts)
        is_ordered = (np.diff(self.indices) > 0).all()
        return decisions if is_ordered else decisions.select_rows(np.argsort(self.indices))


def hash_rows(shard: Shard, purpose: str) -> FloatArray:
    """Return a uniform random number in [0, 1) for each row, fixed by the seed, `purpose` and the decision's key."""
    return to_unit_interval(_hash_keys(shard, purpose, shard.decisions.log["key"].to_numpy()))


def hash_subjects(shard: Shard, purpose: str) -> FloatArray:
    """Return random numbers like `hash_rows`, but equal for all rows of a subject."""
    return to_unit_interval(_hash_keys(shard, purpose, get_subject_keys(shard.decisions)))


def mark_representative_rows(shard: Shard) -> BoolArray:
    """Return the mask of one random row for each subject. Those rows are independent of each other."""
    return _select_representative_rows(shard) if has_subjects(shard) else np.ones(len(shard), bool)


@cache_per_audit
def _select_representative_rows(shard: Shard) -> BoolArray:
    subject_codes, hashes = get_subject_codes(shard), hash_rows(shard, "representative")
    smallest = np.ones(len(shard))
    np.minimum.at(smallest, subject_codes, hashes)
    return np.asarray(hashes == smallest[subject_codes])


def draw_uniform_sample(context: AuditContext, purpose: str, size: int, select: RowSelector | None = None) -> Shard:
    """Draw `size` of the rows that `select` marks, or all of them if there are fewer."""

    def find_smallest_hashes(shard: Shard) -> _SmallestHashes:
        row_mask = _get_mask(shard, select)
        hashes = _hash_keys(shard, purpose, filter_rows(shard.decisions.log["key"].to_numpy(), row_mask))
        shard_ids = np.broadcast_to(id(shard), len(hashes))
        return _SmallestHashes(hashes, shard_ids, np.flatnonzero(row_mask), size, len(hashes)).drop_excess()

    drawn = aggregate_shards(context, find_smallest_hashes)
    order = np.argsort(drawn.hashes)
    shard_ids, rows = drawn.shard_ids[order], drawn.rows[order]

    def copy_rows(shard: Shard) -> _SampleParts:
        indices = np.flatnonzero(shard_ids == id(shard))
        return _SampleParts([shard.decisions.select_rows(rows[indices])] if len(indices) else [], indices)

    if not len(rows):
        return replace(context.create_empty_shard(), weights=np.zeros(0))
    decisions = aggregate_shards(context, copy_rows).build_sample()
    return Shard(context, decisions, np.full(len(rows), drawn.population_size / len(rows)))


def draw_stratified_sample(context: AuditContext, purpose: str, size: int, select: RowSelector | None = None) -> Shard:
    """Draw about `size` of the rows that `select` marks, oversampling small groups. The weights correct for that."""
    cell_sizes = aggregate_shards(context, lambda shard: get_membership(shard).count_rows(_get_mask(shard, select)))
    probabilities = _compute_inclusion_probabilities(context, cell_sizes, size)

    def mark_drawn_rows(shard: Shard) -> BoolArray:
        row_probabilities = probabilities.take(get_membership(shard).cell_codes)
        return _get_mask(shard, select) & (hash_rows(shard, purpose) < row_probabilities)

    decisions = draw_uniform_sample(context, purpose, context.decision_count, mark_drawn_rows).decisions
    return Shard(context, decisions, 1 / probabilities[get_membership(Shard(context, decisions)).cell_codes])


def select_sample_rows(sample: Shard, rows: slice | NDArray[Any]) -> Shard:
    """Return the part of `sample` given by a slice, a boolean mask or indices."""
    return Shard(sample.context, sample.decisions.select_rows(rows), _get_sample_weights(sample)[rows])


def get_weights(shard: Shard) -> FloatArray:
    """Return each row's weight in an estimate, which includes `log.weight`."""
    return shard.apply_weights(np.ones(len(shard)))


def _get_sample_weights(shard: Shard) -> FloatArray:
    return np.ones(len(shard)) if shard.weights is None else shard.weights


def is_partial(sample: Shard) -> bool:
    """Return whether `sample` omits some of the rows that it was drawn from."""
    return bool((_get_sample_weights(sample) > 1).any())


def _compute_inclusion_probabilities(context: AuditContext, cell_sizes: NDArray[Any], size: int) -> FloatArray:
    if cell_sizes.sum() <= size:
        return np.ones(len(cell_sizes))
    margins = get_contingency_table(context).single_margins
    group_sizes = [margin.sum_cells(cell_sizes) for margin in margins]
    quota = size * _BALANCED_PROPORTION / max(sum(map(np.count_nonzero, group_sizes)), 1)
    minimum = np.zeros(len(cell_sizes))
    for margin, sizes in zip(margins, group_sizes, strict=True):
        minimum = np.maximum(minimum, quota / np.maximum(sizes, quota)[margin.group_codes])
    return np.asarray(np.minimum(minimum + (size - minimum @ cell_sizes) / cell_sizes.sum(), 1))


def _get_mask(shard: Shard, select: RowSelector | None) -> BoolArray:
    return select(shard) if select else np.ones(len(shard), bool)


def _hash_keys(shard: Shard, purpose: str, keys: Keys) -> Keys:
    digest = hashlib.blake2b(f"{shard.system.samples.seed}:{purpose}".encode(), digest_size=8).digest()
    return hash_keys(keys, int.from_bytes(digest))
