"""The normalized discounted cumulative KL divergence (NDKL) of rankings, and its test by permutation.

It is the mean, over a ranking's prefixes and with the weights of exposure, of the divergence of the prefix's mix of
groups from the whole ranking's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from lookback.stats.arrays import FloatArray
from lookback.stats.permutation import compute_tail_probability

Codes = NDArray[np.intp]

_PERMUTED_ROW_BUDGET = 2_000_000
_PERMUTATION_RANGE = (4, 2_000)  # few suffice for many queries, because each query adds its own estimate of the moments


class NdklTest(NamedTuple):
    value: float  # the mean over the queries
    expected: float  # its mean over permutations within each query
    p: float  # one-sided: groups are more separated than by chance
    query_count: int


def compute_exposure(ranks: FloatArray) -> FloatArray:
    """Return the exposure of each of `ranks`, which start from 1. That of an infinite rank is 0."""
    return np.asarray(1 / np.log2(ranks + 1))


def compute_ndkl(query_codes: Codes, group_codes: Codes) -> FloatArray:
    """Return each query's NDKL. Rows are sorted by `query_codes`, which run from 0 without a gap, and then by rank."""
    return _Rankings(query_codes, group_codes).compute_ndkl(np.arange(len(query_codes)))


def get_permutation_count(row_count: int) -> int:
    return int(np.clip(_PERMUTED_ROW_BUDGET // row_count, *_PERMUTATION_RANGE))


def sum_ndkl_terms(
    query_codes: Codes, group_codes: Codes, permutation_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the input of `run_ndkl_test` for rows as in `compute_ndkl`. It adds up over disjoint sets of queries."""
    if not (row_count := len(query_codes)):
        return np.zeros(6)
    rankings = _Rankings(query_codes, group_codes)
    observed = rankings.compute_ndkl(np.arange(row_count))
    orders = (np.argsort(query_codes + rng.random(row_count)) for _ in range(permutation_count))
    permuted = np.array(list(map(rankings.compute_ndkl, orders)))
    means = permuted.mean(axis=0)
    totals = (terms.sum() for terms in (observed, means, (permuted - means) ** 2, (permuted - means) ** 3))
    return np.array([len(observed), *totals, not np.allclose(permuted, observed)], float)


def run_ndkl_test(sums: FloatArray, permutation_count: int, design_effect: float) -> NdklTest:
    """Return the test for the total of `sum_ndkl_terms`. The p-value is from three moments of the permuted values."""
    (query_count, observed, expected, squares, cubes, can_vary), count = sums, permutation_count
    variance, third_cumulant = squares / (count - 1), cubes * count / ((count - 1) * (count - 2))
    with np.errstate(all="ignore"):
        z_score = (observed - expected) / np.sqrt(variance * (1 + 1 / count) * design_effect)
        tail = float(compute_tail_probability(z_score, third_cumulant / variance**1.5))
    p_value = 1.0 if not can_vary else tail if z_score > 0 else 1 - tail
    return NdklTest(float(observed / query_count), float(expected / query_count), p_value, int(query_count))


class _Rankings:
    """The terms of NDKL that a permutation within each query does not change.

    With c rows of a group whose proportion is p, a prefix of i rows has the divergence sum(c log(c / p)) / i - log(i).
    The k-th row of a group adds k log(k) - (k - 1) log(k - 1) - log(p) to that sum.
    """

    def __init__(self, query_codes: Codes, group_codes: Codes) -> None:
        query_sizes = np.bincount(query_codes)
        self._query_codes = query_codes
        self._query_starts = (np.cumsum(query_sizes) - query_sizes)[query_codes]
        self._positions = np.arange(1.0, len(query_codes) + 1) - self._query_starts
        discounts = compute_exposure(self._positions)
        self._weights = discounts / np.bincount(query_codes, discounts)[query_codes]
        self._pair_keys = query_codes * (group_codes.max() + 1) + group_codes
        _, pair_sizes = np.unique(self._pair_keys, return_counts=True)
        counts = np.arange(1, len(query_codes) + 1) - np.repeat(np.cumsum(pair_sizes) - pair_sizes, pair_sizes)
        proportions = np.repeat(pair_sizes, pair_sizes) / query_sizes[query_codes]
        self._sorted_terms = special.xlogy(counts, counts) - special.xlogy(counts - 1, counts - 1) - np.log(proportions)

    def compute_ndkl(self, order: Codes) -> FloatArray:
        """Return each query's NDKL when the rows are ranked in `order`."""
        terms = np.empty(len(order))
        terms[np.argsort(self._pair_keys[order], kind="stable")] = self._sorted_terms
        sums = np.cumsum(terms)
        divergences = (sums - (sums - terms)[self._query_starts]) / self._positions - np.log(self._positions)
        return np.asarray(np.bincount(self._query_codes, self._weights * np.maximum(divergences, 0)), float)
