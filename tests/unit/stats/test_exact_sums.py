"""Exact sums against `math.fsum`."""

import math

import numpy as np
import pytest

from lookback.stats.exact_sums import ExactSums
from lookback.stats.merging import merge_statistics


@pytest.mark.parametrize("scale", [1e-3, 1, 1e9, 1e70])
def test_sums_equal_fsum_for_any_partition(scale):
    rng = np.random.default_rng(0)
    values, codes = rng.lognormal(0, 2, 5000) * rng.choice([-scale, scale], 5000), rng.integers(0, 3, 5000)
    parts = np.array_split(rng.permutation(5000), 7)
    sums = merge_statistics([ExactSums.from_values(values[rows], codes[rows], 4) for rows in parts])
    assert sums.values.tolist() == [math.fsum(values[codes == code]) for code in range(4)]
    assert sums.total == ExactSums.from_values(values).total == math.fsum(values)


def test_small_terms_survive_cancellation():
    assert ExactSums.from_values([1e30, 0.1, -1e30]).total == 0.1


def test_sum_of_no_values_is_zero():
    assert ExactSums.from_values([], np.array([], int), 2).values.tolist() == [0, 0]
